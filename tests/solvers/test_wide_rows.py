"""The default start for wide rows: its quality, its repeatability, and data too fine for its rounding."""

import census
import dask
import dask.array as da
import numpy as np
import oracle
import pytest
from sklearn.cluster import KMeans as ScikitKMeans

from daskkm import KMeans
from daskkm.backends.dense.backend import DenseBackend
from daskkm.backends.exact.distance import Points
from daskkm.backends.search import SampleBlock
from daskkm.engine.row_store import _Scratch as Scratch
from daskkm.solvers.starts.hartigan_sample import HartiganSample

VECTORS = census.embeddings(np.random.default_rng(0), 90_000, 49)
SEARCH = DenseBackend(np.ones(49)).search
WEIGHTS = np.random.default_rng(1).lognormal(size=len(VECTORS))
VARIANTS = {"default": {}, "cosine": {"metric": "cosine"}, "loose": {"scale": "standard", "tol": 0.03}}


def fitted(source, variant="default", weight=None, **options):
    return KMeans(100, random_state=3, **VARIANTS[variant], **options).fit(source, sample_weight=weight)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return oracle.write_parquet(tmp_path_factory.mktemp("wide") / "rows.parquet", VECTORS, 11_111, w=WEIGHTS)


def shortlisted(rows, centers, weights=None):
    hartigan = SEARCH.hartigan(centers, np.ptp(rows, axis=0), on_sphere=False)
    encoded, weights, _ = Points.of(hartigan.encode(Points.of(rows)), weights)
    block = SampleBlock(
        encoded, weights, np.arange(len(rows)), np.empty((len(rows), hartigan.list_length), np.uint32)
    )
    hartigan.shortlist(block, hartigan.pack(centers, 0.0))
    return hartigan, block


@pytest.mark.parametrize("k", [2, 7, 200, 2**17 + 5])
def test_a_shortlist_starts_with_the_nearest_centre_and_holds_the_next(k):
    rows, centers = (
        VECTORS[:200].astype(float),
        census.embeddings(np.random.default_rng(1), k, 49).astype(float),
    )
    squares = (rows**2).sum(axis=1)[:, None] - 2 * rows @ centers.T + (centers**2).sum(axis=1)
    listed = np.take_along_axis(squares, shortlisted(rows, centers)[1].lists, axis=1)
    first, second = np.partition(squares, 1)[:, :2].T
    np.testing.assert_allclose(listed[:, 0], first, rtol=2e-3)
    np.testing.assert_allclose([np.unique(row)[1] for row in listed], second, rtol=2e-3)


@pytest.mark.parametrize("k", [5, 120])
def test_moves_and_splits_lower_the_inertia_and_keep_true_books(k):
    rows, weights = VECTORS[:3000].astype(float), WEIGHTS[:3000]

    def by_label(labels):
        means = np.array([np.average(rows[labels == j], 0, weights[labels == j]) for j in range(k)])
        return means, ((rows - means[labels]) ** 2).sum(axis=1) @ weights

    hartigan, block = shortlisted(rows, rows[:k], weights)
    _, before = by_label(block.lists[:, 0])
    clusters = hartigan.settle(lambda: iter([block]), rows[:k], 1e-4, split_seed=0)
    means, after = by_label(block.lists[:, 0])
    np.testing.assert_allclose(clusters.means, means, atol=1e-3)
    np.testing.assert_array_equal(clusters.sizes, np.bincount(block.lists[:, 0]))
    assert clusters.inertia == pytest.approx(after, rel=1e-3)
    assert after < 0.99 * before
    chosen = np.flatnonzero(clusters.split_gains)
    split = oracle.inertia(rows, hartigan.split(clusters, chosen), weights)
    assert split < 1.001 * (after - clusters.split_gains.sum()) < 0.99 * after


def test_merges_are_wards():
    means, weights, costs = list(VECTORS[:40].astype(float)), list(WEIGHTS[:40]), []
    merges = SEARCH.ward_merges(np.array(means), np.array(weights), 12)
    while len(means) > 12:
        cost, a, b = min(
            (((means[a] - means[b]) ** 2).sum() / (1 / weights[a] + 1 / weights[b]), a, b)
            for b in range(len(means))
            for a in range(b)
        )
        means[a] = np.average([means[a], means.pop(b)], axis=0, weights=[weights[a], weights[b]])
        weights[a] += weights.pop(b)
        costs.append(cost)
    np.testing.assert_allclose(np.sort(merges.means, axis=0), np.sort(means, axis=0))
    np.testing.assert_allclose(merges.costs, costs)


def test_merges_find_twins_that_shortlists_cannot_tell_apart():
    singles = oracle.blobs(300, 49, 4, 1e-6, dtype=float)
    merges = SEARCH.ward_merges(np.vstack([singles, singles + 1e-9]), np.ones(600), 300)
    np.testing.assert_allclose(merges.costs, 49e-18 / 2, rtol=1e-3)


