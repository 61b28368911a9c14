"""A tree that ranks the spanning tree's edges by how well they separate two dense regions.

The longest edges lead to outliers, so cutting by length yields clusters of single rows.
"""

import numpy as np

from covey.hierarchy.agglomerative.merges import MergeList, build_linkage_matrix
from covey.hierarchy.density.condensed_tree import compute_children, sum_by_node
from covey.hierarchy.density.core_distances import WEIGHT_TOLERANCE
from covey.hierarchy.density.selection import compute_density_ratios
from covey.hierarchy.density.spanning_tree import SpanningTree
from covey.runtime.arrays import FloatArray


def build_separation_linkage(
    tree: SpanningTree, weights: FloatArray, min_cluster_size: float
) -> FloatArray:
    """Return the linkage matrix that merges along the edges of `tree` by ascending separation.

    An edge joins two branches of the single linkage tree. Each scores
    ln(1 + size) * (1 - mean core distance / edge length), and the lower score s counts. The height
    is 1 + s if both branches have `min_cluster_size`, and otherwise s / (1 + s), which is below 1.
    """
    children = compute_children(tree)
    sizes = sum_by_node(children, weights)[children]
    core_sums = sum_by_node(children, weights * np.nan_to_num(tree.core_distances))[children]
    ratios = compute_density_ratios(core_sums.ravel(), (sizes * tree.lengths[:, None]).ravel())
    contrasts = 1 - ratios.reshape(sizes.shape)
    contrasts[contrasts < WEIGHT_TOLERANCE] = 0  # Rounding must not separate duplicates.
    scores = (np.log1p(sizes) * contrasts).min(axis=1)
    is_split = (sizes.min(axis=1) >= min_cluster_size * (1 - WEIGHT_TOLERANCE)) & (scores > 0)
    heights = np.where(is_split, 1 + scores, scores / (1 + scores))
    return build_linkage_matrix(
        MergeList(tree.edges[:, 0], tree.edges[:, 1], heights).sort_by_height()
    )
