import census
import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.datasets import make_blobs

from daskkm import KMeans, read_parquet, select_k
from daskkm.model.settings import CRITERIA

SIPU = {
    "s1": 15,
    "s2": 15,
    "s3": 15,
    "s4": 15,
    "a1": 20,
    "a2": 35,
    "a3": 50,
    "unbalance": 8,
    "d31": 31,
    "r15": 15,
}
SQUARE, _ = make_blobs(800, centers=[[0, 0], [10, 0], [0, 10], [10, 10]], random_state=0)


@pytest.mark.parametrize("k", [2, 4, 7])
def test_scores_agree_with_scikit_learn(k):
    selection = select_k(SQUARE, range(2, 8), criterion=lambda score: score.k == k, tol=0, random_state=0)
    labels, row = selection.model.labels_, selection.table.to_pylist()[k - 2]
    assert row == pytest.approx(
        {
            "k": k,
            "inertia": selection.model.inertia_,
            "variance_explained": 1 - selection.model.inertia_ / (SQUARE.var(axis=0).sum() * len(SQUARE)),
            "calinski_harabasz": metrics.calinski_harabasz_score(SQUARE, labels),
            "davies_bouldin": metrics.davies_bouldin_score(SQUARE, labels),
            "silhouette": metrics.silhouette_score(SQUARE, labels),
            "smallest_cluster": np.bincount(labels).min(),
        }
    )


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize(("n_features", "k"), [(8, 6), (50, 9)])
def test_finds_the_true_k_among_unequal_clusters(n_features, k, criterion):
    rows, _ = make_blobs(np.geomspace(100, 1500, k).astype(int), n_features, random_state=0)
    selection = select_k(rows, range(2, 2 * k + 1), criterion=criterion, random_state=0)
    assert (selection.best_k, selection.model.n_clusters, selection.notes) == (k, k, [])


@pytest.mark.parametrize("shape", ["normal", "uniform"])
@pytest.mark.parametrize("n_features", [1, 2, 30])
def test_says_when_there_is_no_structure(n_features, shape):
    rows = getattr(np.random.default_rng(0), shape)(size=(2000, n_features))
    for seed in range(3):
        assert "no cluster structure" in select_k(rows, range(2, 9), random_state=seed).notes[0]


@pytest.mark.parametrize(("ks", "advice"), [(range(2, 5), "above 4"), (range(4, 9), "below 4")])
def test_says_when_the_best_k_is_at_an_edge(ks, advice):
    selection = select_k(SQUARE, ks, random_state=0)
    [note] = selection.notes
    assert advice in note
    assert note in repr(selection) and note in selection._repr_html_()


def test_k_1_has_no_score_so_k_2_is_at_the_edge():
    [note] = select_k(SQUARE[SQUARE[:, 1] < 5], range(1, 6), random_state=0).notes
    assert "smallest tried" in note


@pytest.mark.parametrize(("merit", "is_tie"), [(0.99, True), (0.9, False)])
def test_says_when_the_best_k_is_a_near_tie(merit, is_tie):
    selection = select_k(
        SQUARE, range(2, 8), criterion=lambda score: {4: 1, 6: merit}.get(score.k, 0), random_state=0
    )
    assert ["near tie with k = 6:" in note for note in selection.notes] == [True] * is_tie


@pytest.mark.parametrize("n_features", [1, 3, 20])
def test_each_k_scores_as_a_direct_fit_does(n_features):
    rows = census.pareto(np.random.default_rng(0), 100_000, n_features)
    table = select_k(rows, range(2, 8), random_state=0).table
    direct = [KMeans(k, random_state=1).fit(rows).inertia_ for k in range(2, 8)]
    assert table["inertia"].to_pylist() == pytest.approx(direct, rel=0.01)


def test_another_criterion_resumes_to_its_own_k(tmp_path):
    for k in (5, 2):
        selection = select_k(
            SQUARE, range(2, 7), criterion=lambda score, k=k: score.k == k, checkpoint=tmp_path / "state"
        )
        assert (selection.best_k, len(selection.model.cluster_centers_)) == (k, k)


def test_plot_shows_the_criterion_or_a_named_score():
    selection = select_k(SQUARE, range(2, 8), criterion="silhouette", random_state=0)
    for score in (None, "davies_bouldin"):
        ax = selection.plot(score, ax=Figure().subplots())
        assert list(ax.lines[0].get_ydata()) == selection.table[score or "silhouette"].to_pylist()
    with pytest.raises(ValueError, match="score must be one of"):
        selection.plot("elbow")


def test_finds_the_true_k_of_public_sets(public_data):
    def best_k(name):
        rows = read_parquet(public_data / f"sipu/{name}.parquet", ["x", "y"])
        return select_k(rows, range(2, 2 * SIPU[name] + 1), random_state=0).best_k

    misses = {name: found for name in SIPU if (found := best_k(name)) != SIPU[name]}
    assert len(misses) <= 2, misses
