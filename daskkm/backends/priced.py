"""How a model with prices labels rows."""

from functools import cached_property
from typing import Any

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.backends.interface import Backend, Packed
from daskkm.backends.prices.offers import Wanted


class Cheapest:
    """Each row's cheapest centre or, given n, its n cheapest in order. It travels as the bare centres."""

    def __init__(
        self, backend: Backend, centers: np.ndarray, prices: np.ndarray, n: int | None = None
    ) -> None:
        self._backend, self._centers, self._wanted = backend, centers, Wanted(prices, n or 1)
        self._places = 0 if n is None else slice(n)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_packed"}

    @cached_property
    def _packed(self) -> Packed:
        return self._backend.pack(self._centers)

    def labels(self, points: Points) -> np.ndarray:
        return self.nearest(points)[0]

    def nearest(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The labels, and the squares of the distances to those centres."""
        labels, squares = self._backend.cheapest(points, self._packed, self._wanted)
        return labels[:, self._places], squares[:, self._places]
