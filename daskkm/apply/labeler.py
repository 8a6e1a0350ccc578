"""What a model does with one block of rows."""

from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from daskkm.backends.exact.sums import add_costs
from daskkm.backends.interface import Packed
from daskkm.model.fitted import Model

_MOST_KEPT_VALUES = 2**16  # of a model's centres


class Labelled(NamedTuple):
    clusters: np.ndarray  # int32; -1 for a row that is left out as missing
    distances: np.ndarray  # to the cluster's centre; NaN for such a row
    outliers: np.ndarray | None  # if the model has a fence


class Labeler:
    """It travels to workers as the bare centres, and each packs them for its own CPU."""

    def __init__(self, model: Model) -> None:
        self._space, self._centers = model.space, model.centers

    def __getstate__(self) -> dict[str, Any]:
        return {"_space": self._space, "_centers": self._centers}

    @cached_property
    def _packed(self) -> Packed:
        return self._space.backend.pack(self._centers)

    def labels(self, rows: np.ndarray) -> np.ndarray:
        points, usable, _ = self._space.admit(rows)
        return _spread(self._space.backend.labels(points, self._packed).view(np.int32), usable, -1)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        points, usable, _ = self._space.admit(rows)
        return _spread(self._space.distances(points, self._centers), usable, np.nan)

    def label(self, rows: np.ndarray) -> Labelled:
        space = self._space
        points, usable, _ = space.admit(rows)
        labels, squares = space.backend.nearest(points, self._packed)
        outliers = None if space.fence is None else _spread(space.outside(points.rows), usable, False)
        distances = _spread(space.to_distances(squares), usable, np.nan)
        return Labelled(_spread(labels.view(np.int32), usable, -1), distances, outliers)

    def add_costs(self, totals: np.ndarray, rows: np.ndarray, weights: np.ndarray | None) -> None:
        """Count each row in its cluster's exact totals, and add its weighted squared distance."""
        points = self._space.admit(self._space.onto_fence(rows), weights).points
        add_costs(totals, *self._space.backend.nearest(points, self._packed), points.weights)


_labelers: WeakKeyDictionary[Model, Labeler] = WeakKeyDictionary()


def labeler_of(model: Model) -> Labeler:
    """A small model keeps its own, since packing the centres would take much of a call with few rows."""
    is_small = model.centers.size <= _MOST_KEPT_VALUES
    return _labelers.setdefault(model, Labeler(model)) if is_small else Labeler(model)


def _spread(values: np.ndarray, usable: np.ndarray | None, fill: float) -> np.ndarray:
    """Put the values of the usable rows back in their places."""
    if usable is None:
        return values
    result = np.full((len(usable), *values.shape[1:]), fill, values.dtype)
    result[usable] = values
    return result
