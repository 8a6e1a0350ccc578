import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.data.pieces import BadRow


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def blocks_of(dataset, block_rows=1000):
    pieces = dask.compute(*dataset.delayed_pieces()) if dataset.lazy else dataset.pieces()
    return [block for piece in pieces for block in piece.blocks(0, piece.n_rows, block_rows)]


def rows_of(dataset, block_rows=1000):
    return np.concatenate([block.rows for block in blocks_of(dataset, block_rows)])


def weights_of(dataset):
    return np.concatenate([block.weights for block in blocks_of(dataset)])


def kept_of(dataset):
    return pa.concat_tables(block.kept for block in blocks_of(dataset))


def first_feature(rows):
    """Stands for a model that refuses missing values."""
    if np.isnan(rows).any():
        raise BadRow(int(np.isnan(rows).any(axis=1).argmax()), "a value is missing", "Drop it.")
    return rows[:, 0]


def label_by_first_feature(rows):
    """Stands for a model that drops missing values: cluster x mod 3, distance x, outlier from 100."""
    x = rows[:, 0].astype(np.float64)
    return np.where(np.isnan(x), -1, x % 3).astype(np.int32), x, x >= 100
