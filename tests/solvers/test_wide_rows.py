"""The default start for wide rows: its quality, its repeatability, and the data that it must hand back."""

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
from sklearn.cluster import KMeans as ScikitKMeans

from benchmarks.data import Case
from daskkm import KMeans
from daskkm.backends.dense.scans.panels import pack
from daskkm.backends.dense.scans.staging import staged_rows
from daskkm.backends.dense.search.hartigan import Clustering, SampleBlock, add_members, sweep
from daskkm.backends.dense.search.merging import ward_merges
from daskkm.backends.dense.search.shortlists import shortlists
from daskkm.backends.exact.distance import Points
from daskkm.engine.row_store import _Scratch as Scratch
from daskkm.solvers.starts import wide as vectors

VECTORS = np.concatenate(list(Case("embedding", 90_000, 49, 100).blocks()))
WEIGHTS = np.random.default_rng(1).lognormal(size=len(VECTORS))
VARIANTS = {"default": {}, "cosine": {"metric": "cosine"}, "loose": {"scale": "standard", "tol": 0.03}}


def fitted(source, variant="default", weight=None, **options):
    return KMeans(100, random_state=3, **VARIANTS[variant], **options).fit(source, sample_weight=weight)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return oracle.write_parquet(tmp_path_factory.mktemp("wide") / "rows.parquet", VECTORS, 11_111, w=WEIGHTS)


@pytest.mark.parametrize("k", [2, 7, 200])
def test_a_shortlist_starts_with_the_nearest_centre_and_holds_the_next(k):
    rows, centers = VECTORS[:500], VECTORS[-k:].astype(float)
    panels = pack(centers, np.ones(49))
    lists = shortlists(staged_rows(Points.of(rows), panels), np.arange(len(rows)), panels)
    squares = oracle.squared_distances(rows, centers)
    listed = np.take_along_axis(squares, lists, axis=1)
    np.testing.assert_allclose(listed[:, 0], squares.min(axis=1), rtol=2e-3)
    np.testing.assert_allclose([np.unique(row)[1] for row in listed], np.sort(squares)[:, 1], rtol=2e-3)


@pytest.mark.parametrize("k", [5, 120])
def test_moves_lower_the_inertia_and_keep_true_books(k):
    rows, weights = VECTORS[:3000].astype(float), WEIGHTS[:3000]
    panels, chosen = pack(rows[:k], np.ones(49)), np.arange(len(rows))
    staged, weights, _ = Points.of(staged_rows(Points.of(rows), panels), weights)
    block = SampleBlock(staged, weights, chosen, shortlists(staged, chosen, panels))
    clustering, inertias = Clustering.empty(k, 49, 0.0, panels.paired), []
    for step in (add_members, sweep, sweep):
        step(block, clustering)
        owners = block.lists[:, 0] == np.arange(k)[:, None]
        means = np.array([np.average(rows[own], axis=0, weights=weights[own]) for own in owners])
        inertias.append(((rows - means[block.lists[:, 0]]) ** 2).sum(axis=1) @ weights)
        np.testing.assert_allclose(clustering.means[:, :49] + panels.affine[0, :49], means, atol=1e-3)
        assert clustering.inertias.sum() == pytest.approx(inertias[-1], rel=1e-3)
    assert inertias[0] > inertias[1] > inertias[2]


def test_merges_are_wards():
    means, weights = list(VECTORS[:40].astype(float)), list(WEIGHTS[:40])
    merged = ward_merges(np.array(means), np.array(weights), np.ones(49), 12)
    while len(means) > 12:
        _, a, b = min(
            (((means[a] - means[b]) ** 2).sum() / (1 / weights[a] + 1 / weights[b]), a, b)
            for b in range(len(means))
            for a in range(b)
        )
        means[a] = np.average([means[a], means.pop(b)], axis=0, weights=[weights[a], weights[b]])
        weights[a] += weights.pop(b)
    np.testing.assert_allclose(np.sort(merged, axis=0), np.sort(means, axis=0))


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


def test_it_resumes_from_any_round(tmp_path, monkeypatch):
    play, state = vectors._Search.round, {"count": 0, "stop_at": None}

    def counted(*args):
        state["count"] += 1
        if state["count"] == state["stop_at"]:
            raise KeyboardInterrupt
        return play(*args)

    monkeypatch.setattr(vectors._Search, "round", counted)
    expected, total = oracle.bits(fitted(VECTORS)), state["count"]
    for moment in range(1, total + 1, 2):
        state.update(count=0, stop_at=moment)
        with pytest.raises(KeyboardInterrupt):
            fitted(VECTORS, checkpoint=tmp_path / f"{moment}")
        assert oracle.bits(fitted(VECTORS, checkpoint=tmp_path / f"{moment}")) == expected
        assert state["count"] == total + 1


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
    monkeypatch.setattr("daskkm.solvers.starts.wide._MOST_SHRINKAGE", 0)
    assert shrunk.inertia_ < 0.995 * KMeans(50, tol=0.3, random_state=0).fit(rows).inertia_
