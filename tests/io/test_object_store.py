import pickle
import traceback
from threading import get_ident
from uuid import uuid4

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from helpers import model_at, rows_of
from moto.server import ThreadedMotoServer

from daskkm import KMeans
from daskkm.engine.one_pass import to_dask_array
from daskkm.io.files.storage import File, redact
from daskkm.io.parquet.inspection import inspect
from daskkm.io.parquet.reader import ParquetChunk
from daskkm.io.parquet.source import open_parquet

KEY, SECRET = "dummy-key-id", "dummy/secret+value"


@pytest.fixture(scope="module")
def options():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": "http://{}:{}".format(*server.get_host_and_port()),
        }
    server.stop()


@pytest.fixture
def fs(options):
    return fsspec.filesystem("s3", use_listings_cache=False, **options)


@pytest.fixture
def bucket(fs):
    name = uuid4().hex
    fs.mkdir(name)
    for i in range(12):
        upload(fs, f"{name}/data/part.{i}.parquet", [float(i)])
    fs.pipe_file(f"{name}/data/_SUCCESS", b"")
    return name


def upload(fs, path, x):
    with fs.open(path, "wb") as stream:
        pq.write_table(pa.table({"x": x}), stream)


def test_reading(fs, bucket, options):
    large = np.random.default_rng(0).random(300_000)
    upload(fs, f"{bucket}/data/part.12.parquet", large)
    dataset = open_parquet(f"s3://{bucket}/data", storage_options=options)
    assert dataset.reader_bytes > 2**20
    assert np.array_equal(rows_of(dataset, 10**6)[:, 0], np.r_[range(12), large])
    assert inspect(f"s3://{bucket}/data/part.?.parquet", options).columns[0].max == 9

    upload(fs, f"{bucket}/data/part.3.parquet", [4.0])
    for use in (dataset.check, to_dask_array(dataset).compute):
        with pytest.raises(OSError, match=f"s3://{bucket}/data/part.3.parquet has changed"):
            use()


def test_tiny_files_are_opened_in_parallel_and_share_tasks(fs, bucket, options, monkeypatch):
    for i in range(12, 100):
        upload(fs, f"{bucket}/data/part.{i}.parquet", [float(i)])
    threads, open_file = set(), File.open
    monkeypatch.setattr(File, "open", lambda file: threads.add(get_ident()) or open_file(file))
    dataset = open_parquet(f"s3://{bucket}/data", storage_options=options)
    assert len(threads) > 8
    assert to_dask_array(dataset).npartitions <= 2
    assert KMeans(1).fit(dataset).cluster_centers_ == [[49.5]]


def test_credentials_show_nowhere(fs, bucket, options):
    url, endpoint = f"s3://{KEY}:{SECRET}@{bucket}", {"endpoint_url": options["endpoint_url"]}
    dataset = open_parquet(f"{url}/data", storage_options=endpoint)
    plain = open_parquet(f"s3://{bucket}/data", storage_options={**options, "secret": "other"})
    assert dataset.fingerprint() == plain.fingerprint()
    model_at(0).write_labels(dataset, f"{url}/out", storage_options=endpoint)
    with pytest.raises(FileNotFoundError) as caught:
        open_parquet(f"{url}/absent", storage_options=endpoint)
    labels = pq.read_table(f"{bucket}/out", filesystem=fs).to_pydict()
    shown = repr(
        [dataset, dataset.files, dataset.chunks().chunks, labels, traceback.format_exception(caught.value)]
    )
    assert KEY not in shown
    assert SECRET not in shown


def test_urls_lose_logins_and_signatures():
    assert redact("got https://me:pw@host:80/a.parquet?sig=1 back") == "got https://host:80/a.parquet back"
    assert redact("abfs://container@account/a") == "abfs://container@account/a"


def test_labels_are_replaced_whole_or_cannot_be_read(fs, bucket, options, monkeypatch):
    dataset, out = open_parquet(f"s3://{bucket}/data", storage_options=options), f"{bucket}/out"

    def label(folder=out, **more):
        return model_at(0).write_labels(dataset, f"s3://{folder}", storage_options=options, **more)

    def lose_connection(*arguments):
        raise ConnectionError(f"lost, with {SECRET}")

    label()
    with pytest.raises(FileExistsError, match="earlier labels"):
        label()
    with pytest.raises(ValueError, match="the input"):
        label(f"{bucket}/data/labels")

    upload(fs, f"{out}/part-00001.parquet", [0.0])
    with monkeypatch.context() as patch:
        patch.setattr(dataset.chunks().chunks[0].reader.file.storage.fs, "cp_file", lose_connection)
        with pytest.raises(OSError, match=r"lost, with \*\*\*"):
            label(overwrite=True)
    with pytest.raises(pa.ArrowInvalid, match=r"incomplete\.parquet"):
        pq.read_table(out, filesystem=fs)

    assert label(overwrite=True) == 12
    assert fs.find(out) == [f"{out}/_DASKKM_LABELS", f"{out}/part-00000.parquet"]
    assert pq.read_table(out, filesystem=fs)["distance"].to_pylist() == list(range(12))


def test_a_fit_reads_the_store_once_and_stores_no_credentials(fs, bucket, options, tmp_path, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(6_000_000, 1))
    with fs.open(f"{bucket}/large.parquet", "wb") as stream:
        pq.write_table(pa.table({"x": rows[:, 0]}), stream, use_dictionary=False)
    rows_read, blocks = [], ParquetChunk.blocks

    def counted(chunk, start, stop, block_rows):
        rows_read.append(stop - start)
        return blocks(chunk, start, stop, block_rows)

    monkeypatch.setattr(ParquetChunk, "blocks", counted)
    dataset = open_parquet(f"s3://{bucket}/large.parquet", storage_options=options)
    model = KMeans(3, memory_limit="80MB", checkpoint=tmp_path / "state", random_state=0).fit(dataset)
    assert model.n_passes_ > 1
    assert sum(rows_read) == len(rows)
    assert model.inertia_ == KMeans(3, random_state=0).fit(rows).inertia_

    model.save(tmp_path / "model")
    header = np.load(tmp_path / "state")["daskkm_checkpoint"].item()
    for stored in (header.encode(), (tmp_path / "model").read_bytes(), pickle.dumps(model)):
        assert KEY.encode() not in stored and SECRET.encode() not in stored


def test_a_delta_table_in_a_store_is_read(fs, bucket, options, tmp_path):
    for x in ([100.0], [1.0, 2.0]):
        write_deltalake(
            tmp_path, pa.table({"x": x, "k": ["a b"] * len(x)}), partition_by="k", mode="overwrite"
        )
    fs.put(str(tmp_path), f"{bucket}/table", recursive=True)
    assert open_parquet(f"s3://{bucket}/table/", filters="k = 'a b'", storage_options=options).n_rows == 2


def test_a_part_of_a_table_in_a_store_is_refused(fs, bucket, options):
    upload(fs, f"{bucket}/lake/table/k=1/a.parquet", [1.0])
    fs.pipe_file(f"{bucket}/lake/table/_delta_log/{0:020}.json", b"{}")
    for path in ("", "lake/table/k=1", "lake/*/*/*.parquet", "lake/table/k=1/*.parquet"):
        with pytest.raises(ValueError, match=f"s3://{bucket}/lake/table is a table in the Delta Lake format"):
            open_parquet(f"s3://{bucket}/{path}", storage_options=options)
    assert open_parquet(f"s3://{bucket}/d*/*.parquet", storage_options=options).n_rows == 12
