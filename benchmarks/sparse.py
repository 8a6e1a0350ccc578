"""Sparse rows: against scikit-learn and sparsekmeans, and hashed features beyond the memory limit."""

import hashlib
import os
import re
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from benchmarks import corpora
from benchmarks.harness import best_of, in_process, local_client, timed, verdict
from benchmarks.resources import peak_growth

KS = (20, 100, 500)
HASHED_ROWS = int(os.environ.get("DASKKM_BENCH_HASHED_ROWS", 5_000_000))
LIMIT = 2_000_000_000

_SECONDS_FOR_SEEDS = 4  # A tool that has used them gets no more seeds.

Fitted = tuple[np.ndarray, Callable[[], Any] | None]  # centres, and the call that labels the same rows


class Result(NamedTuple):
    seconds: float
    inertia: float
    predict_seconds: float


def _daskkm(rows: sp.csr_matrix, k: int, seed: int) -> Callable[[], Fitted]:
    from daskkm import KMeans

    model = KMeans(k, random_state=seed).fit(rows)
    return lambda: (model.cluster_centers_, partial(model.predict, rows))


def _sklearn(rows: sp.csr_matrix, k: int, seed: int) -> Callable[[], Fitted]:
    from sklearn.cluster import KMeans

    model = KMeans(k, random_state=seed).fit(rows)
    return lambda: (model.cluster_centers_, partial(model.predict, rows))


def _sparsekmeans(rows: sp.csr_matrix, k: int, seed: int) -> Callable[[], Fitted]:
    from sparsekmeans import LloydKmeans

    model = LloydKmeans(n_clusters=k, n_threads=os.cpu_count(), random_state=seed)
    model.fit(rows)
    return lambda: (model.centroids.to_dense(fill_value=0), None)


TOOLS = {"daskkm": _daskkm, "scikit-learn": _sklearn, "sparsekmeans": _sparsekmeans}


def _inertia(rows: sp.csr_matrix, centers: np.ndarray) -> float:
    by_column, squares = np.ascontiguousarray(centers.T), np.square(centers).sum(axis=1)
    blocks = (rows[first : first + 4096] for first in range(0, rows.shape[0], 4096))
    return float(
        rows.data @ rows.data + sum((squares - 2 * (b @ by_column)).min(axis=1).sum() for b in blocks)
    )


def _run(tool: str, rows: sp.csr_matrix, k: int, n_seeds: int) -> Result:
    warnings.simplefilter("ignore")
    for warm_up in [rows[:500], rows][: 1 + (tool == "daskkm")]:  # Its kernels differ with the size.
        TOOLS[tool](warm_up, 2, 0)
    runs: list[Result] = []
    for seed in range(n_seeds):
        if sum(run.seconds for run in runs) < _SECONDS_FOR_SEEDS:
            seconds, fitted = timed(partial(TOOLS[tool], rows.copy(), k, seed))
            centers, predict = fitted()
            runs.append(
                Result(
                    seconds,
                    _inertia(rows, centers),
                    best_of(3 if k < 500 else 1, predict) if predict else np.nan,
                )
            )
    return Result(*map(statistics.mean, zip(*runs, strict=True)))


def _compare(
    sets: dict[str, Callable[[], Any]], ks: tuple[int, ...], tools: list[str], n_seeds: int, jobs: str
) -> list[dict[str, Result]]:
    found = []
    for name, make in sets.items():
        chosen = [k for k in ks if re.search(jobs, f"{name}, k {k}")]
        rows = make() if chosen else None
        for k in chosen:
            print(
                f"\n## {name}, k {k}: {rows.shape[0]:,} × {rows.shape[1]:,}, {rows.nnz:,} values", flush=True
            )
            found.append(results := {})
            for tool in tools:
                results[tool] = own = in_process(_run, tool, rows, k, n_seeds)
                ratios = np.divide(own, results["daskkm"])
                print(
                    f"{tool:<14} {own.seconds:8.3f} s {ratios[0]:6.1f}×  inertia {ratios[1]:.4f}×  "
                    f"predict {own.predict_seconds:.4f} s {ratios[2]:.1f}×",
                    flush=True,
                )
    return found


