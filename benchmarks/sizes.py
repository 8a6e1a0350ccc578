"""Bounded sizes: against k-means-constrained, and against the plain fit at a thousand clusters."""

import os
import re
import statistics
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.data import FOLDER, SEED, Case
from benchmarks.harness import Job, Result, Tool, in_process, run_tool, timed, verdict
from benchmarks.resources import peak_growth
from benchmarks.tools import Call

SHRINK = int(os.environ.get("DASKKM_BENCH_SHRINK", 1))  # divides the rows, and a large k, for a trial run
EQUAL = [Case("overlapping", 20_000 // SHRINK, 20, 20), Case("overlapping", 100_000 // SHRINK, 8, 10)]
LARGE = Case("overlapping", 1_000_000 // SHRINK, 150, 1000 // SHRINK)
SLACK, LIMIT = 1.1, "500MB"


def daskkm_equal(job: Job, seed: int) -> Call:
    from daskkm import KMeans

    rows = job.matrix()
    model = KMeans(job.k, min_size=len(rows) // job.k, max_size=len(rows) // job.k, random_state=seed)
    return lambda: (model.fit(rows).cluster_centers_, model.labels_)


def k_means_constrained(job: Job, seed: int) -> Call:
    from k_means_constrained import KMeansConstrained

    rows = job.matrix()
    size = len(rows) // job.k
    model = KMeansConstrained(job.k, size_min=size, size_max=size, n_init=1, random_state=seed)
    return lambda: (model.fit(rows).cluster_centers_, model.labels_)


def _equal_sizes(case: Case, tool: Tool, n_seeds: int) -> Result:
    """The inertia is that of the tool's own labels, since the nearest centres would break the bounds."""
    job, warm_up = (Job(str(each), each.path, each.k) for each in (case, case._replace(n_rows=6000, k=10)))
    rows, runs = job.matrix().astype(np.float64), []
    for seconds, (centers, labels) in in_process(run_tool, tool, job, range(n_seeds), warm_up):
        assert (np.bincount(labels) == case.n_rows // case.k).all()
        runs.append((seconds, float(np.square(rows - centers[labels]).sum())))
    print(f"{tool.__name__:<22}", *(f"{seconds:.3f} s, {value:.7g};" for seconds, value in runs), flush=True)
    return Result(*map(statistics.mean, zip(*runs, strict=True)))


def _skewed_topics(case: Case) -> Path:
    """Twice as many topics as clusters, with Zipf's law for their shares."""
    path = FOLDER / f"topics-{case.n_rows}-{case.n_features}-{case.k}.npy"
    if not path.exists():
        generator, shares = np.random.default_rng(SEED), 1 / np.arange(1, 2 * case.k + 1)
        centers = generator.standard_normal((len(shares), case.n_features), np.float32)
        rows = generator.standard_normal((case.n_rows, case.n_features), np.float32) * np.float32(0.6)
        rows += centers[generator.choice(len(shares), case.n_rows, p=shares / shares.sum())]
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(draft := path.with_suffix(".draft.npy"), rows)
        draft.rename(path)
    return path


def _large(path: Path, k: int, n_rows: int) -> None:
    from daskkm import KMeans

    few, most = np.random.default_rng(0).standard_normal((8000, 150), np.float32), round(SLACK * n_rows / k)
    KMeans(400, max_size=22, max_iter=1, tol=0.1, random_state=0).fit(few)
    plain_seconds, plain = timed(partial(KMeans(k, random_state=0).fit, path))
    seconds, model = timed(partial(KMeans(k, max_size=most, random_state=0).fit, path))
    print(
        f"plain: {plain_seconds:.2f} s, the largest {plain.cluster_sizes_.max() * k / n_rows:.1f}× the "
        f"mean; bounded: {seconds:.2f} s, {model.n_iter_} iterations, {model.inertia_ / plain.inertia_:.4f}× "
        "the inertia"
    )
    largest = np.bincount(np.asarray(model.predict(path))).max()
    verdict("the largest cluster by predict, against the mean", largest * k / n_rows, at_most=SLACK)
    verdict("time against the plain fit", seconds / plain_seconds, at_most=5)
    limited = KMeans(k, max_size=most, memory_limit=LIMIT, random_state=0)
    seconds, (growth, _) = timed(partial(peak_growth, partial(limited.fit, path)))
    print(f"within {LIMIT}: {seconds:.2f} s, {limited.n_passes_} passes, {growth / 1e6:.0f} MB")
    pairs = (model.cluster_centers_, limited.cluster_centers_), (model.prices_, limited.prices_)
    verdict("numbers that differ under the limit", sum((a != b).sum() for a, b in pairs), at_most=0)


def sizes(n_seeds: int = 3, jobs: str = "") -> None:
    """Bounded sizes. --jobs picks among "equal", "overlapping" and "topics"."""
    for case in EQUAL if re.search(jobs, "equal") else []:
        print(f"\n## equal sizes: {case}", flush=True)
        ours, theirs = (_equal_sizes(case, tool, n_seeds) for tool in (daskkm_equal, k_means_constrained))
        verdict("speed against k-means-constrained", theirs.seconds / ours.seconds, at_least=20)
        verdict("inertia against it", ours.inertia / theirs.inertia, at_most=1.005)
    for name, path_of in ("overlapping", lambda: LARGE.path), ("topics", partial(_skewed_topics, LARGE)):
        if re.search(jobs, name):
            print(f"\n## {LARGE._replace(kind=name)}, no cluster above {SLACK}× the mean", flush=True)
            in_process(_large, path_of(), LARGE.k, LARGE.n_rows)
