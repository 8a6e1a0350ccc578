import os
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import blocks_of, kept_of, model_at, rows_of, weights_of, write
from numpy.testing import assert_array_equal

from daskkm.engine.one_pass import to_dask_array
from daskkm.io.columns.schema import Feature
from daskkm.io.opening import open_source
from daskkm.io.parquet import footprint
from daskkm.io.parquet.source import open_parquet
from daskkm.simd.transpose import interleave

NAN = np.nan
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_interleave_equals_column_stack(dtype):
    for n_rows in (1, 4, 35, 70):
        for n_columns in range(1, 10):
            columns = np.random.default_rng(0).random((n_columns, n_rows)).astype(dtype)
            rows = np.zeros((n_rows, n_columns + 2), dtype)
            interleave(np.array([column.ctypes.data for column in columns], np.uintp), rows, 1)
            assert_array_equal(rows, np.pad(columns.T, [(0, 0), (1, 1)]))


@pytest.mark.parametrize(
    ("column", "expected", "dtype"),
    [
        (pa.array([Decimal("1.10"), None, Decimal("-0.07")]), [1.1, NAN, -0.07], np.float64),
        (pa.array(np.array([0.5, 65504], np.float16)), [0.5, 65504], np.float32),
        (pa.array([True, None, False]), [1, NAN, 0], np.float32),
        (pa.array([2**64 - 1, 0], pa.uint64()), [2.0**64, 0], np.float64),
        (pa.array([65535, None], pa.uint16()), [65535, NAN], np.float32),
        (pa.array([2**24 + 1], pa.int32()), [2**24 + 1], np.float64),
        (pa.array([30.5, 10.0, None, 30.5]).dictionary_encode(), [30.5, 10, NAN, 30.5], np.float64),
    ],
)
def test_every_kind_of_number_gives_its_values(tmp_path, column, expected, dtype):
    for source in (write(tmp_path / "a.parquet", {"x": column}), pa.table({"x": column})):
        rows = rows_of(open_source(source, features=["x"]))
        assert rows.dtype == dtype
        assert_array_equal(rows[:, 0], expected)


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, lambda item: pa.list_(item, 2)])
def test_lists_are_a_matrix(tmp_path, kind):
    vectors = pa.array([[1, 2], [3, None], [5, 6]], kind(pa.float32()))
    dataset = open_parquet(write(tmp_path / "a.parquet", {"id": [1, 2, 3], "v": vectors}))
    assert (dataset.feature_names, dataset.columns, dataset.dtype) == (["v[0]", "v[1]"], ["v"], np.float32)
    assert_array_equal(rows_of(dataset, 2), [[1, 2], [3, NAN], [5, 6]])


def test_vectors_beside_scalars_and_null_vectors(tmp_path):
    path = write(tmp_path / "a.parquet", {"a": [1.0, 2.0], "v": [None, [3, 4]], "b": [5, None]})
    assert_array_equal(rows_of(open_parquet(path, "all")), [[1, NAN, NAN, 5], [2, 3, 4, NAN]])


def test_spark_vectors_dense_and_sparse(tmp_path):
    vectors = [(0, 3, [0, 2], [7, 8]), (1, None, None, [1, 2, 3]), None, (0, 3, [], []), (0, 3, [3], [1])]
    (chunk,) = (
        open_parquet(write(tmp_path / "a.parquet", {"v": pa.array(vectors, SPARK_VECTOR)})).chunks().chunks
    )
    assert_array_equal(next(chunk.blocks(0, 4, 9)).rows, [[7, 0, 8], [1, 2, 3], [NAN] * 3, [0, 0, 0]])
    assert_array_equal(next(chunk.blocks(1, 2, 9)).rows, [[1, 2, 3]])
    with pytest.raises(ValueError, match=r"row 4 of .*a.parquet, the indices"):
        next(chunk.blocks(3, 5, 9))


def test_files_are_matched_by_name_and_widened(tmp_path):
    write(tmp_path / "1.parquet", {"a": pa.array([1], pa.int8()), "b": pa.array([2], pa.float32())})
    write(tmp_path / "2.parquet", {"b": [0.1], "a": [3.5]})
    write(tmp_path / "3.parquet", {"b": pa.nulls(1), "a": [4]})
    assert_array_equal(rows_of(open_parquet(tmp_path)), [[1, 2], [3.5, 0.1], [4, NAN]])
    assert kept_of(open_source(tmp_path, keep=["a"])).to_pydict() == {"a": [1.0, 3.5, 4.0]}


