"""`Tree`: a validated linkage matrix from any method, with cuts, statistics and export."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from covey.dataset.parameter_validation import check_count, check_number
from covey.distance.base import DistanceProvider
from covey.distance.pairwise import create_distance_provider
from covey.hierarchy.tree.cophenetic import (
    compute_cophenetic_correlation,
    compute_cophenetic_distances,
)
from covey.hierarchy.tree.layout import (
    TreeLayout,
    check_linkage_matrix,
    compute_tree_layout,
    rank_clusters_by_size,
)
from covey.hierarchy.tree.leaf_order import check_leaf_order_memory, reorder_optimally
from covey.hierarchy.tree.newick import format_newick
from covey.hierarchy.tree.outlier_clusters import StrayRows, find_stray_rows
from covey.numerics.labels import NOISE
from covey.runtime.arrays import BoolArray, FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.table.array_validation import validate_weights

_SIZE_TOLERANCE = 1e-9  # Relative rounding error allowed when summed weights meet a minimum size.


class InfeasibleCutError(ValueError):
    """No cut of a tree has `n_clusters` clusters of at least `min_cluster_size`."""

    def __init__(self, n_clusters: int, max_cluster_count: int) -> None:
        super().__init__(n_clusters, max_cluster_count)
        self.n_clusters, self.max_cluster_count = n_clusters, max_cluster_count

    def __str__(self) -> str:
        return (
            f"n_clusters={self.n_clusters}, but no cut has more than {self.max_cluster_count} "
            "clusters of min_cluster_size rows. Decrease n_clusters or min_cluster_size."
        )


class Tree:
    """A hierarchy of rows. `np.asarray(tree)` is its matrix, so SciPy's functions accept it.

    Parameters
    ----------
    Z : array of shape (n_rows - 1, 4)
        A linkage matrix in SciPy's format. Heights may tie or invert.
    sample_weight : array of shape (n_rows,), optional
        Row frequencies, used to number clusters by size and to apply `min_cluster_size`.

    Attributes
    ----------
    matrix : ndarray of shape (n_rows - 1, 4)
        A read-only copy of Z.
    """

    def __init__(self, Z: Any, sample_weight: Any = None) -> None:
        self.matrix = check_linkage_matrix(Z)
        weights = validate_weights(sample_weight, self.n_rows)
        self.sample_weight = None if weights is None else weights.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> FloatArray:
        # SciPy's compiled code rejects read-only arrays.
        return np.array(self.matrix, dtype, copy=copy is not False)

    def __repr__(self) -> str:
        return f"<Tree of {self.n_rows:,} rows, {self.heights.max(initial=0):.6g} high>"

    @property
    def n_rows(self) -> int:
        return len(self.matrix) + 1

    @property
    def heights(self) -> FloatArray:
        """The height of each merge."""
        return self.matrix[:, 2]

    @cached_property
    def layout(self) -> TreeLayout:
        """Each node's parent, children and range of leaves, for drawing or traversing the tree."""
        return compute_tree_layout(self.matrix)

    def cut(
        self,
        n_clusters: int | None = None,
        *,
        height: float | None = None,
        min_cluster_size: float = 1,
    ) -> IntArray:
        """Return each row's cluster. Clusters are numbered by descending size, then by first row.

        Parameters
        ----------
        n_clusters : int, optional
            Undo the last merges until there are exactly this many clusters.
        height : float, optional
            Or keep the branches whose highest merge is at or below this, as `fcluster` does.
        min_cluster_size : float, default=1
            Above 1, the rows of smaller branches are noise, labeled -1, and do not count toward
            `n_clusters`.
        """
        if (n_clusters is None) == (height is None):
            raise ValueError("Pass exactly one of n_clusters and height.")
        is_large = self._find_large_nodes(check_number("min_cluster_size", min_cluster_size))
        is_undone = np.zeros(2 * self.n_rows - 1, bool)
        if height is None:
            n_undone = self._count_undone_merges(check_count("n_clusters", n_clusters), is_large)
            is_undone[len(is_undone) - n_undone :] = True
        else:
            is_undone[self.n_rows :] = self._find_merges_above(
                check_number("height", height, -np.inf)
            )
        is_parent_undone = is_undone[self.layout.parents]
        is_parent_undone[-1] = True
        return self._label_rows(np.flatnonzero(is_parent_undone & ~is_undone), is_large)

    def stray_rows(self, labels: IntArray) -> StrayRows | None:
        """Return the cluster sizes if `labels` separates only tiny outlier clusters, else None."""
        return find_stray_rows(np.asarray(labels), self.sample_weight)

    def cophenetic(self) -> FloatArray:
        """Return the height of the lowest common ancestor of each row pair, in `pdist` order."""
        return compute_cophenetic_distances(self.layout, self.heights)

    @limit_blas_threads()
    def cophenetic_correlation(self, X: Any, metric: Any = "precomputed", **options: Any) -> float:
        """Return Pearson's correlation of the cophenetic distances with the distances of X.

        X is a condensed or square distance matrix, or rows for any other `metric` of
        `covey.distances`. The result is NaN if either set of distances is constant.
        """
        return compute_cophenetic_correlation(
            self.layout, self.heights, self._validate_distances(X, metric, options)
        )

    def coefficient(self) -> float:
        """Return Kaufman and Rousseeuw's agglomerative or divisive coefficient, from 0 to 1.

        It is the mean over rows of 1 - (height of the row's own merge) / (height of the tree).
        """
        if not self.heights.any():
            return 0.0
        leaf_merge_heights = self.heights[self.layout.parents[: self.n_rows] - self.n_rows]
        return float(1 - leaf_merge_heights.mean() / self.heights.max())

    def leaf_order(self, X: Any = None, metric: Any = "precomputed", **options: Any) -> IntArray:
        """Return the rows from left to right. Given X, return them in the optimal order."""
        tree = self if X is None else self.optimally_ordered(X, metric, **options)
        return tree.layout.order.copy()

    def optimally_ordered(self, X: Any, metric: Any = "precomputed", **options: Any) -> Tree:
        """Return a tree with children swapped to minimize the distances between adjacent leaves.

        X is a condensed or square distance matrix, or rows for any other `metric` of
        `covey.distances`.
        """
        check_leaf_order_memory(self.n_rows)
        distances = self._validate_distances(X, metric, options).materialize()
        distances.require_comparable()
        return Tree(reorder_optimally(self.matrix, distances), self.sample_weight)

    def to_newick(self, labels: Iterable[Any] | None = None) -> str:
        """Return Newick text, with row numbers or `labels` at the leaves.

        A branch is as long as the difference between the heights at its ends.
        """
        return format_newick(
            self.layout, self.heights, range(self.n_rows) if labels is None else labels
        )

    def _validate_distances(self, X: Any, metric: Any, options: dict[str, Any]) -> DistanceProvider:
        """Return X as a distance provider. Raise ValueError unless it has the tree's row count."""
        distances = (
            X if isinstance(X, DistanceProvider) else create_distance_provider(X, metric, **options)
        )
        if distances.n_rows != self.n_rows:
            raise ValueError(
                f"X has distances for {distances.n_rows} rows, but the tree has {self.n_rows}."
            )
        return distances

    def _find_large_nodes(self, min_size: float) -> BoolArray | None:
        """Return a mask of the nodes whose size is at least `min_size`, or None for no limit."""
        if min_size <= 1:
            return None
        if self.sample_weight is None:
            return self.layout.counts >= min_size
        sizes = self.layout.sum_by_node(self.sample_weight[self.layout.order])
        return sizes >= min_size * (1 - _SIZE_TOLERANCE)

    def _count_undone_merges(self, n_clusters: int, is_large: BoolArray | None) -> int:
        """Return how many final merges to undo to obtain `n_clusters` large enough clusters."""
        if is_large is None:
            if n_clusters > self.n_rows:
                raise ValueError(
                    f"n_clusters={n_clusters}, but the tree has only {self.n_rows} rows. "
                    "Decrease n_clusters."
                )
            return n_clusters - 1
        count_changes = is_large[self.layout.children].sum(axis=1) - is_large[self.n_rows :]
        large_cluster_counts = np.cumsum(np.concatenate([is_large[-1:], count_changes[::-1]]))
        if n_clusters > large_cluster_counts.max():
            raise InfeasibleCutError(n_clusters, int(large_cluster_counts.max()))
        return int((large_cluster_counts == n_clusters).argmax())

    def _find_merges_above(self, height: float) -> BoolArray:
        """Return a mask of the merges whose subtree contains a merge above `height`."""
        layout = self.layout
        cumulative_high_merges = np.bincount(
            layout.split_positions[self.heights > height], minlength=self.n_rows
        ).cumsum()
        starts, counts = layout.starts[self.n_rows :], layout.counts[self.n_rows :]
        return cumulative_high_merges[starts + counts - 1] > cumulative_high_merges[starts]

    def _label_rows(self, nodes: IntArray, is_large: BoolArray | None) -> IntArray:
        """Return each row's label, given the `nodes` that are the clusters' roots."""
        starts, counts = self.layout.starts, self.layout.counts
        nodes = nodes[np.argsort(starts[nodes])]
        clusters = np.repeat(np.arange(len(nodes)), counts[nodes])[starts[: self.n_rows]]
        ranks = rank_clusters_by_size(clusters, self.sample_weight)
        if is_large is not None:
            ranks[~is_large[nodes]] = NOISE
        return ranks[clusters]
