"""The statistical thresholds of the choice of k, tuned with `benchmarks/choosing_k.py`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DecisionThresholds:
    """The thresholds that turn z-scores and criteria into a number of clusters."""

    # Whether clusters exist.
    null_z: float = 1.05  # typical z of the deepest valley in uniform data
    min_structure_score: float = 1.7
    max_pooled_z_excess: float = 2.0  # Caps the influence of one deep valley on the pooled z.
    wide_separation: float = 4.0
    max_excess_separation: float = 3.0
    separation_bonus: float = 0.4
    structure_elbow_bonus: float = 0.35
    untested_penalty: float = 4.0
    small_sample_size: int = 400
    small_sample_penalty: float = 0.35
    min_conclusive_row_count: int = 30  # With fewer, a negative result is inconclusive.

    # The value of k. These are lower, since they apply once clusters are known to exist.
    min_valley_z: float = 2.5
    silhouette_bonus: float = 0.5
    elbow_bonus: float = 1.0
    max_elbow_score: float = 2.0
    sharper_elbow_margin: float = 1.5
    past_elbow_penalty: float = 1.0
    min_merged_z: float = 3.8  # Higher, because merging tests many partitions.
    min_matching_jaccard: float = 0.7  # between a merged cluster and its fitted cluster
    near_max_k_fraction: float = 0.8  # In too short a range, a lower k may pass.

    # The gap test for small clusters.
    min_gap_z: float = 3.1  # p = 0.001
    weakest_gap_allowance: float = 0.8  # to p = 0.01

    # The test for cuts across a continuous ring or band.
    max_band_dimension: float = 4.0  # participation ratio of the within-cluster variance
    min_band_elongation: float = 0.75  # fraction of a segment's variance on its first axis
    max_band_border_z: float = 1.0  # A border with a shallower valley is continuous.
    min_band_fraction: float = 0.8  # of the rows, in segments with a continuous border
    min_hole_radius: float = 2.0  # of a ring cut in two, in lengths of the border's edges
    # A wide band's segments are not elongated. They count if they are many, with no sharp elbow.
    min_wide_band_k: int = 7
    min_wide_band_fraction: float = 0.85

    # Close calls. Shifts are in standard errors; a sharp elbow is independent support, so it
    # halves them.
    narrow_shifts: tuple[float, ...] = (-0.5, 0.5)
    wide_shifts: tuple[float, ...] = (-1.0, -0.5, 0.5, 1.0)
    min_sharp_elbow_score: float = 1.0
    pooled_shift_factor: float = 0.5  # Pooled z-scores vary less between seeds.

    # Latent classes.
    min_bic_gain_fraction: float = 0.9
    min_bic_slope_ratio: float = 3.0
    bic_margin: float = 6.0  # A smaller difference is short of strong evidence.

    # Outliers.
    min_cluster_radii: float = 3.0  # distance from every cluster, in its RMS radii
    min_overall_radii: float = 1.5  # the same, in RMS radii of all large clusters together
    max_outlier_fraction: float = 0.1


THRESHOLDS = DecisionThresholds()
