"""A sample of rows with the centres: as they are in one or two dimensions, and else projected."""

from dataclasses import replace
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator

from daskkm.apply.preview import Preview
from daskkm.io.columns.encoding import signed_log
from daskkm.io.columns.schema import Feature
from daskkm.model.fitted import Model
from daskkm.model.moments import cluster_means
from daskkm.views.decoding import readable_names, time_texts
from daskkm.views.insights import Insights
from daskkm.views.palette import INK, color_of
from daskkm.views.plots.style import dress
from daskkm.views.text import counted, label, origin

_MOST_NUMBERED, _MOST_NAMED = 40, 24
_BINS = 120
_TITLE_WIDTH = 72  # characters
_TAIL = 0.002  # of the rows may lie beyond each edge of a plot
_WEEKS_OF_SECONDS = 14 * 86_400  # On a longer axis, ticks show only the date.


def plot_clusters(ax: Axes, model: Model, shown: Preview | None) -> None:
    wild = (insights := Insights(model)).wild
    if model.space.sparse:
        model, shown = _in_telling_terms(insights, shown)
    k, n_features = model.centers.shape
    rows, labels = shown[:2] if shown else (np.empty((0, n_features)), np.empty(0, int))
    colors = to_rgba_array([color_of(cluster) for cluster in range(k)])
    drawn = (
        f"{counted(len(rows), 'row')} shown from {origin(shown.n_rows, shown.files)}"
        if shown
        else "centres only"
    )
    title = f"{counted(k, 'cluster')}, {drawn}"
    names = [label(name, 48) for name in readable_names(model.schema)[:2]]

    # A handful of wild rows would squeeze all others into a dot.
    tame = np.delete(np.arange(k), wild)
    left_out = [f"{counted(k - len(tame), 'cluster')} of a few wild rows"] * (len(tame) < k)
    rows, labels = rows[is_tame := np.isin(labels, tame)], labels[is_tame]

    if n_features == 1:
        _histogram(ax, model.space.as_centers(rows)[:, 0], labels, colors)
        heights = np.full(k, ax.get_ylim()[1]) if len(rows) else model.sizes
        centers = np.column_stack([model.centers[:, 0], heights])
        ax.vlines(centers[tame, 0], 0, heights[tame], colors=list(colors[tame]), linewidth=1)
        names.append("rows shown" if len(rows) else "fitted rows")
    else:
        points, centers = model.space.as_centers(rows), model.centers
        if n_features > 2:
            points, centers, names = _projected(model, rows, tame)
        size = int(np.clip(60_000 / max(len(rows), 1), 4, 24))
        if (far := _far(points, centers[tame])).any():
            left_out.append(counted(int(far.sum()), "far row"))
        x, y = points[~far].T
        ax.scatter(x, y, size, colors[labels[~far]], alpha=0.5, linewidths=0, rasterized=True)
    _mark_centers(ax, tame, centers[tame], colors[tame])
    _name_clusters(ax, model, colors)
    dress(ax, fill(title, _TITLE_WIDTH) + f"\nLeft out: {' and '.join(left_out)}" * bool(left_out), *names)
    if n_features <= 2:
        features = [feature for feature in model.schema.features for _ in range(feature.size)]
        for axis, feature in zip((ax.xaxis, ax.yaxis), features, strict=False):
            _tick_in_units(axis, feature)


