"""Generated data of many kinds, on which the default fit is held against scikit-learn's.

The tests run a few of these jobs, and the `census` suite of the benchmarks runs them all.
"""

import warnings
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import datasets
from sklearn.cluster import KMeans as ScikitKMeans

from daskkm import KMeans

SEEDS = range(5)
LOOSE_TOLS = (0.001, 0.01, 0.02, 0.1)
# The most inertia, as a multiple of scikit-learn's mean: for our mean, for one run, and for a loose `tol`.
TARGETS = (1.002, 1.05, 1.15)

# Of public 2-D sets: k, and the inertia that Lloyd's algorithm reaches from the means of the authors' labels
SIPU = {
    "s1": (15, 8.917650e12),
    "s2": (15, 1.327919e13),
    "s3": (15, 1.688960e13),
    "s4": (15, 1.570557e13),
    "a1": (20, 1.214626e10),
    "a2": (35, 2.028674e10),
    "a3": (50, 2.893742e10),
    "unbalance": (8, 2.144921e11),
    "d31": (31, 3393.316),
    "birch1": (100, 9.277286e13),
    "birch2": (100, 4.567245e11),
}


class Job(NamedTuple):
    name: str
    k: int
    make: Callable  # gives rows, or rows and weights

    def data(self):
        made = self.make()
        return made if isinstance(made, tuple) else (made, None)


def inertia(rows, weights, centers):
    """A centred matrix product picks each row's centre, and float64 differences give the cost."""
    origin, total = np.median(centers, axis=0).astype(float), 0.0
    shifted, step = centers - origin, 1 + 2**17 // len(centers)
    for start in range(0, len(rows), step):
        block = rows[start : start + step] - origin
        block -= shifted[(block @ shifted.T - (shifted**2).sum(axis=1) / 2).argmax(axis=1)]
        squares = np.einsum("ij,ij->i", block, block)
        total += squares.sum() if weights is None else squares @ weights[start : start + step]
    return float(total)


def inertias(estimator, rows, weights, k, seeds=SEEDS, **options):
    with warnings.catch_warnings(action="ignore"):  # Some jobs have fewer than k distinct rows.
        models = [
            estimator(k, random_state=seed, **options).fit(rows, sample_weight=weights) for seed in seeds
        ]
    return [inertia(rows, weights, model.cluster_centers_) for model in models]


def reference(rows, weights, k):
    """The mean inertia of scikit-learn's default, and no less than what rounding alone leaves."""
    rounding = 1e-24 * inertia(rows, weights, np.zeros((1, rows.shape[1])))
    return max(float(np.mean(inertias(ScikitKMeans, rows, weights, k))), rounding, 1e-300)


def ratios(rows, weights, k, theirs, loose_seeds=SEEDS):
    """The three figures that `TARGETS` bound."""
    default = inertias(KMeans, rows, weights, k)
    loose = [max(inertias(KMeans, rows, weights, k, loose_seeds, tol=tol)) for tol in LOOSE_TOLS]
    return np.mean(default) / theirs, max(default) / theirs, max(loose) / theirs


KINDS = {}


def kind(function):
    """`function(generator, n, d)` makes n rows of d features."""
    KINDS[function.__name__.replace("_", "-")] = function
    return function


@kind
def normal(generator, n, d):
    return generator.normal(size=(n, d))


@kind
def uniform(generator, n, d):
    return generator.random((n, d), np.float32)


@kind
def blobs(generator, n, d, count=25, spread=1.0):
    labels = generator.choice(count, n, p=generator.dirichlet(np.ones(count)))
    return generator.normal(size=(count, d))[labels] * 4 + normal(generator, n, d) * spread


@kind
def tight_blobs(generator, n, d):
    return blobs(generator, n, d, 12, 1e-4) + 1000


@kind
def nested_blobs(generator, n, d):
    return (
        sum(blobs(generator, n, d, 4, 0) * 0.1**level for level in range(4)) + normal(generator, n, d) / 1e3
    )


@kind
def lognormal(generator, n, d):
    return generator.lognormal(0, 1.5, (n, d))


@kind
def pareto(generator, n, d):
    return generator.pareto(1.5, (n, d))


@kind
def cauchy(generator, n, d):
    return generator.standard_cauchy((n, d)).astype(np.float32)


@kind
def row_scales(generator, n, d, sigma=1):
    return normal(generator, n, d) * generator.lognormal(0, sigma, (n, 1))


@kind
def student_blobs(generator, n, d):
    return blobs(generator, n, d, spread=generator.chisquare(3, (n, 1)) ** -0.5)


@kind
def zipf_counts(generator, n, d):
    return np.minimum(generator.zipf(2, (n, d)), 1e6)


@kind
def poisson_counts(generator, n, d):
    return generator.poisson(generator.gamma(0.7, 3, (n, 1)) * generator.lognormal(size=d)).astype(float)


@kind
def one_income(generator, n, d):
    rows = normal(generator, n, d)
    rows[:, 0] = np.exp(generator.normal(10, 1, n))
    return rows


@kind
def column_scales(generator, n, d):
    return generator.gamma(2, size=(n, d)) * 10 ** generator.uniform(-3, 4, d)


