"""Suites for data beyond memory, for faults and for workers. All use real processes."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from benchmarks.data import Case
from benchmarks.harness import in_process, local_client, timed, verdict
from benchmarks.resources import peak_growth

LARGE = Case("overlapping", 125_000_000, 16, 32)
TENTH = LARGE._replace(n_rows=LARGE.n_rows // 10)
HUGE_GROUPS = [
    Case("overlapping", 31_250_000, 16, 32, group_rows=31_250_000),
    Case("overlapping", 250_000_000, 2, 32, group_rows=2**26),  # the most rows that pyarrow puts in a group
    Case("overlapping", 650_000, 768, 32, group_rows=650_000),
]
LIMIT, WORKER_LIMIT, COLLECTION_WORKER_LIMIT = 512_000_000, 600_000_000, 800_000_000


class Run(NamedTuple):
    seconds: float
    growth: int
    passes: int
    iterations: int
    bits: bytes

    def __str__(self) -> str:
        work = f"{self.passes} passes, {self.iterations} iterations"
        return f"{self.seconds:.1f} s, {work}, +{self.growth / 1e6:.0f} MB"


def _fit(case: Case, options: dict[str, Any]) -> Run:
    from daskkm import KMeans

    warnings.simplefilter("ignore")
    model = KMeans(**{"n_clusters": case.k, "random_state": 0} | options)
    growth, (seconds, _) = peak_growth(lambda: timed(lambda: model.fit(case.path)))
    return Run(seconds, growth, model.n_passes_, model.n_iter_, model.cluster_centers_.tobytes())


def _fit_warm(case: Case, options: dict[str, Any]) -> Run:
    _fit(case._replace(n_rows=20_000, group_rows=None), {})
    return _fit(case, options)


def _fit_on_small_workers(case: Case) -> tuple[Run, bool, int]:
    with local_client(2, memory_limit=WORKER_LIMIT) as client:
        before = client.run(os.getpid)
        run = _fit_warm(case, {})
        return run, client.run(os.getpid) == before, max(client.run(_peak_memory).values())


def _peak_memory() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def memory() -> None:
    """8 GB, and 2 GB row groups, under 512 MB and on two 600 MB workers. Needs 17 GB of disk."""
    tight = {}
    for case in [TENTH, LARGE, *HUGE_GROUPS]:
        print(f"\n## {case}, {pq.read_metadata(case.path).num_row_groups} row groups", flush=True)
        _read_into_page_cache(case.path)
        tight[case] = in_process(_fit_warm, case, {"memory_limit": LIMIT})
        workers, survived, peak = in_process(_fit_on_small_workers, case)
        ample = in_process(_fit_warm, case, {"memory_limit": "16GB"})
        print(
            f"ample:   {ample}\n512 MB:  {tight[case]}\nworkers: {workers}, worker peak {peak / 1e6:.0f} MB"
        )
        verdict("growth in MB", tight[case].growth / 1e6, at_most=LIMIT / 1e6)
        verdict(
            "no worker restarted, same bits",
            survived and ample.bits == tight[case].bits == workers.bits,
            at_least=1,
        )
        if case == LARGE:
            verdict("passes", tight[case].passes, at_most=5)
            verdict("time against ample memory", tight[case].seconds / ample.seconds, at_most=3)
    per_pass = [tight[case].seconds / tight[case].passes for case in (TENTH, LARGE)]
    verdict("time per pass, 8 GB against 0.8 GB", per_pass[1] / per_pass[0], at_most=11)


def _fit_collection(folder: Path, kind: str) -> tuple[Run, bool, int]:
    import dask.dataframe as dd

    from daskkm import KMeans, read_parquet

    sources = {
        "path": lambda: folder,
        "its Dask array": lambda: read_parquet(folder).to_dask_array(),
        "another Dask array": lambda: read_parquet(folder).to_dask_array() + 0,
        "Dask dataframe": lambda: dd.read_parquet(folder),
    }
    with local_client(2, memory_limit=COLLECTION_WORKER_LIMIT) as client:
        before = client.run(os.getpid)
        _fit(LARGE._replace(n_rows=20_000), {})
        seconds, model = timed(lambda: KMeans(LARGE.k, random_state=0).fit(sources[kind]()))
        run = Run(seconds, 0, model.n_passes_, model.n_iter_, model.cluster_centers_.tobytes())
        return run, client.run(os.getpid) == before, max(client.run(_peak_memory).values())


def collections() -> None:
    """1.5 and 8 GB as a path and as Dask collections, on two 800 MB workers. Needs 20 GB of disk."""
    for case in (LARGE._replace(n_rows=24_000_000), LARGE):
        print(f"\n## {case}", flush=True)
        _read_into_page_cache(*case.folder.iterdir())
        runs = {}
        for kind in ("path", "its Dask array", "another Dask array", "Dask dataframe"):
            runs[kind], survived, peak = in_process(_fit_collection, case.folder, kind)
            print(f"{kind}: {runs[kind].seconds:.1f} s, {runs[kind].passes} passes, peak {peak / 1e6:.0f} MB")
            verdict(
                "no worker restarted, same bits",
                survived and runs[kind].bits == runs["path"].bits,
                at_least=1,
            )
            if kind != "path":
                verdict("time against the path", runs[kind].seconds / runs["path"].seconds, at_most=1.5)


def _read_into_page_cache(*paths: Path) -> None:
    for path in paths:
        with path.open("rb") as file:
            while file.read(2**24):
                pass


def passes(n_seeds: int = 5) -> None:
    """tol=0 and k 16 from random rows, on 8 GB under 512 MB."""
    runs = []
    for seed in range(n_seeds):
        options = {"n_clusters": 16, "init": "random", "tol": 0, "random_state": seed}
        runs.append(in_process(_fit_warm, LARGE, options | {"memory_limit": LIMIT}))
        print(f"seed {seed}: {runs[-1]}", flush=True)
    verdict(
        "passes per iteration", sum(r.passes for r in runs) / sum(r.iterations for r in runs), at_most=0.25
    )


_FAULTY = Case("overlapping", 2_000_000, 16, 16)
_SEARCHED = Case("overlapping", 600_000, 4, 1000)  # Nearly all of its fit is the search, in cells.
_SLOW = {"init": "random", "n_clusters": 24}


def _kill_workers(case: Case, options: dict[str, Any], n_moments: int) -> int:
    expected, same = _fit_warm(case, options).bits, 0
    for share in np.linspace(0.02, 0.6, n_moments):
        with local_client(2) as client:
            duration = _fit_warm(case, options).seconds
            _, victim = client.run(os.getpid).popitem()
            killer = threading.Timer(share * duration, os.kill, (victim, signal.SIGKILL))
            killer.start()
            same += _fit(case, options).bits == expected and not killer.is_alive()
            killer.join()
    return same


def _kill_driver(n_moments: int) -> tuple[int, int]:
    command = [sys.executable, "-m", "daskkm", "fit", TENTH.path, "--json"]
    command += ["-k", "24", "--init", "random", "--seed", "0", "--tol", "1e-6"]
    duration, expected = timed(
        lambda: json.loads(subprocess.run(command, capture_output=True).stdout)["centers"]
    )
    duration = min(duration, timed(lambda: subprocess.run(command, capture_output=True))[0])
    same = resumed = 0
    for i, moment in enumerate(np.linspace(0.2, 0.7, n_moments) * duration):
        with tempfile.TemporaryDirectory() as folder:
            saving = [*command, "--checkpoint", Path(folder) / "state"]
            with subprocess.Popen(saving, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
                with suppress(subprocess.TimeoutExpired):
                    first.wait(moment)
                first.send_signal([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT][i % 4])
            second = subprocess.run(saving, capture_output=True, text=True)
            is_same = json.loads(second.stdout)["centers"] == expected
            print(f"signal at {moment:.2f} s: exit {first.returncode}, same bits {is_same}", flush=True)
            same += first.returncode != 0 and is_same
            resumed += "Resuming" in second.stderr
    return same, resumed


def faults(n_moments: int = 20) -> None:
    """A worker, then the driver, killed at 20 moments each."""
    same = in_process(_kill_workers, _FAULTY, _SLOW, n_moments)
    verdict("same bits after a worker is killed", same, at_least=n_moments)
    same = in_process(_kill_workers, _SEARCHED, {}, n_moments // 4)
    verdict("same bits after a worker is killed during the search", same, at_least=n_moments // 4)
    same, resumed = _kill_driver(n_moments)
    verdict(
        f"same bits after the driver is killed ({resumed} had a checkpoint by then)", same, at_least=n_moments
    )


def _compute_bound(n_workers: int) -> float:
    with local_client(n_workers):
        return _fit_warm(
            Case("overlapping", 1_000_000, 128, 2048), {"init": "random", "max_iter": 10}
        ).seconds


def _seconds_per_iteration() -> list[float]:
    import dask.array as da

    from daskkm import KMeans

    warnings.simplefilter("ignore")
    case, results = Case("overlapping", 100_000, 4, 8, group_rows=100), []
    with local_client(2):
        for source in (case.path, da.from_array(next(case.blocks()), (100, 4))):
            stamps: list[float] = []
            KMeans(50, init="random", tol=0, max_iter=200, random_state=0, callback=_stamper(stamps)).fit(
                source
            )
            gaps = np.diff(stamps)
            print(
                f"{len(stamps)} iterations: first 50 {gaps[:50].mean():.4f} s, last {gaps[-50:].mean():.4f} s"
            )
            results.append(gaps.mean())
    return results


def _stamper(stamps: list[float]) -> Any:
    return lambda event: stamps.append(time.perf_counter())


def workers() -> None:
    """Two workers against one, and the cost of scheduling 1,000 chunks."""
    one, two = (in_process(_compute_bound, n) for n in (1, 2))
    verdict(f"two workers ({two:.1f} s) against one ({one:.1f} s)", one / two, at_least=1.8)
    for source, seconds in zip(
        ["row groups", "Dask chunks"], in_process(_seconds_per_iteration), strict=True
    ):
        verdict(f"ms per iteration, 1,000 {source}", seconds * 1000, at_most=60)
