"""Suites for a model that lives on: batches against MiniBatchKMeans, and a refresh on real trips."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import Case
from benchmarks.harness import Job, compare, verdict

_STREAMS = [
    Case("overlapping", 1_000_000, 32, 256),
    Case("heavy-tailed", 1_000_000, 16, 32),
    Case("separated", 1_000_000, 8, 8),
    Case("embedding", 500_000, 128, 64),
]
_BATCH_ROWS = (1000, 100_000)
_TRIPS: dict[str, dict[str, Any]] = {
    "four numbers": {
        "features": ["trip_distance", "fare_amount", "tip_amount", "passenger_count"],
        "missing": "drop",
        "outliers": "exclude",
    },
    "raw columns": {
        "features": dict.fromkeys(["trip_distance", "fare_amount", "tip_amount"], "log")
        | {"payment_type": "category", "lpep_pickup_datetime": ["hour", "weekday"]},
        "missing": "impute",
    },
}


def _in_batches(estimator: str, batch_rows: int, job: Job, seed: int) -> Callable[[], np.ndarray]:
    library, _, name = estimator.rpartition(".")
    rows, model = job.matrix(), getattr(import_module(library), name)(job.k, random_state=seed)

    def stream() -> np.ndarray:
        for start in range(0, len(rows), batch_rows):
            model.partial_fit(rows[start : start + batch_rows])
        return model.cluster_centers_

    return stream


def batches(n_seeds: int = 3) -> None:
    """One pass of partial_fit in small and large batches, first call included, against MiniBatchKMeans."""
    for case in _STREAMS:
        for batch_rows in _BATCH_ROWS:
            tools = {
                "daskkm": partial(_in_batches, "daskkm.KMeans", batch_rows),
                "MiniBatchKMeans": partial(_in_batches, "sklearn.cluster.MiniBatchKMeans", batch_rows),
            }
            job = Job(f"{case}, in batches of {batch_rows:,}", case.path, case.k)
            warm_up = Job("warm-up", case._replace(n_rows=200_000).path, case.k)
            ours, theirs = compare(job, tools, range(n_seeds), warm_up).values()
            verdict("times as fast", theirs.seconds / ours.seconds, at_least=2)
            verdict("inertia against it", ours.inertia / theirs.inertia, at_most=1)


def refresh(data: Path | None = None, n_seeds: int = 3) -> None:
    """The share of March's taxi trips whose label outlives a refresh of January's model. Needs --data."""
    import daskkm

    if data is None:
        raise SystemExit("This suite needs --data.")
    warnings.simplefilter("ignore")
    january, march = (data / f"wild/taxi/tlc_green_2023-0{month}.parquet" for month in (1, 3))
    for name, options in _TRIPS.items():
        for k in 4, 6, 8, 12:
            shares = []
            for seed in range(n_seeds):
                model = daskkm.KMeans(k, scale="standard", random_state=seed, **options).fit(january)
                before, after = model.predict(march), daskkm.KMeans(k, init=model).fit(march).labels_
                shares.append(float((before == after)[before >= 0].mean().compute()))
            verdict(f"{name}, k {k}: labels kept, at the worst seed", min(shares), at_least=0.95)