@pytest.mark.parametrize("filters", [None, [("x", "not in", list(range(20, 45))), ("x", "!=", 3)]])
def test_any_range_of_a_chunk_can_be_read(tmp_path, filters):
    x = np.arange(100.0)
    path = write(tmp_path / "a.parquet", {"v": list(np.c_[x, -x]), "x": x}, row_group_size=13)
    chunks = open_source(open_parquet(path, ["v"], filters=filters), weight="x").chunks().chunks
    expected = x[(x != 3) & ((x < 20) | (x >= 45))] if filters else x
    assert sum(chunk.n_rows for chunk in chunks) == len(expected)
    for chunk in chunks:
        own, expected = np.split(expected, [chunk.n_rows])
        for start in range(0, chunk.n_rows, 6):
            stop = min(start + 17, chunk.n_rows)
            blocks = list(chunk.blocks(start, stop, 5))
            assert all(0 < len(block.rows) <= len(block.rows.base) <= 5 for block in blocks)
            assert_array_equal(np.concatenate([block.rows[:, 1] for block in blocks]), -own[start:stop])
            assert_array_equal(np.concatenate([block.weights for block in blocks]), own[start:stop])
            assert chunk.locate(start) == f"row {own[start]:.0f} of {path}"


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize("options", [{}, {"use_dictionary": False, "compression": None}])
def test_a_row_group_streams_within_the_estimate(tmp_path, vector, options):
    values = np.random.default_rng(0).random((4, 2**21), np.float32)
    columns = (
        {"v": pa.FixedSizeListArray.from_arrays(values.ravel(), 64)}
        if vector
        else dict(zip("abcd", values, strict=True))
    )
    dataset = open_parquet(write(tmp_path / "a.parquet", columns, row_group_size=2**21, **options))
    (chunk,) = dataset.chunks().chunks
    before = pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() - before for _ in chunk.blocks(0, chunk.n_rows, 2**20))
    assert peak <= dataset.reader_bytes < values.nbytes


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"a": [1.0], "b": [2.0]}, ["a", "b"]),
        ({"width": [1], "humidity": [2]}, ["width", "humidity"]),
        ({"id": [1], "text": ["t"], "v": [[1.0]]}, ["v"]),
        ({"row_id": [1], "a": [1.0]}, None),
        ({"userId": [1], "age": [2]}, None),
        ({"x": [1], "label": [2]}, None),
        ({"v": [[1.0]], "score": [0.5]}, None),
        ({"v": [[1.0]], "w": [[1.0]]}, None),
    ],
)
def test_default_columns(tmp_path, columns, expected):
    dataset = open_parquet(write(tmp_path / "a.parquet", columns))
    if expected:
        assert dataset.columns == expected
    else:
        assert "no features chosen" in repr(dataset)
        offered = [name for name in columns if name not in ("row_id", "userId", "label")]
        with pytest.raises(ValueError, match=f"--columns {','.join(offered)}$"):
            open_source(dataset)


def test_a_weight_or_a_model_settles_an_ambiguous_selection(tmp_path):
    dataset = open_parquet(write(tmp_path / "a.parquet", {"b": [1.0], "n": [3], "a": [2.0]}))
    assert open_source(dataset, weight="n").columns == ["b", "a"]
    assert_array_equal(weights_of(open_source(dataset, weight="n")), [3])
    assert_array_equal(rows_of(open_source(dataset, features=["a", "b"])), [[2, 1]])
    with pytest.raises(ValueError, match="name of a column"):
        open_source(dataset, weight=[1])


def test_vector_lengths_must_agree_with_the_model(tmp_path):
    path = write(tmp_path / "a.parquet", {"v": [[1.0, 2.0]], "w[0]": [3.0]})
    assert_array_equal(rows_of(open_source(path, features=["w[0]", "v"])), [[3, 1, 2]])
    with pytest.raises(ValueError, match=r"'v' holds vectors of length 2.* length 3"):
        open_source(path, features=[Feature("v", "number", settled=True, width=3)])


@pytest.mark.parametrize("index", [pd.Index([10, 12, 17], name="n"), pd.RangeIndex(10, 16, 2, name="n")])
def test_a_pandas_index_is_no_feature_but_can_be_kept_and_filtered(tmp_path, index):
    pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index).to_parquet(tmp_path / "a.parquet")
    dataset = open_source(open_parquet(tmp_path, filters=[("n", ">", 10)]), keep=["n"])
    assert_array_equal(rows_of(dataset), [[2], [3]])
    assert kept_of(dataset)["n"].to_pylist() == list(index[1:])


