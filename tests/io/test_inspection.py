from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from helpers import write

from daskkm import KMeans
from daskkm.io.parquet.inspection import ColumnInfo, inspect


def test_types_nulls_and_ranges(tmp_path):
    noon = datetime(2024, 1, 1, 12)
    first = {"n": [3, None], "x": [np.nan, 2.0], "v": [[1.0, None], [0.0, 9.0]], "t": [noon, None]}
    write(tmp_path / "k=1" / "a.parquet", first)
    write(tmp_path / "k=2" / "a.parquet", {"n": [0.5], "x": [-1.0], "v": [[2.0, 2.0]], "s": ["<b>"]})
    found = inspect(tmp_path)
    assert (len(found.files), found.n_rows, found.n_row_groups) == (2, 3, 2)
    assert found.columns == [
        ColumnInfo("n", "int64, double", "number", 1, 0.5, 3, None),
        ColumnInfo("x", "double", "number", 1, -1.0, 2.0, None),
        ColumnInfo("v", "list<element: double>", "vector", 1, 0.0, 9.0, 2),
        ColumnInfo("t", "timestamp[us]", "other", 2, noon, noon, None),
        ColumnInfo("s", "string", "other", 2, "<b>", "<b>", None),
        ColumnInfo("k", "int64", "hive key", 0, 1, 2, None),
    ]
    assert found.default_columns is None
    assert "--columns n,x,v" in found.refusal


def test_the_default_selection(tmp_path):
    found = inspect(write(tmp_path / "a.parquet", {"a": [1.0], "b": [2.0]}))
    assert (found.default_columns, found.refusal) == (["a", "b"], None)


@pytest.mark.parametrize("others", [{}, {"trip_id": [1, 2]}])
def test_columns_without_values_are_not_proposed(tmp_path, others):
    empty = {"fee": pa.nulls(2, pa.float64()), "tax": [np.nan, None]}
    write(
        tmp_path / "1.parquet", {"fare": [1.0, 2.0], "tip": empty["fee"], "new": [1.0, 2.0]} | empty | others
    )
    write(tmp_path / "2.parquet", {"fare": [1.0, 2.0], "tip": [None, 1.0]} | empty | others)
    refusal = inspect(tmp_path).refusal
    assert "'new', 'fee', 'tax'" in refusal and refusal.endswith("--columns fare,tip")
    if others:
        with pytest.raises(ValueError) as caught:
            KMeans(1).fit(tmp_path)
        assert str(caught.value) == refusal


def test_fields_of_structs_and_empty_vectors(tmp_path):
    found = inspect(
        write(tmp_path / "a.parquet", {"pos": [{"x": 1}, None, {"x": 3}], "v": [[], [1.0], [2.0]]})
    )
    assert found.columns == [
        ColumnInfo("pos.x", "int64", "number", 1, 1, 3, None),
        ColumnInfo("v", "list<element: double>", "vector", 1, 1.0, 2.0, 1),
    ]
