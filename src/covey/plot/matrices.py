"""Correlation, covariance and confusion matrices as heatmaps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covey.dataset.parameter_validation import check_count
from covey.plot.axes import Panel, build_titled_axis
from covey.plot.colors import SEQUENTIAL_SCALE
from covey.plot.columns import (
    ColumnKeys,
    format_omitted_note,
    format_subset_note,
    is_too_large,
    select_numeric_columns,
    to_checked_floats,
)
from covey.plot.heatmap import (
    add_cell_text,
    build_colorbar_layout,
    build_heatmap,
    compute_heatmap_height,
)
from covey.plot.labeling import LabelNames, build_labeling, compute_crosstab
from covey.plot.text import format_compact_number, get_size_label
from covey.plot.theme import (
    FigureSpec,
    build_figure_spec,
    build_hover_template,
    downcast_coordinates,
)
from covey.runtime.arrays import FloatArray
from covey.table.array_validation import validate_weights
from covey.table.column import ColumnValues
from covey.table.table import to_table

_BLOCK_ELEMENTS = 1 << 18
_ORIGIN_SAMPLE_SIZE = 255
_MAX_CLASSES = 120


def correlations(
    table: Any,
    *,
    columns: ColumnKeys = None,
    sample_weight: Any = None,
    max_columns: int = 20,
    title: str | None = None,
) -> FigureSpec:
    """Show Pearson's correlation of each pair of numeric columns, over the rows that have both.

    Above `max_columns`, the columns with the strongest correlation to another are shown.
    """
    return _build_pairwise_figure(
        table, columns, sample_weight, max_columns, title, is_correlation=True
    )


def covariances(
    table: Any,
    *,
    columns: ColumnKeys = None,
    sample_weight: Any = None,
    max_columns: int = 20,
    title: str | None = None,
) -> FigureSpec:
    """Show the covariance of each pair of numeric columns, over the rows that have both."""
    return _build_pairwise_figure(
        table, columns, sample_weight, max_columns, title, is_correlation=False
    )


def _build_pairwise_figure(
    table: Any,
    columns: ColumnKeys,
    weights: Any,
    max_columns: int,
    title: str | None,
    *,
    is_correlation: bool,
) -> FigureSpec:
    """Build the correlation or covariance heatmap of at most `max_columns` columns."""
    table = to_table(table)
    candidates, skipped_note = select_numeric_columns(table, columns, min_columns=2)
    max_columns = check_count("max_columns", max_columns, 2)
    covariance, correlation = _compute_pairwise_moments(
        candidates, validate_weights(weights, table.n_rows)
    )
    values = correlation if is_correlation else covariance
    usable = np.flatnonzero(~np.isnan(values.diagonal()))
    strengths = np.nan_to_num(np.abs(values[usable]))
    if is_correlation:
        strengths[np.arange(len(usable)), usable] = 0
    selected = np.sort(usable[np.argsort(-strengths.max(axis=1), kind="stable")[:max_columns]])
    if not len(selected):
        raise ValueError("Every numeric column is constant or empty, so there is nothing to draw.")
    values, names = (
        values[np.ix_(selected, selected)],
        [candidates[index].name for index in selected],
    )

    colorbar_title, number_format = (
        ("Correlation", ".2f") if is_correlation else ("Covariance", ".3~g")
    )
    limit = 1.0 if is_correlation else float(np.nanmax(np.abs(values))) or 1.0
    trace, x, y = build_heatmap(values, names, names, limit=limit)
    trace["hovertemplate"] = build_hover_template(
        "%{y}", "%{x}", f"<b>{colorbar_title}: %{{z:{number_format}}}</b>"
    )
    if not is_correlation:
        trace["text"] = _format_cell_texts(values)
    notes = [
        skipped_note,
        format_omitted_note(len(candidates) - len(usable), "constant or empty"),
        format_subset_note(len(selected), len(usable), "the most related"),
    ]
    return build_figure_spec(
        [add_cell_text(trace, "%{z:.2f}" if is_correlation else "%{text}")],
        Panel(0).build_axes(x, y) | build_colorbar_layout(colorbar_title),
        height=compute_heatmap_height(len(names), names),
        title=title,
        notes=notes,
    )


def _format_cell_texts(values: FloatArray) -> list[list[str]]:
    """Format each element of the matrix `values` as a compact number, and NaN as ""."""
    return [
        ["" if value != value else format_compact_number(value) for value in row]
        for row in values.tolist()
    ]


@np.errstate(divide="ignore", invalid="ignore")
def _compute_pairwise_moments(
    columns: Sequence[ColumnValues], weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return the covariance and correlation matrices, over pairwise-complete rows."""
    n_rows, n_columns = len(columns[0].numbers), len(columns)
    # Entry (i, j) of `sums` and `squares` is column i's, over the rows that also have column j.
    pair_weights, sums, squares, products = np.zeros((4, n_columns, n_columns))
    origins = np.full(n_columns, np.nan)
    block_rows = max(256, _BLOCK_ELEMENTS // n_columns)
    for start in range(0, n_rows, block_rows):
        block = np.array(
            [column.numbers[start : start + block_rows] for column in columns], np.float64
        )
        block_weights = (
            np.ones(block.shape[1]) if weights is None else weights[start : start + block_rows]
        )
        if is_too_large(block):
            for column in columns:
                to_checked_floats(column)  # Raises an error that names the column.
        is_complete = not np.isnan(block).any()
        # Shifting by a sample median avoids cancellation, and makes a constant column exactly zero.
        for index in np.flatnonzero(np.isnan(origins)):
            valid_values = block[index, ~np.isnan(block[index]) & (block_weights > 0)]
            valid_values = np.sort(valid_values[:: 1 + len(valid_values) // _ORIGIN_SAMPLE_SIZE])
            origins[index] = valid_values[len(valid_values) // 2] if len(valid_values) else np.nan
        block -= np.nan_to_num(origins)[:, None]
        if is_complete:
            weighted = block if weights is None else block * block_weights
            block_products = weighted @ block.T
            pair_weights += block_weights.sum()
            sums += weighted.sum(axis=1)[:, None]
            squares += block_products.diagonal()[:, None]
        else:
            is_present = ~np.isnan(block)
            block[~is_present] = 0
            present_weights = is_present * block_weights
            block_products = (block * block_weights) @ block.T
            pair_weights += is_present @ present_weights.T
            sums += block @ present_weights.T
            squares += np.square(block) @ present_weights.T
        products += block_products
    products -= sums * sums.T / pair_weights
    deviation_norms = squares - sums**2 / pair_weights
    deviation_norms = np.sqrt(np.where(deviation_norms > 1e-12 * squares, deviation_norms, np.nan))
    covariance = np.where(pair_weights > 1, products / (pair_weights - 1), np.nan)
    return covariance, np.clip(products / deviation_norms / deviation_norms.T, -1, 1)


def confusion(
    actual: Any,
    predicted: Any,
    *,
    names: LabelNames = None,
    actual_names: LabelNames = None,
    sample_weight: Any = None,
    axis_names: tuple[str, str] = ("Actual", "Predicted"),
    title: str | None = None,
) -> FigureSpec:
    """Count the rows of each actual class under each predicted class or cluster.

    Color shows the fraction of the actual class. `names` applies to the predicted labels.
    """
    actual_labeling = build_labeling(actual, None, actual_names, parameter_name="actual", prefix="")
    predicted_labeling = build_labeling(
        predicted, len(actual_labeling.codes), names, parameter_name="predicted", prefix=""
    )
    if max(len(actual_labeling), len(predicted_labeling)) > _MAX_CLASSES:
        raise ValueError(
            f"There are {len(actual_labeling)} actual and {len(predicted_labeling)} predicted "
            f"labels, but a confusion matrix can show {_MAX_CLASSES} of each. Merge the rare ones."
        )
    counts = compute_crosstab(
        actual_labeling,
        predicted_labeling,
        validate_weights(sample_weight, len(actual_labeling.codes)),
    )
    rows, columns = (
        [category.name for category in labeling.categories]
        for labeling in (actual_labeling, predicted_labeling)
    )
    if set(columns) < set(rows) and len(set(columns)) == len(columns):
        # A class that is never predicted keeps its column, so that the diagonal stays aligned.
        square = np.zeros((len(rows), len(rows)))
        square[:, [rows.index(name) for name in columns]] = counts
        counts, columns = square, rows
    row_totals = counts.sum(axis=1, keepdims=True)
    fractions = counts / np.where(row_totals > 0, row_totals, 1)
    trace, x, y = build_heatmap(fractions, rows, columns, limit=1)
    y_title, x_title = (build_titled_axis(name) for name in axis_names)
    trace |= {
        "zmin": 0,
        "colorscale": SEQUENTIAL_SCALE,
        "colorbar": trace["colorbar"] | {"tickformat": ".0%", "dtick": 0.5},
        "customdata": downcast_coordinates(counts),
        "text": _format_cell_texts(counts),
        "hovertemplate": build_hover_template(
            y_title["title"]["text"] + ": %{y}",
            x_title["title"]["text"] + ": %{x}",
            f"<b>{get_size_label(sample_weight)}: " + "%{customdata:,.7~r} (%{z:.0%})</b>",
        ),
    }
    return build_figure_spec(
        [add_cell_text(trace, "%{text}")],
        Panel(0).build_axes(x | x_title, y | y_title) | build_colorbar_layout("Share of the row"),
        height=compute_heatmap_height(len(rows), columns) + 30,
        title=title,
    )
