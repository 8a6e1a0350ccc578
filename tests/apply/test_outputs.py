"""Outputs for embedding work: the nearest few centres, a folder for each cluster, and balanced samples."""

import sys

import dask.array as da
import dask.dataframe as dd
import duckdb
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from helpers import peak_growth, write
from oracle import blobs, nearest, squared_distances, write_parquet

from daskkm import KMeans
from daskkm.apply import labels
from daskkm.cli.app import run

X = blobs(4000, 3, 6)


def ranking(rows, centers, n):
    return squared_distances(rows, centers).argsort(axis=1, kind="stable")[:, :n]


def partitions(folder):
    return ds.dataset(folder, partitioning="hive").to_table().to_pandas()


@pytest.mark.parametrize(("n_features", "k"), [(1, 2), (3, 37), (2, 1100), (40, 420), (70, 300)])
@pytest.mark.parametrize("kind", ["blobs", "ties", "far"])
def test_the_nearest_centres_are_exact_and_in_order(n_features, k, kind):
    rows = blobs(300 + k, n_features, 90, spread=2)
    if kind == "ties":
        rows = rows.round()
        rows[300 : 300 + k // 4] = rows[300 + k // 4 : 300 + k // 4 * 2]
    if kind == "far":
        rows += 1000
        rows[[0, 1, -1]] *= np.float32([[1e5], [1e28], [-1e25]])
    rows, centers = rows[:300], rows[300:]
    model, squares = KMeans.from_centers(centers), squared_distances(rows, centers.astype(float))
    for n in {1, 2, min(k, 7), k}:
        found = model.predict(rows, n_nearest=n)
        assert (found[:, 0] == model.predict(rows)).all()
        if kind == "far":  # So far out, the oracle's own rounding decides between some centres.
            np.testing.assert_allclose(np.take_along_axis(squares, found, 1), np.sort(squares)[:, :n], 1e-14)
            assert (np.diff(np.sort(found)) > 0).all()
        else:
            assert (found == ranking(rows, centers, n)).all()


def manhattan(rows, centers):
    return np.abs(rows[:, None] - centers).sum(axis=2)


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"scale": "standard"}, {"metric": manhattan}])
def test_nearest_centres_follow_the_models_space(options, tmp_path):
    rows = X * np.float32([1, 30, 0.1])
    model = KMeans(5, init=rows[:5], tol=0.1, missing="drop", **options).fit(rows)
    rows[7] = np.nan
    distances = np.delete(model.transform(rows), 7, axis=0)
    found = model.predict(rows, n_nearest=3)
    assert found[7].tolist() == [-1] * 3
    assert (np.delete(found, 7, axis=0) == distances.argsort()[:, :3]).all()
    model.write_labels(rows, tmp_path / "labels", n_nearest=3)
    written = pd.read_parquet(tmp_path / "labels")
    assert written.loc[7, ["nearest_clusters", "nearest_distances"]].isna().all()
    assert (np.stack(written["nearest_clusters"].dropna()) == np.delete(found, 7, axis=0)).all()
    assert (written["cluster"].fillna(-1) == model.predict(rows)).all()
    np.testing.assert_allclose(written["distance"].dropna(), distances.min(axis=1))
    np.testing.assert_allclose(np.stack(written["nearest_distances"].dropna()), np.sort(distances)[:, :3])


def test_nearest_centres_of_lazy_input(client):
    model, frame = KMeans.from_centers(X[:9]), pd.DataFrame(X, columns=list("abc"))
    assert (model.predict(da.from_array(X, 900), n_nearest=2).compute() == ranking(X, X[:9], 2)).all()
    found = model.predict(dd.from_pandas(frame, 3), n_nearest=2).compute()
    assert list(found) == ["nearest0", "nearest1"]
    assert (found.to_numpy() == ranking(X, X[:9], 2)).all()
    for n, message in (10, "only 9 clusters"), (0, "1 or more"), (1.5, "whole number"):
        with pytest.raises(ValueError, match=message):
            model.predict(X, n_nearest=n)


@pytest.mark.parametrize("buffer", [2**15, 2**27])
def test_partitions_hold_each_row_once_and_in_order(tmp_path, monkeypatch, buffer):
    monkeypatch.setattr(labels, "buffer_bytes", lambda _: buffer)
    rows = X.copy()
    rows[::2], rows[5::100] = X[0], np.nan  # one cluster with half of the rows, and some without any
    texts = pa.array([f"row {i}" for i in range(len(X))], pa.string_view())
    data = [write_parquet(tmp_path / f"{i}.parquet", rows, 900, text=texts) for i in "ab"]
    model = KMeans.from_centers(pd.DataFrame(X[:40], columns=["x0", "x1", "x2"]), missing="drop")
    model.rename({1: "one"}).write_labels(data, tmp_path / "flat", keep="all")
    assert model.write_labels(data, tmp_path / "parts", keep="all", partition_by_cluster=True) == 8000
    flat, parts = pd.read_parquet(tmp_path / "flat"), pd.read_parquet(tmp_path / "parts")
    flat, parts = flat.fillna({"cluster": -1}), parts.astype({"cluster": float})
    flat, parts = (frame.sort_values("cluster", kind="stable", ignore_index=True) for frame in (flat, parts))
    pd.testing.assert_frame_equal(parts[list(flat)], flat)
    assert len(list((tmp_path / "parts").rglob("*.parquet"))) == flat["cluster"].nunique()
    counted = duckdb.execute(
        "select count(*), count_if(cluster >= 0) from read_parquet(?)", [f"{tmp_path}/parts/*/*"]
    )
    assert counted.fetchone() == (8000, 7920)
    assert model.sample(data, 1, keep="all")["text"][0].as_py().startswith("row ")


