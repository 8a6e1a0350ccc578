import json
from dataclasses import replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import daskkm
from daskkm import KMeans
from daskkm.cli.app import run

FEATURES = {
    "fare": "log",
    "km": "number",
    "toll": "number",
    "payment": "category",
    "zone": "category",
    "at": "hour",
}


def trips(n, seed):
    """With ties, a column that is mostly 0, and a long tail of rare categories."""
    rng = np.random.default_rng(seed)
    group = rng.choice(4, n, p=[0.45, 0.3, 0.15, 0.1])
    return pd.DataFrame(
        {
            "fare": rng.lognormal(1.5 + group, 0.2).round(1),
            "km": rng.lognormal(group, 0.2),
            "toll": (rng.random(n) < 0.03) * 6.55,
            "payment": pd.Categorical.from_codes(1 * (rng.random(n) < 0.3), ["card", "cash"]),
            "zone": rng.zipf(2.5, n),
            "at": pd.to_datetime(rng.normal(15 * 3600, 3 * 3600, n).astype(int), unit="s"),
        }
    )


def fitted(rows=None, **options):
    rows = trips(10_000, 0) if rows is None else rows
    options = {"scale": "standard", "feature_weights": {"fare": 4, "toll": 0.1}} | options
    return KMeans(4, features=FEATURES, random_state=0, **options).fit(rows)


@pytest.fixture(
    scope="module", params=[{}, {"outliers": "exclude", "missing": "impute"}], ids=["plain", "fenced"]
)
def model(request):
    return fitted(**request.param)


def test_fresh_samples_are_quiet(model):
    sizes = np.geomspace(500, 50_000, 12).astype(int)
    assert [note for seed, n in enumerate(sizes, 1) for note in model.drift(trips(n, seed)).notes] == []


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("fare", lambda f: f.fare * 100, "times as large. Has its unit changed?"),
        ("km", lambda f: f.km * 1000, "Has its unit changed?"),
        ("km", lambda f: f.km / 1000, "times as small"),
        ("toll", lambda f: f.toll * 100, "'toll'"),
        ("km", lambda f: np.nan, "is null, NaN or infinite in 100.0% of the rows, against none"),
        ("km", lambda f: None, "is null"),
        ("km", lambda f: f.km.where(f.index % 10 > 0), "is null, NaN or infinite in 10.0%"),
        ("payment", lambda f: None, "is null in 100.0%"),
        ("payment", lambda f: np.where(f.index % 50, f.payment, "app"), "unseen values in 2.0% of the rows"),
        ("payment", lambda f: "cash", "is 'cash' in 100.0% of the rows, against 30"),
        ("at", lambda f: f["at"] + pd.Timedelta("5h"), "It centres on"),
    ],
)
def test_names_the_column_that_changed(model, column, change, words):
    drift = model.drift(trips(500, 1).assign(**{column: change}))
    assert drift.drifted and drift.columns[0] == column
    assert drift.notes[0].startswith(f"'{column}'") and words in drift.notes[0]


@pytest.mark.parametrize("n_rows", [500, 20_000])
def test_names_a_cluster_that_vanished(n_rows):
    model, rows = fitted().rename({3: "airport"}), trips(n_rows, 1)
    drift = model.drift(rows[model.predict(rows) != 3])
    assert any(note.startswith("airport (cluster 3) has vanished") for note in drift.notes)
    last = drift.table.to_pylist()[3]
    assert (last["name"], last["share_now"], last["distance_now"], last["drifted"]) == (
        "airport",
        0,
        None,
        True,
    )


def test_figures_match_a_recomputation():
    model, rows = fitted(missing="drop", outliers="exclude"), trips(2000, 1).astype({"payment": object})
    rows.loc[:19, "km"], rows.loc[20:29, "fare"], rows.loc[30:69, "payment"] = np.nan, 1e30, "app"
    drift, inside = model.drift(rows), rows[30:]
    groups = pd.Series(model.transform(inside).min(axis=1) ** 2).groupby(model.predict(inside))
    assert_allclose(drift.table["share_now"], groups.size() / len(inside))
    assert_allclose(drift.table["distance_now"], groups.mean() ** 0.5)
    assert drift.table["distance_then"] == model.summary()["spread"]
    assert_allclose([drift.missing, drift.outliers, drift.unseen], [[0, 0.01], [0, 0.005], [0, 40 / 1970]])
    assert drift.columns == ["km", "fare", "payment"] and drift.notes[2].endswith(": 'app'.")


