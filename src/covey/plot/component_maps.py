"""Maps of variables and of category levels on the first two principal components."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covey.plot.axes import Panel, build_titled_axis
from covey.plot.colors import cluster_color
from covey.plot.columns import format_subset_note
from covey.plot.components import build_correlation_arrows, format_component_titles
from covey.plot.text import escape_text
from covey.plot.theme import FigureSpec, PlotlyDict, build_figure_spec, build_hover_template
from covey.runtime.arrays import FloatArray, IntArray

_MAX_ARROWS = 12
# The size of a label as a fraction of the axes' ranges, on a phone.
_LABEL_SIZE = np.array([0.14, 0.06])


def draw_correlation_circle(pca: Any, column_names: Sequence[str]) -> FigureSpec:
    """Draw each column's correlations with the first two components as an arrow."""
    arrows, layout, notes = build_correlation_arrows(
        pca.loadings_[:, :2], column_names, _MAX_ARROWS, radius=1
    )
    layout |= _build_plane_axes(pca, range=[-1.3, 1.3], constrain="domain")
    return build_figure_spec([arrows], layout, height=460, title=None, notes=notes)


def draw_level_means(
    pca: Any, levels: Sequence[str], means: FloatArray, row_counts: IntArray
) -> FigureSpec:
    """Draw the `means` (n_levels, 2) of the scores, with marker areas by `row_counts`."""
    labeled = _select_separated_points(means, np.argsort(-row_counts, stable=True))
    trace = {
        "type": "scatter",
        "mode": "markers+text",
        "x": means[:, 0],
        "y": means[:, 1],
        "text": [escape_text(level, 14) * (index in labeled) for index, level in enumerate(levels)],
        "textposition": "top center",
        "textfont": {"size": 11},
        "cliponaxis": False,
        "hovertext": [escape_text(level) for level in levels],
        "customdata": row_counts,
        "marker": {
            "color": cluster_color(0),
            "opacity": 0.7,
            "size": np.maximum(16 * np.sqrt(row_counts / row_counts.max()), 4).tolist(),
        },
        "hovertemplate": build_hover_template(
            "<b>%{hovertext}</b>", "Rows: %{customdata:,}", "PC1 %{x:.2f}, PC2 %{y:.2f}"
        ),
    }
    notes = [format_subset_note(len(labeled), len(levels), "the largest that fit", "names")]
    return build_figure_spec([trace], _build_plane_axes(pca), height=420, title=None, notes=notes)


def _select_separated_points(points: FloatArray, priority_order: IntArray) -> set[int]:
    """Return the indices of points whose labels do not overlap, taken in `priority_order`."""
    label_size = _LABEL_SIZE * np.ptp(points, axis=0).max()
    selected: list[int] = []
    for index in priority_order.tolist():
        if (np.abs(points[selected] - points[index]) > label_size).any(axis=1).all():
            selected.append(index)
    return set(selected)


def _build_plane_axes(pca: Any, **properties: Any) -> PlotlyDict:
    """Return equally scaled axes for the first two components."""
    x, y = (
        build_titled_axis(title, zeroline=True, **properties)
        for title in format_component_titles(pca)[:2]
    )
    return Panel(0).build_axes(x, y | {"scaleanchor": "x"})
