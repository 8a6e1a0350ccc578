"""How a running fit tells of its progress."""

import warnings
from typing import NamedTuple

import numpy as np


class Event(NamedTuple):
    """The state after one iteration over all rows."""

    iteration: int  # from 1, in each restart
    centers: np.ndarray  # in original units
    inertia: float  # at these centres
    shift: float  # how far they moved, as `tol` measures it
    restart: int  # from 0


class Observer:
    """Told how a job goes. This one listens in silence."""

    def phase(self, text: str) -> None:
        """A new part of the job begins."""

    def iteration(self, event: Event) -> None:
        pass

    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)
