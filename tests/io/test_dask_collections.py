"""Dask arrays and dataframes: their own chunks and partitions, and slips in making them."""

import gc
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracle
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import get_task_stream
from numpy.testing import assert_array_equal

from daskkm import KMeans, read_parquet

FRAME = pd.DataFrame(oracle.blobs(4000, 2, 5, dtype=float), columns=["a", "b"]).assign(
    key=np.random.default_rng(0).permutation(4000) % 1500
)
MODEL = KMeans(5, random_state=0).fit(FRAME[["a", "b"]])

SHUFFLED = {
    "merge": lambda frame: frame.merge(
        dd.from_pandas(pd.DataFrame({"key": range(1500), "z": 1.0}), 5), on="key"
    ),
    "groupby": lambda frame: frame.groupby("key").max(split_out=3).reset_index(),
    "set_index": lambda frame: frame.assign(place=frame.key).set_index("place"),
}


@pytest.fixture(params=["threads", "workers"])
def anywhere(request):
    return request.getfixturevalue("client") if request.param == "workers" else None


@pytest.mark.parametrize("operation", SHUFFLED)
def test_labels_of_a_shuffled_frame_line_up_with_its_rows(anywhere, operation, tmp_path):
    frame = SHUFFLED[operation](dd.from_pandas(FRAME, 6))
    labelled = frame.assign(cluster=MODEL.predict(frame), first=MODEL.transform(frame)["kmeans0"])
    for result in (labelled.compute(), labelled[["a", "b", "cluster", "first"]].compute()):
        assert_array_equal(result["cluster"], MODEL.predict(result))
        assert_array_equal(result["first"], MODEL.transform(result)[:, 0])
    by_key = dict(zip(result["a"], result["cluster"], strict=True))
    few = labelled[["a", "cluster"]].compute()
    assert few["a"].map(by_key).tolist() == few["cluster"].tolist()

    model = KMeans(5, init=MODEL.cluster_centers_).fit(frame[["a", "b"]])
    assert oracle.bits(model) == oracle.bits(KMeans(5, init=MODEL.cluster_centers_).fit(result[["a", "b"]]))
    assert model.write_labels(frame, tmp_path / "labels", keep=["key"]) == len(result)


def test_results_lie_on_the_frames_partitions_and_index():
    frame = dd.from_pandas(FRAME.set_index(FRAME.index * 3), 4)[["a", "b"]]
    model = KMeans(5, random_state=0).fit(frame)
    for result in (model.labels_, model.predict(frame), model.transform(frame)):
        assert result.divisions == frame.divisions and result.compute().index.equals(FRAME.index * 3)
    assert list(model.transform(frame).columns) == list(model.get_feature_names_out())
    assert model.labels_.dtype == np.int32


def test_partitions_keep_their_numbers_and_other_columns_stay_unread(tmp_path):
    for i in range(8):
        part = FRAME[500 * i :][:500].assign(**{f"other{j}": 1.0 for j in range(6)})
        part.to_parquet(tmp_path / f"part.{i}.parquet")
    for frame in (dd.read_parquet(tmp_path).dropna(), dd.read_parquet(tmp_path)):
        MODEL.write_labels(frame, tmp_path.with_name(f"{tmp_path.name}-labels"), overwrite=True)
        labels = pq.read_table(tmp_path.with_name(f"{tmp_path.name}-labels"))
        assert_array_equal(labels["source_partition"], np.arange(4000) // 500)
        assert_array_equal(labels["source_row"], np.arange(4000) % 500)

    def load(i, columns=None):
        assert columns == ["a", "b"]
        return FRAME[columns]

    assert len(MODEL.exemplars(dd.from_map(load, range(2), meta=FRAME[:0]), 1)) == 5


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda block: block[::2], r"Chunk \d of the Dask array has shape \(250, 2\), but .* \(500, 2\)"),
        (lambda block: block[:, :1], r"has shape \(500, 1\)"),
        (lambda block: block[:, 0], r"has shape \(500,\)"),
        (lambda block: block.astype(float) / 3, "holds float64"),
    ],
)
def test_chunks_that_differ_from_what_was_declared_are_an_error(slip, message, tmp_path):
    array = da.from_array(FRAME[["a", "b"]].to_numpy(np.float32), (500, 2)).map_blocks(
        slip, meta=np.empty((0, 2), "f4")
    )
    calls = [KMeans(2).fit, MODEL.score, lambda X: MODEL.predict(X).compute(), MODEL.exemplars]
    for call in [*calls, lambda X: MODEL.write_labels(X, tmp_path / "labels")]:
        with pytest.raises(ValueError, match=message):
            call(array)


