"""Each cluster's own rows nearest its centre: a shortlist for each shard, merged in a tree."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskkm.apply.labeler import Labeler
from daskkm.apply.origins import source_columns
from daskkm.engine.memory import MemoryLimit, MemoryPlan
from daskkm.engine.needs import pass_needs
from daskkm.engine.one_pass import one_pass
from daskkm.engine.shards import Shard
from daskkm.io.columns import arrow
from daskkm.io.source import Request, Source
from daskkm.model.fitted import Model
from daskkm.model.settings import check_count

_RESULT_BYTES = 24  # for each row: its cluster, its distance, and what it is compared with
_COPIES = 3  # of a shortlist, while it is joined with another


class Exemplars(NamedTuple):
    """Rows by cluster, then by distance, then in the order of the input."""

    clusters: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    order: np.ndarray  # each row's chunk, and its number there
    places: pa.Table  # the columns that label files have for a row's source
    kept: pa.Table | None


def find_exemplars(model: Model, source: Source, n: int, memory_limit: MemoryLimit = None) -> Exemplars:
    """Up to `n` rows for each cluster. Rows that a fit would leave out are passed over."""
    check_count("n", n)
    if encoded := [feature.column for feature in model.schema.features if not feature.is_plain]:
        # An encoding loses too much to be shown in place of a row's own values.
        source = source.select(Request(keep=tuple(dict.fromkeys([*source.request.keep, *encoded]))))
    k = len(model.centers)
    shortlist_bytes = min(k * n, source.n_rows or k * n) * (source.row_bytes + 64)
    needs_of = partial(pass_needs, source, k, _RESULT_BYTES, _COPIES * shortlist_bytes)
    with one_pass(source, needs_of, memory_limit) as executor:
        found = executor.map_reduce(
            "exemplars", partial(_shortlist, Labeler(model, source), k, n), partial(_best_of, n)
        )
    if found is None:
        raise ValueError("The data has no rows that are free of missing values and outliers.")
    return found


def _shortlist(labeler: Labeler, k: int, n: int, shard: Shard, plan: MemoryPlan) -> Exemplars | None:
    best, to_beat = None, np.full(k, np.inf)
    for place, block in shard.blocks(plan.block_rows):
        clusters, distances, outliers = place.apply(labeler.label, block.rows)
        better = distances < to_beat[clusters]  # A missing row's distance is NaN.
        chosen = np.flatnonzero(better if outliers is None else better & ~outliers)
        if not len(chosen):
            continue
        chosen = chosen[_nearest(n, clusters[chosen], distances[chosen])]
        fresh = Exemplars(
            clusters[chosen],
            distances[chosen],
            block.rows[chosen],
            np.column_stack([np.full(len(chosen), place.number), place.start + chosen]),
            pa.table(
                {name: arrow.plain(column) for name, column in source_columns(place, block, chosen).items()}
            ),
            None if block.kept is None else block.kept.take(chosen),
        )
        best = fresh if best is None else _best_of(n, best, fresh)
        last = _ranks(best.clusters) == n - 1
        to_beat[best.clusters[last]] = best.distances[last]
    return best


def _best_of(n: int, a: Exemplars, b: Exemplars) -> Exemplars:
    clusters, distances, rows, order = map(np.concatenate, zip(a[:4], b[:4], strict=True))
    chosen = _nearest(n, clusters, distances, *order.T)
    return Exemplars(
        clusters[chosen],
        distances[chosen],
        rows[chosen],
        order[chosen],
        pa.concat_tables([a.places, b.places]).take(chosen),
        None if a.kept is None else pa.concat_tables([a.kept, b.kept]).take(chosen),
    )


def _nearest(n: int, clusters: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """The first `n` of each cluster by these keys. The sort is stable, so the earlier entry wins a tie."""
    order = np.lexsort((*keys[::-1], clusters))
    return order[_ranks(clusters[order]) < n]


def _ranks(sorted_clusters: np.ndarray) -> np.ndarray:
    """Each row's place within its cluster."""
    return np.arange(len(sorted_clusters)) - np.searchsorted(sorted_clusters, sorted_clusters)
