"""Trees against a naive descent, on the driver, in cells and on workers."""

import dask
import numpy as np
import oracle
import pyarrow.parquet as pq
import pytest
from sklearn.cluster import BisectingKMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskkm
from daskkm import HierarchicalKMeans
from daskkm.backends.dense.backend import DenseBackend
from daskkm.backends.exact.distance import Points, distances_to_own, padded
from daskkm.backends.trees.descent import Descent
from daskkm.backends.trees.tree import Tree
from daskkm.cli.app import run
from daskkm.model.tree_format import tree_columns, tree_of
from daskkm.solvers.trees import effort

SMALL = oracle.blobs(900, 3, 12)
WIDE = oracle.blobs(9000, 20, 40)  # enough for cells


def descend(model, rows, squared_distances=oracle.squared_distances):
    """Each row's cluster at each level, by the public description of the tree alone."""
    labels, above, levels = np.zeros(len(rows), int), np.zeros(model.n_clusters, int), []
    for level in range(1, model.depth_ + 1):
        ancestors = model.ancestors_at(level)
        parents = above[np.unique(ancestors, return_index=True)[1]]
        squares = squared_distances(rows, model.centers_at(level))
        labels, above = np.where(parents == labels[:, None], squares, np.inf).argmin(axis=1), ancestors
        levels.append(labels)
    return levels


def check(model, rows, weights=None):
    levels, weights = descend(model, rows), np.ones(len(rows)) if weights is None else weights
    for level, labels in enumerate(levels, 1):
        np.testing.assert_array_equal(model.predict(rows, level=level), labels)
    np.testing.assert_array_equal(model.labels_, levels[-1])
    assert model.cluster_sizes_.tolist() == np.bincount(levels[-1], minlength=model.n_clusters).tolist()
    inertia = weights @ ((rows - model.cluster_centers_[levels[-1]]) ** 2).sum(axis=1)
    assert model.inertia_ == pytest.approx(inertia, rel=1e-10)
    assert -model.score(rows, sample_weight=weights) == pytest.approx(inertia, rel=1e-10)


