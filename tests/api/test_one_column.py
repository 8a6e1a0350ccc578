"""Breaks, and series and 1-D arrays as input."""

import json

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import bits, blobs, write_parquet
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import daskkm
from daskkm import KMeans
from daskkm.cli.app import run

VALUES = np.array([30.0, 1, 11, 3, 9, 2, 10, 2, 30])
COLUMN = VALUES[:, None]
BREAKS = [6, 20]

COLUMNS = {
    "pandas": pd.Series,
    "Polars": pl.Series,
    "Dask series": lambda values: dd.from_pandas(pd.Series(values), 2),
    "Arrow": pa.array,
    "chunked Arrow": lambda values: pa.chunked_array([values[:4], values[4:]]),
}
ONE_FEATURE = COLUMNS | {"Dask array": lambda values: da.from_array(values, 4)}


def fit(X, **options):
    return KMeans(3, random_state=0, **options).fit(X)


@pytest.mark.parametrize("scale", [None, "standard"])
def test_breaks_are_in_original_units_and_are_saved(scale, tmp_path):
    model = fit(COLUMN, scale=scale)
    model.save(tmp_path / "model.parquet")
    assert model.breaks_.tolist() == daskkm.load(tmp_path / "model.parquet").breaks_.tolist() == BREAKS


def test_breaks_divide_the_labels():
    values = np.random.default_rng(0).lognormal(size=500)
    model = KMeans(9).fit(values[:, None])
    ascending = model.cluster_centers_[:, 0].argsort()
    assert np.array_equal(ascending[np.digitize(values, model.breaks_)], model.labels_)


def test_empty_clusters_add_no_break():
    with pytest.warns(ConvergenceWarning):
        assert KMeans(4).fit([[1], [1], [5], [5]]).breaks_.tolist() == [3]
    assert KMeans(1).fit(COLUMN).breaks_.shape == (0,)


def test_a_model_without_breaks_says_why():
    with pytest.raises(AttributeError, match="has 2 features"):
        _ = fit(blobs(20, 2, 3)).breaks_
    with pytest.raises(AttributeError, match="a function as its metric"):
        _ = fit(COLUMN, metric=lambda rows, centers: abs(rows - centers.T)).breaks_
    with pytest.raises(NotFittedError):
        _ = KMeans().breaks_


def test_the_command_line_shows_breaks(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["fit", str(write_parquet(tmp_path / "rows.parquet", COLUMN)), "-k", "3"]
    assert run(command) == 0
    assert "Breaks: 6.0 | 20.0" in capsys.readouterr().out
    assert run([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["breaks"] == BREAKS


@pytest.mark.parametrize("kind", ONE_FEATURE)
def test_a_series_is_one_feature(kind):
    expected, column = fit(COLUMN), ONE_FEATURE[kind](VALUES)
    model = fit(column)
    assert bits(model) == bits(expected)
    assert np.array_equal(np.asarray(model.labels_), expected.labels_)
    assert not hasattr(model, "feature_names_in_")
    assert np.array_equal(np.asarray(fit(pd.DataFrame({"age": VALUES})).predict(column)), expected.labels_)


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_series_of_vectors_is_rows(kind):
    rows = blobs(20, 4, 3, dtype=np.float64)
    with dask.config.set({"dataframe.convert-string": False}):  # Dask would turn the lists into text.
        model = fit(COLUMNS[kind](rows.tolist()))
        assert bits(model) == bits(fit(rows))
        assert np.array_equal(model.labels_, model.predict(rows))


def test_a_named_series_is_matched_by_name():
    model = fit(pd.Series(VALUES, name="age"))
    assert model.feature_names_in_.tolist() == ["age"]
    assert np.array_equal(model.predict(pl.DataFrame({"size": -VALUES, "age": VALUES})), model.labels_)
    with pytest.raises(ValueError, match="age"):
        model.predict(pd.Series(VALUES, name="size"))


def test_a_dask_series_gets_labels_on_its_index():
    series = pd.Series(VALUES, index=np.arange(9) * 10, name="age")
    lazy = dd.from_pandas(series, 3)
    labels = fit(lazy).predict(lazy[lazy > 1]).compute()
    assert labels.to_dict() == pd.Series(fit(series).labels_, series.index)[series > 1].to_dict()


def test_a_flat_array_needs_a_fitted_model_of_one_feature():
    model = fit(COLUMN)
    for flat in VALUES, VALUES.tolist():
        assert np.array_equal(model.predict(flat), model.labels_)
        assert np.array_equal(model.transform(flat), model.transform(COLUMN))
        assert model.score(flat) == pytest.approx(-model.inertia_)
        for refuses in fit, fit(blobs(20, 9, 3)).predict:
            with pytest.raises(ValueError, match="Reshape your data"):
                refuses(flat)
