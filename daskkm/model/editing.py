"""Other numbers or names for a model's clusters."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from daskkm.io.columns.features import listing
from daskkm.io.columns.kinds import PERIODS
from daskkm.model.fitted import Model


def renamed(model: Model, names: Any) -> Model:
    """`names` has one for each cluster, or maps some clusters to theirs. None takes a name away."""
    k = len(model.centers)
    if hasattr(names, "items"):
        given = {_number(model, cluster): name for cluster, name in names.items()}
    elif _is_ordered(names):
        if len(given := dict(enumerate(names))) != k:
            raise ValueError(
                f"There are {k:,} clusters, but {len(given):,} names. "
                'To name only some, give their numbers, as in {0: "commuters"}.'
            )
    else:
        raise ValueError(f'Give a list of names, or a dict such as {{0: "commuters"}}; got {names!r}.')
    for name in given.values():
        if not (name is None or (isinstance(name, str) and name.strip() and _is_unicode(name))):
            raise ValueError(f"A cluster's name must be some text, or None for no name; got {name!r}.")
    merged = {j: str(name) for j, name in sorted((dict(model.names) | given).items()) if name is not None}
    if repeated := [name for name, count in Counter(merged.values()).items() if count > 1]:
        raise ValueError(f"Two clusters would be named {repeated[0]!r}. Give each its own name.")
    return replace(model, names=merged)


def order_by(model: Model, by: Any, descending: bool = False) -> np.ndarray:
    """The clusters' present numbers, in the order of a feature, of their sizes or of a list."""
    if isinstance(by, str):
        keys = _sort_keys(model, by).astype(float)
        return np.argsort(-keys if descending else keys, kind="stable")
    if not _is_ordered(by) or isinstance(by, Mapping):
        raise ValueError(f'Give a feature, "size", or a list of the clusters in their new order; got {by!r}.')
    order, k = [_number(model, cluster) for cluster in by], len(model.centers)
    if absent := sorted(set(range(k)) - set(order)):
        raise ValueError(f"The new order must list every cluster once, but it lacks cluster {absent[0]}.")
    if len(order) > k:
        repeated = Counter(order).most_common(1)[0][0]
        raise ValueError(f"The new order must list every cluster once, but it repeats cluster {repeated}.")
    return np.array(order[::-1] if descending else order)


def _sort_keys(model: Model, by: str) -> np.ndarray:
    schema = model.schema
    names = model.terms if model.terms and by != "size" and by in model.terms else schema.names
    if by in names:
        column = names.index(by)
        return (
            model.centers.dense_columns(np.array([column]))[:, 0]
            if model.space.sparse
            else model.centers[:, column]
        )
    for title, (feature, place) in zip(schema.titles, schema.placed(), strict=True):
        if by == title and feature.kind in PERIODS:
            return np.arctan2(*model.centers[:, place].T) % (2 * np.pi)
        if by == title and feature.size == 1:
            return model.centers[:, place.start]
        if by == title:
            raise ValueError(f"{by!r} has no order. Pick one of its parts: {listing(feature.names, 6)}.")
    if by == "size":
        return model.weights
    raise ValueError(f'The model has no feature {by!r}. Order by "size", or by {listing(schema.titles)}.')


def _number(model: Model, cluster: Any) -> int:
    """Of a cluster that is given by its number or by its name."""
    k = len(model.centers)
    if isinstance(cluster, Integral) and not isinstance(cluster, bool) and 0 <= int(cluster) < k:
        return int(cluster)
    if isinstance(cluster, str) and cluster in model.numbers_by_name:
        return model.numbers_by_name[cluster]
    named = f", and the names are {listing(model.names.values())}" if model.names else ""
    raise ValueError(f"There is no cluster {cluster!r}. The numbers run from 0 to {k - 1}{named}.")


def _is_ordered(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | set | frozenset)


def _is_unicode(text: str) -> bool:
    """A lone surrogate, as from a wrongly decoded file, cannot be stored."""
    return text.encode(errors="replace").decode() == text
