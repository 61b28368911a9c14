"""Histograms of each column, and a bar chart of missing values."""

from typing import Any

import numpy as np
import polars as pl

from covey._text import format_percent
from covey.dataset.parameter_validation import check_count
from covey.plot.axes import (
    MAX_HEADING_LENGTH,
    add_ticks,
    build_category_axis,
    build_panel_grid,
    build_titled_axis,
)
from covey.plot.bins import HistogramBins, bin_column
from covey.plot.colors import NEUTRAL_COLOR
from covey.plot.columns import ColumnKeys, format_subset_note, select_columns
from covey.plot.labeling import Labeling, LabelNames, build_labeling
from covey.plot.text import escape_text, get_size_label, strip_common_prefix
from covey.plot.theme import (
    SMALL_FONT,
    FigureSpec,
    PlotlyDict,
    build_figure_spec,
    build_hover_template,
    downcast_coordinates,
)
from covey.runtime.arrays import FloatArray
from covey.table.array_validation import validate_weights
from covey.table.column import ColumnValues
from covey.table.questions import move_option_first
from covey.table.table import to_table

_MAX_TRACES = 500


def histograms(
    table: Any,
    labels: Any = None,
    *,
    columns: ColumnKeys = None,
    names: LabelNames = None,
    sample_weight: Any = None,
    overlay: bool = False,
    per_row: int = 2,
    max_columns: int = 24,
    title: str | None = None,
) -> FigureSpec:
    """Draw a histogram of each column, stacked by label, or overlaid if `overlay` is True.

    Every row is counted. An extreme tail is collected in one bin, and a strongly skewed positive
    column gets a log scale.
    """
    table = to_table(table)
    labeling = build_labeling(labels, table.n_rows, names)
    weights = validate_weights(sample_weight, table.n_rows)
    candidates = select_columns(table, columns)
    selected = candidates[
        : min(check_count("max_columns", max_columns), _MAX_TRACES // len(labeling) or 1)
    ]
    per_row = check_count("per_row", per_row)
    panels, height = build_panel_grid(
        len(selected),
        per_row,
        height=96,
        vertical_spacing=66,
        horizontal_spacing=0.24 / per_row,
        top_margin=28,
    )
    traces: list[PlotlyDict] = []
    layout: PlotlyDict = {
        "barmode": "overlay" if overlay else "stack",
        "bargap": 0.08,
        "annotations": [],
    }
    column_names = [move_option_first(column.name) for column in selected]
    headings = strip_common_prefix(column_names, MAX_HEADING_LENGTH)
    for panel, column, heading in zip(panels, selected, headings, strict=True):
        bins = bin_column(column)
        counts = _count_by_bin(bins, labeling, weights)
        bar_lengths = (counts.max(axis=0) if overlay else counts.sum(axis=0))[:-1]
        is_vertical = bins.ticks is not None
        bin_axis, count_axis = "xy" if is_vertical else "yx"
        x, y = (
            _build_range_axes(bins, bar_lengths)
            if is_vertical
            else _build_level_axes(bins, bar_lengths)
        )
        bin_categories = (x if is_vertical else y)["categoryarray"]
        for code, category in enumerate(labeling.categories):
            bars = {
                "type": "bar",
                "orientation": "v" if is_vertical else "h",
                f"{bin_axis}0": bin_categories[0],
                count_axis: downcast_coordinates(counts[code, :-1]),
                "marker": {"color": category.color, "opacity": 0.55 if overlay else 1},
                "hovertemplate": build_hover_template(
                    f"<b>%{{{bin_axis}}}</b>",
                    escape_text(category.name, 60),
                    f"{get_size_label(weights)}: %{{{count_axis}:,.7~r}}",
                ),
            }
            traces.append(
                bars
                | panel.axis_refs
                | labeling.build_legend_entry(code, show_in_legend=panel.index == 0)
            )
        if not is_vertical:
            traces.append(_build_level_labels(bins, bar_lengths, bin_categories) | panel.axis_refs)
        layout |= panel.build_axes(x, y)
        layout["annotations"].append(
            panel.build_heading(heading, _format_subtitle(bins, counts), column.name)
        )
    notes = [format_subset_note(len(selected), len(candidates), "the first")]
    layout["margin"] = {"l": 34, "r": 20, "b": 26}
    return build_figure_spec(traces, layout, height=height + 36, title=title, notes=notes)


def _count_by_bin(
    bins: HistogramBins, labeling: Labeling, weights: FloatArray | None
) -> FloatArray:
    """Return (n_categories, n_bins + 1) counts, with missing values in the last column."""
    width = len(bins.names) + 1
    counts = np.bincount(labeling.codes * width + bins.codes, weights, len(labeling) * width)
    return counts.reshape(-1, width).astype(float)


def _build_range_axes(
    bins: HistogramBins, bar_lengths: FloatArray
) -> tuple[PlotlyDict, PlotlyDict]:
    """Return the x (bins) and y (counts) axes of a histogram with vertical bars."""
    ticks = {position: escape_text(text, 14) for position, text in (bins.ticks or {}).items()}
    bin_axis = add_ticks(build_category_axis(bins.names), ticks)
    line_style = {"showline": True, "ticks": "outside", "tickangle": 0, "automargin": False}
    return bin_axis | line_style | {"tickfont": {"size": 10}}, _build_count_axis(bar_lengths)


def _build_level_axes(
    bins: HistogramBins, bar_lengths: FloatArray
) -> tuple[PlotlyDict, PlotlyDict]:
    """Return axes for horizontal bars, which span half the width so that names fit beside them."""
    bin_axis = build_category_axis(bins.names or [""], is_reversed=True)
    bin_axis |= {
        "showticklabels": False,
        "showline": True,
        "range": [max(2, len(bar_lengths)) - 0.5, -0.5],
    }
    return _build_count_axis(bar_lengths) | {
        "range": [0, 2 * bar_lengths.max(initial=0) or 1]
    }, bin_axis


def _build_count_axis(bar_lengths: FloatArray) -> PlotlyDict:
    """Return a fixed axis from zero for counts, with unit ticks if all bars are below 4."""
    axis = {"nticks": 4, "tickformat": "~s", "tickfont": {"size": 10}, "tickangle": 0}
    integer_ticks = (
        {"dtick": 1} if bar_lengths.max(initial=0) < 4 else {}
    )  # "~s" would format 0.5 as 500m
    return axis | integer_ticks | {"fixedrange": True, "rangemode": "tozero"}


def _build_level_labels(
    bins: HistogramBins, bar_lengths: FloatArray, bin_categories: list[str]
) -> PlotlyDict:
    """Return a text trace with each level's name at the end of its bar."""
    max_lengths = 25 - 11 * bar_lengths / (bar_lengths.max(initial=0) or 1)
    return {
        "type": "scatter",
        "mode": "text",
        "x": bar_lengths,
        "y": bin_categories[: len(bar_lengths)],
        "text": [
            f" {escape_text(name, int(max_length))}"
            for name, max_length in zip(bins.names, max_lengths, strict=True)
        ],
        "textposition": "middle right",
        "textfont": {"size": 10.5},
        "cliponaxis": False,
        "hovertemplate": build_hover_template("<b>%{y}</b>"),
    }


def _format_subtitle(bins: HistogramBins, counts: FloatArray) -> str:
    """Return "log scale" and the percentage of missing values, each only if it applies."""
    missing_fraction = counts[:, -1].sum() / counts.sum()
    return ", ".join(
        ["log scale"] * bins.is_log
        + [f"{format_percent(missing_fraction)} missing"] * bool(missing_fraction)
    )


def missing_cells(table: Any, *, max_columns: int = 30, title: str | None = None) -> FigureSpec:
    """Show the fraction of missing values in each incomplete column, in descending order."""
    table = to_table(table)
    counts = {name: _count_missing(column) for name, column in table.column_values.items()}
    incomplete = sorted(filter(counts.get, counts), key=lambda name: -counts[name])
    selected = incomplete[: check_count("max_columns", max_columns)]
    if not selected:
        hidden_axes = {"xaxis": {"visible": False}, "yaxis": {"visible": False}}
        return build_figure_spec(
            [], hidden_axes, height=30, title=title, notes=["No cell is missing."]
        )
    axis = build_category_axis(selected, max_ticks=len(selected), is_reversed=True)
    fractions = [counts[name] / table.n_rows for name in selected]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": fractions,
        "y": axis["categoryarray"],
        "text": [format_percent(fraction) for fraction in fractions],
        "textposition": "auto",
        "textangle": 0,
        "outsidetextfont": SMALL_FONT,
        "customdata": [counts[name] for name in selected],
        "marker": {"color": NEUTRAL_COLOR},
        "hovertemplate": build_hover_template(
            "<b>%{y}</b>", f"%{{customdata:,}} of {table.n_rows:,} missing"
        ),
    }
    # The axis extends to 100%, so that small fractions are not exaggerated.
    layout = {
        "xaxis": build_titled_axis(
            "Missing cells", range=[0, 1], tickformat=".0%", fixedrange=True, nticks=6
        ),
        "yaxis": axis,
        "margin": {"r": 20, "b": 44},
    }
    notes = [
        format_subset_note(len(selected), len(incomplete), "the emptiest", "columns with gaps"),
        f"Complete columns: {len(counts) - len(incomplete):,} of {len(counts):,}.",
    ]
    return build_figure_spec(
        [bars], layout, height=64 + 24 * len(selected), title=title, notes=notes
    )


def _count_missing(column: ColumnValues) -> int:
    """Count the NaN values of a numeric `column`, or else its nulls and blank strings."""
    if column.is_number:
        return int(np.isnan(column.numbers).sum())
    if isinstance(column.values, np.ndarray):
        return 0
    is_text = column.values.dtype == pl.String
    n_blank = (column.values.str.strip_chars() == "").sum() if is_text else 0
    return column.values.null_count() + int(n_blank)
