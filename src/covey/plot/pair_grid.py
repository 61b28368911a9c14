"""A scatter plot matrix."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from covey.dataset.parameter_validation import check_count
from covey.plot.axes import Panel
from covey.plot.colors import PANEL_COLOR, WHITE
from covey.plot.columns import (
    ColumnKeys,
    format_subset_note,
    select_numeric_columns,
    stack_columns,
    to_checked_floats,
)
from covey.plot.labeling import Labeling, LabelNames, build_labeling
from covey.plot.points import (
    compute_trimmed_axis_range,
    format_out_of_range_note,
    sample_stratified,
    select_marker_style,
    sort_codes_by_size,
)
from covey.plot.text import escape_text, wrap_text
from covey.plot.theme import (
    FigureSpec,
    PlotlyDict,
    build_discrete_colorscale,
    build_figure_spec,
    build_hover_template,
    downcast_coordinates,
)
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.table import to_table

_MAX_TOTAL_POINTS, _MAX_TRACES = 15_000, 300


def pairs(
    table: Any,
    labels: Any = None,
    *,
    columns: ColumnKeys = None,
    names: LabelNames = None,
    max_columns: int = 5,
    max_points: int = 1500,
    title: str | None = None,
) -> FigureSpec:
    """Draw every pair of numeric columns, or of the `max_columns` that best separate `labels`."""
    table = to_table(table)
    candidates, skipped_note = select_numeric_columns(table, columns, min_columns=2)
    labeling = build_labeling(labels, table.n_rows, names)
    column_limit = (
        check_count("max_columns", max_columns, 2) if columns is None else len(candidates)
    )
    n_shown = min(len(candidates), column_limit)
    column_pairs = list(combinations(range(n_shown), 2))
    points_per_panel = min(
        check_count("max_points", max_points), max(1, _MAX_TOTAL_POINTS // len(column_pairs))
    )
    sampled_members, sampling_note = sample_stratified(labeling.members, points_per_panel)
    separations = np.array(
        [_compute_eta_squared(to_checked_floats(column), sampled_members) for column in candidates]
    )
    selected = [
        candidates[index] for index in np.sort(np.argsort(-separations, stable=True)[:n_shown])
    ]
    values, titles = stack_columns(selected).T, [column.name for column in selected]
    ranges = [compute_trimmed_axis_range(column, sampled_members) for column in values]

    # Panel i provides the x axis of column i, and the y axis of column i + 1.
    grid_size = n_shown - 1
    panels = [
        Panel(
            i,
            (i / grid_size, (i + 0.92) / grid_size),
            ((grid_size - i - 1) / grid_size, (grid_size - i - 0.08) / grid_size),
        )
        for i in range(grid_size)
    ]
    axes = [
        _build_axis(name, limits, grid_size) for name, limits in zip(titles, ranges, strict=True)
    ]
    layout: PlotlyDict = {"plot_bgcolor": PANEL_COLOR}
    for panel, x, y in zip(panels, axes, axes[1:], strict=False):
        layout |= panel.build_axes(
            x | {"anchor": panels[-1].axis_refs["yaxis"]}, y | {"anchor": "x"}
        )
    is_merged = len(column_pairs) * len(labeling) > _MAX_TRACES
    traces = labeling.build_legend_traces()
    for x_column, y_column in column_pairs:
        panel_refs = {
            "xaxis": panels[x_column].axis_refs["xaxis"],
            "yaxis": panels[y_column - 1].axis_refs["yaxis"],
            "hovertemplate": build_hover_template(
                escape_text(titles[x_column], 40) + ": %{x}",
                escape_text(titles[y_column], 40) + ": %{y}",
            ),
        }
        traces += [
            point_trace | panel_refs
            for point_trace in _build_point_traces(
                values[x_column], values[y_column], labeling, sampled_members, is_merged
            )
        ]
    notes = [
        skipped_note,
        format_subset_note(
            n_shown, len(candidates), "the most telling" if len(labeling) > 1 else "the first"
        ),
        sampling_note,
        "Each panel leaves out the rows that lack its cells." * bool(np.isnan(values).any()),
        format_out_of_range_note(values, ranges),
    ]
    return build_figure_spec(
        traces, layout, height=max(380, 70 + 110 * grid_size), title=title, notes=notes
    )


def _build_axis(name: str, limits: list[float] | None, grid_size: int) -> PlotlyDict:
    """Return an axis titled `name`, wrapped to suit `grid_size`, with any `limits` as its range."""
    return {
        "title": {"text": wrap_text(name, max(9, 44 // grid_size), 3), "font": {"size": 11}},
        "nticks": 4,
        "gridcolor": WHITE,
        "tickangle": 0,
        "tickfont": {"size": 10},
    } | ({} if limits is None else {"range": limits})


def _build_point_traces(
    x: FloatArray,
    y: FloatArray,
    labeling: Labeling,
    sampled_members: Sequence[IntArray],
    is_merged: bool,
) -> list[PlotlyDict]:
    """Return a trace per category or, if `is_merged`, one trace that ignores the legend."""
    style = select_marker_style(4 * sum(map(len, sampled_members)))

    def build_trace(rows: IntArray, colors: PlotlyDict) -> PlotlyDict:
        coordinates = {"x": downcast_coordinates(x[rows]), "y": downcast_coordinates(y[rows])}
        return {"type": "scatter", "mode": "markers", "marker": style | colors} | coordinates

    order = sort_codes_by_size(sampled_members)
    if not is_merged:
        return [
            build_trace(sampled_members[code], {"color": labeling.categories[code].color})
            | labeling.build_legend_entry(code, show_in_legend=False)
            for code in order
        ]
    rows = np.concatenate([sampled_members[code] for code in order])
    scale = build_discrete_colorscale([category.color for category in labeling.categories])
    color_limits = {"cmin": -0.5, "cmax": len(labeling) - 0.5}
    return [build_trace(rows, {"color": labeling.codes[rows], "colorscale": scale} | color_limits)]


def _compute_eta_squared(values: FloatArray, members: Sequence[IntArray]) -> float:
    """Return the fraction of the variance that is between categories, or -1 for a constant."""
    samples = [sample[~np.isnan(sample)] for sample in (values[rows] for rows in members)]
    pooled = np.concatenate(samples)
    if not (len(pooled) and pooled.var() > 0 and np.ptp(pooled)):
        return -1.0
    between_scatter = sum(
        len(sample) * (sample.mean() - pooled.mean()) ** 2 for sample in samples if len(sample)
    )
    return float(between_scatter / (len(pooled) * pooled.var()))
