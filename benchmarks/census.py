"""The default fit against scikit-learn's on hundreds of jobs, real and generated. It judges inertia alone."""

import json
import re
import time
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pyarrow.parquet as pq
import sklearn
from threadpoolctl import threadpool_limits

from benchmarks.data import FOLDER, read_matrix
from benchmarks.harness import verdict
from tests.census import HARD_JOBS, SEEDS, SIPU, TARGETS, Job, bundled_jobs, generated_jobs, ratios, reference

_TRIPS = ["trip_distance", "fare_amount", "tip_amount"]
_CHARGES = ["passenger_count", "extra", "mta_tax", "tolls_amount", "total_amount", "congestion_surcharge"]
_TAXI = "wild/taxi/tlc_green_2023-01.parquet"
_CLAIMS = ["mean inertia", "the worst single run", "the worst run at a loose tol"]

# A name, a file in the --data folder, its columns, and the values of k
_TABLES = [
    *((name, f"sipu/{name}.parquet", ["x", "y"], [k]) for name, (k, _) in SIPU.items()),
    ("taxi-trips", _TAXI, _TRIPS, [4, 12, 50]),
    ("taxi-charges", _TAXI, _TRIPS + _CHARGES, [6, 30]),
    ("taxi-zones", _TAXI, ["PULocationID", "DOLocationID"], [20]),
    ("taxi-fares", _TAXI, ["fare_amount"], [10]),
    ("athletes", "wild/duckdb_athletes.parquet", ["height", "weight", "gold", "silver", "bronze"], [5, 40]),
    ("penguins", "wild/duckdb_penguins.parquet", ["bill_length", "flipper_length", "body_mass"], [3, 30]),
    ("cities", "cities.parquet", ["latitude", "longitude", "population"], [8, 40]),
]


def census(data: Path | None = None, n_seeds: int = 2, jobs: str = "") -> None:
    """Inertia against scikit-learn's default on over 300 jobs. --seeds is for the loose `tol` values."""
    every_job = [*HARD_JOBS, *bundled_jobs(), *_public_jobs(data), *generated_jobs()]
    survey([job for job in every_job if re.search(jobs, job.name)], n_seeds)


def survey(jobs: list[Job], n_loose_seeds: int) -> None:
    print(f"{'':<36} {'mean':>8} {'worst':>8} {'loose':>8}  CPU seconds")
    figures = []
    with threadpool_limits(1), dask.config.set(num_workers=1):  # Neither side's inertia depends on threads.
        for job in jobs:
            rows, weights = job.data()
            theirs, start = _cached_reference(rows, weights, job.k), time.process_time()
            figures.append(ours := ratios(rows, weights, job.k, theirs, SEEDS[:n_loose_seeds]))
            mark = "  MISSED" * bool(np.greater(ours, TARGETS).any())
            cells = " ".join(f"{ratio:8.4f}" for ratio in ours)
            print(f"{job.name:<36} {cells}  {time.process_time() - start:.2f}{mark}", flush=True)
    for claim, column, target in zip(_CLAIMS, np.transpose(figures), TARGETS, strict=True):
        n_over = np.count_nonzero(column > target)
        verdict(
            f"{claim} ({n_over} of {len(jobs)} jobs over; median {np.median(column):.4f})",
            column.max(),
            at_most=target,
        )


def _cached_reference(rows: np.ndarray, weights: np.ndarray | None, k: int) -> float:
    digest = zlib.crc32(rows.tobytes() + (b"" if weights is None else weights.tobytes()))
    path = FOLDER / "census" / f"{sklearn.__version__}-{digest:08x}-{k}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(reference(rows, weights, k)))
    return json.loads(path.read_text())


def _public_jobs(data: Path | None) -> Iterator[Job]:
    jobs = [
        (file, Job(f"{name}-k{k}", k, partial(_table, columns)))
        for name, file, columns, ks in _TABLES
        for k in ks
    ]
    jobs += [("cities.parquet", Job("cities-weighted-k50", 50, _weighted_cities))]
    jobs += [
        (f"{name}.parquet", Job(f"{name}-k{k}", k, _first_vectors))
        for name in ("fashion_mnist", "wordllama")
        for k in (10, 100)
    ]
    missing = {file for file, _ in jobs if not (data and (data / file).exists())}
    if missing:
        print(f"Left out, since they are not in the --data folder: {', '.join(sorted(missing))}")
    return (job._replace(make=partial(job.make, data / file)) for file, job in jobs if file not in missing)


def _table(columns: list[str], path: Path) -> np.ndarray:
    return np.column_stack(pq.read_table(path, columns=columns).drop_null().columns).astype(float)


def _weighted_cities(path: Path) -> tuple[np.ndarray, np.ndarray]:
    rows = _table(["latitude", "longitude", "population"], path)
    return rows[:, :2].copy(), rows[:, 2].copy()


def _first_vectors(path: Path) -> np.ndarray:
    return read_matrix(path, ["features"])[:4000].copy()
