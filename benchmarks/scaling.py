"""How a fit would scale, from CPU seconds, which can be measured on fewer cores than the workers need."""

import os
import re
import resource
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import dask
import psutil

from benchmarks.data import Case
from benchmarks.harness import in_process, local_client, timed, verdict
from benchmarks.resources import peak_growth

JOBS = [
    Case("embedding", 2_000_000, 256, 4096),
    Case("embedding", 1_000_000, 768, 4096),
    Case("overlapping", 50_000_000, 8, 2000),
]
SELECTION = Case("overlapping", 10_000_000, 16, 256)  # every fourth k up to this
MANY_CENTERS = Case("embedding", 70_000, 768, 1000), 50_000
WORKERS = [1, 2, 4, 8, 16]
CLUSTER_MEMORY = 16 * 1_500_000_000  # shared among the workers, so that as many rows fit in any cluster

_IDLE_SECONDS = 5
# On two cores a run lasts eight times as long as it would on sixteen, and Dask's timers fire all the while.
# They slow down under load, so their use when idle would be too much to take off. Hence they are made rare.
_RARE_TIMERS = {
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "1s",
    "distributed.client.scheduler-info-interval": "20s",
}

Fit = Callable[[Case], bytes]  # returns what must repeat exactly


class Cost(NamedTuple):
    """CPU seconds, less what the same processes use when idle. The driver includes the scheduler."""

    driver: float
    busiest_worker: float
    rounds: int
    wire_bytes: int
    survived: bool
    bits: bytes
    seconds: float  # on the clock
    gross: float  # the driver's and the busiest worker's, with nothing taken off


def _fit(case: Case) -> bytes:
    from daskkm import KMeans

    return KMeans(case.k, random_state=0).fit(case.path).cluster_centers_.tobytes()


def _select_k(case: Case) -> bytes:
    from daskkm import select_k

    return select_k(case.path, range(4, case.k + 1, 4), random_state=0).model.cluster_centers_.tobytes()


