"""Kernels that are compiled for a plainer CPU, alone and in a cluster with this one."""

import os
import subprocess
import sys
from contextlib import ExitStack

import numba
import numpy as np
import oracle
import pytest
from distributed import Client, LocalCluster
from llvmlite.binding import get_host_cpu_features

from daskkm import KMeans

K = 400
SCRIPT = f"""
import asyncio, sys, numpy as np
from daskkm.io.opening import open_source
from daskkm.solvers.events import Observer
from daskkm.solvers.fit import fit
from daskkm.backends.dense.scans import nearest
from daskkm.simd import vectors as simd
from daskkm.model.settings import Settings
rows = np.load(sys.argv[1])
exact = fit(open_source(rows), Settings({K}, init=rows[:{K}], tol=0), Observer()).model
searched = fit(open_source(rows), Settings({K}, random_state=0), Observer()).model
cache = nearest.assign.stats.cache_path
print(simd.LANES, cache, exact.inertia, searched.inertia, "distributed" in sys.modules, flush=True)

from distributed import Worker
async def serve():
    async with Worker(sys.argv[2], host="127.0.0.1", dashboard_address="127.0.0.1:0", nthreads=1) as worker:
        await worker.finished()
asyncio.run(serve())
"""


@pytest.mark.parametrize(("cpu", "features"), [("generic", []), ("haswell", ["avx2", "fma", "avxvnni"])])
def test_another_cpu_with_no_writable_cache(tmp_path, cpu, features):
    rows = oracle.blobs(4000, 67, K, 3.0)
    np.save(tmp_path / "rows.npy", rows)
    path = oracle.write_parquet(tmp_path / "rows.parquet", rows)
    starts = [rows[:K], rows[:7]]
    expected = [KMeans(len(start), init=start, tol=0).fit(path) for start in starts]
    labels = [model.predict(rows) for model in expected]
    searched = pytest.approx(KMeans(K, random_state=0).fit(rows).inertia_, rel=0.01)

    host = get_host_cpu_features()
    if features and not host.get("avx2"):
        pytest.skip("this CPU lacks AVX2")
    # Root can write anywhere, so Numba is left with one place to cache, and that is beneath a file.
    environment = os.environ | {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": ",".join(f"+{name}" for name in features if host.get(name)),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": str(tmp_path / "rows.npy" / "cache"),
    }
    with ExitStack() as stack:
        cluster = stack.enter_context(
            LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        )
        command = [sys.executable, "-c", SCRIPT, tmp_path / "rows.npy", cluster.scheduler_address]
        other = stack.enter_context(
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(other.kill)
        n_lanes, cache, exact_there, searched_there, has_distributed = other.stdout.readline().split()
        assert (int(n_lanes), has_distributed) == (8, "False")
        assert cache == "None" or not hasattr(numba.config, "CACHE_LOCATOR_CLASSES")
        assert (float(exact_there), float(searched_there)) == (expected[0].inertia_, searched)

        client = stack.enter_context(Client(cluster))
        client.wait_for_workers(1, timeout=60)
        assert list(client.run(os.getpid).values()) == [other.pid]
        for start, model, local_labels in zip(starts, expected, labels, strict=True):
            assert KMeans(len(start), init=start, tol=0).fit(path).inertia_ == model.inertia_
            np.testing.assert_array_equal(model.predict(path).compute(), local_labels)
        assert KMeans(K, random_state=0).fit(path).inertia_ == searched
