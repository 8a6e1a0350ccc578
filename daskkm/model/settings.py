"""What a fit is asked to do. The estimator and the command line both fill this in."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

DEFAULT_TOL = 1e-4
MOST_CLUSTERS = 2**20

CRITERIA = {"calinski_harabasz": 1, "silhouette": 1, "davies_bouldin": -1}  # and whether higher is better
DEFAULT_CRITERION = "calinski_harabasz"

CHOICES: dict[str, tuple[str | None, ...]] = {
    "init": ("auto", "k-means++", "random", "diagonal"),
    "metric": ("euclidean", "cosine"),
    "scale": (None, "standard"),
    "missing": ("error", "drop"),
    "outliers": ("keep", "exclude"),
}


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

    @property
    def start_is_given(self) -> bool:
        return not isinstance(self.init, str)

    @property
    def searches(self) -> bool:
        return not self.start_is_given and self.init == "auto"

    @property
    def n_starts(self) -> int:
        is_random = callable(self.init) or (isinstance(self.init, str) and self.init != "diagonal")
        return int(self.n_init) if is_random and self.n_init != "auto" else 1

    def described(self) -> dict[str, Any]:
        """The settings that bear on the result, as JSON can hold them."""
        return {
            "n_clusters": int(self.n_clusters),
            "init": "callable" if callable(self.init) else "array" if self.start_is_given else self.init,
            "n_init": self.n_init if self.n_init == "auto" else int(self.n_init),
            "max_iter": int(self.max_iter),
            "tol": float(self.tol),
            "metric": "callable" if callable(self.metric) else self.metric,
            "scale": self.scale,
            "missing": self.missing,
            "outliers": self.outliers,
        }


def check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more; got {value!r}.")
