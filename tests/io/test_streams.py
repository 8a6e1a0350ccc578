import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from helpers import model_at, peak_growth
from numpy.testing import assert_array_equal

from daskkm import KMeans, read_parquet
from daskkm.io import streams

RNG = np.random.default_rng(0)
TABLE = pa.table({"x": RNG.normal(size=3000), "n": RNG.integers(9, size=3000), "w": RNG.random(3000)})


class Exporter:
    def __init__(self, table):
        self.__table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.__table.__arrow_c_stream__(requested_schema)


STREAMS = {
    "relation": lambda path: duckdb.connect().read_parquet(str(path)),
    "lazy frame": pl.scan_parquet,
    "data set": ds.dataset,
    "scanner": lambda path: ds.dataset(path).scanner(),
    "reader": lambda path: pq.read_table(path).to_reader(7),
    "exporter": lambda path: Exporter(pq.read_table(path)),
}


@pytest.mark.parametrize("kind", [*STREAMS, "on workers"])
def test_the_same_bits_as_from_parquet(tmp_path, kind, monkeypatch, request):
    monkeypatch.setattr(streams, "_PART_BYTES", 2**14)
    stream_of = STREAMS.get(kind, pl.scan_parquet)
    pq.write_table(TABLE, path := tmp_path / "a.parquet", row_group_size=1000)
    expected = KMeans(4, random_state=0).fit(read_parquet(path, ["x", "n"]), sample_weight="w")
    labels, distances = expected.labels_.compute(), expected.transform(path).compute()
    if kind == "on workers":
        request.getfixturevalue("client")
    model, stream = KMeans(4, random_state=0), stream_of(path)
    assert_array_equal(model.fit_transform(stream, sample_weight="w"), distances)
    assert model.cluster_centers_.tobytes() == expected.cluster_centers_.tobytes()
    assert_array_equal(model.labels_, labels)
    assert_array_equal(model.predict(stream), labels)

    pq.write_table(
        TABLE.append_column("t", pa.array(f"trip {i:20}" for i in range(3000)).dictionary_encode()), path
    )
    model.write_labels(stream_of(path), tmp_path / "labels", keep=["t"])
    written = pq.read_table(tmp_path / "labels").to_pydict()
    assert [int(text[4:]) for text in written["t"]] == written["source_row"] == list(range(3000))
    assert written["cluster"] == labels.tolist()


def test_weights_by_row_and_the_place_of_a_bad_row(monkeypatch):
    monkeypatch.setattr(streams, "_PART_BYTES", 2**12)
    rows, weights = TABLE.select(["x"]), TABLE["w"].to_numpy()
    assert model_at(0).score(rows.to_reader(), sample_weight=weights) == model_at(0).score(
        rows, sample_weight=weights
    )
    with pytest.raises(ValueError, match="row 3000, column 'x'"):
        KMeans(2).fit(pa.concat_tables([rows, pa.table({"x": [np.nan]})]).to_reader())


def test_a_reader_that_is_used_up_or_broken_is_not_taken_for_fewer_rows():
    def batches():
        yield TABLE.to_batches()[0]
        raise OSError("the connection is lost")

    broken, used = pa.RecordBatchReader.from_batches(TABLE.schema, batches()), TABLE.to_reader()
    used.read_all()
    for reader, message in [(broken, "connection is lost"), (broken, "partway"), (used, "read before")]:
        with pytest.raises((ValueError, OSError), match=message):
            KMeans(2).fit(reader)


def test_a_stream_is_not_held_in_memory():
    def reader(n_batches):
        batches = (
            pa.record_batch({f"x{j}": np.full(2**13, i + 0.5) for j in range(32)}) for i in range(n_batches)
        )
        return pa.RecordBatchReader.from_batches(
            pa.schema({f"x{j}": pa.float64() for j in range(32)}), batches
        )

    model = KMeans(2, init="diagonal", max_iter=5, tol=1, memory_limit="60MB").fit(reader(2))
    assert peak_growth(lambda: model.fit(reader(80))) < 60e6  # of 168 MB
    assert len(model.labels_) == 80 * 2**13


def test_every_source_of_columns_has_the_same_encodings(tmp_path):
    times = np.datetime64("2024-01-01", "us") + RNG.integers(10**7, size=3000).astype("m8[s]")
    table = pa.table(
        {"x": pa.array(TABLE["x"].to_numpy(), mask=RNG.random(3000) < 0.1), "time": times}
        | {"kind": RNG.choice(["cash", "card", "NA"], 3000), "n": TABLE["n"]}
    )
    pq.write_table(table, tmp_path / "a.parquet")
    pyarrow.csv.write_csv(table, tmp_path / "a.csv")
    write_deltalake(tmp_path / "delta", table)
    features = {"x": "log", "time": "hour", "kind": "category", "n": "category"}
    model = KMeans(4, features=features, missing="impute", random_state=0)
    sources = [*sorted(tmp_path.iterdir()), *(make(tmp_path / "a.parquet") for make in STREAMS.values())]
    assert len({model.fit(source).cluster_centers_.tobytes() for source in sources}) == 1
