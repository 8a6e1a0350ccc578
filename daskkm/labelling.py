"""Applying a model to a dataset. The estimator and the command line both come here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskkm.atomic import PathLike
from daskkm.data.dataset import Dataset
from daskkm.data.sources import as_dataset
from daskkm.engine.batches import Lottery
from daskkm.engine.executors import check_cluster, current_client
from daskkm.engine.mapping import per_row
from daskkm.engine.rows import Rows
from daskkm.model import Labeler, Model


def predict(model: Model, dataset: Dataset) -> Any:
    return per_row(dataset, Labeler(model).labels, np.int32)


def transform(model: Model, dataset: Dataset) -> Any:
    return per_row(dataset, Labeler(model).distances, np.float64, len(model.centers))


def inertia(model: Model, dataset: Dataset, memory_limit: int | str | None = None) -> float:
    with Rows.open(dataset, model.space, len(model.centers), memory_limit) as rows:
        return float(rows.tally([model.centers])[0].squares.sum()) * model.space.cost_per_square


def sample(model: Model, dataset: Dataset, size: int, memory_limit: int | str | None = None) -> np.ndarray:
    """About `size` of the rows that a fit would use. The same rows each time."""
    with Rows.open(dataset, model.space, len(model.centers), memory_limit) as rows:
        return rows.draw(Lottery(model.seed, per_row=min(1.0, size / rows.executor.n_rows))).rows


def check_destination(
    dataset: Dataset, folder: PathLike, keep: Sequence[str], overwrite: bool, fenced: bool
) -> None:
    """Refuse now what `write` would refuse later."""
    from daskkm.data import labels

    labels.check_destination(as_dataset(dataset, keep=keep), folder, overwrite, flag_outliers=fenced)


def write(model: Model, dataset: Dataset, folder: PathLike, **options: Any) -> int:
    from daskkm.data.labels import write_labels

    check_cluster(dataset)
    threads = sum(client.nthreads().values()) if (client := current_client()) else None
    fenced = model.space.fence is not None
    return write_labels(dataset, Labeler(model), folder, flag_outliers=fenced, threads=threads, **options)