def _warm_up(fit: Fit, case: Case) -> None:
    """Loads the kernels in every process, those of cells too."""
    from daskkm.solvers.starts.effort import Effort

    small = case._replace(n_rows=2**22 // max(case.n_features, 64), k=min(case.k // 4, 400), group_rows=2**10)
    with mock.patch.object(Effort, "in_cells", property(lambda effort: effort.k >= 400)):
        fit(small)


def _on_threads(fit: Fit, case: Case, n_threads: int) -> tuple[float, float, bytes]:
    """CPU seconds, and seconds on the clock."""
    with dask.config.set(num_workers=n_threads):
        _warm_up(fit, case)
        start = time.process_time()
        seconds, bits = timed(lambda: fit(case))
    return time.process_time() - start, seconds, bits


def _used_by(processes: list[psutil.Process], call: Callable[[], Any]) -> tuple[list[float], float, Any]:
    before = [sum(process.cpu_times()[:2]) for process in processes]
    seconds, result = timed(call)
    return [sum(p.cpu_times()[:2]) - was for p, was in zip(processes, before, strict=True)], seconds, result


def _on_workers(fit: Fit, case: Case, n_workers: int) -> Cost:
    from daskkm.engine.executors.workers import Workers

    warnings.filterwarnings("error", "Sending large graph")
    with (
        dask.config.set(_RARE_TIMERS),
        local_client(n_workers, memory_limit=CLUSTER_MEMORY // n_workers) as client,
    ):
        pids = client.run(os.getpid)
        processes = [psutil.Process(), *map(psutil.Process, pids.values())]
        _warm_up(fit, case)
        idle, _, _ = _used_by(processes, lambda: time.sleep(_IDLE_SECONDS))
        rounds, compute = [], Workers.compute
        Workers.compute = lambda *arguments: (rounds.append(1), compute(*arguments))[1]
        sent = _loopback_bytes()
        used, seconds, bits = _used_by(processes, lambda: fit(case))
        driver, *workers = (
            cpu - rate * seconds / _IDLE_SECONDS for cpu, rate in zip(used, idle, strict=True)
        )
        wire_bytes, survived = _loopback_bytes() - sent, client.run(os.getpid) == pids
        return Cost(
            driver, max(workers), len(rounds), wire_bytes, survived, bits, seconds, used[0] + max(used[1:])
        )


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def measure(case: Case, worker_counts: list[int], fit: Fit = _fit) -> float:
    """Print the projected speed-up for each number of workers, and return the last."""
    case.path  # noqa: B018 (It makes the file.)
    alone, one_thread, bits = in_process(_on_threads, fit, case, 1)
    print(f"\n## {case}: {alone:.1f} CPU seconds on one thread", flush=True)
    for n_workers in worker_counts:
        cost = in_process(_on_workers, fit, case, n_workers)
        speed_up = alone / (cost.driver + cost.busiest_worker)
        print(
            f"{n_workers:2} workers: driver {cost.driver:.1f} s + worker {cost.busiest_worker:.1f} s, "
            f"projected {speed_up:.1f}× ({alone / cost.gross:.1f}× with idle use left in), "
            f"{cost.rounds} rounds, {cost.wire_bytes / 1e9:.2f} GB on the wire",
            flush=True,
        )
        verdict("no worker restarted, same bits", cost.survived and cost.bits == bits, at_least=1)
        if n_workers == 2:
            _, two_threads, _ = in_process(_on_threads, fit, case, 2)
            verdict(f"two threads ({two_threads:.1f} s) against one", one_thread / two_threads, at_least=1.8)
            verdict("two workers' time over two threads'", cost.seconds / two_threads, at_most=1.25)
    return speed_up


def scaling(jobs: str = "", workers: list[int] = WORKERS) -> None:
    """Projected speed-ups of default fits and select_k on 1 to 16 workers. Takes an hour or two."""
    for case, fit, target in [*((job, _fit, 8) for job in JOBS), (SELECTION, _select_k, 6)]:
        if re.search(jobs, str(case)):
            speed_up = measure(case, workers, fit)
            verdict(
                f"projected speed-up on {workers[-1]} workers", speed_up, at_least=target * workers[-1] / 16
            )


def _with_many_centers(**options: Any) -> bytes:
    from daskkm import KMeans

    case, k = MANY_CENTERS
    return KMeans(k, random_state=0, **options).fit(case.path).cluster_centers_.tobytes()


def _many_on_threads() -> tuple[int, int, bytes]:
    from daskkm.engine.executors.threads import Threads

    counts, slots = [], Threads.slots

    def counted(*arguments: Any) -> Any:
        counts.append(len(found := slots(*arguments)))
        return found

    with dask.config.set(num_workers=8):
        _warm_up(_fit, MANY_CENTERS[0]._replace(k=1600))
        with mock.patch.object(Threads, "slots", counted):
            growth, bits = peak_growth(lambda: _with_many_centers(memory_limit="4GB"))
    return counts[0], growth, bits


def _many_on_workers() -> tuple[bool, int, bytes]:
    with local_client(2, threads_per_worker=4, memory_limit="6GB") as client:
        pids, bits = client.run(os.getpid), _with_many_centers()
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
        return client.run(os.getpid) == pids, max(peaks.values()), bits


def many_centers() -> None:
    """k 50,000 on 768 features: eight threads within 4 GB, and 6 GB workers of four threads."""
    MANY_CENTERS[0].path  # noqa: B018 (It makes the file.)
    n_threads, growth, bits = in_process(_many_on_threads)
    verdict("threads that run", n_threads, at_least=8)
    verdict("growth in GB", growth / 1e9, at_most=4)
    survived, peak, worker_bits = in_process(_many_on_workers)
    verdict(
        f"no worker restarted (peak {peak / 1e9:.2f} GB), same bits",
        survived and worker_bits == bits,
        at_least=1,
    )
