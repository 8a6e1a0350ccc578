"""Suites for the outputs of embedding work: the nearest few centres, and a folder for each cluster."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data import FOLDER, SEED, Case
from benchmarks.harness import best_of, in_process, timed, verdict
from benchmarks.resources import peak_growth

_SHAPES = [
    Case("overlapping", 2_000_000, 2, 8),
    Case("overlapping", 1_000_000, 16, 32),
    Case("overlapping", 500_000, 32, 256),
    Case("overlapping", 300_000, 4, 4096),
    Case("embedding", 100_000, 384, 64),
    Case("embedding", 100_000, 128, 1024),
    Case("embedding", 50_000, 768, 1000),
    Case("embedding", 50_000, 64, 16_384),
]
_WIDTH, _CLUSTERS, _GROUP_ROWS, _LIMIT = 128, 10_000, 125_000, 10**9
_GROUP_BYTES = _GROUP_ROWS * _WIDTH * 4


def _nearest_seconds(case: Case) -> list[float]:
    import daskkm

    rows = np.concatenate(list(case.blocks()))
    model = daskkm.KMeans(case.k, init="random", tol=1e9, random_state=0).fit(rows)
    return [best_of(4, partial(model.predict, rows, n_nearest=n)) for n in (None, 2, 8)]


def n_nearest() -> None:
    """predict with two and with eight nearest centres, against plain predict."""
    for case in _SHAPES:
        plain, two, eight = in_process(_nearest_seconds, case)
        print(f"{case}: {plain:.3f} s, {two:.3f} s for two, {eight:.3f} s for eight")
        verdict("two against one", two / plain, at_most=2)


def _write_embeddings(path: Path, n_groups: int) -> np.ndarray:
    """The clusters' sizes follow Zipf's law, so the largest has a tenth of the rows. Gives the centres."""
    generator = np.random.default_rng(SEED)
    centers, shares = generator.random((_CLUSTERS, _WIDTH), np.float32), 1 / np.arange(1, _CLUSTERS + 1)
    schema = pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32(), _WIDTH)})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for first in range(0, n_groups * _GROUP_ROWS, _GROUP_ROWS):
            rows = generator.random((_GROUP_ROWS, _WIDTH), np.float32) - 0.5
            rows += centers[generator.choice(_CLUSTERS, _GROUP_ROWS, p=shares / shares.sum())]
            vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), _WIDTH)
            writer.write_table(pa.table([np.arange(first, first + _GROUP_ROWS), vectors], schema))
    return centers


def _partition(centers: np.ndarray, path: Path, folder: Path) -> tuple[int, float]:
    import daskkm

    model = daskkm.KMeans.from_centers(centers).set_params(memory_limit=_LIMIT)
    write = partial(model.write_labels, path, folder, keep="all", partition_by_cluster=True)
    growth, (seconds, _) = peak_growth(partial(timed, write))
    return growth, seconds


def _read_with_pyarrow(folder: Path) -> tuple[int, int, int]:
    import pyarrow.dataset as ds

    n_rows, id_sum, clusters = 0, 0, set()
    for batch in ds.dataset(folder, partitioning="hive").to_batches():
        n_rows += len(batch["embedding"].flatten()) // _WIDTH
        id_sum += int(batch["id"].to_numpy().sum())
        clusters.update(batch["cluster"].unique().to_pylist())
    return n_rows, id_sum, len(clusters)


def _read_with_duckdb(folder: Path) -> tuple[int, ...]:
    import duckdb

    query = f"select sum(len(embedding)) // {_WIDTH}, sum(id), count(distinct cluster) from read_parquet(?)"
    return tuple(duckdb.execute(query, [f"{folder}/*/*.parquet"]).fetchall()[0])


def partitions(gigabytes: float = 10) -> None:
    """10 GB of embeddings into 10,000 folders within 1 GB, and read back whole. It needs 30 GB of disk."""
    n_groups = -(-int(gigabytes * 1e9) // _GROUP_BYTES)
    n_rows = n_groups * _GROUP_ROWS
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        path, folder = Path(scratch, "embeddings.parquet"), Path(scratch, "partitions")
        growth, seconds = in_process(_partition, _write_embeddings(path, n_groups), path, folder)
        n_files = len(list(folder.glob("*/*.parquet")))
        print(f"{path.stat().st_size / 1e9:.1f} GB into {n_files:,} files in {seconds:.1f} s")
        verdict("peak growth of memory, in GB", growth / 1e9, at_most=_LIMIT / 1e9)
        for name, read in ("pyarrow", _read_with_pyarrow), ("DuckDB", _read_with_duckdb):
            is_whole = in_process(read, folder) == (n_rows, n_rows * (n_rows - 1) // 2, n_files)
            verdict(f"{name} reads every row, id and cluster", is_whole, at_least=1)
