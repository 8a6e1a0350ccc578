"""The weight, mean and inertia of any run of ascending values, in constant time.

Differences of prefix sums would lose the data's spread beside an offset, a fill value or a heavy weight.
So runs are only ever joined, and a join adds and multiplies numbers that are not negative.
"""

from typing import NamedTuple

import numpy as np
from numba import int64
from numba.cpython.unsafe.numbers import leading_zeros

from daskkm.simd.jit import helper, kernel

_SECTION_BITS = 4
_SECTION = 2**_SECTION_BITS


class Run(NamedTuple):
    weight: float
    lead: float  # from its first value to its mean
    trail: float  # from its mean to the first value after it
    inertia: float  # about its mean


class Runs(NamedTuple):
    """Stored runs, of which at most four make up any run that leaves its section of 16 values."""

    weights: np.ndarray
    gaps: np.ndarray  # from each value to the next
    heads: np.ndarray  # from the start of its section to each value
    tails: np.ndarray  # from each value to the end of its section
    spans: np.ndarray  # a disjoint sparse table: from each section to the middle of its 2**level sections

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> "Runs":
        n_sections, width = len(values) >> _SECTION_BITS, len(Run._fields)
        heads, tails = np.empty((2, len(values), width))
        spans = np.empty((n_sections.bit_length() + 1, n_sections, width))
        runs = cls(weights, np.diff(values, append=values[-1]), heads, tails, spans)
        _fill_sections(runs)
        _fill_spans(runs)
        return runs

    @property
    def inertia(self) -> float:
        """Of all values as one run."""
        return float(_whole_inertia(self))


@helper
def joining_cost(left: Run, right: Run) -> float:
    """The inertia that two neighbours gain as one run: Ward's criterion."""
    distance = left.trail + right.lead
    return left.weight * (right.weight / (left.weight + right.weight)) * distance * distance


@helper
def _joined(left: Run, right: Run) -> Run:
    weight, distance = left.weight + right.weight, left.trail + right.lead
    return Run(
        weight,
        left.lead + distance * (right.weight / weight),
        right.trail + distance * (left.weight / weight),
        left.inertia + right.inertia + joining_cost(left, right),
    )


@helper
def _single(runs: Runs, i: int) -> Run:
    return Run(runs.weights[i], 0.0, runs.gaps[i], 0.0)


@helper
def _get(table: np.ndarray, i: int) -> Run:
    return Run(table[i, 0], table[i, 1], table[i, 2], table[i, 3])


@helper
def _put(table: np.ndarray, i: int, run: Run) -> None:
    table[i, 0], table[i, 1], table[i, 2], table[i, 3] = run


@helper
def run_of(runs: Runs, start: int, stop: int) -> Run:
    low, high = (start >> _SECTION_BITS) + 1, ((stop - 1) >> _SECTION_BITS) - 1  # the sections in between
    if low > high + 1:
        run = _single(runs, start)
        for i in range(start + 1, stop):
            run = _joined(run, _single(runs, i))
        return run
    left, right = _get(runs.tails, start), _get(runs.heads, stop - 1)
    if low <= high:
        spans = runs.spans[64 - leading_zeros(int64(low ^ high))]  # type: ignore[call-arg]
        left = _joined(left, _get(spans, low))
        if low < high:
            right = _joined(_get(spans, high), right)
    return _joined(left, right)


@kernel
def _whole_inertia(runs: Runs) -> float:
    return run_of(runs, 0, len(runs.weights)).inertia


@kernel
def _fill_sections(runs: Runs) -> None:
    last = len(runs.weights) - 1
    for i in range(last + 1):
        run = _single(runs, i)
        _put(runs.heads, i, _joined(_get(runs.heads, i - 1), run) if i % _SECTION else run)
    for i in range(last, -1, -1):
        run = _single(runs, i)
        _put(runs.tails, i, _joined(run, _get(runs.tails, i + 1)) if (i + 1) % _SECTION and i < last else run)


@kernel
def _fill_spans(runs: Runs) -> None:
    n_levels, n_sections, _ = runs.spans.shape
    for i in range(n_sections):
        _put(runs.spans[0], i, _get(runs.tails, i * _SECTION))
    for level in range(1, n_levels):
        sections, spans, half = runs.spans[0], runs.spans[level], 1 << (level - 1)
        for middle in range(half, n_sections, 2 * half):
            _put(spans, middle - 1, _get(sections, middle - 1))
            _put(spans, middle, _get(sections, middle))
            for i in range(middle - 2, middle - half - 1, -1):
                _put(spans, i, _joined(_get(sections, i), _get(spans, i + 1)))
            for i in range(middle + 1, min(middle + half, n_sections)):
                _put(spans, i, _joined(_get(spans, i - 1), _get(sections, i)))
