import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskkm.io.chunks import BadRow


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def chunks_of(source):
    graph, chunks, _ = source.chunks()
    return dask.get(graph, [chunk.key for chunk in chunks]) if graph else chunks


def blocks_of(dataset, block_rows=1000):
    chunks = chunks_of(dataset)
    return [block for chunk in chunks for block in chunk.blocks(0, chunk.n_rows, block_rows)]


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
