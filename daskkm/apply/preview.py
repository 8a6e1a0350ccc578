"""The rows that plots and reports show, gathered here so that views only have to draw them."""

from typing import NamedTuple

import numpy as np

from daskkm.apply.exemplars import Exemplars, find_exemplars
from daskkm.apply.labeler import Labeler
from daskkm.engine.memory import MemoryLimit
from daskkm.engine.needs import Samples
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES, Sampler
from daskkm.io.source import Source
from daskkm.model.fitted import Model

MOST_LISTED_CLUSTERS = 5000

_SAMPLE_ROWS = 20_000
_SHOWN_TERMS = 256  # about the most columns of sparse rows that a plot makes dense
_EXEMPLARS = 3  # for each cluster, unless there are very many


class Preview(NamedTuple):
    """A sample of the rows that a fit would use, the same each time."""

    rows: np.ndarray
    labels: np.ndarray
    n_rows: int  # that it was drawn from
    files: list[str]
    exemplars: Exemplars | None = None


def preview(model: Model, source: Source, memory_limit: MemoryLimit = None) -> Preview:
    row_values = max(source.row_bytes // 8, _SHOWN_TERMS) if model.space.sparse else source.n_features
    size = max(1, min(_SAMPLE_ROWS, DRIVER_SAMPLE_VALUES // row_values))
    with ShardedRows.open(source, model.space, 1, memory_limit, Samples(size)) as rows:
        n_rows = rows.executor.n_rows
        sample = rows.draw(Sampler(model.seed, per_row=min(1.0, size / n_rows)), keep=False).rows
    labels = Labeler(model).labels(sample) if len(sample) else np.empty(0, np.int32)
    return Preview(sample, labels, n_rows, source.files)


def preview_with_exemplars(model: Model, source: Source, memory_limit: MemoryLimit = None) -> Preview:
    shown, k = preview(model, source, memory_limit), len(model.centers)
    if k > MOST_LISTED_CLUSTERS:
        return shown
    return shown._replace(exemplars=find_exemplars(model, source, _EXEMPLARS if k <= 50 else 1, memory_limit))
