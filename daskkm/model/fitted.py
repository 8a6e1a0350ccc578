"""The fitted result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskkm.backends.trees.tree import Tree
from daskkm.io.columns.features import listing
from daskkm.io.columns.schema import Schema
from daskkm.io.opening import open_source
from daskkm.io.source import Source
from daskkm.model.baseline import Baseline
from daskkm.model.settings import Settings
from daskkm.model.space import Space
from daskkm.sparse_rows import Rows, SparseRows, as_dense


class Step(NamedTuple):
    """One iteration over all rows."""

    iteration: int  # from 1
    inertia: float  # at the centres that the iteration ended with
    shift: float  # how far they moved, as `tol` measures it


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    space: Space
    named: bool  # whether the feature names came from the data
    centers: Rows  # (k, d), encoded but not scaled; sparse if the space is
    sizes: np.ndarray  # per cluster: rows
    weights: np.ndarray  # per cluster: the sum of its rows' weights
    inertias: np.ndarray  # per cluster
    spreads: np.ndarray  # per feature, unless sparse: the standard deviation over all clusters, from a sample
    history: list[Step]
    converged: bool
    n_passes: int
    n_missing: int  # rows left out for a missing value
    n_outliers: int  # rows left out as outliers
    n_imputed: int  # rows in which a median was filled in
    seed: int
    settings: dict[str, Any]  # `Settings.described()`
    names: Mapping[int, str] = field(default_factory=dict)  # of the clusters that have one
    tree: Tree | None = None  # if rows descend one; its leaves are the centres
    baseline: Baseline | None = None  # for drift, which does less without it
    terms: list[str] | None = None  # what people know the columns of sparse rows by
    prices: np.ndarray | None = None  # per cluster, if sizes were bounded: added to the squared distance

    @property
    def feature_names(self) -> Sequence[str]:
        return self.space.feature_names

    @cached_property
    def dense_centers(self) -> np.ndarray:
        return as_dense(self.centers)

    @property
    def for_sparse_rows(self) -> "Model":
        """The same model with sparse centres."""
        return self if self.space.sparse else self._sparse_copy

    @cached_property
    def _sparse_copy(self) -> "Model":
        space = replace(self.space, sparse=True)
        return replace(self, space=space, centers=SparseRows.of(self.centers), spreads=np.empty(0))

    def __getstate__(self) -> dict[str, Any]:
        """What was worked out from the fields can be far larger than they are."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def inertia(self) -> float:
        return float(self.inertias.sum())

    @property
    def n_rows(self) -> int:
        """The rows that were fitted."""
        return int(self.sizes.sum())

    @property
    def breaks(self) -> np.ndarray | None:
        """The borders between the clusters of one feature, ascending. A function as metric tells of none."""
        first = self.schema.features[0]
        if len(self.feature_names) > 1 or callable(self.space.metric) or self.tree:
            return None
        is_filled = (self.sizes > 0) | (not self.n_rows)
        centers, firsts = np.unique(self.centers[is_filled], return_index=True)
        borders = (centers[:-1] + centers[1:]) / 2
        if self.prices is not None:  # A border moves towards the dearer centre.
            scale = self.space.scales[0]
            borders += np.diff(self.prices[is_filled][firsts]) / (2 * np.diff(centers) * scale) / scale
        return first.in_units(borders)

    @cached_property
    def numbers_by_name(self) -> dict[str, int]:
        return {name: cluster for cluster, name in self.names.items()}

    def name_of(self, cluster: int) -> str:
        """Its number stands in for a name that it lacks."""
        return self.names.get(int(cluster), str(cluster))

    def reordered(self, order: np.ndarray) -> "Model":
        """Cluster i of the result is cluster order[i] of this model."""
        if self.tree:
            raise ValueError(
                "reorder cannot be combined with branching: a tree numbers its leaves depth first."
            )
        return replace(
            self,
            centers=self.centers[order],
            sizes=self.sizes[order],
            weights=self.weights[order],
            inertias=self.inertias[order],
            prices=None if self.prices is None else self.prices[order],
            names={new: self.names[old] for new, old in enumerate(order.tolist()) if old in self.names},
        )

    def with_missing(self, missing: str | None) -> "Model":
        """New rows may have gaps that the fitted ones did not, so this setting can change after the fit."""
        if missing in (None, self.space.missing):
            return self
        space = replace(self.space, missing=Settings(missing=str(missing)).missing)
        return replace(self, space=space, settings=self.settings | {"missing": missing})

    def match(self, X: Any, *, weight: Any = None, keep: Any = ()) -> Source:
        """New input with this model's features: by name if both sides have names, else by position."""
        features = self.schema.features if self.named else None
        source = open_source(X, weight=weight, features=features, keep=keep, flat=self.centers.shape[1] == 1)
        if not (source.named or self.schema.is_plain):
            raise ValueError(
                f"The model encodes the columns {listing(self.schema.columns)} itself, "
                "so X must be a table that has them by name."
            )
        if source.named and (unlearned := source.schema.unlearned):
            raise ValueError(f"Column {unlearned[0]!r} is text, but the model was fitted on numbers alone.")
        if source.n_features != len(self.feature_names):
            raise ValueError(
                f"X has {source.n_features} features, "
                f"but KMeans is expecting {len(self.feature_names)} features as input."
            )
        return (
            source.densified()
            if self.space.needs_dense_rows or self.tree or self.prices is not None
            else source
        )
