"""Many centres are searched in cells: as well as in one piece, and with the same bits everywhere."""

import os
import signal

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
from distributed import get_task_stream

from daskkm import KMeans, select_k
from daskkm.engine.cells import Cells
from daskkm.solvers.starts.effort import Effort

WIDE, NARROW = oracle.blobs(20_000, 32, 100, 3.0), oracle.blobs(20_000, 3, 100, 20.0)
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(WIDE)).astype(float)


@pytest.fixture
def in_cells(monkeypatch):
    """As for a job a thousand times as large."""
    monkeypatch.setattr(Effort, "in_cells", property(lambda effort: effort.k >= 100))


def fit(rows, weights=None, **options):
    return KMeans(128, random_state=0, **options).fit(rows, sample_weight=weights)


@pytest.mark.parametrize(
    ("k", "n_features", "n_rows", "tol", "expected"),
    [
        (4096, 256, 2_000_000, 1e-4, True),
        (2000, 8, 50_000_000, 1e-4, True),
        (50_000, 768, 100_000_000, 0.1, True),
        (4096, 768, 1_000_000, 0.1, False),
        (256, 768, 1_000_000, 1e-4, False),
        (4096, 256, 32_000, 1e-4, False),
    ],
)
def test_which_jobs_get_cells(k, n_features, n_rows, tol, expected):
    assert Effort(k, n_features, n_rows, tol).in_cells == expected


@pytest.mark.parametrize(
    "rows",
    [WIDE, NARROW, np.random.default_rng(1).standard_t(2, (20_000, 4)), WIDE + 1e4 * (WIDE[:, :1] > 0)],
    ids=["wide", "narrow", "heavy tails", "far halves"],
)
def test_cells_find_as_good_clusters(rows, request):
    whole = fit(rows).inertia_
    request.getfixturevalue("in_cells")
    assert fit(rows).inertia_ <= 1.01 * whole


@pytest.mark.parametrize("rows", [WIDE, NARROW], ids=["wide", "narrow"])
def test_fewer_distinct_rows_than_centers(in_cells, rows):
    with pytest.warns(UserWarning, match="distinct"):
        assert fit(rows[:50].repeat(100, axis=0)).inertia_ == 0


@pytest.mark.parametrize(
    ("rows", "options"),
    [(WIDE, {"metric": "cosine"}), (NARROW.repeat(10, axis=0), {"tol": 0.005})],
    ids=["wide", "sampled"],
)
def test_the_same_bits_everywhere(in_cells, client, rows, options):
    weights = np.resize(WEIGHTS, len(rows))
    with dask.config.set(scheduler="threads", num_workers=3):
        expected = oracle.bits(fit(rows, weights, **options))
    with dask.config.set(scheduler="sync"):
        assert oracle.bits(fit(rows, weights, memory_limit="6MB", **options)) == expected
    with get_task_stream(client) as stream:
        assert oracle.bits(fit(da.from_array(rows, (len(rows) // 7, -1)), weights, **options)) == expected
    assert len({task["worker"] for task in stream.data if "search" in str(task["key"])}) == 2


def test_a_worker_is_killed_between_the_shuffle_and_the_cells(in_cells, client, monkeypatch):
    with dask.config.set(scheduler="threads"):
        expected = oracle.bits(fit(NARROW))
    victims, map_cells = list(client.run(os.getpid).values())[:1], Cells.map

    def after_a_kill(*arguments):
        while victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return map_cells(*arguments)

    monkeypatch.setattr(Cells, "map", after_a_kill)
    assert oracle.bits(fit(NARROW)) == expected
    assert not victims
    client.wait_for_workers(2)


@pytest.mark.parametrize("n_steps", [3, 7])
def test_resuming(in_cells, tmp_path, monkeypatch, n_steps):
    expected, steps, map_cells = oracle.bits(fit(WIDE)), [], Cells.map

    def until_interrupted(*arguments):
        steps.append(1)
        if len(steps) == n_steps:
            raise KeyboardInterrupt
        return map_cells(*arguments)

    monkeypatch.setattr(Cells, "map", until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(WIDE, checkpoint=tmp_path / "checkpoint")
    assert oracle.bits(fit(WIDE, checkpoint=tmp_path / "checkpoint")) == expected


def test_select_k_searches_in_cells_on_its_shared_sample(in_cells, monkeypatch):
    rows, sizes, regroup = NARROW.repeat(20, axis=0), [], Cells.__init__

    def counted(cells, *arguments):
        regroup(cells, *arguments)
        sizes.append(cells.sizes.sum())

    monkeypatch.setattr(Cells, "__init__", counted)
    inertias = select_k(rows, [50, 100, 128], random_state=0).table["inertia"].to_pylist()
    assert max(sizes) < len(rows) / 4
    assert inertias[1] <= 1.01 * KMeans(100, random_state=0).fit(rows).inertia_
