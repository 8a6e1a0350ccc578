"""Suites that set daskkm beside its peers."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import tools
from benchmarks.data import FOLDER, Case
from benchmarks.harness import (
    Job,
    Result,
    Tool,
    compare,
    in_process,
    inertia,
    run_tool,
    speed_at_equal_inertia,
    verdict,
)
from tests.census import SIPU

EXACT = [
    Case("overlapping", 4_000_000, 2, 16),
    Case("overlapping", 2_000_000, 16, 16),
    Case("overlapping", 1_000_000, 32, 256),
    Case("overlapping", 200_000, 128, 1024),
]
STANDARD = Case("overlapping", 8_000_000, 16, 32)
TABULAR = [
    Case("separated", 1_000_000, 2, 8),
    Case("overlapping", 10_000_000, 2, 64),
    Case("separated", 4_000_000, 4, 128),
    Case("heavy-tailed", 2_000_000, 8, 16),
    STANDARD,
    Case("heavy-tailed", 1_000_000, 32, 64),
    Case("overlapping", 1_000_000, 32, 256),
]
EMBEDDINGS = [Case("embedding", 250_000, 300, 1024), Case("embedding", 1_000_000, 768, 4096)]
LOOSER_TOLS = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]

OURS: dict[str, Tool] = {"daskkm": tools.daskkm_fit} | {
    f"daskkm tol={tol:g}": partial(tools.daskkm_fit, tol=tol) for tol in LOOSER_TOLS
}


def job_of(case: Case) -> Job:
    return Job(str(case), case.path, case.k)


def warm_up_for(job: Job) -> Job:
    """The job's first rows: the same types and code paths, at little cost."""
    file, k = pq.ParquetFile(job.path), min(job.k, 400)
    n_rows = min(max(20_000, file.metadata.num_rows // 10), 100_000, 6_400_000 // k)
    rows = next(file.iter_batches(n_rows, columns=job.columns))
    FOLDER.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_batches([rows]), FOLDER / "warm-up.parquet")
    return job._replace(path=FOLDER / "warm-up.parquet", k=k)


def _compare(job: Job, rivals: dict[str, Tool], n_seeds: int) -> dict[str, Result]:
    return compare(job, rivals, range(n_seeds), warm_up_for(job))


def _real(data: Path | None, name: str, k: int, cosine: bool = False) -> Iterator[Job]:
    if data and (path := data / f"{name}.parquet").exists():
        yield Job(f"{name}, k {k}{', cosine' * cosine}", path, k, ["features"], cosine)
    else:
        print(f"Left out: {name}.parquet is not in the --data folder.")


def _match(results: dict[str, Result], peer: str) -> None:
    ours = [results[name] for name in OURS]
    verdict(f"speed at {peer}'s inertia", speed_at_equal_inertia(ours, results[peer]), at_least=2)


def exact(data: Path | None = None, n_seeds: int = 3) -> None:
    """50 exact iterations from the same start, on rows in memory."""
    rivals: dict[str, Tool] = {
        "daskkm": tools.daskkm_exact,
        "scikit-learn Lloyd": tools.sklearn_exact,
        "scikit-learn Elkan": partial(tools.sklearn_exact, algorithm="elkan"),
        "scikit-learn-intelex": partial(tools.sklearn_exact, intel=True),
        "faiss": tools.faiss_exact,
    }
    ratios = []
    for job in [*map(job_of, EXACT), *_real(data, "fashion_mnist", 256)]:
        ours, *peers = _compare(job, rivals, n_seeds).values()
        ratios.append(min(peer.seconds for peer in peers) / ours.seconds)
        verdict("against the fastest peer", ratios[-1], at_least=3)
    verdict("geometric mean", geometric_mean(ratios), at_least=5)


def default_fit(job: Job, n_seeds: int) -> float:
    peers: dict[str, Tool] = {"scikit-learn": tools.sklearn_fit, "faiss": tools.faiss_fit}
    if pq.read_metadata(job.path).num_rows <= 2_000_000:  # Beyond that, one run can take ten minutes.
        peers["MiniBatchKMeans"] = tools.minibatch_fit
    results = _compare(job, OURS | peers, n_seeds)
    ours, theirs = results["daskkm"], results["scikit-learn"]
    verdict("against scikit-learn", theirs.seconds / ours.seconds, at_least=5)
    verdict("inertia against scikit-learn", ours.inertia / theirs.inertia, at_most=1)
    for peer in list(peers)[1:]:
        _match(results, peer)
    return theirs.seconds / ours.seconds


def tabular(n_seeds: int = 3) -> None:
    """Default fits, from Parquet to a model and the inertia of all rows."""
    ratios = [default_fit(job_of(case), n_seeds) for case in TABULAR]
    verdict("geometric mean against scikit-learn", geometric_mean(ratios), at_least=20)


def distributed(n_seeds: int = 5) -> None:
    """Against dask-ml and Spark MLlib in local mode. Spark needs Java."""
    rivals = {"daskkm": tools.daskkm_fit, "dask-ml": tools.dask_ml_fit, "Spark": tools.spark_fit}
    ours, dask_ml, spark = _compare(job_of(STANDARD), rivals, n_seeds).values()
    verdict("against dask-ml", dask_ml.seconds / ours.seconds, at_least=100)
    verdict("against Spark", spark.seconds / ours.seconds, at_least=50)


def small(n_seeds: int = 5) -> None:
    """5,000 rows, against scikit-learn with ten restarts."""
    rivals = {"daskkm": tools.daskkm_fit, "scikit-learn n_init=10": partial(tools.sklearn_fit, n_init=10)}
    ours, theirs = _compare(job_of(Case("overlapping", 5_000, 8, 5)), rivals, n_seeds).values()
    verdict("against scikit-learn", theirs.seconds / ours.seconds, at_least=1)


def quality(data: Path | None = None, n_seeds: int = 10) -> None:
    """How often the known clusters of eleven public 2-D sets are found. Needs sipu/ in --data."""
    if not (data and (data / "sipu").exists()):
        print("Left out: there is no sipu/ in the --data folder.")
        return
    rivals = {"daskkm": tools.daskkm_fit, "bkmeans": tools.bkmeans_fit, "scikit-learn": tools.sklearn_fit}
    hits, seconds = dict.fromkeys(rivals, 0), dict.fromkeys(rivals, 0.0)
    for name, (k, reference) in SIPU.items():
        job = Job(name, data / "sipu" / f"{name}.parquet", k, ["x", "y"])
        rows = job.matrix().astype(np.float64)
        for rival, tool in rivals.items():
            runs = in_process(run_tool, tool, job, range(n_seeds), warm_up_for(job))
            excess = [inertia(rows, centers) / reference - 1 for _, centers in runs]
            hits[rival] += sum(share <= 0.002 for share in excess)
            seconds[rival] += (spent := sum(time for time, _ in runs))
            print(f"{name:<10} {rival:<13} {spent / n_seeds:.3f} s ", *(f"{share:+.2%}" for share in excess))
    print(f"Within 0.2% of the reference, of {n_seeds * len(SIPU)} runs: {hits}")
    verdict("share of runs within 0.2%", hits["daskkm"] / (n_seeds * len(SIPU)), at_least=108 / 110)
    verdict("against bkmeans", seconds["bkmeans"] / seconds["daskkm"], at_least=1)


def embeddings(data: Path | None = None, n_seeds: int = 3, cases: slice = slice(1)) -> None:
    """Large k on wide vectors, against the specialists. Saves its figures for benchmarks.chart."""
    jobs = list(map(job_of, EMBEDDINGS[cases]))
    if not cases.start:
        words = [
            job
            for k in (256, 1024)
            for cosine in (False, True)
            for job in _real(data, "wordllama", k, cosine)
        ]
        jobs = [*_real(data, "fashion_mnist", 256), *words, *jobs]
    specialists = {
        "superkmeans": tools.superkmeans_fit,
        "rabitqlib": tools.rabitq_fit,
        "faiss": tools.faiss_fit,
    }
    record = FOLDER / "embeddings.json"
    for job in jobs:
        with_sklearn = job.k < 4096  # where it ends within ten minutes
        results = _compare(
            job, OURS | specialists | ({"scikit-learn": tools.sklearn_fit} if with_sklearn else {}), n_seeds
        )
        for peer in specialists:
            _match(results, peer)
        if with_sklearn:
            ours, theirs = results["daskkm"], results["scikit-learn"]
            verdict("against scikit-learn", theirs.seconds / ours.seconds, at_least=10)
            verdict("inertia against scikit-learn", ours.inertia / theirs.inertia, at_most=1.001)
        earlier = json.loads(record.read_text()) if record.exists() else {}
        record.write_text(json.dumps(earlier | {job.name: results}))


def huge_embeddings(data: Path | None = None, n_seeds: int = 1) -> None:
    """The same on a million vectors of 768, with k 4,096. Takes most of an hour on two cores."""
    embeddings(data, n_seeds, slice(1, None))
