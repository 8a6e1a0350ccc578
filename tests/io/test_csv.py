import bz2
import gc
import gzip
import json
import lzma
import pickle
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime
from uuid import uuid4

import dask
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import chunks_of, kept_of, model_at, rows_of
from numpy.testing import assert_array_equal

from daskkm import KMeans, read_csv, read_parquet
from daskkm.apply.inspection import inspect
from daskkm.io.csv import dialect
from daskkm.io.opening import open_source

CLEAN = "id,x,n\n007,1.5,10\n008,2.25,20\n009,-3.5,30\n"
ROWS = [[1.5, 10], [2.25, 20], [-3.5, 30]]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(dialect, "_BATCH_BYTES", 2**14)


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def kept(data, name):
    return kept_of(open_source(data, features=["x"], keep=[name]))[name].to_pylist()


@pytest.fixture
def trips(tmp_path):
    rng = np.random.default_rng(0)
    for year in (2023, 2024):
        frame = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["x", "y"]).assign(
            w=rng.integers(1, 9, 3000)
        )
        frame["id"] = [f"{i:05}" for i in range(3000)]
        saved(tmp_path / f"csv/year={year}/a.csv", frame.to_csv(index=False))
        saved(tmp_path / f"parquet/year={year}/a.parquet", frame.to_parquet(index=False))
    saved(tmp_path / "csv/README.txt", "Trips, by year")
    return tmp_path


@pytest.mark.parametrize("on_workers", [False, True])
def test_the_same_bits_and_labels_as_from_parquet(trips, on_workers, request):
    if on_workers:
        request.getfixturevalue("client")
    results = []
    for name, read in [("csv", read_csv), ("parquet", read_parquet)]:
        data = read(trips / name, ["x", "y"], filters="w > 2 and year >= 2023")
        model = KMeans(4, random_state=0).fit(data, sample_weight="w")
        model.write_labels(data, trips / f"{name}-labels", keep=["id", "year"])
        labels = pq.read_table(trips / f"{name}-labels")
        assert set(labels["source_file"].to_pylist()) == {
            path.as_posix() for path in (trips / name).glob("*/a.*")
        }
        results.append(
            (
                model.cluster_centers_.tobytes(),
                model.labels_.compute().tolist(),
                labels.drop("source_file").to_pydict(),
            )
        )
    assert results[0] == results[1]


def test_inspect_and_the_command_line(trips):
    assert inspect(trips / "csv").columns[:3] == inspect(trips / "parquet").columns[:3]
    fit = ["fit", "csv", "-k", "2", "--columns", "x,y", "--where", "year = 2024", "--json", "--labels", "out"]
    done = subprocess.run(
        [sys.executable, "-m", "daskkm", *fit, "--keep", "id"], cwd=trips, capture_output=True
    )
    assert json.loads(done.stdout)["n_rows"] == 3000
    assert pq.read_table(trips / "out")["id"][7].as_py() == "00007"