def _far(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """The few points that lie well outside the box of nearly all others and of the centres."""
    if len(points) * _TAIL < 1:
        return np.zeros(len(points), bool)
    corners = np.vstack([np.quantile(points, [_TAIL, 1 - _TAIL], axis=0), centers])
    low, high = corners.min(axis=0), corners.max(axis=0)
    margin = np.where(high > low, (high - low) / 4, np.inf)
    return np.asarray(((points < low - margin) | (points > high + margin)).any(axis=1))


def _in_telling_terms(insights: Insights, shown: Preview | None) -> tuple[Model, Preview | None]:
    """Rows and centres in the few columns that tell the clusters apart, where they have no unit length."""
    model = insights.model
    if shown:
        shown = shown._replace(
            rows=insights.whole.space.as_centers(shown.rows).dense_columns(insights.columns)
        )
    return replace(model, centers=cluster_means(model), space=replace(model.space, metric="euclidean")), shown


def _tick_in_units(axis: Axis, feature: Feature) -> None:
    def text(value: float, _: object) -> str:
        values = feature.in_units(np.array([value]))
        if not feature.time:
            return f"{values[0]:z,.6g}"
        is_long = feature.time == "timestamp" and np.ptp(axis.get_view_interval()) > _WEEKS_OF_SECONDS
        return time_texts(replace(feature, time="date") if is_long else feature, values)[0].replace(
            " ", "\n", 1
        )

    if feature.kind == "log":
        low, high = axis.get_view_interval()
        rounded = [float(f"{tick:.2g}") for tick in feature.in_units(np.linspace(low, high, 9)[1:-1])]
        axis.set_major_locator(FixedLocator(signed_log(np.unique(rounded)).tolist()))
    if feature.is_measure and not feature.is_plain:
        axis.set_major_formatter(text)


def _histogram(ax: Axes, values: np.ndarray, labels: np.ndarray, colors: np.ndarray) -> None:
    """Each bar has the colour of the cluster that most of its rows are in."""
    if not len(values):
        return
    width = np.ptp(values) / min(_BINS, 2 * len(values)) or 1.0
    bins = np.rint((values - values.min()) / width).astype(int)
    filled, counts = np.unique(bins, return_counts=True)
    owners = [np.bincount(labels[bins == number]).argmax() for number in filled]
    ax.bar(values.min() + filled * width, counts, width, color=colors[owners], alpha=0.75)


def _projected(model: Model, rows: np.ndarray, tame: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Onto the plane in which the centres differ most. The rows decide what two centres leave open."""
    shares = np.zeros(len(model.sizes))
    shares[tame] = model.weights[tame] if model.n_rows else 1
    shares /= shares.sum()
    # A centre of unit length would lie far outside its rows, most of whose length the plane does not show.
    centers = cluster_means(model) if model.space.cosine else model.space.coordinates(model.centers)
    points = model.space.coordinates(rows)
    middle = shares @ centers
    centers, points = centers - middle, points - middle
    few = points[:: 1 + len(points) // 256]
    guides = [centers * np.sqrt(shares)[:, None], few * 0.1 / np.sqrt(max(len(few), 1)), 0 * centers[:1]]
    axes = np.linalg.svd(np.vstack(guides), full_matrices=False).Vh[:2]
    leading = np.abs(axes).argmax(axis=1)
    axes *= np.sign(axes[[0, 1], leading])[:, None]
    names = [
        f"component {i + 1}"
        + (f", mostly {label(readable_names(model.schema)[j])}" if axes[i, j] ** 2 > 0.5 else "")
        for i, j in enumerate(leading)
    ]
    return points @ axes.T, centers @ axes.T, names


def _mark_centers(ax: Axes, clusters: np.ndarray, centers: np.ndarray, colors: np.ndarray) -> None:
    x, y = centers.T
    if len(centers) > _MOST_NUMBERED:
        ax.scatter(x, y, 16, colors, edgecolors=INK, linewidths=0.7, zorder=3, clip_on=False)
        return
    ax.scatter(x, y, 210, "white", edgecolors=list(colors), linewidths=2, zorder=3, clip_on=False)
    for cluster, (across, up) in zip(clusters, centers, strict=True):
        ax.text(across, up, str(cluster), ha="center", va="center_baseline", size=8, weight="bold", color=INK)


def _name_clusters(ax: Axes, model: Model, colors: np.ndarray) -> None:
    """In a legend, since names beside the centres would cover one another."""
    if not 0 < len(model.names) <= _MOST_NAMED:
        return
    dots = [Line2D([], [], color=colors[cluster], marker="o", linestyle="") for cluster in model.names]
    names = [f"{cluster} {label(name, 28)}" for cluster, name in model.names.items()]
    legend = ax.legend(dots, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
