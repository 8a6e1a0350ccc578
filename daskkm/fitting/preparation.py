"""Before any centre exists: count and check the rows, set the fence and the scaling, and draw a sample."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskkm.engine.batches import Batch, Lottery
from daskkm.engine.memory import DRIVER_SAMPLE_VALUES
from daskkm.engine.rows import Rows
from daskkm.engine.survey import Survey
from daskkm.fitting.journal import Journal
from daskkm.kernels.distance import Points
from daskkm.settings import Settings

# The fence and the scaling belong to the data, so the rows that they are judged by do not follow the seed.
_PROFILE_SEED = 0x5EED
_PROFILE_ROWS = 1024
_FENCE_WIDTHS = 3
_NONE = np.empty(0)


class Profile(NamedTuple):
    """Per column. An empty array stands for a step that was not asked for."""

    spreads: np.ndarray
    fence: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    n_outliers: int


class Prepared:
    """Rows that are ready to be clustered."""

    def __init__(
        self,
        rows: Rows,
        settings: Settings,
        seed: int,
        sample_size: Callable[[int], int],
        journal: Journal,
        by_checksum: bool = False,
    ) -> None:
        """`by_checksum` identifies the data to the journal by its values, for a source that cannot tell."""
        self.rows, self._seed, self._sample_size = rows, seed, sample_size(rows.executor.n_rows)
        self._sample: Points | None = None
        # The first pass draws the sample too, on the guess that every row will count alike.
        self._guess = _even_lottery(seed, self._sample_size, rows.executor.n_rows)
        if by_checksum and journal.resumed:
            journal.vouch(data=str(rows.look(with_checksum=True)[0].checksum))
        self.profile = journal.once("profile", Profile, lambda: self._examine(settings, journal, by_checksum))
        _, *arrays, _ = self.profile
        fence, means, deviations = (array if array.size else None for array in arrays)
        space = replace(rows.space, fence=fence, means=means, deviations=deviations)
        self.rows = rows.within(space, journal.once("survey", Survey, lambda: self.rows.survey))
        _check_enough(self.rows.survey, settings.n_clusters, rows.executor.n_rows)

    @property
    def n_missing(self) -> int:
        return self.rows.executor.n_rows - self.rows.survey.n_rows - self.profile.n_outliers

    @property
    def sample(self) -> Points:
        """About `sample_size` rows on the driver, or all of them if there are not many more."""
        if self._sample is None:
            self._sample = self.rows.draw(
                self._guess
                if self._guess_holds()
                else fair_lottery(self.rows.survey, self._seed, self._sample_size)
            )
        return self._sample

    def subsample(self, size: int) -> Points:
        """A smaller sample, without another pass."""
        sample = self.sample
        return (
            _even_lottery(self._seed + 1, size, len(sample.rows)).thin(Batch(sample), self.rows.space).points
        )

    def _guess_holds(self) -> bool:
        survey, is_fenced = self.rows.survey, self.rows.space.fence is not None
        is_even = not survey.heaviest or self._guess.per_row == 1
        return is_even and not is_fenced and survey.n_weighty >= 0.9 * self.rows.executor.n_rows

    def _examine(self, settings: Settings, journal: Journal, by_checksum: bool) -> Profile:
        rows, n_offered = self.rows, self.rows.executor.n_rows
        fenced = settings.outliers == "exclude"
        n_typical = profile_size(settings, len(rows.space.feature_names))

        lotteries = [_even_lottery(_PROFILE_SEED, n_typical, n_offered)]
        if self._sample_size and not fenced:
            lotteries.append(self._guess)
        survey, (typical, *sample) = rows.look(*lotteries, with_checksum=by_checksum)
        if by_checksum:
            journal.vouch(data=str(survey.checksum))
        _check_enough(survey, settings.n_clusters, n_offered)
        if survey.n_weighty < 0.9 * n_offered:
            typical = rows.draw(_even_lottery(_PROFILE_SEED, n_typical, survey.n_weighty))
        if sample and self._guess_holds():
            self._sample = sample[0]

        values, fence, means, deviations = typical.rows, _NONE, _NONE, _NONE
        if fenced:
            fence = _fence(values)
            self.rows = rows = rows.within(replace(rows.space, fence=fence), None)
            values = values[~rows.space.outside(values)][:: 1 + len(values) // (4 * _PROFILE_ROWS)]
            _check_enough(rows.survey, settings.n_clusters, n_offered)
        if settings.scale:
            means, spreads = rows.moments(np.sort(values, axis=0)[len(values) // 2].astype(np.float64))
            deviations = np.where(spreads > 0, spreads, 1.0)
        else:
            spreads = rows.space.as_centers(values).std(axis=0)
        return Profile(spreads, fence, means, deviations, survey.n_rows - rows.survey.n_rows)


def profile_size(settings: Settings, n_features: int) -> int:
    """Percentiles need many more rows than a rough spread does."""
    if settings.outliers == "exclude":
        return max(_PROFILE_ROWS, DRIVER_SAMPLE_VALUES // 2 // n_features)
    return max(_PROFILE_ROWS // 4, min(_PROFILE_ROWS, 2**16 // n_features))


def _even_lottery(seed: int, size: int, n_rows: int) -> Lottery:
    return Lottery(seed, per_row=1.0 if n_rows <= 2 * size else size / n_rows)


def fair_lottery(survey: Survey, seed: int, size: int) -> Lottery:
    """Half of the draws go by weight, to catch the heavy rows, and half evenly, to get enough rows."""
    even = _even_lottery(seed, size, survey.n_weighty)
    if even.per_row == 1 or not survey.heaviest:
        return even
    return Lottery(seed, per_row=even.per_row / 2, per_weight=size / 2 / survey.total_weight)


def _fence(values: np.ndarray) -> np.ndarray:
    low, high = np.transpose([np.percentile(column.astype(np.float64), [1, 99]) for column in values.T])
    width = np.where(high > low, _FENCE_WIDTHS * (high - low), np.finfo(np.float64).max / 2)
    return np.array([low - width, high + width])


def _check_enough(survey: Survey, k: int, n_offered: int) -> None:
    if survey.n_rows and not survey.n_weighty:
        raise ValueError("Every sample weight is zero. At least one weight must be above zero.")
    if survey.n_weighty < k:
        left_out = n_offered - survey.n_weighty
        why = f" ({left_out:,} more are missing, outliers or of weight 0)" if left_out else ""
        raise ValueError(
            f"There are fewer rows than clusters: n_samples={survey.n_weighty}{why}, but n_clusters={k}."
        )
