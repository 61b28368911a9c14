"""A heatmap of a table, with its rows and columns ordered by dendrograms."""

from typing import Any

import numpy as np

from covey.dataset.parameter_validation import check_count
from covey.hierarchy.linkage import linkage
from covey.hierarchy.tree.tree import Tree
from covey.plot.axes import Panel
from covey.plot.colors import SEQUENTIAL_SCALE
from covey.plot.columns import (
    ColumnKeys,
    format_subset_note,
    select_numeric_columns,
    to_checked_floats,
)
from covey.plot.dendrogram_layout import TruncatedDendrogram, to_tree
from covey.plot.heatmap import build_colorbar_layout, build_heatmap, compute_heatmap_height
from covey.plot.labeling import (
    Labeling,
    LabelNames,
    build_labeling,
    format_row_names,
    validate_row_names,
)
from covey.plot.points import sample_stratified
from covey.plot.text import escape_text
from covey.plot.theme import (
    FigureSpec,
    PlotlyDict,
    build_discrete_colorscale,
    build_figure_spec,
    build_hover_template,
)
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.table import to_table

_MAX_TREE_ROWS, _MAX_NAMED_ROWS, _TRUNCATED_LEAF_COUNT = 2000, 60, 40
_COLORBAR_TITLES = {True: "Standard deviations", False: "Value"}
_HIDDEN_AXIS = {"visible": False, "fixedrange": True}


def clustered_heatmap(
    X: Any,
    tree: Any = None,
    *,
    column_tree: Any = None,
    labels: Any = None,
    columns: ColumnKeys = None,
    names: LabelNames = None,
    row_names: Any = None,
    standardize: bool = True,
    max_rows: int = 200,
    max_columns: int = 200,
    title: str | None = None,
) -> FigureSpec:
    """Draw the numeric columns of X with a tree of the rows and a tree of the columns.

    `tree` and `column_tree` default to Ward's linkage of the displayed values. These are z-scores,
    or raw values with `standardize=False`. Above `max_rows`, adjacent rows are averaged.
    """
    table = to_table(X)
    candidates, skipped_note = select_numeric_columns(table, columns, min_columns=1)
    column_limit = (
        len(candidates) if column_tree is not None else check_count("max_columns", max_columns)
    )
    selected = candidates[:column_limit]
    labeling = build_labeling(labels, table.n_rows, names)
    row_names = validate_row_names(row_names, table.n_rows)
    sampled_members, sampling_note = sample_stratified(labeling.members, _MAX_TREE_ROWS)
    sample = np.sort(np.concatenate(sampled_members))

    def get_display_values(index: int) -> FloatArray:
        values = to_checked_floats(selected[index])
        return _compute_z_scores(values) if standardize else values

    if tree is None:
        rows, sampled = (
            sample,
            np.array([get_display_values(index)[sample] for index in range(len(selected))]).T,
        )
        tree = _build_ward_tree(sampled)
    else:
        rows, sampling_note, tree = np.arange(table.n_rows), "", to_tree(tree, table.n_rows)
    ordered_rows = rows[tree.layout.order]
    n_bins = min(len(rows), check_count("max_rows", max_rows))
    row_bins = np.arange(len(rows)) * n_bins // len(rows)
    samples, means = [], []
    for index in range(len(selected)):  # One column at a time, to avoid copying the table.
        values = get_display_values(index)
        samples.append(values[sample])
        means.append(_compute_bin_means(values[ordered_rows], row_bins))
    if column_tree is None:
        column_tree = _build_ward_tree(np.array(samples))
    column_tree = to_tree(column_tree, len(selected), "column_tree")
    matrix = np.array(means)[column_tree.layout.order].T
    column_names = [selected[index].name for index in column_tree.layout.order]

    is_averaged = n_bins < len(rows)
    texts = [f"Mean of {n:,}" for n in np.bincount(row_bins)] if is_averaged else []
    texts = texts or format_row_names(row_names, ordered_rows)
    heatmap_trace, x, y = _build_value_heatmap(matrix, texts, column_names, standardize)
    is_named = not is_averaged and len(rows) <= _MAX_NAMED_ROWS
    plot_height = 60 + compute_heatmap_height(len(rows) if is_named else 27, column_names)
    y_domain, x_domain = (0, 1 - 66 / plot_height), (0.17 if labels is None else 0.21, 1)
    main_panel, left_panel, top_panel = (
        Panel(0, x_domain, y_domain),
        Panel(1, (0, 0.16), y_domain),
        Panel(2, x_domain, (y_domain[1], 1)),
    )

    row_dendrogram = TruncatedDendrogram(tree, _TRUNCATED_LEAF_COUNT if is_averaged else len(rows))
    leaf_positions = (row_dendrogram.starts + row_dendrogram.counts / 2) * n_bins / len(rows) - 0.5
    tree_labeling = Labeling(labeling.categories, labeling.codes[rows])
    column_dendrogram = TruncatedDendrogram(column_tree, len(selected))
    traces = [
        heatmap_trace,
        *(
            line | left_panel.axis_refs
            for line in row_dendrogram.build_line_traces(
                leaf_positions, None if labels is None else tree_labeling
            )
        ),
        *(
            line | top_panel.axis_refs
            for line in column_dendrogram.build_line_traces(
                column_dendrogram.starts, None, is_vertical=True
            )
        ),
    ]
    rows_axis = _HIDDEN_AXIS | {"range": y["range"]}
    layout = (
        main_panel.build_axes(x, y | {"side": "right", "showticklabels": is_named})
        | left_panel.build_axes(
            _HIDDEN_AXIS | {"range": [row_dendrogram.height * 1.03, 0]}, rows_axis
        )
        | top_panel.build_axes(
            _HIDDEN_AXIS | {"range": x["range"]},
            _HIDDEN_AXIS | {"range": [0, column_dendrogram.height * 1.05]},
        )
        | build_colorbar_layout(_COLORBAR_TITLES[standardize])
    )
    if labels is not None:
        label_panel = Panel(3, (0.165, 0.2), y_domain)
        traces.append(
            _build_label_heatmap(
                Labeling(labeling.categories, labeling.codes[ordered_rows]), row_bins
            )
            | label_panel.axis_refs
        )
        traces += labeling.build_legend_traces()
        layout |= label_panel.build_axes(_HIDDEN_AXIS, rows_axis)
    notes = [
        skipped_note,
        format_subset_note(len(selected), len(candidates), "the first"),
        sampling_note,
        f"{len(rows):,} rows are averaged into {n_bins:,} strips." * is_averaged,
    ]
    return build_figure_spec(traces, layout, height=plot_height, title=title, notes=notes)


