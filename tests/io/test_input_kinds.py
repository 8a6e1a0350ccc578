import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from helpers import blocks_of, kept_of, rows_of, weights_of
from numpy.testing import assert_array_equal

from daskkm import KMeans
from daskkm.engine.one_pass import to_dask_array
from daskkm.io.opening import open_source

X = np.random.default_rng(0).random((100, 3))
MODEL = KMeans(3, random_state=0).fit(X)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
FRAME_KINDS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.concat_tables([pa.table(frame)[:1], pa.table(frame)[1:]]),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}
frame_kinds = pytest.mark.parametrize("kind", FRAME_KINDS.values(), ids=FRAME_KINDS)


def lazily_filtered_array():
    array = da.from_array(np.r_[X, -X], chunks=70)
    return array[array[:, 0] > 0]


def lazily_filtered_frame():
    frame = dd.from_pandas(pd.concat([-FRAME, FRAME], ignore_index=True), npartitions=5)
    return frame[frame.a > 0]


SOURCES = {
    "array": lambda: X,
    "fortran": lambda: np.asfortranarray(X),
    "objects": lambda: X.astype(object),
    "list": X.tolist,
    "empty chunks": lambda: da.from_array(X, chunks=((0, 40, 0, 60), 3)),
    "one-row chunks": lambda: da.from_array(X, chunks=(1, 3)),
    "column chunks": lambda: da.from_array(X, chunks=(30, 2)),
    "unknown chunks": lazily_filtered_array,
    "filtered frame": lazily_filtered_frame,
    **{name: lambda kind=kind: kind(FRAME) for name, kind in FRAME_KINDS.items()},
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_every_source_gives_the_same_rows(source):
    dataset = open_source(source())
    assert_array_equal(rows_of(dataset, 7), X)
    assert_array_equal(to_dask_array(dataset).compute(), X)
    assert_array_equal(MODEL.predict(dataset), MODEL.labels_)
    assert_array_equal(weights_of(open_source(dataset, weight=np.arange(100))), range(100))
    assert_array_equal(weights_of(open_source(dataset, weight=2)), [2] * 100)
    with pytest.raises(ValueError, match=r"sample_weight.shape == \(99,\)"):
        open_source(dataset, weight=np.ones(99))


def test_a_float_array_is_not_copied():
    assert np.shares_memory(blocks_of(open_source(X))[0].rows, X)


@pytest.mark.parametrize(
    ("given", "held"), [("f2", "f4"), ("i2", "f4"), ("?", "f4"), ("i4", "f8"), (">f4", "f4")]
)
def test_float32_only_where_it_keeps_every_value(given, held):
    assert open_source(np.ones((2, 2), given)).dtype == held


def test_masked_values_are_missing():
    assert_array_equal(rows_of(open_source(np.ma.masked_equal([[1, 2]], 2))), [[1, np.nan]])


@frame_kinds
def test_frames_are_matched_by_name(kind):
    frame = kind(FRAME[["c", "b", "a"]].assign(note="text"))
    dataset = open_source(frame, features=["a", "b"], weight="c", keep=["note"])
    assert (dataset.named, dataset.feature_names) == (True, ["a", "b"])
    assert_array_equal(rows_of(dataset), X[:, :2])
    assert_array_equal(weights_of(dataset), X[:, 2])
    assert kept_of(dataset)["note"].to_pylist() == ["text"] * 100
    with pytest.raises(ValueError, match="no column 'd' to take as a feature"):
        open_source(frame, features=["a", "d"])
    assert open_source(frame).schema.unlearned == ["note"]


@frame_kinds
def test_nullable_categorical_and_vector_columns(kind):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3], "Int64"),
            "c": pd.Categorical([30, 10, 30]),
            "v": pd.array([[1, 2], [3, 4], None], pd.ArrowDtype(pa.list_(pa.float32()))),
        }
    )
    dataset = open_source(kind(frame))
    assert dataset.feature_names == ["n", "c", "v[0]", "v[1]"]
    assert_array_equal(rows_of(dataset, 2), [[1, 30, 1, 2], [np.nan, 10, 3, 4], [3, 30, np.nan, np.nan]])


def test_a_pandas_column_of_arrays_and_a_kept_index():
    frame = pd.DataFrame({"v": [*X[:3], X[3, :2]]}, pd.Index(list("wxyz"), name="id"))
    dataset = open_source(frame[:3], keep="id")
    assert_array_equal(rows_of(dataset), X[:3])
    assert kept_of(dataset)["id"].to_pylist() == list("wxy")
    with pytest.raises(ValueError, match="In row 3, column 'v' has 2 values"):
        rows_of(open_source(frame), 2)


def test_a_frame_without_names_is_taken_by_position():
    dataset = open_source(pd.DataFrame(X), features=["a", "b"])
    assert (dataset.named, dataset.feature_names) == (False, ["x0", "x1", "x2"])


@pytest.mark.parametrize("as_frame", [False, True])
def test_rows_and_lazy_weights_evaluate_their_graph_once(as_frame):
    calls = []

    def load(i):
        calls.append(i)
        return FRAME[50 * i : 50 * i + 50]

    frame = dd.from_map(load, range(2), meta=FRAME[:0])
    array = frame.to_dask_array(lengths=[50, 50])
    rows, weight = (frame[["a", "b"]], frame.c * 2) if as_frame else (array[:, :2], array[:, 2] * 2)
    with dask.config.set(scheduler="sync"):
        assert_array_equal(weights_of(open_source(rows, weight=weight)), 2 * X[:, 2])
    assert sorted(calls) == [0, 1]


def test_a_bad_row_is_reported_by_position():
    rows = X.copy()
    rows[57, 1] = np.nan
    with pytest.raises(ValueError, match="In row 57, column 'x1' is null"):
        MODEL.predict(da.from_array(rows, 10)).compute()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (da.ones((3, 2, 2)), "Reshape your data"),
        (np.ones((2, 2), complex), "Complex data not supported"),
        (FRAME.astype(complex), "Complex data not supported"),
        ([["a", "b"]], "not strings"),
        (np.array([[{}]]), "argument must be a string or a real number"),
        ([[1, 2], [3]], "differ in length"),
        (scipy.sparse.eye(2) * 1j, "Complex"),
        (np.ones((0, 2)), r"0 sample\(s\)"),
        (FRAME[:0], r"0 sample\(s\)"),
        (np.ones((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        (FRAME[["a", "a"]], "two columns named 'a'"),
        (pd.DataFrame({"a": [1, "b"]}), "column 'a'"),
        (pl.LazyFrame({"a": [1]}).head(0), "no rows"),
    ],
)
def test_input_that_is_not_rows_of_numbers(source, message):
    with pytest.raises(ValueError, match=message):
        rows_of(open_source(source))
