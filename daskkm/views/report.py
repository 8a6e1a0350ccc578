"""One HTML page with all that there is to see of a model. It has no scripts, and fetches nothing."""

from base64 import b64encode
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from functools import partial
from html import escape
from pathlib import Path

import numpy as np

from daskkm.apply.description import Description
from daskkm.apply.preview import MOST_LISTED_CLUSTERS, Preview
from daskkm.io.files.atomic import PathLike, check_replaceable, replacing
from daskkm.model.fitted import Model
from daskkm.version import __version__
from daskkm.views import html
from daskkm.views.cards import cards, cluster_list, example_texts
from daskkm.views.decoding import time_texts
from daskkm.views.drift import drift_sheet
from daskkm.views.insights import Insights
from daskkm.views.overview import FitOverview, Overview
from daskkm.views.plots.draw import as_svg, draw_model
from daskkm.views.report_style import STYLE
from daskkm.views.sheets import exemplar_sheet, model_sheet
from daskkm.views.text import counted, label, origin, printable

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_CARDS, _MOST_DETAILED = 60, 200  # clusters
_FEWEST_POINTS = 3  # in a plot; fewer are said as well in words
_LEGEND = (
    "This table describes the rows that the model was fitted on. "
    "Centres are in original units. Spread is the typical distance from a row to its centre, in the space "
    "that was clustered. σ is a feature's standard deviation over all clusters."
)
_NO_TEXTS = (
    "To see what each cluster is about, give the rows, and name their column of text in keep (--keep)."
)

_NO_TERMS = "To see words in place of the columns' numbers, give their names to name_terms (--terms)."


def check_report_path(path: PathLike) -> None:
    check_replaceable(path, "a report", _is_report)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _POLICY.encode() in file.read(1024)


def write_report(model: Model, path: PathLike, rows: Description | None, title: str | None = None) -> None:
    check_report_path(path)
    files = rows.preview.files if rows else []
    of_file = f" of {label(files[0].rpartition('/')[2], 60)}" if len(files) == 1 else ""
    title = escape(printable(title or f"{counted(len(model.centers), 'cluster')}{of_file}"))
    facts = "".join(f"<dt>{term}</dt><dd>{escape(text)}</dd>" for term, text in _provenance(model, rows))
    settings = ", ".join(f"{name}={value!r}" for name, value in model.settings.items() if value is not None)
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{title}</title>
<style>{html.STYLE}{STYLE}</style>
<main>
<header><h1>{title}</h1><dl>{facts}</dl></header>
{"".join(_clusters(model, rows))}
<h2>The fitted model</h2>
{"".join(_fit(model, with_notes=bool(rows and rows.summary)))}
<footer>daskkm {__version__} · {escape(settings)}</footer>
</main>
</html>
"""
    with replacing(path) as file:
        file.write(page.encode())


def _provenance(model: Model, rows: Description | None) -> Iterator[tuple[str, str]]:
    fitted = f"the {counted(model.n_rows, 'row')} that the model was fitted on"
    if rows is None:
        yield "Data", fitted if model.n_rows else "none; the model was made from its centres"
    else:
        changed = f", last changed on {rows.modified}" if rows.modified else ""
        yield "Data", origin(rows.preview.n_rows, rows.preview.files) + changed
    if rows and rows.times and np.isfinite(period := rows.times.quantiles[-1, -2:]).all():
        first, last = time_texts(replace(rows.times.feature, time="date"), period)
        yield "Period", f"{first} to {last} for nearly all rows, by {label(rows.times.feature.column)}"
    if rows and rows.drift:
        yield "Drift", f"{'yes, it differs' if rows.drift.findings else 'none'} from {fitted}"
    yield "Written", str(date.today())


def _clusters(model: Model, rows: Description | None) -> Iterator[str]:
    overview = Overview(rows.summary) if rows and rows.summary else FitOverview(model)
    examples = example_texts(overview, rows.preview.exemplars if rows else None)
    drift = drift_sheet(rows.drift, _MOST_CARDS) if rows and rows.drift else None
    if drift and drift.notes:  # It puts all that follows in doubt.
        yield _section(html.section(drift))
    glance = cluster_list(overview, overview.insights.largest(MOST_LISTED_CLUSTERS), examples)
    lacks_texts = not (examples or overview.insights.legible.any() or overview.insights.has_terms)
    lacks_terms = model.space.sparse and model.terms is None and len(model.schema.features) == 1
    notes = overview.notes + [_NO_TEXTS] * lacks_texts + [_NO_TERMS] * lacks_terms
    yield _section(html.section(glance._replace(notes=notes)))
    shown = overview.insights.largest(_MOST_CARDS)
    yield f"<h2>{'Each cluster' if len(shown) == len(model.centers) else f'The {len(shown)} largest'}</h2>"
    yield from cards(overview, shown, examples)
    if rows or len(model.centers) >= _FEWEST_POINTS:
        height = 5.8 if len(model.feature_names) > 1 else 3.4
        yield _figure(model, "clusters", 10.5, height, rows.preview if rows else None)
    if drift and not drift.notes:
        yield _section(html.section(drift))
    if rows and rows.preview.exemplars:
        sheet = exemplar_sheet(model, rows.preview.exemplars, MOST_LISTED_CLUSTERS)
        facts = [*sheet.facts, f"among {origin(rows.preview.n_rows, rows.preview.files)}"]
        is_one_file = len(rows.preview.files) == 1
        columns = [column for column in sheet.columns if not (is_one_file and column.title == "source_file")]
        yield _section(html.section(sheet._replace(facts=facts, columns=columns)))


def _fit(model: Model, with_notes: bool) -> Iterator[str]:
    sheet = model_sheet(model, _MOST_DETAILED)
    yield _section(
        html.section(
            sheet._replace(notes=sheet.notes if with_notes else (), caption=f"{sheet.caption} {_LEGEND}")
        )
    )
    if not model.n_rows:
        return
    insights, k = Insights(model), len(model.centers)
    n_legible = len(insights.columns) if insights.has_terms else int(insights.legible.sum())
    if k > 1 and k * n_legible >= _FEWEST_POINTS:
        yield _figure(model, "profiles", 10.5, 1.5 + 0.27 * min(n_legible, 16))
    n_points = {"sizes": k, "convergence": len(model.history)}
    kinds = [kind for kind, count in n_points.items() if count >= _FEWEST_POINTS]
    yield from (_figure(model, kind, 5 if len(kinds) == 2 else 10.5, 3.2) for kind in kinds)


def _figure(model: Model, kind: str, width: float, height: float, shown: Preview | None = None) -> str:
    svg = as_svg(partial(draw_model, model, kind, shown), (width, height))
    image = f'<img alt="Plot of the {kind}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'
    return _section(image, "half plot" if width < 10 else "plot")


def _section(markup: str, kind: str = "") -> str:
    return f'<section class="{kind}">{markup}</section>'
