"""On real worker processes: few tasks, lost and new workers, and nothing left behind."""

import gc
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import oracle
import pytest
from distributed import Client, LocalCluster, get_task_stream

from daskkm import KMeans

ROWS = oracle.blobs(200_000, 4, 5, 3.0)


def fit(source, k=8, **options):
    return KMeans(k, init=ROWS[:k], **options).fit(source)


def on_threads(**options):
    with dask.config.set(scheduler="threads"):
        return oracle.bits(fit(ROWS, **options))


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    return oracle.write_parquet(tmp_path_factory.mktemp("workers") / "rows.parquet", ROWS, 200)


def phases(stream):
    return Counter(dask.utils.key_split(task["key"]) for task in stream.data)


def test_a_thousand_chunks_take_one_task_per_thread(client, parquet):
    for source in (parquet, da.from_array(ROWS, (200, 4))):
        with get_task_stream(client) as stream:
            model = fit(source)
        assert 0 < phases(stream)["assign"] <= 2 * (model.n_iter_ + 1)
        assert model.n_passes_ == 1


def tasks_of_a_fit(parquet, **shape):
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**shape, **options) as client, get_task_stream(client) as stream:
        model = fit(parquet, tol=0.01)
    assert oracle.bits(model) == on_threads(tol=0.01)
    return phases(stream)


def test_tasks_follow_workers_and_many_reduce_in_a_tree(parquet):
    one = tasks_of_a_fit(parquet, n_workers=1, threads_per_worker=20)
    ten = tasks_of_a_fit(parquet, n_workers=10, threads_per_worker=1)
    assert ten["assign"] == 10 * one["assign"] > 0
    assert (one["reduce"], ten["reduce"]) == (0, 2 * one["assign"])


def cached_shards():
    from daskkm.engine.cache import CACHE

    gc.collect()
    return len(CACHE._idle)


def assert_nothing_is_left(client):
    def leftovers():
        return sum(client.run(cached_shards).values()) + client.run_on_scheduler(
            lambda dask_scheduler: len(dask_scheduler.tasks)
        )

    deadline = time.monotonic() + 10
    while leftovers() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not leftovers()


def test_fits_at_once_and_in_a_row_neither_mix_nor_linger(client, parquet):
    ks = [3, 4, 3, 5, 4, 6, 3, 7, 8, 3]
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda k: fit(parquet, k, tol=0.01), ks))
    assert [oracle.bits(model) for model in models] == [on_threads(k=k, tol=0.01) for k in ks]
    assert_nothing_is_left(client)


def test_an_interrupt_leaves_the_client_usable(client, parquet):
    def interrupt(event):
        assert sum(client.run(cached_shards).values()) == 2
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(parquet, callback=interrupt)
    assert_nothing_is_left(client)
    assert oracle.bits(fit(parquet)) == on_threads()


def test_a_bad_row_on_a_worker_is_named(client, tmp_path):
    rows = ROWS.copy()
    rows[150_000, 2] = float("nan")
    with pytest.raises(ValueError, match=r"row 150000 of .*bad\.parquet, column 'x2'"):
        fit(oracle.write_parquet(tmp_path / "bad.parquet", rows))
    with pytest.raises(ValueError, match="row 150000, column 'x2'"):
        fit(da.from_array(rows, (40_000, 4)))


@pytest.mark.parametrize("lazy", [False, True])
def test_workers_that_die_join_and_retire(parquet, lazy):
    options = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": 100,
    }
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        busy = {}

        def disturb(event):
            if event.iteration == 2:
                os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
            elif event.iteration == 4:
                cluster.scale(3)
                client.wait_for_workers(3)
            elif event.iteration == 7:
                busy.update(client.run(cached_shards))
                client.retire_workers([next(iter(busy))])

        model = fit(da.from_array(ROWS, (20_000, 4)) if lazy else parquet, callback=disturb)
    assert oracle.bits(model) == on_threads()
    assert len(busy) == 3
    assert all(busy.values())
