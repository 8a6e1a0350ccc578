"""Weights, metrics, scaling, missing values and outliers."""

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist

from daskkm import KMeans, read_parquet


@pytest.mark.parametrize("n_rows", [1000, 300_000])
def test_equal_weights_only_multiply_inertia(n_rows):
    rows = oracle.blobs(n_rows, 3, 4, 0.5)
    plain = KMeans(4, random_state=0, tol=0).fit(rows)
    heavy = KMeans(4, random_state=0, tol=0).fit(rows, sample_weight=np.full(n_rows, 3))
    np.testing.assert_array_equal(heavy.cluster_centers_, plain.cluster_centers_)
    assert heavy.inertia_ == pytest.approx(3 * plain.inertia_, rel=1e-12)


@pytest.mark.parametrize("scale", [None, "standard"])
def test_weights_are_repeated_rows(scale):
    rows, counts = oracle.blobs(400, 3, 4), np.random.default_rng(0).integers(0, 5, 400)
    weighted = KMeans(4, init=rows[:4], scale=scale).fit(rows, sample_weight=counts)
    repeated = KMeans(4, init=rows[:4], scale=scale).fit(rows.repeat(counts, axis=0))
    np.testing.assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_, rel=1e-12)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "diagonal"])
def test_a_row_of_weight_zero_has_no_influence(init):
    rows = oracle.blobs(300, 2, 5)
    without = KMeans(5, init=init, random_state=0).fit(rows, sample_weight=np.ones(300))
    model = KMeans(5, init=init, random_state=0).fit(
        np.vstack([rows, [[1e30, 0]]]), sample_weight=[1] * 300 + [0]
    )
    np.testing.assert_array_equal(model.cluster_centers_, without.cluster_centers_)
    assert model.inertia_ == pytest.approx(without.inertia_, rel=1e-12)


def test_a_few_heavy_rows_get_their_centres():
    rows, weights = oracle.blobs(400_000, 2, 1), np.ones(400_000)
    heavy = np.arange(5) * 70_001
    weights[heavy] = 1e9
    centers = KMeans(5, random_state=0).fit(rows, sample_weight=weights).cluster_centers_
    assert oracle.inertia(rows[heavy], centers) < 1e-5


@pytest.mark.parametrize(
    ("bad", "message"), [(-1, "row 7, the weight is -1"), (np.nan, "row 7, the weight is nan")]
)
def test_bad_weights_are_refused(bad, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(oracle.blobs(10, 2, 2), sample_weight=[1] * 7 + [bad, 1, 1])


def unit(rows):
    return rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)


def test_cosine_is_lloyd_on_the_sphere():
    rows = oracle.blobs(1500, 40, 5, 4.0) * np.random.default_rng(0).lognormal(0, 3, (1500, 1)).astype("f4")
    model = KMeans(20, init=rows[:20], metric="cosine", tol=0).fit(rows)
    centers = unit(rows[:20])
    for _ in range(model.n_iter_):
        labels = (unit(rows) @ centers.T).argmax(axis=1)
        centers = unit(np.array([unit(rows)[labels == j].sum(axis=0) for j in range(20)]))
    distances = 1 - unit(rows) @ centers.T
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-13)
    np.testing.assert_allclose(model.transform(rows), distances, atol=1e-13)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(distances.min(axis=1).sum()) == -model.score(rows)


def test_cosine_treats_a_zero_vector_as_missing():
    rows = [[1, 0], [0, 0], [0, 2], [3, 0]]
    with pytest.raises(ValueError, match=r"row 1, the vector is zero"):
        KMeans(2, metric="cosine").fit(rows)
    assert KMeans(2, metric="cosine", missing="drop").fit_predict(rows).tolist() == [0, -1, 1, 0]


@pytest.mark.filterwarnings("ignore:The centres were still moving")
def test_cosine_treats_rows_that_cancel_as_an_empty_cluster():
    rows = np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0.0]])
    model = KMeans(2, init=[[0, 0, 1], [0, 1, 0]], metric="cosine", max_iter=1).fit(rows)
    np.testing.assert_array_equal(model.cluster_centers_, [[1, 0, 0], [0, 1, 0]])


def manhattan(rows, centers):
    return cdist(rows, centers, "cityblock")


