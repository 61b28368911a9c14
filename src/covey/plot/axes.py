"""Category axes and grids of panels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

from covey.plot.colors import TEXT_COLOR
from covey.plot.text import escape_text, make_unique_categories, strip_common_prefix, wrap_text
from covey.plot.theme import SMALL_FONT, PlotlyDict, format_muted

MAX_TICK_LENGTH, MAX_HEADING_LENGTH = 20, 22  # characters; sized for a phone screen


def build_titled_axis(name: Any, **settings: Any) -> PlotlyDict:
    """Return an axis with `settings`, titled with the escaped and truncated `name`."""
    return {"title": {"text": escape_text(name, 48)}, **settings}


def build_category_axis(
    names: Sequence[Any], *, max_ticks: int = 60, is_reversed: bool = False
) -> PlotlyDict:
    """Return an axis with one category per name, truncated on its tick but not on hover.

    Traces take their coordinates from the axis's "categoryarray".
    """
    step = ceil(len(names) / max_ticks)
    limits = [-0.5, len(names) - 0.5]
    axis = {
        "type": "category",
        "categoryorder": "array",
        "categoryarray": make_unique_categories(map(escape_text, names)),
        "range": limits[::-1] if is_reversed else limits,
        "showgrid": False,
        "fixedrange": True,
        "ticklabelstandoff": 4 if is_reversed else 1,
    }
    texts = strip_common_prefix(names, MAX_TICK_LENGTH)
    return add_ticks(
        axis,
        {index: escape_text(texts[index], MAX_TICK_LENGTH) for index in range(0, len(names), step)},
    )


def build_integer_ticks(span: int, max_ticks: int = 15) -> PlotlyDict:
    """Return axis settings for integer ticks. Over a long `span` Plotly's default suffices."""
    return {"tickangle": 0} | ({"dtick": 1} if span <= max_ticks else {"nticks": max_ticks - 2})


def add_ticks(axis: PlotlyDict, ticks: Mapping[Any, str]) -> PlotlyDict:
    """Return a copy of a category axis with `ticks`, which maps positions to escaped text."""
    # Hover would show a tick's truncated text if the tick were exactly on its category.
    offset = len(axis["categoryarray"]) / 5000
    return axis | {
        "tickmode": "array",
        "tickvals": [round(position + offset, 4) for position in ticks],
        "ticktext": list(ticks.values()),
    }


@dataclass(frozen=True)
class Panel:
    """One subplot: a pair of axes, and its domain as fractions of the plot area."""

    index: int
    x_domain: tuple[float, float] = (0, 1)
    y_domain: tuple[float, float] = (0, 1)

    @property
    def _suffix(self) -> str:
        """The number in Plotly's names for this panel's axes: "", "2", "3" and so on."""
        return str(self.index + 1) if self.index else ""

    @property
    def axis_refs(self) -> dict[str, str]:
        """The trace properties that assign a trace to this panel."""
        return {"xaxis": f"x{self._suffix}", "yaxis": f"y{self._suffix}"}

    def build_axes(self, x: PlotlyDict, y: PlotlyDict) -> PlotlyDict:
        """Return layout entries for this panel's axes. `x` and `y` override domain and anchor."""
        return {
            f"xaxis{self._suffix}": {"domain": self.x_domain, "anchor": self.axis_refs["yaxis"]}
            | x,
            f"yaxis{self._suffix}": {"domain": self.y_domain, "anchor": self.axis_refs["xaxis"]}
            | y,
        }

    def build_heading(self, name: Any, subtitle: str = "", full_name: Any = None) -> PlotlyDict:
        """Return an annotation above the panel, with `full_name` (default `name`) on hover."""
        text = (
            f"{escape_text(name, MAX_HEADING_LENGTH)}<br>{format_muted(escape_text(subtitle))}"
            if subtitle
            else wrap_text(name, MAX_HEADING_LENGTH)
        )
        return {
            "text": text,
            "hovertext": escape_text(full_name or name),
            "font": {"size": 12, "color": TEXT_COLOR},
            "align": "left",
            "xref": "paper",
            "x": self.x_domain[0],
            "xanchor": "left",
            "yref": "paper",
            "y": self.y_domain[1],
            "yanchor": "bottom",
        }


def build_panel_grid(
    n_panels: int,
    per_row: int,
    *,
    height: float,
    vertical_spacing: float,
    horizontal_spacing: float,
    top_margin: float,
) -> tuple[list[Panel], float]:
    """Return the panels in row-major order, and their total height in pixels.

    `horizontal_spacing` is a fraction of the figure's width, which is unknown. The other lengths
    are in pixels. `top_margin` is reserved for the headings of the first row.
    """
    per_row = min(per_row, n_panels)
    total_height = (
        ceil(n_panels / per_row) * (height + vertical_spacing) - vertical_spacing + top_margin
    )
    width = (1 - horizontal_spacing * (per_row - 1)) / per_row
    panels = []
    for index in range(n_panels):
        row, column = divmod(index, per_row)
        left, top = (
            column * (width + horizontal_spacing),
            1 - (top_margin + row * (height + vertical_spacing)) / total_height,
        )
        x_domain = round(left, 5), round(left + width, 5)
        panels.append(
            Panel(index, x_domain, (abs(round(top - height / total_height, 5)), round(top, 5)))
        )
    return panels, total_height


def build_dashed_line(x: float, panel: Panel) -> PlotlyDict:
    """Return the shape of a dashed vertical line at `x`, over the full height of `panel`."""
    x_spec = {"xref": panel.axis_refs["xaxis"], "x0": x, "x1": x}
    y_spec = {"yref": f"{panel.axis_refs['yaxis']} domain", "y0": 0, "y1": 1}
    return (
        {"type": "line", "line": {"color": TEXT_COLOR, "width": 1, "dash": "4px,4px"}}
        | x_spec
        | y_spec
    )


def build_labeled_line(x: float, text: str) -> PlotlyDict:
    """Return the layout of a dashed vertical line on the first panel, with `text` above it."""
    annotation = {
        "text": escape_text(text),
        "x": x,
        "yref": "y domain",
        "y": 1,
        "yanchor": "bottom",
    }
    return {
        "shapes": [build_dashed_line(x, Panel(0))],
        "annotations": [annotation | {"font": SMALL_FONT}],
    }
