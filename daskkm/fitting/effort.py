"""How hard init="auto" tries. It follows the data's shape and `tol`, never memory, cores or a clock."""

from dataclasses import dataclass
from typing import NamedTuple

from daskkm.engine.memory import DRIVER_SAMPLE_VALUES

_LARGEST_SAMPLE_VALUES = 2**24


K = dict(on=1, d=32, k=16, per=5, br=16, sw=2, first=8, nb=2, lb=1, last=1, spare=0.002)


class Round(NamedTuple):
    """One round of the search for wide rows."""

    n_rows: int
    stashed: int  # the rows that those are chosen from
    by_importance: bool
    n_sweeps: int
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
    def _rigour(self) -> float:
        """100 at the default `tol`."""
        return float(self.tol**-0.5)

    @property
    def first_sample(self) -> int:
        """Rows per centre follow `tol`, but more are taken where that is cheap beside the whole."""
        cheap = min(self.n_rows / 32 / self.k, max(128, 5 * self._rigour))
        return max(2048, int(self.k * max(1.28 * self._rigour, cheap, 2)))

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
        return min(self.k, 1 + int(1000 * self._rigour**0.5) // self.n_features)

    def breaths(self, sample_rows: int, share: float = 1.0) -> int:
        """As many as cost, in rough nanoseconds, a set multiple of reading and assigning all rows."""
        scan = 10 + self.n_features / 2 + self.k * self.n_features / 300
        budget = (1e7 + self.n_rows * (scan + self.n_features)) * self._rigour / 25
        return min(30, int(0.5 + share * budget / (1e6 + 6 * sample_rows * scan)))

    @property
    def seeks_far_groups(self) -> bool:
        """Whether to spend a pass on finding the worst-fitted rows."""
        return self.tol <= 0.01

    @property
    def most_stashed(self) -> int:
        return int(1.25 * self.rounds[-1].stashed) if self.rounds else 0

    @property
    def spares_last_move(self) -> bool:
        """Whether a last move within `tol` is worth less than the pass that would have to follow it."""
        return self.tol >= K["spare"]

    @property
    def rounds(self) -> list[Round]:
        if self.n_features < K["d"] or self.k < K["k"] or not K["on"]:
            return []
        k, r = self.k, self._rigour

        def capped(n):
            return self.n_rows if self.n_rows <= 2 * n else int(n)

        large = capped(min(K["per"] * r * k, 2**29 / self.n_features))
        small = large if large == self.n_rows or not self.seeks_far_groups else min(large, 64 * k)
        sizes = [large]
        while sizes[0] / 2 >= K["first"] * k:
            sizes.insert(0, sizes[0] // 2)
        out = []
        for n in sizes:
            st, imp = (small, False) if n <= small else (large, True)
            nb = (K["lb"] if r >= K.get("lr", 0) else 0) if n == large else 0 if n < K["br"] * k else K["nb"] if n <= 100 * k else K["lb"]
            for _ in range(nb):
                out += [Round(n, st, imp, K["sw"], True), Round(n, st, imp, K["sw"], False)]
            if not nb:
                out.append(Round(n, st, imp, K["sw"], False))
        return out + [Round(n, st, imp, K["sw"], False)] * K["last"]
