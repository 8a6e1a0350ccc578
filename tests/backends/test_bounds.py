"""Whatever the rows and however the centres move, every scan gives true labels and true bounds."""

import numpy as np
import pytest

from daskkm.backends.dense.scans.bounds import Drift
from daskkm.backends.dense.scans.coarse import with_coarse
from daskkm.backends.dense.scans.nearest import assign, scan
from daskkm.backends.dense.scans.panels import Quantizer, arrange, pack
from daskkm.backends.dense.scans.staging import stage_all
from daskkm.backends.dense.scans.workspace import Workspace
from daskkm.backends.exact.distance import Points, distances_to_own, padded
from daskkm.backends.exact.sums import Moves
from daskkm.simd.products import HAS_QUADS

# One group; several groups in float32, narrow and wide; in int16; and in int8 first.
SHAPES = [(1, 3), (3, 7), (17, 40), (2, 900), (13, 330), (90, 60), (47, 110), (67, 390)]
KINDS = {
    "plain": lambda noise, _: noise,
    "ties": lambda noise, _: np.round(noise),
    "offset": lambda noise, _: noise + 3e5,
    "tiny": lambda noise, _: noise * 1e-41,
    "huge": lambda noise, _: noise * 5e37,
    "heavy tails": lambda noise, chance: noise / chance**3,
    "fill values": lambda noise, chance: np.where(chance < 0.02, 1e37, noise),
    "tight and far": lambda noise, chance: noise * 1e-3 + np.round(chance * 5) * 100,
}


def true_squares(points, centers, scales):
    squares = np.empty((len(centers), len(points.rows)))
    for j, out in enumerate(squares):
        distances_to_own(points, np.zeros(len(out), np.uint32), padded(centers[[j]]), padded(scales), out)
    return squares


def check(points, centers, scales, panels, bounds):
    n_rows, squares = len(points.rows), true_squares(points, centers, scales)
    labels, upper, lower = (array[..., :n_rows] for array in bounds)
    np.testing.assert_array_equal(labels, squares.argmin(axis=0))
    distances = np.sqrt(squares) * panels.unit
    assert (upper >= distances[labels, range(n_rows)]).all()
    distances[labels, range(n_rows)] = np.inf
    for group, floors in enumerate(lower):
        assert (floors <= distances[panels.groups[:-1] == group].min(axis=0)).all()


def follow_moving_centers(n_features, k, kind, seed):
    generator = np.random.default_rng([seed, k])
    n_rows = k + generator.integers(900)
    noise = generator.normal(size=(n_rows, n_features)).clip(-5, 5)
    rows = KINDS[kind](noise, generator.uniform(1e-3, 1, (n_rows, 1))).astype(generator.choice(["f4", "f8"]))
    scales = generator.lognormal(0, 2 * generator.integers(2), n_features)
    factors = generator.uniform(0.5, 1, n_rows) if generator.random() < 0.25 else None
    points, centers = Points.of(rows, factors=factors), rows[:k].astype(float)

    order, quantizer = arrange(centers, scales), Quantizer.around(centers, scales)
    panels = with_coarse(pack(centers, scales, order, quantizer=quantizer))
    bounds = scan(points, panels)
    check(points, centers, scales, panels, bounds)
    work, moves = Workspace.of(n_features), Moves.blank(n_rows)
    for step, pace in enumerate([0.5, 0.1, 0.003, 0, 0.03]):
        if step == 2 and quantizer.paired:
            work = work.keeping(stage_all(points, panels))
        centers = centers + pace * generator.random((k, 1)) ** 4 * (generator.permutation(rows)[:k] - centers)
        earlier, before = panels.centers, bounds.labels.copy()
        panels = pack(centers, scales, order, quantizer=quantizer)
        n_moved = assign(points, panels, Drift.between(earlier, panels), bounds, work, moves)
        check(points, centers, scales, panels, bounds)
        moved = np.flatnonzero(before != bounds.labels)
        np.testing.assert_array_equal(
            np.array(moves)[:, :n_moved], [moved, before[moved], bounds.labels[moved]]
        )


@pytest.mark.parametrize("kind", KINDS)
def test_labels_and_bounds_are_true(kind):
    for n_features, k in SHAPES:
        follow_moving_centers(n_features, k, kind, list(KINDS).index(kind))


@pytest.mark.skipif(not HAS_QUADS, reason="this CPU has no int8 dot product")
def test_int8_bounds_allow_for_the_worst_rounding():
    """Each coordinate is just short of a rounding step, on the side that lowers the product with a centre."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (200, 64))
    centers = np.tile(signs * np.r_[127, np.full(63, 10.49)], (2, 1))  # Each centre's twin is its rival.
    points, scales = Points.of(centers * 1.5), np.ones(64)
    panels = with_coarse(
        pack(centers, scales, np.arange(400), quantizer=Quantizer(np.zeros(64), 1.0, paired=True))
    )
    assert panels.coarse.values.size
    check(points, centers, scales, panels, scan(points, panels))