def test_hive_keys_are_no_features_but_can_be_kept_and_filtered(tmp_path):
    root = tmp_path / "x=9"
    for x, month in enumerate(["01", "02", "__HIVE_DEFAULT_PARTITION__"]):
        write(root / "year=2024" / f"month={month}" / "a.parquet", {"x": [float(x)]})
    dataset = open_source(root, keep=["year", "month"])
    assert dataset.columns == ["x"]
    assert kept_of(dataset).to_pydict() == {"year": [2024] * 3, "month": ["01", "02", None]}
    for where, x in [("month = '02'", 1), ("month = 2", 1), ("month is null and year > 2000", 2)]:
        chosen = open_parquet(root, filters=where)
        assert (len(chosen.files), chosen.n_rows, rows_of(chosen).item()) == (1, 1, x)


def test_folders_sort_naturally_and_lists_keep_their_order(tmp_path):
    paths = [write(tmp_path / f"part.{i}", {"x": [float(i)]}) for i in range(12)]
    assert_array_equal(rows_of(open_parquet(tmp_path))[:, 0], range(12))
    assert_array_equal(rows_of(open_parquet(tmp_path / "part.*"))[:, 0], range(12))
    assert_array_equal(rows_of(open_source(paths[::-1]))[:, 0], range(11, -1, -1))


def test_markers_empty_parts_and_odd_names(tmp_path):
    folder = tmp_path / "données [1]"
    for i, name in enumerate(["a b.parq", "b[0].PARQUET", "c", "dé.parquet"]):
        write(folder / name, {"x": [float(i)]})
    write(folder / "empty.parquet", {"other": pa.nulls(0)})
    write(folder / "_temporary" / "a.parquet", {"x": [9.0]})
    for name, text in {"_SUCCESS": "", ".c.crc": "x", "README.md": "notes", "zero.parquet": ""}.items():
        (folder / name).write_text(text)
    (folder / "link.parquet").symlink_to(write(tmp_path / "outside.parquet", {"x": [4.0]}))
    assert_array_equal(rows_of(open_parquet(folder))[:, 0], range(5))
    assert_array_equal(rows_of(open_parquet(folder / "*.parq")), [[0]])
    assert_array_equal(rows_of(open_parquet(folder / "b[0].PARQUET")), [[1]])


