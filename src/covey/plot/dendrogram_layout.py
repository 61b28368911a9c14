"""The layout and line traces of a truncated dendrogram."""

from typing import Any

import numpy as np

from covey.hierarchy.tree.tree import Tree
from covey.plot.colors import MUTED_COLOR
from covey.plot.labeling import Labeling
from covey.plot.theme import PlotlyDict, downcast_coordinates
from covey.runtime.arrays import Array, FloatArray, IntArray

_MIXED_LABELS = -1


def to_tree(tree: Any, n_rows: int | None = None, parameter_name: str = "tree") -> Tree:
    """Convert a Tree, a linkage matrix or a fitted estimator to a Tree with `n_rows` leaves."""
    if hasattr(tree, "fit") and not hasattr(tree, "tree_"):
        raise ValueError(f"This {type(tree).__name__} has no tree_. Pass a fitted one, or a Tree.")
    tree = getattr(tree, "tree_", tree)
    tree = tree if isinstance(tree, Tree) else Tree(tree)
    if n_rows not in (None, tree.n_rows):
        raise ValueError(f"{parameter_name} has {tree.n_rows:,} leaves, but it needs {n_rows:,}.")
    return tree


class TruncatedDendrogram:
    """The last merges of a tree. Each leaf is a row or a collapsed subtree."""

    def __init__(self, tree: Tree, max_leaves: int) -> None:
        self.tree, layout = tree, tree.layout
        n_nodes = 2 * tree.n_rows - 1
        self.merges = np.arange(n_nodes - min(max_leaves, tree.n_rows) + 1, n_nodes)
        self.children = layout.children[self.merges - tree.n_rows]
        leaves = np.setdiff1d(np.append(self.children, n_nodes - 1), self.merges)
        self.leaves: IntArray = leaves[np.argsort(layout.starts[leaves])]
        self.starts, self.counts = layout.starts[self.leaves], layout.counts[self.leaves]
        self.is_truncated = len(self.leaves) < tree.n_rows

    @property
    def height(self) -> float:
        """The largest merge height, or 1 if that is 0, so that an axis has a range."""
        return float(self.tree.heights.max(initial=0)) or 1.0

    def count_labels_per_leaf(
        self, labeling: Labeling, weights: FloatArray | None = None
    ) -> FloatArray:
        """Return the (n_leaves, n_categories) row counts, or sums of `weights`."""
        order = self.tree.layout.order
        flat_indices = (
            np.repeat(np.arange(len(self.leaves)) * len(labeling), self.counts)
            + labeling.codes[order]
        )
        counts = np.bincount(
            flat_indices,
            None if weights is None else weights[order],
            len(self.leaves) * len(labeling),
        )
        return counts.reshape(-1, len(labeling)).astype(float)

    def build_line_traces(
        self, leaf_positions: Array, labeling: Labeling | None, *, is_vertical: bool = False
    ) -> list[PlotlyDict]:
        """Return the branches as traces. A branch with a single label has that label's color."""
        codes = np.full(len(self.leaves), _MIXED_LABELS)
        if labeling is not None:
            label_counts = self.count_labels_per_leaf(labeling)
            codes = np.where(
                label_counts.max(axis=1) == self.counts, label_counts.argmax(axis=1), _MIXED_LABELS
            )
        nodes = {
            leaf: (position, 0.0, code)
            for leaf, position, code in zip(
                self.leaves.tolist(), leaf_positions, codes.tolist(), strict=True
            )
        }
        paths: dict[int, list[tuple[float, float]]] = {}
        heights = self.tree.heights[self.merges - self.tree.n_rows]
        for merge, pair, top in zip(self.merges, self.children.tolist(), heights, strict=True):
            left, right = nodes[pair[0]], nodes[pair[1]]
            midpoint, merged_code = (
                (left[0] + right[0]) / 2,
                left[2] if left[2] == right[2] else _MIXED_LABELS,
            )
            for position, bottom, code in (left, right):
                paths.setdefault(code, []).extend(
                    [(position, bottom), (position, top), (np.nan, np.nan)]
                )
            paths.setdefault(merged_code, []).extend(
                [(left[0], top), (right[0], top), (np.nan, np.nan)]
            )
            nodes[merge] = midpoint, top, merged_code

        traces = []
        for code, path in sorted(paths.items()):
            path_positions, path_heights = (
                downcast_coordinates(values) for values in np.array(path).T
            )
            trace: PlotlyDict = {
                "type": "scatter",
                "mode": "lines",
                "x": path_positions if is_vertical else path_heights,
                "y": path_heights if is_vertical else path_positions,
                "line": {"color": MUTED_COLOR, "width": 1},
                "hoverinfo": "skip",
            }
            if labeling is not None and code != _MIXED_LABELS:
                width = 1.6 if len(self.leaves) <= 60 else 1
                trace |= labeling.build_legend_entry(code, show_in_legend=False)
                trace["line"] = {"color": labeling.categories[code].color, "width": width}
            traces.append(trace)
        return traces
