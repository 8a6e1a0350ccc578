"""Large totals are kept once a process, and later rounds bring only the rows that moved."""

import dask
import numpy as np
import oracle
import pytest

from daskkm import KMeans
from daskkm.backends.dense.backend import DenseBackend
from daskkm.engine import totals
from daskkm.engine.executors.workers import Workers
from daskkm.engine.memory import plan_memory
from daskkm.engine.needs import Samples, fit_needs
from daskkm.model.space import Space

ROWS = oracle.blobs(20_000, 64, 30, 1.0)
WEIGHTS = np.random.default_rng(0).random(len(ROWS))


def fit(**options):
    model = KMeans(800, init=ROWS[:800], tol=1e-3, **options)
    return oracle.bits(model.fit(ROWS, sample_weight=WEIGHTS))


@pytest.fixture(scope="module")
def unshared():
    assert DenseBackend(np.ones(64)).shares_totals(800)
    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="threads"):
        patch.setattr(DenseBackend, "shares_totals", lambda *_: False)
        return fit()


@pytest.mark.parametrize("memory_limit", [None, "14MB"])
def test_on_threads(unshared, memory_limit):
    with dask.config.set(num_workers=5):
        assert fit(memory_limit=memory_limit) == unshared


@pytest.mark.parametrize(
    "limits", [{}, {"_MOST_BYTES_TO_DRIVER": 0, "_LISTED_SETS": 0}], ids=["moved rows", "ranges"]
)
def test_on_workers(unshared, client, monkeypatch, limits):
    additions, map_processes = [], Workers.map_processes
    monkeypatch.setattr(
        Workers, "map_processes", lambda *a: additions.append(map_processes(*a)) or additions[-1]
    )
    for name, value in limits.items():
        monkeypatch.setattr(totals, name, value)
    assert fit() == unshared
    sent_totals = [part.totals is not None for (part, _), _ in additions]
    assert sent_totals[0] and sent_totals[-1] == bool(limits)


def test_a_worker_loses_track(unshared, client):
    def forget():
        from daskkm.engine.cache import CACHE

        CACHE.reset()

    assert fit(callback=lambda _: client.run(forget, workers=sorted(client.nthreads())[:1])) == unshared


def test_the_plan_for_fifty_thousand_embeddings():
    space = Space([str(i) for i in range(768)])
    needs = fit_needs(space, 4, 50_000, 10_000_000, Samples(256, 10**7, seeds=52_000), 10**8)
    assert plan_memory(4 * 10**9, 8, needs, "").threads == 8
