"""Results as titled tables of text, which the terminal, notebooks and the report each draw in their way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from dask.utils import format_bytes

from daskkm.io.columns import arrow
from daskkm.io.columns.features import listing
from daskkm.model.terms import has_terms, top_terms
from daskkm.sparse_rows import SparseRows, as_dense
from daskkm.views.decoding import decoded, time_texts
from daskkm.views.insights import Insights
from daskkm.views.notes import notes_on
from daskkm.views.text import UNDEFINED, counted, excerpt, label, numbers, percent, printable

if TYPE_CHECKING:
    from daskkm.apply.exemplars import Exemplars
    from daskkm.io.columns.proposal import Proposal
    from daskkm.io.columns.schema import Schema
    from daskkm.io.parquet.inspection import Inspection
    from daskkm.io.source import Source
    from daskkm.model.fitted import Model
    from daskkm.solvers.choosing_k.choice import Choice

SCORE_TITLES = {
    "inertia": "inertia",
    "variance_explained": "variance explained",
    "calinski_harabasz": "Calinski–Harabasz",
    "silhouette": "silhouette",
    "davies_bouldin": "Davies–Bouldin",
    "smallest_cluster": "smallest cluster",
}

TERMINAL_ROWS, NOTEBOOK_ROWS = 40, 200  # the most clusters that are listed
ALL = -1  # stands for all clusters together, whose figures come last

_SCALINGS = {"standard": "scaled to z-scores", "robust": "scaled by quartiles"}
_MOST_FEATURES, _LISTED_TERMS = 12, 6
_MOST_DATASET_COLUMNS = 20


class Column(NamedTuple):
    title: str
    cells: list[str]
    is_text: bool = False  # aligned left, and free to wrap
    group: str = ""  # Columns of one group are left out together where there is no room.
    is_key: bool = False  # whether it tells the rows apart, and so is repeated if the table is cut in two


class Sheet(NamedTuple):
    """Every text in it is printable."""

    title: str
    facts: list[str]
    columns: list[Column]
    notes: Sequence[str] = ()
    caption: str = ""
    clusters: Sequence[int] = ()  # of each row, if rows belong to clusters
    best: int | None = None  # a row to highlight
    fallbacks: Sequence[set[str]] = ()  # the groups to leave out for lack of room, by preference
    to_paste: Sequence[str] = ()  # lines that must not be broken


def model_sheet(model: Model, most_rows: int) -> Sheet:
    insights, k, n_features = Insights(model), len(model.centers), len(model.schema.input_names)
    shown = insights.largest(most_rows)
    weight = [Column("weight", numbers(model.weights[shown]), group="detail")] if insights.weighted else []
    columns = [
        *cluster_columns(model, shown),
        Column("size", counts(model.sizes[shown])),
        *weight,
        Column("share", list(map(percent, insights.shares[shown])), group="detail"),
        Column("spread", numbers(insights.spreads[shown], exact=False), group="detail"),
        *center_columns(insights, shown, insights.model.centers),
        *trait_columns(insights, shown),
    ]
    facts = [
        f"inertia {model.inertia:.6g}",
        f"{'converged' if model.converged else 'not converged'} "
        f"after {counted(len(model.history), 'iteration')}",
        *([_SCALINGS[scale]] if (scale := model.settings["scale"]) else []),
        *(
            f"{label(name)} × {weight:g}"
            for name, weight in (model.settings["feature_weights"] or {}).items()
        ),
        *([f"{model.settings['metric']} metric"] if model.space.metric != "euclidean" else []),
        f"seed {model.seed}",
    ]
    return Sheet(
        f"{counted(k, 'cluster')} of {counted(model.n_rows, 'row')} with {counted(n_features, 'feature')}",
        facts,
        columns,
        notes_on(insights),
        f"These are the {len(shown):,} largest of {k:,} clusters." if len(shown) < k else _breaks(model),
        shown.tolist(),
        fallbacks=[{"traits"}, {"centres"}, {"centres", "traits"}, {"centres", "traits", "detail"}],
    )


def choice_sheet(choice: Choice) -> Sheet:
    scores, ks = choice.scores, [score.k for score in choice.scores]
    styles: dict[str, Any] = {
        "variance_explained": lambda shares: list(map(percent, shares)),
        "smallest_cluster": counts,
    }
    columns = [
        Column(
            title,
            styles.get(name, numbers)(getattr(score, name) for score in scores),
            group="" if name == choice.criterion else name,
        )
        for name, title in SCORE_TITLES.items()
    ]
    dispensable = ["inertia", "smallest_cluster", "davies_bouldin", "calinski_harabasz", "silhouette"]
    return Sheet(
        f"Best k: {choice.best_k}",
        [f"by {SCORE_TITLES.get(choice.criterion, label(choice.criterion))}", f"k from {ks[0]} to {ks[-1]}"],
        [Column("k", [f"{'* ' * (k == choice.best_k)}{k}" for k in ks]), *columns],
        choice.notes,
        "Higher is better for Calinski–Harabasz and the silhouette, and lower for Davies–Bouldin.",
        best=ks.index(choice.best_k),
        fallbacks=[set(dispensable[:count]) for count in range(1, len(dispensable) + 1)],
    )


def exemplar_sheet(model: Model, found: Exemplars, most_rows: int) -> Sheet:
    n_rows = len(found.clusters)
    parts: list[Any] = [part if part is None else part[:most_rows] for part in found]
    found = type(found)(*parts)

    def text_columns(table: Any) -> Iterable[Column]:
        for field, column in [] if table is None else zip(table.schema, table.columns, strict=True):
            values = column.to_pylist()
            if field.name == "source_file":
                values = [value.rpartition("/")[2] for value in values]
            if pa.types.is_floating(field.type):
                cells = numbers(np.nan if value is None else value for value in values)
            else:
                cells = [UNDEFINED if value is None else excerpt(str(value), 200) for value in values]
            yield Column(label(field.name), cells, not arrow.is_number(field.type))

    columns = [
        *cluster_columns(model, found.clusters),
        Column("distance", numbers(found.distances)),
        *text_columns(found.kept),
        *(
            [terms_column(top_terms(model, SparseRows.of(found.rows), _LISTED_TERMS))]
            if has_terms(model)
            else feature_columns(*model.schema.plain_part(as_dense(found.rows)))
        ),
        *text_columns(found.places),
    ]
    caption = f"These are the first {most_rows:,} of {n_rows:,} rows." if n_rows > most_rows else ""
    return Sheet("Exemplars", ["the rows nearest each centre"], columns, (), caption, found.clusters.tolist())


def inspection_sheet(found: Inspection) -> Sheet:
    roles = [f"vector of {column.width}" if column.width else column.role for column in found.columns]
    columns = [
        Column("column", [label(column.name, 60) for column in found.columns], True),
        Column("type", [label(column.type, 28) for column in found.columns], True, "type"),
        Column("role", roles, True, "role"),
        Column("nulls", counts(column.nulls for column in found.columns)),
        Column("min", [_bound(column.min) for column in found.columns], group="range"),
        Column("max", [_bound(column.max) for column in found.columns], group="range"),
    ]
    return Sheet(
        f"{counted(found.n_rows, 'row')} in {counted(len(found.files), 'file')}",
        [format_bytes(found.n_bytes), counted(found.n_row_groups, "row group")],
        columns,
        caption=printable(found.refusal or f"By default a fit uses {listing(found.default_columns or [])}."),
        to_paste=[printable(text) for text in _proposal(found.proposal)],
        fallbacks=[{"role"}, {"role", "type"}, {"role", "range"}, {"role", "type", "range"}],
    )


def dataset_sheet(source: Source) -> Sheet:
    title = "Dataset" if source.n_rows is None else f"Dataset of {counted(source.n_rows, 'row')}"
    files = source.files
    facts = [label(files[0], 80)] if len(files) == 1 else [counted(len(files), "file")] if files else []
    try:
        features = source.schema.features
    except (ValueError, OSError) as refusal:
        return Sheet(title, facts, [], [printable(str(refusal))])
    facts += [counted(source.n_features, f"{source.dtype} feature"), *["weighted"] * source.weighted]
    shown = features[:_MOST_DATASET_COLUMNS]
    columns = [
        Column("column", [label(feature.column, 60) for feature in shown], True),
        Column("holds", [f"vector of {f.width:,}" if f.width else f.kind for f in shown], True),
    ]
    caption = f"And {len(features) - len(shown):,} more." if len(shown) < len(features) else ""
    return Sheet(title, facts, columns, caption=caption)


def cluster_columns(model: Model, clusters: np.ndarray) -> list[Column]:
    """The clusters' numbers, and their names if any has one."""
    listed = clusters.tolist()
    names = Column("name", [label(model.names.get(i, ""), 40) for i in listed], True, is_key=True)
    cells = ["all" if i == ALL else str(i) for i in listed]
    return [Column("cluster", cells, is_key=True), *[names] * bool(model.names)]


