"""The valley test: whether the density between two clusters is lower than at both."""

from typing import NamedTuple

import numpy as np

from covey.k_selection.valley.embedding import DensitySample, DiscreteColumns
from covey.runtime.arrays import Array, BoolArray, FloatArray, IntArray

NO_VALLEY_Z = -3.0

# The axis between two clusters is binned, with their medians at 0 and _BINS_BETWEEN_MEDIANS.
_BINS_BETWEEN_MEDIANS = 24
_FIRST_BIN, _N_BINS = -12, 48
_VALLEY_WIDTHS = (8, 12, 16)
_PEAK_WIDTHS = (8, 12)
# In a large sample any dip is significant, so a valley must lie 5% below its peaks. The margin
# grows toward 15% as the peak counts exceed _LARGE_PEAK_COUNT.
MAX_VALLEY_DENSITY_RATIO = 0.95
_LARGE_PEAK_COUNT, _LARGE_PEAK_PENALTY = 400, 0.075
_MIN_SEPARATION = 1.8  # in standard deviations; the halves of one Gaussian are 2.65 apart
_CYLINDER_COVERAGE = 0.97
_MAX_HYPERPLANES = 6
_MIN_HYPERPLANE_DISTANCE = 2.45  # in standard deviations
_OVERFIT_BIAS = 2.0  # z inflation per column per row, since the labels were fitted to these rows


class ValleyScore(NamedTuple):
    z: float  # standard errors by which the lower peak exceeds the valley
    separation: float  # standard deviations between the two clusters


class _BinWindows(NamedTuple):
    """Ranges of bins, and the candidate left and right peak windows of each valley window."""

    starts: IntArray
    stops: IntArray
    valleys: IntArray  # (n_valleys, 1)
    peaks: IntArray  # (2, n_valleys, max_peaks), padded with repeats
    peak_factors: FloatArray
    valley_factors: FloatArray


def _build_windows() -> _BinWindows:
    """Build the valley and peak bin ranges that the test compares, and their z-score factors."""
    valleys = [
        (start, start + width)
        for width in _VALLEY_WIDTHS
        for start in range(0, _BINS_BETWEEN_MEDIANS - width + 1, 2)
        if 6 <= start + width // 2 <= _BINS_BETWEEN_MEDIANS - 6
    ]
    peaks = [
        (start, start + width)
        for width in _PEAK_WIDTHS
        for start in range(_FIRST_BIN + 2, _FIRST_BIN + _N_BINS - width - 1, 2)
    ]
    starts, stops = np.array(valleys + peaks).T - _FIRST_BIN
    valley_indices, peak_indices = (
        np.arange(len(valleys))[:, None],
        np.arange(len(valleys), len(starts)),
    )
    # A peak may overlap its valley by two bins, which makes the test more conservative.
    sides = (
        stops[peak_indices] <= starts[valley_indices] + 2,
        starts[peak_indices] >= stops[valley_indices] - 2,
    )
    max_peaks = max(side.sum(axis=1).max() for side in sides)
    side_peaks = np.array(
        [[np.resize(peak_indices[row], max_peaks) for row in side] for side in sides]
    )
    widths = stops - starts
    peak, valley = widths[side_peaks], widths[valley_indices] * MAX_VALLEY_DENSITY_RATIO
    factors = (2 * np.sqrt(width / (peak + valley)) for width in (valley, peak))
    return _BinWindows(starts, stops, valley_indices, side_peaks, *factors)


_WINDOWS = _build_windows()


class SampleCluster(NamedTuple):
    """A subset of the points of a `DensitySample`."""

    point_indices: IntArray  # ascending
    weight: float
    mean: FloatArray


