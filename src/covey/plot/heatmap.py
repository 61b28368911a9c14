"""Heatmap traces with named rows and columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covey.plot.axes import MAX_TICK_LENGTH, build_category_axis
from covey.plot.colors import DIVERGING_SCALE, TEXT_COLOR
from covey.plot.theme import SMALL_FONT, PlotlyDict, downcast_coordinates
from covey.runtime.arrays import FloatArray

_COLORBAR_HEIGHT = 54
_MAX_COLUMN_TICKS, _MAX_ANNOTATED_COLUMNS = 20, 21
# Above the heatmap, the colorbar uses none of a phone's width.
_COLORBAR = {
    "orientation": "h",
    "x": 1,
    "xanchor": "right",
    "xpad": 0,
    "y": 1,
    "yanchor": "bottom",
    "ypad": 7,
    "title": {"text": ""},  # Any title here, even the default, displaces the figure's title.
    "lenmode": "pixels",
    "len": 170,
    "thickness": 8,
    "outlinewidth": 0,
    "nticks": 5,
    "tickangle": 0,
    "tickfont": SMALL_FONT | {"size": 10},
}


def build_heatmap(
    values: FloatArray, row_names: Sequence[Any], column_names: Sequence[Any], *, limit: float
) -> tuple[PlotlyDict, PlotlyDict, PlotlyDict]:
    """Return a trace with a color scale from -limit to limit, and its x and y axes."""
    x = build_category_axis(column_names, max_ticks=_MAX_COLUMN_TICKS)
    y = build_category_axis(row_names, max_ticks=100, is_reversed=True)
    cell_spacing = 1 if max(values.shape) <= 40 else 0
    trace = {
        "type": "heatmap",
        "z": np.ascontiguousarray(downcast_coordinates(values)),
        "x": x["categoryarray"],
        "y": y["categoryarray"],
        "zmin": -limit,
        "zmax": limit,
        "colorscale": DIVERGING_SCALE,
        "xgap": cell_spacing,
        "ygap": cell_spacing,
        "hoverongaps": False,
        "colorbar": _COLORBAR,
    }
    x["autotickangles"] = [0, 45] if len(column_names) <= 5 else [0, 90]
    if len(column_names) > 12:
        x["tickfont"] = {"size": 9 if len(column_names) > 15 else 10}
    return trace, x, y


def build_colorbar_layout(text: str) -> PlotlyDict:
    """Return a layout that titles the colorbar with `text` and reserves its margin."""
    position = {"xref": "paper", "x": 1, "xanchor": "right", "yref": "paper", "y": 1}
    annotation = {"text": text, "font": SMALL_FONT, "yanchor": "bottom", "yshift": 33}
    return {"annotations": [position | annotation], "margin": {"t": _COLORBAR_HEIGHT, "r": 18}}


def add_cell_text(trace: PlotlyDict, template: str) -> PlotlyDict:
    """Return `trace` with text in its cells, if it fits a desktop. Plotly shrinks the text."""
    if len(trace["x"]) > _MAX_ANNOTATED_COLUMNS:
        return trace
    return trace | {"texttemplate": template, "textfont": {"color": TEXT_COLOR}}


def compute_heatmap_height(n_rows: int, column_names: Sequence[Any]) -> float:
    """Return the height in pixels, including the colorbar and rotated column names."""
    max_name_length = min(MAX_TICK_LENGTH, max(len(str(name)) for name in column_names))
    matrix_height = min(1400, n_rows * float(np.clip(340 / n_rows, 16, 44)))
    return _COLORBAR_HEIGHT + 24 + 6 * max_name_length + matrix_height
