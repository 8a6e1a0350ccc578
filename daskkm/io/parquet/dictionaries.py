"""Which text is best read as the dictionary and codes that the file holds, and not spelt out row by row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow.parquet as pq

from daskkm.io.parquet.column_chunks import ColumnChunks

_DICTIONARY_BYTES = 2**16
_CODE_BYTES = 2  # for each row. Text that is spelt out takes four for its length alone.


def coded_leaves(parquet: pq.ParquetFile, groups: Sequence[int], leaves: Mapping[str, int]) -> dict[str, int]:
    """Those of these columns that have few values in all of these row groups.

    With many, Arrow would build an ever larger dictionary, and copy it into every batch.
    """
    coded = {name: leaf for name, leaf in leaves.items() if name in parquet.schema_arrow.names}  # no fields
    column_chunks = ColumnChunks(parquet.metadata)
    for group in groups:
        chunks = column_chunks.of(group, coded.values())
        coded = {name: leaf for name, leaf in coded.items() if _is_coded(chunks[leaf])}
    return coded


def _is_coded(chunk: pq.ColumnChunkMetaData) -> bool:
    return bool(
        chunk.physical_type == "BYTE_ARRAY"
        and chunk.has_dictionary_page
        and chunk.data_page_offset - chunk.dictionary_page_offset <= _DICTIONARY_BYTES
        and chunk.total_uncompressed_size <= _DICTIONARY_BYTES + _CODE_BYTES * chunk.num_values
    )