@parametrize_with_checks(
    [HierarchicalKMeans(4)],
    expected_failed_checks=lambda _: dict.fromkeys(
        [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
        "Weighted and repeated rows get other seeds.",
    ),
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rows", [SMALL, WIDE], ids=["small", "wide"])
@pytest.mark.parametrize(("branching", "k"), [("auto", 50), (2, 37), (5, 60), (9, 7), ("auto", 1)])
def test_rows_descend_to_the_nearest_child(rows, branching, k):
    model = HierarchicalKMeans(k, branching, random_state=0).fit(rows)
    check(model, rows)
    assert model.cluster_centers_.shape == (k, rows.shape[1])
    assert model.cluster_sizes_.all()
    if branching == "auto":
        assert (model.depth_, len(model.centers_at(1))) == (1 + (k > 1), round(k**0.5))
        return
    parents = np.zeros(k, int)
    for level in range(1, model.depth_ + 1):
        firsts = np.unique(model.ancestors_at(level), return_index=True)[1]
        assert np.bincount(parents[firsts]).max() <= branching
        parents = model.ancestors_at(level)


@pytest.mark.parametrize("n_features", [1, 8, 19])
@pytest.mark.parametrize("kind", ["ties", "offset", "far", "tiny", "priced"])
def test_the_descent_is_exact(kind, n_features):
    generator = np.random.default_rng(n_features)
    depths = np.array([1, *[2] * 35, 1, 1, 2, 3, 3, 2, 2, 2, 2, 1, 2, 1])
    points = generator.integers(-2, 3, (len(depths) + 300, n_features)).astype(float)
    points += generator.normal(size=points.shape) * 1e-7 * (kind != "ties")
    points = points * (1e-130 if kind == "tiny" else 1) + 1e9 * (kind == "offset")
    points[::9] *= 1e100 if kind == "far" else 1
    centers, rows = points[: len(depths)], Points.of(points[len(depths) :])
    prices = generator.integers(0, 3, len(depths)) * float(kind == "priced")
    scales, costs = np.ones(n_features), np.empty((len(depths), 300))
    for node, own in enumerate(costs):
        distances_to_own(rows, np.full(300, node, np.uint32), padded(centers), padded(scales), own)
    parents = np.array([max([-1, *np.flatnonzero(depths[:i] < depth)]) for i, depth in enumerate(depths)])
    reached = np.full(300, -1)
    for _ in range(3):
        offered = np.where(parents[:, None] == reached, costs + prices[:, None], np.inf)
        reached = np.where(np.isin(reached, parents), offered.argmin(axis=0), reached)
    labels, squares = Descent(Tree.of(depths, centers, prices), DenseBackend(scales)).nearest(rows)
    np.testing.assert_array_equal(np.setdiff1d(range(len(depths)), parents)[labels], reached)
    np.testing.assert_array_equal(squares, costs[reached, range(300)])


def test_bisecting_is_as_good_as_scikit_learns():
    fits = [
        (HierarchicalKMeans(30, 2, random_state=s), BisectingKMeans(30, random_state=s)) for s in range(3)
    ]
    ours, theirs = np.mean([[model.fit(WIDE).inertia_ for model in pair] for pair in fits], axis=0)
    assert ours <= theirs


@pytest.mark.parametrize("branching", ["auto", 2])
def test_the_same_bits_everywhere(branching, client, tmp_path):
    weights = np.random.default_rng(0).integers(0, 4, len(WIDE)) / 3
    path = oracle.write_parquet(tmp_path / "rows.parquet", WIDE, 700, w=weights)
    model = HierarchicalKMeans(64, branching, random_state=1)
    on_workers = oracle.bits(model.fit(path, sample_weight="w"))
    labels = model.labels_.compute()
    with dask.config.set(scheduler="threads", num_workers=3):
        assert oracle.bits(model.fit(WIDE, sample_weight=weights)) == on_workers
        check(model, WIDE, weights)
        np.testing.assert_array_equal(model.labels_, labels)
        assert oracle.bits(model.set_params(memory_limit="15MB").fit(path, sample_weight="w")) == on_workers


@pytest.mark.parametrize("branching", ["auto", 2])
def test_far_rows_get_their_own_leaves_but_no_more(branching, monkeypatch):
    monkeypatch.setattr(effort, "_SAMPLE_VALUES", 2**12)  # so that every stage draws a sample
    rows = oracle.blobs(60_000, 3, 16, dtype=float)
    plain = HierarchicalKMeans(30, branching, random_state=0).fit(rows).inertia_
    rows[:4] = np.eye(4, 3) * 1e12 - 1e9
    model = HierarchicalKMeans(34, branching, random_state=0).fit(rows)
    check(model, rows)
    assert model.cluster_sizes_[model.labels_[:4]].tolist() == [1] * 4
    assert model.inertia_ < 1.2 * plain


@pytest.mark.parametrize("branching", ["auto", 2, 4])
@pytest.mark.parametrize("repeats", [2, 400])
def test_repeated_rows(branching, repeats):
    rows = np.random.default_rng(0).permutation(np.repeat(WIDE[:40], repeats, axis=0))
    exact = HierarchicalKMeans(40, branching, random_state=0).fit(rows)
    assert exact.cluster_sizes_.tolist() == [repeats] * 40
    with pytest.warns(ConvergenceWarning, match="only 40 distinct points, so 5 of the 45"):
        model = HierarchicalKMeans(45, branching, random_state=0).fit(rows)
    assert model.cluster_sizes_.tolist() == [repeats] * 40 + [0] * 5
    assert len(model.ancestors_at(1)) == len(model.cluster_centers_) == 45


@pytest.mark.parametrize("branching", ["auto", 2])
def test_cosine_scaling_and_a_function_as_metric(branching):
    def manhattan(rows, centers):
        return np.abs(rows[:, None] - centers).sum(axis=2)

    def fitted(rows, **options):
        return HierarchicalKMeans(20, branching, random_state=0, **options).fit(rows)

    model, units = fitted(WIDE, metric="cosine"), WIDE / np.linalg.norm(WIDE, axis=1, keepdims=True)
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)
    np.testing.assert_array_equal(model.labels_, descend(model, units)[-1])
    rows = SMALL * np.array([1e-6, 1, 1e6])
    model, spreads = fitted(rows, scale="standard"), rows.std(axis=0)
    by_scores = descend(
        model, rows, lambda rows, centers: oracle.squared_distances(rows / spreads, centers / spreads)
    )
    np.testing.assert_array_equal(model.labels_, by_scores[-1])
    model = fitted(SMALL, metric=manhattan)
    np.testing.assert_array_equal(model.labels_, descend(model, SMALL, manhattan)[-1])


@pytest.mark.parametrize(("branching", "most"), [("auto", 30), ("auto", 40), (2, 33), (4, 900)])
def test_max_size_holds_on_the_leaves(branching, most, tmp_path):
    rows = np.exp(SMALL / 3)
    model = HierarchicalKMeans(30, branching, max_size=most, random_state=0).fit(rows)
    assert 0 < model.cluster_sizes_.min() <= model.cluster_sizes_.max() <= most
    assert model.cluster_sizes_.tolist() == np.bincount(model.labels_).tolist()
    assert model.prices_.any() == (most < 900)
    model.save(tmp_path / "tree.parquet")
    np.testing.assert_array_equal(daskkm.load(tmp_path / "tree.parquet").predict(rows), model.labels_)


def test_a_share_of_the_weight_on_workers(client):
    weights, model = np.arange(900) % 4 / 3, HierarchicalKMeans(12, max_size=0.1, random_state=0)
    on_workers = oracle.bits(model.fit(SMALL, sample_weight=weights))
    assert np.bincount(model.labels_, weights).max() <= 0.1 * weights.sum() * (1 + 1e-12)
    with dask.config.set(scheduler="threads"):
        assert oracle.bits(model.fit(SMALL, sample_weight=weights)) == on_workers


def test_a_max_size_that_repeated_rows_rule_out():
    with pytest.raises(ValueError, match="Identical rows stay together"):
        HierarchicalKMeans(9, max_size=150).fit(np.vstack([SMALL, np.zeros((200, 3))]))


def test_one_file_holds_the_tree(tmp_path, capsys):
    path, model_path = oracle.write_parquet(tmp_path / "rows.parquet", SMALL), tmp_path / "tree.parquet"
    words = f"fit {path} -k 21 --branching 2 --seed 0 -o {model_path} --labels {tmp_path}/labels"
    assert run(words.split()) == 0
    model, loaded = HierarchicalKMeans(21, 2, random_state=0).fit(SMALL), daskkm.load(model_path)
    assert type(loaded) is HierarchicalKMeans
    assert (loaded.get_params(), oracle.bits(loaded)) == (model.get_params(), oracle.bits(model))
    np.testing.assert_array_equal(loaded.predict(path, level=2).compute(), model.predict(SMALL, level=2))
    np.testing.assert_array_equal(pq.read_table(tmp_path / "labels")["cluster"], model.labels_)

    for command in f"reorder {model_path} size", f"partial-fit {model_path} {path}":
        assert run(f"{command} -o {model_path}".split()) != 0
        assert "cannot be combined with branching" in capsys.readouterr().err

    table, tree = pq.read_table(model_path), model._fitted.tree
    for name, column in tree_columns(tree._replace(inner=tree.inner + 1), 21).items():
        table = table.set_column(table.column_names.index(name), name, column)
    pq.write_table(table, model_path)
    with pytest.raises(ValueError, match="checksum"):
        daskkm.load(model_path)
    with pytest.raises(ValueError, match="impossible tree"):
        tree_of(table.slice(1), model.cluster_centers_)


def test_a_checkpoint_holds_finished_trees(tmp_path):
    def interrupt(event):
        if event.restart == 1:
            raise KeyboardInterrupt

    model, events = HierarchicalKMeans(9, n_init=3, random_state=0), []
    whole = oracle.bits(model.fit(SMALL))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path / "state", callback=interrupt).fit(SMALL)
    assert oracle.bits(model.set_params(callback=events.append).fit(SMALL)) == whole
    assert [event.restart for event in events] == [1, 2]
    with pytest.raises(ValueError, match="branching was 'auto'"):
        model.set_params(branching=2).fit(SMALL)


@pytest.mark.parametrize("branching", [1, 2.0, "wide", None, True])
def test_bad_branching(branching):
    with pytest.raises(ValueError, match='branching must be "auto" or a whole number'):
        HierarchicalKMeans(4, branching).fit(SMALL)


def test_bad_level():
    with pytest.raises(ValueError, match="level must be a whole number, 1 or more"):
        HierarchicalKMeans(4).fit(SMALL).predict(SMALL, level=0)
