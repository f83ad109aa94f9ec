"""What every plot shares: its axes, its colours, and text that is drawn as typed."""

from typing import TYPE_CHECKING

from pacopp_stats.errors import import_extra
from pacopp_stats.reporting.blocks import visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's blue and vermilion, which stay apart under every kind of colour blindness.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#767676"


def axes(ax: "Axes | None") -> "Axes":
    """The caller's axes, or those of a new pyplot figure."""
    if ax is None:
        _, ax = import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: object) -> str:
    """Text that matplotlib will not read as mathematics."""
    return visible(str(text)).replace("$", r"\$")
