"""How a fit would scale, from CPU seconds, since this machine has fewer cores than the workers need."""

import os
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import psutil

from benchmarks.data import Case
from benchmarks.harness import in_process, local_client, timed, verdict

JOBS = [
    Case("embedding", 2_000_000, 256, 4096),
    Case("embedding", 1_000_000, 768, 4096),
    Case("overlapping", 50_000_000, 8, 2000),
]
WORKERS = [1, 2, 4, 8, 16]
WORKER_LIMIT = 1_500_000_000

_IDLE_SECONDS = 3

Fit = Callable[[Case], bytes]  # returns what must repeat exactly


class Cost(NamedTuple):
    """CPU seconds, less what the same processes use when idle. The driver includes the scheduler."""

    driver: float
    busiest_worker: float
    rounds: int
    wire_bytes: int
    survived: bool
    bits: bytes


def _fit(case: Case) -> bytes:
    from daskkm import KMeans

    return KMeans(case.k, random_state=0).fit(case.path).cluster_centers_.tobytes()


def _warm_up(fit: Fit, case: Case) -> None:
    """Loads the kernels in every process."""
    fit(case._replace(n_rows=2**25 // case.n_features // 4, k=400, group_rows=2**12))


def _on_one_thread(fit: Fit, case: Case) -> tuple[float, bytes]:
    with dask.config.set(num_workers=1):
        _warm_up(fit, case)
        start = time.process_time()
        bits = fit(case)
    return time.process_time() - start, bits


def _used_by(processes: list[psutil.Process], call: Callable[[], Any]) -> tuple[list[float], float, Any]:
    before = [sum(process.cpu_times()[:2]) for process in processes]
    seconds, result = timed(call)
    return [sum(p.cpu_times()[:2]) - was for p, was in zip(processes, before, strict=True)], seconds, result


def _on_workers(fit: Fit, case: Case, n_workers: int) -> Cost:
    from daskkm.engine.executors.workers import Workers

    warnings.filterwarnings("error", "Sending large graph")
    with local_client(n_workers, memory_limit=WORKER_LIMIT) as client:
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
        return Cost(
            driver, max(workers), len(rounds), _loopback_bytes() - sent, client.run(os.getpid) == pids, bits
        )


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def measure(case: Case, worker_counts: list[int], fit: Fit = _fit) -> float:
    """Print the projected speed-up for each number of workers, and return the last."""
    alone, bits = in_process(_on_one_thread, fit, case)
    print(f"\n## {case}: {alone:.1f} CPU seconds on one thread", flush=True)
    for n_workers in worker_counts:
        cost = in_process(_on_workers, fit, case, n_workers)
        speed_up = alone / (cost.driver + cost.busiest_worker)
        print(
            f"{n_workers:2} workers: driver {cost.driver:.1f} s + worker {cost.busiest_worker:.1f} s, "
            f"projected {speed_up:.1f}×, {cost.rounds} rounds, {cost.wire_bytes / 1e9:.2f} GB on the wire",
            flush=True,
        )
        verdict("no worker restarted, same bits", cost.survived and cost.bits == bits, at_least=1)
    return speed_up


def scaling() -> None:
    """Projected speed-ups of default fits on 1 to 16 one-thread workers. Takes most of an hour."""
    for case in JOBS:
        verdict(f"projected speed-up on {WORKERS[-1]} workers", measure(case, WORKERS), at_least=8)


def sixteen_workers() -> None:
    """The same for one job of 1.9 GB, on sixteen workers alone."""
    verdict("projected speed-up", measure(Case("embedding", 1_500_000, 320, 4500), [16]), at_least=8)
