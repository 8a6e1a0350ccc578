"""How much memory a Parquet reader holds."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import pyarrow.parquet as pq

from daskkm.io.chunks import KEPT_BYTES
from daskkm.io.columns.layout import Layout
from daskkm.io.files.storage import SMALL_FILE_BYTES
from daskkm.io.parquet.bulky import blind_rows
from daskkm.io.parquet.column_chunks import ColumnChunks
from daskkm.io.parquet.footers import Footer
from daskkm.io.parquet.pages import Page, pages_of
from daskkm.io.parquet.scanning import buffer_bytes, leaves_of

_SMALL_GROUP_BYTES = 2**20
_PARSED_FOOTER_FACTOR = 12
_BYTES_PER_COLUMN = 2**14
# Pages of numbers are all alike, but those of text grow with their rows.
_PAGES_OF_NUMBERS, _REMOTE_PAGES_OF_TEXT, _PAGES_OF_TEXT = 2, 16, 2**12


def reader_bytes(footers: Sequence[Footer], layout: Layout) -> int:
    """An upper estimate. Page sizes follow the writer, so each writer's largest row group is looked at."""
    by_size = sorted(footers, key=lambda footer: footer.largest_group_bytes)
    largest = {footer.writer: footer for footer in by_size}
    return max((_file_bytes(footer, layout) for footer in largest.values()), default=0)


def _file_bytes(footer: Footer, layout: Layout) -> int:
    reader = footer.reader
    names = {*layout.needed, *reader.filter.columns}
    bulky = (names & reader.bulky) - layout.measured
    n_rows = min(layout.batch_rows, sum(group.n_rows for group in footer.groups))
    row_bytes = layout.row_bytes + 8 * (len(names) - len(layout.widths))
    # A value is decoded, with its nesting levels, into buffers that grow by doubling; a filter copies it.
    copies = (6 if any(layout.widths.values()) else 2) + (not reader.filter.passes_all)
    batch = n_rows * row_bytes * copies + 3 * KEPT_BYTES * bool(bulky or layout.unsized_kept)
    fixed = _PARSED_FOOTER_FACTOR * footer.n_bytes + _BYTES_PER_COLUMN * len(names)
    fetched = SMALL_FILE_BYTES if reader.file.storage.remote else 0
    return batch + fixed + fetched + _page_bytes(footer, names, bulky)


def _page_bytes(footer: Footer, names: set[str], bulky: set[str]) -> int:
    if footer.largest_group_bytes <= _SMALL_GROUP_BYTES and not bulky:
        return 3 * footer.largest_group_bytes
    file = footer.reader.file
    buffer = buffer_bytes(file, len(names))
    pages_of_text = _REMOTE_PAGES_OF_TEXT if file.storage.remote else _PAGES_OF_TEXT
    with footer.reader.open() as open_file:
        parquet = open_file()
        group = max(footer.groups, key=lambda group: parquet.metadata.row_group(group.number).total_byte_size)
        of_text = set(leaves_of(parquet, bulky))
        by_leaf = ColumnChunks(parquet.metadata).of(group.number, leaves_of(parquet, names))
        chunks = [(chunk, leaf in of_text) for leaf, chunk in by_leaf.items()]
        step_rows = blind_rows(
            group.n_rows, sum(c.total_uncompressed_size for c, is_text in chunks if is_text)
        )

        def measure(part: Sequence[tuple[pq.ColumnChunkMetaData, bool]]) -> int:
            n_bytes = 0
            with file.open() as stream:
                for chunk, is_text in part:
                    pages = list(
                        islice(pages_of(stream, chunk), pages_of_text if is_text else _PAGES_OF_NUMBERS)
                    )
                    held = _held_bytes(chunk, pages, buffer)
                    # Pages of text differ in size, so their buffers are replaced while the old ones stand.
                    n_bytes += 2 * held + _step_bytes(pages, step_rows) if is_text else held
            return n_bytes

        n_parts = min(len(chunks), file.storage.n_threads) if file.storage.remote else 1
        return sum(file.storage.each(measure, [chunks[i::n_parts] for i in range(n_parts)]))


def _step_bytes(pages: Sequence[Page], n_rows: int) -> int:
    """A step that meets the largest values unawares, in buffers that grow by doubling."""
    return 2 * n_rows * max((page.n_bytes // max(page.n_values, 1) for page in pages), default=0)


def _held_bytes(chunk: pq.ColumnChunkMetaData, pages: Sequence[Page], buffer: int) -> int:
    """A column holds a page as read, the same page decompressed, and its dictionary."""
    is_compressed = any(page.n_bytes != page.n_compressed_bytes for page in pages)
    as_read = max((page.n_compressed_bytes for page in pages), default=0)
    decompressed = max((page.n_bytes for page in pages), default=0) * is_compressed
    dictionary = sum(page.n_bytes for page in pages if page.is_dictionary)
    return max(0, min(buffer, chunk.total_compressed_size)) + as_read + decompressed + dictionary