def _compute_z_scores(values: FloatArray) -> FloatArray:
    """Standardize `values`, ignoring NaN, which stays. Constant values become 0."""
    present = values[~np.isnan(values)]
    if not len(present) or not np.ptp(present):
        return values * 0
    return (values - present.mean()) / present.std()


def _build_ward_tree(values: FloatArray) -> Tree:
    """Return Ward's tree of the rows, mean-imputed because every pair needs a distance."""
    if len(values) == 1:
        return Tree(np.empty((0, 4)))
    is_missing = np.isnan(values)
    means = np.nansum(values, axis=0) / np.maximum(1, (~is_missing).sum(axis=0))
    imputed = np.where(is_missing, means, values)
    if imputed.shape[0] == imputed.shape[1]:  # It could be mistaken for a distance matrix.
        imputed = np.pad(imputed, ((0, 0), (0, 1)))
    return Tree(linkage(imputed, "ward"))


@np.errstate(invalid="ignore")
def _compute_bin_means(values: FloatArray, row_bins: IntArray) -> FloatArray:
    """Return the mean of `values` in each bin, ignoring NaN. `row_bins` must be sorted."""
    starts = np.searchsorted(row_bins, np.arange(row_bins[-1] + 1))
    is_present = ~np.isnan(values)
    sums = np.add.reduceat(np.where(is_present, values, 0), starts)
    return sums / np.add.reduceat(is_present, starts, dtype=np.intp)


def _build_value_heatmap(
    matrix: FloatArray, row_names: list[str], column_names: list[str], standardize: bool
) -> tuple[PlotlyDict, PlotlyDict, PlotlyDict]:
    """Return the trace and its x and y axes. Raw values of one sign get a sequential scale."""
    colorbar_title = _COLORBAR_TITLES[standardize]
    present = matrix[~np.isnan(matrix)] if not np.isnan(matrix).all() else np.zeros(1)
    limit = min(np.abs(present).max(), 3 if standardize else np.inf) or 1
    trace, x, y = build_heatmap(matrix, row_names, column_names, limit=float(limit))
    trace["hovertemplate"] = build_hover_template(
        "%{y}", "%{x}", f"<b>{colorbar_title}: %{{z:.4~g}}</b>"
    )
    if not standardize and (present.min() >= 0 or present.max() <= 0):
        trace |= {"zmin": present.min(), "zmax": present.max(), "colorscale": SEQUENTIAL_SCALE}
    return trace, x, y


def _build_label_heatmap(labeling: Labeling, row_bins: IntArray) -> PlotlyDict:
    """Return a one-column heatmap, colored by the most frequent label in each row bin."""
    counts = np.bincount(
        row_bins * len(labeling) + labeling.codes, None, (row_bins[-1] + 1) * len(labeling)
    )
    codes = counts.reshape(-1, len(labeling)).argmax(axis=1)
    return {
        "type": "heatmap",
        "z": codes[:, None],
        "text": [[escape_text(labeling.categories[code].name, 44)] for code in codes],
        "zmin": -0.5,
        "zmax": len(labeling) - 0.5,
        "colorscale": build_discrete_colorscale(
            [category.color for category in labeling.categories]
        ),
        "showscale": False,
        "hovertemplate": build_hover_template("%{text}"),
    }
