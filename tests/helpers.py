from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskkm import KMeans
from daskkm.io.opening import open_source


def write(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def chunks_of(source):
    graph, chunks, _ = open_source(source).chunks()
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


def model_at(*centers, **options):
    """A model of one feature with these centres, so that a row's distance tells its value."""
    rows = np.array(centers, float)[:, None]
    return KMeans(len(rows), init=rows, **options).fit(rows)


def peak_growth(call):
    """By how many bytes the process's resident memory rose during the call, by the kernel's own mark."""

    def status(field):
        return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024

    Path("/proc/self/clear_refs").write_text("5")  # which resets the mark
    before = status("VmRSS")
    call()
    return status("VmHWM") - before


def sparse_topics(n_rows, width, k, seed=0):
    """Rows of unit length, each with 16 words from its topic's own 20 and 4 from anywhere, and the topics."""
    import scipy.sparse as sp
    from sklearn.preprocessing import normalize

    generator = np.random.default_rng(seed)
    topics = generator.integers(k, size=n_rows)
    own = topics[:, None] * 20 + generator.integers(20, size=(n_rows, 16))
    words = np.hstack([own, generator.integers(width, size=(n_rows, 4))]).ravel()
    counts = sp.csr_matrix((np.ones(len(words)), (np.arange(len(words)) // 20, words)), (n_rows, width))
    return normalize(counts), topics
