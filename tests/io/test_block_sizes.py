"""Kept text and lists come in blocks of bounded bytes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import blocks_of, chunks_of, write

from daskkm.io.chunks import KEPT_BYTES
from daskkm.io.opening import open_source
from daskkm.io.parquet.source import open_parquet

SHORT, LONG = 5000, 600
REPEATED = ["a"] * SHORT + ["b" * 33_000] * LONG
DISTINCT = ["a"] * SHORT + [f"{i:33000}" for i in range(LONG)]
X = np.arange(SHORT + LONG, dtype=float)

SOURCES = {
    "dictionary pages": lambda path: write(path, {"x": X, "t": REPEATED}),
    "plain pages": lambda path: write(
        path, {"x": X, "t": DISTINCT}, use_dictionary=False, write_batch_size=8
    ),
    "large pages": lambda path: write(path, {"x": X, "t": DISTINCT}),
    "stored categories": lambda path: write(path, {"x": X, "t": pa.array(REPEATED).dictionary_encode()}),
    "stored lists": lambda path: write(path, {"x": X, "t": [[{"s": text}] for text in REPEATED]}),
    "arrow": lambda _: pa.table({"x": X, "t": [[{"s": text}] for text in REPEATED]}),
    "pandas": lambda _: pd.DataFrame({"x": X, "t": REPEATED}),
    "objects": lambda _: pd.DataFrame({"x": X, "t": pd.Series(REPEATED, dtype=object)}),
    "categories": lambda _: pd.DataFrame({"x": X, "t": pd.Categorical(REPEATED)}),
    "polars": lambda _: pl.DataFrame({"x": X, "t": REPEATED}),
    "polars categories": lambda _: pl.DataFrame({"x": X, "t": pl.Series(REPEATED, dtype=pl.Categorical)}),
}


@pytest.mark.parametrize("name", SOURCES)
def test_blocks_and_their_reader_stay_small_where_rows_grow(tmp_path, name):
    source = open_source(SOURCES[name](tmp_path / "a.parquet"), features=["x"], keep=["t"])
    (chunk,) = chunks_of(source)
    before, rows = pa.total_allocated_bytes(), []
    for block in chunk.blocks(0, chunk.n_rows, 2**20):
        assert block.kept.nbytes <= 1.1 * KEPT_BYTES
        assert pa.total_allocated_bytes() - before <= source.reader_bytes + 2 * KEPT_BYTES
        assert (len(str(block.kept["t"][-1].as_py())) >= 33_000) == (block.rows[-1, 0] >= SHORT)
        rows.append(block.rows[:, 0])
    assert np.array_equal(np.concatenate(rows), X)
    assert len(rows) < 30


def test_a_row_larger_than_a_block_comes_alone(tmp_path):
    columns = {"x": X[:4], "t": ["a", "b" * 2 * KEPT_BYTES, "c", "d"]}
    for data in (pa.table(columns), write(tmp_path / "a.parquet", columns)):
        blocks = blocks_of(open_source(data, features=["x"], keep=["t"]))
        assert [len(block.rows) for block in blocks] == [1, 1, 2]


def test_short_text_comes_in_large_blocks(tmp_path):
    x = np.arange(300_000.0)
    columns = {"x": x, "id": pa.array(x).cast(pa.string()), "zone": pa.array(x % 3).cast(pa.string())}
    for data in (pa.table(columns), write(tmp_path / "a.parquet", columns)):
        blocks = blocks_of(open_source(data, features=["x"], keep=["id", "zone"]), 2**20)
        assert len(blocks) < 8
        assert pa.concat_tables(block.kept for block in blocks) == pa.table(columns).select(["id", "zone"])


def test_text_in_a_filter_is_bounded_too(tmp_path):
    source = open_parquet(write(tmp_path / "a.parquet", {"x": X, "t": REPEATED}), ["x"], filters="t > 'a'")
    (chunk,) = chunks_of(source)
    before = pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() - before for _ in chunk.blocks(0, LONG, 2**20))
    assert peak <= min(source.reader_bytes, 2 * KEPT_BYTES)