def test_a_datasets_array_has_its_row_groups_and_is_the_same_job(tmp_path, client):
    rows = oracle.blobs(900_000, 4, 5)
    path = oracle.write_parquet(tmp_path / "rows.parquet", rows, 350_000)
    array = read_parquet(path).to_dask_array()
    assert array.chunks == ((350_000, 350_000, 200_000), (4,))

    def job(source):
        with get_task_stream(client) as stream:
            model = KMeans(5, random_state=0).fit(source)
        return oracle.bits(model), sorted(dask.utils.key_split(task["key"]) for task in stream.data)

    assert job(array) == job(path)
    assert job(array.persist())[0] == job(array + 0)[0] == job(path)[0]
    with pytest.raises(ValueError, match="the input"):
        KMeans(1).fit(rows[:9]).write_labels(array, tmp_path)

    array[:, 0] = 7
    assert KMeans(1).fit(array).cluster_centers_[0, 0] == 7


def test_chunks_that_share_work_are_evaluated_once(anywhere, tmp_path):
    def chunk(block, block_id=None):
        with (tmp_path / "calls").open("a") as calls:
            calls.write(f"{block_id[0]}\n")
        return block

    rows = np.round(FRAME[["a", "b"]].to_numpy() * 8)
    array = da.from_array(rows, (500, 2)).map_blocks(chunk, meta=rows[:0])
    model = KMeans(5, random_state=0, scale="standard").fit(array - array.min(axis=0))
    assert sorted((tmp_path / "calls").read_text().split()) == list("01234567")
    assert oracle.bits(model) == oracle.bits(
        KMeans(5, random_state=0, scale="standard").fit(rows - rows.min(axis=0))
    )


def test_fields_of_a_struct_column():
    places = pd.Series(
        FRAME[["a", "b"]].to_dict("records"), dtype=pd.ArrowDtype(pa.struct({"a": "f8", "b": "f8"}))
    )
    model = KMeans(5, random_state=0).fit(dd.from_pandas(places.to_frame("place"), 3))
    assert (list(model.feature_names_in_), oracle.bits(model)) == (["place.a", "place.b"], oracle.bits(MODEL))


def test_a_lazy_result_keeps_persisted_and_scattered_chunks_alive(client):
    rows = FRAME[["a", "b"]].to_numpy()
    labels = [
        MODEL.predict((da.from_array(rows, 900) * 1).persist()),
        MODEL.predict(da.from_delayed(client.scatter(rows, hash=False), rows.shape, float) * 1),
    ]
    gc.collect()
    client.submit(time.sleep, 0.1).result()  # Releases reach the scheduler meanwhile.
    for lazy in labels:
        assert_array_equal(lazy.compute(), MODEL.labels_)


def test_slow_chunks_of_few_rows_are_computed_side_by_side():
    both_at_work = threading.Barrier(2, timeout=10)
    rows = da.ones((8, 2), chunks=(2, 2)).map_blocks(
        lambda block: (both_at_work.wait(), block)[1], meta=np.ones((0, 2)), name="waiting"
    )
    with dask.config.set(num_workers=2):
        assert KMeans(1).fit(rows).score(rows) == 0
