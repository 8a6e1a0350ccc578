"""How new rows differ from those that a model was fitted on."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from daskkm.apply.column_tallies import commonest
from daskkm.apply.drift_tally import DriftTally, as_watched, cost_unit, drift_question, rounding, units_of
from daskkm.apply.significance import Judge, Shares
from daskkm.apply.survey import survey
from daskkm.engine.memory import MemoryLimit
from daskkm.io.source import Source
from daskkm.model.baseline import LEVELS
from daskkm.model.fitted import Model
from daskkm.model.moments import Moments

_LEAST_SHIFT = 0.25  # standard deviations, of a column's mean
_LEAST_COST_RATIO = 1.25
_CHANCE_CLUMP = 10  # rows. A fit can find so many close together where there is no cluster.


class Change(NamedTuple):
    """A figure for the fitted rows, and for the new ones."""

    then: float
    now: float


class Finding(NamedTuple):
    """A change beyond chance. For "null" and "outlier", `then` is the most that it can have been."""

    kind: Literal[
        "null", "outlier", "unseen", "category", "mean", "below", "above", "zero", "share", "distance"
    ]
    place: int  # in a row; for "share", the cluster; for "zero" and "distance", -1
    then: float
    now: float
    edge: float = np.nan  # that the values lie below or above
    values: tuple[str | None, ...] = ()  # the commonest unseen ones


class Comparison(NamedTuple):
    model: Model
    n_rows: int
    sizes: np.ndarray  # per cluster, inside the fence
    costs: np.ndarray  # per cluster, as `mean_costs`
    means: np.ndarray  # (2, d): then, and now with the outliers
    deviations: np.ndarray  # then
    missing: Change
    outliers: Change
    unseen: Change
    findings: list[Finding]


def find_drift(model: Model, source: Source, limit: MemoryLimit = None) -> Comparison:
    check_comparable(model := tolerant(model))
    return compare(model, *survey(model, source, [drift_question(model)], limit))


def check_comparable(model: Model) -> None:
    if not model.n_rows:
        raise ValueError("The model was made from centres alone, so it has no fitted rows to drift from.")


def tolerant(model: Model) -> Model:
    """Gaps are a thing to report, so they must not be an error."""
    can_impute = model.space.missing == "impute" and model.space.medians is not None
    return model if can_impute else model.with_missing("drop")


def compare(model: Model, now: DriftTally) -> Comparison:
    is_sparse, model = model.space.sparse, as_watched(model)
    tests = _Tests(model, now, is_sparse)
    findings = [*tests.gaps_and_outliers()]
    if tests.n_now:
        findings += [*tests.categories(), *tests.means(), *tests.quantiles(), *tests.clusters()]
    others = [place.stop - 1 for feature, place in model.schema.placed() if feature.kind == "category"]
    means = [tests.then.means, now.sums.pooled().means(np.array([tests.n_now + now.n_outliers]))[0]]
    unseen = (np.nan_to_num(shares[others]).max(initial=0) for shares in (tests.then.means, tests.means_now))
    return Comparison(
        model,
        now.n_rows,
        now.sizes,
        now.costs.means(now.sizes)[:, 0],
        np.array(means),
        tests.then.deviations,
        tests.missing,
        tests.outliers,
        Change(*(max(0.0, float(share)) for share in unseen)),
        findings,
    )


class _Tests:
    def __init__(self, model: Model, now: DriftTally, is_sparse: bool) -> None:
        self.is_sparse = is_sparse  # Then gaps are not counted by column, and the fit kept no deviations.
        self.model, self.now, self.then = model, now, Moments.of(model)
        self.n_then, self.n_now = model.n_rows, int(now.sizes.sum())
        self.n_offered = model.n_rows + model.n_missing + model.n_outliers
        self.missing = Change((model.n_missing + model.n_imputed) / self.n_offered, now.n_gappy / now.n_rows)
        self.outliers = Change(model.n_outliers / self.n_offered, now.n_outliers / now.n_rows)
        self.means_now = now.sums.means(np.array([self.n_now, now.n_outliers]))[0]
        # Weighted means and costs say nothing of how the rows themselves lay.
        self.is_plain = np.allclose(model.weights / model.weights.sum(), model.sizes / model.n_rows, 1e-12, 0)
        k, n_features = model.centers.shape
        self.judge = Judge(3 + k + n_features * (3 + 2 * len(LEVELS)))

    def gaps_and_outliers(self) -> Iterator[Finding]:
        yield from self._left_out("null", self.missing, self.now.gaps)
        yield from self._left_out("outlier", self.outliers, self.now.beyond)

    def _left_out(
        self, kind: Literal["null", "outlier"], rows: Change, counts: np.ndarray
    ) -> Iterator[Finding]:
        """The model knows the share of such rows, which bounds that of each column."""
        then, shares = Shares(rows.then, self.n_offered), counts / self.now.n_rows
        culprits = self.judge.share_rose(then, Shares(shares, self.now.n_rows))
        if not culprits.any() and self.judge.share_rose(then, Shares(rows.now, self.now.n_rows)):
            if (
                kind == "null"
                and (self.model.space.cosine or self.is_sparse)
                and shares.sum() < rows.now - rows.then
            ):
                yield Finding("zero", -1, *rows)
                return
            culprits = shares >= min(shares.max(), (rows.now - rows.then) / 2)
        yield from (Finding(kind, i, rows.then, shares[i]) for i in np.flatnonzero(culprits).tolist())

    def categories(self) -> Iterator[Finding]:
        for feature, place in self.model.schema.placed():
            if feature.kind != "category":
                continue
            then, now = self.then.means[place], self.means_now[place]
            if self._has_unseen(then, now[-1], had_none=not self.model.centers[:, place.stop - 1].any()):
                counts = self.now.others[feature.column]
                named = counts.values + Counter({None: counts.n_null}) if counts.is_exact else Counter()
                values = tuple(value for value, _ in commonest(named))
                yield Finding("unseen", place.stop - 1, then[-1], now[-1], values=values)
            elif self.is_plain:
                differs = self.judge.share_differs(Shares(then, self.n_then), Shares(now, self.n_now))
                for i in np.flatnonzero(differs[:-1]).tolist():
                    yield Finding("category", place.start + i, then[i], now[i])

    def _has_unseen(self, then: np.ndarray, now: float, had_none: bool) -> bool:
        """By Good and Turing's rule, fresh rows bring new values as often as the fit saw one just once."""
        expected = then[-1] + np.count_nonzero(then[:-1] * self.n_then < 1.5) / self.n_then
        rose = self.judge.share_rose(Shares(expected, self.n_then), Shares(now, self.n_now), least=0)
        return bool(rose) and (had_none or self.is_plain)

    def means(self) -> Iterator[Finding]:
        numbers = np.flatnonzero(self.model.schema.gappy)
        then, now, units = self.then.means[numbers], self.means_now[numbers], units_of(self.then)[numbers]
        with np.errstate(over="ignore"):
            shifts, was = (now - then) / units, self.then.deviations[numbers] / units
            variances = self.now.squares.means(np.array([self.n_now]))[0] - shifts**2
        # Either set may have missed a long tail that the other has.
        deviations = np.maximum(was, np.sqrt(variances.clip(0)))
        differs = self.judge.mean_differs(shifts, deviations, self.n_then, self.n_now)
        matters = np.abs(shifts) >= _LEAST_SHIFT * (deviations if self.is_sparse else was)
        if self.model.baseline is not None:  # An amount that is mostly 0 can halve, and move little.
            is_amount = self.model.baseline.quantiles[0] >= 0
            matters |= is_amount & (np.maximum(then, now) >= 2 * np.minimum(then, now))
        matters &= np.abs(now - then) > rounding(self.model, then)
        for i in np.flatnonzero(differs & matters & self.is_plain).tolist():
            yield Finding("mean", int(numbers[i]), then[i], now[i])

    def quantiles(self) -> Iterator[Finding]:
        """Only values strictly beyond a quantile count, so that ties cannot mislead."""
        if (baseline := self.model.baseline) is None:
            return
        numbers, (below, up_to) = (
            np.flatnonzero(self.model.schema.gappy),
            np.hsplit(self.now.below / self.n_now, 2),
        )
        for kind, then, now in (("below", LEVELS, below), ("above", 1 - LEVELS, 1 - up_to)):
            rose = self.judge.share_rose(Shares(then, baseline.n_rows), Shares(now, self.n_now))
            for i in np.flatnonzero(rose.any(axis=1)).tolist():
                at = np.argmax(rose[i] * (now[i] - then))
                yield Finding(kind, int(numbers[i]), then[at], now[i, at], baseline.quantiles[at, i])  # type: ignore[arg-type]

    def clusters(self) -> Iterator[Finding]:
        model, n_then, n_now = self.model, self.n_then, self.n_now
        then, now = model.sizes / n_then, self.now.sizes / n_now
        nearest = now.clip(then - _CHANCE_CLUMP / n_then, then + _CHANCE_CLUMP / n_then)
        differs = self.judge.share_differs(Shares(nearest, n_then), Shares(now, n_now), least=0)
        yield from (Finding("share", i, then[i], now[i]) for i in np.flatnonzero(differs).tolist())

        was, unit = model.inertia / model.weights.sum(), cost_unit(model)
        cost, square = self.now.costs.pooled().means(np.array([n_now]))[0].tolist()
        # Centres lie nearer their own rows than fresh ones.
        expected = was * (1 + 4 * len(then) / n_then) ** 2
        deviation = unit * np.sqrt(max(square - (cost / unit) * (cost / unit), 0))
        differs = self.judge.mean_differs(cost - expected, deviation, n_then, n_now)
        if self.is_plain and differs and cost > _LEAST_COST_RATIO * expected > 0:
            yield Finding("distance", -1, was, cost)
