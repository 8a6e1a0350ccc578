"""Results as Arrow tables."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from daskkm.apply.exemplars import Exemplars
from daskkm.io.columns.arrow import from_numpy
from daskkm.io.columns.schema import Feature, Schema
from daskkm.io.columns.sparse_vectors import vector_column
from daskkm.model.fitted import Model
from daskkm.model.terms import has_terms, top_terms
from daskkm.sparse_rows import Rows, SparseRows, as_dense
from daskkm.views.decoding import decoded
from daskkm.views.insights import Insights
from daskkm.views.notes import notes_on

_MOST_COLUMNS = 64


def summary_table(model: Model) -> pa.Table:
    insights, clusters = Insights(model), np.arange(len(model.centers), dtype=np.int32)
    before = {
        **cluster_arrays(model, clusters),
        "size": model.sizes,
        **({"weight": model.weights} if insights.weighted else {}),
        "share": insights.shares,
        "spread": from_numpy(insights.spreads, model.weights > 0),
    }
    after = {"traits": [insights.described(cluster) for cluster in clusters.tolist()]}
    centers = (
        term_arrays(insights.top_terms)
        if insights.has_terms
        else feature_arrays(model.schema, model.centers, "center")
    )
    counts = {"n_rows": model.n_rows, "n_missing": model.n_missing, "n_outliers": model.n_outliers}
    metadata = {key: json.dumps(value) for key, value in (counts | {"notes": notes_on(insights)}).items()}
    return pa.table(before | renamed(centers, [*before, *after]) | after, metadata=metadata)


def exemplar_table(model: Model, found: Exemplars) -> pa.Table:
    before = cluster_arrays(model, found.clusters) | {"distance": found.distances}
    after = _columns(found.places)
    kept = {} if found.kept is None else _columns(found.kept)
    features = row_arrays(model, found.rows)
    theirs = kept | {name: column for name, column in features.items() if name not in kept}
    return pa.table(before | renamed(theirs, [*before, *after]) | after)


def row_arrays(model: Model, rows: Rows) -> dict[str, pa.Array]:
    """The features that hold their columns' own values, as the others are kept. Sparse rows stay sparse."""
    terms = term_arrays(top_terms(model, SparseRows.of(rows))) if has_terms(model) else {}
    if not model.space.sparse:
        return terms | feature_arrays(*model.schema.plain_part(as_dense(rows)), "features")
    name = model.schema.columns[0] if model.named and len(model.schema.features) == 1 else "features"
    return terms | {name: vector_column(SparseRows.of(rows))}


def term_arrays(terms: list[list[str]]) -> dict[str, pa.Array]:
    return {"top_terms": pa.array(terms, pa.list_(pa.string()))}


def cluster_arrays(model: Model, clusters: np.ndarray) -> dict[str, pa.Array]:
    """The clusters' numbers, and their names if any has one. Both are null for all clusters together."""
    arrays = {"cluster": from_numpy(clusters.astype(np.int32), clusters >= 0)}
    if model.names:
        arrays["name"] = pa.array([model.name_of(i) if i >= 0 else None for i in clusters], pa.string())
    return arrays


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    return dict(zip(table.column_names, table.columns, strict=True))


def renamed(theirs: dict[str, pa.Array], ours: Sequence[str]) -> dict[str, pa.Array]:
    """A user's column that is named like one of ours gets an underscore at the end."""

    def free(name: str) -> str:
        return free(f"{name}_") if name in ours or name in theirs else name

    return {free(name) if name in ours else name: column for name, column in theirs.items()}


def feature_arrays(schema: Schema, matrix: np.ndarray, name_of_all: str) -> dict[str, pa.Array]:
    """The columns that the features came from, or one list column if there would be too many numbers."""
    if schema.is_plain and len(schema.features) > _MOST_COLUMNS:
        schema = Schema((Feature(name_of_all, "number", width=matrix.shape[1]),))
    return {part.title: part.array() for part in decoded(schema, matrix)}
