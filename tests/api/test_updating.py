"""A model's life after its fit: names, numbers, refreshes and batches."""

import json
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from oracle import bits, blobs, inertia, lloyd, nearest, squared_distances, write_parquet
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import daskkm
from daskkm import KMeans
from daskkm.cli.app import run

X = blobs(3000, 3, 4)
RAW = {"features": {"fare": "log", "km": "number", "paid": "category"}, "scale": "standard"}


def trips(seed, dearer=1.0, payments=("card", "cash")):
    generator = np.random.default_rng(seed)
    km = generator.choice([1, 5, 20], 900) * generator.lognormal(0, 0.1, 900)
    fare = np.where(generator.random(900) < 0.02, np.nan, (3 + 2 * km) * dearer)
    return pd.DataFrame({"fare": fare, "km": km, "paid": generator.choice(payments, 900, p=[0.9, 0.1])})


@pytest.fixture
def january():
    return KMeans(3, **RAW, missing="impute", random_state=0).fit(trips(0)).reorder("km").rename(list("sml"))


def reloaded(model, folder):
    model.save(folder / "model.parquet")
    return daskkm.load(folder / "model.parquet")


def test_names_follow_their_clusters_and_are_saved(january, tmp_path):
    january.rename({"m": "médium", 2: None}).reorder([2, "s", 1])
    assert reloaded(january, tmp_path).cluster_names_.tolist() == ["0", "s", "médium"]
    assert pq.read_table(tmp_path / "model.parquet")["name"].to_pylist() == [None, "s", "médium"]
    assert (january.labels_ == january.predict(trips(0))).all()
    assert january.cluster_sizes_.tolist() == np.bincount(january.labels_).tolist()


def test_reorder_by_a_feature_or_by_size(tmp_path):
    model = KMeans(4, random_state=0).fit(write_parquet(tmp_path / "rows.parquet", X))
    before = model.inertia_
    assert (np.diff(model.reorder("x1", descending=True).cluster_centers_[:, 1]) < 0).all()
    assert (np.diff(model.reorder("size").cluster_sizes_) >= 0).all()
    assert (model.labels_.compute() == nearest(X, model.cluster_centers_)).all()
    assert model.inertia_ == pytest.approx(before)


@pytest.mark.parametrize(
    ("call", "argument", "message"),
    [
        ("rename", ["a", "b"], "3 clusters, but 2 names"),
        ("rename", {0: "l"}, "Two clusters would be named 'l'"),
        ("rename", {3: "x"}, "no cluster 3"),
        ("rename", {0: 7}, "must be some text"),
        ("rename", "abc", "a list of names"),
        ("reorder", [0, 1], "lacks cluster 2"),
        ("reorder", [0, 1, 2, "s"], "repeats cluster 0"),
        ("reorder", "paid", "has no order"),
        ("reorder", "tip", "no feature 'tip'"),
    ],
)
def test_a_bad_edit_changes_nothing(january, call, argument, message):
    with pytest.raises(ValueError, match=message):
        getattr(january, call)(argument)
    assert january.cluster_names_.tolist() == list("sml")


def test_a_refresh_is_lloyds_algorithm_in_the_earlier_space():
    rows = X.astype(float) * [1, 100, 0.01]
    earlier = KMeans(4, scale="standard", random_state=0).fit(rows[:1000])
    later, units = rows[1000:] * [1.3, 1, 0.8], rows[:1000].std(axis=0)
    centers, labels, _ = lloyd(later / units, earlier.cluster_centers_ / units)
    model = KMeans(4, init=earlier, tol=0).fit(later)
    np.testing.assert_allclose(model.cluster_centers_ / units, centers)
    assert (model.labels_ == labels).all()