def test_parquet_does_not_import_the_libraries_of_other_formats(trips):
    code = (
        "import sys, daskkm; daskkm.KMeans(2, init='random').fit(daskkm.read_parquet('parquet', ['x', 'y']))"
    )
    code += "; from daskkm.cli.jobs import read; read(['parquet'], None)"
    code += "; print({'duckdb', 'deltalake', 'polars', 'zarr', 'xarray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=trips, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.tsv", CLEAN.replace(",", "\t"), {}),
        ("a.txt", CLEAN.replace(",", "|"), {}),
        ("a.csv", CLEAN.replace(",", ";").replace(".", ","), {}),
        ("a.csv", "\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ("a.csv", "Trips of May\n\n" + CLEAN.replace("\n008", "\n\n008") + "\n\n", {}),
        ("a.csv", CLEAN.replace(",", ", "), {}),
        ("it's [a]*?'); --.CSV", CLEAN, {}),
        ("a.csv.gz", gzip.compress(CLEAN.encode()), {}),
        ("a.csv.bz2", bz2.compress(CLEAN.encode()), {}),
        ("a.csv.xz", lzma.compress(CLEAN.encode()), {}),
        ("a.csv.zst", pa.compress(CLEAN.encode(), "zstd", asbytes=True), {}),
        ("a.dat", CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("a.csv", "Trips,,\n,,\n" + CLEAN, {"skip_rows": 2}),
        ("a.csv", CLEAN.replace(",", "\t").replace(".", ","), {"decimal": ","}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_files_as_people_save_them(tmp_path, name, content, options):
    saved(tmp_path / "it's a'); --.CSV", "x,n\n0,0\n")  # which the name would match as a pattern
    path = saved(tmp_path / name, content)
    data = open_source(read_csv(path, **options) if options else path, features=["x", "n"], keep=["id"])
    assert_array_equal(rows_of(data), ROWS)
    assert kept_of(data)["id"].to_pylist() == ["007", "008", "009"]


def test_remote_and_zipped_files_and_odd_names(tmp_path):
    name = "x\"); DROP TABLE '$a"
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN.replace("x", '"' + name.replace('"', '""') + '"'))
    with fsspec.open(url := f"memory://{uuid4().hex}/a.csv.zip", "wb") as file:
        file.write((tmp_path / "a.csv.zip").read_bytes())
    assert_array_equal(rows_of(read_csv(url, [name, "n"])), ROWS)


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "1.5", [1.0, 1.5]),
        ("1", "007", ["1", "007"]),
        ("1", "0x10", ["1", "0x10"]),
        ("1", "1" * 20, ["1", "1" * 20]),
        ("1.5", "NA", [1.5, None]),
        ("DE", "NA", ["DE", "NA"]),
        ("", "3", [None, 3]),
        ("a", '"b,""c"""', ["a", 'b,"c"']),
        ("a", "#b", ["a", "#b"]),
        ("2024-01-02", "2024-01-02 10:30:00", [datetime(2024, 1, 2), datetime(2024, 1, 2, 10, 30)]),
        ("2024-01-02 10:30:00", "2024-01-02 10:30:00+02", ["2024-01-02 10:30:00", "2024-01-02 10:30:00+02"]),
        ("2024-01-02T10:00:00Z", "2024-01-02T12:00:00+02:00", [datetime(2024, 1, 2, 10, tzinfo=UTC)] * 2),
        ("01/02/2024", "13/02/2024", [date(2024, 2, 1), date(2024, 2, 13)]),
        ("01/02/2024", "01/13/2024", [date(2024, 1, 2), date(2024, 1, 13)]),
        ("01/02/2024", "01/03/2024", ["01/02/2024", "01/03/2024"]),
    ],
)
def test_a_cell_after_the_sample_is_not_misread(tmp_path, early, late, expected):
    values = kept(saved(tmp_path / "a.csv", "v,x\n" + f"{early},1\n" * 5000 + f"{late},2\n"), "v")
    assert [values[0], values[-1], len(values)] == [*expected, 5001]


def test_spaces_are_part_of_a_cell_unless_they_follow_every_separator(tmp_path):
    assert kept(saved(tmp_path / "a.csv", "x, t\n1.5, a b\n2.5, \n"), "t") == ["a b", None]
    assert kept(saved(tmp_path / "a.csv", "x,t\n1.5, a b\n2.5,c\n"), "t") == [" a b", "c"]


def test_files_agree_on_their_types(tmp_path):
    saved(tmp_path / "1.csv", "id,x,y\n10,1,\n")
    saved(tmp_path / "2.csv", "x;y;id\n2,5;3;007\n")
    saved(tmp_path / "3.csv", "id,x,y\n")
    assert kept(tmp_path, "id") == ["10", "007"]
    assert_array_equal(rows_of(read_csv(tmp_path, ["x", "y"])), [[1, np.nan], [2.5, 3]])


def test_options_settle_what_a_file_leaves_open(tmp_path):
    path = saved(tmp_path / "a.csv", "day,x\n01/02/24,08\n03/02/24,09\n")
    with pytest.raises(ValueError, match=r"'day'.*date_format"):
        read_csv(path, filters="day > '2024-02-02'")
    data = read_csv(path, ["x"], filters="day > '2024-02-02'", date_format="%d/%m/%y", types={"x": "number"})
    assert rows_of(data).tolist() == [[9]]
    assert rows_of(read_csv(saved(path, "0,1\n1.5,2.5\n"), header=True)).tolist() == [[1.5, 2.5]]
    assert rows_of(saved(path, "0.5,1.5\n1.5,2.5\n")).tolist() == [[0.5, 1.5], [1.5, 2.5]]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ('t,x\n"a\nb",1\n\nc,2\nd,oops\n', ["x"], r"line 6 of .*a.csv, column 'x' holds 'oops'"),
        ("x,y\n" + "1.5,2\n" * 5000 + "?,2\n", "all", r"line 5002 of .*a.csv, column 'x' holds '\?'"),
        ("x,y\n1.5,2\n\n,3\n", ["x"], r"line 4 of .*a.csv, column 'x' is null"),
        ("x,y\n1.5,2\n,\n", ["x"], r"line 3 of .*a.csv, an empty row"),
        ("x\ty\n1,5\t2\n2,5\t3\n", "all", r"line 2 .*'1,5'.*decimal=','"),
        ("x,y\n01,2\n02,3\n", ["x"], "leading zeros.*types="),
        ("x,y\n1,2\n3,4,5\n6,7,8\n", "all", r"Line 3 of .*a.csv has 3 cell"),
        ("x,y\n1,2\n3\n4,5\n6,7\n", "all", r"Line 3 of .*a.csv has 1 cell"),
        ("x,y\n" + "1,2\n" * 5000 + "1,2,3\n", "all", r"a.csv.*Line: 5002"),
        ("Trips,,\n,,\n" + CLEAN, ["x"], r"Line 1 .*title.*skip_rows"),
        ("0,1\n1.5,2.5\n", "all", "may be a header"),
        ("x,t\n1,é\n".encode("cp1252"), ["x"], "not UTF-8.*encoding="),
        (CLEAN.encode("utf-16"), ["x"], "not UTF-8.*encoding="),
        ("x,y\r\n1,2\n3,4\r\n", ["x"], "mixes Windows and Unix line ends"),
        ("x,y\n1 Mar 2024,2\n", ["x"], "date_format="),
        ("x,y\n1,a\nb,c,d\n3,4,5\n6,7,8\n", "all", "Line 3 .* has 3 cell"),
        ('x,t\n1,"a\n2,b\n', "all", "quote that is not closed"),
        ("x,t\n1," + "a" * 2**22 + "\n", "all", "[Ll]ine size"),
        ("x,y\n", ["x"], "no rows"),
        ("", None, "no CSV data"),
    ],
    ids=range(20),
)
def test_a_fault_is_named_by_its_place(tmp_path, content, columns, message):
    with pytest.raises(ValueError, match=message):
        KMeans(1, init="random").fit(read_csv(saved(tmp_path / "a.csv", content), columns))


