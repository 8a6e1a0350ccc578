"""The memory plan: from a limit and a shape to threads, block size and room to keep rows."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
from dask.utils import format_bytes

from daskkm.backends.dense.scans.panels import count_groups
from daskkm.backends.exact.sums import SUMS

DRIVER_SAMPLE_VALUES = 2**21  # a sample with more numbers than this stays with the engine

_SMALLEST_BLOCK, _LARGEST_BLOCK = 2**18, 2**24
_BLOCKS_IN_FLIGHT = 4  # decoded columns, the block, a filtered copy, and per-row temporaries
_LISTED_ROW_BYTES = 56  # a stashed row's shortlist, weight and position
_STASH_SHARE = 0.3
_ALLOCATOR_SHARE = 0.15  # lost to fragmentation, and to freed memory that is not yet returned


class Samples(NamedTuple):
    """The most rows that the driver draws."""

    plain: int = 0
    stashed: int = 0  # These can go to scratch disk.


NO_SAMPLES = Samples()


class Shape(NamedTuple):
    """What the plan needs to know of a job."""

    n_rows: int
    n_features: int
    itemsize: int
    k: int
    reader_bytes: int = 0
    samples: Samples = NO_SAMPLES

    @property
    def state_bytes(self) -> int:
        """Per row: its label and bounds."""
        return 8 + 4 * count_groups(self.k, self.n_features)

    @property
    def totals_bytes(self) -> int:
        """One shard's partial sums, with room for the extra centres that swaps try."""
        return (self.k + self.k // 4 + 8) * (SUMS + (self.n_features + 16) * (1 + self.itemsize // 2)) * 8

    @property
    def driver_bytes(self) -> int:
        """The samples and the k × d arrays that the driver holds."""
        most = max(DRIVER_SAMPLE_VALUES // self.n_features, 4 * self.k)
        row_bytes = self.n_features * (2 * self.itemsize + 8) + self.state_bytes + 48
        listed = min(self.n_rows, self.samples.stashed) * _LISTED_ROW_BYTES
        return min(self.n_rows, self.samples.plain, most) * row_bytes + listed + 3 * self.totals_bytes

    @property
    def stash_bytes(self) -> int:
        return min(self.n_rows, self.samples.stashed) * (self.n_features + 2) * 4


class MemoryPlan(NamedTuple):
    threads: int
    block_rows: int
    room: int  # bytes that each thread may keep from one iteration to the next
    state_bytes: int  # per row kept
    stash_room: int  # bytes for the driver's stash


def plan_memory(limit: int, threads: int, shape: Shape, *, with_driver: bool, where: str) -> MemoryPlan:
    """Share `limit` bytes among as many threads as it can feed. `where` names the limit in errors."""
    usable = int(limit * (1 - _ALLOCATOR_SHARE)) - shape.driver_bytes * with_driver
    stash_room = max(1, min(shape.stash_bytes * with_driver, int(usable * _STASH_SHARE)))
    usable -= stash_room
    row_bytes = shape.n_features * shape.itemsize + shape.state_bytes + 16
    for count in range(threads, 0, -1):
        block = min(max(usable // count // 32, _SMALLEST_BLOCK, 16 * row_bytes), _LARGEST_BLOCK)
        block_rows = max(1, min(block // row_bytes, shape.n_rows))
        block = block_rows * row_bytes
        room = usable // count - _BLOCKS_IN_FLIGHT * block - shape.reader_bytes - 3 * shape.totals_bytes
        if room >= block:
            return MemoryPlan(count, block_rows, room, shape.state_bytes, stash_room)
    needed = limit + int((block - room) / (1 - _ALLOCATOR_SHARE) / (1 - _STASH_SHARE * (stash_room > 1)))
    raise ValueError(
        f"{shape.k:,} clusters of {shape.n_features:,} features need about {format_bytes(needed)}, "
        f"but {where} allows {format_bytes(max(limit, 0))}. The partial sums take "
        f"{format_bytes(3 * shape.totals_bytes)}, the reader {format_bytes(shape.reader_bytes)}, and the "
        f"driver's centres and samples {format_bytes(shape.driver_bytes * with_driver)}. "
        "Allow more memory, or ask for fewer clusters."
    )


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
