import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import rows_of
from numpy.testing import assert_array_equal

from daskkm.io.columns.structs import has_fields
from daskkm.io.parquet.inspection import inspect
from daskkm.io.parquet.source import open_parquet


def as_floats(value, width):
    """One cell as pyarrow reads it."""
    if isinstance(value, dict) and value["type"] == 0:
        stored = dict(zip(value["indices"], value["values"], strict=True))
        value = [stored.get(i, 0) for i in range(value["size"])]
    elif isinstance(value, dict):
        value = value["values"]
    cells = value if isinstance(value, list) else [value] * width
    return [np.nan if cell is None else float(cell) for cell in cells]


def test_every_file_gives_the_values_of_pyarrow_or_names_the_cause(public_data):
    compared = 0
    for path in sorted(public_data.rglob("*.parquet")):
        if "corrupt" in path.name:
            with pytest.raises(OSError, match=f"{path.name}.*checksum"):
                rows_of(open_parquet(path, "all"))
            continue
        table, found = pq.read_table(path, partitioning=None), inspect(path)
        assert found.n_rows == len(table)
        while any(map(has_fields, table.schema.types)):
            table = table.flatten()
        for column in found.columns:
            dataset = open_parquet(path, [column.name])
            if column.role == "number" or column.width:
                if len(table):
                    expected = [
                        as_floats(value, column.width or 1) for value in table[column.name].to_pylist()
                    ]
                    assert_array_equal(rows_of(dataset, 2**16), expected, err_msg=f"{column.name} in {path}")
                    compared += 1
            elif column.role != "index" and column.type != "null":
                with pytest.raises(ValueError, match=f"'{column.name}'|no rows"):
                    rows_of(dataset)
    assert compared > 200


def test_folders_written_by_other_tools(public_data):
    taxi = open_parquet(public_data / "wild/taxi", ["passenger_count", "fare_amount"])
    assert len(rows_of(taxi, 2**16)) == sum(pq.read_metadata(file).num_rows for file in taxi.files)
    assert rows_of(open_parquet(public_data / "wild/spark_vector_clustering")).shape[1] == 3
    hive = open_parquet(public_data / "made/spark_hive_null_key")
    assert rows_of(hive).tolist() == [[0, 0], [2, 0], [10, 10], [12, 10]]
