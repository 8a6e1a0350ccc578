"""Centres laid out for the scan: in groups of neighbours, one centre to a vector lane."""

import math
from typing import Any, NamedTuple

import numpy as np

from daskkm.backends.exact.distance import aligned_zeros, as_padded, padded
from daskkm.backends.main_axis import along_main_axis, unit_offsets
from daskkm.simd.access import reinterpreted
from daskkm.simd.jit import kernel
from daskkm.simd.products import HAS_PAIRS, HAS_QUADS, QUAD_OFFSET
from daskkm.simd.records import record
from daskkm.simd.vectors import LANES

# Float32 squares overflow soon after this. Rows and centres that lie further out are compared in float64.
HUGE = 2.0**98
TINY = 2.0**-100  # covers whatever float32 loses to underflow
QUANTA = 32000.0  # the length of a vector in int16 steps
NEGLIGIBLE = 2.0**-120  # a squared length that int16 steps need not resolve, as TINY covers it

_CPU = LANES, HAS_QUADS, QUAD_OFFSET  # what the layout depends on
_WORK_FOR_GROUPS = 5200  # k × (d + 4), up to which it is quicker to scan a suspect against all centres
_WORK_PER_BOUND = 48  # the fewest vector operations in a group that repay keeping a bound for it
_FINEST_SPREAD = -416  # as a power of two: a scan must not tell apart what float64's squares cannot
_LARGEST_GROUP = 4096  # a centre's place in its group takes up to 12 low bits of its score


