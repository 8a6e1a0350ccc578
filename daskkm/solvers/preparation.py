"""Before any centre exists: count and check the rows, set the fence and the scaling, and draw a sample."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from daskkm.backends.exact.distance import Points
from daskkm.engine.batches import Batch
from daskkm.engine.rows import ShardedRows
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES, Sampler, uniform_sampler
from daskkm.engine.statistics import Statistics
from daskkm.model.baseline import MOST_COLUMNS, Baseline, quantiles_of
from daskkm.model.settings import Settings
from daskkm.model.space import WEIGHT_RANGE_BITS, Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.fence import fence_around, is_rounding_noise
from daskkm.solvers.learning import Encoded
from daskkm.solvers.quantiles import Quartiles, learn_quartiles
from daskkm.solvers.scaling import scaled

# The fence and the scaling belong to the data, so the rows that they are judged by do not follow the seed.
_PROFILE_SEED = 0x5EED
_PROFILE_ROWS = 1024
_PLAIN_WEIGHT_BITS = 64
_NARROWEST_RANGE = 1e-140  # Below it, squared distances underflow.


class Outline(NamedTuple):
    """What a few typical rows tell of each column."""

    fence: np.ndarray  # empty unless outliers are excluded
    medians: np.ndarray
    spreads: np.ndarray
    quantiles: np.ndarray = np.empty(0)  # Older checkpoints have none, nor have very wide rows.
    n_rows: int = 0


class _Moments(NamedTuple):
    means: np.ndarray
    spreads: np.ndarray


class Prepared:
    """Rows that are ready to be clustered. Each pass that it takes has its own record in the checkpoint."""

    def __init__(
        self,
        rows: ShardedRows,
        encoded: Encoded,
        settings: Settings,
        seed: int,
        sample_size: Callable[[int], int],
        checkpoint: Checkpoint,
        by_checksum: bool = False,
    ) -> None:
        """`by_checksum` identifies the data to the checkpoint by its values, if the source cannot tell."""
        measures = encoded.source.schema.measures  # Only these are fenced and scaled.
        n_offered = rows.executor.n_rows
        self.rows, self._seed, self._sample_size = rows, seed, sample_size(n_offered)
        self._measures, self._fenced = measures, settings.outliers == "exclude"
        self._n_typical = profile_size(settings, len(rows.space.feature_names))
        self._sample: Points | None = None
        self._typical: Points | None = None
        # The first pass draws the sample too, on the guess that every row will count alike.
        self._guess = _even_sampler(seed, self._sample_size, n_offered)

        look = cache(partial(self._look, by_checksum))
        if by_checksum:
            checkpoint.require_same(data=str(look().checksum))
        statistics = checkpoint.once("survey", Statistics, look)  # Stored checkpoints fix the stages' names.
        if (exponent := _weight_exponent(statistics)) is not None:
            checkpoint.enter("rescaled")
            self.rows = rows = rows.within(replace(rows.space, weight_exponent=exponent), None)
            self._sample = self._typical = None
            statistics = checkpoint.once("survey", Statistics, partial(self._look, False))
        _check_enough(statistics, settings.n_clusters, n_offered)
        self.rows = rows.within(rows.space, statistics)
        outline = checkpoint.once("outline", Outline, self._outline)
        fence, medians, self.spreads = outline[:3]
        checkpoint.save()  # The outline came at once, but it would take a pass to get again.
        if self._fenced:
            self.rows = rows.within(replace(rows.space, fence=fence), None)
            self.rows = rows.within(self.rows.space, checkpoint.once("inside", Statistics, self._look_inside))
            _check_enough(self.rows.statistics, settings.n_clusters, n_offered)
        if settings.scale and not settings.refreshes:
            self.rows = rows.within(
                self._scaled(encoded, settings, medians, checkpoint), self.rows.statistics
            )
        _check_resolved(self.rows)
        self.baseline = _baseline(outline, self.rows, encoded.source.schema.gappy)
        self.n_missing, self.n_outliers = (
            n_offered - statistics.n_rows,
            statistics.n_rows - self.rows.statistics.n_rows,
        )

    @property
    def sample(self) -> Points:
        """About `sample_size` rows on the driver, or all of them if there are not many more."""
        if self._sample is None:
            self._sample = self.rows.draw(
                self._guess
                if self._guess_holds()
                else uniform_sampler(self.rows.statistics, self._sample_size, self._seed)
            )
        return self._sample

    def subsample(self, size: int) -> Points:
        """A smaller sample, without another pass."""
        return thinned(self.sample, size, self._seed + 1, self.rows.space)

    @property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's least and greatest value."""
        return self.rows.statistics.least, self.rows.statistics.greatest

    def _scaled(
        self, encoded: Encoded, settings: Settings, medians: np.ndarray, checkpoint: Checkpoint
    ) -> Space:
        rows, measures, quartiles = self.rows, self._measures, None
        means, self.spreads = checkpoint.once("moments", _Moments, partial(self._moments, encoded, medians))
        if settings.scale == "robust" and measures.any():
            quartiles = checkpoint.once("quartiles", Quartiles, partial(learn_quartiles, rows, measures))
        return scaled(rows.space, rows.statistics, measures, means, self.spreads, quartiles)

    def _guess_holds(self) -> bool:
        is_even = not self.rows.statistics.heaviest or self._guess.per_row == 1
        return is_even and self._most_rows_count()

    def _most_rows_count(self) -> bool:
        return self.rows.statistics.n_weighty >= 0.9 * self.rows.executor.n_rows

    def _look(self, with_checksum: bool) -> Statistics:
        samplers = [_even_sampler(_PROFILE_SEED, self._n_typical, self.rows.executor.n_rows)]
        if self._sample_size and not self._fenced:
            samplers.append(self._guess)
        statistics, (typical, *sample) = self.rows.look(*samplers, with_checksum=with_checksum)
        self._typical = typical if self._most_rows_count() else None
        self._sample = sample[0] if sample and self._guess_holds() else None
        return statistics

    def _look_inside(self) -> Statistics:
        statistics, sample = self.rows.look(*[self._guess] * bool(self._sample_size))
        self._sample = sample[0] if sample and self._guess_holds() else None
        return statistics

    def _moments(self, encoded: Encoded, medians: np.ndarray) -> _Moments:
        statistics, (means, spreads) = self.rows.statistics, encoded.moments(self.rows, medians)
        spreads = np.where(
            encoded.source.schema.gappy, spreads, self.spreads
        )  # For a category, the sample's do.
        return _Moments(means, np.where(is_rounding_noise(statistics.least, statistics.greatest), 0, spreads))

    def _outline(self) -> Outline:
        rows, fence = self.rows, np.empty(0)
        n_counted = rows.executor.n_rows if self._most_rows_count() else rows.statistics.n_weighty
        values = (self._typical or rows.draw(_even_sampler(_PROFILE_SEED, self._n_typical, n_counted))).rows
        self._typical = None
        if self._fenced:
            fence = fence_around(values, self._measures)
            inside = ~replace(rows.space, fence=fence).outside(values)
            values = (values[inside] if inside.any() else values)[:: 1 + len(values) // (4 * _PROFILE_ROWS)]
        ranked, points = np.sort(values, axis=0), rows.space.as_centers(values)
        outline = Outline(fence, ranked[len(values) // 2].astype(np.float64), points.std(axis=0))
        if values.shape[1] > MOST_COLUMNS:
            return outline
        quantiles = quantiles_of(np.sort(points, axis=0) if rows.space.cosine else ranked)
        return outline._replace(quantiles=quantiles, n_rows=len(values))


def _baseline(outline: Outline, rows: ShardedRows, columns: np.ndarray) -> Baseline | None:
    if not outline.n_rows:
        return None
    statistics = rows.statistics  # Its ranges are not those of unit vectors.
    extremes = None if rows.space.cosine else np.array([statistics.least, statistics.greatest])[:, columns]
    return Baseline.of(outline.quantiles[:, columns], outline.n_rows, extremes, statistics.n_weighty)


def thinned(sample: Points, size: int, seed: int, space: Space) -> Points:
    return _even_sampler(seed, size, len(sample.rows)).thin(Batch(sample), space).points


def profile_size(settings: Settings, n_features: int) -> int:
    """Percentiles need many more rows than a rough spread does."""
    if settings.outliers == "exclude":
        return max(2 * _PROFILE_ROWS, DRIVER_SAMPLE_VALUES // 2 // n_features)
    return max(_PROFILE_ROWS // 4, min(_PROFILE_ROWS, 2**16 // n_features))


def _even_sampler(seed: int, size: int, n_rows: int) -> Sampler:
    return Sampler(seed, per_row=1.0 if n_rows <= 2 * size else size / n_rows)


def _weight_exponent(statistics: Statistics) -> int | None:
    """The power of two to count weights in, if products with them could overflow or vanish."""
    exponent = math.frexp(statistics.heaviest)[1]
    is_plain = abs(exponent) <= _PLAIN_WEIGHT_BITS and statistics.weight_bit >= exponent - WEIGHT_RANGE_BITS
    return None if is_plain else max(exponent, -1000)


def _check_enough(statistics: Statistics, k: int, n_offered: int) -> None:
    if statistics.n_rows and not statistics.n_weighty:
        raise ValueError("Every sample weight is zero. At least one weight must be above zero.")
    if statistics.n_weighty < k:
        left_out = n_offered - statistics.n_weighty
        why = f" ({left_out:,} more are missing, outliers or of weight 0)" if left_out else ""
        raise ValueError(
            f"There are fewer rows than clusters: n_samples={statistics.n_weighty}{why}, but n_clusters={k}."
        )


def _check_resolved(rows: ShardedRows) -> None:
    widest = ((rows.statistics.greatest - rows.statistics.least) * rows.space.scales).max()
    if 0 < widest < _NARROWEST_RANGE and not rows.space.cosine:
        raise ValueError(
            f"No column spans more than {widest:g}, and the least that can be clustered is "
            f"{_NARROWEST_RANGE:g}. Rescale the data."
        )
