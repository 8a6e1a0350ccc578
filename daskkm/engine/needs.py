"""What a fit and a single pass need of memory, for the plan to share out."""

from typing import NamedTuple

from daskkm.backends.exact.bins import most_bins
from daskkm.backends.exact.sums import totals_bytes
from daskkm.engine.memory import Needs
from daskkm.engine.sampling import DRIVER_SAMPLE_VALUES
from daskkm.engine.sparse_needs import sparse_pass_needs
from daskkm.io.chunks import KEPT_BYTES
from daskkm.io.source import Source
from daskkm.model.space import Space

_LISTED_ROW_BYTES = 64  # a staged row's shortlist, weight and position
_CACHED_BLOCK_BYTES, _WIDE_BLOCK_ROWS, _WIDE_BLOCK_BYTES = 2**21, 2**13, 2**24
_PACKED_BYTES = 24  # for each coordinate of a centre
# For each coordinate, with shared totals: a process has anchors and two layouts, the driver more means.
_PROCESS_CENTER_BYTES, _DRIVER_CENTER_BYTES = 32, 14
_BIN_BYTES, _OPTIMUM_BYTES = 64, 160  # for one feature: a bin, and the dynamic programme's part for it
_BORDER_ROW_BYTES = 480  # a row's list of centres, in all the copies that sorting or solving makes
_MOST_CENTERS_OF_A_THREAD = 2500  # More are searched in cells.
_KEPT_IN_FLIGHT = 2  # a block, and what is taken from it


class Samples(NamedTuple):
    """The most rows that the driver draws."""

    plain: int = 0
    staged: int = 0  # These can go to scratch disk.
    border: int = 0  # Under bounded sizes, each task draws these too.
    seeds: int = 0  # These are only held. A search that needs no others runs in cells.


NO_SAMPLES = Samples()


def fit_needs(space: Space, itemsize: int, k: int, reader_bytes: int, samples: Samples, n_rows: int) -> Needs:
    n_features, state_bytes = len(space.feature_names), space.backend.state_bytes(k)
    # A task's running totals, their copy and a sum, with room for the extra centres that breaths add.
    sums = 3 * totals_bytes(k + k // 4 + 8, n_features, itemsize)
    task_bytes, driver_bytes, process_bytes = sums, sums, 0
    if space.backend.shares_totals(k):
        task_bytes = sums * bool(samples.border)  # Steps under bounded sizes keep totals of their own.
        process_bytes = totals_bytes(k, n_features, itemsize) + k * n_features * _PROCESS_CENTER_BYTES
        if not samples.border and (samples.seeds or not samples.staged):
            driver_bytes = k * n_features * _DRIVER_CENTER_BYTES
    n_bins = most_bins(k, n_rows) if n_features == 1 and samples.plain else 0
    n_plain = min(n_rows, samples.plain, max(DRIVER_SAMPLE_VALUES // n_features, 4 * k))
    n_staged, borders = min(n_rows, samples.staged), min(n_rows, samples.border) * _BORDER_ROW_BYTES
    return Needs(
        _job(k, n_features),
        n_rows,
        row_bytes=n_features * itemsize,
        state_bytes=state_bytes,
        row_nanoseconds=_scan_nanoseconds(k, n_features),
        task_bytes=max(task_bytes, 2 * _BIN_BYTES * n_bins, borders),
        reader_bytes=reader_bytes,
        driver_bytes=n_plain * (n_features * (2 * itemsize + 8) + state_bytes + 48)
        + n_staged * _LISTED_ROW_BYTES * (not samples.seeds)
        + min(n_bins, n_rows) * _OPTIMUM_BYTES
        + min(n_rows, samples.seeds) * n_features * itemsize
        + max(driver_bytes, borders),
        process_bytes=process_bytes,
        sample_bytes=n_staged * (n_features + 2) * 4,
    )


def choice_needs(
    space: Space, itemsize: int, k: int, reader_bytes: int, samples: Samples, n_rows: int
) -> Needs:
    """For choosing among values up to k, where each thread searches for centres of its own."""
    needs = fit_needs(space, itemsize, k, reader_bytes, samples, n_rows)
    own = 3 * totals_bytes(min(k, _MOST_CENTERS_OF_A_THREAD), len(space.feature_names), itemsize)
    return needs._replace(task_bytes=max(needs.task_bytes, own))


def pass_needs(source: Source, k: int, result_bytes: int, task_bytes: int, n_rows: int) -> Needs:
    """For one pass with k centres, in which a row gives `result_bytes` and a task holds `task_bytes`."""
    n_features, row_bytes = source.n_features, source.row_bytes
    whole_row = row_bytes + result_bytes + 16
    needs = Needs(
        _job(k, n_features),
        n_rows,
        row_bytes,
        state_bytes=result_bytes,
        row_nanoseconds=_scan_nanoseconds(k, n_features) + result_bytes // 4,
        task_bytes=task_bytes + _KEPT_IN_FLIGHT * KEPT_BYTES * bool(source.kept_schema),
        reader_bytes=source.reader_bytes,
        driver_bytes=k * n_features * _PACKED_BYTES,
        # Blocks stay in the cache, but wide rows get more bytes, as each of their columns costs time.
        block_bytes=max(
            _CACHED_BLOCK_BYTES * whole_row // max(row_bytes, result_bytes, 32),
            min(_WIDE_BLOCK_ROWS * whole_row, _WIDE_BLOCK_BYTES),
        ),
    )
    return sparse_pass_needs(needs, k, n_features) if source.sparse else needs


def _job(k: int, n_features: int) -> str:
    return f"{k:,} clusters of {n_features:,} features"


def _scan_nanoseconds(k: int, n_features: int) -> int:
    return 8 + n_features + k * (n_features + 4) // 100
