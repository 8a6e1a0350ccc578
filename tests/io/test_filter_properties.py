"""Filters choose the rows that plain Python does, however the rows are laid out in files."""

import operator
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from random import Random
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pytest
from helpers import rows_of, write

from daskkm import read_parquet

NAN, INF = float("nan"), float("inf")
NOON, TOKYO = datetime(2024, 1, 1, 12), timezone(timedelta(hours=9))
FLOATS = [-INF, -1.5, -0.0, 0.0, 0.1, 0.2, 3.0, INF, NAN]
MOMENTS = [NOON + timedelta(hours=hours) for hours in (-36, -4, 0, 12)]
BETWEEN = [NOON + timedelta(microseconds=1), datetime(1, 1, 2), datetime(9999, 12, 30)]

# The types that files may give a column, its values, and other values to compare it with.
COLUMNS = {
    "float": ([pa.float16(), pa.float32(), pa.float64()], FLOATS, [1, 0.15, 1e39, -1e39, 1e-60, 10**30]),
    "small": ([pa.int8(), pa.int64(), pa.float32()], [-128, -1, 0, 2, 127], [1.5, -0.5, 2.0, 300, INF, NAN]),
    "large": ([pa.int64()], [-(2**63), 2**53, 2**53 + 1, 2**63 - 1], [2.0**53, 2.0**63, 2**64, 0.5]),
    "unsigned": ([pa.uint64()], [0, 2**31, 2**63 + 1, 2**64 - 1], [-1, 2**63, 2**64, 2.0**63]),
    "decimal": (
        [pa.decimal128(5, 2), pa.decimal128(38, 18)],
        [Decimal(text) for text in ("-1.25", "0.00", "0.10", "999.99")],
        [0, 1000, 10**40, Decimal("0.105"), Decimal("-1.251")],
    ),
    "flag": ([pa.bool_()], [False, True], []),
    "text": ([pa.string(), pa.large_string()], ["New York", "a/b", "z", "é"], ["", "a", "zz"]),
    "moment": ([pa.timestamp(unit) for unit in ("s", "ms", "us", "ns")], MOMENTS, BETWEEN),
    "instant": (
        [pa.timestamp("s", "Asia/Tokyo"), pa.timestamp("ns", "UTC")],
        [moment.replace(tzinfo=TOKYO) for moment in MOMENTS],
        [moment.replace(tzinfo=UTC) for moment in MOMENTS + BETWEEN],
    ),
    "day": ([pa.date32(), pa.date64()], [date(1969, 12, 31), date(2024, 1, 1), date.max], [date(2024, 1, 2)]),
    "clock": ([pa.time32("s"), pa.time64("ns")], [time(0), time(8), time(23, 59)], [time(8, 0, 0, 1)]),
    "span": ([pa.duration("s"), pa.duration("ns")], [timedelta(-1), timedelta(0, 5)], [timedelta(0, 5, 1)]),
}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def passes(cell, relation, value):
    if relation.startswith("is"):
        return (cell is None) == (relation == "is")
    if relation.endswith("in"):
        return any(cell == one or (cell != cell and one != one) for one in value) == (relation == "in")
    return cell is not None and getattr(operator, COMPARISONS[relation])(cell, value)


def random_condition(random, values):
    relation = random.choice([*COMPARISONS, "in", "not in", "is", "is not"])
    if relation.endswith("in"):
        return "c", relation, random.sample([*values, None], random.randrange(4))
    return "c", relation, None if relation.startswith("is") else random.choice(values)


def write_somehow(random, folder, cells, kinds, hive):
    rows = sorted(range(len(cells)), key=lambda row: str(cells[row]) if random.random() < 0.9 else "")
    if hive:
        parts = [[row for row in rows if repr(cells[row]) == key] for key in dict.fromkeys(map(repr, cells))]
    else:
        parts = [rows[:7], rows[7:]]
    for number, part in enumerate(parts):
        kind, values = random.choice(kinds), [cells[row] for row in part]
        column = pa.array(values).cast(kind) if pa.types.is_floating(kind) else pa.array(values, kind)
        columns = {"row": np.array(part, float)}
        if not hive or random.random() < 0.3:
            columns["c"] = column.dictionary_encode() if kind == pa.string() else column
        key = "__HIVE_DEFAULT_PARTITION__" if values[0] is None else quote(str(values[0]), safe="")
        path = folder / (f"c={key}" if hive else "") / f"{number}.parquet"
        write(path, columns, row_group_size=random.choice([1, 3, 99]), write_statistics=random.random() < 0.8)


def chosen(folder, filters):
    try:
        return sorted(rows_of(read_parquet(folder, ["row"], filters=filters))[:, 0])
    except ValueError as error:
        assert "no rows" in str(error)
        return []


@pytest.mark.parametrize("name", COLUMNS)
def test_any_layout_gives_the_rows_of_a_naive_evaluation(tmp_path, name, seed=0):
    random, (kinds, values, others) = Random(f"{name} {seed}"), COLUMNS[name]
    cells = [*values, None, *random.choices(values, k=8)]
    layouts = [False, False] if name == "span" else [False, False, True]  # Durations have no spelling.
    for number, hive in enumerate(layouts):
        write_somehow(random, tmp_path / str(number), cells, kinds, hive)
    for _ in range(14):
        clauses = [
            [random_condition(random, values + others) for _ in range(random.choice([1, 1, 2]))]
            for _ in range(random.choice([1, 1, 2]))
        ]
        expected = [
            row
            for row, cell in enumerate(cells)
            if any(all(passes(cell, *condition[1:]) for condition in clause) for clause in clauses)
        ]
        for number in range(len(layouts)):
            assert chosen(tmp_path / str(number), clauses) == expected, (clauses, number)
