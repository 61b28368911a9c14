"""The dendrogram."""

from typing import Any

import numpy as np

from covey._text import format_count, format_number
from covey.dataset.parameter_validation import check_count
from covey.hierarchy.tree.tree import Tree
from covey.plot.axes import Panel, build_category_axis, build_labeled_line, build_titled_axis
from covey.plot.dendrogram_layout import TruncatedDendrogram, to_tree
from covey.plot.labeling import (
    MAX_CATEGORIES,
    Labeling,
    LabelNames,
    build_labeling,
    format_row_names,
    validate_row_names,
)
from covey.plot.text import escape_text, get_size_label
from covey.plot.theme import (
    FigureSpec,
    PlotlyDict,
    build_figure_spec,
    build_hover_template,
    downcast_coordinates,
)

_TRUNCATED_LEAF_COUNT, _MAX_UNTRUNCATED_ROWS = 30, 80


def dendrogram(
    tree: Any,
    *,
    n_clusters: int | None = None,
    height: float | None = None,
    labels: Any = None,
    names: LabelNames = None,
    row_names: Any = None,
    max_leaves: int | None = None,
    leaf_word: str = "row",
    title: str | None = None,
) -> FigureSpec:
    """Draw a Tree, a linkage matrix or a fitted estimator's tree, with its root on the left.

    `n_clusters` or `height` draws the cut and colors its clusters. `labels` colors by any other
    labeling instead. A tree of more than 80 rows, or than `max_leaves`, is truncated to its top
    branches, with a bar for the rows in each, or for their weight if the tree has weights.
    `leaf_word` is the noun for a leaf, such as "gene".
    """
    has_cut = n_clusters is not None or height is not None
    if labels is None and not has_cut and hasattr(tree, "tree_"):
        labels = getattr(tree, "labels_", None)
    tree = to_tree(tree)
    row_names = validate_row_names(row_names, tree.n_rows)
    cut_labels = tree.cut(n_clusters, height=height) if has_cut else None
    labels = cut_labels if labels is None else labels
    labeling = build_labeling(labels, tree.n_rows, names)
    if max_leaves is None:
        n_categories = min(
            MAX_CATEGORIES,
            max(len(labeling), 0 if cut_labels is None else int(cut_labels.max()) + 1),
        )
        max_leaves = (
            tree.n_rows
            if tree.n_rows <= _MAX_UNTRUNCATED_ROWS
            else max(_TRUNCATED_LEAF_COUNT, n_categories)
        )
    truncated_tree = TruncatedDendrogram(tree, check_count("max_leaves", max_leaves))
    n_leaves = len(truncated_tree.leaves)

    first_row_names = format_row_names(row_names, tree.layout.order[truncated_tree.starts])
    texts = [
        _format_leaf_name(
            first_row_name, count, leaf_word, is_truncated=truncated_tree.is_truncated
        )
        for first_row_name, count in zip(
            first_row_names, truncated_tree.counts.tolist(), strict=True
        )
    ]
    leaf_axis: PlotlyDict = build_category_axis(texts, max_ticks=n_leaves, is_reversed=True) | {
        "side": "right"
    }
    plot_height = 70 + n_leaves * (20 if n_leaves <= 15 else 15 if n_leaves <= 40 else 13)
    y_domain = 0, 1 - 14 / plot_height
    branch_panel = Panel(0, (0, 0.78 if truncated_tree.is_truncated else 0.975), y_domain)
    leaf_panel = Panel(1, (0.79 if truncated_tree.is_truncated else 0.98, 1), y_domain)
    layout = branch_panel.build_axes(
        build_titled_axis("Height", range=[truncated_tree.height * 1.02, 0], nticks=7, tickangle=0),
        {"visible": False, "range": leaf_axis["range"], "fixedrange": True},
    ) | leaf_panel.build_axes({"visible": False, "fixedrange": True}, leaf_axis)
    layout |= {"barmode": "stack", "bargap": 0.25}
    traces = truncated_tree.build_line_traces(
        np.arange(n_leaves, dtype=float), None if labels is None else labeling
    )
    traces += [
        bars | leaf_panel.axis_refs
        for bars in _build_leaf_bars(truncated_tree, labeling, leaf_axis["categoryarray"])
    ]

    notes = []
    if truncated_tree.is_truncated:
        notes.append(
            f"Folded to the top {n_leaves:,} branches of {format_count(tree.n_rows, leaf_word)}."
        )
        notes.append("Bars show their weight." * (tree.sample_weight is not None))
    cut_height = height if n_clusters is None else _find_cut_height(tree, n_clusters)
    if cut_height is not None:
        layout["xaxis"]["range"][0] = max(truncated_tree.height, cut_height) * 1.02
        layout |= build_labeled_line(cut_height, f"cut at {format_number(cut_height)}")
    elif n_clusters not in (None, 1):
        notes.append("Heights tie or invert here, so no one line marks the cut.")
    return build_figure_spec(traces, layout, height=plot_height, title=title, notes=notes)


def _format_leaf_name(
    first_row_name: str, count: int, leaf_word: str, *, is_truncated: bool
) -> str:
    """Return `count` with `leaf_word` for a collapsed leaf, or else `first_row_name`.

    If `is_truncated`, a name of digits becomes, for example, "1 row (97)".
    """
    if count > 1:
        return format_count(count, leaf_word)
    # Among row counts, a row named 97 could be misread as a count.
    return (
        f"1 {leaf_word} ({first_row_name})"
        if is_truncated and first_row_name.isdigit()
        else first_row_name
    )


def _build_leaf_bars(
    truncated_tree: TruncatedDendrogram, labeling: Labeling, leaf_categories: list[str]
) -> list[PlotlyDict]:
    """Return a bar for the rows in each leaf, which is a color swatch if all are single rows."""
    weights = truncated_tree.tree.sample_weight if truncated_tree.is_truncated else None
    label_counts = truncated_tree.count_labels_per_leaf(labeling, weights)
    size_label = get_size_label(weights)
    traces = []
    for code, category in enumerate(labeling.categories):
        leaf_indices = np.flatnonzero(label_counts[:, code])
        size_text = size_label + ": %{x:,.6~r}" if truncated_tree.is_truncated else ""
        bars = {
            "type": "bar",
            "orientation": "h",
            "x": downcast_coordinates(label_counts[leaf_indices, code]),
            "y": [leaf_categories[leaf] for leaf in leaf_indices],
            "marker": {"color": category.color, "line": {"width": 0}},
            "hovertemplate": build_hover_template(
                "<b>%{y}</b>", escape_text(category.name), size_text
            ),
        }
        traces.append(bars | labeling.build_legend_entry(code))
    return traces


def _find_cut_height(tree: Tree, n_clusters: int) -> float | None:
    """Return a height at which a cut gives `n_clusters`, or None if no height separates merges."""
    lower_heights, upper_heights = np.split(tree.heights, [tree.n_rows - n_clusters])
    max_lower_height = lower_heights.max(initial=0)
    return (
        float(max_lower_height + upper_heights.min()) / 2
        if len(upper_heights) and max_lower_height < upper_heights.min()
        else None
    )
