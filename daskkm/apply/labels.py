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
from daskkm.apply.labeler import Labeler
from daskkm.engine.memory import MemoryLimit, MemoryPlan
from daskkm.engine.needs import pass_needs
from daskkm.engine.one_pass import one_pass
from daskkm.engine.shards import Shard
from daskkm.io.files.atomic import PathLike
from daskkm.io.output.destination import Destination
from daskkm.io.source import Source
from daskkm.model.fitted import Model

_LABEL_BYTES = 24  # for each row: its cluster, distance, file and number
_WRITER_BYTES = 3 * GROUP_BYTES  # a row group, its pages, and the same compressed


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
    """Write a row of labels for each row of the source, in order."""
    columns = LabelColumns(model, source, options)
    checked = partial(check_destination, source, folder, overwrite, False, storage_options, options)
    needs_of = partial(pass_needs, source, len(model.centers), _LABEL_BYTES, _WRITER_BYTES)
    with (destination := checked()).staging() as staging:
        writer = _PartWriter(Labeler(model, source), columns, destination, staging)
        with one_pass(source, needs_of, memory_limit) as executor:
            parts = {name: written for name, written in executor.map("label", writer) if written.n_rows}
        if not parts:
            raise ValueError("The data has no rows to label.")
        checked().publish(staging, list(parts))  # The folder may have been filled meanwhile.
    return Written(*map(sum, zip(*parts.values(), strict=True)))


@dataclass(frozen=True, repr=False)
class _PartWriter:
    labeler: Labeler
    columns: LabelColumns
    destination: Destination
    staging: str

    def __call__(self, shard: Shard, plan: MemoryPlan) -> tuple[str, Written]:
        """Write one file. Each attempt has a name of its own, so a task that runs twice does no harm."""
        name, counts = uuid4().hex, np.zeros(len(Written._fields), np.int64)
        write_part(
            self.destination, f"{self.staging}/{name}", self.columns, self._tables(shard, plan, counts)
        )
        return name, Written(*counts.tolist())

    def _tables(self, shard: Shard, plan: MemoryPlan, counts: np.ndarray) -> Iterator[pa.Table]:
        for place, block in shard.blocks(plan.block_rows):
            clusters, _, outliers = labelled = place.apply(self.labeler.label, block.rows)
            n_outliers = 0 if outliers is None else np.count_nonzero(outliers)
            counts += len(clusters), np.count_nonzero(clusters < 0), n_outliers
            yield self.columns.table(place, block, labelled)
