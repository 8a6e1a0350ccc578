"""From a given start, the result is the textbook's."""

import dask.array as da
import numpy as np
import oracle
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from daskkm import KMeans

AGES = np.array([15, 15, 16, 19, 19, 20, 20, 21, 22, 28, 35, 40, 41, 42, 43, 44, 60, 61, 65])[:, None]


def assert_consistent(model, rows, weights=1.0):
    expected = oracle.nearest(rows, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected)
    np.testing.assert_array_equal(model.predict(rows), expected)
    np.testing.assert_array_equal(model.cluster_sizes_, np.bincount(expected, minlength=model.n_clusters))
    assert model.inertia_ == pytest.approx(
        oracle.inertia(rows, model.cluster_centers_, weights), rel=1e-9, abs=0
    )
    assert model.history_[-1].inertia == pytest.approx(model.inertia_, rel=1e-12, abs=0)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10_000),
    n_rows=st.integers(1, 900),
    n_features=st.sampled_from([1, 2, 3, 7, 8, 9, 16, 33, 70]),
    k=st.sampled_from([1, 2, 5, 16, 17, 40, 150]),
    dtype=st.sampled_from([np.float32, np.float64, np.int16, np.int64]),
    weighted=st.booleans(),
    chunk=st.none() | st.integers(40, 400),
    tol=st.sampled_from([0, 1e-3, 0.05]),
)
def test_matches_the_oracle(seed, n_rows, n_features, k, dtype, weighted, chunk, tol):
    generator = np.random.default_rng(seed)
    rows = oracle.blobs(n_rows + k, n_features, 6, 3.0, seed, dtype)
    start = generator.permutation(np.unique(rows, axis=0))[:k]
    weights = generator.integers(1, 20, len(rows)) / 4 if weighted else None
    expected = oracle.lloyd(rows, start, weights, tol)
    assume(expected is not None)

    source = rows if chunk is None else da.from_array(rows, (chunk, 5))
    model = KMeans(len(start), init=start, tol=tol).fit(source, sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, expected[0], rtol=1e-12, atol=1e-14)
    assert model.n_iter_ == expected[2]
    np.testing.assert_array_equal(model.labels_, expected[1])
    assert_consistent(model, rows, weights if weighted else 1.0)


@pytest.mark.parametrize(("n_features", "k"), [(2, 900), (20, 100), (130, 70), (41, 130)])
def test_bounds_stay_safe_over_many_iterations(n_features, k):
    rows = oracle.blobs(4000, n_features, 3, 3.0)
    centers, labels, n_iter = oracle.lloyd(rows, rows[:k])
    model = KMeans(k, init=rows[:k], tol=0).fit(rows)
    assert model.n_iter_ == n_iter > 5
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_allclose(model.cluster_centers_, centers, rtol=1e-12)


def test_means_are_correctly_rounded_whatever_the_exponents():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(200, 3)) * 10.0 ** generator.integers(-40, 40, (200, 3))
    weights = generator.random(200) * 10.0 ** generator.integers(-9, 9, 200)
    model = KMeans(1).fit(rows, sample_weight=weights)
    np.testing.assert_array_equal(model.cluster_centers_[0], oracle.exact_mean(rows, weights))


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ([22, 16], [(36.25, 15.33), (45.90, 18.56), (47.89, 19.50), (47.89, 19.50)]),
        ([16, 22], [(16.80, 38.71), (18.56, 45.90), (19.50, 47.89), (19.50, 47.89)]),
    ],
)
def test_the_ages(start, expected):
    events = []
    model = KMeans(2, init=np.c_[start], callback=events.append).fit(AGES)
    assert [event.iteration for event in events] == [1, 2, 3, 4]
    np.testing.assert_allclose([event.centers[:, 0] for event in events], expected, atol=0.005)
    assert [e.inertia for e in events] == pytest.approx([oracle.inertia(AGES, e.centers) for e in events])
    assert (model.n_iter_, model.converged_, round(model.inertia_, 3)) == (4, True, 1095.389)


def test_one_wide_cluster_does_not_end_the_fit():
    model = KMeans(3, init=[[22], [16], [100_000]]).fit(np.vstack([AGES, [[90_000], [110_000]]]))
    np.testing.assert_allclose(model.cluster_centers_[:2, 0], [47.89, 19.50], atol=0.005)


