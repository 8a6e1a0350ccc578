"""Each cluster's own rows nearest its centre: a shortlist for each run of rows, merged in a tree."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import dask
import numpy as np
import pyarrow as pa

from daskkm.apply.provenance import numbered_blocks, source_columns
from daskkm.engine.executors import check_cluster
from daskkm.engine.tasks import Run, Span, block_rows, row_tasks, unique_name
from daskkm.io.chunks import Chunk
from daskkm.io.columns import arrow
from daskkm.io.source import Source
from daskkm.model.fitted import Labeler, Model
from daskkm.model.settings import check_count

_FAN_IN = 8
_ROWS_WITH_KEPT = 2**13  # Kept text can be of any size, so fewer rows are held at once.


class Exemplars(NamedTuple):
    """Rows by cluster, then by distance, then in the order of the input."""

    clusters: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    places: pa.Table  # the columns that label files have for a row's source
    kept: pa.Table | None


def find_exemplars(model: Model, source: Source, n: int) -> Exemplars:
    """Up to `n` rows for each cluster. Rows that a fit would leave out are passed over."""
    check_count("n", n)
    check_cluster(source)
    n_rows = min(block_rows(source.n_features), _ROWS_WITH_KEPT if source.kept_schema else 2**18)
    shortlist = partial(_shortlist, Labeler(model), len(model.centers), n, n_rows)
    parts = row_tasks(source.chunks(), shortlist, "exemplars", source.n_features).delayed()
    merge = dask.delayed(partial(_merge, n))
    while len(parts) > 1:
        groups = (parts[at : at + _FAN_IN] for at in range(0, len(parts), _FAN_IN))
        parts = [merge(*group, dask_key_name=unique_name("reduce")) for group in groups]
    found = parts[0].compute(scheduler="threads" if source.in_memory else None)
    if found is None:
        raise ValueError("The data has no rows that are free of missing values and outliers.")
    source.check()
    return found


def _shortlist(labeler: Labeler, k: int, n: int, n_rows: int, run: Run) -> Exemplars | None:
    best, to_beat = None, np.full(k, np.inf)
    for span, chunk in run:
        offset = span.start
        for block, positions in numbered_blocks(span, chunk, n_rows):
            clusters, distances, outliers = span.apply(labeler, block.rows, chunk, offset)
            offset += len(clusters)
            better = distances < to_beat[clusters]  # A missing row's distance is NaN.
            chosen = np.flatnonzero(better if outliers is None else better & ~outliers)
            if not len(chosen):
                continue
            chosen = chosen[_nearest(clusters[chosen], distances[chosen], n)]
            places = _places(span, chunk, np.array([positions[i] for i in chosen]))
            kept = None if block.kept is None else block.kept.take(chosen)
            fresh = Exemplars(clusters[chosen], distances[chosen], block.rows[chosen], places, kept)
            best = _join(n, [fresh] if best is None else [best, fresh])
            last = _ranks(best.clusters) == n - 1
            to_beat[best.clusters[last]] = best.distances[last]
    return best


def _places(span: Span, chunk: Chunk, positions: np.ndarray) -> pa.Table:
    columns = source_columns(span, chunk, positions)
    return pa.table({name: arrow.plain(column) for name, column in columns.items()})


def _merge(n: int, *parts: Exemplars | None) -> Exemplars | None:
    present = [part for part in parts if part is not None]
    return _join(n, present) if present else None


def _join(n: int, parts: list[Exemplars]) -> Exemplars:
    """The best of shortlists that come in the order of the input."""
    clusters, distances, rows, places, kept = zip(*parts, strict=True)
    chosen = _nearest(np.concatenate(clusters), np.concatenate(distances), n)
    return Exemplars(
        np.concatenate(clusters)[chosen],
        np.concatenate(distances)[chosen],
        np.concatenate(rows)[chosen],
        pa.concat_tables(places).take(chosen),
        None if kept[0] is None else pa.concat_tables(kept).take(chosen),
    )


def _nearest(clusters: np.ndarray, distances: np.ndarray, n: int) -> np.ndarray:
    order = np.lexsort((distances, clusters))  # It is stable, so the earlier row wins a tie.
    return order[_ranks(clusters[order]) < n]


def _ranks(sorted_clusters: np.ndarray) -> np.ndarray:
    """Each row's place within its cluster."""
    return np.arange(len(sorted_clusters)) - np.searchsorted(sorted_clusters, sorted_clusters)
