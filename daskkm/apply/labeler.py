"""What a model does with one block of rows."""

from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.exact.sums import add_costs
from daskkm.backends.interface import Packed
from daskkm.backends.priced import Cheapest
from daskkm.backends.trees.descent import Descent
from daskkm.io.source import Source
from daskkm.model.fitted import Model
from daskkm.sparse_rows import Rows, stored_values

_MOST_KEPT_VALUES = 2**16  # of a model's centres
_MOST_KEPT_SPARSE = 2**20


class Labelled(NamedTuple):
    clusters: np.ndarray  # int32; -1 for a row that is left out as missing
    distances: np.ndarray  # to the cluster's centre; NaN for such a row
    outliers: np.ndarray | None  # if the model has a fence


class Labeler:
    """It travels to workers as the bare centres, and each packs them for its own CPU."""

    def __init__(self, model: Model, source: Source | None = None) -> None:
        """Given the source, a dense model meets sparse rows as they are, and not with their zeros."""
        model = model.for_sparse_rows if source and source.sparse else model
        self._space, self._centers = model.space, model.centers
        # What decides, if not the distance alone
        self._rule: Descent | Cheapest | None = model.tree and Descent(model.tree, model.space.backend)
        if model.prices is not None and model.prices.any():
            self._rule = Cheapest(model.space.backend, model.centers, model.prices)

    def __getstate__(self) -> dict[str, Any]:
        return {"_space": self._space, "_centers": self._centers, "_rule": self._rule}

    @cached_property
    def _packed(self) -> Packed:
        return self._space.backend.pack(self._centers)

    def labels(self, rows: Rows) -> np.ndarray:
        points, usable, _ = self._space.admit(rows)
        return spread(self._labels(points).view(np.int32), usable, -1)

    def distances(self, rows: Rows) -> np.ndarray:
        points, usable, _ = self._space.admit(rows)
        backend = self._space.backend
        squares = backend.squared_distances(points, self._packed if self._space.sparse else self._centers)
        return spread(self._space.to_distances(squares), usable, np.nan)

    def label(self, rows: Rows) -> Labelled:
        space = self._space
        points, usable, _ = space.admit(rows)
        labels, squares = self._nearest(points)
        outliers = None if space.fence is None else spread(space.outside(points.rows), usable, False)
        distances = spread(space.to_distances(squares), usable, np.nan)
        return Labelled(spread(labels.view(np.int32), usable, -1), distances, outliers)

    def add_costs(self, totals: np.ndarray, rows: Rows, weights: np.ndarray | None) -> None:
        """Count each row in its cluster's exact totals, and add its weighted squared distance."""
        points = self._space.admit(self._space.onto_fence(rows), weights).points
        add_costs(totals, *self._nearest(points), points.weights)

    def _labels(self, points: Points) -> np.ndarray:
        return self._rule.labels(points) if self._rule else self._space.backend.labels(points, self._packed)

    def _nearest(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        return self._rule.nearest(points) if self._rule else self._space.backend.nearest(points, self._packed)


_labelers: WeakKeyDictionary[Model, Labeler] = WeakKeyDictionary()


def labeler_of(model: Model, source: Source) -> Labeler:
    """A small model keeps its own, since packing the centres would take much of a call with few rows."""
    model = model.for_sparse_rows if source.sparse else model
    is_small = stored_values(model.centers).size <= (
        _MOST_KEPT_SPARSE if model.space.sparse else _MOST_KEPT_VALUES
    )
    return _labelers.setdefault(model, Labeler(model)) if is_small else Labeler(model)


def spread(values: np.ndarray, usable: np.ndarray | None, fill: float) -> np.ndarray:
    """Put the values of the usable rows back in their places."""
    if usable is None:
        return values
    result = np.full((len(usable), *values.shape[1:]), fill, values.dtype)
    result[usable] = values
    return result