class ValleyTest:
    """Scores pairs of clusters in one sample, caching pairs that recur at another k."""

    def __init__(self, sample: DensitySample) -> None:
        self.sample = sample
        self._squared_norms = np.einsum("ij,ij->i", sample.points, sample.points)
        self._weights = np.ones(len(sample.points)) if sample.weights is None else sample.weights
        self._cache: dict[tuple[int, ...], ValleyScore] = {}

    def make_cluster(self, point_indices: IntArray) -> SampleCluster:
        """Return the cluster of these sample points, with its total weight and weighted mean."""
        weights = self._weights[point_indices]
        weight = float(weights.sum())
        return SampleCluster(
            point_indices, weight, weights @ self.sample.points[point_indices] / weight
        )

    def score_pair(
        self, clusters: list[SampleCluster], means: FloatArray, first: int, second: int
    ) -> ValleyScore:
        """Score `clusters[first]` against `clusters[second]`. `means` covers all clusters."""
        a, b = sorted(
            (clusters[first], clusters[second]), key=lambda cluster: cluster.point_indices[0]
        )
        key = (
            len(a.point_indices),
            len(b.point_indices),
            hash(a.mean.tobytes()),
            hash(b.mean.tobytes()),
        )
        if key not in self._cache:
            self._cache[key] = self._compute_score(a, b, means)
        return self._cache[key]

    def _compute_score(self, a: SampleCluster, b: SampleCluster, means: FloatArray) -> ValleyScore:
        """Project the sample onto the discriminant of `a` and `b`, and score the deepest valley."""
        points, discrete = self.sample.points, self.sample.discrete
        mean_delta, n_first = b.mean - a.mean, len(a.point_indices)
        pair_indices = np.concatenate((a.point_indices, b.point_indices))
        if not mean_delta @ mean_delta > 0:
            return ValleyScore(NO_VALLEY_Z, 0.0)
        residuals, weights = points[pair_indices], self._weights[pair_indices]
        residuals[:n_first] -= a.mean
        residuals[n_first:] -= b.mean
        covariance = (residuals.T * weights) @ residuals / (a.weight + b.weight)

        jittered_covariance = (
            covariance if discrete is None else covariance + discrete.jitter_covariance
        )
        direction, held_out = _fit_discriminant(a, b, residuals, weights, jittered_covariance)
        midpoint = (a.mean + b.mean) / 2
        projections = points @ direction - midpoint @ direction
        projections[pair_indices] = held_out
        if discrete is not None:
            discount_discrete_columns(projections, direction, mean_delta, discrete)

        sides = projections[a.point_indices], projections[b.point_indices]
        left, right = (np.partition(side, len(side) // 2)[len(side) // 2] for side in sides)
        # The mean absolute deviation, scaled to a Gaussian's standard deviation.
        spread = 1.25 * (np.abs(sides[0] - left).mean() + np.abs(sides[1] - right).mean()) / 2
        separation = (right - left) / (spread + 1e-6 * (mean_delta @ direction))
        if not separation > _MIN_SEPARATION:
            return ValleyScore(NO_VALLEY_Z, max(float(separation), 0.0))

        bins = (projections - left) * (_BINS_BETWEEN_MEDIANS / (right - left)) - _FIRST_BIN
        is_counted = (
            self._get_cylinder_mask(midpoint, mean_delta, pair_indices, covariance, means)
            & (bins >= 0)
            & (bins < _N_BINS)
        )
        z = _compute_max_valley_z(bins[is_counted].astype(np.intp), self.sample.weights, is_counted)
        return ValleyScore(
            max(z - _OVERFIT_BIAS * len(mean_delta) / len(pair_indices), NO_VALLEY_Z),
            float(separation),
        )

    def _get_cylinder_mask(
        self,
        midpoint: FloatArray,
        mean_delta: FloatArray,
        pair_indices: IntArray,
        covariance: FloatArray,
        means: FloatArray,
    ) -> BoolArray:
        """Return a mask of the points, of any cluster, in a cylinder around the pair's axis.

        The pair's points alone would be biased: k-means splits even uniform data into Voronoi cells
        that narrow where they meet. Within a convex region, a log-concave density has no valley.
        """
        length = np.sqrt(mean_delta @ mean_delta)
        axis, other_means = mean_delta / length, means - midpoint
        other_means = other_means[
            np.argsort(np.einsum("ij,ij->i", other_means, other_means))[: _MAX_HYPERPLANES + 2]
        ]
        axial_offsets = other_means @ axis
        normals = other_means - axial_offsets[:, None] * axis
        squared_norms = np.einsum("ij,ij->i", normals, normals)
        scaled_variances = np.einsum("ij,ij->i", normals @ covariance, normals)
        # A hyperplane halfway to each cluster beside the axis excludes that cluster's points.
        is_lateral = (squared_norms**2 > _MIN_HYPERPLANE_DISTANCE**2 * scaled_variances) & (
            np.abs(axial_offsets) < length
        )
        is_lateral &= squared_norms > 1e-6 * length**2
        directions = np.vstack((midpoint, axis, normals[is_lateral]))
        products = directions @ self.sample.points.T - (directions @ midpoint)[:, None]
        squared_radii = self._squared_norms - 2 * products[0] - products[1] ** 2  # up to a constant
        rank = int(_CYLINDER_COVERAGE * len(pair_indices))
        is_inside = (
            squared_radii
            <= np.partition(squared_radii[pair_indices], rank)[rank] + 1e-9 * length**2
        )
        return is_inside & (products[2:] <= squared_norms[is_lateral, None] / 2).all(axis=0)


def _fit_discriminant(
    a: SampleCluster,
    b: SampleCluster,
    residuals: FloatArray,
    weights: FloatArray,
    covariance: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return Fisher's discriminant direction, and the leave-one-out projection of each point."""
    mean_delta, counts = b.mean - a.mean, (len(a.point_indices), len(b.point_indices))
    shrinkage = min(1.0, 0.1 + 2 * len(mean_delta) / len(residuals))
    shrunk = (1 - shrinkage) * covariance
    shrunk.flat[:: len(mean_delta) + 1] += shrinkage * (
        covariance.trace() / len(mean_delta) + 1e-9 * (mean_delta @ mean_delta)
    )
    inverse = np.linalg.inv(shrunk)
    direction = inverse @ mean_delta

    # Leaving out a point shifts its cluster's mean and is a rank-one update of the covariance,
    # which the Sherman-Morrison formula applies to the inverse.
    leverages = np.einsum("ij,ij->i", residuals @ inverse, residuals)
    offsets, signs = residuals @ direction, np.repeat([-1.0, 1.0], counts)
    mean_shifts = weights / (np.repeat([a.weight, b.weight], counts) * (1 + 1e-9) - weights)
    downdate_weights = (1 - shrinkage) / (a.weight + b.weight) * weights * (1 + mean_shifts)
    cross_terms = leverages + signs * offsets / 2
    projections = offsets + signs * (mean_delta @ direction / 2 - mean_shifts * cross_terms)
    denominators = np.maximum(1 - downdate_weights * leverages, 0.05)
    return direction, projections + downdate_weights * cross_terms * (
        offsets - signs * mean_shifts * leverages
    ) / denominators


def discount_discrete_columns(
    projections: FloatArray,
    direction: FloatArray,
    mean_delta: FloatArray,
    discrete: DiscreteColumns,
) -> None:
    """Adjust `projections` in place so that discrete columns alone cannot create a valley.

    Removes the variable that most exceeds its maximum contribution to `mean_delta`, if any, then
    adds uniform jitter as wide as the largest remaining step.
    """
    coefficients = discrete.loadings @ direction
    contributions = np.bincount(
        discrete.variable_ids, coefficients * (discrete.loadings @ mean_delta)
    ) / (mean_delta @ direction)
    strongest = (contributions / discrete.max_contributions).argmax()
    if contributions[strongest] > discrete.max_contributions[strongest]:
        columns = discrete.variable_ids == strongest
        projections -= discrete.values[:, columns] @ coefficients[columns]
        coefficients[columns] = 0
    max_steps, min_steps = np.zeros((2, len(contributions)))
    np.maximum.at(max_steps, discrete.variable_ids, coefficients * discrete.steps)
    np.minimum.at(min_steps, discrete.variable_ids, coefficients * discrete.steps)
    projections += (max_steps - min_steps).max() * discrete.jitter


def _compute_max_valley_z(
    bins: IntArray, weights: FloatArray | None, is_counted: BoolArray
) -> float:
    """Return the largest z of a valley's count against its lower peak (Anscombe transform)."""
    windows = _WINDOWS

    def sum_windows(values: FloatArray | None) -> Array:
        cumulative = np.bincount(bins + 1, values, _N_BINS + 1).cumsum()
        return cumulative[windows.stops] - cumulative[windows.starts]

    counts = sum_windows(None if weights is None else weights[is_counted])
    peaks, valleys = counts[windows.peaks], counts[windows.valleys]
    if weights is not None:
        # Kish's effective sample size, per comparison.
        squared_weights = sum_windows(weights[is_counted] ** 2)
        pooled = squared_weights[windows.peaks] + squared_weights[windows.valleys]
        scales = (peaks + valleys) / np.where(pooled > 0, pooled, 1)
        peaks, valleys = peaks * scales, valleys * scales
    roots = np.sqrt(peaks + 0.375)
    z = windows.peak_factors * roots - windows.valley_factors * np.sqrt(valleys + 0.375)
    z -= _LARGE_PEAK_PENALTY * np.maximum(roots - np.sqrt(_LARGE_PEAK_COUNT), 0)
    return float(z.max(axis=2).min(axis=0).max())
