"""A whole fit: prepare the rows, find a start, run Lloyd's algorithm, and keep the best of the restarts."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from daskkm.engine.needs import Samples, fit_needs
from daskkm.engine.rows import FitNeeds
from daskkm.io.source import Source
from daskkm.model.fitted import Model, Step
from daskkm.model.refresh import warning_of_moves
from daskkm.model.settings import Settings
from daskkm.model.space import Space
from daskkm.solvers.checkpoint import Checkpoint
from daskkm.solvers.diagnosis import warning_for
from daskkm.solvers.events import Event, Observer
from daskkm.solvers.learning import Encoded
from daskkm.solvers.lloyd import Solution, lloyd
from daskkm.solvers.preparation import Prepared, profile_size
from daskkm.solvers.sizes.bounds import SizeBounds
from daskkm.solvers.sizes.fit import BoundedFit, settings_for_start
from daskkm.solvers.sizes.pricing import most_border_rows
from daskkm.solvers.sparse_preparation import SparsePrepared
from daskkm.solvers.starts import plain
from daskkm.solvers.starts.effort import Effort
from daskkm.solvers.starts.one_feature import find_optimum, has_optimum
from daskkm.solvers.starts.search import search
from daskkm.solvers.starts.sparse_search import SparseEffort, sparse_search
from daskkm.sparse_rows import Rows

_SPARSE_FEATURES = 64  # what a sparse row counts as in the size of a sample, before its length is known
_UNBOUNDED: dict[str, Any] = {"min_size": None, "max_size": None}


class Fitted(NamedTuple):
    model: Model
    labels: np.ndarray | None  # where they come for free


class _Start(NamedTuple):
    centers: np.ndarray


def fit(source: Source, settings: Settings, observer: Observer) -> Fitted:
    sample_size = partial(_sample_size, settings)
    with Fitter.open(source, settings, sample_size, observer) as fitter:
        run = partial(fitter.checkpoint.once, kind=Solution)
        solutions = (
            run(f"restart {i}", compute=partial(fitter.restart, i)) for i in range(settings.n_starts)
        )
        best = min(solutions, key=lambda solution: solution.inertia)
        rows = fitter.prepared.rows
        can_label = fitter.can_label and not best.prices.any()
        return Fitted(fitter.model(best), rows.labels(best.centers, best.ranks) if can_label else None)


class Fitter(NamedTuple):
    """Prepared rows, with all that fitting them needs."""

    source: Source
    prepared: Prepared
    settings: Settings
    seed: int
    checkpoint: Checkpoint
    observer: Observer
    n_imputed: int

    @classmethod
    @contextmanager
    def open(
        cls,
        source: Source,
        settings: Settings,
        sample_size: Callable[[int, int], int],
        observer: Observer,
        needs: FitNeeds = fit_needs,
    ) -> Iterator["Fitter"]:
        """`sample_size(n_features, n_rows)` is how many rows the start needs on the driver."""
        checkpoint = Checkpoint(settings.checkpoint)
        seed = seed_of(settings.random_state, checkpoint.identity.get("random_state"))
        if checkpoint.resumed:  # One from before these settings existed had their defaults.
            checkpoint.identity.setdefault("feature_weights", None)
            checkpoint.identity.setdefault("categories", [])
            checkpoint.identity = _UNBOUNDED | checkpoint.identity
        checkpoint.require_same(
            **_UNBOUNDED
            | settings.described()
            | {"features": names if isinstance(names := source.feature_names, list) else repr(names)},
            random_state=seed,
            categories=source.schema.unlearned,
        )
        fingerprint = source.fingerprint() if checkpoint.path else ""
        if fingerprint:
            checkpoint.require_same(files=source.stamps(), data=fingerprint)
        if checkpoint.resumed:
            observer.phase(f"Resuming from {checkpoint.path}")
        observer.phase("Reading")
        try:
            # A checksum is of the encoded rows, so data that is known by one has its encoding learned anew.
            encoded = Encoded(source, settings, checkpoint if fingerprint else Checkpoint())
            source, settings = encoded.source, replace(settings, init=encoded.start(settings.init))
            _check_start(settings, encoded.space, checkpoint)
            sparse = encoded.space.sparse
            sample_rows = partial(sample_size, _SPARSE_FEATURES if sparse else source.n_features)
            effort = Effort(settings.n_clusters, source.n_features, source.n_rows or 2**40, settings.tol)
            on_driver = Samples(
                4 * sample_rows(2**40) + profile_size(settings, source.n_features),
                effort.most_staged * settings.searches,
                most_border_rows(settings.n_clusters) * settings.is_bounded,
            )
            if settings.searches and effort.in_cells:
                profile = profile_size(settings, source.n_features)
                on_driver = on_driver._replace(plain=profile, seeds=sample_rows(2**40))
            if sparse and settings.searches:
                on_driver = Samples(SparseEffort.foreseen(source, settings).most_rows)
            with encoded.rows(on_driver, needs) as rows:
                prepared = (SparsePrepared if sparse else Prepared)(
                    rows, encoded, settings, seed, sample_rows, checkpoint, fingerprint is None
                )
                yield cls(source, prepared, settings, seed, checkpoint, observer, encoded.n_imputed)
        finally:
            checkpoint.save()

    @property
    def can_label(self) -> bool:
        """Whether the labels of the fit's own rows are those that `predict` would give."""
        rows, is_flat = self.prepared.rows, self.source.in_memory and self.source.grid_shape is None
        return is_flat and rows.statistics.n_rows == rows.executor.n_rows

    def effort(self, k: int) -> Effort:
        return Effort(k, self.source.n_features, self.prepared.rows.statistics.n_weighty, self.settings.tol)

    def restart(self, number: int) -> Solution:
        settings, rows = self.settings, self.prepared.rows
        sizes = settings.min_size, settings.max_size
        bounds = SizeBounds.of(*sizes, rows, settings.n_clusters) if settings.is_bounded else None
        self.observer.phase("Finding a start")
        starter = (
            self if bounds is None else self._replace(settings=settings_for_start(settings, bounds, rows))
        )
        start = self.checkpoint.once("start", _Start, lambda: _Start(starter._start(number)))
        return self.finish(start.centers, number, bounds)

    def finish(self, start: np.ndarray, restart: int = 0, bounds: SizeBounds | None = None) -> Solution:
        """Lloyd's algorithm on all rows."""
        settings, rows = self.settings, self.prepared.rows

        def report(now: Solution) -> None:
            centers, inertia = (
                now.centers[now.ranks.argsort()],
                (now.inertias * rows.space.cost_per_square).sum(),
            )
            self.observer.iteration(
                Event(len(now.history), centers, float(inertia), float(now.history[-1, 1]), restart)
            )

        self.observer.phase("Iterating")
        options: dict[str, Any] = {
            "largest_first": not settings.start_is_given,
            "spare_last_move": settings.searches
            and (rows.space.sparse or self.effort(len(start)).spares_last_move),
            "on_iteration": report,
        }
        unbounded = partial(lloyd, rows, start, settings.tol, settings.max_iter, self.checkpoint, **options)
        with self.checkpoint.stage("all rows"):
            if bounds is None:
                return unbounded()
            seed = int(np.random.default_rng([self.seed, restart, 1]).integers(2**61))
            return BoundedFit(rows, bounds, settings, self.checkpoint, seed).finish(start, unbounded, report)

    def model(self, solution: Solution) -> Model:
        rows, order = self.prepared.rows, solution.ranks.argsort()
        to_cost = rows.space.cost_per_square
        model = Model(
            schema=self.source.schema,
            space=replace(rows.space, weight_exponent=None),
            named=self.source.named,
            centers=solution.centers[order],
            sizes=solution.sizes[order],
            weights=solution.weights[order] * rows.space.weight_unit,
            inertias=solution.inertias[order] * to_cost,
            prices=solution.prices[order] if solution.prices.size else None,
            spreads=self.prepared.spreads,
            baseline=self.prepared.baseline,
            history=[
                Step(i, cost * to_cost, shift) for i, (cost, shift) in enumerate(solution.history.tolist(), 1)
            ],
            converged=bool(solution.converged),
            n_passes=rows.n_passes,
            n_missing=self.prepared.n_missing,
            n_outliers=self.prepared.n_outliers,
            n_imputed=self.n_imputed,
            seed=self.seed,
            settings=self.settings.described() | {"n_clusters": len(order)},
        )
        if earlier := self.settings.refreshes:
            model = replace(
                model, schema=earlier.schema, named=earlier.named, names=earlier.names, terms=earlier.terms
            )
        if warning := warning_for(model, rows) or (earlier and warning_of_moves(earlier, model)):
            self.observer.warn(warning)
        return model

    def _start(self, restart: int) -> Rows:
        init, k, rows = self.settings.init, self.settings.n_clusters, self.prepared.rows
        generator = np.random.default_rng([self.seed, restart])
        if callable(init):
            random_state = np.random.RandomState(generator.integers(2**32))
            sample = self.prepared.sample.rows.copy()
            return plain.given(
                init(sample.to_scipy() if rows.space.sparse else sample, k, random_state), k, rows.space
            )
        if self.settings.start_is_given:
            return plain.given(init, k, rows.space)
        if init == "diagonal":
            return plain.diagonal(self.prepared.ranges, k, rows.space)
        if self.settings.searches and rows.space.sparse:
            return sparse_search(rows, SparseEffort.of(rows, k, self.settings.tol), generator)
        if self.settings.searches and has_optimum(rows.space):
            return find_optimum(self.prepared, k, self.checkpoint).centers(k)
        if self.settings.searches:
            return search(self.prepared, self.effort(k), generator, self.checkpoint)
        if init == "random":
            return plain.random_rows(self.prepared.sample, k, rows.space, generator)
        return plain.kmeans_plus_plus(self.prepared, k, generator)


def _check_start(settings: Settings, space: Space, checkpoint: Checkpoint) -> None:
    if settings.start_is_given and not callable(settings.init):
        start = plain.given(settings.init, settings.n_clusters, space)
        if checkpoint.path:
            checkpoint.require_same(
                **{"the digest of init": hashlib.sha256(start.tobytes()).hexdigest()[:12]}
            )


def _sample_size(settings: Settings, n_features: int, n_rows: int) -> int:
    """How many rows the start needs on the driver."""
    init = settings.described()["init"]
    if init == "auto":
        return Effort(settings.n_clusters, n_features, n_rows, settings.tol).driver_sample
    return (
        0
        if init in ("array", "model", "diagonal")
        else plain.plain_sample_size(settings.n_clusters, n_features)
    )


def seed_of(random_state: Any, resumed: int | None = None) -> int:
    """A resumed fit keeps its seed, unless it is told one."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**63:
        return int(random_state)
    if not isinstance(random_state, np.random.RandomState | np.random.Generator | None):
        raise ValueError(
            f"random_state must be None, a whole number from 0, or a NumPy generator; got {random_state!r}."
        )
    if resumed is not None:
        return resumed
    return int.from_bytes((random_state or np.random).bytes(4), "little")
