"""Picks the plot that was asked for, and gives it axes or turns it into an image."""

import warnings
from collections.abc import Callable, Collection
from io import BytesIO

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from daskkm.apply.preview import Preview
from daskkm.model.fitted import Model
from daskkm.solvers.choosing_k.choice import Choice
from daskkm.views.plots.charts import CHARTS, plot_choice
from daskkm.views.plots.clusters import plot_clusters
from daskkm.views.plots.style import new_axes
from daskkm.views.sheets import SCORE_TITLES

KINDS = ("clusters", *CHARTS)


def draw_model(model: Model, kind: str, shown: Preview | None, ax: Axes | None) -> Axes:
    _check("kind", kind, KINDS)
    ax = ax or new_axes()
    if kind == "clusters":
        plot_clusters(ax, model, shown)
    else:
        CHARTS[kind](ax, model)
    return ax


def draw_choice(choice: Choice, score: str | None, ax: Axes | None) -> Axes:
    score = score or (choice.criterion if choice.criterion in SCORE_TITLES else "inertia")
    _check("score", score, SCORE_TITLES)
    ax = ax or new_axes()
    plot_choice(ax, choice, score)
    return ax


def as_svg(draw: Callable[[Axes], object], size: tuple[float, float]) -> bytes:
    """Text stays text, so a browser finds fonts for scripts that matplotlib has none for."""
    image = BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "daskkm"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None})
    return image.getvalue()


def _check(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
