"""The silhouette plot."""

from typing import Any

import numpy as np

from covey._text import format_percent
from covey.analysis.weighting import format_size
from covey.plot.axes import MAX_TICK_LENGTH, Panel, build_labeled_line, build_titled_axis
from covey.plot.columns import format_omitted_note
from covey.plot.labeling import LabelNames, build_labeling
from covey.plot.text import escape_text, wrap_text
from covey.plot.theme import FigureSpec, build_figure_spec, downcast_coordinates
from covey.runtime.arrays import FloatArray
from covey.table.array_validation import validate_weights

_MAX_TOTAL_STEPS = 8000  # over all clusters
_MIN_BAND_HEIGHT, _BAND_SPACING = 12, 4  # pixels


def silhouettes(
    widths: Any,
    labels: Any,
    *,
    names: LabelNames = None,
    sample_weight: Any = None,
    title: str | None = None,
) -> FigureSpec:
    """Draw the `widths` from `covey.silhouette_samples`, in descending order in each cluster."""
    widths = np.asarray(widths, np.float64)
    if widths.ndim != 1 or (np.abs(widths) > 1 + 1e-9).any():
        raise ValueError(
            "widths must have one number from -1 to 1 per row, as "
            "covey.silhouette_samples(X, labels) returns."
        )
    labeling = build_labeling(labels, len(widths), names)
    weights = validate_weights(sample_weight, len(widths))
    is_weighted = weights is not None
    weights = np.ones(len(widths)) if weights is None else weights
    is_valid = ~np.isnan(widths) & (weights > 0)
    members = [
        (category, rows[is_valid[rows]])
        for category, rows in zip(labeling.categories, labeling.members, strict=True)
        if category.is_assigned and is_valid[rows].any()
    ]
    if not members:
        raise ValueError("No row has both a width and a cluster, so there is nothing to draw.")
    valid_rows = np.concatenate([rows for _, rows in members])
    total, max_steps = weights[valid_rows].sum(), _MAX_TOTAL_STEPS // len(members)

    traces, ticks, top, is_stretched = [], [], 0.0, False
    for category, rows in members:
        cluster_values, size = widths[rows], weights[rows].sum()
        proportional_height = 300 * size / total
        band_height, is_stretched = (
            max(proportional_height, _MIN_BAND_HEIGHT),
            is_stretched or proportional_height < _MIN_BAND_HEIGHT,
        )
        x, depths = _compute_outline(cluster_values, weights[rows], max_steps)
        traces.append(
            {
                "type": "scatter",
                "name": escape_text(category.name),
                "mode": "lines",
                "x": downcast_coordinates(x),
                "y": downcast_coordinates(top + band_height * depths),
                "fill": "toself",
                "fillcolor": category.color,
                "line": {"width": 0, "color": category.color},
                "hoveron": "fills",
                "hoverinfo": "text",
                "text": f"<b>{escape_text(category.name)}</b><br>{format_size(size, is_weighted)}"
                f"<br>Mean width: {weights[rows] @ cluster_values / size:.2f}"
                f"<br>Below zero: {format_percent(weights[rows] @ (cluster_values < 0) / size)}",
            }
        )
        ticks.append(
            (
                top + band_height / 2,
                wrap_text(category.name, MAX_TICK_LENGTH, 2 if band_height > 22 else 1),
            )
        )
        top += band_height + _BAND_SPACING

    mean = float(weights[valid_rows] @ widths[valid_rows] / total)
    plot_height = top + 75
    x_min = min(0.0, widths[valid_rows].min() - 0.03)
    layout = Panel(0, y_domain=(0, 1 - 14 / plot_height)).build_axes(
        build_titled_axis(
            "Silhouette width", range=[x_min, 1], zeroline=True, nticks=7, tickangle=0
        ),
        {
            "tickvals": [position for position, _ in ticks],
            "ticktext": [text for _, text in ticks],
            "range": [top, -_BAND_SPACING],
            "showgrid": False,
            "ticklabelstandoff": 4,
        },
    ) | build_labeled_line(mean, f"mean {mean:.2f}")
    notes = [
        format_omitted_note(len(widths) - len(valid_rows), "no cluster, width or weight", "row"),
        f"Large clusters are drawn at {max_steps:,} even ranks."
        * any(len(rows) > max_steps for _, rows in members),
        "Small clusters are drawn thicker than their share." * bool(is_stretched),
    ]
    return build_figure_spec(traces, layout, height=plot_height, title=title, notes=notes)


def _compute_outline(
    silhouette_values: FloatArray, weights: FloatArray, max_steps: int
) -> tuple[FloatArray, FloatArray]:
    """Return the vertices of a step polygon: silhouette values, and depths from 0 to 1."""
    order = np.argsort(-silhouette_values)
    cumulative_fractions = np.cumsum(weights[order]) / weights.sum()
    if len(order) > max_steps:
        ranks = np.searchsorted(
            cumulative_fractions, np.linspace(0, cumulative_fractions[-1], max_steps)
        )
        order, cumulative_fractions = order[ranks], np.arange(1, max_steps + 1) / max_steps
    return np.pad(silhouette_values[order].repeat(2), 1), np.append(0, cumulative_fractions).repeat(
        2
    )
