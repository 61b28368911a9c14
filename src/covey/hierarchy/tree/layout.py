"""Validation of a linkage matrix, and the range of leaf positions under each of its nodes."""

from typing import Any, NamedTuple

import numpy as np

from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray


class TreeLayout(NamedTuple):
    """Nodes are numbered as in SciPy: the rows, and then one for each merge.

    A node's leaves are `order[starts[node] : starts[node] + counts[node]]`.
    """

    children: IntArray  # (n_rows - 1, 2)
    parents: IntArray  # (n_nodes,); the root is its own parent
    counts: IntArray  # (n_nodes,)
    starts: IntArray  # (n_nodes,)
    order: IntArray  # (n_rows,)

    @property
    def split_positions(self) -> IntArray:
        """The position at which each merge's right child starts. All are distinct."""
        return self.starts[self.children[:, 1]]

    def sum_by_node(self, values: Any) -> Any:
        """Return each node's sum of `values`, which has one element per leaf position."""
        cumulative_sums = np.concatenate([[0], np.cumsum(values)])
        return cumulative_sums[self.starts + self.counts] - cumulative_sums[self.starts]


def compute_tree_layout(matrix: FloatArray) -> TreeLayout:
    """Return the layout of a valid linkage `matrix`, without recursion."""
    n_rows = len(matrix) + 1
    root = 2 * n_rows - 2
    children = matrix[:, :2].astype(np.int64)
    left, right = children.T
    counts = np.concatenate([np.ones(n_rows, np.int64), matrix[:, 3].astype(np.int64)])
    parents = np.full(root + 1, root)
    parents[left] = parents[right] = np.arange(n_rows, root + 1)
    starts = np.zeros(root + 1, np.int64)
    starts[right] = counts[left]
    # Add up the offsets from each merge to the root by pointer doubling, in log2(depth) rounds.
    merge_starts, ancestors = starts[n_rows:], parents[n_rows:] - n_rows
    while ancestors.min(initial=n_rows) < n_rows - 2:
        merge_starts += merge_starts[ancestors]
        ancestors = ancestors[ancestors]
    starts[:n_rows] += starts[parents[:n_rows]]
    order = np.empty(n_rows, np.int64)
    order[starts[:n_rows]] = np.arange(n_rows)
    return TreeLayout(children, parents, counts, starts, order)


def rank_clusters_by_size(labels: IntArray, weights: FloatArray | None) -> IntArray:
    """Return each cluster's rank by descending size, then by first row of positive weight."""
    sizes, rows = np.bincount(labels, weights), np.arange(len(labels))
    if weights is not None:
        rows[weights == 0] += len(rows)
    first_rows, ranks = np.full((2, len(sizes)), 2 * len(rows))
    np.minimum.at(first_rows, labels, rows)
    ranks[np.lexsort((first_rows, -sizes))] = np.arange(len(sizes))
    return ranks


def renumber_clusters_by_size(labels: IntArray, weights: FloatArray | None) -> IntArray:
    """Return `labels` with the clusters numbered by descending weight, then by first row."""
    is_assigned = labels != NOISE
    if not is_assigned.any():
        return labels
    cluster_ids = rank_clusters_by_size(
        labels[is_assigned], None if weights is None else weights[is_assigned]
    )
    return np.append(cluster_ids, NOISE).astype(labels.dtype)[labels]


def check_linkage_matrix(Z: Any) -> FloatArray:
    """Return a read-only float64 copy of a valid matrix in SciPy's format."""
    matrix = np.array(Z, np.float64, order="C")
    if matrix.ndim != 2 or matrix.shape[1] != 4:
        raise ValueError(
            f"A linkage matrix has shape (n_rows - 1, 4), but Z has shape {matrix.shape}. "
            "Create one with covey.linkage."
        )
    n_rows, children, heights = len(matrix) + 1, matrix[:, :2], matrix[:, 2]

    def check_condition(is_valid: Any, description: str) -> None:
        if not is_valid.all():
            step = np.argwhere(~is_valid)[0, 0]
            raise ValueError(
                f"Row {step} of the linkage matrix, {matrix[step].tolist()}, {description}."
            )

    is_earlier = children < np.arange(n_rows, 2 * n_rows - 1)[:, None]
    check_condition(
        is_earlier & (children >= 0) & (children == np.floor(children)),
        "joins a cluster that does not exist yet",
    )
    nodes = children.astype(np.int64)
    check_condition(np.bincount(nodes.ravel())[nodes] == 1, "joins a cluster that is joined twice")
    check_condition(
        (heights >= 0) & (heights < np.inf), "has a height that is negative or not finite"
    )
    counts = np.concatenate([np.ones(n_rows), matrix[:, 3]])
    check_condition(
        counts[nodes[:, 0]] + counts[nodes[:, 1]] == matrix[:, 3],
        "does not end with the number of rows that it joins",
    )
    matrix.flags.writeable = False
    return matrix
