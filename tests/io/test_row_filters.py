from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import rows_of, write

from daskkm.io.parquet.source import open_parquet
from daskkm.io.parquet.where import parse_where


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    times = [datetime(2024, 1, day, 12) for day in range(1, 7)]
    columns = {
        "row": np.arange(6.0),
        "x": [1.0, np.nan, None, None, 5.0, 5.0],
        "n": pa.array([1, 2, 3, None, 5, 2**63 + 1], pa.uint64()),
        "zone name": pa.array(["a", "b", "it's", None, "a", "c"]).dictionary_encode(),
        "time": pa.array(times, pa.timestamp("ns")),
        "tokyo": pa.array([t.replace(tzinfo=UTC) for t in times], pa.timestamp("ms", "+09:00")),
        "day": [t.date() for t in times],
        "price": [Decimal(i) / 10 for i in range(6)],
        "half": np.arange(6, dtype=np.float16),
        "paid": [True, False] * 3,
    }
    return write(tmp_path_factory.mktemp("filters") / "a.parquet", columns, row_group_size=2)


@pytest.mark.parametrize(
    "filters",
    [
        [("x", ">", 1)],
        [("x", "<=", 5), ("paid", "=", True)],
        [("x", "!=", 5)],
        [("x", "not in", {5.0})],
        [[("row", "<", 1)], [("row", ">=", 4), ("zone name", "in", ["a", "b"])]],
        [("day", ">", date(2024, 1, 4))],
    ],
)
def test_filters_choose_the_rows_that_pyarrow_does(path, filters):
    expected = pq.read_table(path).filter(pq.filters_to_expression(filters))["row"].to_pylist()
    assert rows_of(open_parquet(path, ["row"], filters=filters))[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("x is null", [2, 3]),
        ("x IS NOT NULL and (row < 1 or row > 4.5)", [0, 5]),
        ("row = 0 or row > 3 and paid = true", [0, 4]),
        ("`zone name` in ('it''s', \"c\")", [2, 5]),
        ("n > 4", [4, 5]),
        ("n in [2, 3]", [1, 2]),
        ("time >= 2024-01-05", [4, 5]),
        ("time < '2024-01-01 12:00:01'", [0]),
        ("tokyo = 2024-01-02T21:00", [1]),
        ("tokyo <= 2024-01-01T12:00Z", [0]),
        ("day = '2024-01-03'", [2]),
        ("price = 0.3", [3]),
        ("half <> 0 and half < 2e0", [1]),
    ],
)
def test_where(path, where, expected):
    assert rows_of(open_parquet(path, ["row"], filters=parse_where(where)))[:, 0].tolist() == expected


@pytest.mark.parametrize(
    "text", ["", "x >", "x > y", "len(x) > 1", "(x > 1", "x > 1 y", "x = 2024-13-01", "x = 'a"]
)
def test_text_that_is_no_filter_is_refused(text):
    with pytest.raises(ValueError, match=r"Cannot read the filter .* expected"):
        parse_where(text)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ([("rows", ">", 1)], "Did you mean 'row'"),
        ([("row", "~", 1)], "Unknown operator"),
        ([("row", ">")], r"\(column, operator, value\)"),
        ([("row", "in", 1)], "a list goes with"),
        ([("row", ">", "a")], "does not fit the column, which is double"),
        ([("row", ">", 99)], "no rows .* filter row > 99"),
        ([("row", "==", 0.5)], "no rows .* filter row == 0.5"),
    ],
)
def test_bad_filters(path, filters, message):
    with pytest.raises(ValueError, match=message):
        open_parquet(path, ["row"], filters=filters).chunks()


def test_ruled_out_row_groups_are_not_read(tmp_path):
    options = {"row_group_size": 1000, "write_page_checksum": True, "compression": None}
    path = write(tmp_path / "a.parquet", {"x": np.arange(2000.0)}, **options)
    data = bytearray(path.read_bytes())
    data[500] ^= 1
    path.write_bytes(data)
    dataset = open_parquet(path, filters=[("x", ">=", 1500)])
    assert dataset.n_rows is None
    assert len(rows_of(dataset)) == dataset.n_rows == 500


@pytest.mark.parametrize("row_group_size", [1, 3])
def test_a_value_means_what_a_float32_column_would_store(tmp_path, row_group_size):
    path = write(tmp_path / "a.parquet", {"x": np.float32([0, 0.1, 0.2])}, row_group_size=row_group_size)
    filters = ["x in (0.1)", "x = 0.1", "x <= 0.1", "x > 0.1"]
    assert [len(rows_of(open_parquet(path, filters=text))) for text in filters] == [1, 1, 2, 1]


@pytest.mark.parametrize(
    "filters",
    [
        "time = 1970-01-01T00:00:00.000000001",
        [("time", "==", np.datetime64(1, "ns"))],
        [("time", "in", [pd.Timestamp(1)])],
        [("span", "==", np.timedelta64(1, "ns"))],
        [("span", "==", pd.Timedelta(1))],
        "clock > 00:00 and clock < 00:00:00.000000002",
        "price = 1.000000000000000001",
        "n > 9007199254740992.5 and n < 9007199254740993.5",
        "text = 9007199254740993",
    ],
)
def test_no_digit_of_a_value_is_lost(tmp_path, filters):
    kinds = {"time": pa.timestamp("ns"), "span": pa.duration("ns"), "clock": pa.time64("ns")}
    columns = {name: pa.array(range(3), kind) for name, kind in kinds.items()} | {
        "row": np.arange(3.0),
        "price": [Decimal(f"1.{i:018}") for i in range(3)],
        "n": [2**53 + i for i in range(3)],
        "text": [str(2**53 + i) for i in range(3)],
    }
    path = write(tmp_path / "a.parquet", columns, row_group_size=1)
    assert rows_of(open_parquet(path, ["row"], filters=filters)).tolist() == [[1]]


def test_endless_parentheses_are_refused():
    with pytest.raises(ValueError, match="fewer parentheses"):
        parse_where("(" * 5000)
