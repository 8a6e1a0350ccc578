import json
from uuid import uuid4

import fsspec
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from helpers import rows_of, write

from daskkm import read_parquet


def test_a_part_of_a_delta_table_is_refused_but_its_current_files_are_read(tmp_path):
    table = tmp_path / "lake" / "table"
    write_deltalake(table, pa.table({"x": [100.0] * 3, "k": [1] * 3}), partition_by="k")
    write_deltalake(table, pa.table({"x": [1.0, 2, 3], "k": [1, 1, 2]}), partition_by="k", mode="overwrite")
    (tmp_path / "link").symlink_to(table / "k=1")
    by_the_shell = [sorted(table.glob("*")), sorted(table.glob("*/*.parquet"))]
    globs = [
        table / "*" / "*.parquet",
        tmp_path / "lake" / "**" / "*.parquet",
        tmp_path / "l*e" / "*" / "k=1",
    ]
    for path in [table / "k=1", table.parent, tmp_path / "link", *globs, *by_the_shell]:
        with pytest.raises(ValueError, match=r"table is a table in the Delta Lake format.*own folder"):
            read_parquet(path)
    assert sorted(rows_of(read_parquet(DeltaTable(table).file_uris()))[:, 0]) == [1, 2, 3]


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(
    ("name", "data", "log"),
    [
        ("Iceberg", "data/a.parquet", "metadata/00001-5f.metadata.json"),
        ("Hudi", "2024/a.parquet", ".hoodie/hoodie.properties"),
        ("Paimon", "bucket-0/a.parquet", "snapshot/snapshot-1"),
        ("Spark Structured Streaming", "k=1/a.parquet", "_spark_metadata/0"),
        ("Hive ACID", "delta_0000001_0000001_0000/a.parquet", "_orc_acid_version"),
        ("DuckLake", f"t/ducklake-{'0' * 36}.parquet", "notes"),
        ("Databricks", "t/a.parquet", "t/_committed_2"),
        ("Databricks", "t/part-0-tid-2-a.parquet", "t/_started_2"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, name, data, log, remote):
    root = f"memory://{uuid4().hex}" if remote else f"{tmp_path}/lake"
    content = write(tmp_path / "a.parquet", {"x": [1.0]}).read_bytes()
    for path, stored in {data: content, log: json.dumps({"removed": ["a.parquet"]}).encode()}.items():
        with fsspec.open(f"{root}/table/{path}", "wb") as file:
            file.write(stored)
    for path in ("", "/table", f"/table/{data.partition('/')[0]}", "/*/*/*.parquet"):
        with pytest.raises(ValueError, match=f"{name} format.*list of its current files"):
            read_parquet(root + path)
    assert read_parquet([f"{root}/table/{data}"]).n_rows == 1


def test_folders_that_only_look_like_tables_are_read(tmp_path):
    for folder in ("data", "metadata", "snapshot", "base_2024"):
        write(tmp_path / folder / "part-0-tid-1-a.parquet", {"x": [1.0]})
    (tmp_path / "data" / "_started_1").touch()
    (tmp_path / "data" / "_committed_1").write_text('{"added": ["part-0-tid-1-a.parquet"], "removed": []}')
    (tmp_path / "other" / "_delta_log").mkdir(parents=True)
    assert read_parquet(tmp_path).n_rows == 4
