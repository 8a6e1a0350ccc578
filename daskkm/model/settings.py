"""What a fit is asked to do. The estimator and the command line both fill this in."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from daskkm.io.columns.kinds import DEFAULT, KINDS

DEFAULT_TOL = 1e-4
MOST_CLUSTERS = 2**20
LARGEST_FEATURE_WEIGHT = 1e6  # and its inverse the smallest

CRITERIA = {"calinski_harabasz": 1, "silhouette": 1, "davies_bouldin": -1}  # and whether higher is better
DEFAULT_CRITERION = "calinski_harabasz"

CHOICES: dict[str, tuple[str | None, ...]] = {
    "init": ("auto", "k-means++", "random", "diagonal"),
    "metric": ("euclidean", "cosine"),
    "scale": (None, "standard", "robust"),
    "missing": ("error", "drop", "impute"),
    "outliers": ("keep", "exclude"),
}

GIVEN_STARTS = ("array", "callable", "model")  # what is recorded in their place


@dataclass(frozen=True, eq=False)
class Settings:
    """See `daskkm.KMeans` for what each one means."""

    n_clusters: int = 8
    init: Any = "auto"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = DEFAULT_TOL
    metric: str | Callable[..., Any] = "euclidean"
    scale: str | None = None
    missing: str = "error"
    outliers: str = "keep"
    memory_limit: int | str | None = None
    checkpoint: Any = None
    random_state: Any = None
    features: Any = None
    feature_weights: Any = None
    min_size: int | float | None = None
    max_size: int | float | None = None
    branching: int | str | None = None  # None for a flat fit
    refreshes: Any = field(default=None, kw_only=True)  # the model that `init` is the centres of, if any

    def __post_init__(self) -> None:
        check_count("n_clusters", self.n_clusters)
        check_count("max_iter", self.max_iter)
        if self.n_init != "auto":
            check_count("n_init", self.n_init)
        if self.n_clusters > MOST_CLUSTERS:
            raise ValueError(
                f"n_clusters is {self.n_clusters:,}; the most that daskkm takes is {MOST_CLUSTERS:,}."
            )
        if not (isinstance(self.tol, Real) and 0 <= self.tol < float("inf")):
            raise ValueError(f"tol must be a number, 0 or more; got {self.tol!r}.")
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise ValueError(f"checkpoint must be the path of a file; got {self.checkpoint!r}.")
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            is_custom = (name == "metric" and callable(value)) or (
                name == "init" and not isinstance(value, str | None)
            )
            if not is_custom and not (isinstance(value, str | None) and value in choices):
                raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
        if self.metric == "cosine" and self.scale:
            raise ValueError(
                'metric="cosine" cannot be combined with scale: z-scores would change every direction.'
            )
        if self._described_weights() and self.metric == "cosine":
            raise ValueError(
                'metric="cosine" cannot be combined with feature_weights: they would change every direction.'
            )
        self._described_features()
        sizes = self._described_sizes()
        if self.branching is not None:
            check_branching(self.branching)
            if "min_size" in sizes:
                raise ValueError("branching cannot be combined with min_size. A tree takes only max_size.")
            if not self.searches:
                raise ValueError("branching cannot be combined with init: each node finds its own start.")

    @property
    def feature_kinds(self) -> list[tuple[str, str]]:
        """Each column that `features` names, once for each of its kinds."""
        features = self._described_features() or {}
        return [
            (column, kind or DEFAULT)
            for column, kinds in (features if isinstance(features, dict) else dict.fromkeys(features)).items()
            for kind in (kinds if isinstance(kinds, list) else [kinds])
        ]

    @property
    def start_is_given(self) -> bool:
        return not isinstance(self.init, str)

    @property
    def is_bounded(self) -> bool:
        return self.min_size is not None or self.max_size is not None

    @property
    def needs_dense_rows(self) -> bool:
        """These look at every column of a row, whether it is stored or not."""
        return (
            callable(self.metric)
            or self.outliers == "exclude"
            or self.missing == "impute"
            or self.is_bounded
            or bool(self.branching)
        )

    @property
    def searches(self) -> bool:
        return not self.start_is_given and self.init == "auto"

    @property
    def n_starts(self) -> int:
        is_random = callable(self.init) or (isinstance(self.init, str) and self.init != "diagonal")
        return int(self.n_init) if is_random and self.n_init != "auto" else 1

    def described(self) -> dict[str, Any]:
        """The settings that bear on the result, as JSON can hold them."""
        branching = self.branching if self.branching in (None, "auto") else int(self.branching)
        return (
            {
                "n_clusters": int(self.n_clusters),
                "init": self._described_init(),
                "n_init": self.n_init if self.n_init == "auto" else int(self.n_init),
                "max_iter": int(self.max_iter),
                "tol": float(self.tol),
                "metric": "callable" if callable(self.metric) else self.metric,
                "scale": self.scale,
                "missing": self.missing,
                "outliers": self.outliers,
                "features": self._described_features(),
                "feature_weights": self._described_weights(),
            }
            | ({"branching": branching} if branching else {})
            | self._described_sizes()
        )

    def _described_sizes(self) -> dict[str, int | float]:
        """Only those that are given."""
        sizes: dict[str, Any] = {"min_size": self.min_size, "max_size": self.max_size}
        for name, size in sizes.items():
            least = int(name == "max_size")
            is_count = isinstance(size, Integral) and not isinstance(size, bool) and int(size) >= least
            is_share = isinstance(size, Real) and not isinstance(size, Integral) and 0 < float(size) <= 1
            if not (size is None or is_count or is_share):
                raise ValueError(
                    f"{name} must be a number of rows, as an integer from {least}, or a share of the total "
                    f"weight, as a float above 0 and up to 1; got {size!r}."
                )
        return {
            name: int(size) if isinstance(size, Integral) else float(size)
            for name, size in sizes.items()
            if size is not None
        }

    def _described_init(self) -> str:
        if not self.start_is_given:
            return str(self.init)
        return "model" if self.refreshes else "callable" if callable(self.init) else "array"

    def _described_features(self) -> dict[str, Any] | list[str] | None:
        features = self.features
        if features is None:
            return None
        columns = list(features) if _is_collection(features) else []
        if not columns or not all(isinstance(column, str) for column in columns):
            raise ValueError(
                'features must give columns with their kinds, as in {"fare": "log"}, or a list of columns; '
                f"got {features!r}."
            )
        if not isinstance(features, Mapping):
            return columns
        described = {
            name: list(kinds) if _is_collection(kinds) else kinds for name, kinds in features.items()
        }
        for column, kinds in described.items():
            if not all(
                kind in (*KINDS, None) for kind in (kinds if kinds and _is_collection(kinds) else [kinds])
            ):
                raise ValueError(
                    f"features gives column {column!r} the kind {kinds!r}. "
                    f"A kind is one of {', '.join(map(repr, KINDS))}, or a list of them."
                )
        return described

    def _described_weights(self) -> dict[str, float] | None:
        weights, most = self.feature_weights, LARGEST_FEATURE_WEIGHT
        if weights is None:
            return None
        if not (isinstance(weights, Mapping) and all(isinstance(column, str) for column in weights)):
            raise ValueError(
                f'feature_weights must give columns with their weights, as in {{"fare": 2}}; got {weights!r}.'
            )
        for column, weight in weights.items():
            if not (isinstance(weight, Real) and 1 / most <= float(weight) <= most):
                raise ValueError(
                    f"feature_weights gives column {column!r} the weight {weight!r}. A weight is a number "
                    f"from {1 / most:g} to {most:g}. To leave a column out, omit it from features."
                )
        return {column: float(weight) for column, weight in weights.items()}


def _is_collection(value: Any) -> bool:
    """With an order, and more than one use in it."""
    return isinstance(value, Collection) and not isinstance(value, str | bytes | set | frozenset)


def check_branching(value: Any) -> None:
    if not (value == "auto" if isinstance(value, str) else isinstance(value, Integral) and int(value) >= 2):
        raise ValueError(f'branching must be "auto" or a whole number, 2 or more; got {value!r}.')


def check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more; got {value!r}.")