def center_columns(
    insights: Insights, clusters: np.ndarray, centers: np.ndarray, present: np.ndarray | bool = True
) -> list[Column]:
    if insights.has_terms:
        return [terms_column([[] if i == ALL else insights.top_terms[i] for i in clusters.tolist()])]
    return feature_columns(insights.model.schema, centers[clusters], present)


def terms_column(terms: list[list[str]]) -> Column:
    return Column(
        "top terms",
        [", ".join(label(term, 24) for term in own[:_LISTED_TERMS]) for own in terms],
        True,
        "centres",
    )


def trait_columns(insights: Insights, clusters: np.ndarray) -> list[Column]:
    cells = ["" if i == ALL else insights.described(i, insights.legible) for i in clusters.tolist()]
    return [Column("set apart by", cells, True, "traits")] * any(cells)


def _proposal(proposal: Proposal | None) -> list[str]:
    if proposal is None:
        return []
    title = "Features to start from, judged by a sample; for the command line, and for Python:"
    return [title, proposal.as_options(), proposal.as_arguments()]


def _breaks(model: Model) -> str:
    breaks, feature = model.breaks, model.schema.features[0]
    if breaks is None or not breaks.size:
        return ""
    return f"Breaks: {' | '.join(time_texts(feature, breaks) if feature.time else numbers(breaks.tolist()))}"


def feature_columns(schema: Schema, rows: np.ndarray, present: np.ndarray | bool = True) -> list[Column]:
    if sum(feature.width or 1 for feature in schema.features) > _MOST_FEATURES:
        return []
    return [
        Column(
            label(title, 24),
            np.where(present, cells, UNDEFINED).tolist(),
            not part.feature.is_measure,
            "centres",
        )
        for part in decoded(schema, rows)
        for title, cells in part.columns()
    ]


def _bound(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else label(str(value.date() if isinstance(value, datetime) else value), 20)


def counts(values: Iterable[int]) -> list[str]:
    return [f"{value:,}" for value in values]
