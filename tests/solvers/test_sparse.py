"""Sparse rows, held against the oracle and against the dense fit of the same rows."""

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from helpers import peak_growth, sparse_topics, write
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans as SklearnKMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import daskkm
from daskkm import KMeans
from daskkm.io.columns.sparse_vectors import vector_column
from daskkm.io.sparse import as_sparse_rows

X, TOPICS = sparse_topics(600, 300, 5)
DENSE = X.toarray()

VALUES = {
    "plain": lambda g, shape: g.normal(size=shape),
    "ones": lambda g, shape: np.ones(shape),  # Distances tie.
    "tenths": lambda g, shape: g.integers(1, 3, shape) / 10,  # They tie but for rounding.
    "skewed": lambda g, shape: g.lognormal(0, 8, shape),
    "huge": lambda g, shape: g.random(shape) * 1e110,
    "tiny": lambda g, shape: g.random(shape) * 1e-130,
}


@st.composite
def problems(draw):
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, width, k = (
        draw(st.integers(40, 120)),
        draw(st.integers(33, 150)),
        draw(st.sampled_from([1, 3, 20, 40])),
    )
    rows = VALUES[draw(st.sampled_from(list(VALUES)))](generator, (n_rows, width))
    rows *= generator.random(rows.shape) < draw(st.sampled_from([0.01, 0.1, 0.6]))
    if offset := draw(st.sampled_from([0, 0, 2e3, 1.7e9])):
        rows[:, 7] += offset * np.median(np.abs(rows[rows != 0]))
    weights = draw(
        st.sampled_from([None, generator.integers(3, size=n_rows) + 0.0, generator.random(n_rows)])
    )
    options = draw(st.sampled_from([{}, {}, {"metric": "cosine", "missing": "drop"}]))
    start = rows[generator.choice(np.flatnonzero(rows.any(axis=1)), k)]
    usable = rows.any(axis=1) | (not options)
    k = min(k, np.count_nonzero(usable if weights is None else usable * weights))
    return rows, start[:k], weights, options


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=40, deadline=None, derandomize=True, phases=[Phase.generate])
@given(problems())
def test_a_given_start_ends_as_the_dense_fit_does(problem):
    rows, start, weights, options = problem
    matrix = sp.csr_array(rows)
    sparse, dense = (
        KMeans(len(start), init=start, tol=0, max_iter=8, **options).fit(given, sample_weight=weights)
        for given in (matrix, rows)
    )
    assert_array_equal(sparse.cluster_centers_, dense.cluster_centers_)
    for labels in sparse.labels_, sparse.predict(matrix), sparse.predict(rows), dense.predict(matrix):
        assert_array_equal(labels, dense.labels_)
    assert_array_equal(
        sparse.predict(matrix, n_nearest=len(start)), dense.predict(rows, n_nearest=len(start))
    )
    assert_allclose(sparse.transform(matrix), dense.transform(rows), rtol=1e-11)
    assert sparse.inertia_ == pytest.approx(-dense.score(rows, sample_weight=weights), rel=1e-10, abs=0)
    if not options:
        squares = oracle.squared_distances(rows, sparse.cluster_centers_)
        assert_allclose(squares[np.arange(len(rows)), sparse.labels_], squares.min(axis=1), rtol=1e-14)


@pytest.mark.parametrize("weights", [None, np.random.default_rng(0).random(600)])
def test_lloyd_is_the_oracle_s(weights):
    start = DENSE.reshape(4, 150, -1).mean(axis=1)
    centers, labels, n_iter = oracle.lloyd(DENSE, start, weights)
    model = KMeans(4, init=sp.csr_matrix(start), tol=0).fit(X, sample_weight=weights)
    assert_allclose(model.cluster_centers_, centers, rtol=1e-14)
    assert_array_equal(model.labels_, labels)
    assert model.n_iter_ == n_iter


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "standard"},
        {"scale": "robust"},
        {"feature_weights": {"x3": 9}},
        {"init": "diagonal"},
        {"missing": "drop"},
        {"missing": "impute"},
        {"outliers": "exclude"},
        {"metric": lambda rows, centers: oracle.squared_distances(rows, centers) ** 0.5},
    ],
)
@pytest.mark.parametrize("weights", [None, np.arange(600) % 3])
def test_options_mean_what_they_do_for_dense_rows(options, weights):
    rows = DENSE[:, :100].copy()
    rows[:, 0] = np.random.default_rng(0).normal(2000, 3, 600)
    start = rows.reshape(4, 150, -1).mean(axis=1)
    if "missing" in options:
        rows[::50, 0] = np.nan
    sparse, dense = (
        KMeans(4, **{"init": start} | options).fit(given, sample_weight=weights)
        for given in (sp.csr_array(rows), rows)
    )
    assert_array_equal(sparse.labels_, dense.labels_)
    assert_array_equal(dense.predict(sp.csr_array(rows)), dense.labels_)
    assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, rtol=1e-14)
    assert sparse.inertia_ == pytest.approx(dense.inertia_, rel=1e-10)
    assert sparse.n_missing_ == dense.n_missing_


