"""Cells hold exactly their own rows, in the source's order, wherever the shards lie."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest

from daskkm.engine.cells import Cells
from daskkm.engine.executors import connection
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import EVERY_ROW
from daskkm.engine.shuffle import Share, in_source_order
from daskkm.io.chunks import Block, Chunk
from daskkm.io.opening import open_source
from daskkm.model.space import Space

ROWS = np.random.default_rng(0).random((60_000, 20))


def check_cells(source, memory_limit=None, between=lambda rows: None):
    def cell_of(points):
        return (points.rows[:, 0] * 5).astype(int)

    def all_rows(cell):
        return cell.draw(EVERY_ROW).rows

    source = open_source(source)
    with ShardedRows.open(source, Space(source.feature_names), 5, memory_limit) as rows:
        assert rows.statistics.n_rows == len(ROWS)
        cells = Cells(rows, cell_of, 6)
        between(rows)
        found = cells.map("search", dict.fromkeys(range(5), all_rows))
    expected = [ROWS[(ROWS[:, 0] * 5).astype(int) == cell] for cell in range(6)]
    assert cells.sizes.tolist() == list(map(len, expected))
    for cell in range(5):
        np.testing.assert_array_equal(found[cell], expected[cell])


@pytest.mark.parametrize("memory_limit", [None, "6MB"])
def test_on_threads(memory_limit):
    check_cells(ROWS, memory_limit)


def test_on_workers_whose_rows_interleave(client):
    check_cells(da.from_array(ROWS, (1_001, 20)))


def test_rows_that_workers_have_let_go_are_shuffled_again(client):
    check_cells(ROWS, between=lambda rows: rows.look())


@pytest.mark.parametrize("memory_limit", [None, "6MB"])
def test_small_cells_share_jobs(memory_limit):
    expected, source = (ROWS[:, 0] ** 2 * 300).astype(int), open_source(ROWS)
    wanted = [cell for cell in range(300) if cell % 7]
    with ShardedRows.open(source, Space(source.feature_names), 5, memory_limit) as rows:
        cells = Cells(rows, lambda points: (points.rows[:, 0] ** 2 * 300).astype(int), 300, with_labels=True)
        found = cells.map("search", dict.fromkeys(wanted, lambda cell: cell.draw(EVERY_ROW).rows))
        np.testing.assert_array_equal(cells.labels(), expected)
    for cell in wanted:
        np.testing.assert_array_equal(found[cell], ROWS[expected == cell])


class Numbered(Chunk):
    def __init__(self, numbers):
        self.numbers = numbers

    @property
    def n_rows(self):
        return len(self.numbers)

    def blocks(self, start, stop, block_rows):
        for first in range(start, stop, block_rows):
            numbers = self.numbers[first:stop][:block_rows]
            yield Block(numbers[:, None], positions=numbers)


@pytest.mark.parametrize("run", [1, 30, 400])
def test_the_merge_holds_few_rows(run):
    owners = np.random.default_rng(run).integers(0, 4, 2000 // run).repeat(run)
    chunks = [Numbered(np.flatnonzero(owners == owner)) for owner in np.unique(owners)]
    blocks = list(in_source_order([Share(c, 0, c.n_rows, c.numbers[0]) for c in chunks], 16))
    assert np.concatenate([block.rows[:, 0] for block in blocks]).tolist() == list(range(len(owners)))
    assert max(len(block.rows) for block in blocks) <= 4 * 16


def test_weightless_rows_cause_no_copy_beyond_the_limit():
    rows, weights = np.tile(ROWS, (8, 1)), np.resize([0.0] + [1.0] * 99, 8 * len(ROWS))
    source = open_source(rows, weight=weights)
    with ShardedRows.open(source, Space(source.feature_names), 5, "30MB") as sharded:
        assert sharded.statistics.n_weighty == weights.sum()
        tracemalloc.start()
        cells = Cells(sharded, lambda points: (points.rows[:, 0] * 5).astype(int), 5)
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert cells.sizes.sum() == weights.sum()
    assert kept < 30e6 < rows.nbytes / 2


def test_a_job_for_a_worker_that_has_left_goes_to_another(client):
    no_worker = client.scheduler.address
    assert connection.scatter(client, 7, no_worker).result() == 7