@kind
def timestamps(generator, n, d):
    rows = blobs(generator, n, d) * 100
    rows[:, 0] = 1.7e9 + generator.exponential(size=n).cumsum()
    return rows


@kind
def mostly_zeros(generator, n, d):
    return generator.lognormal(size=(n, d)) * (generator.random((n, d)) < 0.04)


@kind
def zero_rows(generator, n, d):
    return blobs(generator, n, d) * (generator.random((n, 1)) < 0.1)


@kind
def binary(generator, n, d):
    return (generator.random((n, d)) < generator.beta(0.5, 2, (8, d))[generator.integers(8, size=n)]) * 1.0


@kind
def duplicates(generator, n, d):
    return normal(generator, 500, d)[generator.zipf(1.3, n) % 500]


@kind
def tiny_clusters(generator, n, d):
    rows = blobs(generator, n, d, 5)
    for size in (1, 1, 2, 3, 5, 8):
        rows[generator.integers(n, size=size)] += generator.normal(size=d) * n**0.5
    return rows


@kind
def fill_values(generator, n, d):
    rows = blobs(generator, n, d)
    rows[generator.integers(n, size=1 + n // 300), generator.integers(min(d, 3), size=1 + n // 300)] = -9999
    return rows


@kind
def curve(generator, n, d):
    along = generator.beta(1, 3, (n, 1))
    return np.sin(along * generator.uniform(1, 12, d) + generator.random(d)) + normal(generator, n, d) / 500


@kind
def low_rank(generator, n, d):
    return generator.laplace(size=(n, 3)) @ normal(generator, 3, d) + normal(generator, n, d) / 100


@kind
def sorted_rows(generator, n, d):
    rows = student_blobs(generator, n, d)
    return rows[rows[:, 0].argsort()]


@kind
def embeddings(generator, n, d):
    rows = blobs(generator, n, d, 100, 5.0) / np.arange(1, d + 1) ** 0.4
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


@kind
def heavy_weights(generator, n, d):
    return blobs(generator, n, d, spread=2.0), generator.pareto(1.1, n)


@kind
def weighted_tails(generator, n, d):
    return lognormal(generator, n, d), generator.poisson(2.0, n) * generator.lognormal(size=n)


@kind
def one_hot(generator, n, d):
    rows = np.eye(d)[np.minimum(generator.zipf(1.5, n), d) - 1]
    rows[:, -1] = generator.gamma(2, 0.3, n)
    return rows


@kind
def unit_errors(generator, n, d):
    return generator.gamma(9, size=(n, d)) * np.where(generator.random((n, 1)) < 0.002, 1000, 1)


@kind
def two_fill_values(generator, n, d):
    rows, lots = generator.normal(50, 10, (n, d)), generator.random((n, d))
    return np.select([lots < 0.002, lots > 0.9998], [-999, 99_999], rows).astype(np.float32)


# Rows, features and k. Every kind meets all of SMALL, and every third of LARGE.
SMALL = [
    (400, 3, 200),
    (3000, 1, 12),
    (5000, 2, 50),
    (12_000, 6, 20),
    (10_000, 15, 4),
    (3000, 16, 100),
    (8000, 24, 10),
    (1500, 64, 50),
]
LARGE = [
    (300_000, 2, 3),
    (100_000, 8, 12),
    (60_000, 20, 30),
    (600, 768, 20),
    (4000, 128, 5),
    (30_000, 4, 300),
    (5000, 40, 400),
    (800, 100, 400),
    (200_000, 17, 2),
]


def generated(name, n, d, k, kinds=KINDS):
    title = f"{name}-{n}x{d}-k{k}"
    return Job(title, k, lambda: kinds[name](np.random.default_rng(zlib.crc32(title.encode())), n, d))


def generated_jobs(kinds=KINDS):
    return [
        generated(name, *shape, kinds) for i, name in enumerate(kinds) for shape in SMALL + LARGE[i % 3 :: 3]
    ]


def _bundled(name):
    return getattr(datasets, f"load_{name}")().data


def bundled_jobs():
    return [
        Job(f"{name}-k{k}", k, partial(_bundled, name))
        for name in ("iris", "wine", "breast_cancer", "diabetes", "digits")
        for k in (3, 10, 25, 50)
    ]


def _seeded(function, *shape):
    return lambda: function(np.random.default_rng(1), *shape)


# Skewed tables, on which a search that trusts a uniform sample can end at twice the inertia or more
HARD_JOBS = [
    Job("hard-income-16", 100, _seeded(one_income, 3000, 16)),
    Job("hard-income-15", 100, _seeded(one_income, 3000, 15)),
    Job("hard-row-scales-64", 100, _seeded(row_scales, 3000, 64)),
    Job("hard-row-scales-20", 30, _seeded(row_scales, 20_000, 20)),
    Job("hard-wide-row-scales-64", 100, _seeded(partial(row_scales, sigma=2), 3000, 64)),
    Job("hard-wide-row-scales-20", 30, _seeded(partial(row_scales, sigma=2), 20_000, 20)),
    Job("hard-zipf", 8, _seeded(zipf_counts, 60_000, 15)),
    Job("hard-pareto", 30, _seeded(pareto, 200_000, 1)),
]