def _texts(data: Path | None) -> dict[str, Callable[[], Any]]:
    folders = [
        Path(os.environ.get("DASKKM_BENCH_WORDNET", "/usr/share/wordnet")),
        *([data / "wordnet"] if data else []),
    ]
    if not (found := [folder for folder in folders if (folder / "data.noun").exists()]):
        print(
            "WordNet is left out. Install Debian's wordnet-base, or set DASKKM_BENCH_WORDNET to its folder."
        )
    glosses = {"glosses": partial(corpora.glosses, found[0])} if found else {}
    return glosses | {"long documents": corpora.long_documents}


def _ratios(found: list[dict[str, Result]], tool: str) -> np.ndarray:
    """Per job: the tool's time, inertia and time to predict, over daskkm's."""
    return np.array([np.divide(results[tool], results["daskkm"]) for results in found]).T


def sparse(data: Path | None = None, n_seeds: int = 3, jobs: str = "") -> None:
    """TF-IDF of short and long texts against scikit-learn. --jobs picks some, such as "k 20$"."""
    fit, inertia, predict = _ratios(
        _compare(_texts(data), KS, ["daskkm", "scikit-learn"], n_seeds, jobs), "scikit-learn"
    )
    verdict("speed, geometric mean", statistics.geometric_mean(fit), at_least=20)
    verdict("speed, least", fit.min(), at_least=5)
    verdict("inertia against scikit-learn's, highest", 1 / inertia.min(), at_most=1)
    verdict("speed of predict, least", predict.min(), at_least=2)


def sparse_peer(data: Path | None = None, n_seeds: int = 3, jobs: str = "") -> None:
    """The same texts against sparsekmeans."""
    if not find_spec("sparsekmeans"):
        raise SystemExit("This suite needs sparsekmeans: pip install 'daskkm[bench]'.")
    fit, inertia, _ = _ratios(
        _compare(_texts(data), KS, ["daskkm", "sparsekmeans"], n_seeds, jobs), "sparsekmeans"
    )
    verdict("speed, least", fit.min(), at_least=2)
    verdict("inertia against sparsekmeans's, highest", 1 / inertia.min(), at_most=1)


def sparse_tables(n_seeds: int = 3, jobs: str = "") -> None:
    """One-hot categories and user-item counts against scikit-learn."""
    sets = {"categories": corpora.categories, "plays": corpora.plays}
    _, inertia, _ = _ratios(_compare(sets, KS[:2], ["daskkm", "scikit-learn"], n_seeds, jobs), "scikit-learn")
    verdict("inertia against scikit-learn's, highest", 1 / inertia.min(), at_most=1.002)


def _fit_hashed(path: Path, limit: int | None) -> tuple[str, int]:
    """A digest of the result, and the growth of this process."""
    from daskkm import KMeans

    model = KMeans(100, random_state=0, memory_limit=limit)
    growth, (seconds, _) = peak_growth(lambda: timed(lambda: model.fit(path)))
    print(
        f"{seconds:.1f} s, {model.n_passes_} passes, {model.n_iter_} iterations, +{growth / 1e6:.0f} MB",
        flush=True,
    )
    return hashlib.sha256(model.cluster_centers_).hexdigest(), growth


def _fit_hashed_on_workers(path: Path) -> tuple[str, bool]:
    with local_client(2, memory_limit=LIMIT) as client:
        before = client.run(os.getpid)
        return _fit_hashed(path, None)[0], client.run(os.getpid) == before


def hashed() -> None:
    """Five million rows of 2²⁰ hashed columns from Parquet, k 100: under 2 GB, and on two 2 GB workers."""
    path = corpora.hashed(HASHED_ROWS)
    bits, growth = in_process(_fit_hashed, path, LIMIT)
    verdict("growth in MB", growth / 1e6, at_most=LIMIT / 1e6)
    on_workers, survived = in_process(_fit_hashed_on_workers, path)
    verdict("no worker restarted, same bits", survived and on_workers == bits, at_least=1)
