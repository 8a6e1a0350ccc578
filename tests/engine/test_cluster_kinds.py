"""Clusters that are set up in other ways, lose all their workers, or are forked away from."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import oracle
import pytest
from distributed import Client, LocalCluster, Scheduler

from daskkm import KMeans
from daskkm.engine.executors import connection
from daskkm.engine.memory import available_memory
from daskkm.engine.row_store import scratch_folder

ROWS = oracle.blobs(20_000, 3, 4)
EXPECTED = oracle.bits(KMeans(4, init=ROWS[:4]).fit(ROWS))
LOCAL = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": 100,
    "threads_per_worker": 1,
}


def fit(source, **options):
    return oracle.bits(KMeans(4, init=ROWS[:4], **options).fit(source))


@contextmanager
def in_this_process(n_workers, **options):
    options |= LOCAL | {"processes": False, "protocol": "tcp"}
    with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster) as client:
        yield cluster, client


def test_a_client_that_is_not_the_default(two_workers, tmp_path):
    path = oracle.write_parquet(tmp_path / "rows.parquet", ROWS)
    with Client(two_workers, set_as_default=False) as client, dask.config.set(scheduler=client):
        n_before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        assert fit(path) == fit(ROWS) == fit(da.from_array(ROWS, 7000)) == EXPECTED
        assert KMeans(1).fit(path).write_labels(path, tmp_path / "labels") == len(ROWS)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > n_before + 9


def test_an_adaptive_cluster_grows_from_nothing(monkeypatch):
    monkeypatch.setattr(connection, "SECONDS_WITHOUT_WORKERS", 20)
    with in_this_process(0) as (cluster, _):
        cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=10)
        assert fit(da.from_array(ROWS, 7000)) == EXPECTED


def test_workers_without_a_limit_share_their_host_and_use_their_own_folder(tmp_path):
    with in_this_process(4, memory_limit=0, local_directory=str(tmp_path)) as (_, client):
        assert 0.4 < sum(connection.usable_memory(client).values()) / available_memory() < 0.6
        assert client.submit(scratch_folder).result().startswith(str(tmp_path))


def test_losing_every_worker_just_before_results_are_fetched_times_out(monkeypatch):
    monkeypatch.setattr(connection, "SECONDS_WITHOUT_WORKERS", 0.2)
    monkeypatch.setattr(connection, "_SECONDS_BETWEEN_LOOKS", 0.1)
    gather = Scheduler.gather

    async def lose_workers_first(self, keys, **options):
        for worker in list(self.workers):
            await self.remove_worker(worker, stimulus_id="lost")
        return await gather(self, keys, **options)

    monkeypatch.setattr(Scheduler, "gather", lose_workers_first)
    with in_this_process(1), pytest.raises(TimeoutError, match="no workers"):
        fit(da.from_array(ROWS, 7000))


@pytest.mark.parametrize("kind", ["scattered", "in memory", "unrepeatable"])
def test_rows_that_are_lost_with_their_worker(kind):
    with in_this_process(2) as (cluster, client):
        source = ROWS
        if kind == "scattered":
            parts = client.scatter(np.split(ROWS, 4))
            source = da.concatenate([da.from_delayed(part, (5000, 3), ROWS.dtype) for part in parts])
        elif kind == "unrepeatable":
            source = da.from_array(ROWS, 5000).map_blocks(
                lambda block: block[time.time_ns() // 1000 % 4999 :], chunks=((np.nan,) * 4, 3), meta=ROWS[:0]
            )

        def lose_a_worker(event):
            if event.iteration == 1:
                client.sync(cluster.scheduler.remove_worker, min(client.nthreads()), stimulus_id="lost")

        if kind == "in memory":
            assert fit(source, callback=lose_a_worker) == EXPECTED
            return
        message = "chunks that were scattered" if kind == "scattered" else "Make the collection repeatable"
        with pytest.raises((OSError, ValueError), match=message):
            fit(source, callback=lose_a_worker)


@pytest.mark.filterwarnings("error:Sending large graph")
def test_large_centres_and_rows_do_not_go_through_the_graph(client):
    rows = oracle.blobs(6000, 600, 9)
    options = {"init": rows[:1500], "tol": 1}
    model = KMeans(1500, **options).fit(rows)
    with dask.config.set(scheduler="threads"):
        assert oracle.bits(model) == oracle.bits(KMeans(1500, **options).fit(rows))
    assert model.score(da.from_array(rows[:100], 50)) == model.score(rows[:100])


FORKING = """
import os, sys, numpy as np, dask.array as da, daskkm
from distributed import Client
rows = np.random.default_rng(0).normal(size=(200_000, 4))
def results():
    model = daskkm.KMeans(4, random_state=0).fit(rows)
    lazy = model.predict(da.from_array(rows, 50_000)).sum().compute(scheduler="threads")
    return model.inertia_, model.predict(rows).sum(), lazy
expected = results()
with Client(sys.argv[1]):
    if not (child := os.fork()):
        os._exit(results() != expected)
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_forked_child_gives_the_parents_results(two_workers):
    command = [sys.executable, "-c", FORKING, two_workers.scheduler_address]
    with subprocess.Popen(command, start_new_session=True) as parent:
        try:
            assert parent.wait(60) == 0
        except subprocess.TimeoutExpired:
            os.killpg(parent.pid, signal.SIGKILL)
            raise
