"""From sorted runs to one label file for each cluster, in bounded memory.

The clusters are cut into ranges of about equal bytes, and a task gathers each range from all runs. A range
that is still too large for memory is written as runs of its own, and cut again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa

from daskkm.apply.label_columns import LabelColumns
from daskkm.apply.label_files import GROUP_BYTES, write_part
from daskkm.apply.runs import Run, RunStore, Sorted
from daskkm.engine.memory import MemoryPlan

# The tables as they came, the same joined, what is taken from them, and what Arrow has yet to hand back.
BUFFER_COPIES = 4
SMALLEST_BUFFER, _LARGEST_BUFFER = 2**22, 2**27

_FILL = 0.7  # of a buffer, that a range is meant to take
_FEWEST_RANGES = 8  # that runs are worth cutting into, even if their pieces are few


class ClusterRange(NamedTuple):
    clusters: range  # −1 stands for the rows without one
    runs: list[Run]


def buffer_bytes(plan: MemoryPlan) -> int:
    """The plan has set the smallest buffer aside already."""
    return min(SMALLEST_BUFFER + plan.room // BUFFER_COPIES, _LARGEST_BUFFER)


@dataclass(frozen=True, repr=False)
class PartitionWriter:
    store: RunStore
    columns: LabelColumns
    most_bytes: int

    def __call__(self, part: ClusterRange) -> dict[int, str]:
        """Write the range's files, under names of their own. Returns each cluster's."""
        clusters, tables = part.clusters, self.store.read(part.runs, part.clusters)
        if len(clusters) == 1:
            first = next(tables, None)
            return {} if first is None else {clusters[0]: self._write(chain([first], tables))}
        buffers = self.store.sorted(tables, self.most_bytes)
        rows = next(buffers, None)
        if rows is None or not rows.is_full:
            return {} if rows is None else self._write_each(rows)
        runs = [self.store.write(rows)]
        del rows
        runs += map(self.store.write, buffers)
        written = {j: name for inner in self.ranges(runs, clusters) for j, name in self(inner).items()}
        self.store.remove(runs)
        return written

    def ranges(self, runs: Sequence[Run], clusters: range) -> list[ClusterRange]:
        """Two or more, since a task may be handed one that has proved too large."""
        middles = np.concatenate([(run.firsts + run.lasts) // 2 for run in runs])
        order = middles.argsort()
        ends = np.concatenate([np.diff(run.offsets) for run in runs])[order].cumsum()
        # Each range reads at least one piece of each run, so there must be fewer ranges than pieces.
        most = max(_FEWEST_RANGES, len(middles) // len(runs))
        n_ranges = min(max(2, len(runs), int(ends[-1] / self.most_bytes / _FILL) + 1), most)
        marks = middles[order[ends.searchsorted(np.arange(1, 4 * n_ranges) * (ends[-1] / (4 * n_ranges)))]]
        # A cluster that fills much of a range gets its own, as then its rows need no sorting.
        large = marks[1:][marks[1:] == marks[:-1]]
        cuts = {clusters.start, clusters.stop, *np.concatenate([marks[3::4] + 1, large, large + 1]).tolist()}
        if len(cuts) == 2:
            cuts.add(clusters.stop - 1)
        inner = (range(*bounds) for bounds in pairwise(sorted(cuts)))
        return [ClusterRange(each, [run.within(each) for run in runs]) for each in inner]

    def _write_each(self, rows: Sorted) -> dict[int, str]:
        clusters, starts = np.unique(rows.clusters, return_index=True)
        step = max(1, len(rows.order) * GROUP_BYTES // rows.table.nbytes)
        return {
            cluster: self._write(rows.take(at, min(at + step, stop)) for at in range(start, stop, step))
            for cluster, (start, stop) in zip(
                clusters.tolist(), pairwise([*starts.tolist(), len(rows.order)]), strict=True
            )
        }

    def _write(self, tables: Iterable[pa.Table]) -> str:
        """The folder's name holds the cluster, so the file does not."""
        store, name = self.store, uuid4().hex
        without_cluster = (table.drop_columns(store.column) for table in tables)
        write_part(store.destination, f"{store.staging}/{name}", self.columns, without_cluster)
        return name
