"""The memory plan: from a limit and a job's needs to threads, block size and room to keep rows."""

from bisect import bisect_left
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
from dask.utils import format_bytes, parse_bytes

MemoryLimit = int | str | None

_SMALLEST_BLOCK, _LARGEST_BLOCK = 2**18, 2**24
_BLOCKS_IN_FLIGHT = 4  # decoded columns, the block, a filtered copy, and per-row temporaries
_SAMPLE_SHARE = 0.3
_GROWTH_SHARE = 0.75
_ALLOCATOR_SHARE = 0.15  # lost to fragmentation, and to freed memory that is not yet returned


class Needs(NamedTuple):
    """What the plan knows of a job. Sizes are in bytes."""

    job: str  # for errors, such as "8 clusters of 3 features"
    n_rows: int
    row_bytes: int  # a row as it is read
    state_bytes: int  # what is worked out for each row: bounds to keep, or results to pass on
    row_nanoseconds: int  # roughly, for one pass
    task_bytes: int = 0  # what each thread holds whatever its rows, such as partial sums
    reader_bytes: int = 0
    driver_bytes: int = 0
    sample_bytes: int = 0  # also on the driver, but free to go to scratch disk
    block_bytes: int = _LARGEST_BLOCK  # the most that a block gains from
    process_bytes: int = 0  # what the threads of a process share, such as large totals and their centres
    growth_bytes: int = 0  # the most that sparse centres and their sums can come to. Most stay far smaller.

    def on_a_worker(self) -> "Needs":
        return self._replace(driver_bytes=0, sample_bytes=0)


class MemoryPlan(NamedTuple):
    threads: int
    block_rows: int
    room: int = 0  # bytes that each thread may keep from one iteration to the next
    state_bytes: int = 0  # per row kept
    sample_room: int = 0  # bytes for the driver's sample
    growth_room: int = 0  # bytes for sparse centres and their sums, of all threads together

    def less(self, n_bytes: int) -> "MemoryPlan":
        """The plan for a process in which something else takes this much of the room."""
        return self._replace(room=max(0, self.room - n_bytes // self.threads))


def plan_memory(limit: int, threads: int, needs: Needs, where: str) -> MemoryPlan:
    """Share `limit` bytes among as many threads as it can feed. `where` names the limit in errors."""
    for count in range(threads, 0, -1):
        if plan := _plan(limit, count, needs):
            return plan
    megabytes = bisect_left(range(2**40), True, key=lambda size: _plan(size * 10**6, 1, needs) is not None)
    parts = {"each task's results": needs.task_bytes, "the reader": needs.reader_bytes}
    parts["the totals and centres of each process"] = needs.process_bytes
    parts["the driver's centres and samples"] = needs.driver_bytes
    shares = ", ".join(f"{what} {format_bytes(size)}" for what, size in parts.items() if size)
    is_the_file = 2 * needs.reader_bytes > megabytes * 10**6
    remedy = (
        "store the data in smaller pages or tiles, which are read whole" if is_the_file else "ask for less"
    )
    raise ValueError(
        f"{needs.job} need {megabytes}MB, but {where} allows {max(limit, 0) / 1e6:.4g}MB"
        f"{f' ({shares})' if shares else ''}. Allow more memory, or {remedy}."
    )


def _plan(limit: int, threads: int, needs: Needs) -> MemoryPlan | None:
    usable = int(limit * (1 - _ALLOCATOR_SHARE)) - needs.driver_bytes - needs.process_bytes
    fixed = needs.reader_bytes + needs.task_bytes
    growth_room = max(0, min(needs.growth_bytes, int((usable - threads * fixed) * _GROWTH_SHARE)))
    usable -= growth_room
    sample_room = max(1, min(needs.sample_bytes, int(usable * _SAMPLE_SHARE)))
    share, row_bytes = (usable - sample_room) // threads, needs.row_bytes + needs.state_bytes + 16
    block = min(max(share // 32, _SMALLEST_BLOCK, 16 * row_bytes), needs.block_bytes)
    block_rows = max(1, min(block // row_bytes, needs.n_rows))
    room = share - _BLOCKS_IN_FLIGHT * block_rows * row_bytes - fixed
    fits = room >= block_rows * row_bytes
    return (
        MemoryPlan(threads, block_rows, room, needs.state_bytes, sample_room, growth_room) if fits else None
    )


def limit_in_bytes(memory_limit: int | str) -> int:
    try:
        return parse_bytes(memory_limit)
    except (ValueError, AttributeError, OverflowError):
        raise ValueError(f'memory_limit must be a size such as "2GB"; got {memory_limit!r}.') from None


def available_memory(root: Path = Path("/")) -> int:
    """What this process could still take, within the limits of its container or batch job."""
    limits = [int(text) for file in _limit_files(root) if (text := file.read_text().strip()).isdigit()]
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in limits)])


@cache
def _limit_files(root: Path) -> list[Path]:
    files, membership = [], root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):  # cgroups version 2 and version 1
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in [Path(group), *Path(group).parents]:
                files.append(root / "sys/fs/cgroup" / controllers / folder.relative_to("/") / name)
    return [file for file in files if file.exists()]
