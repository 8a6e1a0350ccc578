"""Decoding text and lists in batches of bounded bytes, though their sizes are not known beforehand."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.io.chunks import KEPT_BYTES
from daskkm.io.columns import sizes
from daskkm.io.parquet.column_chunks import ColumnChunks

# The most rows to decode on the evidence of the rows before. A step costs about as much as 200 short rows.
BLIND_ROWS = 256
STEP_BYTES = KEPT_BYTES // 2


def blind_rows(n_rows: int, stored_bytes: int) -> int:
    """The most rows of a step in a row group whose rows may be of any size."""
    return max(1, min(BLIND_ROWS, STEP_BYTES * n_rows // max(stored_bytes, 1)))


class BulkyReader:
    """Reads some leaves of a file in steps, and ends a batch when it is large enough."""

    def __init__(
        self, open_file: Callable[..., pq.ParquetFile], groups: Sequence[int], leaves: list[int]
    ) -> None:
        self._open_file, self._leaves = open_file, leaves
        self._wanted = 0
        self._steps = self._decode(groups)

    def read(self, n_rows: int) -> pa.RecordBatch:
        """The next rows: at least one, at most `n_rows`, and about `KEPT_BYTES` of them at most."""
        steps, n_bytes, self._wanted = [], 0, n_rows
        while self._wanted and n_bytes < STEP_BYTES:
            step, step_bytes = next(self._steps, (None, 0))
            if step is None:
                raise OSError("it holds other rows than its footer says")
            steps.append(step)
            self._wanted -= step.num_rows
            n_bytes += step_bytes
        return steps[0] if len(steps) == 1 else pa.concat_batches(steps)

    def close(self) -> None:
        """Free the pages now. The steps refer back to this reader, so they would wait for the collector."""
        self._steps.close()

    def _decode(self, groups: Sequence[int]) -> Generator[tuple[pa.RecordBatch, int], None, None]:
        parquet, n_rows = self._open_file(), 1
        reader, column_chunks = parquet.reader, ColumnChunks(parquet.metadata)
        for group in groups:
            most, is_certain = self._most_rows(parquet.metadata, group, column_chunks.of(group, self._leaves))
            n_rows = most if is_certain else min(n_rows, most)
            for step in reader.iter_batches(
                min(n_rows, self._wanted), [group], self._leaves, use_threads=False
            ):
                n_bytes = step.get_total_buffer_size()
                yield step, n_bytes
                if not is_certain:
                    n_rows = max(1, min(most, 4 * n_rows, STEP_BYTES * step.num_rows // (n_bytes + 1)))
                reader.set_batch_size(min(n_rows, self._wanted))

    def _most_rows(
        self, metadata: pq.FileMetaData, number: int, chunks: Mapping[int, pq.ColumnChunkMetaData]
    ) -> tuple[int, bool]:
        """The rows of a step in this row group, and whether any such step is sure to be small."""
        group = metadata.row_group(number)
        stored = sum(chunk.total_uncompressed_size for chunk in chunks.values())
        is_text = all(
            chunk.physical_type == "BYTE_ARRAY"
            and "DELTA_BYTE_ARRAY" not in chunk.encodings
            and not metadata.schema.column(leaf).max_repetition_level
            for leaf, chunk in chunks.items()
        )
        if stored > KEPT_BYTES or not is_text or any(map(_has_many_entries, chunks.values())):
            return blind_rows(group.num_rows, stored), False
        # Plain values take no more than they do in the file, and the others no more than the longest entry.
        coded = [leaf for leaf, chunk in chunks.items() if any("DICTIONARY" in e for e in chunk.encodings)]
        return max(1, STEP_BYTES // (1 + sum(self._longest_entry(number, leaf) for leaf in coded))), True

    def _longest_entry(self, group: int, leaf: int) -> int:
        reader = self._open_file(read_dictionary=[leaf]).reader
        (values,) = next(reader.iter_batches(1, [group], [leaf], use_threads=False)).columns
        while isinstance(values, pa.StructArray | pa.ExtensionArray):
            values = values.field(0) if isinstance(values, pa.StructArray) else values.storage
        if not isinstance(values, pa.DictionaryArray) or not len(values.dictionary):
            return STEP_BYTES // BLIND_ROWS
        return int(sizes.row_bytes(values.dictionary).max())


def _has_many_entries(chunk: pq.ColumnChunkMetaData) -> bool:
    """Wide codes mean a dictionary of thousands of short entries, which is not worth searching."""
    dictionary_bytes = chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
    code_bits = 8 * (chunk.total_compressed_size - dictionary_bytes) / max(chunk.num_values, 1)
    return dictionary_bytes > 0 and chunk.num_values > 2**12 and code_bits > 12
