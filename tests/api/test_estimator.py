import copy
import inspect
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import daskkm
from daskkm import KMeans

X, TRUTH = make_blobs(600, centers=[[0, 0], [10, 0], [0, 10]], random_state=0)

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Seeding draws rows at random, so weighted and repeated rows can start differently, "
        "as they do in scikit-learn's own KMeans."
    ),
    "check_sample_weight_equivalence_on_sparse_data": (
        "As for dense data, and as in scikit-learn's own KMeans."
    ),
}


@parametrize_with_checks(
    [KMeans(2), KMeans(2, scale="robust", missing="impute", feature_weights={"x0": 2})],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_clone_keeps_parameters_and_forgets_the_fit():
    model = KMeans(3, scale="standard", memory_limit="1GB", random_state=4).fit(X)
    cloned = clone(model)
    assert cloned.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        cloned.summary()
    assert_array_equal(cloned.fit(X).cluster_centers_, model.cluster_centers_)


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), KMeans(random_state=0))
    grid = {"kmeans__n_clusters": [2, 3, 5]}
    search = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=2).fit(X, TRUTH)
    assert search.best_params_ == {"kmeans__n_clusters": 3}
    assert adjusted_rand_score(TRUTH, search.predict(X)) == 1


def test_set_output_names_the_distances_and_keeps_the_index():
    frame = pd.DataFrame(X, columns=["a", "b"], index=np.arange(len(X)) * 2)
    distances = KMeans(3, random_state=0).set_output(transform="pandas").fit_transform(frame)
    assert list(distances.columns) == ["kmeans0", "kmeans1", "kmeans2"]
    assert distances.index.equals(frame.index)


@pytest.fixture
def parquet_fit(tmp_path):
    path = tmp_path / "private-rows.parquet"
    pd.DataFrame(np.tile(X, (50, 1)), columns=["a", "b"]).to_parquet(path)
    return KMeans(3, random_state=0).fit(daskkm.read_parquet(path, storage_options={"token": "hunter2"}))


def test_pickle_is_small_and_holds_no_rows_or_credentials(parquet_fit):
    labels = parquet_fit.labels_
    pickled = pickle.dumps(parquet_fit)
    assert len(pickled) < 4000
    assert b"hunter2" not in pickled and b"private-rows" not in pickled
    assert_array_equal(pickle.loads(pickled).predict(X), labels[: len(X)].compute())
    assert parquet_fit.labels_ is labels


def test_labels_point_to_predict_after_pickle_or_load(parquet_fit, tmp_path):
    parquet_fit.save(tmp_path / "model.parquet")
    for restored in (pickle.loads(pickle.dumps(parquet_fit)), daskkm.load(tmp_path / "model.parquet")):
        with pytest.raises(AttributeError, match="predict"):
            _ = restored.labels_
        assert restored.summary().equals(parquet_fit.summary(), check_metadata=True)


def test_pickle_of_a_fit_in_memory_keeps_labels_but_no_rows():
    rows = np.random.default_rng(0).normal(size=(2000, 50))
    model = KMeans(2, random_state=0).fit(rows)
    pickled = pickle.dumps(model)
    assert len(pickled) < rows.nbytes / 20
    assert_array_equal(pickle.loads(pickled).labels_, model.labels_)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, rows: model.plot("sizes"), "kind='sizes'"),
        (lambda model, rows: model.report("report.html", keep=["id"]), "needs X"),
        (lambda model, rows: model.set_params(checkpoint=True).fit(rows), "path of a file"),
    ],
)
def test_an_argument_is_never_ignored_or_misread(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.arange(60.0).reshape(30, 2)
    with pytest.raises(ValueError, match=message):
        call(KMeans(2).fit(rows), rows)


def test_centres_cannot_be_changed_behind_the_models_back():
    fitted = KMeans(3, random_state=0).fit(X)
    for model in (fitted, pickle.loads(pickle.dumps(fitted)), copy.deepcopy(fitted)):
        with pytest.raises(AttributeError, match="init=centers"):
            model.cluster_centers_ = model.cluster_centers_[::-1]
        with pytest.raises(ValueError, match="read-only"):
            model.cluster_centers_[0] += 1
        model.cluster_sizes_[0] = 0
        assert model.summary()["size"].to_pylist() == [200] * 3


RESULTS = (daskkm.Dataset, daskkm.Drift, daskkm.Selection)  # Users never construct these.


def public_callables():
    for name in daskkm.__all__:
        yield (public := getattr(daskkm, name))
        members = vars(public).items() if inspect.isclass(public) else []
        yield from (member for key, member in members if inspect.isfunction(member) and key[0] != "_")


@pytest.mark.parametrize("public", list(public_callables()), ids=lambda public: public.__qualname__)
def test_public_names_spell_out_and_explain_their_parameters(public):
    parameters = inspect.signature(public).parameters.values()
    assert inspect.getdoc(public)
    assert not [p.name for p in parameters if p.kind is p.VAR_KEYWORD or p.annotation == "Any"]
    if public not in RESULTS and not public.__name__.startswith("fit_"):
        assert not [p.name for p in parameters if p.name not in ("self", *re.findall(r"\w+", public.__doc__))]
