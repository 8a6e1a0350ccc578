"""Sorted runs: the files of an external sort of tables by cluster.

A run is a row of small pieces, each an Arrow stream. Its index tells each piece's place and clusters, so a
task can read the pieces of its own clusters alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa

from daskkm.io.columns import arrow
from daskkm.io.output.destination import Destination

_MOST_PIECES, _SMALLEST_PIECE = 256, 2**14
_PIECES_PER_READ = 16
_BYTES_PER_ROW = 24  # for sorting
_BYTES_PER_COLUMN = 256  # of a table, whatever its rows


class Run(NamedTuple):
    path: str
    offsets: np.ndarray  # where each piece starts, and where the last ends
    firsts: np.ndarray  # each piece's lowest cluster
    lasts: np.ndarray  # and its highest

    def within(self, clusters: range) -> Run:
        start, stop = self.lasts.searchsorted(clusters.start), self.firsts.searchsorted(clusters.stop)
        return Run(self.path, self.offsets[start : stop + 1], self.firsts[start:stop], self.lasts[start:stop])


class Sorted(NamedTuple):
    """Rows in memory, with their order by cluster. Those of one cluster stay as they came."""

    table: pa.Table
    order: np.ndarray
    clusters: np.ndarray  # in that order
    is_full: bool  # so that more rows may follow

    def take(self, start: int, stop: int) -> pa.Table:
        return self.table.take(arrow.from_numpy(self.order[start:stop]))


@dataclass(frozen=True, repr=False)
class RunStore:
    """Runs lie in the staging folder, which all workers share."""

    destination: Destination
    staging: str
    column: str  # with the cluster, where null counts as −1

    def sorted(self, tables: Iterable[pa.Table], most_bytes: int) -> Iterator[Sorted]:
        """A buffer at a time. Let go of each before asking for the next."""
        pending, n_bytes = [], 0
        for table in tables:
            pending.append(table)
            n_bytes += table.nbytes + _BYTES_PER_ROW * len(table) + _BYTES_PER_COLUMN * table.num_columns
            if n_bytes >= most_bytes:
                yield self._sort(pending, is_full=True)
                n_bytes = 0
        if pending:
            yield self._sort(pending, is_full=False)

    def read(self, runs: Iterable[Run], clusters: range) -> Iterator[pa.Table]:
        """The rows of these clusters, run by run."""
        for run in (run.within(clusters) for run in runs):
            for first in range(0, len(run.firsts), _PIECES_PER_READ):
                offsets = run.offsets[first : first + _PIECES_PER_READ + 1].tolist()
                with self.destination.task_errors():
                    content = self.destination.storage.fs.cat_file(
                        run.path, start=offsets[0], end=offsets[-1]
                    )
                stream = pa.BufferReader(content)
                table = pa.concat_tables(pa.ipc.open_stream(stream).read_all() for _ in offsets[1:])
                start, stop = self._clusters(table).searchsorted([clusters.start, clusters.stop])
                if stop - start == len(table):
                    yield table
                elif start < stop:  # A slice would keep all that was read.
                    yield table.take(arrow.from_numpy(np.arange(start, stop)))

    def remove(self, runs: Iterable[Run]) -> None:
        with self.destination.task_errors():
            for run in runs:
                self.destination.storage.fs.rm_file(run.path)

    def _sort(self, pending: list[pa.Table], is_full: bool) -> Sorted:
        table = pa.concat_tables(pending).combine_chunks()
        pending.clear()
        clusters = self._clusters(table)
        order = clusters.argsort(kind="stable")
        return Sorted(table, order, clusters[order], is_full)

    def write(self, rows: Sorted) -> Run:
        n_rows, path, offsets = len(rows.order), f"{self.staging}/{uuid4().hex}", [0]
        n_pieces = max(1, min(_MOST_PIECES, n_rows, rows.table.nbytes // _SMALLEST_PIECE))
        cuts = np.arange(n_pieces + 1) * n_rows // n_pieces
        with self.destination.task_errors(), self.destination.open(path) as file:
            for start, stop in pairwise(cuts):
                with pa.ipc.new_stream(file, rows.table.schema) as writer:
                    writer.write_table(rows.take(start, stop))
                offsets.append(file.tell())
        return Run(path, np.array(offsets), rows.clusters[cuts[:-1]], rows.clusters[cuts[1:] - 1])

    def _clusters(self, table: pa.Table) -> np.ndarray:
        column = table[self.column].combine_chunks()
        return np.where(arrow.is_valid(column), arrow.to_numpy(column), np.int32(-1))
