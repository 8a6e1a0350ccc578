"""The plain starts, and the quality of the default one."""

import census
import numpy as np
import oracle
import pytest
from sklearn.cluster import KMeans as ScikitKMeans

from daskkm import KMeans, read_parquet

QUICK_CENSUS = [
    *(job for job in census.HARD_JOBS if job.name in ("hard-income-16", "hard-zipf")),
    *(job for job in census.bundled_jobs() if job.name in ("breast_cancer-k3", "breast_cancer-k50")),
    census.generated("cauchy", 8000, 24, 10),
    census.generated("cauchy", 10_000, 15, 4),
    census.generated("fill-values", 8000, 24, 10),
    census.generated("poisson-counts", 1500, 64, 50),
    census.generated("tiny-clusters", 12_000, 6, 20),
    census.generated("tight-blobs", 1500, 64, 50),
    census.generated("weighted-tails", 8000, 24, 10),
    census.generated("zero-rows", 5000, 2, 50),
]


def test_the_diagonal_start():
    rows = oracle.blobs(500, 2, 3, dtype=float)
    low, high = rows.min(axis=0), rows.max(axis=0)
    expected = oracle.lloyd(rows, [low + (high - low) * i / 4 for i in (1, 2, 3)])
    model = KMeans(3, init="diagonal", tol=0).fit(rows)
    np.testing.assert_allclose(np.sort(model.cluster_centers_, axis=0), np.sort(expected[0], axis=0))
    assert model.n_iter_ == expected[2]


@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_starts_are_distinct_rows(init):
    rows = np.r_[np.zeros(1000), 1, 2, 3][:, None]
    model = KMeans(4, init=init, random_state=0).fit(rows)
    assert (model.n_iter_, model.inertia_) == (1, 0)


def test_a_callable_start_is_given_a_sample_of_the_rows():
    rows, seen = oracle.blobs(200_000, 2, 3), []

    def start(sample, k, random_state):
        seen.append(sample[random_state.choice(len(sample), k, replace=False)])
        assert k < len(sample) < len(rows)
        assert np.isin(sample[:, 0], rows[:, 0]).all()
        return seen[-1]

    model = KMeans(3, init=start, n_init=3, random_state=0).fit(rows)
    each = [KMeans(3, init=centers).fit(rows) for centers in seen]
    assert len({centers.tobytes() for centers in seen}) == 3
    assert oracle.bits(model) == oracle.bits(min(each, key=lambda one: one.inertia_))


def test_restarts_keep_the_lowest_inertia():
    rows, events = oracle.blobs(2000, 2, 12, 0.1), []
    model = KMeans(12, init="random", n_init=8, callback=events.append, random_state=0).fit(rows)
    finals = {event.restart: event.inertia for event in events}
    assert len(set(finals.values())) > 4
    assert model.inertia_ == pytest.approx(min(finals.values()))
    np.testing.assert_array_equal(model.labels_, model.predict(rows))


def test_an_unseeded_fit_records_its_seed():
    rows = oracle.blobs(1000, 2, 1)
    model = KMeans(7).fit(rows)
    assert oracle.bits(KMeans(7, random_state=model.seed_).fit(rows)) == oracle.bits(model)


def test_at_a_loose_tol_the_last_small_move_is_not_made():
    rows, events = oracle.blobs(50_000, 4, 10, 2.0), []
    model = KMeans(30, tol=0.01, random_state=0, callback=events.append).fit(rows)
    assert model.inertia_ == pytest.approx(oracle.inertia(rows, model.cluster_centers_), rel=1e-9)
    np.testing.assert_array_equal(model.labels_, oracle.nearest(rows, model.cluster_centers_))
    next_step = KMeans(30, init=model.cluster_centers_, tol=0.01).fit(rows).history_
    assert [step.shift for step in next_step] == pytest.approx([events[-1].shift])


def test_clusters_are_numbered_largest_first():
    sizes = KMeans(30, random_state=0).fit(oracle.blobs(50_000, 4, 10)).cluster_sizes_
    assert list(sizes) == sorted(sizes, reverse=True)


@pytest.mark.parametrize(("n_features", "k"), [(2, 40), (16, 60), (100, 50)])
def test_the_default_beats_scikit_learn(n_features, k):
    rows = oracle.blobs(30_000, n_features, k, spread=0.3 * n_features**0.5)
    ours = [KMeans(k, random_state=seed).fit(rows).inertia_ for seed in range(3)]
    theirs = [ScikitKMeans(k, random_state=seed).fit(rows).cluster_centers_ for seed in range(3)]
    assert np.mean(ours) < np.mean([oracle.inertia(rows, centers) for centers in theirs])


@pytest.mark.parametrize("tol", [None, 1e-2])
def test_a_small_far_group_is_found_for_every_seed(tol):
    rows = oracle.blobs(2_000_000, 2, 3, 0.3)
    rows[777_000:777_020] += 250
    for seed in range(8):
        model = KMeans(4, random_state=seed, **({"tol": tol} if tol else {})).fit(rows)
        assert model.cluster_sizes_[-1] == 20


@pytest.mark.parametrize("job", QUICK_CENSUS, ids=lambda job: job.name)
def test_the_default_never_loses_to_scikit_learn(job):
    rows, weights = job.data()
    ratios = census.ratios(rows, weights, job.k, census.reference(rows, weights, job.k), loose_seeds=[1])
    assert np.less_equal(ratios, census.TARGETS).all(), ratios


def test_k_means_plus_plus_sees_the_tail():
    rows = np.random.default_rng(1).pareto(1.5, (200_000, 2))
    ours = census.inertias(KMeans, rows, None, 12, init="k-means++", max_iter=1)
    assert np.mean(ours) < 1.1 * np.mean(census.inertias(ScikitKMeans, rows, None, 12, max_iter=1))


def test_sorted_files_are_as_good_as_shuffled(tmp_path):
    rows = oracle.blobs(300_000, 3, 12, 0.2)
    shuffled = KMeans(12, random_state=0).fit(rows)
    for j in range(12):
        oracle.write_parquet(tmp_path / f"part.{j}.parquet", rows[shuffled.labels_ == j])
    assert KMeans(12, random_state=0).fit(tmp_path).inertia_ == pytest.approx(shuffled.inertia_, rel=1e-4)


def test_a_sample_too_large_for_the_driver_stays_in_the_shards(monkeypatch):
    rows = oracle.blobs(100_000, 8, 20, 0.5)
    usual = KMeans(20, random_state=0).fit(rows)
    monkeypatch.setattr("daskkm.solvers.starts.sampling.DRIVER_SAMPLE_VALUES", 2000)
    assert KMeans(20, random_state=0).fit(rows).inertia_ == pytest.approx(usual.inertia_, rel=1e-4)


def test_public_sets_reach_their_reference_inertia(public_data):
    hits = 0
    for name, (k, reference) in census.SIPU.items():
        dataset = read_parquet(public_data / "sipu" / f"{name}.parquet", ["x", "y"])
        hits += sum(
            KMeans(k, random_state=seed).fit(dataset).inertia_ < reference * 1.002 for seed in range(10)
        )
    assert hits >= 108
