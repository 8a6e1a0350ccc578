"""Labels as Parquet, written in parallel by whoever reads the rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa

from daskkm.apply.label_columns import PLAIN_LABELS, LabelColumns, LabelOptions, label_schema
from daskkm.apply.label_files import GROUP_BYTES, write_part
from daskkm.apply.labeler import Labeler, Labelled
from daskkm.apply.partitions import BUFFER_COPIES, SMALLEST_BUFFER, PartitionWriter, buffer_bytes
from daskkm.apply.ranking import NearestCenters, Ranked
from daskkm.apply.runs import Run, RunStore
from daskkm.backends.ranking import ROOM_BYTES
from daskkm.engine.executors.interface import Executor, NeedsOf
from daskkm.engine.memory import MemoryLimit, MemoryPlan
from daskkm.engine.needs import pass_needs
from daskkm.engine.one_pass import one_pass
from daskkm.engine.shards import Shard
from daskkm.io.files.atomic import PathLike
from daskkm.io.output.destination import Destination, numbered_parts, partition_part
from daskkm.io.source import Source
from daskkm.model.fitted import Model

_LABEL_BYTES = 24  # for each row: its cluster, distance, file and number
_WRITER_BYTES = 3 * GROUP_BYTES  # a row group, its pages, and the same compressed

_Staged = tuple[dict[str, str], list[np.ndarray]]  # each part's staged file, and each shard's counts


class Written(NamedTuple):
    n_rows: int
    n_missing: int
    n_outliers: int


def check_destination(
    source: Source,
    folder: PathLike,
    overwrite: bool = False,
    flag_outliers: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    options: LabelOptions = PLAIN_LABELS,
) -> Destination:
    """Raise, without writing anything, if `write_labels` would refuse these arguments."""
    label_schema(source, options, flag_outliers)
    destination = Destination(folder, storage_options)
    destination.check(source.underlying().listings, overwrite)
    return destination


def write_labels(
    model: Model,
    source: Source,
    folder: PathLike,
    options: LabelOptions = PLAIN_LABELS,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    memory_limit: MemoryLimit = None,
) -> Written:
    """Write a row of labels for each row of the source: in order, or in order within each cluster."""
    columns, k = LabelColumns(model, source, options), len(model.centers)
    nearest = NearestCenters(model, source, options.n_nearest) if options.n_nearest else None
    # A ranking starts with the row's cluster, which spares a scan, unless a tree leads the row elsewhere.
    is_enough = nearest and not model.tree and model.space.fence is None
    tables = _Tables(None if is_enough else Labeler(model, source), nearest, columns)
    checked = partial(check_destination, source, folder, overwrite, False, storage_options, options)
    with (destination := checked()).staging() as staging:
        with one_pass(source, _needs(source, k, options), memory_limit) as executor:
            if options.partition_by_cluster:
                store = RunStore(destination, staging, columns.cluster)
                parts, counts = _write_by_cluster(executor, tables, store, k)
            else:
                parts, counts = _write_in_order(executor, tables, destination, staging)
        if not parts:
            raise ValueError("The data has no rows to label.")
        checked().publish(staging, parts)  # The folder may have been filled meanwhile.
    return Written(*np.sum(counts, axis=0).tolist())


def _needs(source: Source, k: int, options: LabelOptions) -> NeedsOf:
    row_bytes, task_bytes = _LABEL_BYTES, _WRITER_BYTES
    if options.n_nearest:
        row_bytes, task_bytes = row_bytes + options.n_nearest * _LABEL_BYTES, task_bytes + ROOM_BYTES
    if options.partition_by_cluster:
        task_bytes += BUFFER_COPIES * SMALLEST_BUFFER
    return partial(pass_needs, source, k, row_bytes, task_bytes)


@dataclass(frozen=True, repr=False)
class _Tables:
    labeler: Labeler | None
    nearest: NearestCenters | None
    columns: LabelColumns

    def of(self, shard: Shard, plan: MemoryPlan, counts: np.ndarray) -> Iterator[pa.Table]:
        """Each block's labels. `counts` follow the fields of `Written`."""
        for place, block in shard.blocks(plan.block_rows):
            ranked = place.apply(self.nearest.rank, block.rows) if self.nearest else None
            labelled = place.apply(self.labeler.label, block.rows) if self.labeler else _first_of(ranked)
            clusters, _, outliers = labelled
            n_outliers = 0 if outliers is None else np.count_nonzero(outliers)
            counts += len(clusters), np.count_nonzero(clusters < 0), n_outliers
            yield self.columns.table(place, block, labelled, ranked)


def _first_of(ranked: Ranked | None) -> Labelled:
    assert ranked is not None
    return Labelled(ranked.clusters[:, 0].copy(), ranked.distances[:, 0].copy(), None)


def _write_in_order(executor: Executor, tables: _Tables, destination: Destination, staging: str) -> _Staged:
    results = executor.map("label", partial(_write_file, tables, destination, staging))
    return numbered_parts([name for name, counts in results if counts[0]]), [counts for _, counts in results]


def _write_file(
    tables: _Tables, destination: Destination, staging: str, shard: Shard, plan: MemoryPlan
) -> tuple[str, np.ndarray]:
    """Each attempt has a name of its own, so a task that runs twice does no harm."""
    name, counts = uuid4().hex, np.zeros(len(Written._fields), np.int64)
    write_part(destination, f"{staging}/{name}", tables.columns, tables.of(shard, plan, counts))
    return name, counts


def _write_by_cluster(executor: Executor, tables: _Tables, store: RunStore, k: int) -> _Staged:
    results = executor.map("label", partial(_write_runs, tables, store))
    if not (runs := [run for runs, _, _ in results for run in runs]):
        return {}, []
    writer = PartitionWriter(store, tables.columns, min(most_bytes for _, most_bytes, _ in results))
    written = executor.map_each("partition", writer, writer.ranges(runs, range(-1, k)))
    parts = {partition_part(store.column, j): name for files in written for j, name in files.items()}
    return parts, [counts for _, _, counts in results]


def _write_runs(
    tables: _Tables, store: RunStore, shard: Shard, plan: MemoryPlan
) -> tuple[list[Run], int, np.ndarray]:
    most_bytes, counts = buffer_bytes(plan), np.zeros(len(Written._fields), np.int64)
    runs = list(map(store.write, store.sorted(tables.of(shard, plan, counts), most_bytes)))
    return runs, most_bytes, counts
