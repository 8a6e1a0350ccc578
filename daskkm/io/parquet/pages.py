"""How much memory a Parquet reader holds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from daskkm.io.columns.layout import Layout
from daskkm.io.files.storage import SMALL_FILE_BYTES
from daskkm.io.parquet.catalog import Footer
from daskkm.io.parquet.reader import buffer_bytes

_SMALL_GROUP_BYTES = 2**20
_PARSED_FOOTER_FACTOR = 12
_BYTES_PER_COLUMN = 2**14
_HEADER_BYTES = 16


def reader_bytes(footers: Sequence[Footer], layout: Layout) -> int:
    """An upper estimate. Page sizes follow the writer, so each writer's largest row group is looked at."""
    by_size = sorted(footers, key=lambda footer: footer.largest_group_bytes)
    largest = {footer.writer: footer for footer in by_size}
    return max((_file_bytes(footer, layout) for footer in largest.values()), default=0)


def _file_bytes(footer: Footer, layout: Layout) -> int:
    names = {*layout.needed, *footer.reader.filter.columns}
    n_rows = min(layout.batch_rows, sum(group.n_rows for group in footer.groups))
    row_bytes = layout.n_features * layout.dtype.itemsize + 8 * (len(names) - len(layout.widths))
    # A value is decoded, with its nesting levels, into buffers that grow by doubling; a filter copies it.
    copies = (6 if any(layout.widths.values()) else 2) + (not footer.reader.filter.passes_all)
    batch = n_rows * row_bytes * copies
    fixed = _PARSED_FOOTER_FACTOR * footer.n_bytes + _BYTES_PER_COLUMN * len(names)
    fetched = SMALL_FILE_BYTES if footer.reader.file.storage.remote else 0
    return batch + fixed + fetched + _page_bytes(footer, names)


def _page_bytes(footer: Footer, names: set[str]) -> int:
    """Each column holds a page as read, the same page decompressed, and its dictionary."""
    if footer.largest_group_bytes <= _SMALL_GROUP_BYTES:
        return 3 * footer.largest_group_bytes
    file = footer.reader.file
    with footer.reader.open() as parquet:
        groups = (parquet.metadata.row_group(group.number) for group in footer.groups)
        group = max(groups, key=lambda group: group.total_byte_size)
        chunks = [
            chunk
            for chunk in map(group.column, range(group.num_columns))
            if chunk.path_in_schema in names or chunk.path_in_schema.partition(".")[0] in names
        ]
        # Footers do not give the size of pages, so it comes from the headers of each column's first two.
        starts = [
            s for c in chunks for s in (c.dictionary_page_offset or c.data_page_offset, c.data_page_offset)
        ]
        ends = [start + _HEADER_BYTES for start in starts]
        headers = file.storage.fs.cat_ranges([file.path] * len(starts), starts, ends, on_error="raise")
        sizes = list(map(_page_size, headers))
    buffer = buffer_bytes(file, len(names))
    return sum(
        min(buffer, chunk.total_compressed_size) + 2 * max(first, data) + first * chunk.has_dictionary_page
        for chunk, first, data in zip(chunks, sizes[::2], sizes[1::2], strict=True)
    )


def _page_size(header: bytes) -> int:
    """A header starts with four Thrift varints: tag, page type, tag, twice the uncompressed size."""
    _, _, _, size, *_ = _varints(header)
    return size >> 1


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield value
            value = shift = 0
