"""How hard init="auto" tries. It follows the data's shape and `tol`, never memory, cores or a clock."""

from dataclasses import dataclass

from daskkm.engine.memory import DRIVER_SAMPLE_VALUES

_LARGEST_SAMPLE_VALUES = 2**24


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
