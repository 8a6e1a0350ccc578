"""Plots that need a model alone, and the scores of each k."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from daskkm.model.fitted import Model
from daskkm.solvers.choosing_k.choice import Choice
from daskkm.views.insights import Insights
from daskkm.views.palette import ACCENT, FAINT, MUTED, color_of
from daskkm.views.plots.style import dress
from daskkm.views.sheets import SCORE_TITLES
from daskkm.views.text import counted, label

_MOST_BARS = 500
_MOST_PROFILED_CLUSTERS, _MOST_PROFILED_FEATURES = 40, 16
_MOST_ANNOTATED = 12  # clusters
_STRONGEST_SHADE = 3  # standard deviations


def plot_convergence(ax: Axes, model: Model) -> None:
    if not model.history:
        raise ValueError("The model was made from centres alone, so it has no iterations to plot.")
    iterations, inertias, shifts = np.array(model.history).T
    outcome = "converged" if model.converged else "had not converged"
    ax.plot(iterations, inertias, "o-", color=ACCENT, markersize=4)
    ax.set_xlim(0.5, len(iterations) + 0.5)
    _whole_ticks(ax)
    dress(
        ax, f"The fit {outcome} after {counted(len(iterations), 'iteration')}", "iteration over all rows", ""
    )
    ax.set_ylabel("inertia", color=ACCENT)
    if (moved := np.isfinite(shifts) & (shifts > 0)).any():
        tol = model.settings["tol"]
        right = _second_axis(ax, "shift (dashed)" + ", tol (dotted)" * (tol > 0))
        right.semilogy(iterations[moved], shifts[moved], ".--", color=MUTED, linewidth=1)
        if tol:
            right.axhline(tol, color=MUTED, linestyle=":", linewidth=1)


def plot_sizes(ax: Axes, model: Model) -> None:
    k = len(model.sizes)
    if k > _MOST_BARS:
        ax.stairs(model.sizes, np.arange(k + 1) - 0.5, fill=True, color=ACCENT)
    else:
        ax.bar(range(k), model.sizes, 0.8 if k <= 50 else 1, color=list(map(color_of, range(k))))
    _whole_ticks(ax)
    ax.set_xlim(-0.6, k - 0.4)
    ax.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    dress(ax, f"Sizes among {_fitted_rows(model)}", "cluster", "rows")
    if model.names and k <= _MOST_PROFILED_CLUSTERS:
        _tick_clusters(ax, model, np.arange(k))


def plot_profiles(ax: Axes, model: Model) -> None:
    """A heat map of the largest clusters, in the features that differ most between them."""
    insights, (k, n_features) = Insights(model), model.centers.shape
    clusters = insights.largest(_MOST_PROFILED_CLUSTERS)
    squares = insights.profiles[clusters] ** 2
    # A rare category lies many deviations out in whichever small cluster has it.
    contrast = squares.sum(axis=0) if model.schema.measures.all() else insights.shares[clusters] @ squares
    if insights.has_terms:  # Their deviations are those of the centres alone, which make all look alike.
        contrast = insights.shares @ (insights.moments.offsets * insights.model.space.scales) ** 2
    ranked = np.argsort(-contrast, kind="stable")
    ranked = ranked[insights.legible[ranked]] if insights.legible.any() else ranked
    features = np.sort(ranked[:_MOST_PROFILED_FEATURES])
    scores = insights.profiles[np.ix_(clusters, features)].T
    limit = float(np.clip(np.abs(scores).max(), 1, _STRONGEST_SHADE))
    image = ax.imshow(scores, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    if len(clusters) <= _MOST_ANNOTATED:
        for (row, column), score in np.ndenumerate(scores):
            color = "white" if abs(score) > 0.6 * limit else "black"
            ax.text(column, row, f"{score:+z.1f}", ha="center", va="center", size=9, color=color)

    of_clusters = f" (the {len(clusters)} largest of {k:,})" * (len(clusters) < k)
    of_features = f"the {len(features)} most telling of {n_features:,}" * (len(features) < n_features)
    dress(ax, f"Feature profiles of {_fitted_rows(model)}", f"cluster{of_clusters}", of_features)
    _tick_clusters(ax, model, clusters)
    ax.set_yticks(range(len(features)), [label(insights.names[i], 32) for i in features], parse_math=False)
    legend = ax.figure.colorbar(image, ax=ax, pad=0.02)
    legend.set_label("σ among the centres" if insights.has_terms else "σ from the mean", color=MUTED)
    legend.ax.spines[:].set_visible(False)
    legend.ax.tick_params(color=FAINT, labelcolor=MUTED, labelsize=9)


def plot_choice(ax: Axes, choice: Choice, score: str) -> None:
    ks, values = [row.k for row in choice.scores], [getattr(row, score) for row in choice.scores]
    ax.plot(ks, values, "o-", color=ACCENT, markersize=4)
    ax.axvline(choice.best_k, color=ACCENT, alpha=0.15, linewidth=10)
    _whole_ticks(ax)
    dress(ax, f"Best k: {choice.best_k}", "k", "")
    ax.set_ylabel(SCORE_TITLES[score], color=ACCENT)
    if score != "inertia":
        inertias = [row.inertia for row in choice.scores]
        _second_axis(ax, "inertia (dashed)").plot(ks, inertias, "--", color=MUTED, linewidth=1)


CHARTS: dict[str, Callable[[Axes, Model], None]] = {
    "convergence": plot_convergence,
    "sizes": plot_sizes,
    "profiles": plot_profiles,
}


def _fitted_rows(model: Model) -> str:
    return f"the {counted(model.n_rows, 'fitted row')}"


def _tick_clusters(ax: Axes, model: Model, clusters: np.ndarray) -> None:
    names = [label(model.name_of(cluster), 20) for cluster in clusters]
    slanted: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    style = {"rotation": 90} if len(clusters) > 20 else slanted if model.names else {}
    ax.set_xticks(range(len(clusters)), names, parse_math=False, **style)


def _whole_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def _second_axis(ax: Axes, y_label: str) -> Axes:
    right = ax.twinx()
    dress(right, "", "", y_label)
    right.spines["right"].set_visible(True)
    return right
