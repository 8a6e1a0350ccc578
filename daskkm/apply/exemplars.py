"""Some rows of each cluster, those nearest its centre or random ones: a shortlist for each shard, merged."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from daskkm.apply.labeler import Labeler, Labelled
from daskkm.apply.origins import source_columns
from daskkm.engine.memory import MemoryLimit, MemoryPlan
from daskkm.engine.needs import pass_needs
from daskkm.engine.one_pass import one_pass
from daskkm.engine.shards import Shard, Slice
from daskkm.io.columns import arrow
from daskkm.io.source import Request, Source
from daskkm.model.fitted import Model
from daskkm.model.settings import check_count

_RESULT_BYTES = 24  # for each row: its cluster, its distance, and what it is compared with
_COPIES = 6  # of a shortlist: two that are joined, their union, what is taken from it, and one that waits

_KeysOf = Callable[[Slice, Labelled], np.ndarray]  # The least are taken, and NaN never is.


class Exemplars(NamedTuple):
    """Rows by cluster, then by key, then in the order of the input."""

    keys: np.ndarray  # the distances, or random numbers
    clusters: np.ndarray
    distances: np.ndarray
    rows: np.ndarray
    order: np.ndarray  # each row's chunk, and its number there
    places: pa.Table  # the columns that label files have for a row's source
    kept: pa.Table | None


def find_exemplars(model: Model, source: Source, n: int, memory_limit: MemoryLimit = None) -> Exemplars:
    """Up to `n` rows for each cluster. Rows that a fit would leave out are passed over."""
    return _first_rows(model, source, n, _by_distance, memory_limit)


def draw_sample(
    model: Model, source: Source, n: int, seed: int, memory_limit: MemoryLimit = None
) -> Exemplars:
    """Up to `n` rows of each cluster, each as likely as any other, in random order."""
    return _first_rows(model, source, n, partial(_by_chance, seed), memory_limit)


def _by_distance(place: Slice, labelled: Labelled) -> np.ndarray:
    _, distances, outliers = labelled
    return distances if outliers is None else np.where(outliers, np.nan, distances)


def _by_chance(seed: int, place: Slice, labelled: Labelled) -> np.ndarray:
    """A row's key follows from its number in the source or, if that is not known, in its partition."""
    stream = np.random.PCG64([seed, place.number if place.first is None else 0]).advance(int(place.first_row))
    return np.where(labelled.clusters < 0, np.nan, np.random.Generator(stream).random(place.n_rows))


def _first_rows(
    model: Model, source: Source, n: int, keys_of: _KeysOf, memory_limit: MemoryLimit
) -> Exemplars:
    check_count("n", n)
    if encoded := [feature.column for feature in model.schema.features if not feature.is_plain]:
        # An encoding loses too much to be shown in place of a row's own values.
        source = source.select(Request(keep=tuple(dict.fromkeys([*source.request.keep, *encoded]))))
    k = len(model.centers)
    shortlist_bytes = min(k * n, source.n_rows or k * n) * (source.row_bytes + 64)
    needs_of = partial(pass_needs, source, k, _RESULT_BYTES, _COPIES * shortlist_bytes)
    with one_pass(source, needs_of, memory_limit) as executor:
        step = partial(_shortlist, Labeler(model, source), k, n, keys_of)
        found = executor.map_reduce("exemplars", step, partial(_best_of, n))
    if found is None:
        raise ValueError("The data has no rows that are free of missing values and outliers.")
    return found


def _shortlist(
    labeler: Labeler, k: int, n: int, keys_of: _KeysOf, shard: Shard, plan: MemoryPlan
) -> Exemplars | None:
    lists: list[Exemplars] = []
    to_beat, n_waiting = np.full(k, np.inf), 0
    for place, block in shard.blocks(plan.block_rows):
        clusters, distances, _ = labelled = place.apply(labeler.label, block.rows)
        keys = keys_of(place, labelled)
        if not len(chosen := np.flatnonzero(keys < to_beat[clusters])):
            continue
        chosen = chosen[_least(n, clusters[chosen], keys[chosen])]
        places = {name: arrow.plain(column) for name, column in source_columns(place, block, chosen).items()}
        order = np.column_stack([np.full(len(chosen), place.number), place.start + chosen])
        kept = (
            None
            if block.kept is None
            else block.kept.cast(arrow.without_views(block.kept.schema)).take(chosen)
        )
        found = keys[chosen], clusters[chosen], distances[chosen], block.rows[chosen]
        lists.append(Exemplars(*found, order, pa.table(places), kept))
        # A merge copies the whole shortlist, so at large k it waits for enough rows to repay that.
        if 4 * (n_waiting := n_waiting + len(chosen)) >= len(lists[0].keys):
            lists, n_waiting = [best := _best_of(n, *lists)], 0
            last = _ranks(best.clusters) == n - 1
            to_beat[best.clusters[last]] = best.keys[last]
    return _best_of(n, *lists) if n_waiting else next(iter(lists), None)


def _best_of(n: int, *lists: Exemplars) -> Exemplars:
    *arrays, places, kept = zip(*lists, strict=True)
    keys, clusters, distances, rows, order = map(np.concatenate, arrays)
    chosen = _least(n, clusters, keys, *order.T)
    return Exemplars(
        keys[chosen],
        clusters[chosen],
        distances[chosen],
        rows[chosen],
        order[chosen],
        pa.concat_tables(places).take(chosen),
        None if kept[0] is None else pa.concat_tables(kept).take(chosen),
    )


def _least(n: int, clusters: np.ndarray, keys: np.ndarray, *tie_breaks: np.ndarray) -> np.ndarray:
    """The first `n` of each cluster by key. Without tie breaks, the earlier entry wins a tie."""
    by_key = keys.argsort()
    if not np.diff(keys[by_key]).all():  # Stable sorts take ten times as long, so only ties get them.
        by_key = np.lexsort((*tie_breaks[::-1], keys))
    both = np.sort(clusters[by_key].astype(np.int64) << 40 | np.arange(len(keys)))
    return by_key[both[_ranks(both >> 40) < n] & 2**40 - 1]


def _ranks(sorted_clusters: np.ndarray) -> np.ndarray:
    """Each row's place within its cluster."""
    return np.arange(len(sorted_clusters)) - np.searchsorted(sorted_clusters, sorted_clusters)
