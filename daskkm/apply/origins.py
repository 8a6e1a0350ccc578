"""Where rows come from, as columns that let users join results back to their data."""

import numpy as np
import pyarrow as pa

from daskkm.engine.shards import Slice
from daskkm.io.chunks import Block
from daskkm.io.columns import arrow


def source_columns(place: Slice, block: Block, chosen: np.ndarray | None = None) -> dict[str, pa.Array]:
    """For all rows of a block, or the chosen ones. The file's name is dictionary-encoded.

    A row is numbered within its file, else within the input, else within its partition.
    """
    positions = (
        range(place.first_row, place.first_row + place.n_rows) if block.positions is None else block.positions
    )
    rows = np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions
    rows = rows if chosen is None else rows[chosen]
    columns = {}
    if (name := place.chunk.file_name) is not None:
        zeros = arrow.from_numpy(np.zeros(len(rows), np.int32))
        columns["source_file"] = pa.DictionaryArray.from_arrays(zeros, arrow.from_text(name), safe=False)
    elif place.first is None:
        columns["source_partition"] = arrow.from_numpy(np.full(len(rows), place.number, np.int64))
    return columns | {"source_row": arrow.from_numpy(rows.astype(np.int64, copy=False))}
