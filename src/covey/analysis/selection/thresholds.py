"""The thresholds of method selection. docs/internals/method-selection.md gives the rules."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SelectionThresholds:
    # The columns and rows on which the candidates are fitted.
    min_distinct_count: int = 21  # of a continuous column
    max_mode_fraction: float = 0.2  # of the rows that may share one value of a continuous column
    max_column_count: int = 50
    max_coordinate_count: int = 3  # More columns are never left unscaled.
    max_coordinate_spread_ratio: float = 30.0  # A larger ratio implies different units.
    coordinate_sample_size: int = 10_000  # Few columns make neighbor search cheap.
    sample_size: int = 3000
    min_effective_row_count: float = 50.0  # under very unequal weights
    min_complete_fraction: float = 0.25  # With fewer complete rows, missing values are imputed.

    # Density clusters.
    neighbor_counts: tuple[int, ...] = (6, 12, 24)
    min_branch_size: int = 10
    min_branch_fraction: float = 0.005
    min_gap_z: float = 2.5  # of the deepest gap
    known_cluster_allowance: float = 0.5  # lowers that, if the default method finds clusters
    # Each further gap counts if it is certain, or plausible and nearly as deep as the one before.
    certain_gap_z: float = 3.5
    plausible_gap_z: float = 1.6
    min_gap_ratio: float = 0.6
    gap_z_range: tuple[float, float] = (1.5, 4.5)  # Trees are ranked by their z in this range.
    min_cluster_fraction: float = 0.02  # Clipping piles up to 1% of the rows at a column's limit.
    min_homogeneity: float = 0.8  # Below this, the default's clusters straddle density gaps.
    # Clusters rest on the other columns if those are the majority, and their conductance is high.
    min_continuous_column_fraction: float = 0.5
    min_unrelated_conductance_ratio: float = 0.4  # of the conductance of random labels
    max_conductance_ratio: float = 0.2  # of density clusters, to overrule slices of them
    min_sliced_fraction: float = 0.3  # of the rows, in those slices with a continuous border
    density_conductance_penalty: float = 1.5  # A spanning tree's cut has low conductance by design.
    min_relative_size: float = 0.4  # of the mean cluster size, in a cut at insignificant gaps

    # Mixtures.
    min_rows_per_component: int = 5
    min_continuous_fraction: float = 0.6  # of the encoded features
    min_shape_gain: float = 0.1  # half the BIC decrease per row, from spherical components
    min_cluster_std: float = 0.01  # relative to the column's, in the spherical components
    max_mixture_conductance_ratio: float = 0.75
    min_size_factor_fraction: float = 0.4  # of the variance, on the first principal component
    min_whitened_valley_z: float = 3.5  # above choose_k's 2.5, since it is a second test

    # Partitions that agree on this fraction of the rows are equivalent, and the simpler one wins.
    min_equivalent_agreement: float = 0.97


THRESHOLDS = SelectionThresholds()