def test_a_cut_archive_and_a_changed_file_are_errors(tmp_path):
    with pytest.raises(OSError, match=r"a.csv.gz.*[Tt]runcated"):
        read_csv(saved(tmp_path / "a.csv.gz", gzip.compress(CLEAN.encode() * 99)[:-20]))
    path = saved(tmp_path / "a.csv", CLEAN)
    data, model = read_csv(path, ["x", "n"]), KMeans(2, checkpoint=tmp_path / "state")
    model.fit(data).fit(read_csv(path, ["x", "n"]))
    saved(path, CLEAN + "010,1,1\n")
    with pytest.raises(OSError, match="has changed"):
        KMeans(2).fit(data)
    with pytest.raises(ValueError, match=r"a\.csv"):
        model.fit(read_csv(path, ["x", "n"]))


def test_a_file_is_parsed_once_unless_its_copy_is_out_of_reach(tmp_path, monkeypatch):
    splits, split = [], dialect.Parser.split
    monkeypatch.setattr(dialect.Parser, "split", lambda *given: splits.append(1) or split(*given))
    (scratch := tmp_path / "scratch").mkdir()
    with dask.config.set(temporary_directory=str(scratch)):
        data = read_csv(saved(tmp_path / "a.csv", CLEAN), ["x"])
    model_at(0).fit(data).write_labels(data, tmp_path / "labels", keep=["id"])
    assert len(splits) == len(list(scratch.iterdir())) == 1
    sent = pickle.dumps(chunks_of(data)[0])
    del data
    gc.collect()
    assert list(scratch.iterdir()) == []
    for _ in range(2):
        assert next(pickle.loads(sent).blocks(0, 3, 3)).rows.tolist() == [[1.5], [2.25], [-3.5]]
    assert len(splits) == 2


def test_rows_too_wide_for_several_threads_are_parsed_on_one(tmp_path, monkeypatch):
    threads, split = [], dialect.Parser.split
    monkeypatch.setattr(dialect.Parser, "split", lambda *given: threads.append(given[-1]) or split(*given))
    monkeypatch.setattr(dialect, "_THREAD_BYTES", 2**19)
    path = saved(tmp_path / "a.csv", "x,t\n" + f"1.5,{'a' * 2000}\n" * 3000)
    with dask.config.set(num_workers=2):
        assert rows_of(read_csv(path, ["x"])).tolist() == [[1.5]] * 3000
    assert threads == [2, 1]


def test_duckdb_loads_no_extension():
    query = (
        "SELECT current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
    )
    assert dialect._connect().sql(query).fetchall() == [(False, False)]


def test_a_copy_that_is_made_again_has_the_same_bytes(tmp_path, monkeypatch):
    """DuckDB's batches end where its buffers do, and so differ with its threads."""
    monkeypatch.setattr(dialect, "_BUFFERS", {"buffer_size": 2**15, "max_line_size": 2**15})
    monkeypatch.setattr(dialect, "_BATCH_BYTES", 2**16)
    rows = "".join(f"{i / 7 if i % 999 else ''},t{i % 5}\n" for i in range(60_000))
    with dask.config.set(num_workers=2):
        copy = chunks_of(read_csv(saved(tmp_path / "a.csv", f"x,t\n{rows}"), ["x"]))[0].reader.file.copy
    sent, first = pickle.loads(pickle.dumps(copy)), copy.open().read()
    del copy
    gc.collect()
    assert sent.open().read() == first
    assert sent.held is not None
