"""Results as Arrow tables."""

import json
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from daskkm.apply.exemplars import Exemplars
from daskkm.io.columns.arrow import from_numpy
from daskkm.model.fitted import Model
from daskkm.views.insights import Insights

_MOST_COLUMNS = 64


def summary_table(model: Model) -> pa.Table:
    insights, clusters = Insights(model), np.arange(len(model.centers), dtype=np.int32)
    before = {
        "cluster": clusters,
        "size": model.sizes,
        **({"weight": model.weights} if insights.weighted else {}),
        "share": insights.shares,
        "spread": from_numpy(insights.spreads, model.weights > 0),
    }
    after = {"traits": [insights.described(cluster) for cluster in clusters.tolist()]}
    centers = _feature_columns(model.feature_names, model.centers, "center")
    counts = {"n_rows": model.n_rows, "n_missing": model.n_missing, "n_outliers": model.n_outliers}
    metadata = {key: json.dumps(value) for key, value in (counts | {"notes": insights.notes}).items()}
    return pa.table(before | _renamed(centers, [*before, *after]) | after, metadata=metadata)


def exemplar_table(model: Model, found: Exemplars) -> pa.Table:
    before = {"cluster": found.clusters, "distance": found.distances}
    after = _columns(found.places)
    kept = {} if found.kept is None else _columns(found.kept)
    features = _feature_columns(model.feature_names, found.rows, "features")
    theirs = kept | {name: column for name, column in features.items() if name not in kept}
    return pa.table(before | _renamed(theirs, [*before, *after]) | after)


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _renamed(theirs: dict[str, pa.Array], ours: Sequence[str]) -> dict[str, pa.Array]:
    """A user's column that is named like one of ours gets an underscore at the end."""

    def free(name: str) -> str:
        return free(f"{name}_") if name in ours or name in theirs else name

    return {free(name) if name in ours else name: column for name, column in theirs.items()}


def _feature_columns(names: Sequence[str], matrix: np.ndarray, name_of_all: str) -> dict[str, pa.Array]:
    """The columns that the features came from, or one list column if there would be too many."""
    places = dict(_places(names))
    if len(places) > _MOST_COLUMNS:
        places = {name_of_all: slice(None)}
    return {name: _array(matrix[:, place]) for name, place in places.items()}


def _places(names: Sequence[str]) -> Iterator[tuple[str, int | slice]]:
    """Each column's place among the features, of which "v[0]", "v[1]" and so on make one vector."""
    start, scalars = 0, set(names)
    while start < len(names):
        first, stop = re.fullmatch(r"(.*)\[0\]", names[start], re.DOTALL), start + 1
        if first and first[1] not in scalars:
            while stop < len(names) and names[stop] == f"{first[1]}[{stop - start}]":
                stop += 1
            yield first[1], slice(start, stop)
        else:
            yield names[start], start
        start = stop


def _array(values: np.ndarray) -> pa.Array:
    flat = from_numpy(values.flatten())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
