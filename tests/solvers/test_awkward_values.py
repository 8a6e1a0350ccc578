"""Extreme weights and values, rounding noise, and the fence."""

import contextlib
import warnings

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

from daskkm import KMeans, select_k


@pytest.mark.parametrize("weight", [5e-324, 1e-310, 1e-30, 1e39])
@pytest.mark.parametrize("n_features", [3, 20])
def test_equal_weights_of_any_size_are_as_ones(weight, n_features):
    rows = oracle.blobs(30_000, n_features, 5, 0.3)
    plain, model = (KMeans(5, random_state=0, tol=0).fit(rows, sample_weight=w) for w in (1, weight))
    np.testing.assert_allclose(model.cluster_centers_, plain.cluster_centers_, rtol=1e-14)
    assert model.inertia_ == pytest.approx(plain.inertia_ * weight, rel=1e-9, abs=1e-322)
    assert model.summary()["weight"].to_pylist() == pytest.approx(
        plain.cluster_sizes_ * weight, rel=1e-9, abs=0
    )
    if weight > 1e-320:
        assert -model.score(rows, sample_weight=weight) == pytest.approx(model.inertia_, rel=1e-9, abs=0)


def test_rescaled_weights_resume_and_choose_k(tmp_path):
    rows, weights = oracle.blobs(3000, 2, 4, 0.1), np.exp(-np.linspace(300, 740, 3000))
    first, again = (
        KMeans(4, checkpoint=tmp_path / "state").fit(rows, sample_weight=weights) for _ in range(2)
    )
    assert oracle.bits(first) == oracle.bits(again)
    assert first.inertia_ == pytest.approx(
        oracle.inertia(rows, first.cluster_centers_, weights), rel=1e-9, abs=0
    )
    found = select_k(rows, range(2, 8), sample_weight=1e-300, random_state=0)
    assert found.table["inertia"][2].as_py() == pytest.approx(found.model.inertia_, rel=1e-9, abs=0)


@pytest.mark.parametrize("seed", range(12))
def test_inertia_beside_weighted_fill_values(seed):
    generator = np.random.default_rng(seed)
    rows, weights = generator.normal(size=(200, 4)).astype(np.float32), generator.lognormal(0, 3, 200)
    rows[:5, 1] = 9.96921e36
    model = KMeans(3, random_state=seed).fit(rows, sample_weight=weights)
    assert model.inertia_ == pytest.approx(oracle.inertia(rows, model.cluster_centers_, weights), rel=1e-9)


def awkward(generator, shape, kind):
    noise = generator.normal(size=shape)
    return [
        noise,
        np.round(noise),
        noise[generator.integers(min(4, shape[0]), size=shape[0])],
        noise * 10.0 ** generator.integers(-150, 130, shape),
        noise * 10.0 ** generator.integers(-150, 125, shape[1:]),
        np.where(generator.random(shape) < 0.03, 9.96921e36, noise),
        noise * 10.0 ** generator.integers(-323, 40),
        noise + 10.0 ** generator.integers(20),
    ][kind]


def check_result_or_clear_error(seed, n_rows, n_features, k, values, weights, options):
    generator = np.random.default_rng(seed)
    rows = awkward(generator, (n_rows, n_features), values)
    weights = None if weights is None else np.abs(awkward(generator, (n_rows,), weights)).clip(max=1e40)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            model = KMeans(k, random_state=seed, max_iter=30, **options).fit(rows, sample_weight=weights)
        except ValueError as error:
            causes = (
                "fewer rows than",
                "The limit is",
                "Rescale the data",
                "weight is zero",
                "vector is zero",
            )
            assert any(cause in str(error) for cause in causes), error
            return
    assert np.isfinite(model.cluster_centers_).all() and 0 <= model.inertia_ < np.inf
    np.testing.assert_array_equal(model.labels_, model.predict(rows))
    if not options.keys() - {"init", "tol"}:
        heaviest = 1.0 if weights is None else weights.max()
        counted = 1.0 if weights is None else weights / heaviest * (weights / heaviest > 1e-150)
        expected = oracle.inertia(rows, model.cluster_centers_, counted) * heaviest
        assert model.inertia_ == pytest.approx(expected, rel=1e-8, abs=1e-280)


