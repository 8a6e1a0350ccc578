"""Room for the scans of one batch of suspects, so that kernels need not allocate."""

from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import aligned_zeros
from daskkm.simd.records import record
from daskkm.simd.vectors import LANES, STACK

SPAN = 2**14  # the most rows that one batch's suspects are spread over
_LARGEST_BATCH = 1536
_SPARE = 96  # places for whole vectors, and for looking ahead
_STAGE_BYTES = 2**20  # A typical batch, in int16, fills half of this, and stays in the second-level cache.


@record
class Workspace(NamedTuple):
    size: int  # the most suspects in a batch
    rows: np.ndarray  # per suspect: its number
    origins: np.ndarray  # and the label that it came with
    queue: np.ndarray  # the rows to scan against one group
    starts: np.ndarray  # per queued row: where its values start
    contenders: np.ndarray  # the places in the queue whose least score is within reach
    scores: np.ndarray  # per scanned row: its least score
    least: np.ndarray  # lower bounds on its two least distances in the group
    next_least: np.ndarray
    spare: np.ndarray  # four more floats for each, which a scan names as it needs
    homes: np.ndarray  # per row of the span: where it starts in `staged`
    floors: np.ndarray  # and a lower bound on the distance to its own centre
    tile: np.ndarray  # LANES rows, a feature at a time; or one staged row
    staged: np.ndarray  # the batch's rows or, if `lasting`, all rows
    lasting: bool = False

    @classmethod
    def of(cls, n_features: int) -> "Workspace":
        size = min(_LARGEST_BATCH, max(64, _STAGE_BYTES // (3 * n_features))) // 32 * 32
        places = size + _SPARE
        rows, origins, queue, contenders = aligned_zeros((4, places), np.uint32)
        floats = aligned_zeros((7, places), np.float32)
        return cls(
            size=size,
            rows=rows,
            origins=origins,
            queue=queue,
            starts=np.zeros(places, np.int64),
            contenders=contenders,
            scores=floats[0],
            least=floats[1],
            next_least=floats[2],
            spare=floats[3:],
            homes=np.empty(SPAN, np.int64),
            floors=np.empty(SPAN, np.float32),
            tile=aligned_zeros(((n_features + STACK) * LANES,), np.float32),
            staged=np.empty(size * (n_features + 2) + 2 * LANES, np.float32),
        )

    def keeping(self, staged: np.ndarray | None) -> "Workspace":
        """With the rows that `stage_all` has made, if any."""
        return self if staged is None else self._replace(staged=staged, lasting=True)
