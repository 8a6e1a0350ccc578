"""What sparse rows need of memory. It follows their stored values, not their width."""

from daskkm.backends.exact.sums import SUMS
from daskkm.engine.memory import MemoryPlan, Needs
from daskkm.io.source import Source
from daskkm.sparse_rows import MOST_DIRECT_COLUMNS, VALUE_BYTES, SparseRows

SAMPLE_VALUES = 2**22  # about the most that a sample on the driver has

# For each value of a centre: the old and the new with the table, and each shard's sums with their copy.
_CENTER_BYTES, _SUM_BYTES = 50, 40
_TABLE_BYTES = 32  # for each value of a centre, in one pass
_SAMPLE_BYTES, _SAMPLE_ROW_BYTES = 40, 120  # for each value: as drawn, as encoded, and its share of the table
_COLUMN_BYTES = 20  # for what is looked up by a column's number


def sparse_fit_needs(source: Source, k: int, sample_rows: int, n_rows: int) -> Needs:
    needs = _needs(k, source.n_features, source.row_bytes, n_rows)
    row_values = _row_values(source.row_bytes)
    n_sampled = min(n_rows, sample_rows, max(SAMPLE_VALUES // row_values, 4 * k))
    sample_bytes = n_sampled * (row_values * _SAMPLE_BYTES + _SAMPLE_ROW_BYTES)
    return needs._replace(reader_bytes=source.reader_bytes, driver_bytes=sample_bytes)


def needs_on_driver(rows: SparseRows, k: int, n_rows: int) -> Needs:
    return _needs(k, rows.shape[1], rows.nbytes // max(len(rows), 1), n_rows)


def sparse_pass_needs(dense: Needs, k: int, width: int) -> Needs:
    """From what the pass would need if the centres were dense."""
    own = _needs(k, width, dense.row_bytes, dense.n_rows)
    return dense._replace(
        job=own.job,
        row_nanoseconds=own.row_nanoseconds + dense.state_bytes // 4,
        driver_bytes=_COLUMN_BYTES * min(width, MOST_DIRECT_COLUMNS),
        growth_bytes=_TABLE_BYTES * k * width,
    )


def check_growth(plan: MemoryPlan, held_bytes: int, n_cells: int) -> None:
    """How many columns each cluster uses shows only as the rows are added up."""
    needed = n_cells * (_CENTER_BYTES + plan.threads * _SUM_BYTES)
    if needed > (room := plan.growth_room + plan.threads * max(plan.room - held_bytes, 0)):
        raise ValueError(
            f"The sparse centres and their sums need over {needed // 10**6}MB, and the limit leaves them "
            f"{room // 10**6}MB. Allow more memory, ask for fewer clusters, or leave out rare columns."
        )


def _needs(k: int, width: int, row_bytes: int, n_rows: int) -> Needs:
    row_values = _row_values(row_bytes)
    return Needs(
        f"{k:,} clusters of sparse rows",
        n_rows,
        row_bytes,
        state_bytes=4,
        row_nanoseconds=20 + row_values * (4 + k // 32),
        task_bytes=3 * k * SUMS * 8 + _COLUMN_BYTES * min(width, MOST_DIRECT_COLUMNS),
        growth_bytes=(_CENTER_BYTES + 2 * _SUM_BYTES) * min(k * width, n_rows * row_values),
    )


def _row_values(row_bytes: int) -> int:
    return max(1, row_bytes // VALUE_BYTES)