OPTIONS = [{}, {"tol": 0.05}, {"init": "k-means++"}, {"init": "random"}, {"metric": "cosine"}]
OPTIONS += [{"scale": "standard"}, {"scale": "standard", "outliers": "exclude"}]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10_000),
    n_rows=st.sampled_from([1, 5, 40, 300, 3000]),
    n_features=st.sampled_from([1, 2, 9, 17, 70]),
    k=st.sampled_from([1, 3, 20, 130]),
    values=st.integers(0, 7),
    weights=st.none() | st.integers(0, 7),
    options=st.sampled_from(OPTIONS),
)
def test_any_finite_input_ends_in_a_result_or_a_clear_error(
    seed, n_rows, n_features, k, values, weights, options
):
    check_result_or_clear_error(seed, n_rows, n_features, k, values, weights, options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 1e22])
def test_a_column_of_rounding_noise_is_constant(dtype, size):
    generator = np.random.default_rng(0)
    groups, value = generator.integers(2, size=2000), dtype(0.3 * size)
    noise = np.where(generator.random(2000) < 0.5, value, np.nextafter(value, dtype(np.inf)))
    rows = np.column_stack([groups * 3 + generator.normal(size=2000) * 0.4, noise]).astype(dtype)
    model = KMeans(2, scale="standard", outliers="exclude", random_state=0).fit(rows)
    assert adjusted_rand_score(groups, model.labels_) > 0.99


def test_neighbouring_whole_numbers_are_not_noise():
    rows = np.c_[16_000_000 + np.arange(100) % 2, np.linspace(0, 1, 100)].astype(np.float32)
    assert adjusted_rand_score(rows[:, 0], KMeans(2, scale="standard", random_state=0).fit_predict(rows)) == 1


ORDINARY = {
    "rectified": lambda g, shape: np.maximum(g.normal(size=shape) - g.uniform(1, 3, shape[1]), 0),
    "lognormal": lambda g, shape: g.lognormal(size=shape),
    "sparse with long tails": lambda g, shape: g.pareto(2, shape) * (g.random(shape) < 0.03),
    "rare counts": lambda g, shape: g.poisson(g.lognormal(-4, 1, shape[1]), shape).astype(float),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_the_fence_takes_in_ordinary_values_of_many_columns_but_no_wild_one(kind):
    rows = ORDINARY[kind](np.random.default_rng(0), (10_000, 512))
    rows[::500, np.argsort(-(rows > 0).sum(axis=0))[0]] = 1e9
    model = KMeans(1, outliers="exclude").fit(rows)
    assert 20 <= model.n_outliers_ < 100 and model.cluster_centers_.max() < 100


@pytest.mark.parametrize("n_flagged", [199, 200, 201])
def test_a_rare_flag_is_no_outlier(n_flagged):
    rows = np.c_[np.random.default_rng(0).normal(size=20_000), np.arange(20_000) < n_flagged]
    assert KMeans(2, outliers="exclude").fit(rows).n_outliers_ == 0


def test_a_row_beyond_the_fence_scores_as_if_on_it():
    rows = oracle.blobs(5000, 3, 4, dtype=float)
    model, broken = KMeans(4, outliers="exclude", random_state=0).fit(rows), rows * [100, 1, 1]
    low, high = np.percentile(rows, [1, 99], axis=0)
    on_fence = broken.clip(low - 3 * (high - low), high + 3 * (high - low))
    assert -model.score(broken) == pytest.approx(oracle.inertia(on_fence, model.cluster_centers_))
    assert model.score(broken) < model.score(rows) == pytest.approx(-model.inertia_)


def test_columns_without_values_are_named():
    rows = np.where([False, True, False], np.nan, oracle.blobs(50, 3, 2))
    with pytest.raises(ValueError, match="no value at all in 'x1'"):
        KMeans(2, missing="drop").fit(rows)


@pytest.mark.parametrize(("longitude", "suits"), [(180, False), (60, True)])
@pytest.mark.parametrize("k", [2, 3])
def test_a_metric_that_means_do_not_suit_is_named(longitude, suits, k):
    places = np.random.default_rng(0).normal([[0, longitude], [40, 0], [-30, -70]] * 200, 2)
    places[:, 1] = (places[:, 1] + 180) % 360 - 180
    with contextlib.nullcontext() if suits else pytest.warns(ConvergenceWarning, match="Means do not suit"):
        warnings.simplefilter("error" if suits else "always", ConvergenceWarning)
        KMeans(k + 1, metric=haversine_distances, random_state=0).fit(np.radians(places))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev"])
def test_other_norms_get_no_such_warning(metric):
    rows = np.random.default_rng(0).lognormal(size=(2000, 4))
    assert KMeans(5, metric=lambda a, b: cdist(a, b, metric), random_state=0).fit(rows).converged_


def test_the_search_takes_scales_whose_squares_overflow():
    check_result_or_clear_error(167895, 20_000, 70, 3, 6, None, {"scale": "standard"})
