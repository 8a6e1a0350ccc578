from datetime import datetime

import numpy as np
from helpers import write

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
