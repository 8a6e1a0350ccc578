"""Bounded sizes hold exactly, at the least cost for the centres, however the rows are stored."""

import numpy as np
import oracle
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.optimize import linprog

import daskkm
from daskkm import KMeans
from daskkm.backends.dense.backend import DenseBackend
from daskkm.backends.exact.distance import Points
from daskkm.backends.prices.offers import Offers, Wanted
from daskkm.cli.app import run
from daskkm.engine.rows import ShardedRows


def skewed(n_rows, n_features, n_topics=12, width=0.4, seed=0):
    generator, shares = np.random.default_rng(seed), 1 / np.arange(1, n_topics + 1) ** 1.5
    topics = generator.choice(n_topics, n_rows, p=shares / shares.sum())
    return generator.normal(generator.normal(size=(n_topics, n_features))[topics], width)


def squares(rows, centers):
    return ((rows[:, None] - centers) ** 2).sum(axis=2)


def least_cost(costs, least, most):
    """The transportation problem, as a linear programme."""
    n, k = costs.shape
    each_row, each_cluster = sparse.kron(sparse.eye(n), np.ones(k)), sparse.kron(np.ones(n), sparse.eye(k))
    limits = np.repeat([most, -least], k)
    return linprog(
        costs.ravel(), sparse.vstack([each_cluster, -each_cluster]), limits, each_row, np.ones(n)
    ).fun


def bits(model):
    return oracle.bits(model), model.prices_.tobytes()


ROWS = skewed(600, 3)
GRID = np.indices((24, 25)).reshape(2, -1).T.astype(float)


@pytest.fixture(scope="module")
def equal():
    return KMeans(10, max_size=60, random_state=0).fit(ROWS)


@pytest.mark.parametrize(
    ("rows", "k", "least", "most"),
    [
        (ROWS, 2, 300, 300),
        (ROWS, 7, 85, 86),
        (ROWS, 12, None, 60),
        (ROWS, 12, 40, None),
        (ROWS[:40], 20, None, 2),
        (ROWS + 1e7, 9, 50, 80),
        (skewed(600, 30), 16, 20, 42),
        (skewed(600, 2, width=0.003), 20, None, 30),
        (np.random.default_rng(0).lognormal(0, 2, (600, 1)), 10, 60, 60),
        (GRID, 6, 100, 100),
    ],
)
def test_the_assignment_is_optimal_within_bounds(rows, k, least, most):
    model = KMeans(k, min_size=least, max_size=most, random_state=0).fit(rows)
    costs, sizes = squares(rows, model.cluster_centers_), np.bincount(model.labels_, minlength=k)
    least, most = least or 0, most or len(rows)
    assert least <= sizes.min() <= sizes.max() <= most
    assert model.cluster_sizes_.tolist() == sizes.tolist() == sorted(sizes, reverse=True)
    assert (model.labels_ == (costs + model.prices_).argmin(axis=1)).all()
    assert model.inertia_ == pytest.approx(costs[np.arange(len(rows)), model.labels_].sum(), rel=1e-10)
    assert model.inertia_ == pytest.approx(least_cost(costs, least, most), rel=1e-8)


@pytest.mark.parametrize(("n_features", "k", "far"), [(3, 9, 1), (40, 130, 1), (5, 40, 1e30)])
def test_lists_of_cheapest_centres_are_exact(n_features, k, far):
    generator, backend = np.random.default_rng(0), DenseBackend(np.ones(n_features))
    rows, centers = (generator.integers(-3, 4, (n, n_features)).astype(float) for n in (300, k))
    prices = generator.integers(-5, 5, k).astype(float)
    rows[:3], centers[:2], prices[2] = rows[:3] * far, centers[:2] * far, far**2
    for wanted in Wanted(prices), Wanted(prices - 1e6, k), Wanted(prices, 4, 3, np.arange(k) % 5):
        found = backend.cheapest(Points.of(rows), backend.pack(centers), wanted)
        assert (found.labels == Offers.among(squares(rows, centers), wanted).labels)[3:].all()
        assert np.allclose(found.squares, Offers.among(squares(rows, centers), wanted).squares)


