"""The columns of sparse rows as terms. They are too many to show, so each cluster is told by its top ones."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from daskkm.io.columns.schema import Schema, schema_of_numbers
from daskkm.model.fitted import Model
from daskkm.model.space import Space
from daskkm.sparse_rows import SparseRows

TOP_TERMS = 10


def checked_terms(schema: Schema, terms: Any) -> list[str]:
    """A name for each column."""
    if not schema.is_plain:
        raise ValueError("Terms name columns of plain numbers, and this model encodes its columns itself.")
    if isinstance(terms, str | bytes | set | frozenset | dict) or not hasattr(terms, "__iter__"):
        raise ValueError(
            "The terms must be a list in the order of the columns, as get_feature_names_out() gives it; "
            f"got a {type(terms).__name__}."
        )
    names = [str(term).encode(errors="backslashreplace").decode() for term in terms]
    if len(names) != len(schema.names):
        raise ValueError(f"There are {len(names):,} terms, but the rows have {len(schema.names):,} columns.")
    return names


def has_terms(model: Model) -> bool:
    return model.space.sparse or model.terms is not None


def named(model: Model, columns: np.ndarray) -> list[str]:
    names: Sequence[str] = model.terms or model.feature_names
    return [names[column] for column in columns.tolist()]


def top_terms(model: Model, rows: SparseRows, n: int = TOP_TERMS) -> list[list[str]]:
    """For each centre or row, the terms of its greatest values, as they count in distances."""
    return [named(model, columns) for columns in _highest(rows, rows.values * _scales(model, rows), n)]


def telling_columns(model: Model, n: int) -> list[np.ndarray]:
    """For each cluster, the columns in which its centre lies furthest above the mean of all rows."""
    centers = model.for_sparse_rows.centers
    used, means = _overall_means(model)
    excess = centers.values - means[used.searchsorted(centers.columns)]
    return _highest(centers, excess * _scales(model, centers) * (excess > 1e-9 * centers.values), n)


def busiest_columns(model: Model, n: int) -> np.ndarray:
    """The columns that are greatest over all rows, ascending."""
    used, means = _overall_means(model)
    sizes = np.abs(means) * model.space.scales.take(used, mode="clip")
    return np.sort(used[np.argsort(-sizes, kind="stable")[:n]]) if len(used) else np.zeros(1, int)


def narrowed(model: Model, columns: np.ndarray) -> Model:
    """A dense model of some ascending columns, for what looks at each column. It cannot label rows."""
    names, scales = named(model, columns), model.space.scales.take(columns, mode="clip")
    return replace(
        model,
        schema=schema_of_numbers(tuple(names)),
        space=Space(names, model.space.metric, model.space.missing, feature_weights=scales),
        centers=model.for_sparse_rows.centers.dense_columns(columns),
        spreads=np.zeros(len(columns)),
        baseline=None,
        terms=None,
    )


def _overall_means(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The columns in use, and the mean of the centres in each."""
    used, compact = model.for_sparse_rows.centers.compacted()
    weights = model.weights if model.weights.any() else np.ones(len(compact))
    return used, (weights / weights.sum()) @ compact.to_scipy()


def _scales(model: Model, rows: SparseRows) -> np.ndarray:
    return model.space.scales.take(rows.columns, mode="clip")


def _highest(rows: SparseRows, scores: np.ndarray, n: int) -> list[np.ndarray]:
    """Each row's columns of the n highest scores above zero, the highest first."""
    found = []
    for start, stop in pairwise(rows.starts.tolist()):
        own = scores[start:stop]
        least = np.partition(own, -n)[-n] if len(own) > n else 0
        chosen = np.flatnonzero((own >= least) & (own > 0))
        found.append(rows.columns[start + chosen[np.argsort(-own[chosen], kind="stable")[:n]]])
    return found
