"""The default fit of one feature against exact solvers that hold all values in memory."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

import daskkm
from benchmarks.harness import best_of, verdict
from daskkm.solvers.starts.one_feature_optimum import Optimum

Kind = Callable[[np.random.Generator, int], np.ndarray]

_MOST_CKMEANS_CLUSTERS = 255
_LARGEST_TABLE = 10**8
# Rows and k
_SIZES = [(3000, 5), (100_000, 2), (100_000, 7), (100_000, 30), (60_000, 200), (5000, 1000), (300_000, 1000)]
_TIMED_SIZES = [(2_000_000, 2), (2_000_000, 8), (2_000_000, 16), (2_000_000, 64), (10_000_000, 16)]


def _mixture(generator: np.random.Generator, n: int) -> np.ndarray:
    groups = generator.choice(12, n, p=generator.dirichlet(np.full(12, 0.3)))
    return generator.normal(generator.uniform(0, 100, 12)[groups], generator.lognormal(-1, 1.5, 12)[groups])


KINDS: dict[str, Kind] = {
    "normal": lambda g, n: g.normal(size=n),
    "uniform": lambda g, n: g.random(n),
    "lognormal": lambda g, n: g.lognormal(0, 2, n),
    "pareto": lambda g, n: g.pareto(1.5, n),
    "zipf": lambda g, n: g.zipf(1.8, n),
    "counts": lambda g, n: g.negative_binomial(2, 0.002, n),
    "mixture": _mixture,
    "timestamps": lambda g, n: 1.7e9 + 86400 * g.integers(30, size=n) + g.normal(5e4, 9e3, n).round(),
    "sorted": lambda g, n: np.sort(g.gamma(2, size=n)),
    "weighted": lambda g, n: g.lognormal(size=n),
    "offset": lambda g, n: 1e8 + g.normal(size=n),
    "cauchy": lambda g, n: g.standard_cauchy(n),
    "mostly zeros": lambda g, n: g.exponential(size=n) * (g.random(n) < 0.05),
    "tiny far groups": lambda g, n: g.normal(size=n) + 300 * g.integers(-3, 4, n) * (g.random(n) < 3e-4),
    "prices": lambda g, n: np.where(g.random(n) < 0.6, g.zipf(2, n) % 90 + 0.99, g.gamma(2, 15, n).round(2)),
    "float32": lambda g, n: g.laplace(size=n).astype(np.float32),
    # The bins were not tuned on the kinds below.
    "cantor": lambda g, n: 2 * g.integers(2, size=(n, 16)) @ 3.0 ** -np.arange(1, 17),
    "arcsine": lambda g, n: g.beta(0.2, 0.2, n),
    "log-uniform": lambda g, n: g.choice([-1, 1], n) * 10 ** g.uniform(-6, 4, n),
    "comb": lambda g, n: g.integers(211, size=n) + g.normal(0, 0.01, n),
    "even steps": lambda g, n: np.arange(n),
    "random walk": lambda g, n: g.standard_t(2, n).cumsum(),
    "clipped": lambda g, n: g.normal(size=n).clip(-0.5, 1),
    "needle": lambda g, n: np.where(g.random(n) < 0.995, g.normal(40, 0.05, n), g.uniform(0, 100, n)),
    "bursts": lambda g, n: g.pareto(0.9, n).cumsum(),
    "file sizes": lambda g, n: 2 ** g.integers(8, 24, n) + g.geometric(0.01, n) * (g.random(n) < 0.5),
}


def one_feature(jobs: str = "") -> None:
    """Inertia and time on one feature against the exact `ckmeans`. --jobs picks kinds by name, or "time"."""
    ratios = [_inertia_ratios(name) for name in KINDS if re.search(jobs, name)]
    if ratios:
        verdict(
            f"share of inertia above the optimum, worst of {np.size(ratios)}",
            np.max(ratios) - 1,
            at_most=1e-4,
        )
    if re.search(jobs, "time"):
        for n_rows, k in _TIMED_SIZES:
            _compare_time(n_rows, k)


def _inertia_ratios(name: str) -> list[float]:
    ratios = []
    for seed, (n_rows, k) in enumerate(_SIZES):
        generator = np.random.default_rng(seed)
        values = KINDS[name](generator, n_rows)
        weights = generator.zipf(3, n_rows) if name == "weighted" else None
        repeated = (values if weights is None else values.repeat(weights)).astype(np.float64)
        k = min(k, len(np.unique(values)) - 1)
        model = daskkm.KMeans(k, random_state=seed).fit(values[:, None], sample_weight=weights)
        ratios.append(_inertia(repeated, model.cluster_centers_) / _inertia(repeated, _optimum(repeated, k)))
    print(f"{name:<18}", *(f"{ratio - 1:9.1e}" for ratio in ratios), flush=True)
    return ratios


def _compare_time(n_rows: int, k: int) -> None:
    import ckmeans

    for name in "normal", "pareto":
        values = KINDS[name](np.random.default_rng(0), n_rows)
        ours = best_of(3, partial(daskkm.KMeans(k, random_state=0).fit, values[:, None]))
        theirs = best_of(2, partial(ckmeans.ckmeans, values, k))
        claim = f"{name}, {n_rows:,} values, k {k}: {ours:.3f} s against {theirs:.3f} s"
        verdict(claim, theirs / ours, at_least=10)


def _optimum(values: np.ndarray, k: int) -> np.ndarray:
    """The centres of `ckmeans`, or of `kmeans1d` where k is too large for that.

    Both fill a table of k × n. Where that is too large, daskkm's solver on all distinct values stands in,
    which judges only what the bins lose.
    """
    import ckmeans
    import kmeans1d

    if k <= _MOST_CKMEANS_CLUSTERS:
        return np.array([cluster.mean() for cluster in ckmeans.ckmeans(values, k)])
    if k * len(values) <= _LARGEST_TABLE:
        median = np.median(values)  # Its prefix sums need values near zero.
        return median + np.array(kmeans1d.cluster(values - median, k).centroids)
    distinct, counts = np.unique(values, return_counts=True)
    return Optimum(distinct, counts.astype(np.float64)).centers(k)


def _inertia(values: np.ndarray, centers: np.ndarray) -> float:
    centers = np.sort(centers.ravel())
    offsets = values - centers[np.digitize(values, (centers[:-1] + centers[1:]) / 2)]
    return float(np.square(offsets).sum())