@pytest.mark.parametrize("n_means", [20, 300])
@pytest.mark.parametrize(
    ("scale", "weight"), [(1e-140, 2.0**-564), (1e120, 2.0**64), (np.inf, 1), (1, 1e-320)]
)
def test_merges_end_whatever_the_costs(n_means, scale, weight):
    with np.errstate(all="ignore"):
        merges = SEARCH.ward_merges(VECTORS[:n_means].astype(float) * scale, WEIGHTS[:n_means] * weight, 5)
    assert merges.means.shape == (5, 49)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_result_is_exact_and_better_than_scikit_learns(variant):
    rows, weights = VECTORS[:20_000], WEIGHTS[:20_000]
    model = fitted(rows, variant, weights)
    space = model._fitted.space
    points, centers = space.coordinates(rows), space.coordinates(model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, oracle.nearest(points, centers))
    inertia = oracle.inertia(points, centers, weights)
    assert model.inertia_ == pytest.approx(inertia * space.cost_per_square, rel=1e-9)
    theirs = ScikitKMeans(100, random_state=0).fit(points, sample_weight=weights).cluster_centers_
    assert inertia < oracle.inertia(points, space.as_centers(theirs), weights) * (1 + 2 * model.tol)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_same_bits_on_any_threads_files_and_workers(file, client, variant):
    with dask.config.set(scheduler="threads", num_workers=1):
        expected = oracle.bits(fitted(VECTORS, variant, WEIGHTS))
    with dask.config.set(scheduler="threads", num_workers=3):
        assert oracle.bits(fitted(file, variant, "w")) == expected
        assert oracle.bits(fitted(da.from_array(VECTORS, (7_001, 20)), variant, WEIGHTS)) == expected
    assert oracle.bits(fitted(file, variant, "w")) == expected


def test_a_sample_too_large_for_the_limit_goes_to_disk(monkeypatch):
    expected, written, write = oracle.bits(fitted(VECTORS)), [], Scratch.write
    monkeypatch.setattr(Scratch, "write", lambda self, block: written.append(block) or write(self, block))
    assert oracle.bits(fitted(VECTORS, memory_limit="60MB")) == expected
    assert written


def test_without_scratch_disk_the_sample_is_drawn_again(tmp_path):
    expected = oracle.bits(fitted(VECTORS))
    with dask.config.set(temporary_directory=str(tmp_path / "missing")):
        assert oracle.bits(fitted(VECTORS, memory_limit="60MB")) == expected


def test_it_resumes_from_any_scan(tmp_path, monkeypatch):
    play, state = HartiganSample._sweep, {"count": 0, "stop_at": None}

    def counted(*args):
        state["count"] += 1
        if state["count"] == state["stop_at"]:
            raise KeyboardInterrupt
        return play(*args)

    monkeypatch.setattr(HartiganSample, "_sweep", counted)
    expected, total = oracle.bits(fitted(VECTORS)), state["count"]
    for moment in range(1, total + 1, 5):
        state.update(count=0, stop_at=moment)
        with pytest.raises(KeyboardInterrupt):
            fitted(VECTORS, checkpoint=tmp_path / f"{moment}")
        assert oracle.bits(fitted(VECTORS, checkpoint=tmp_path / f"{moment}")) == expected
        assert state["count"] <= total + 2  # A breath has two.


def test_fewer_distinct_rows_than_centres():
    generator = np.random.default_rng(0)
    rows = np.tile(generator.normal(size=(12, 768)), (50, 1))
    with pytest.warns(UserWarning, match="only 12 distinct"):
        model = KMeans(20, random_state=0).fit(rows, sample_weight=generator.random(600))
    assert model.inertia_ < 1e-20


def test_small_far_groups_are_found():
    rows, generator = oracle.blobs(300_000, 32, 20), np.random.default_rng(0)
    for start in range(0, 10_000, 1000):
        rows[start : start + 5] += generator.normal(size=32) * 100
    for seed in range(5):
        assert list(KMeans(30, random_state=seed).fit(rows).cluster_sizes_[-10:]) == [5] * 10


@pytest.mark.parametrize(("spread", "fill"), [(1e-4, None), (1.0, 1e37), (1.0, -9999)])
def test_clusters_finer_than_the_rounding_are_found(spread, fill):
    rows = oracle.blobs(5000, 32, 30, spread)
    if fill:
        rows[7, 3] = fill
    model = KMeans(30 + bool(fill), random_state=0).fit(rows)
    assert model.inertia_ == pytest.approx(rows.size * spread**2, rel=0.02)


@pytest.mark.parametrize("k", [1, 2, 39, 40])
def test_few_rows(k):
    rows = VECTORS[:40]
    model = KMeans(k, random_state=0).fit(rows)
    assert model.cluster_sizes_.min() > 0
    assert model.inertia_ == pytest.approx(oracle.inertia(rows, model.cluster_centers_))


def test_shrinking_the_means_of_a_small_sample_fits_all_rows_better(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(20_000, 100))
    shrunk = KMeans(50, tol=0.3, random_state=0).fit(rows)
    monkeypatch.setattr("daskkm.solvers.starts.hartigan_sample._MOST_SHRINKAGE", 0)
    assert shrunk.inertia_ < 0.995 * KMeans(50, tol=0.3, random_state=0).fit(rows).inertia_
