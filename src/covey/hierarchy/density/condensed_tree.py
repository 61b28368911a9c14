"""The condensed tree: the branches of a spanning tree that have at least `min_cluster_size`.

Edges of equal length are removed together, so no result depends on the order of the rows.
"""

from typing import NamedTuple

import numpy as np

from covey.hierarchy.density.core_distances import WEIGHT_TOLERANCE
from covey.hierarchy.density.spanning_tree import SpanningTree
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.jit import kernel

ROOT = 0
_IN_CLUSTER = -1.0  # the exit height of a node that has not left its cluster


class CondensedTree(NamedTuple):
    """Cluster ROOT contains all rows. A parent precedes its children."""

    parents: IntArray  # (n_clusters,); ROOT is its own parent
    birth_heights: FloatArray  # (n_clusters,) the height at which the parent splits; inf for ROOT
    sizes: FloatArray  # (n_clusters,) the weight at birth
    row_clusters: IntArray  # (n_rows,) the last cluster that contains each row
    exit_heights: FloatArray  # (n_rows,) the height at which the row leaves that cluster


def compute_children(tree: SpanningTree) -> IntArray:
    """Return the (n_rows - 1, 2) nodes that each edge joins, numbered as in a linkage matrix."""
    return tree.to_linkage()[:, :2].astype(np.int64)


def sum_by_node(children: IntArray, row_values: FloatArray) -> FloatArray:
    """Return the sum of `row_values` under each of the 2 n_rows - 1 nodes."""
    sums = np.concatenate([row_values, np.empty(len(children))])
    _accumulate_sums(children, sums)
    return sums


def condense_tree(
    tree: SpanningTree, weights: FloatArray, min_cluster_size: float
) -> CondensedTree:
    """Return the condensed tree. A row of weight w counts as w rows at its core distance."""
    children, n_rows = compute_children(tree), len(weights)
    node_sizes = sum_by_node(children, weights)
    heights = np.concatenate([tree.core_distances, tree.lengths])
    # A split creates at least two disjoint clusters, so there are fewer clusters than nodes.
    n_nodes = len(heights)
    buffers = CondensedTree(
        np.zeros(n_nodes, np.int64),
        np.empty(n_nodes),
        np.empty(n_nodes),
        np.zeros(n_nodes, np.int64),
        np.full(n_nodes, _IN_CLUSTER),
    )
    buffers.birth_heights[ROOT], buffers.sizes[ROOT] = np.inf, node_sizes[-1]
    n_clusters = _label_nodes(
        children,
        heights,
        node_sizes,
        min_cluster_size * (1 - WEIGHT_TOLERANCE),
        np.zeros(n_nodes, np.int32),
        buffers,
    )
    exit_heights = buffers.exit_heights[:n_rows]
    return CondensedTree(
        buffers.parents[:n_clusters],
        buffers.birth_heights[:n_clusters],
        buffers.sizes[:n_clusters],
        buffers.row_clusters[:n_rows],
        np.where(exit_heights == _IN_CLUSTER, tree.core_distances, exit_heights),
    )


@kernel
def _accumulate_sums(children: IntArray, sums: FloatArray) -> None:
    """Write the element of `sums` for each merge, from those of the rows."""
    n_rows = len(children) + 1
    for step in range(len(children)):
        sums[n_rows + step] = sums[children[step, 0]] + sums[children[step, 1]]


@kernel
def _label_nodes(
    children: IntArray,
    heights: FloatArray,
    node_sizes: FloatArray,
    min_size: float,
    branch_counts: IntArray,
    out: CondensedTree,
) -> int:
    """Write the clusters of `out`, and each node's cluster and exit height. Count the clusters.

    Adjacent nodes of equal height are one multiway split. `branch_counts`, initially zero, receives
    the number of its branches that have `min_size`.
    """
    n_rows, n_clusters = len(children) + 1, 1
    for node in range(n_rows, len(heights)):
        for side in range(2):
            child = children[node - n_rows, side]
            if heights[child] < heights[node]:
                branch_counts[node] += node_sizes[child] >= min_size
            else:
                branch_counts[node] += branch_counts[child]
    for node in range(len(heights) - 1, n_rows - 1, -1):
        for side in range(2):
            child = children[node - n_rows, side]
            out.row_clusters[child] = out.row_clusters[node]
            if out.exit_heights[node] != _IN_CLUSTER:
                out.exit_heights[child] = out.exit_heights[node]
            elif node_sizes[child] < min_size:
                out.exit_heights[child] = heights[node]
            elif not heights[child] < heights[node]:
                branch_counts[child] = branch_counts[node]
                if child < n_rows:
                    out.exit_heights[child] = heights[node]
            elif branch_counts[node] > 1:
                out.parents[n_clusters] = out.row_clusters[node]
                out.birth_heights[n_clusters] = heights[node]
                out.sizes[n_clusters] = node_sizes[child]
                out.row_clusters[child] = n_clusters
                n_clusters += 1
    return n_clusters
