"""A cluster has the same colour in every table and plot."""

from colorsys import hls_to_rgb

INK, MUTED, FAINT = "#1f2933", "#66727f", "#d9dee4"
ACCENT = "#3572b0"

_FIRST = (ACCENT, "#ee8a2b", "#3f9f6b", "#d9505c", "#8e6cc0", "#3bb3c3", "#d9b12e", "#dd7fb8", "#946b4f")
_GOLDEN_TURN = 0.381966  # No two of its multiples fall close together on the colour wheel.


def color_of(cluster: int) -> str:
    if cluster < len(_FIRST):
        return _FIRST[cluster]
    channels = hls_to_rgb(cluster * _GOLDEN_TURN % 1, (0.36, 0.5, 0.66)[cluster % 3], 0.55)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