def test_same_from_any_chunks_on_workers_and_after_loading(model, tmp_path, client):
    rows = trips(3000, 1).eval("km = km * 50")
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=250)
    model.save(tmp_path / "model.parquet")
    expected, loaded = model.drift(rows), daskkm.load(tmp_path / "model.parquet")
    for data in (tmp_path / "rows.parquet", dd.from_pandas(rows.sort_values("fare"), 7, sort=False)):
        found = loaded.drift(data)
        assert found.table.equals(expected.table) and found.notes == expected.notes != []


def test_quantiles_notice_what_the_mean_cannot():
    rng = np.random.default_rng(0)
    model, rows = KMeans(1).fit(rng.normal(size=(5000, 2))), rng.normal(size=(5000, 2)) * [1, 0.1]
    assert model.drift(rows).columns == ["x1"]
    model._fitted = replace(model._fitted, baseline=None)
    assert not model.drift(rows).drifted


def test_a_model_of_format_one_compares_means_gaps_and_shares():
    model = daskkm.load(Path(__file__).parents[1] / "stored" / "model.parquet")
    centers = np.repeat(model.cluster_centers_, model.cluster_sizes_, axis=0)
    assert not model.drift(centers).drifted
    for change in (100, np.nan):
        rows = centers.copy()
        rows[:, 0] *= change
        assert model.drift(rows).notes[0].startswith(f"'{model.feature_names_in_[0]}'")


def test_embeddings_drift_as_one_column_and_dead_dimensions_never():
    def texts(seed, shift=0.0):
        rng = np.random.default_rng(seed)
        vectors = rng.normal(np.eye(40)[rng.integers(5, size=1500)] * 4 + shift).astype(np.float32)
        vectors[:, -1] = rng.normal(3e-33, 1e-33, 1500)  # as real models have
        return pd.DataFrame({"v": list(vectors)})

    model = KMeans(5, metric="cosine", random_state=0).fit(texts(0))
    assert not model.drift(texts(1)).drifted
    assert model.drift(texts(1, shift=1)).notes[0].startswith("'v' has shifted in 3")
    assert "zero" in model.drift(texts(1).assign(v=lambda f: f.v * (f.index % 2))).notes[0]


def test_weights_and_another_float_type_are_not_drift():
    def rows(seed, dtype):
        return (np.random.default_rng(seed).integers(1, 5, (4000, 2)) / 10).astype(dtype)

    first = rows(0, np.float32)
    assert not KMeans(3, random_state=0).fit(first).drift(rows(1, float)).drifted
    assert (
        not KMeans(3, random_state=0).fit(first, sample_weight=first[:, 0] ** 3).drift(rows(1, float)).drifted
    )


def test_centres_alone_have_nothing_to_drift_from():
    model = KMeans.from_centers(np.eye(2))
    assert model.summary(np.eye(2))["size"].to_pylist() == [1, 1, 2]
    with pytest.raises(ValueError, match="no fitted rows"):
        model.drift(np.eye(2))


def test_describe_fails_on_drift_only_when_asked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fitted().rename({0: "[bold]short"}).save("model.parquet")
    trips(1000, 1).to_parquet("same.parquet")
    trips(1000, 1).assign(km=np.nan).to_parquet("null.parquet")

    assert run(["describe", "model.parquet", "same.parquet", "--fail-on-drift", "--columns", "km"]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("No drift", "[bold]short", "median"))
    assert run(["describe", "model.parquet", "null.parquet"]) == 0
    assert "'km' is null" in capsys.readouterr().out
    assert run(["describe", "model.parquet", "null.parquet", "--json", "--fail-on-drift"]) == 3
    facts = json.loads(capsys.readouterr().out)
    assert (facts["n_missing"], facts["drift"]["columns"], facts["drift"]["missing"]["now"]) == (
        1000,
        ["km"],
        1,
    )
    assert run(["describe", "model.parquet", "same.parquet", "--json", "--columns", "toll=category"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["all"]["toll"].startswith("0 (9") and len(facts["clusters"]) == 4
