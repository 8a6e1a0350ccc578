"""One HTML page with all that there is to see of a model. It has no scripts, and fetches nothing."""

from base64 import b64encode
from functools import partial
from html import escape
from pathlib import Path

from daskkm.apply.preview import MOST_LISTED_CLUSTERS, Preview
from daskkm.io.files.atomic import PathLike, check_replaceable, replacing
from daskkm.model.fitted import Model
from daskkm.version import __version__
from daskkm.views import html
from daskkm.views.plots.draw import as_svg, draw_model
from daskkm.views.sheets import exemplar_sheet, model_sheet
from daskkm.views.text import origin

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { margin: 0; background: #f3f5f7; color: #1f2933; font: 14px/1.45 system-ui, sans-serif; }
main { max-width: 1080px; margin: auto; padding: 24px 16px; display: grid; gap: 16px;
       grid-template-columns: repeat(2, minmax(0, 1fr)); }
section { grid-column: 1 / -1; background: white; padding: 16px 20px; border-radius: 8px;
          box-shadow: 0 1px 2px #0002; }
@media (min-width: 760px) { section.half { grid-column: auto; } }
section:first-child .title { font-size: 1.7em; }
img { display: block; width: 100%; }
table { width: 100%; }
footer { grid-column: 1 / -1; color: #66727f; font-size: 13px; }
@media print { .daskkm .scroll { max-height: none; } }
"""
_LEGEND = (
    "This table describes the rows that the model was fitted on. "
    "Centres are in original units. Spread is the typical distance from a row to its centre, in the space "
    "that was clustered. σ is a feature's standard deviation over all clusters."
)


def check_report_path(path: PathLike) -> None:
    check_replaceable(path, "a report", _is_report)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _POLICY.encode() in file.read(1024)


def write_report(model: Model, path: PathLike, shown: Preview | None = None) -> None:
    check_report_path(path)
    n_features = len(model.feature_names)

    def figure(kind: str, width: float, height: float) -> str:
        svg = as_svg(partial(draw_model, model, kind, shown), (width, height))
        image = f'<img alt="Plot of the {kind}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'
        return f'<section class="{"half" if width < 10 else "whole"}">{image}</section>'

    overview = model_sheet(model, MOST_LISTED_CLUSTERS)
    sections = [
        f"<section>{html.section(overview._replace(caption=f'{overview.caption} {_LEGEND}'))}</section>",
        figure("clusters", 10.5, 5.8 if n_features > 1 else 3.4),
        figure("profiles", 10.5, 1.5 + 0.27 * min(n_features, 16)),
        figure("sizes", 5, 3.2),
        figure("convergence", 5, 3.2),
    ]
    if shown and shown.exemplars:
        exemplars = exemplar_sheet(model, shown.exemplars)
        facts = [*exemplars.facts, f"among {origin(shown.n_rows, shown.files)}"]
        sections.append(f"<section>{html.section(exemplars._replace(facts=facts))}</section>")
    settings = ", ".join(f"{name}={value!r}" for name, value in model.settings.items() if value is not None)
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(overview.title)}</title>
<style>{html.STYLE}{_STYLE}</style>
<main>
{"".join(sections)}
<footer>daskkm {__version__} · {escape(settings)}</footer>
</main>
</html>
"""
    with replacing(path) as file:
        file.write(page.encode())
