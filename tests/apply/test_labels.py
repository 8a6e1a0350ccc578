import os
import signal
import subprocess
import sys
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import model_at, write

from daskkm import KMeans
from daskkm.apply.labeler import Labeler
from daskkm.apply.labels import check_destination
from daskkm.engine.executors.threads import Threads
from daskkm.io.opening import open_source
from daskkm.io.parquet.source import open_parquet


@pytest.fixture
def data(tmp_path):
    for i in range(12):
        write(tmp_path / "data" / f"part.{i}.parquet", {"x": [2.0 * i, 2.0 * i + 1]})
    return tmp_path / "data"


def label(source, folder, **options):
    return model_at(0).write_labels(source, folder, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_columns_and_sources(tmp_path):
    first = write(tmp_path / "in" / "k=1" / "a.parquet", {"id": [1, 2, 3], "x": [4.0, 0.0, None]})
    second = write(tmp_path / "in" / "k=2" / "a.parquet", {"x": [101], "id": [4.5]})
    dataset = open_source(open_parquet(tmp_path / "in", ["x"], filters="id != 2"), keep=["id", "k"])
    model = KMeans(2, init=[[0], [10]], missing="drop", outliers="exclude").fit([[0], [10]])
    assert model.write_labels(dataset, tmp_path / "out") == 3
    labels = pq.read_table(tmp_path / "out")
    assert labels.to_pydict() == {
        "id": [1.0, 3.0, 4.5],
        "k": [1, 1, 2],
        "cluster": [0, None, 1],
        "distance": [4.0, None, 91.0],
        "outlier": [False, False, True],
        "source_file": [first.as_posix(), first.as_posix(), second.as_posix()],
        "source_row": [0, 2, 0],
    }
    assert labels.schema.field("source_file").type == pa.string()


def test_kept_types_survive(tmp_path):
    kept = pa.table(
        {"at": pa.array([1], pa.timestamp("ns", "Asia/Tokyo")), "<b>": ["=1+1"], "tags": [[1, 2]]}
    )
    path = write(tmp_path / "a.parquet", kept.append_column("x", [[1.0]]))
    label(open_source(path, features=["x"], keep=kept.column_names), tmp_path / "out")
    assert pq.read_table(tmp_path / "out", columns=kept.column_names).equals(kept)


def test_many_parts_read_back_in_order_and_overwriting_leaves_none_stale(tmp_path, data):
    frame, out = dd.from_pandas(pd.DataFrame({"x": np.arange(28.0)}), npartitions=14), tmp_path / "out"
    label(frame[frame.x >= 4], out)
    assert len(list(out.glob("*.parquet"))) == 12
    assert pq.read_table(out)["distance"].to_pylist() == list(range(4, 28))
    assert dd.read_parquet(out).compute().source_partition.tolist() == [i // 2 for i in range(4, 28)]
    with pytest.raises(FileExistsError, match="overwrite=True"):
        label(data, out)
    label(data, out, overwrite=True)
    assert sorted(os.listdir(out)) == ["_DASKKM_LABELS", "part-00000.parquet"]
    assert pq.read_table(out)["distance"].to_pylist() == list(range(24))
    assert sorted(os.listdir(tmp_path)) == ["data", "out"]


def test_one_large_row_group_is_shared_by_the_threads(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", {"x": np.zeros(2**20)})
    both_at_work, one_block = threading.Barrier(2, timeout=20), Labeler.label
    monkeypatch.setattr(Labeler, "label", lambda *arguments: (both_at_work.wait(), one_block(*arguments))[1])
    with dask.config.set(num_workers=2):
        label(path, tmp_path / "out")
    assert np.array_equal(pq.read_table(tmp_path / "out")["source_row"], np.arange(2**20))


@pytest.mark.posix
def test_the_input_is_never_written_to(tmp_path, data):
    (tmp_path / "link").symlink_to(data)
    before = contents(tmp_path)
    for folder in (data, data / "labels", data / "part.0.parquet", tmp_path, tmp_path / "link" / "labels"):
        with pytest.raises(ValueError, match="the input"):
            label(data, folder, overwrite=True)
    with pytest.raises(ValueError, match="the input"):
        label(tmp_path / "d*" / "*.parquet", tmp_path / "done")
    assert contents(tmp_path) == before
    assert label(data / "*.parquet", data / "labels") == 24


def test_other_files_are_never_replaced(tmp_path, data):
    label(data, tmp_path / "out")
    (tmp_path / "out" / "notes.txt").touch()
    theirs = write(tmp_path / "theirs" / "part-00000.parquet", {"x": [1]})
    for folder in (tmp_path / "out", theirs.parent, theirs):
        with pytest.raises(FileExistsError):
            check_destination(open_source(data), folder, overwrite=True)


def test_a_kept_column_cannot_share_a_name_with_the_labels(tmp_path):
    dataset = open_source(pa.table({"distance": [1.0]}), keep=["distance"])
    with pytest.raises(ValueError, match="Cannot keep column 'distance'"):
        check_destination(dataset, tmp_path / "out")


def test_a_failure_leaves_the_earlier_labels(tmp_path, data):
    label(data, tmp_path / "out")
    write(data / "part.12.parquet", {"x": [1.0, None]})
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"row 1 of .*part.12.parquet, column 'x0' is null"):
        label(data, tmp_path / "out", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.posix
def test_a_killed_run_leaves_no_output_and_the_next_cleans_up(tmp_path, data):
    script = (
        "import signal, sys, daskkm, daskkm.apply.labeler as labeler\n"
        "labeler.Labeler.label = lambda *_: signal.raise_signal(signal.SIGKILL)\n"
        "daskkm.KMeans(1).fit([[0]]).write_labels(sys.argv[1], sys.argv[2])"
    )
    assert subprocess.call([sys.executable, "-c", script, data, tmp_path / "out"]) == -signal.SIGKILL
    assert not (tmp_path / "out").exists()
    label(data, tmp_path / "out")
    assert sorted(os.listdir(tmp_path)) == ["data", "out"]


def test_tasks_may_run_twice(tmp_path, data, monkeypatch):
    compute = Threads.compute
    monkeypatch.setattr(Threads, "compute", lambda *arguments: [compute(*arguments) for _ in range(2)][1])
    label(data, tmp_path / "out")
    assert len(pq.read_table(tmp_path / "out")) == 24


def test_workers_read_filter_and_write(tmp_path, data, client):
    model = model_at(0, metric=lambda rows, centers: np.full((len(rows), 1), os.getpid()))
    for source in (open_parquet(data, filters="x != 3"), da.ones((23, 1), chunks=5)):
        assert model.write_labels(source, tmp_path / "out", overwrite=True) == 23
        assert set(pq.read_table(tmp_path / "out")["distance"].to_pylist()) <= set(
            client.run(os.getpid).values()
        )