def test_mistakes_name_the_cause_and_the_fix(tmp_path):
    path = write(tmp_path / "trips.parquet", {"fare": [1.0], "zone": [["a"]]})
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,4\n")
    for arguments, message in [
        ((path, ["FARE"]), "Did you mean 'fare'"),
        ((path, ["faer"]), "Did you mean 'fare'"),
        ((path, ["zone"]), "'zone' of .*trips.parquet is list<.*string>"),
        ((path, ["fare", "fare"]), "named twice"),
        ((tmp_path / "t.csv",), "not a Parquet file.*convert"),
        ((tmp_path / "*.csv",), "no Parquet data.*t.csv"),
        ((tmp_path / "trip.parquet",), "No file matches.*Did you mean .*trips.parquet"),
        (([],), "No path"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            open_source(open_parquet(*arguments))


def test_an_absent_column_names_the_file(tmp_path):
    write(tmp_path / "1.parquet", {"a": [1.0], "b": [1.0]})
    write(tmp_path / "2.parquet", {"a": [1.0]})
    with pytest.raises(ValueError, match=r"'b' .* not in .*2.parquet"):
        open_source(tmp_path)


def test_bad_rows_name_the_file_and_row(tmp_path):
    write(tmp_path / "1.parquet", {"x": [1.0], "v": [[1, 2]]})
    write(tmp_path / "2.parquet", {"x": [0.0, 1.0, None], "v": [[1, 2], [1], [1, 2]]})
    with pytest.raises(ValueError, match=r"row 1 of .*2.parquet, column 'v' has 1 values"):
        rows_of(open_parquet(tmp_path, ["v"]))
    with pytest.raises(ValueError, match=r"row 2 of .*2.parquet, column 'x0' is null.*drop"):
        model_at(0).predict(open_parquet(tmp_path, ["x"], filters="x != 0 or x is null")).compute()


def test_damaged_files_are_named(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": np.arange(999.0)}, write_page_checksum=True, compression=None)
    data = bytearray(path.read_bytes())
    data[500] ^= 1
    path.write_bytes(data)
    with pytest.raises(OSError, match=r"a.parquet.*checksum"):
        rows_of(open_parquet(path))
    path.write_bytes(data[:-20])
    with pytest.raises(OSError, match=r"a.parquet is truncated"):
        open_parquet(tmp_path)


def test_a_changed_file_is_an_error(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": [1.0, 2.0]})
    dataset = open_parquet(path)
    lazy, blocks = to_dask_array(dataset), dataset.chunks().chunks[0].blocks(0, 2, 1)
    next(blocks)
    write(path, {"x": [3.0, 4.0]})
    os.utime(path, (0, 1))
    for use in (dataset.check, lazy.compute, lambda: next(blocks)):
        with pytest.raises(OSError, match=r"a.parquet has changed"):
            use()
    assert open_parquet(path).fingerprint() != dataset.fingerprint()


def test_the_fingerprint_follows_the_selection(tmp_path):
    path = write(tmp_path / "a.parquet", {"a": [1.0], "b": [2.0]})
    plain = open_parquet(path, ["a"])
    others = [open_parquet(path), open_parquet(path, ["a"], filters="b > 0"), open_source(path, weight="b")]
    assert plain.fingerprint() == open_parquet(tmp_path, ["a"]).fingerprint()
    assert len({dataset.fingerprint() for dataset in [plain, *others]}) == 4


def test_five_thousand_tiny_files_make_few_tasks(tmp_path):
    content = write(tmp_path / "0.parquet", {"x": [1.0, 2.0]}).read_bytes()
    for i in range(1, 5000):
        (tmp_path / f"{i}.parquet").write_bytes(content)
    dataset = open_parquet(tmp_path)
    assert len(pickle.dumps(dataset.chunks().chunks)) < 5000 * 400
    array = to_dask_array(dataset)
    assert array.shape == (10_000, 1)
    assert array.npartitions <= 20
    assert array.sum().compute() == 15_000


def test_wide_results_come_in_bounded_chunks(tmp_path):
    dataset = open_parquet(write(tmp_path / "a.parquet", {"x": np.arange(100_000.0)}))
    wide = model_at(*range(999, -1, -1)).transform(dataset)
    assert wide.shape == (100_000, 1000)
    assert max(wide.chunks[0]) * 8000 <= 2**27
    assert wide[-1, -1].compute() == 99_999


def test_chunks_can_be_read_in_another_process_without_heavy_imports(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": [1.0, None], "n": [1, 2], "v": [[1.0], [2.0]]})
    script = (
        "import pickle, sys, daskkm\n"
        "daskkm.read_parquet(sys.argv[1], 'all').__daskkm_source__.reader_bytes\n"
        "print(next(pickle.load(sys.stdin.buffer).blocks(0, 2, 2)).rows.shape)\n"
        "print({'pandas', 'dask.array', 'pyarrow.dataset', 'distributed', 'sklearn'} & set(sys.modules))"
    )
    chunk = pickle.dumps(open_parquet(path, "all").chunks().chunks[0])
    output = subprocess.check_output([sys.executable, "-c", script, path], input=chunk)
    assert output.decode().splitlines() == ["(2, 3)", "set()"]


def test_one_weight_for_all_rows(tmp_path):
    (block,) = blocks_of(open_source(write(tmp_path / "a.parquet", {"x": [1.0, 2.0]}), weight=3))
    assert_array_equal(block.weights, [3, 3])


@pytest.mark.parametrize("place", ["footer", "page header"])
def test_damaged_metadata_gives_rows_or_an_error_that_names_the_file(tmp_path, monkeypatch, place):
    monkeypatch.setattr(footprint, "_SMALL_GROUP_BYTES", 0)
    path = write(tmp_path / "a.parquet", {"x": [1.0, 2.0], "t": ["a", "b"]}, store_schema=False)
    whole, n_refused = path.read_bytes(), 0
    footer = len(whole) - 8 - pq.read_metadata(path).serialized_size
    for position in range(footer, len(whole) - 8) if place == "footer" else range(4, 24):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x12]) + whole[position + 1 :])
        try:
            source = open_source(open_parquet(path, ["x"], filters="x > 0"), keep=["t"])
            assert source.reader_bytes < 2**25 and len(rows_of(source)) <= 2
        except (OSError, ValueError) as error:
            assert "a.parquet" in str(error) or "column" in str(error)
            n_refused += 1
    assert n_refused > 5
