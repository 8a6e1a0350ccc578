"""The look that all plots share. It is set on the axes, so a user's own settings stay as they are."""

from matplotlib.axes import Axes

from daskkm.views.palette import FAINT, INK, MUTED

SIZE = (7.5, 4.8)  # inches


def new_axes() -> Axes:
    from matplotlib import pyplot  # Only here, so that a report needs no window system.

    return pyplot.subplots(figsize=SIZE, layout="constrained")[1]


def dress(ax: Axes, title: str, x_label: str, y_label: str) -> None:
    """No text is parsed as mathematics, since a column may be named $x^$."""
    ax.set_title(title, loc="left", color=INK, fontsize=11, fontweight="bold", parse_math=False)
    ax.set_xlabel(x_label, color=MUTED, parse_math=False)
    ax.set_ylabel(y_label, color=MUTED, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_color(FAINT)
    ax.tick_params(which="both", color=FAINT, labelcolor=MUTED, labelsize=9)