def test_bounds_that_do_not_bind_change_nothing():
    model = KMeans(5, min_size=1, max_size=0.9, random_state=0).fit(ROWS)
    assert oracle.bits(model) == oracle.bits(plain := KMeans(5, random_state=0).fit(ROWS))
    assert not model.prices_.any()
    assert not hasattr(plain, "prices_")


def test_centres_go_where_the_rows_are():
    generator = np.random.default_rng(0)
    rows = generator.normal(np.repeat(np.eye(20)[:4] * 100, [1400, 200, 200, 200], axis=0))
    model = KMeans(10, max_size=0.1, random_state=0).fit(rows)
    assert model.inertia_ < 20 * len(rows)  # so no row has left its group


def test_many_clusters_of_many_rows():
    """Long steps move rows in lots, and dense topics need a way out."""
    rows = skewed(90_000, 16, n_topics=60)
    model = KMeans(48, max_size=2000, random_state=0).fit(rows)
    sizes = np.bincount(model.labels_)
    assert sizes.max() == 2000
    assert (sizes[model.prices_ > 1e-6] == 2000).all()  # which proves the assignment optimal
    assert model.prices_.min() > -1e-6


def test_shares_are_of_the_weight_and_integers_count_rows():
    weights = np.random.default_rng(0).lognormal(size=600) * (np.arange(600) % 9 > 0)
    model = KMeans(5, min_size=0.19, max_size=0.21, random_state=0).fit(ROWS, sample_weight=weights)
    assert np.abs(np.bincount(model.labels_, weights) / weights.sum() - 0.2).max() <= 0.01
    model = KMeans(5, max_size=120, random_state=0).fit(ROWS, sample_weight=weights)
    assert np.bincount(model.labels_).tolist() == [120] * 5
    assert KMeans(3, max_size=1 / 3, random_state=0).fit(ROWS).cluster_sizes_.tolist() == [200] * 3


def taxicab(rows, centers):
    return np.abs(rows[:, None] - centers).sum(axis=2)


@pytest.mark.parametrize(
    "options", [{"metric": "cosine"}, {"scale": "standard"}, {"metric": taxicab}, {"init": ROWS[:8]}]
)
def test_other_spaces_and_starts(options):
    rows = ROWS * [1, 30, 0.1]
    model = KMeans(8, max_size=75, random_state=0, **options).fit(rows)
    costs = model.transform(rows) ** (1 if options.get("metric") == "cosine" else 2)
    assert (model.labels_ == (costs + model.prices_).argmin(axis=1)).all()
    assert np.bincount(model.labels_).tolist() == [75] * 8


def test_identical_rows_stay_together():
    rows = np.random.default_rng(0).poisson(2, (5000, 3)).astype(float)
    model = KMeans(8, max_size=720, random_state=0).fit(rows)
    assert np.bincount(model.labels_).max() <= 720
    assert len(np.unique(np.c_[rows, model.labels_], axis=0)) == len(np.unique(rows, axis=0))


def test_only_fitted_rows_count():
    rows = np.r_[ROWS, np.full((50, 3), np.nan)]
    model = KMeans(6, max_size=100, missing="drop", random_state=0).fit(rows)
    assert np.bincount(model.labels_ + 1).tolist() == [50] + [100] * 6


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"max_size": 85}, "7 clusters must share 600 rows, so the largest has at least 86"),
        (ROWS, {"min_size": 0.2}, "min_size=0.2 cannot be met"),
        (np.r_[ROWS, np.zeros((300, 3))], {"max_size": 200}, "identical rows has 300 rows"),
        (ROWS[:3].repeat(9, axis=0), {"min_size": 2}, "No way was found to meet min_size"),
        (ROWS, {"max_size": 1.5}, "max_size must be a number of rows"),
        (ROWS, {"min_size": True}, "min_size must be a number of rows"),
        (ROWS, {"min_size": 9, "max_size": 0.3, "weights": ROWS[:, 0] ** 2}, "both as integers or both"),
    ],
)
def test_errors_say_why(rows, options, message):
    weights = options.pop("weights", None)
    with pytest.raises(ValueError, match=message):
        KMeans(7, random_state=0, **options).fit(rows, sample_weight=weights)


