"""Applying a model to a dataset. The estimator and the command line both come here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskkm.engine.batches import Sampler
from daskkm.engine.executors import check_cluster, current_client
from daskkm.engine.mapping import per_row
from daskkm.engine.rows import ShardedRows
from daskkm.io.files.atomic import PathLike
from daskkm.io.opening import open_source
from daskkm.io.source import Source
from daskkm.model.fitted import Labeler, Model


def predict(model: Model, source: Source) -> Any:
    return per_row(source, Labeler(model).labels, np.int32)


def transform(model: Model, source: Source) -> Any:
    return per_row(source, Labeler(model).distances, np.float64, len(model.centers))


def inertia(model: Model, source: Source, memory_limit: int | str | None = None) -> float:
    with ShardedRows.open(source, model.space, len(model.centers), memory_limit) as rows:
        return float(rows.tally([model.centers])[0].squares.sum()) * model.space.cost_per_square


def sample(model: Model, source: Source, size: int, memory_limit: int | str | None = None) -> np.ndarray:
    """About `size` of the rows that a fit would use. The same rows each time."""
    with ShardedRows.open(source, model.space, len(model.centers), memory_limit) as rows:
        return rows.draw(Sampler(model.seed, per_row=min(1.0, size / rows.executor.n_rows))).rows


def check_destination(
    source: Source, folder: PathLike, keep: Sequence[str], overwrite: bool, fenced: bool
) -> None:
    """Refuse now what `write` would refuse later."""
    from daskkm.apply import labels

    labels.check_destination(open_source(source, keep=keep), folder, overwrite, flag_outliers=fenced)


def write(model: Model, source: Source, folder: PathLike, **options: Any) -> int:
    from daskkm.apply.labels import write_labels

    check_cluster(source)
    threads = sum(client.nthreads().values()) if (client := current_client()) else None
    fenced = model.space.fence is not None
    return write_labels(source, Labeler(model), folder, flag_outliers=fenced, threads=threads, **options)
