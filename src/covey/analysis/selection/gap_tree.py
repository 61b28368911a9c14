"""A mutual-reachability spanning tree, with the significance of the density gap at each edge.

An edge of length L joins two branches. At the edge, a ball of radius L holds about m neighbors, the
tree's neighbor count. The gap's z compares m with the sparser branch's median count within L.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from covey.analysis.selection.points import DensityPoints
from covey.analysis.selection.thresholds import THRESHOLDS
from covey.hierarchy.density.spanning_tree import compute_spanning_tree
from covey.hierarchy.tree.layout import compute_tree_layout
from covey.k_selection.valley.bands import compute_count_z, select_probes
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray

_MIN_EXACT_Z = 1.0  # Below this, the smaller branch's z stands for both, which saves most work.


@dataclass(frozen=True, eq=False)
class GapTree:
    points: DensityPoints
    neighbor_count: int
    edges: IntArray  # (n_points - 1, 2); those of `z` come first
    z: FloatArray  # descending; one for each edge between two large enough branches

    @property
    def max_k(self) -> int:
        return len(self.z) + 1

    def count_clusters(self, min_z: float) -> int:
        """Return one more than the number of significant gaps, of which the first needs `min_z`."""
        limits = np.clip(
            THRESHOLDS.min_gap_ratio * self.z, THRESHOLDS.plausible_gap_z, THRESHOLDS.certain_gap_z
        )
        is_significant = self.z >= np.append(min_z, limits)[:-1]
        return 1 + int(np.logical_and.accumulate(is_significant).sum())

    def cut(self, k: int) -> IntArray:
        """Return each row's cluster, with the edges of the `k` - 1 deepest gaps removed."""
        edges, point_count = self.edges[k - 1 :], len(self.edges) + 1
        graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (point_count, point_count))
        point_labels = connected_components(graph, directed=False)[1]
        return np.append(point_labels, NOISE)[self.points.nearest_points]


def build_gap_tree(points: DensityPoints, neighbor_count: int) -> GapTree:
    """Return the tree of `points`, of which there must be more than `neighbor_count`."""
    coordinates = points.coordinates
    tree = compute_spanning_tree(coordinates, neighbor_count + 1)
    layout = compute_tree_layout(tree.to_linkage())
    min_size = max(
        THRESHOLDS.min_branch_size,
        neighbor_count,
        THRESHOLDS.min_branch_fraction * len(coordinates),
    )
    ordered = coordinates[layout.order]

    def score_branch(node: int, radius: float) -> float:
        members = ordered[layout.starts[node] : layout.starts[node] + layout.counts[node]]
        counts = np.count_nonzero(cdist(select_probes(members), members) <= radius, axis=1)
        return compute_count_z(float(np.median(counts)) - 1, neighbor_count)

    z = np.full(len(tree.edges), -np.inf)
    for edge in np.flatnonzero(layout.counts[layout.children].min(axis=1) >= min_size):
        smaller, larger = sorted(layout.children[edge], key=layout.counts.__getitem__)
        z[edge] = score_branch(smaller, tree.lengths[edge])
        if z[edge] >= _MIN_EXACT_Z:
            z[edge] = min(z[edge], score_branch(larger, tree.lengths[edge]))
    order = np.lexsort((-tree.lengths, -z))
    return GapTree(points, neighbor_count, tree.edges[order], z[order[: np.isfinite(z).sum()]])