class Quantizer(NamedTuple):
    """How rows and centres are rounded for the scan. Labels do not depend on it, but the searches do."""

    origin: np.ndarray  # the scan sees (x − origin) × scales × unit
    unit: float
    paired: bool  # whether it multiplies pairs of int16, at twice the rate of float32

    @classmethod
    def around(
        cls, centers: np.ndarray, scales: np.ndarray, earlier: "Quantizer | None" = None
    ) -> "Quantizer":
        """An earlier quantizer stays if it is about as good, so that rows need not be staged again."""
        # Rounding grows with distance from the origin, so it goes to a median, which far centres do not move.
        few = centers[:: -(-len(centers) // 15)]
        ranked = np.sort(few, axis=0)
        origin = ranked[len(few) // 2]
        spread = ((ranked[len(few) * 3 // 4] - ranked[len(few) // 4]) * scales).max()
        rounded = _narrowed(origin).astype(np.float64)
        origin = rounded if np.abs((rounded - origin) * scales).max() <= spread else origin
        unit = 2.0 ** (-32 * round(max(math.frexp(spread)[1], _FINEST_SPREAD) / 32))
        is_large = len(scales) >= 24 and len(centers) >= 96 and count_groups(*centers.shape) > 1
        paired = HAS_PAIRS and is_large and far_apart((few - origin) * scales)
        is_same_kind = earlier is not None and paired and earlier.paired and unit == earlier.unit
        if earlier and is_same_kind and np.abs((origin - earlier.origin) * scales).max() <= 4 * spread:
            return earlier
        return cls(origin, unit, paired)


@record
class Coarse(NamedTuple):
    """The centres once more, in int8 plus QUAD_OFFSET. The fields are like those of `Panels`."""

    values: np.ndarray = np.empty((0, 0, 0), np.float32)
    steps: np.ndarray = np.empty(0, np.float32)
    norms: np.ndarray = np.empty(0, np.float32)


@record
class Panels(NamedTuple):
    n_features: int
    centers: np.ndarray  # (k, padded d) float64
    scales: np.ndarray  # per column
    affine: np.ndarray  # (2, padded d): the origin, and scales × unit
    narrow_affine: np.ndarray  # the same in float32
    fits_narrow: bool  # whether that will do for float32 rows
    unit: float
    paired: bool
    error: float  # bounds a score's rounding error, as a share of |x|² + |c|²
    tag_mask: int  # the low bits of a score that hold the centre's place in its group
    tag_error: float  # the share by which they, and the few roundings after, can change a score
    keeps_bounds: bool  # from one move of the centres to the next
    group_size: int
    n_groups: int
    labels: np.ndarray  # the centre at each place; k fills the last panel
    ranks: np.ndarray  # per centre: a tie goes to the lowest
    places: np.ndarray  # per centre
    groups: np.ndarray  # per centre
    values: np.ndarray  # (panels, terms, LANES): −2c as float32, or c as pairs of int16
    lines: np.ndarray  # (places, padded terms): the same values, a centre at a time
    steps: np.ndarray  # per place, if paired: −2 × the value of one int16 step
    norms: np.ndarray  # per place, float32: |c|² less its share of the error
    slack: np.ndarray  # per centre, float32: its part in how far a score may fall short
    tags: np.ndarray  # int32 0, 1, 2, ... for each place
    coarse: Coarse = Coarse()  # empty unless `with_coarse` has added it
    in_fours: bool = False  # whether `values`, `steps` and `norms` are the coarse ones

    def quantizer(self) -> Quantizer:
        return Quantizer(self.affine[0, : self.n_features], self.unit, self.paired)

    def coarsened(self) -> "Panels":
        return self._replace(**self.coarse._asdict(), in_fours=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (_CPU, *self)


def _unpickled(cpu: tuple[int, bool, int], *fields: Any) -> Panels:
    """A cluster's machines can differ, and each needs the layout for its own vectors."""
    sent = Panels(*fields)
    if cpu == _CPU:
        return sent
    order, width = sent.labels[: len(sent.centers)] if sent.keeps_bounds else None, sent.n_features
    return pack(sent.centers[:, :width], sent.scales[:width], order, sent.ranks, sent.quantizer())


def group_size(k: int, n_features: int, work: int = _WORK_PER_BOUND) -> int:
    """Centres that share one lower bound per row. A row's bounds never take much more room than the row."""
    n_panels = -(-k // LANES)
    if k * (n_features + 4) <= _WORK_FOR_GROUPS:
        return n_panels * LANES
    worthwhile = -(-work // (n_features + 4)) * 16 // LANES
    affordable = -(-n_panels // max(16, n_features // 2))
    return min(max(worthwhile, affordable) * LANES, n_panels * LANES, _LARGEST_GROUP)


def count_groups(k: int, n_features: int) -> int:
    return -(-k // group_size(k, n_features))


def arrange(centers: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """An order of the centres that groups those which the same rows find near. It bears on speed alone."""
    size = group_size(*centers.shape)

    def bisect(members: np.ndarray) -> list[np.ndarray]:
        if len(members) <= size:
            return [members]
        members = members[along_main_axis(lifted[members]).argsort()]
        half = -(-len(members) // size) // 2 * size
        return bisect(members[:half]) + bisect(members[half:])

    if len(centers) <= size:
        return np.arange(len(centers))
    offsets = unit_offsets(centers, scales)
    # With many features, a centre near the middle is near to most rows. So |c|² counts as one more
    # coordinate, on the scale that it has beside 2x·c in a squared distance.
    depths = np.einsum("ij,ij->i", offsets, offsets) / (2 * along_main_axis(offsets).std() + 1e-9)
    lifted = np.column_stack([offsets, depths])
    return np.concatenate(bisect(np.arange(len(centers))))


def pack(
    centers: np.ndarray,
    scales: np.ndarray,
    order: np.ndarray | None = None,
    ranks: np.ndarray | None = None,
    quantizer: Quantizer | None = None,
) -> Panels:
    """Lay out centres in the given order. Without one, no bounds will be kept, so groups can be larger."""
    k, n_features = centers.shape
    n_places = k + -k % LANES
    size = group_size(k, n_features, _WORK_PER_BOUND * (5 if order is None else 1))
    labels = np.full(n_places, k, np.uint32)
    labels[:k] = np.arange(k) if order is None else order

    origin, unit, paired = quantizer or Quantizer.around(centers, scales)
    n_terms = -(-n_features // 2) if paired else n_features
    factors, affine = scales * unit, aligned_zeros((2, n_features + -n_features % LANES), np.float64)
    affine[:, :n_features] = origin, factors
    narrow_affine = _narrowed(affine)

    tag_mask = 2 ** (size - 1).bit_length() - 1
    panels = Panels(
        n_features=n_features,
        centers=as_padded(centers),
        scales=padded(scales),
        affine=affine,
        narrow_affine=narrow_affine,
        fits_narrow=bool(
            (narrow_affine[0] == affine[0]).all() and TINY < factors.min() <= factors.max() < HUGE
        ),
        unit=unit,
        paired=paired,
        error=_integer_error(n_features) if paired else (3 * n_features + 16) * 2.0**-24,
        tag_mask=tag_mask,
        tag_error=(tag_mask + 9) * 2.0**-23,
        keeps_bounds=order is not None,
        group_size=size,
        n_groups=-(-k // size),
        labels=labels,
        ranks=np.arange(k) if ranks is None else ranks,
        places=np.zeros(k, np.uint32),
        groups=np.zeros(k + 1, np.uint32),
        values=aligned_zeros((n_places // LANES, n_terms, LANES), np.float32),
        lines=aligned_zeros((n_places, n_terms + -n_terms % LANES), np.float32),
        steps=np.zeros(n_places, np.float32),
        norms=np.full(n_places, HUGE, np.float32),
        slack=np.full(k + 1, np.inf, np.float32),
        tags=np.arange(n_places, dtype=np.int32),
    )
    _fill(panels, np.empty(n_features), panels.lines.view(np.int16))
    return panels


def _narrowed(values: np.ndarray) -> np.ndarray:
    return np.maximum(np.minimum(values, HUGE), -HUGE).astype(np.float32)


def _integer_error(n_features: int) -> float:
    """Rounding to integers moves a vector of length QUANTA by at most √d / 2. Float32 adds a little."""
    return float(1.02 * n_features**0.5 / QUANTA + (n_features / 4 + 48) * 2.0**-24)


def far_apart(offsets: np.ndarray) -> bool:
    """Whether these points can be told apart in int16. If not, most rows would need float64."""
    products = np.einsum("if,jf->ij", offsets, offsets)
    norms = products.diagonal().copy()
    np.fill_diagonal(products, -np.inf)
    to_nearest = norms + (norms - 2 * products).min(axis=1)
    return bool((to_nearest > 100 * _integer_error(offsets.shape[1]) * norms).mean() > 0.75)


@kernel
def _fill(panels: Panels, shifted: np.ndarray, as_pairs: np.ndarray) -> None:
    n_features = panels.n_features
    for place in range(len(panels.centers)):
        label, panel, lane = panels.labels[place], place // LANES, place % LANES
        panels.places[label], panels.groups[label] = place, place // panels.group_size
        norm = 0.0
        for f in range(n_features):
            shifted[f] = (panels.centers[label, f] - panels.affine[0, f]) * panels.affine[1, f]
            norm += shifted[f] * shifted[f]
        if not norm < 4 * HUGE:  # It keeps the score HUGE, a lower bound for the rows that `reach_of` trusts.
            continue
        panels.norms[place] = norm * (1 - panels.error) - TINY
        panels.slack[label] = 2 * (norm * panels.error + TINY)
        if panels.paired:
            step = np.sqrt(max(norm, NEGLIGIBLE)) / QUANTA
            panels.steps[place] = -2 * step
            for f in range(n_features):
                as_pairs[place, f] = np.rint(shifted[f] * (1 / step))
        else:
            for f in range(n_features):
                panels.lines[place, f] = -2 * shifted[f]
        source, target = reinterpreted(panels.lines, np.uint32), reinterpreted(panels.values, np.uint32)
        for term in range(target.shape[1]):
            target[panel, term, lane] = source[place, term]
