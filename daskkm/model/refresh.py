"""A refresh: a fit that starts at the centres of an earlier model, and stays in its space."""

import os
from dataclasses import fields, replace
from typing import Any

import numpy as np

from daskkm.io.columns.features import listing
from daskkm.model.file import load_model
from daskkm.model.fitted import Model
from daskkm.model.settings import CHOICES, Settings

# These make the space that the centres lie in.
_FIXED = ("features", "feature_weights", "scale", "metric")
_INHERITED = (*_FIXED, "missing", "outliers", "min_size", "max_size")


def earlier_model(init: Any, metric: Any) -> Model | None:
    """The model that `init` is the path of, if it is a path."""
    if isinstance(init, os.PathLike) or (
        isinstance(init, str) and init not in CHOICES["init"] and ("." in init or os.path.exists(init))
    ):
        return load_model(init, metric if callable(metric) else None)
    return None


def refreshing(model: Model, **given: Any) -> Settings:
    """The settings for a fit that goes on from a model. Those left at their defaults are the model's."""
    if model.tree:
        raise ValueError(
            "init cannot be a tree, as a refresh would lose its levels. "
            "For a flat fit from its leaves, pass its cluster_centers_."
        )
    given["init"], k = model.centers, len(model.centers)
    asked = Settings(**given)
    if asked.n_clusters != k:
        raise ValueError(f"n_clusters is {asked.n_clusters}, but the model in init has {k} clusters.")
    theirs: dict[str, Any] = dict.fromkeys(_INHERITED) | model.settings | {"metric": model.space.metric}
    ours = asked.described() | {"metric": asked.metric}
    unset = {field.name for field in fields(Settings) if ours.get(field.name) == field.default}
    for name in _FIXED:
        if name not in unset and ours[name] != theirs[name]:
            raise ValueError(
                f"{name}={ours[name]!r} cannot be combined with init=model, which keeps the model's own, "
                f"{name}={theirs[name]!r}. Leave {name} out, or fit without init."
            )
    return replace(asked, refreshes=model, **{name: theirs[name] for name in _INHERITED if name in unset})


def warning_of_moves(earlier: Model, model: Model) -> str | None:
    """A cluster keeps its number and name even if its centre ends in what was another cluster."""
    backend = earlier.space.backend
    homes = backend.labels(earlier.space.admit(model.centers).points, backend.pack(earlier.centers))
    moved = np.flatnonzero((homes != np.arange(len(homes))) & (model.sizes > 0) & (earlier.sizes > 0))
    if not len(moved):
        return None
    return (
        f"In the refresh, {len(moved):,} of the {len(homes):,} centres moved into what was another cluster, "
        f"so these no longer mean what they did: {listing(map(model.name_of, moved.tolist()), 6)}."
    )
