"""The shared theme, and the layout of every figure's title, notes and legend."""

from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from covey.plot.colors import BORDER_COLOR, GRID_COLOR, MUTED_COLOR, TEXT_COLOR, WHITE
from covey.plot.text import wrap_text
from covey.runtime.arrays import Array, FloatArray

type PlotlyDict = dict[str, Any]

SMALL_FONT = {"size": 11, "color": MUTED_COLOR}
_FONT_FAMILY = 'system-ui, -apple-system, "Segoe UI", Roboto, "Liberation Sans", Arial, sans-serif'
_AXIS_STYLE = {
    "automargin": True,
    "gridcolor": GRID_COLOR,
    "linecolor": BORDER_COLOR,
    "tickcolor": BORDER_COLOR,
    "tickfont": SMALL_FONT,
    "ticklen": 4,
    "ticks": "",
    "title": {"font": {"size": 12, "color": MUTED_COLOR}, "standoff": 8},
    "zeroline": False,
    "zerolinecolor": BORDER_COLOR,
}
_TEMPLATE = {
    "layout": {
        "font": {"family": _FONT_FAMILY, "size": 12, "color": TEXT_COLOR},
        "paper_bgcolor": WHITE,
        "plot_bgcolor": WHITE,
        "hovermode": "closest",
        "hoverlabel": {
            "align": "left",
            "bgcolor": WHITE,
            "bordercolor": BORDER_COLOR,
            "font": {"family": _FONT_FAMILY, "size": 12, "color": TEXT_COLOR},
        },
        # Plotly's own "Share chart" button would upload the user's rows.
        "modebar": {"remove": ["select", "lasso", "sendChartToCloud"]},
        "annotationdefaults": {"showarrow": False},
        "xaxis": _AXIS_STYLE,
        "yaxis": _AXIS_STYLE,
    }
}
# Plotly does not wrap text. These widths, in characters, fit on a phone.
_TITLE_WIDTH, _NOTE_WIDTH = 40, 56
_MAX_LEGEND_HEIGHT = 110
# Report legends name up to this many clusters, one per line on a phone; more get only numbers.
MAX_NAMED_CLUSTERS, _NUMBERS_PER_LEGEND_LINE = 16, 5


class FigureSpec(NamedTuple):
    """A figure in Plotly's schema, as dicts. Reports use this without building a Figure."""

    data: list[PlotlyDict]
    layout: PlotlyDict


def build_figure_spec(
    traces: Sequence[PlotlyDict],
    layout: PlotlyDict,
    *,
    height: float,
    title: str | None = None,
    notes: Sequence[str] = (),
) -> FigureSpec:
    """Put the title, the notes and the legend above a plot that is about `height` pixels tall.

    `title` and `notes` are raw text. The notes are also kept in `layout.meta`.
    """
    notes = [note for note in notes if note]
    header, header_height = _build_header(title, notes)
    entries = [trace["name"] for trace in traces if trace.get("showlegend")]
    n_wrapped_entries = sum("<br>" in name for name in entries)
    wrapped_height = 14 * min(6, n_wrapped_entries)
    n_lines = (
        len(entries)
        if len(entries) <= MAX_NAMED_CLUSTERS
        else ceil(len(entries) / _NUMBERS_PER_LEGEND_LINE)
    )
    stacked_height = 10 + 19 * n_lines + 15 * n_wrapped_entries
    # A legend takes one row on a desktop, and up to one row per entry on a phone.
    legend_height = (
        min(_MAX_LEGEND_HEIGHT, 4 + 14 * len(entries)) + wrapped_height if entries else 0
    )
    margin = {"l": 8, "r": 12, "t": 10, "b": 8} | layout.get("margin", {})
    height = round(height + header_height + legend_height)
    if header:
        header |= {"y": 1 - 18 / height, "yanchor": "bottom"}  # the first line's baseline
    if not entries:  # Plotly expands the margin for a legend, which then covers the header too.
        margin["t"] += header_height
    legend = {
        "orientation": "h",
        "xref": "container",
        "x": 0,
        "yref": "container",
        "y": 1 - header_height / height,
        "yanchor": "top",
        "maxheight": _MAX_LEGEND_HEIGHT + wrapped_height,
        "itemsizing": "constant",
        "font": {"size": 11.5},
        "traceorder": "normal",
        "valign": "top",
    }
    full_layout = layout | {
        "template": _TEMPLATE,
        "height": height,
        "margin": margin,
        "showlegend": bool(entries),
        "legend": legend,
        "meta": {"notes": notes, "stacked_legend": stacked_height},
    }
    if header:
        full_layout["title"] = header
    return FigureSpec([{"showlegend": False} | trace for trace in traces], full_layout)


def _build_header(title: str | None, notes: Sequence[str]) -> tuple[PlotlyDict, int]:
    """Return the title and notes as one Plotly title, and its height in pixels.

    Plotly misplaces a subtitle that has no title.
    """
    lines = [wrap_text(note, _NOTE_WIDTH, 4) for note in notes]
    font: PlotlyDict = SMALL_FONT
    if title:
        lines = [wrap_text(title, _TITLE_WIDTH, 3), *map(format_muted, lines)]
        font = {"size": 14, "weight": 600}
    if not lines:
        return {}, 0
    text = "<br>".join(lines)
    header = {"text": text, "font": font, "x": 0, "pad": {"l": 8}}
    return header, round(8 + 1.3 * font["size"] * (text.count("<br>") + 1))


def format_muted(escaped: str) -> str:
    """Wrap the already `escaped` text in an HTML span with a small, gray font."""
    return f'<span style="font-size:11px;font-weight:400;color:{MUTED_COLOR}">{escaped}</span>'


def downcast_coordinates(values: Array) -> FloatArray:
    """Return `values` as float32 to halve their size, or float64 if precision would be lost."""
    values = np.asarray(values, np.float64)
    finite = values[np.isfinite(values)]
    if finite.size:
        max_abs = np.abs(finite).max()
        if not 1e-30 < max_abs < min(1e30, 100 * np.ptp(finite)):
            return values
    return values.astype(np.float32)


def build_hover_template(*lines: str) -> str:
    """Join escaped lines into a hover template, without Plotly's box for the trace's name."""
    return "<br>".join(line for line in lines if line) + "<extra></extra>"


def build_discrete_colorscale(colors: Sequence[str]) -> list[list[Any]]:
    """Return a color scale for the codes 0 to n - 1, over a range from -0.5 to n - 0.5."""
    return [
        [round((code + end) / len(colors), 5), color]
        for code, color in enumerate(colors)
        for end in (0, 1)
    ]