@pytest.mark.parametrize("init", ["random", "k-means++", lambda rows, k, state: rows[:k]])
def test_plain_starts(init):
    model = KMeans(5, init=init, n_init=2, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(oracle.inertia(DENSE, model.cluster_centers_), rel=1e-10)
    assert model.inertia_ < 0.95 * oracle.inertia(DENSE, [DENSE.mean(axis=0)])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_search_finds_the_topics(metric):
    rows, topics = sparse_topics(30_000, 5000, 40)
    model = KMeans(40, metric=metric, random_state=0).fit(rows)
    assert adjusted_rand_score(topics, model.labels_) > 0.97
    assert (np.diff(model.cluster_sizes_) <= 0).all()


def _with_far_rows(rows):
    return sp.diags(np.where(np.arange(rows.shape[0]) % 500 == 7, 300.0, 1)) @ rows


def _beside(*columns):
    return lambda rows: sp.hstack([rows, np.column_stack(columns)], "csr")


_NOISE = np.random.default_rng(0).normal(size=3000)


@pytest.mark.parametrize(
    "spoil",
    [_with_far_rows, _beside(np.exp(10 + _NOISE)), _beside(1e6 + _NOISE), _beside(1e4 * (_NOISE > 2))],
)
def test_the_search_keeps_up_with_scikit_learn_on_skewed_rows(spoil):
    rows = spoil(sparse_topics(3000, 200, 8)[0])
    theirs = SklearnKMeans(16, random_state=0).fit(rows.toarray()).inertia_
    assert KMeans(16, random_state=0).fit(rows).inertia_ <= 1.002 * theirs


def test_empty_and_repeated_rows():
    rows = sp.vstack([X[:3], sp.csr_array((1, 300))] * 20)
    assert KMeans(4, random_state=0).fit(rows).inertia_ == 0
    with pytest.warns(ConvergenceWarning, match="only 4 distinct"):
        KMeans(7, random_state=0).fit(rows)
    for init in "auto", "k-means++", "random", "diagonal":
        with pytest.warns(ConvergenceWarning, match="only 1 distinct"):
            assert not KMeans(2, init=init).fit(sp.csr_array((50, 300))).cluster_centers_.any()
    with pytest.raises(ValueError, match="In row 3, the vector is zero"):
        KMeans(2, metric="cosine").fit(rows)


def test_the_same_bits_however_the_rows_come(tmp_path, request):
    rows, _ = sparse_topics(90_000, 2000, 6)
    weights = np.random.default_rng(0).random(90_000)
    columns = {"v": vector_column(as_sparse_rows(rows)), "w": weights}
    path = write(tmp_path / "rows.parquet", columns, row_group_size=7000)
    chunks = da.from_array(rows, (11_000, 900), asarray=False, name=False)

    def fit(given, weight=weights, **options):
        model = KMeans(6, random_state=1, scale="standard", **options).fit(given, sample_weight=weight)
        return oracle.bits(model), model.n_passes_

    expected, _ = fit(rows)
    with dask.config.set(num_workers=3):
        assert fit(rows)[0] == fit(chunks)[0] == expected
    bits, n_passes = fit(path, "w", memory_limit="65MB")
    assert bits == expected and n_passes > 3
    assert fit(chunks, memory_limit="50MB")[0] == expected
    request.getfixturevalue("client")
    assert fit(path, "w")[0] == fit(chunks)[0] == fit(rows)[0] == expected


def test_a_checkpoint_resumes(tmp_path):
    def stop(event):
        assert event.centers.shape == (5, 300)
        raise KeyboardInterrupt

    options = {"init": "random", "tol": 0, "random_state": 0}
    with pytest.raises(KeyboardInterrupt):
        KMeans(5, checkpoint=tmp_path / "state", callback=stop, **options).fit(X)
    resumed = KMeans(5, checkpoint=tmp_path / "state", **options).fit(X)
    assert oracle.bits(resumed) == oracle.bits(KMeans(5, **options).fit(X))
    with pytest.raises(ValueError, match="the data has changed"):
        KMeans(5, checkpoint=tmp_path / "state", **options).fit(X * 2)


def test_columns_that_are_not_in_use_cost_nothing(tmp_path):
    wide = sp.csr_array((X.data, X.indices * 3_000_000, X.indptr), (600, 10**9))

    def use(rows):
        KMeans(5, random_state=0).fit(rows).save(tmp_path / "model.parquet")
        model = daskkm.load(tmp_path / "model.parquet").partial_fit(rows)
        return model.predict(rows).tolist(), model.summary()["size"].to_pylist()

    expected = use(X)
    assert peak_growth(lambda: use(wide)) < 50e6
    assert use(wide) == expected


def test_centres_that_outgrow_the_limit_are_refused():
    rows = sp.random(100_000, 2**20, 2**-16, "csr", random_state=np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"sparse centres and their sums need over \d+MB"):
        KMeans(20, init=rows[:20], memory_limit="80MB").fit(rows)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_batches_and_refreshes_in_either_form(metric):
    def updated(first, later):
        model = KMeans(5, init=DENSE[:5], metric=metric).fit(first[:300]).partial_fit(later[300:])
        return model, KMeans(5, init=model).fit(later)

    expected = updated(DENSE, DENSE)
    for forms in (X, X), (X, DENSE), (DENSE, X):
        for model, dense in zip(updated(*forms), expected, strict=True):
            assert_allclose(model.cluster_centers_, dense.cluster_centers_, rtol=1e-12)
            assert model.inertia_ == pytest.approx(dense.inertia_)
            assert_array_equal(model.labels_, dense.labels_)
    assert_array_equal(KMeans.from_centers(X[:5]).predict(X), KMeans.from_centers(DENSE[:5]).predict(DENSE))


def test_select_k():
    selection = daskkm.select_k(X, range(2, 9), criterion="silhouette", random_state=0)
    assert selection.best_k == 5 and not any("structure" in note for note in selection.notes)
    assert selection.model.inertia_ == pytest.approx(oracle.inertia(DENSE, selection.model.cluster_centers_))
    noise = sp.random(600, 300, 0.05, "csr", random_state=0)
    assert "no cluster structure" in daskkm.select_k(noise, [2, 5], random_state=0).notes[0]