def hard_cases():
    generator = np.random.default_rng(0)
    noise = generator.normal(size=(2000, 2)) * 0.05
    pair = noise + np.arange(2000)[:, None] % 2
    two_pairs = pair + 1e5 * (np.arange(2000)[:, None] // 2 % 2)
    fill = np.vstack([pair[:2] + 5, [[1e37, 5]], pair + 5])
    return {
        "fill value, float32": (fill.astype(np.float32), 3),
        "fill value, float64": (fill, 3),
        "offset 1e8": (pair + 1e8, 2),
        "offset 1e5, float32": ((pair + 1e5).astype(np.float32), 2),
        "two far pairs": (two_pairs.astype(np.float32), 4),
        "tiny": (pair * 1e-100, 2),
        "huge": (pair * 1e100, 2),
        "tiny float32": ((pair * 1e-30).astype(np.float32), 2),
    }


@pytest.mark.parametrize("case", hard_cases())
def test_offsets_and_scales(case):
    rows, k = hard_cases()[case]
    events = []
    model = KMeans(k, init=rows[:k], tol=0, callback=events.append).fit(rows)
    np.testing.assert_allclose(model.cluster_centers_, oracle.lloyd(rows, rows[:k])[0], rtol=1e-14)
    assert_consistent(model, rows)
    for step, event in zip(model.history_, events, strict=True):
        assert step.inertia == pytest.approx(oracle.inertia(rows, event.centers), rel=1e-9, abs=0)
    automatic = KMeans(k, random_state=0).fit(rows)
    assert automatic.inertia_ == pytest.approx(model.inertia_, rel=1e-9, abs=0)
    assert_consistent(automatic, rows)


def test_differences_too_small_to_square():
    specks = np.random.default_rng(0).normal(size=(3000, 3)) * 1e-165
    with pytest.raises(ValueError, match="Rescale the data"):
        KMeans(5).fit(specks)
    rows = np.vstack([specks, [[1, 1, 1]]])
    with pytest.warns(ConvergenceWarning, match="distinct points"):
        model = KMeans(9, init=rows[-9:]).fit(rows)
    np.testing.assert_array_equal(model.labels_, oracle.nearest(rows, model.cluster_centers_))
    np.testing.assert_array_equal(model.predict(rows), model.labels_)


def test_a_fill_value_that_starts_inside_a_cluster():
    rows = hard_cases()["fill value, float32"][0]
    model = KMeans(2, init=rows[:2], tol=0).fit(rows)
    np.testing.assert_allclose(model.cluster_centers_, oracle.lloyd(rows, rows[:2])[0], rtol=1e-14)
    assert_consistent(model, rows)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_do_not_change_labels(factor):
    rows = oracle.blobs(3000, 3, 5, dtype=float)
    labels = KMeans(5, random_state=0).fit_predict(rows)
    np.testing.assert_array_equal(KMeans(5, random_state=0).fit_predict(rows * factor), labels)


def test_twenty_million_float32_values_do_not_drift():
    rows = 1 + np.random.default_rng(0).random((20_000_000, 1), np.float32) / 1000
    center = KMeans(1, init=[[0]]).fit(rows).cluster_centers_[0, 0]
    assert center == pytest.approx(rows.mean(dtype=np.float64), rel=1e-14)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "diagonal"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_fewer_distinct_points_than_clusters(init, metric):
    points = np.array([[0.1, 0.7], [0.3, -0.2], [5.1, 9.0]])
    with pytest.warns(ConvergenceWarning, match="3 distinct points"):
        model = KMeans(5, init=init, metric=metric, tol=0, random_state=0).fit(points.repeat(100, axis=0))
    assert model.n_iter_ <= (4 if init == "diagonal" else 2)
    assert sorted(model.cluster_sizes_) == [0, 0, 100, 100, 100]
    if metric == "euclidean":
        assert set(map(tuple, model.cluster_centers_)) == set(map(tuple, points))


@pytest.mark.filterwarnings("ignore:The centres were still moving")
@pytest.mark.parametrize("max_iter", [1, 2, 100])
@pytest.mark.parametrize("far", [1e3, 1e30])
def test_a_far_start_is_relocated(max_iter, far):
    rows = oracle.blobs(500, 2, 3)
    model = KMeans(3, init=[rows[0], rows[1], [far, far]], max_iter=max_iter).fit(rows)
    assert model.cluster_sizes_.min() > 0
    assert_consistent(model, rows)


def test_reaching_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = KMeans(2, init=[[22], [16]], max_iter=2).fit(AGES)
    assert (model.n_iter_, model.converged_) == (2, False)


@pytest.mark.parametrize("seed", range(6))
def test_ties_follow_the_final_numbering(seed):
    rows = np.random.default_rng(seed).integers(0, 5, (40, 2))
    model = KMeans(9, init="random", tol=1e6, random_state=seed).fit(rows)
    assert_consistent(model, rows)
    assert list(model.cluster_sizes_) == sorted(model.cluster_sizes_, reverse=True)


def test_transform_and_score():
    rows, weights = oracle.blobs(700, 11, 4), np.arange(700.0)
    model = KMeans(4, random_state=0).fit(rows)
    expected = oracle.squared_distances(rows, model.cluster_centers_) ** 0.5
    np.testing.assert_allclose(model.transform(rows), expected, rtol=1e-13)
    np.testing.assert_array_equal(model.transform(da.from_array(rows, 90)), model.transform(rows))
    assert -model.score(rows, sample_weight=weights) == pytest.approx(
        expected.min(axis=1) ** 2 @ weights, rel=1e-12
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 20}, "fewer rows than clusters"),
        ({"n_clusters": 0}, "n_clusters must be a whole number"),
        ({"n_clusters": 2, "init": [[1, 2], [3, 4]]}, r"shape \(2, 2\).*\(2, 1\)"),
        ({"n_clusters": 1, "init": [[np.nan]]}, "NaN"),
        ({"init": "kmeans++"}, "init must be one of"),
        ({"tol": -1}, "tol must be"),
        ({"metric": "cosine", "scale": "standard"}, "cannot be combined"),
        ({"random_state": "x"}, "random_state must be"),
        ({"memory_limit": "plenty"}, "memory_limit"),
        ({"memory_limit": "1kB"}, "need .* but memory_limit allows"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**options).fit(AGES)
