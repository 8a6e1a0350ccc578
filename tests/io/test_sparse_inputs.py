"""Every form of sparse rows gives the same blocks."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from helpers import kept_of, rows_of, sparse_topics, weights_of, write
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import daskkm
from daskkm import KMeans
from daskkm.io.columns.sparse_vectors import SPARK_VECTOR, vector_column
from daskkm.io.opening import open_source
from daskkm.sparse_rows import SparseRows

X, TOPICS = sparse_topics(60, 80, 3)
DENSE = X.toarray()
FRAME = pd.DataFrame.sparse.from_spmatrix(X, columns=[f"term {i}" for i in range(80)])


def assert_rows(source, dense):
    assert rows_of(source, 7).tobytes() == SparseRows.of(dense.astype(float)).tobytes()


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_every_format(kind):
    for matrix in sp.csr_matrix(X), sp.csr_array(X, dtype=np.float32), sp.csr_array(X > 0):
        assert_rows(matrix.asformat(kind), matrix.toarray())


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([40, 3000]), st.booleans(), st.sampled_from(["f8", "f4", "i1"]))
def test_any_order_repeats_and_stored_zeros(seed, width, repeats, dtype):
    generator = np.random.default_rng(seed)
    lengths = generator.choice([0, 1, 8, 16, 17, 40, width], 9)
    columns = np.concatenate([generator.choice(width, length, repeats) for length in lengths])
    matrix = sp.csr_array((9, width), dtype=dtype)
    matrix.indptr, matrix.indices = np.r_[0, lengths.cumsum()], columns  # both of 64 bits
    matrix.data = generator.integers(-2, 3, len(columns)).astype(dtype)
    before = matrix.indices.copy(), matrix.data.copy()
    assert_rows(matrix, matrix.toarray())
    assert_array_equal((matrix.indices, matrix.data), before)


def test_narrow_rows_are_read_as_dense_ones():
    assert_array_equal(rows_of(X[:, :32]), DENSE[:, :32])


def test_bad_matrices_are_refused():
    gappy, outside, tangled = X.copy(), X.copy(), X.copy()
    gappy.data[X.indptr[9]], outside.indices[X.indptr[11]], tangled.indptr[3] = np.inf, 80, 10**6
    for matrix, message in [
        (gappy, f"In row 9, column 'x{X.indices[X.indptr[9]]}' is null"),
        (outside, "In row 11, a value is stored for column 80"),
        (tangled, "indptr does not ascend"),
        (sp.csr_array((5, 2**31)), "the most that daskkm takes"),
        (sp.csr_array((0, 50)), "0 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            KMeans(2).fit(matrix)


def test_npz(tmp_path):
    sp.save_npz(tmp_path / "rows.npz", X.tocsc())
    assert_rows(tmp_path / "rows.npz", DENSE)
    np.savez(tmp_path / "dense.npz", DENSE)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "rows.npz").read_bytes()[:300])
    for name in "dense.npz", "cut.npz":
        with pytest.raises(ValueError, match=f"{name} is not a whole sparse matrix"):
            KMeans(2).fit(tmp_path / name)


def test_dask_arrays():
    chunks = da.from_array(DENSE, (25, 30)).map_blocks(sp.csr_matrix)
    assert_rows(chunks, DENSE)
    model = KMeans(3, random_state=0).fit(chunks)
    assert_array_equal(model.labels_.compute(), model.predict(X))


def test_pandas_frames():
    frame = FRAME.assign(age=np.arange(60), w=np.arange(60) / 2, text="a")
    source = open_source(frame, weight="w", features=["age", *FRAME], keep=["text"])
    assert_rows(source, np.column_stack([np.arange(60), DENSE]))
    assert_array_equal(weights_of(source), frame.w)
    assert kept_of(source)["text"].to_pylist() == ["a"] * 60

    model = KMeans(3, random_state=0).fit(FRAME)
    assert list(model.feature_names_in_) == list(FRAME) and model.top_terms(1)[0][0] in FRAME
    for same in frame.iloc[:, ::-1], FRAME.sparse.to_dense(), X, dd.from_pandas(FRAME, 2):
        assert_array_equal(np.asarray(model.predict(same)), model.labels_)
    with pytest.raises(ValueError, match="no column 'term 0'"):
        model.predict(FRAME.iloc[:, 1:])


def test_a_pandas_fill_value_other_than_zero_is_kept():
    frame = pd.DataFrame(np.where(DENSE, DENSE, np.nan)).astype(pd.SparseDtype(float))
    assert_array_equal(rows_of(frame), np.where(DENSE, DENSE, np.nan))


def test_spark_vectors(tmp_path):
    cells = vector_column(SparseRows.of(DENSE)).to_pylist()
    cells[5] = {"type": 1, "size": None, "indices": None, "values": DENSE[5].tolist()}
    cells[6] |= {name: cells[6][name][::-1] for name in ("indices", "values")}
    columns = {"v": pa.array(cells, SPARK_VECTOR), "age": np.arange(60)}
    path = write(tmp_path / "rows.parquet", columns, row_group_size=17)
    assert_rows(daskkm.read_parquet(path, "v"), DENSE)
    assert_rows(pa.table(columns), np.column_stack([DENSE, np.arange(60)]))
    assert_rows(daskkm.read_parquet(path, "v", filters="age >= 30").to_dask_array() * 1, DENSE[30:])

    cells[9] = None
    gappy = write(tmp_path / "gappy.parquet", {"v": pa.array(cells, SPARK_VECTOR)})
    model = KMeans(3, missing="drop", random_state=0).fit(gappy)
    assert_array_equal(model.labels_, np.where(np.arange(60) == 9, -1, model.predict(X)))
    model.write_labels(X, tmp_path / "labels", keep="all")
    assert_rows(pq.read_table(tmp_path / "labels", columns=["features"]), DENSE)


def test_pipelines():
    texts = [" ".join(f"word{i}" for i in row.indices) for row in X]
    labels = make_pipeline(TfidfVectorizer(), KMeans(3, random_state=0)).fit(texts).predict(texts)
    assert len(set(zip(labels, TOPICS, strict=True))) == 3
    table = pd.DataFrame({"shop": np.arange(60) % 45, "kind": TOPICS, "size": TOPICS * 5.0})
    encoder = make_column_transformer((OneHotEncoder(), ["shop", "kind"]), (StandardScaler(), ["size"]))
    labels = make_pipeline(encoder, KMeans(3, random_state=0)).fit_predict(table)
    assert sp.issparse(encoder.transform(table)) and len(set(zip(labels, TOPICS, strict=True))) == 3


def test_sparse_vectors_need_whole_indices():
    vectors = pa.array([{"type": 0, "size": 100, "indices": [np.nan], "values": [1.0]}] * 3)
    with pytest.raises(ValueError, match="not whole numbers"):
        KMeans(1).fit(pa.table({"v": vectors}))
