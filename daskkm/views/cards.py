"""Each cluster in the report: a line in a list, and a card with the overall figures beside its own."""

from collections import defaultdict
from collections.abc import Iterator
from html import escape
from typing import NamedTuple

import numpy as np

from daskkm.apply.column_tallies import Categories
from daskkm.apply.exemplars import Exemplars
from daskkm.io.columns import arrow
from daskkm.io.columns.kinds import PERIODS
from daskkm.views import html
from daskkm.views.decoding import decoded, leading, measure_texts
from daskkm.views.overview import Overview
from daskkm.views.palette import color_of
from daskkm.views.sentences import sentence
from daskkm.views.sheets import Column, Sheet, cluster_columns, counts, terms_column
from daskkm.views.text import UNDEFINED, cluster_title, counted, excerpt, label, percent

_MOST_FEATURES = 12  # on a card
_EXAMPLE_LENGTH = 200
_QUALIFIERS = {"number": ", mean", "log": ", typical"}

Examples = dict[int, list[str]]


class _Line(NamedTuple):
    title: str
    own: str
    overall: str


_Figure = list[list[_Line]]  # for each cluster that is shown


def example_texts(overview: Overview, found: Exemplars | None) -> Examples:
    """For embeddings: what the rows nearest each centre say, in the kept column that has the most text."""
    kept = None if found is None or overview.insights.legible.all() else found.kept
    texts = [column.to_pylist() for column in kept or [] if arrow.is_text(column.type)]
    examples: Examples = defaultdict(list)
    if found and texts:
        longest = max(texts, key=lambda values: sum(len(text or "") for text in values))
        for cluster, text in zip(found.clusters.tolist(), longest, strict=True):
            if text and (line := excerpt(text, _EXAMPLE_LENGTH)) not in examples[cluster]:
                examples[cluster].append(line)
    return dict(examples)


def cluster_list(overview: Overview, shown: np.ndarray, examples: Examples) -> Sheet:
    k = len(overview.model.centers)
    columns = [
        *cluster_columns(overview.model, shown),
        Column("rows", counts(overview.summary.sizes[shown])),
        Column("share", list(map(percent, overview.shares[shown]))),
    ]
    if overview.insights.has_terms:
        columns.append(terms_column([overview.insights.top_terms[i] for i in shown]))
    if examples:
        columns.append(Column("its most typical text", [examples.get(i, [""])[0] for i in shown], True))
    elif not overview.insights.has_terms:
        columns.append(Column("what sets it apart", [sentence(overview, i) for i in shown], True))
    caption = f"These are the {len(shown):,} largest of {k:,} clusters." if len(shown) < k else ""
    return Sheet("At a glance", [], columns, caption=caption, clusters=shown.tolist())


def cards(overview: Overview, shown: np.ndarray, examples: Examples) -> Iterator[str]:
    rows = np.append(shown, -1)
    figures = [*_feature_figures(overview, rows), *_column_figures(overview, rows)]
    for place, cluster in enumerate(shown.tolist()):
        lines = "".join(
            "<tr><th>{}</th><td>{}</td><td>{}</td></tr>".format(*map(escape, line))
            for figure in figures
            for line in figure[place]
        )
        quotes = "".join(f"<li>{escape(text)}</li>" for text in examples.get(cluster, []))
        size = f"{counted(overview.sizes[cluster], 'row')} · {percent(overview.shares[cluster])}"
        head = "<thead><tr><td></td><th>This cluster</th><th>All rows</th></tr></thead>"
        parts = [
            f"<h3>{escape(cluster_title(overview.model, cluster))}</h3>",
            html.div("size", size),
            f"<ul>{quotes}</ul>" * bool(quotes),
            f"<p>{escape(sentence(overview, cluster))}</p>",
            f"<table>{head}{lines}</table>" * bool(lines and overview.sizes[cluster]),
        ]
        style = f"border-color: {color_of(cluster)}"
        yield f'<section class="half card" style="{style}">{"".join(parts)}</section>'


def _feature_figures(overview: Overview, rows: np.ndarray) -> Iterator[_Figure]:
    """Those in which the clusters differ most. A feature that is among the columns is shown as one."""
    insights, schema = overview.insights, overview.insights.model.schema
    described = {column.feature.column for column in overview.summary.columns}
    contrasts = insights.shares @ insights.profiles**2
    candidates = [
        (contrasts[place].max(), part)
        for part, (feature, place) in zip(
            decoded(schema, overview.centers[rows]), schema.placed(), strict=True
        )
        if insights.legible[place.start] and (feature.column not in described or feature.kind in PERIODS)
    ]
    for i in np.sort(np.argsort([-contrast for contrast, _ in candidates], kind="stable")[:_MOST_FEATURES]):
        part = candidates[i][1]
        if part.feature.kind == "category":
            yield _of_values(part.title, [list(shares.items()) for shares in part.values()])
            continue
        for title, cells in part.columns():
            known = np.where(overview.has_center[rows], cells, UNDEFINED).tolist()
            yield _of_cells(label(title, 60) + _QUALIFIERS.get(part.feature.kind, ""), known)


def _column_figures(overview: Overview, rows: np.ndarray) -> Iterator[_Figure]:
    for column in overview.summary.columns:
        name = label(column.feature.column, 60)
        if isinstance(column, Categories):
            yield _of_values(name, [overview.value_shares(column, row) for row in rows])
            continue
        yield _of_cells(f"{name}, mean", measure_texts(column.feature, column.means[rows]))
        yield _of_cells(f"{name}, median", measure_texts(column.feature, column.quantiles[rows, 1]))
        if column.has_total:
            yield _of_cells(f"{name}, share of total", list(map(percent, column.shares[rows])))
        if column.nulls[-1]:
            shares = column.nulls / np.maximum(overview.sizes, 1)
            yield _of_cells(f"{name}, missing", list(map(percent, shares[rows])))


def _of_cells(title: str, cells: list[str]) -> _Figure:
    """The last cell is that of all rows."""
    return [[_Line(title, cell, cells[-1])] for cell in cells[:-1]]


def _of_values(title: str, ranked: list[list[tuple[str, float]]]) -> _Figure:
    """Each cluster's commonest values, with the shares that the same values have in all rows."""
    overall, title = dict(ranked[-1]), label(title, 60)
    return [
        [
            _Line(f"{title}: {label(value)}", percent(share), percent(overall.get(value, 0)))
            for value, share in leading(own)
        ]
        for own in ranked[:-1]
    ]