@pytest.mark.parametrize("place", ["{}/labels", "memory://{}/labels"])
def test_partitions_replace_only_labels(tmp_path, place):
    folder = place.format(tmp_path.as_posix())
    fs, path = fsspec.url_to_fs(folder)

    def written(k, **options):
        KMeans.from_centers(X[:k]).write_labels(X, folder, overwrite=True, **options)
        return sorted(name.removeprefix(f"{path}/") for name in fs.ls(path, detail=False))[1:]

    assert written(3, partition_by_cluster=True) == ["cluster=0", "cluster=1", "cluster=2"]
    assert written(3) == ["part-00000.parquet"]
    assert written(2, partition_by_cluster=True, prefix="km_") == ["km_cluster=0", "km_cluster=1"]
    fs.pipe_file(f"{path}/km_cluster=1/notes.txt", b"mine")
    with pytest.raises(FileExistsError, match=r"km_cluster=1/notes\.txt"):
        written(2, partition_by_cluster=True)
    with pytest.raises(ValueError, match=r"prefix='\.\./' cannot be combined with partition_by_cluster"):
        written(2, partition_by_cluster=True, prefix="../")


def test_an_array_is_partitioned_with_its_rows_on_workers(tmp_path, client):
    model = KMeans.from_centers(X[:7])
    model.write_labels(da.from_array(X, 900), tmp_path, keep="all", partition_by_cluster=True)
    found = partitions(tmp_path).sort_values("source_row")
    assert (np.stack(found["features"]) == X).all()
    assert (found["cluster"] == nearest(X, X[:7])).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_partitioning_stays_within_the_limit(tmp_path):
    rows = np.random.default_rng(0).random((300_000, 96), np.float32)
    model = KMeans.from_centers(rows[:100]).set_params(memory_limit="80MB")
    options = {"keep": "all", "partition_by_cluster": True, "overwrite": True}
    model.write_labels(rows[:1000], tmp_path, **options)
    assert peak_growth(lambda: model.write_labels(rows, tmp_path, **options)) < 80e6


def test_a_sample_is_balanced_and_the_same_however_the_rows_are_split(tmp_path, client):
    model = KMeans.from_centers(np.vstack([X[:5], [[99, 99, 99]]]))
    rows = np.vstack([X, [[98, 98, 98]] * 3]).astype(np.float32)
    drawn = model.sample(rows, 20).to_pandas()
    assert drawn["cluster"].value_counts(sort=False).tolist() == [20] * 5 + [3]
    assert drawn["source_row"].is_unique
    assert (drawn[["x0", "x1", "x2"]].to_numpy() == rows[drawn["source_row"]]).all()
    assert (drawn["cluster"] == model.predict(rows)[drawn["source_row"]]).all()
    for form in da.from_array(rows, 333), write_parquet(tmp_path / "rows.parquet", rows, 100):
        assert model.sample(form, 20)["source_row"].to_pylist() == drawn["source_row"].tolist()


def test_each_row_of_a_cluster_is_as_likely_to_be_drawn():
    model, rows = KMeans.from_centers([[0.0], [100.0]]), np.r_[np.arange(20.0), 100][:, None]
    drawn = [model.sample(rows, 5, random_state=seed)["source_row"].to_numpy() for seed in range(400)]
    counts = np.bincount(np.concatenate(drawn))
    assert counts[20] == 400
    assert 65 < counts[:20].min() <= counts[:20].max() < 135  # four deviations about 100


def test_outputs_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "rows.parquet", {"id": range(len(X)), "v": list(X)})
    for command in (
        "fit rows.parquet -k 4 --seed 0 -o model.parquet",
        "predict model.parquet rows.parquet -o labels --keep id --n-nearest 2 --partition-by-cluster",
        "sample model.parquet rows.parquet -n 1 -o sample.parquet",
        "sample model.parquet rows.parquet -n 3 --keep all -o sample.parquet",
    ):
        assert run(command.split()) == 0
    written, drawn = partitions("labels").sort_values("id"), pd.read_parquet("sample.parquet")
    assert (np.stack(written["nearest_clusters"])[:, 0] == written["cluster"]).all()
    assert written["cluster"].to_numpy()[drawn["id"]].tolist() == np.repeat(range(4), 3).tolist()
    assert run(["sample", "model.parquet", "rows.parquet", "-n", "3", "-o", "model.parquet"]) == 1
    assert pq.read_metadata("model.parquet").num_rows == 4

    write(tmp_path / "data/rows.parquet", {"v": list(X)})
    assert run(["sample", "model.parquet", "data", "-n", "3", "-o", "data/sample.parquet"]) == 1
    assert not (tmp_path / "data/sample.parquet").exists()
    theirs = write(tmp_path / "labels/cluster=0/part-0.parquet", {"id": [1]})  # as pyarrow names its files
    assert run(["predict", "model.parquet", "rows.parquet", "-o", "labels", "--overwrite"]) == 1
    assert theirs.exists()
