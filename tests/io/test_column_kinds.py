"""Columns that are implied, nested, hidden or of an unusual type."""

import base64
from collections import deque
from datetime import datetime

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import kept_of, rows_of, weights_of, write
from numpy.testing import assert_array_equal
from pyarrow.parquet import encryption

from daskkm import KMeans, read_parquet
from daskkm.io.frames import as_frame
from daskkm.io.opening import open_source
from daskkm.io.parquet.inspection import inspect

NAN = np.nan
FRAMES = {"arrow": pa.table, "pandas": pd.DataFrame, "polars": pl.DataFrame}


@pytest.fixture(params=[*FRAMES, "parquet"])
def stored(request, tmp_path):
    return FRAMES.get(request.param, lambda columns: write(tmp_path / "a.parquet", columns))


def kept(path, name, filters=None):
    return kept_of(open_source(read_parquet(path, ["x"], filters=filters), keep=[name]))[name]


def test_a_range_index_that_was_split_gives_no_wrong_ids(tmp_path):
    frame = pd.DataFrame({"x": np.arange(12.0), "k": [0, 1] * 6}, pd.RangeIndex(1000, 1012, name="trip_id"))
    pq.write_to_dataset(pa.Table.from_pandas(frame), tmp_path / "lost", partition_cols=["k"])
    assert len(rows_of(read_parquet(tmp_path / "lost"))) == inspect(tmp_path / "lost").n_rows == 12
    for name, filters in [("trip_id", None), ("k", "trip_id > 1005")]:
        with pytest.raises(ValueError, match=r"'trip_id' .* RangeIndex.*index=True"):
            kept(tmp_path / "lost", name, filters)
    frame.to_parquet(tmp_path / "whole", partition_cols=["k"], index=True)
    assert kept(tmp_path / "whole", "trip_id").to_pylist() == [*range(1000, 1012, 2), *range(1001, 1012, 2)]


def test_a_stored_column_wins_over_the_folder(tmp_path):
    write(tmp_path / "city=Boston" / "a.parquet", {"x": [0.0]})
    write(tmp_path / "city=New+York" / "a.parquet", {"x": [1.0], "city": ["New York"]})
    write(tmp_path / "stored.parquet", {"x": [2.0], "city": ["Oslo"]})
    write(tmp_path / "without.parquet", {"x": [3.0]})
    assert kept(tmp_path, "city").to_pylist() == ["Boston", "New York", "Oslo", None]
    for x, where in enumerate(["city = 'Boston'", "city = 'New York'", "city = 'Oslo'", "city is null"]):
        assert kept(tmp_path, "x", where).to_pylist() == [x]


def test_keys_that_are_times_compare_by_value_and_take_the_stored_type(tmp_path):
    moments = [datetime(2024, 1, 1, hour) for hour in (7, 8, 9)]
    pq.write_to_dataset(pa.table({"x": [0.0, 1, 2], "ts": moments}), tmp_path, partition_cols=["ts"])
    for where in ("ts <= 2024-01-01T08:00", "ts <= '2024-01-01T08:00'"):
        assert kept(tmp_path, "x", where).to_pylist() == [0, 1]
    write(tmp_path / "z.parquet", {"x": [3.0], "ts": moments[:1]})
    assert kept(tmp_path, "ts").to_pylist() == [*moments, moments[0]]


def test_keys_that_are_numbers_are_ordered_by_value(tmp_path):
    pq.write_to_dataset(pa.table({"x": [0.0, 1], "price": [2.5, 10]}), tmp_path, partition_cols=["price"])
    for where in ("price < 3", "price < '3'", "price = 2.50"):
        assert kept(tmp_path, "x", where).to_pylist() == [0]


def test_files_that_keys_rule_out_need_not_be_readable(tmp_path):
    write(tmp_path / "k=1" / "a.parquet", {"x": [1.0]})
    write(tmp_path / "k=2" / "a.parquet", {"x": [2.0]}).write_bytes(b"PAR1 and no more")
    assert kept(tmp_path, "x", "k = 1").to_pylist() == [1]


def test_int96_times_keep_their_years_and_their_nanoseconds(tmp_path):
    ends, starts = [datetime(1, 1, 1), datetime(2024, 1, 1), datetime(9999, 12, 31)], [1, 2, None]
    columns = {"x": [0.0, 1, 2], "end": ends, "start": pa.array(starts, pa.timestamp("ns"))}
    path = write(tmp_path / "a.parquet", columns, use_deprecated_int96_timestamps=True, row_group_size=1)
    assert kept(path, "end").to_pylist() == ends
    assert kept(path, "end", "end > 2025-01-01").to_pylist() == ends[2:]
    assert kept(path, "start").cast(pa.int64()).to_pylist() == starts
    assert inspect(path).columns[1].max == ends[2]
    write(tmp_path / "b.parquet", {"x": [3.0], "start": ends[2:]})
    assert kept(tmp_path, "start")[-1].as_py() == ends[2]


