"""A gap test for clusters with too few rows to show a valley, such as an experiment's replicates.

Rows are projected onto the axis between two cluster means, each row held out of its own mean.
Among unimodal densities the uniform makes a wide gap likeliest, so it is the null hypothesis: the
probability that m - 1 further rows of a cluster all miss a gap spanning a fraction g of the range
is (1 - g) ** (m - 1).
"""

import numpy as np
from scipy.special import ndtri

from covey.hierarchy.linkage import linkage
from covey.hierarchy.tree.tree import Tree
from covey.k_selection.thresholds import THRESHOLDS
from covey.k_selection.valley.embedding import DensitySample
from covey.k_selection.valley.partitions import PartitionScores, build_spanning_tree
from covey.k_selection.valley.statistic import discount_discrete_columns
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray

_MAX_LINKAGE_ROW_COUNT = 2000
_MIN_VALLEY_ROW_COUNT = 20  # If every cluster has this many rows, the valley test suffices.
_MIN_ROW_COUNT = 3
_MAX_ROW_COUNT_BESIDE_PAIRS = 6  # Beside a larger cluster, two rows are outliers.
_MAX_UNASSIGNED_FRACTION = 0.15
# A large cluster says little about the tail in which a small one lies.
_MAX_SIZE_RATIO = 2
_MIN_P_VALUE = 1e-15
_DUPLICATE_DECIMALS = 12  # The sample's coordinates are scaled to about 1.


def score_density_gaps(sample: DensitySample, codes: IntArray) -> PartitionScores | None:
    """Return the z-score of each gap along the spanning tree of the clusters in `codes`.

    Return None if the test does not apply to clusters of these sizes.
    """
    sizes = np.bincount(codes + 1, minlength=2)[1:]
    min_size = 2 if sizes.max() <= _MAX_ROW_COUNT_BESIDE_PAIRS else _MIN_ROW_COUNT
    is_tested = sizes >= min_size
    unassigned_fraction = 1 - sizes[is_tested].sum() / len(codes)
    if (
        is_tested.sum() < 2
        or sizes[is_tested].min() >= _MIN_VALLEY_ROW_COUNT
        or unassigned_fraction > _MAX_UNASSIGNED_FRACTION
    ):
        return None
    members = [
        _drop_duplicates(sample.points, np.flatnonzero(codes == cluster))
        for cluster in np.flatnonzero(is_tested)
    ]
    if min(map(len, members)) < min_size:
        return None
    unassigned = sample.points[~np.append(is_tested, False)[codes]]
    means = np.array([sample.points[indices].mean(axis=0) for indices in members])
    p_values = [
        _compute_gap_p_value(sample, members[first], members[second], unassigned)
        for first, second in build_spanning_tree(means)
    ]
    z = -ndtri(np.clip(p_values, _MIN_P_VALUE, 0.5))
    merged_labels = np.where(is_tested, np.cumsum(is_tested) - 1, NOISE)
    return PartitionScores(merged_labels, z, np.zeros(len(z)), float(unassigned_fraction))


def pool_gap_z_scores(partition: PartitionScores) -> float:
    """Return the z-score to compare with `min_gap_z`: the median, capped near the minimum."""
    z = np.sort(partition.z)
    return float(min(z[len(z) // 2], z[0] + THRESHOLDS.weakest_gap_allowance))


def count_replicate_clusters(sample: DensitySample) -> int:
    """Return the cluster count at the largest ratio of single-linkage heights.

    Return 0 if the gap test fails, or if `sample` has too few or too many rows for it.
    """
    if not 2 * _MIN_ROW_COUNT <= len(sample.points) <= _MAX_LINKAGE_ROW_COUNT:
        return 0
    tree = Tree(linkage(sample.points, "single"))
    # Cut at the largest height ratio, among cuts whose clusters average at least two rows.
    merge_counts = np.arange(tree.n_rows // 2, tree.n_rows - 1)
    heights = tree.heights
    ratios = heights[merge_counts - 1] / np.maximum(heights[merge_counts], np.finfo(float).tiny)
    codes = tree.cut(tree.n_rows - int(merge_counts[ratios.argmin()]))
    partition = score_density_gaps(sample, codes)
    return (
        partition.n_clusters
        if partition and pool_gap_z_scores(partition) >= THRESHOLDS.min_gap_z
        else 0
    )


def _drop_duplicates(points: FloatArray, indices: IntArray) -> IntArray:
    """Return `indices` without duplicate points, which are no evidence of a tight cluster."""
    rounded = points[indices].round(_DUPLICATE_DECIMALS) + 0.0
    unique = {row.tobytes(): index for row, index in zip(rounded, indices, strict=True)}
    return np.array(list(unique.values()))


def _compute_gap_p_value(
    sample: DensitySample, first: IntArray, second: IntArray, unassigned: FloatArray
) -> float:
    """Return the p-value of the gap between two clusters, given as indices of points."""
    first_mean, second_mean = (sample.points[indices].mean(axis=0) for indices in (first, second))
    axis = second_mean - first_mean
    is_between = np.einsum("ij,ij->i", unassigned - first_mean, unassigned - second_mean) < 0
    if is_between.any() or not axis @ axis > 0:
        return 1.0
    projections = np.zeros(len(sample.points))
    projections[first] = _project_held_out(sample.points[first], second_mean)
    projections[second] = 1 - _project_held_out(sample.points[second], first_mean)
    if sample.discrete is not None:
        discount_discrete_columns(projections, axis / (axis @ axis), axis, sample.discrete)
    left, right = projections[first], projections[second]
    density_gap = right.min() - left.max()
    if not density_gap > 0:
        return 1.0
    smaller, larger = sorted((len(first), len(second)))
    exponent = smaller + min(larger, _MAX_SIZE_RATIO * smaller) - 2
    return float((1 - density_gap / (right.max() - left.min())) ** exponent)


def _project_held_out(points: FloatArray, other_mean: FloatArray) -> FloatArray:
    """Return each point's position from 0, the mean of the other `points`, to 1, `other_mean`."""
    means = (points.sum(axis=0) - points) / (len(points) - 1)
    axes = other_mean - means
    squared_lengths = np.maximum(np.einsum("ij,ij->i", axes, axes), np.finfo(float).tiny)
    return np.einsum("ij,ij->i", points - means, axes) / squared_lengths
