"""Trees: against bisecting k-means and superkmeans, and at a million leaves."""

import hashlib
import os
import statistics
from functools import partial
from typing import Any

from benchmarks import scaling
from benchmarks.data import Case
from benchmarks.harness import Job, Result, Tool, in_process, inertia, run_tool, timed, verdict
from benchmarks.resources import peak_growth
from benchmarks.tools import Call

BISECTED = Case("overlapping", 1_000_000, 32, 256)
INDEXED = Case("embedding", 1_000_000, 128, 32_768)
HUGE = Case("embedding", int(os.environ.get("DASKKM_BENCH_TREE_ROWS", 20_000_000)), 64, 4096)
ROWS_PER_LEAF = 20
LIMIT = 4_000_000_000


def daskkm_tree(job: Job, seed: int, branching: Any = "auto") -> Call:
    from daskkm import HierarchicalKMeans

    rows, model = job.matrix(), HierarchicalKMeans(job.k, branching, random_state=seed)
    return lambda: model.fit(rows).cluster_centers_  # A fit of an array labels it too.


def sklearn_bisecting(job: Job, seed: int) -> Call:
    from sklearn.cluster import BisectingKMeans

    rows = job.matrix()
    return lambda: BisectingKMeans(job.k, random_state=seed).fit(rows).cluster_centers_


def superkmeans_training(job: Job, seed: int) -> Call:
    from superkmeans import SuperKMeans

    rows = job.matrix()
    return lambda: SuperKMeans(job.k, rows.shape[1], seed=seed).train(rows)


def _against(
    case: Case, ours: Tool, name: str, peer: Tool, n_seeds: int, stride: int, speed_up: float
) -> None:
    """Inertia is by the nearest of all leaves, on one row in `stride`."""
    print(f"\n## {case}", flush=True)
    small = case._replace(n_rows=120_000, k=400)
    job, warm_up = (Job(str(each), each.path, each.k) for each in (case, small))
    rows, results = job.matrix()[::stride].copy(), []
    for title, tool in ("daskkm", ours), (name, peer):
        runs = [(s, inertia(rows, c)) for s, c in in_process(run_tool, tool, job, range(n_seeds), warm_up)]
        print(
            f"{title:<16}", "  ".join(f"{seconds:.3f} s, {value:.7g};" for seconds, value in runs), flush=True
        )
        results.append(Result(*map(statistics.mean, zip(*runs, strict=True))))
    verdict(f"speed against {name}", results[1].seconds / results[0].seconds, at_least=speed_up)
    verdict(f"inertia against {name}", results[0].inertia / results[1].inertia, at_most=1)


def trees(n_seeds: int = 5) -> None:
    """Trees on rows in memory, against BisectingKMeans and superkmeans."""
    _against(BISECTED, partial(daskkm_tree, branching=2), "BisectingKMeans", sklearn_bisecting, n_seeds, 1, 3)
    _against(INDEXED, daskkm_tree, "superkmeans", superkmeans_training, min(n_seeds, 3), 20, 2)


def _fit(case: Case, memory_limit: int | None = None) -> bytes:
    from daskkm import HierarchicalKMeans

    model = HierarchicalKMeans(case.n_rows // ROWS_PER_LEAF, memory_limit=memory_limit, random_state=0)
    model.fit(case.path)
    # Hashing all centres would count as the driver's work. The exact inertia depends on each of them.
    return hashlib.sha256(model.cluster_sizes_.tobytes() + model.inertia_.hex().encode()).digest()


def _within_limit(case: Case) -> tuple[int, float]:
    _fit(case._replace(n_rows=120_000, k=400))
    growth, (seconds, _) = peak_growth(lambda: timed(lambda: _fit(case, LIMIT)))
    return growth, seconds


def million_leaves() -> None:
    """A million leaves on 20M × 64: within 4 GB, and on sixteen workers. Needs 16 GB of disk."""
    assert HUGE.path.exists()
    growth, seconds = in_process(_within_limit, HUGE)
    print(f"\n## {HUGE.n_rows // ROWS_PER_LEAF:,} leaves within 4 GB: {seconds:.1f} s", flush=True)
    verdict("growth in MB", growth / 1e6, at_most=LIMIT / 1e6)
    verdict("projected speed-up", scaling.measure(HUGE, [16], _fit), at_least=8)
