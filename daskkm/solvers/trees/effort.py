"""A tree's shape, and how hard its fit tries. Memory and cores have no say in either."""

import math
from dataclasses import dataclass

from daskkm.backends.exact.sums import SUMS
from daskkm.backends.trees.bisection import Splitting
from daskkm.engine.memory import Needs
from daskkm.engine.needs import Samples, fit_needs
from daskkm.engine.sampling import NEARLY_ALL
from daskkm.model.settings import Settings
from daskkm.model.space import Space
from daskkm.solvers.sizes.pricing import most_border_rows

_SAMPLE_VALUES = 2**22  # that any job may grow a subtree on
_SMALL_JOB_VALUES = 2**17
_FEWEST_PER_LEAF, _FEWEST_PER_CELL = 64, 128  # rows in a sample
_MOST_MEASURED_AT_ONCE = 2**16  # leaves, whose totals every task would hold
_WIDEST = 4  # times the number of cells: the most children that "auto" gives a node
_COPIES_OF_A_SAMPLE = 4  # as it is drawn, joined, divided and encoded
_BYTES_PER_ROW = 160  # of a sample: its shortlist, weight, label and the like
_COPIES_OF_TOTALS = 6  # costs and weights, for each of two shards and their sum
_COPIES_OF_A_TREE = 3  # the subtrees, the whole, and the model's or the descent's


@dataclass(frozen=True)
class TreeEffort:
    k: int
    branching: int | None  # None for "auto"
    n_features: int
    tol: float
    most_steps: int  # for one node

    @classmethod
    def of(cls, settings: Settings, n_features: int) -> "TreeEffort":
        branching = None if settings.branching == "auto" else int(settings.branching or 0)
        tol = min(max(float(settings.tol), 1e-5), 1.0)
        return cls(int(settings.n_clusters), branching, n_features, tol, int(settings.max_iter))

    def n_children(self, n_leaves: int) -> int:
        """Each level cuts through some natural clusters, so "auto" keeps to two where it can."""
        if self.branching:
            return min(self.branching, n_leaves)
        is_wide = n_leaves == self.k or n_leaves > _WIDEST * math.isqrt(self.k)
        return round(n_leaves**0.5) if is_wide and n_leaves > 3 else n_leaves

    @property
    def most_children(self) -> int:
        return min(self.branching or _WIDEST * math.isqrt(self.k), self.k)

    @property
    def top_levels(self) -> int:
        """The levels above the cells, of which there are about √k. A flat tree has none."""
        if self.n_children(self.k) == self.k:
            return 0
        return max(1, round(math.log(self.k, self.branching) / 2)) if self.branching else 1

    @property
    def n_cells(self) -> int:
        return int(self.n_children(self.k) ** self.top_levels)

    def has_cells(self, n_rows: int) -> bool:
        return self.top_levels > 0 and n_rows * self.n_features > _SMALL_JOB_VALUES

    @property
    def top_rows(self) -> int:
        """For the top levels, which one thread grows, and for the cells' shares of the leaves."""
        return max(_FEWEST_PER_CELL * self.n_cells, min(64 * self.k, _SAMPLE_VALUES // 4 // self.n_features))

    @property
    def cell_rows(self) -> int:
        """A larger cell grows its subtree on a sample of this size."""
        return max(_SAMPLE_VALUES // self.n_features, _FEWEST_PER_LEAF * -(-self.k // self.n_cells))

    @property
    def all_rows(self) -> int:
        """For all cells together. A mean of m rows adds about 1 / m to the inertia."""
        if self.k > _MOST_MEASURED_AT_ONCE:
            return 2**62
        return min(max(int(10 / self.tol**0.5), _FEWEST_PER_LEAF) * self.k, self.cell_rows * self.n_cells)

    @property
    def splitting(self) -> Splitting:
        return Splitting(10 * self.tol, self.most_steps, 3)

    @property
    def step_tol(self) -> float:
        """The share of a node's inertia that one of Lloyd's steps must save to earn another."""
        return float(self.tol**0.5 / 10)

    @property
    def n_scans(self) -> int:
        """For Hartigan's moves, before any breath."""
        return 2 if self.tol >= 1e-4 else 4

    @property
    def search_tol(self) -> float:
        """What a node asks of the search. The tree costs more inertia than a thorough one would save."""
        return min(1000 * self.tol, 1.0)


def tree_needs(
    settings: Settings, space: Space, itemsize: int, k: int, reader_bytes: int, samples: Samples, n_rows: int
) -> Needs:
    """In place of `fit_needs`, as no task holds the sums of all leaves."""
    effort = TreeEffort.of(settings, n_features := len(space.feature_names))
    row_bytes = _COPIES_OF_A_SAMPLE * n_features * max(itemsize, 4) + _BYTES_PER_ROW
    top, cell = (
        int(min(n_rows, NEARLY_ALL * size)) * row_bytes for size in (effort.top_rows, effort.cell_rows)
    )
    n_nodes = k + k // ((effort.branching or k + 1) - 1)
    totals = _COPIES_OF_TOTALS * SUMS * 8 * (k if n_rows > effort.all_rows else k // effort.n_cells)
    border = most_border_rows(effort.most_children) * settings.is_bounded
    needs = fit_needs(
        space, itemsize, effort.n_cells, reader_bytes, samples._replace(staged=0, border=border), n_rows
    )
    return needs._replace(
        job=f"{k:,} leaves of {n_features:,} features",
        state_bytes=16,
        row_nanoseconds=100 + 10 * n_features,
        task_bytes=max(needs.task_bytes, cell, totals),
        driver_bytes=needs.driver_bytes + max(top, _COPIES_OF_A_TREE * n_nodes * (n_features + 8) * 8),
    )
