"""How hard init="auto" tries. It follows the data's shape and `tol`, never memory, cores or a clock."""

from dataclasses import dataclass
from typing import NamedTuple

from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES

_LARGEST_SAMPLE_VALUES = 2**24
_LARGEST_STAGED_VALUES = 2**29
_WIDE = 16  # features, from which Hartigan's moves beat Lloyd's steps as a search
_FIRST_ROUND_ROWS = 8  # per centre, at least
_LAST_ROUND_ROWS = 32  # per centre, at least: fewer would save little beside a pass
_FAIR_ROUND_ROWS = 64  # per centre; larger samples favour the worst-fitted rows


class Round(NamedTuple):
    """One round of the search for wide rows."""

    n_rows: int
    staged: int  # the rows that those are chosen from
    by_importance: bool
    splits: bool  # whether it hands twice as many centres to the next round


@dataclass(frozen=True)
class Effort:
    k: int
    n_features: int
    n_rows: int
    asked_tol: float

    @property
    def tol(self) -> float:
        return min(max(self.asked_tol, 1e-5), 1.0)

    @property
    def _precision(self) -> float:
        """100 at the default `tol`."""
        return float(self.tol**-0.5)

    @property
    def first_sample(self) -> int:
        """Rows per centre follow `tol`, but more are taken where that is cheap beside the whole."""
        cheap = min(self.n_rows / 32 / self.k, max(128, 5 * self._precision))
        return max(2048, int(self.k * max(1.28 * self._precision, cheap, 2)))

    @property
    def driver_sample(self) -> int:
        return max(2 * self.k, 64, min(self.first_sample, DRIVER_SAMPLE_VALUES // 2 // self.n_features))

    @property
    def last_sample(self) -> int:
        """Centres from m rows shift by about k / m when they meet all rows, and that should be near `tol`."""
        wanted = min(self.k / self.tol / 2, self.n_rows / 8, _LARGEST_SAMPLE_VALUES / self.n_features)
        return max(int(wanted), 2 * self.first_sample)

    @property
    def n_seeds(self) -> int:
        """Centres for k-means++ to pick. It is slow where k × d is large, so splitting makes the rest."""
        return min(self.k, 1 + int(1000 * self._precision**0.5) // self.n_features)

    def breaths(self, sample_rows: int, share: float = 1.0) -> int:
        """As many as cost, in rough nanoseconds, a set multiple of reading and assigning all rows."""
        scan = 10 + self.n_features / 2 + self.k * self.n_features / 300
        budget = (1e7 + self.n_rows * (scan + self.n_features)) * self._precision / 25
        return min(30, int(0.5 + share * budget / (1e6 + 6 * sample_rows * scan)))

    @property
    def seeks_far_groups(self) -> bool:
        """Whether to spend a pass on finding the worst-fitted rows."""
        return self.tol <= 0.01

    @property
    def most_staged(self) -> int:
        return int(1.25 * self.rounds[-1].staged) if self.rounds else 0

    @property
    def spares_last_move(self) -> bool:
        """Whether a last move within `tol` is worth less than the pass that would have to follow it."""
        return self.tol >= 0.002

    @property
    def rounds(self) -> list[Round]:
        """The search for wide rows: the sample doubles, and at each size clusters are split and merged."""
        last = self._last_round_rows
        is_fair = last == self.n_rows or not self.seeks_far_groups
        return self._rounds(last, last if is_fair else _FAIR_ROUND_ROWS * self.k)

    @property
    def sketch_rounds(self) -> list[Round]:
        """A shorter search, on a uniform sample alone."""
        last = min(self.first_sample, self._last_round_rows)
        return self._rounds(last, last)

    def _rounds(self, last: int, fair: int) -> list[Round]:
        if self.n_features < _WIDE or self.k == 1:
            return []
        sizes = [last]
        while sizes[0] // 2 >= _FIRST_ROUND_ROWS * self.k:
            sizes.insert(0, sizes[0] // 2)
        fair = max((size for size in sizes if size <= fair), default=sizes[0])
        rounds = []
        for size in sizes:
            plain = Round(size, fair if size <= fair else last, by_importance=size > fair, splits=False)
            n_breaths = self.seeks_far_groups * (2 if 8 * size <= self.n_rows else 1)
            rounds += [plain._replace(splits=True), plain] * n_breaths or [plain]
        is_costly = self.spares_last_move and 8 * last > self.n_rows
        return rounds if is_costly else [*rounds, plain]

    @property
    def _last_round_rows(self) -> int:
        """Rows per centre follow `tol`, but more are taken where that is cheap beside the whole."""
        fewest = max(_LAST_ROUND_ROWS, 8 + 5 * self._precision) * self.k
        wanted = max(fewest, min(self.n_rows / 64, 10 * fewest))
        wanted = max(min(wanted, _LARGEST_STAGED_VALUES / self.n_features), 4 * self.k)
        return self.n_rows if self.n_rows <= 1.5 * wanted else int(wanted)