def test_the_columns_beside_an_encrypted_one_are_read(tmp_path):
    class Keys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return base64.b64encode(key)

    settings = encryption.EncryptionConfiguration("f", column_keys={"c": ["pay"]}, plaintext_footer=True)
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    x = np.arange(200_000.0)
    path = write(tmp_path / "a.parquet", {"pay": x, "x": x}, encryption_properties=properties)
    assert KMeans(1).fit(read_parquet(path, ["x"], filters="x < 3")).cluster_centers_ == [[1]]
    assert [column.role for column in inspect(path).columns] == ["unreadable", "number"]
    for columns, filters in [(None, None), (["pay"], None), (["x"], "pay > 0")]:
        with pytest.raises(ValueError, match=r"'pay' .* is encrypted"):
            KMeans(1).fit(read_parquet(path, columns, filters=filters))


def test_fields_of_structs_are_columns(stored):
    positions = [{"x": 1.0, "far": {"v": [2.0, 3.0]}, "w": 4.0}, None]
    data = stored({"pos": positions})
    assert open_source(data, weight="pos.w", features=["pos.x"]).feature_names == ["pos.x"]
    source = open_source(data, features=["pos.far.v", "pos.x"], weight="pos.w", keep=["pos.x", "pos"])
    assert_array_equal(rows_of(source), [[2, 3, 1], [NAN] * 3])
    assert_array_equal(weights_of(source), [4, NAN])
    assert kept_of(source).to_pydict() == {"pos.x": [1, None], "pos": positions}
    with pytest.raises(ValueError, match=r"Did you mean 'pos\.x'"):
        open_source(data, features=["pos.xx"])
    plain = stored({"pos": [{"x": 1.0, "y": 2.0, "w": 3.0}]})
    assert open_source(plain, weight="pos.w").feature_names == ["pos.x", "pos.y"]


def test_fields_are_filtered_and_a_column_of_their_name_wins(tmp_path):
    columns = {"pos": [{"x": x, "y": -x} for x in (1, 2, 3)] + [None], "pos.y": [5, 6, 7, 8]}
    path = write(tmp_path / "a.parquet", columns, row_group_size=1)
    assert rows_of(read_parquet(path, ["pos.x"], filters="pos.x > 1 and pos.y > 6")).tolist() == [[3]]
    assert rows_of(read_parquet(path, ["pos.y"], filters="pos.x is null")).tolist() == [[8]]


def test_an_empty_vector_is_missing(stored):
    data = stored({"v": [[], [1.0, 2.0], [], [3.0, 4.0]]})
    assert_array_equal(rows_of(open_source(data), 1), [[NAN, NAN], [1, 2], [NAN, NAN], [3, 4]])
    assert KMeans(1, missing="drop").fit(data).cluster_centers_.tolist() == [[2, 3]]


def test_an_empty_row_in_a_list_is_missing():
    assert_array_equal(rows_of(open_source([[1, 2], [], None])), [[1, 2], [NAN, NAN], [NAN, NAN]])


@pytest.mark.parametrize("dtype", [">f4", ">i8", ml_dtypes.bfloat16, np.longdouble])
def test_numbers_that_arrow_does_not_know(dtype):
    rows = np.array([[1, 2], [3, 4]]).astype(dtype)
    for data in (rows, pd.DataFrame({"a": rows[:, 0], "b": rows[:, 1]}), pd.DataFrame({"v": list(rows)})):
        assert rows_of(open_source(data, weight=rows[:, 0])).tolist() == [[1, 2], [3, 4]]
    cells = pd.DataFrame({"v": [rows[0], np.array([]), None]})
    assert_array_equal(rows_of(open_source(cells)), [[1, 2], [NAN, NAN], [NAN, NAN]])


def test_masked_values_are_missing_wherever_they_are():
    class Readings(np.ma.MaskedArray):
        pass

    class Variable:
        def __array__(self, dtype=None, copy=None):
            return rows

    rows = np.ma.masked_equal([[1, -9999], [3, 4]], -9999).view(Readings)
    for data in (
        rows,
        list(rows),
        deque(rows),
        Variable(),
        pd.DataFrame({"v": pd.Series(list(rows), dtype=object)}),
    ):
        assert_array_equal(rows_of(open_source(data)), [[1, NAN], [3, 4]])
    assert_array_equal(weights_of(open_source(np.ones((2, 1)), weight=rows[0])), [1, NAN])
    cells = pd.DataFrame({"x": np.fromiter(rows[0], object)})
    assert_array_equal(rows_of(open_source(cells)), [[1], [NAN]])


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_an_id_in_a_frame_is_refused(frame):
    for name in ("id", "userID", "row_index", "__index_level_0__"):
        data = frame({name: [1, 2], "embedding": [[1.0], [2.0]]})
        with pytest.raises(ValueError, match=f"named like one: '{name}'.*embedding"):
            open_source(data)
        assert open_source(data, features=["embedding"], keep=[name]).n_features == 1
    assert open_source(frame({"grid": [1], "id_count": [2], "heat_index": [0.5]})).n_features == 3


def test_a_series_becomes_a_frame():
    vectors = [[1.0, 2.0], [3.0, 4.0]]
    unnamed = [pd.Series(vectors), pl.Series(vectors), pa.array(vectors), pa.chunked_array([vectors])]
    for column in [*unnamed, pd.Series(vectors, name="v"), pl.Series("v", vectors)]:
        source = open_source(as_frame(column))
        assert rows_of(source).tolist() == vectors
        assert source.feature_names == (["v[0]", "v[1]"] if getattr(column, "name", "") else ["x0", "x1"])
