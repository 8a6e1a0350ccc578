"""Each row's n nearest centres, for one block of rows."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskkm.apply.labeler import spread
from daskkm.backends.priced import Cheapest
from daskkm.backends.ranking import Ranker
from daskkm.io.source import Source
from daskkm.model.fitted import Model
from daskkm.model.settings import check_count
from daskkm.sparse_rows import Rows


class Ranked(NamedTuple):
    clusters: np.ndarray  # (rows, n) int32, the nearest first; -1 for a row that is left out as missing
    distances: np.ndarray  # NaN for such a row


class NearestCenters:
    """It travels to workers as the bare centres, as a `Labeler` does."""

    def __init__(self, model: Model, source: Source, n: int) -> None:
        model = model.for_sparse_rows if source.sparse else model
        check_n_nearest(n, len(model.centers))
        self._space, self._centers, self._n = model.space, model.centers, int(n)
        self._prices = model.prices

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ranker"}

    @cached_property
    def _ranker(self) -> Ranker:
        if self._prices is not None and self._prices.any():  # so that the first is the row's cluster
            return Cheapest(self._space.backend, self._centers, self._prices, self._n)
        return self._space.backend.ranker(self._centers, self._n)

    def clusters(self, rows: Rows) -> np.ndarray:
        points, usable, _ = self._space.admit(rows)
        return spread(self._ranker.labels(points).view(np.int32), usable, -1)

    def rank(self, rows: Rows) -> Ranked:
        points, usable, _ = self._space.admit(rows)
        labels, squares = self._ranker.nearest(points)
        distances = self._space.to_distances(squares)
        return Ranked(spread(labels.view(np.int32), usable, -1), spread(distances, usable, np.nan))


def check_n_nearest(n: Any, k: int) -> None:
    check_count("n_nearest", n)
    if n > k:
        raise ValueError(f"n_nearest is {n:,}, but the model has only {k:,} clusters.")