def test_a_refresh_keeps_names_and_encodings_however_it_is_given(january, tmp_path, client):
    march = trips(1, dearer=1.05, payments=("card", "voucher"))
    march.to_parquet(tmp_path / "march.parquet")
    january.save(tmp_path / "january.parquet")
    model = clone(KMeans(3, init=january)).fit(march)
    assert model.cluster_names_.tolist() == list("sml")
    assert model.encoded_names_.tolist() == january.encoded_names_.tolist()
    assert model.n_imputed_ == march["fare"].isna().sum()
    assert (model.labels_ == january.predict(march)).all()
    assert bits(KMeans(3, init=tmp_path / "january.parquet").fit(tmp_path / "march.parquet")) == bits(model)
    assert clone(reloaded(model, tmp_path)).fit(march).cluster_names_.tolist() == list("sml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 4}, "n_clusters is 4, but the model in init has 3"),
        ({"scale": "robust"}, "scale='robust' cannot be combined with init=model"),
        ({"features": ["km"]}, "features=.* cannot be combined with init=model"),
        ({"metric": "cosine"}, "metric='cosine' cannot be combined with init=model"),
        ({"init": KMeans(3)}, "not fitted"),
    ],
)
def test_a_refresh_refuses_another_space(january, options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(**{"n_clusters": 3, "init": january} | options).fit(trips(1))


def test_a_refresh_warns_of_a_name_that_has_lost_its_meaning(january):
    with pytest.warns(ConvergenceWarning, match="no longer mean what they did: 'l'"):
        KMeans(3, init=january).fit(trips(1).query("km < 10"))


def test_the_taxi_segments_outlive_a_refresh(public_data):
    january, march = (public_data / f"wild/taxi/tlc_green_2023-0{month}.parquet" for month in (1, 3))
    features = ["trip_distance", "fare_amount", "tip_amount", "passenger_count"]
    options = {"scale": "standard", "missing": "drop", "outliers": "exclude"}
    model = KMeans(6, features=features, **options, random_state=0).fit(january)
    kept = KMeans(6, init=model).fit(march).labels_ == model.predict(march)
    assert kept.mean().compute() >= 0.95


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_each_centre_is_the_mean_of_the_rows_that_it_has_had(metric):
    weights = np.random.default_rng(0).integers(0, 4, len(X)).astype(float)
    points = X.astype(float)
    points /= np.linalg.norm(points, axis=1, keepdims=True) if metric == "cosine" else 1
    model, labels = KMeans.from_centers(X[:5], metric=metric).rename(list("abcde")), []
    for batch in np.split(np.arange(len(X)), [1, 400, 1000]):
        labels += model.predict(X[batch]).tolist()
        model.partial_fit(X[batch], sample_weight=weights[batch])
    members = np.eye(5)[labels].T * weights
    means = members @ points / members.sum(axis=1, keepdims=True)
    means /= np.linalg.norm(means, axis=1, keepdims=True) if metric == "cosine" else 1
    np.testing.assert_allclose(model.cluster_centers_, means, rtol=1e-9)
    squares = (squared_distances(points, means) * members.T).sum()
    assert model.inertia_ == pytest.approx(squares / 2 if metric == "cosine" else squares, rel=1e-9)
    assert model.cluster_sizes_.tolist() == np.bincount(labels).tolist()
    assert (model.labels_ == model.predict(X[1000:])).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_sorted_stream_gets_a_centre_for_each_group(metric):
    groups = np.random.default_rng(0).normal(10 * np.eye(6)[:, None], 0.1, (6, 200, 6))
    model = KMeans(6, metric=metric, random_state=0)
    for group in groups:
        model.partial_fit(group)
    assert model.cluster_sizes_.tolist() == [200] * 6
    assert len({model.predict(group)[0] for group in groups}) == 6
    assert model.inertia_ == pytest.approx(-model.score(np.concatenate(groups)), rel=1e-6)


def test_a_batch_gives_the_same_bits_in_any_form(tmp_path, client):
    first = KMeans(4, random_state=0).partial_fit(X[:500])
    assert bits(first) == bits(KMeans(4, random_state=0).fit(X[:500]))
    forms = X[500:], da.from_array(X[500:], 700), write_parquet(tmp_path / "batch.parquet", X[500:], 300)
    results = [bits(reloaded(first, tmp_path).partial_fit(batch)) for batch in forms]
    assert results == [bits(first.partial_fit(X[500:]))] * 3


def test_batches_are_encoded_and_fenced_as_the_first_was():
    model = KMeans(3, **RAW, missing="impute", outliers="exclude", random_state=0).partial_fit(trips(0))
    batch, before = trips(1), model.cluster_centers_
    batch.loc[:4, "km"] = 1e9
    model.partial_fit(batch)
    assert (model.n_outliers_, model.cluster_sizes_.sum()) == (5, 1795)
    assert model.n_imputed_ == batch["fare"].isna().sum() + trips(0)["fare"].isna().sum()
    assert model.partial_fit(batch[:2]).n_outliers_ == 7
    np.testing.assert_allclose(model.cluster_centers_, before, rtol=0.05, atol=0.05)


def test_a_bad_batch_leaves_the_model_as_it_was():
    model = KMeans(4, random_state=0).partial_fit(X)
    before, batch = bits(model), X[:9].copy()
    batch[7, 1] = np.nan
    with pytest.raises(ValueError, match="In row 7, column 'x1' is null"):
        model.partial_fit(batch)
    assert bits(model) == before
    assert model.set_params(missing="drop").partial_fit(batch).n_missing_ == 1
    before = bits(model)
    assert model.partial_fit(batch[7:8]).n_missing_ == 2
    with pytest.raises(ValueError, match="Every sample weight is zero"):
        model.partial_fit(X[:9], sample_weight=0)
    assert bits(model) == before


def test_labels_of_a_batch_that_was_overwritten_are_refused():
    batch = X[:100].copy()
    model = KMeans(4, random_state=0).fit(X).partial_fit(batch)
    assert len(pickle.dumps(model)) < 10_000
    batch[:] = X[100:200]
    with pytest.raises(AttributeError, match="batch has changed"):
        _ = model.labels_


def test_centres_from_elsewhere(tmp_path):
    centers = pd.DataFrame(X[:3], columns=list("abc"))
    model = reloaded(KMeans.from_centers(centers), tmp_path)
    rows = pd.DataFrame(X, columns=list("abc"))[list("cab")]
    assert (model.predict(rows) == nearest(X, X[:3])).all()
    assert -model.score(rows) == pytest.approx(inertia(X, X[:3]))
    assert model.summary()["size"].to_pylist()[:3] == [0, 0, 0]
    assert KMeans.from_centers([9, 1, 5]).breaks_.tolist() == [3, 7]
    for bad, message in ([[0, np.nan]], "null, NaN"), (centers.assign(a="x"), "must be numbers"):
        with pytest.raises(ValueError, match=message):
            KMeans.from_centers(bad)


def test_a_models_life_on_the_command_line(january, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    january.save("model.parquet")
    trips(1).to_parquet("march.parquet")
    for command in (
        "rename model.parquet 0=short l= -o model.parquet",
        "reorder model.parquet fare --descending -o model.parquet",
        "fit march.parquet --init model.parquet -o model.parquet",
        "predict model.parquet march.parquet -o labels --keep all --prefix km_",
        "partial-fit model.parquet march.parquet -o model.parquet --json",
    ):
        capsys.readouterr()
        assert run(command.split()) == 0
    assert json.loads(capsys.readouterr().out)["n_rows"] == 1800
    labels = pd.read_parquet("labels")
    pd.testing.assert_frame_equal(labels.iloc[:, :3], trips(1), check_dtype=False)
    assert labels.groupby("km_cluster")["km_cluster_name"].first().fillna("").tolist() == ["", "m", "short"]
    assert run(["fit", "march.parquet"]) == 2

    batch = "partial-fit model.parquet march.parquet -o model.parquet --missing drop"
    assert run(batch.split()) == 0
    assert daskkm.load("model.parquet").missing == january.missing != "drop"
    daskkm.HierarchicalKMeans(3, features=["fare"], missing="drop").fit(trips(1)).save("tree.parquet")
    assert run(["fit", "march.parquet", "--init", "tree.parquet", "-o", "tree.parquet"]) == 1
    assert daskkm.load("tree.parquet").depth_