@pytest.mark.parametrize("scale", [None, "standard"])
def test_a_callable_metric(scale):
    rows = oracle.blobs(3000, 3, 4, dtype=float) * [1, 10, 1]
    model = KMeans(4, metric=manhattan, scale=scale, tol=0, random_state=0).fit(rows)
    units = rows.std(axis=0) if scale else 1
    distances = manhattan(rows / units, model.cluster_centers_ / units)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_allclose(model.transform(rows), distances)
    np.testing.assert_allclose(
        model.cluster_centers_, [rows[model.labels_ == j].mean(axis=0) for j in range(4)]
    )
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum())


def test_a_metric_that_returns_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match="one distance for each pair"):
        KMeans(2, metric=lambda rows, centers: np.zeros(3)).fit(oracle.blobs(10, 2, 2))


def test_scaling_clusters_z_scores_and_reports_original_units():
    rows = oracle.blobs(3000, 4, 5, dtype=float) * [1, 1e4, 1e-3, 0] + [0, 0, 1e6, 7]
    deviations = np.r_[rows.std(axis=0)[:3], 1]
    scores = (rows - rows.mean(axis=0)) / deviations
    centers, labels, n_iter = oracle.lloyd(scores, scores[:5])
    model = KMeans(5, init=rows[:5], scale="standard", tol=0).fit(rows)
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_array_equal(model.predict(rows[::-1]), labels[::-1])
    np.testing.assert_allclose(model.cluster_centers_, centers * deviations + rows.mean(axis=0))
    assert (model.n_iter_, model.inertia_) == (n_iter, pytest.approx(oracle.inertia(scores, centers)))


def test_a_missing_value_is_named_or_dropped(tmp_path):
    rows = oracle.blobs(3000, 3, 3)
    rows[[2500, 2999], [1, 2]] = np.nan, np.inf
    for part in range(3):
        oracle.write_parquet(tmp_path / f"part.{part}.parquet", rows[part * 1000 :][:1000])
    with pytest.raises(ValueError, match=r"row 500 of .*part\.2\.parquet, column 'x1' is null.*drop"):
        KMeans(3).fit(tmp_path)

    model = KMeans(3, init=rows[:3], missing="drop").fit(tmp_path)
    clean = np.isfinite(rows).all(axis=1)
    assert oracle.bits(model) == oracle.bits(KMeans(3, init=rows[:3]).fit(rows[clean]))
    assert model.n_missing_ == 2
    np.testing.assert_array_equal(model.labels_.compute() == -1, ~clean)
    np.testing.assert_array_equal(np.isnan(model.transform(rows)).all(axis=1), ~clean)


def test_mostly_missing_data_is_still_sampled():
    rows = oracle.blobs(400_000, 2, 6, 0.1)
    rows[300:] = np.nan
    model = KMeans(6, missing="drop", scale="standard", random_state=0).fit(rows)
    assert model.inertia_ == pytest.approx(
        KMeans(6, scale="standard", random_state=0).fit(rows[:300]).inertia_
    )
    with pytest.raises(ValueError, match="every row has a missing value"):
        KMeans(6, missing="drop").fit(rows[300:])


def test_values_whose_squares_would_overflow_are_refused():
    with pytest.raises(ValueError, match=r"row 1, column 'x0' holds 1e\+300"):
        KMeans(1).fit([[1.0], [1e300]])


def test_outliers_are_left_out_of_scaling_and_fitting(tmp_path):
    rows = oracle.blobs(60_000, 3, 4, dtype=float)
    rows[:, 2] = np.arange(60_000) % 1000 == 0  # p1 = p99, so this column has no fence
    rows[100::5000, 0] = 1e6
    rows[101::9000, 1] = -300
    low, high = np.percentile(rows[:, :2], [1, 99], axis=0)
    inside = ((rows[:, :2] >= low - 3 * (high - low)) & (rows[:, :2] <= high + 3 * (high - low))).all(axis=1)

    dataset = read_parquet(oracle.write_parquet(tmp_path / "rows.parquet", rows, 7000))
    options = {"init": rows[:4], "scale": "standard"}
    model = KMeans(4, outliers="exclude", **options).fit(dataset)
    clean = KMeans(4, **options).fit(rows[inside])
    assert model.n_outliers_ == (~inside).sum() == 19
    np.testing.assert_array_equal(model.cluster_centers_, clean.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, clean.predict(rows))
    assert model.inertia_ == pytest.approx(clean.inertia_)
