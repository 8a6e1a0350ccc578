"""With one feature the default fit is the optimum."""

import dask
import dask.array as da
import numpy as np
import pytest
from oracle import bits, inertia, nearest, write_parquet
from sklearn.exceptions import ConvergenceWarning

from daskkm import KMeans
from daskkm.solvers.starts.one_feature_optimum import Optimum


def least_inertias(values, weights, k):
    """For 1 to k clusters, by trying every start of the last cluster for every stop."""
    values, places = np.unique(values, return_inverse=True)
    weights = np.bincount(places, weights)
    n = len(values)
    costs = np.full((n + 1, n + 1), np.inf)
    total, offset, squares = np.zeros((3, n))
    for length in range(1, n + 1):  # Welford's update, for all starts at once
        starts = np.arange(n + 1 - length)
        weight, before = weights[length - 1 :], total[starts]
        step = values[length - 1 :] - values[starts] - offset[starts]
        total[starts] += weight
        offset[starts] += step * (weight / total[starts])
        squares[starts] += step**2 * weight * (before / total[starts])
        costs[starts, starts + length] = squares[starts]
    best, found = costs[0], [costs[0, n]]
    for _ in range(k - 1):
        best = np.minimum(best, (best[:, None] + costs).min(axis=0))
        found.append(best[n])
    return found


KINDS = {
    "normal": lambda g, n: g.normal(size=n),
    "pareto": lambda g, n: g.pareto(0.8, n),
    "even steps": lambda g, n: np.arange(n) * 1.0,
    "counts": lambda g, n: g.zipf(1.5, n) * 1.0,
    "offset": lambda g, n: 1e11 + g.normal(size=n),
    "fill values": lambda g, n: np.append([-1e37, 1e37], g.normal(size=n - 2)),
    "two scales": lambda g, n: g.normal(size=n) + 1e10 * g.integers(3, size=n),
    "ladder": lambda g, n: 10 ** g.uniform(-100, 100, n),
}


@pytest.mark.parametrize("weight_decades", [0, 2, 16])
@pytest.mark.parametrize("kind", KINDS)
def test_every_k_gets_the_optimum(kind, weight_decades):
    generator = np.random.default_rng(0)
    values = np.unique(KINDS[kind](generator, 150))
    weights = 10 ** generator.uniform(-weight_decades, 0, len(values))
    optimum = Optimum(values, weights)
    for k, least in enumerate(least_inertias(values, weights, len(values) + 1), 1):
        centers = optimum.centers(k)
        assert centers.shape == (k, 1)
        assert optimum.inertia(k) == pytest.approx(least, rel=1e-6, abs=0)
        labels = nearest(values[:, None], centers)
        rounding = (weights * np.spacing(values) ** 2)[np.bincount(labels)[labels] > 1].sum()  # of centres
        assert inertia(values[:, None], centers, weights) <= least * (1 + 1e-6) + rounding


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_through_bins_is_within_a_ten_thousandth(kind, weighted):
    """The rarest values are not in the sample."""
    generator = np.random.default_rng(1)
    values = KINDS[kind](generator, 500)
    repeats = np.where(np.arange(500) < 20, 1, generator.integers(1, 200, 500))
    rows = generator.permutation(values.repeat(repeats))
    weights = generator.lognormal(0, 6, len(rows)) if weighted else None
    least = least_inertias(rows, weights, 25)
    for k in 2, 7, 25:
        model = KMeans(k, random_state=k).fit(rows[:, None], sample_weight=weights)
        assert model.inertia_ == pytest.approx(least[k - 1], rel=1e-4)


@pytest.mark.parametrize(("kind", "k"), [("normal", 12), ("pareto", 30), ("two scales", 100)])
def test_bins_lose_little_against_all_distinct_values(kind, k):
    values = KINDS[kind](np.random.default_rng(2), 100_000)
    distinct, counts = np.unique(values, return_counts=True)
    least = Optimum(distinct, counts * 1.0).inertia(k)
    assert KMeans(k, random_state=0).fit(values[:, None]).inertia_ == pytest.approx(least, rel=1e-4)


def test_scaling_gaps_and_outliers():
    kept = np.random.default_rng(3).gamma(3, size=30_000).round(1).clip(0, 15)
    rows = np.append(kept, [np.nan, 1e9, np.inf])[:, None]
    model = KMeans(6, scale="standard", missing="drop", outliers="exclude").fit(rows)
    assert model.inertia_ == pytest.approx(least_inertias(kept, None, 6)[-1] / kept.var(), rel=1e-9)


@pytest.mark.parametrize("n_rows", [50, 50_000])
def test_too_few_distinct_values_warn(n_rows):
    rows = np.append(np.arange(n_rows) % 2, [1 + 1e-9, 7])[:, None]
    with pytest.warns(ConvergenceWarning, match="only 4 distinct points"):
        model = KMeans(6, random_state=0).fit(rows)
    assert model.inertia_ == 0
    assert set(model.cluster_centers_[:, 0]) == {0, 1, 1 + 1e-9, 7}


def skewed():
    generator = np.random.default_rng(4)
    return generator.pareto(1.2, (150_000, 1)), generator.lognormal(0, 3, 150_000)


def fitted_bits(rows, weights, **options):
    return bits(KMeans(20, random_state=0, **options).fit(rows, sample_weight=weights))


def test_same_bits_however_the_rows_are_split(tmp_path):
    rows, weights = skewed()
    with dask.config.set(num_workers=1):
        expected = fitted_bits(rows, weights)
    with dask.config.set(num_workers=3):
        assert fitted_bits(da.from_array(rows, chunks=7001), weights) == expected
    path = write_parquet(tmp_path / "rows.parquet", rows, 9000, w=weights)
    assert fitted_bits(path, "w", memory_limit="18MB") == expected


def test_same_bits_on_workers(request):
    rows, weights = skewed()
    expected = fitted_bits(rows, weights)
    request.getfixturevalue("client")
    assert fitted_bits(da.from_array(rows, chunks=20_000), weights) == expected


def test_a_fit_resumes_from_its_bins(tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    rows, weights = skewed()
    expected, checkpoint = fitted_bits(rows, weights), tmp_path / "fit.checkpoint"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Optimum, "centers", interrupt)
        fitted_bits(rows, weights, checkpoint=checkpoint)
    monkeypatch.setattr("daskkm.solvers.starts.one_feature._fill", None)  # so that it cannot bin again
    assert fitted_bits(rows, weights, checkpoint=checkpoint) == expected
