"""Where rows come from, as columns that let users join results back to their data."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from daskkm.engine.tasks import Span
from daskkm.io.chunks import Block, Chunk
from daskkm.io.columns import arrow
from daskkm.io.parquet.reader import ParquetChunk

Positions = range | np.ndarray


def numbered_blocks(span: Span, chunk: Chunk, block_rows: int) -> Iterator[tuple[Block, Positions]]:
    """Each block with its rows' numbers: in their file, else in the input, else in their partition."""
    if isinstance(chunk, ParquetChunk):
        yield from ((b, b.positions) for b in chunk.blocks(span.start, span.end(chunk), block_rows))  # type: ignore[misc]
        return
    row = (span.first_row or 0) + span.start
    for block in chunk.blocks(span.start, span.end(chunk), block_rows):
        yield block, range(row, row + len(block.rows))
        row += len(block.rows)


def source_columns(span: Span, chunk: Chunk, positions: Positions) -> dict[str, pa.Array]:
    """The file's name is dictionary-encoded."""
    columns = {}
    if isinstance(chunk, ParquetChunk):
        zeros, name = arrow.from_numpy(np.zeros(len(positions), np.int32)), chunk.file_name
        columns["source_file"] = pa.DictionaryArray.from_arrays(zeros, arrow.from_text(name), safe=False)
    elif span.first_row is None:
        columns["source_partition"] = arrow.from_numpy(np.full(len(positions), span.number, np.int64))
    rows = np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions
    return columns | {"source_row": arrow.from_numpy(rows.astype(np.int64, copy=False))}
