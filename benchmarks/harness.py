"""Runs each tool in its own process with all cores, and judges every result by one recomputed inertia."""

import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.data import read_matrix


class Job(NamedTuple):
    name: str
    path: Path
    k: int
    columns: list[str] | None = None
    cosine: bool = False

    def matrix(self) -> np.ndarray:
        rows = read_matrix(self.path, self.columns)
        if self.cosine:
            rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
        return rows


# A tool does its untimed set-up for a job and a seed, and returns the call to time, which gives the centres.
Tool = Callable[[Job, int], Callable[[], Any]]


class Result(NamedTuple):
    """Means over the seeds."""

    seconds: float
    inertia: float


def in_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def local_client(n_workers: int, **options: Any) -> Any:
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    return Client(n_workers=n_workers, **{"threads_per_worker": 1} | local | options)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def best_of(repeats: int, call: Callable[[], Any]) -> float:
    return min(timed(call)[0] for _ in range(repeats))


def run_tool(tool: Tool, job: Job, seeds: Sequence[int], warm_up: Job) -> list[tuple[float, Any]]:
    """The warm-up job pays for imports and compilation. A tool that has used 40 s gets no more seeds."""
    warnings.simplefilter("ignore")
    tool(warm_up, 0)()
    runs: list[tuple[float, Any]] = []
    for seed in seeds:
        if sum(seconds for seconds, _ in runs) < 40:
            runs.append(timed(tool(job, seed)))
    return runs


def compare(job: Job, tools: dict[str, Tool], seeds: Sequence[int], warm_up: Job) -> dict[str, Result]:
    """Print every run, then each tool's means against the first tool's."""
    print(f"\n## {job.name}", flush=True)
    rows, results = job.matrix(), {}
    for name, tool in tools.items():
        runs = [(s, inertia(rows, c, job.cosine)) for s, c in in_process(run_tool, tool, job, seeds, warm_up)]
        results[name] = mean = Result(*map(statistics.mean, zip(*runs, strict=True)))
        first = next(iter(results.values()))
        every_run = "  ".join(f"{seconds:.3f} s, {value:.7g};" for seconds, value in runs)
        print(
            f"{name:<22} {mean.seconds:8.3f} s {mean.seconds / first.seconds:7.2f}×  "
            f"inertia {mean.inertia / first.inertia:.5f}×   runs: {every_run}",
            flush=True,
        )
    return results


def inertia(rows: np.ndarray, centers: Any, cosine: bool = False) -> float:
    """In plain NumPy: a centred matrix product picks the centre, and float64 differences give the cost."""
    centers = np.array(centers, np.float64)
    if cosine:
        centers /= np.linalg.norm(centers, axis=1, keepdims=True)
    origin = np.median(centers, axis=0).astype(rows.dtype)
    shifted = (centers - origin).astype(rows.dtype)
    halves, step = (shifted**2).sum(axis=1) / 2, max(256, 2**18 // max(centers.shape))

    def part(start: int) -> float:
        block = rows[start : start + step]
        scores = (block - origin) @ shifted.T
        offsets = block - centers[np.subtract(scores, halves, out=scores).argmax(axis=1)]
        return float(np.vdot(offsets, offsets))

    with threadpool_limits(1), ThreadPoolExecutor(multiprocessing.cpu_count()) as pool:
        return sum(pool.map(part, range(0, len(rows), step)))


def verdict(claim: str, measured: float, *, at_least: float = -np.inf, at_most: float = np.inf) -> None:
    target = f"≥ {at_least:g}" if at_least > -np.inf else f"≤ {at_most:g}"
    word = "met" if at_least <= measured <= at_most else "MISSED"
    print(f"[{word}] {claim}: {measured:.5g} (target {target})", flush=True)


def speed_at_equal_inertia(ours: Iterable[Result], peer: Result) -> float:
    """How many times faster the quickest of our settings is that does at least as well; 0 if none does."""
    return max((peer.seconds / own.seconds for own in ours if own.inertia <= peer.inertia), default=0.0)
