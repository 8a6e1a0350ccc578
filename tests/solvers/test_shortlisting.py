"""On a cluster, the workers scan the search's sample, with the same bits."""

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
from distributed import get_task_stream

from daskkm import KMeans

ROWS = oracle.blobs(60_000, 32, 40, 3.0)
ROWS[::977, 3] = np.nan
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(ROWS)).astype(float)


def fit(source, weights, **options):
    return oracle.bits(
        KMeans(100, missing="drop", random_state=0, **options).fit(source, sample_weight=weights)
    )


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}])
@pytest.mark.parametrize("memory", ["ample", "none to spare"])
def test_workers_make_the_shortlists(client, tmp_path, monkeypatch, options, memory):
    with dask.config.set(scheduler="threads"):
        expected = fit(ROWS, WEIGHTS, **options)
    monkeypatch.setattr("daskkm.solvers.starts.shortlisting._WORK_FOR_WORKERS", 0)
    if memory != "ample":
        monkeypatch.setattr(
            "daskkm.engine.executors.connection.usable_memory",
            lambda _: dict.fromkeys(client.nthreads(), 8 * 10**6),
        )
    with get_task_stream(client) as stream:
        assert fit(da.from_array(ROWS, (7_001, 32)), WEIGHTS, **options) == expected
    assert len({task["worker"] for task in stream.data if "shortlist" in str(task["key"])}) == 2
