import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import uuid4

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from helpers import kept_of, rows_of, write

from daskkm import KMeans, read_parquet
from daskkm.apply.inspection import inspect
from daskkm.io.opening import open_source

pytestmark = pytest.mark.filterwarnings("ignore:The pyarrow engine")

KEYS = {
    "text": ["a b/%é", "01", None],
    "day": [date(2024, 1, 31), None, date(1999, 1, 1)],
    "time": [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (1, 2, 3)],
    "flag": [True, False, True],
    "small": pa.array([1, -2, 3], pa.int16()),
    "price": [Decimal("1.50"), Decimal("2.25"), Decimal("3.00")],
}


def read_whole(path, names, **options):
    return kept_of(open_source(read_parquet(path, ["x"], **options), keep=names)).to_pydict()


def append_commit(table, *actions):
    version = DeltaTable(table).version() + 1
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_each_version_is_read_as_deltalake_reads_it(tmp_path):
    def rows(*x, **more):
        return pa.table({"x": pa.array(x, pa.float64()), "k": [int(value) % 2 for value in x], **more})

    def cleaned_up():
        DeltaTable(tmp_path).create_checkpoint()
        for commit in sorted(tmp_path.glob("_delta_log/*.json"))[:-1]:
            commit.unlink()

    for change in [
        lambda: write_deltalake(tmp_path, rows(100, 101), partition_by="k"),
        lambda: write_deltalake(tmp_path, rows(1, 2, 3), mode="overwrite"),
        lambda: DeltaTable(tmp_path).delete("x = 3"),
        lambda: write_deltalake(tmp_path, rows(4, y=[0.5], t=["new"]), mode="append", schema_mode="merge"),
        cleaned_up,
        lambda: DeltaTable(tmp_path).update({"x": "x + 10"}, predicate="k = 1"),
    ]:
        change()
        write(tmp_path / "k=0/unfinished.parquet", {"x": [-1.0]})
        expected = DeltaTable(tmp_path).to_pyarrow_table().to_pydict()
        assert read_whole(tmp_path, list(expected)) == expected
    assert read_whole(tmp_path, ["x"], filters="y > 0") == {"x": [4]}
    assert sorted(read_whole(tmp_path, ["x"], filters="t is null")["x"]) == [2, 11]
    assert np.isnan(rows_of(read_parquet(tmp_path, ["y"]))).sum() == 2
    assert {column.name: column.nulls for column in inspect(tmp_path).columns} == {
        "x": 0,
        "k": 0,
        "y": 2,
        "t": 2,
    }

    for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        fsspec.filesystem("memory").pipe_file(
            f"/{tmp_path.name}/{file.relative_to(tmp_path)}", file.read_bytes()
        )
    assert read_whole(f"memory://{tmp_path.name}", list(expected)) == expected


def test_partition_columns_keep_their_types(tmp_path):
    write_deltalake(tmp_path, pa.table({"x": [1.0, 2, 3], **KEYS}), partition_by=list(KEYS))
    expected = DeltaTable(tmp_path).to_pyarrow_table().select(list(KEYS))
    assert kept_of(open_source(tmp_path, keep=list(KEYS))).equals(expected)
    for where in [
        "text = '01'",
        "day is null",
        "time = 2024-01-01T02:00",
        "flag = false",
        "small < 0",
        "price = 2.25",
    ]:
        assert read_whole(tmp_path, ["x"], filters=where) == {"x": [2]}


def test_a_fit_on_workers_has_the_bits_of_plain_parquet(tmp_path, client):
    table = pa.table(dict(zip("xy", np.random.default_rng(0).normal(size=(2, 500)), strict=True)))
    write_deltalake(tmp_path / "table", table.slice(0, 9))
    write_deltalake(tmp_path / "table", table, mode="overwrite")
    pq.write_table(table, tmp_path / "plain.parquet")
    models = [KMeans(3, random_state=0).fit(tmp_path / name) for name in ("table", "plain.parquet")]
    assert models[0].cluster_centers_.tobytes() == models[1].cluster_centers_.tobytes()


@pytest.mark.parametrize(
    "use", ["deletion vectors", "column mapping", "outside its folder", "futureFeature", "no rows"]
)
def test_what_cannot_be_read_rightly_is_refused_by_name(tmp_path, use):
    options = {"deletion vectors": {"delta.enableDeletionVectors": "true"}}
    options["column mapping"] = {"delta.columnMapping.mode": "name"}
    write_deltalake(tmp_path, pa.table({"x": [1.0, 2]}), configuration=options.get(use))
    lines = (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, lines) if "add" in action)
    remove = {"remove": {"path": add["path"], "dataChange": True}}
    if use == "deletion vectors":
        assert read_parquet(tmp_path).n_rows == 2  # They are allowed, but no file has one yet.
        vector = {"storageType": "u", "pathOrInlineDv": uuid4().hex[:20], "sizeInBytes": 34, "cardinality": 1}
        append_commit(tmp_path, remove, {"add": add | {"deletionVector": vector | {"offset": 1}}})
    elif use == "outside its folder":
        append_commit(tmp_path, {"add": add | {"path": "file:///elsewhere/a.parquet"}})
    elif use == "futureFeature":
        features = {"readerFeatures": [use], "writerFeatures": [use]}
        append_commit(tmp_path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    elif use == "no rows":
        append_commit(tmp_path, remove)
    with pytest.raises((ValueError, OSError), match=use):
        read_parquet(tmp_path)


def test_the_extra_is_named_where_it_is_missing(tmp_path, monkeypatch):
    write_deltalake(tmp_path, pa.table({"x": [1.0]}))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ValueError, match=r"daskkm\[deltalake\]"):
        read_parquet(tmp_path)