def test_every_call_honours_the_prices(equal, tmp_path):
    equal.save(tmp_path / "model.parquet")
    model, labels = daskkm.load(tmp_path / "model.parquet"), equal.labels_
    assert (labels != equal.transform(ROWS).argmin(axis=1)).any()
    assert model.max_size == 60
    assert (model.predict(ROWS) == labels).all()
    assert (model.predict(sparse.csr_array(ROWS)) == labels).all()
    costs = squares(ROWS, model.cluster_centers_) + model.prices_
    assert (model.predict(ROWS, n_nearest=3) == costs.argsort(axis=1)[:, :3]).all()
    assert model.score(ROWS) == pytest.approx(-equal.inertia_)
    assert model.summary(ROWS)["size"].to_pylist()[:10] == [60] * 10
    assert np.bincount(model.sample(ROWS, 99)["cluster"]).tolist() == [60] * 10
    assert np.bincount(model.exemplars(ROWS, 99)["cluster"]).tolist() == [60] * 10
    model.write_labels(ROWS, tmp_path / "labels")
    assert pq.read_table(tmp_path / "labels")["cluster"].to_pylist() == labels.tolist()
    assert (model.reorder(list(range(9, -1, -1))).predict(ROWS) == 9 - labels).all()


def test_a_refresh_keeps_the_bounds(equal):
    assert KMeans(10, init=equal).fit(skewed(600, 3) + 0.05).cluster_sizes_.tolist() == [60] * 10
    with pytest.raises(ValueError, match="partial_fit cannot be combined with min_size or max_size"):
        equal.partial_fit(ROWS)


def test_breaks_follow_the_prices():
    values = np.random.default_rng(0).lognormal(size=(400, 1))
    model = KMeans(4, max_size=100, scale="standard", random_state=0).fit(values)
    assert np.bincount(np.digitize(values[:, 0], model.breaks_)).tolist() == [100] * 4


def test_the_command_line(tmp_path, capsys):
    np.save(tmp_path / "rows.npy", ROWS)
    words = [
        "fit",
        str(tmp_path / "rows.npy"),
        "-k",
        "6",
        "--seed",
        "0",
        "--labels",
        str(tmp_path / "labels"),
    ]
    assert run([*words, "--min-size", "0.16", "--max-size", "102"]) == 0
    sizes = np.bincount(pq.read_table(tmp_path / "labels")["cluster"])
    assert 96 <= sizes.min() <= sizes.max() <= 102
    assert run([*words, "--max-size", "half"]) != 0
    assert "--max-size takes a number of rows" in capsys.readouterr().err


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """More rows than the driver sees, with some that repeat."""
    rows = skewed(40_000, 24, width=0.8)
    rows[::50] = rows[1::50]
    path = oracle.write_parquet(tmp_path_factory.mktemp("sizes") / "rows.parquet", rows)
    options = {"n_clusters": 9, "max_size": 4600, "tol": 1e-3, "random_state": 0}
    model = KMeans(**options).fit(rows)
    assert np.bincount(model.labels_).max() <= 4600
    return path, options, bits(model)


def test_the_same_bits_out_of_core(large, monkeypatch):
    path, options, expected = large
    monkeypatch.setattr("daskkm.engine.cache.CachedShard.room", 300_000)
    model = KMeans(**options).fit(path)
    assert model.n_passes_ > 5
    assert bits(model) == expected


def test_the_same_bits_on_workers(large, client):
    path, options, expected = large
    assert bits(KMeans(**options).fit(path)) == expected


def test_the_same_bits_after_interruptions(large, tmp_path, monkeypatch):
    (path, options, expected), calls, real = large, iter(range(10**6)), ShardedRows.map

    def interrupted(self, *args):
        if next(calls) % 23 == 22:
            raise KeyboardInterrupt
        return real(self, *args)

    monkeypatch.setattr(ShardedRows, "map", interrupted)
    model, n_stops = KMeans(**options, checkpoint=tmp_path / "fit.checkpoint"), 0
    while not hasattr(model, "prices_") and n_stops < 50:
        try:
            model.fit(path)
        except KeyboardInterrupt:
            n_stops += 1
    assert n_stops > 1
    assert bits(model) == expected
    with pytest.raises(ValueError, match="max_size was 4600, and is now None"):
        model.set_params(max_size=None).fit(path)
