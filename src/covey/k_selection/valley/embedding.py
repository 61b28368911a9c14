"""The sample for the valley test: imputed, jittered, deduplicated and reduced in dimension."""

from dataclasses import dataclass

import numpy as np

from covey.decomposition.pca.estimator import PCA
from covey.distance.metrics import ANGULAR_METRICS
from covey.evaluation.metric_space import MetricSpace
from covey.evaluation.stratified_sampling import StratifiedSampler
from covey.k_selection.valley.discrete_columns import (
    MAX_DISCRETE_LEVELS,
    JitteredColumn,
    group_indicator_columns,
    jitter_columns,
)
from covey.numerics.labels import NOISE
from covey.numerics.unique import UniqueRows, find_unique_rows
from covey.runtime.arrays import FloatArray, IntArray

_MAX_RADIAL_JITTER_COLUMNS = 8
_MAX_ELEMENTS, _MIN_SAMPLE_SIZE = 1 << 21, 4000
_MAX_SAMPLE_SIZE = 20_000
_MAX_DIMENSIONS = 40
_MAX_PCA_ROWS = 2000
_MIN_COMPLETE_FRACTION = 0.8
_IMPUTATION_ITERATIONS = 6
_MIN_COMBINATIONS_PER_PROTOTYPE = 2
_MIN_DUPLICATED_FRACTION = 0.25  # of the unique rows


@dataclass(frozen=True)
class DiscreteColumns:
    """The columns whose discreteness alone must not create a valley."""

    values: FloatArray  # (n_points, n_discrete), centered
    loadings: FloatArray  # (n_discrete, n_dimensions) maps a direction to these columns
    variable_ids: IntArray  # (n_discrete,) from 0; shared by one category's indicators
    max_contributions: FloatArray  # (n_variables,)
    steps: FloatArray  # (n_discrete,)
    jitter_covariance: FloatArray  # (n_dimensions, n_dimensions) of uniform jitter over `steps`
    jitter: FloatArray  # (n_points,) uniform on (-1/2, 1/2)


@dataclass(frozen=True)
class DensitySample:
    """Weighted points that represent a table in the valley test."""

    points: FloatArray  # (n_points, n_dimensions), centered
    weights: FloatArray | None
    row_indices: IntArray  # (n_points,) the source row of each point
    discrete: DiscreteColumns | None


def get_density_sample_size(space: MetricSpace) -> int:
    """Return the valley test's sample size, which decreases with the columns of `space`."""
    return int(np.clip(_MAX_ELEMENTS // space.n_columns, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))


def draw_density_sample(
    space: MetricSpace,
    row_indices: IntArray,
    codes: IntArray,
    weights: FloatArray | None,
    rng: np.random.Generator,
) -> tuple[DensitySample, IntArray]:
    """Return a sample of `row_indices`, stratified by `codes`, and each point's index into them.

    Noise rows are included, since omitting them would create spurious valleys.
    """
    sample_indices: IntArray = (
        np.arange(len(row_indices)) if weights is None else np.flatnonzero(weights)
    )
    is_sample = len(sample_indices) > get_density_sample_size(space)
    if is_sample:
        strata = np.where(codes == NOISE, codes.max() + 1, codes)
        sample_indices, sampling_weights, _ = StratifiedSampler(strata, weights).draw_sample(
            get_density_sample_size(space), rng
        )
        weights = (
            sampling_weights if weights is None else sampling_weights * weights[sample_indices]
        )
    elif weights is not None:
        weights = weights[sample_indices]
    values = space.compute_coordinates(row_indices[sample_indices])
    if space.metric in ANGULAR_METRICS and values.shape[1] <= _MAX_RADIAL_JITTER_COLUMNS:
        # Every chord of a sphere has a valley, so spread the points through the ball.
        n_dimensions = max(values.shape[1] - (space.metric == "correlation"), 1)
        values = values * rng.random((len(values), 1)) ** (1 / n_dimensions)
    has_observed = ~np.isnan(values).all(axis=1)
    if not has_observed.all() and has_observed.any():
        values, sample_indices = values[has_observed], sample_indices[has_observed]
        weights = None if weights is None else weights[has_observed]
    sample = _embed_rows(values, weights, rng, is_sample=is_sample)
    return sample, sample_indices[sample.row_indices]


def _embed_rows(
    values: FloatArray, weights: FloatArray | None, rng: np.random.Generator, *, is_sample: bool
) -> DensitySample:
    """Build a sample from float64 `values`, which may hold NaN. `weights` must be positive."""
    values = values[:, np.fmax.reduce(values) > np.fmin.reduce(values)]
    if not values.shape[1]:
        return DensitySample(np.zeros((1, 1)), None, np.zeros(1, np.intp), None)
    row_indices = np.arange(len(values))
    is_complete = np.asarray(~np.isnan(values).any(axis=1))
    if is_complete.mean() >= _MIN_COMPLETE_FRACTION:
        row_indices = row_indices[is_complete]
    selected, weights = _select_independent_rows(
        values[row_indices], None if weights is None else weights[row_indices], is_sample
    )
    row_indices = row_indices[selected]

    points = values[row_indices]
    columns = {} if _is_replicated_prototypes(points) else jitter_columns(points, rng)
    for index, column in columns.items():
        points[:, index] = column.values
    if not is_complete[row_indices].all():
        _impute_missing(points, rng)
    points -= points[0]
    points -= points.mean(axis=0)
    scale = np.abs(points).max() or 1.0  # Prevents overflow and underflow of squares.
    points /= scale
    axes = _compute_principal_axes(points, rng) if points.shape[1] > _MAX_DIMENSIONS else None
    discrete = _find_discrete_columns(columns, points, scale, axes, rng)
    return DensitySample(points if axes is None else points @ axes, weights, row_indices, discrete)


def _select_independent_rows(
    values: FloatArray, weights: FloatArray | None, is_sample: bool
) -> tuple[IntArray, FloatArray | None]:
    """Return the indices and weights of the rows that count as independent observations.

    Copies of a continuous row are no more evidence of a peak than one row. On a small discrete
    grid, however, duplicates arise by chance, and their counts are the only evidence.
    """
    unique = _find_duplicate_rows(values)
    all_indices = np.arange(len(values))
    if unique is None and weights is None:
        return all_indices, None
    unique = unique or UniqueRows(all_indices, all_indices)
    first_indices, total_weights = unique.first_indices, unique.sum_weights(weights)
    are_counts = weights is None or not (is_sample or (weights % 1).any())
    if (are_counts or is_sample) and _has_chance_duplicates(values[first_indices]):
        if weights is None or is_sample:
            return all_indices, weights
        n_points = int(min(float(total_weights.sum()), _MAX_SAMPLE_SIZE))
        weight_quantiles = (np.arange(n_points) + 0.5) * (total_weights.sum() / n_points)
        return first_indices[np.cumsum(total_weights).searchsorted(weight_quantiles)], None
    if (unique.sum_weights() > 1).mean() >= _MIN_DUPLICATED_FRACTION:
        return first_indices, total_weights
    return all_indices, weights


def _find_duplicate_rows(values: FloatArray) -> UniqueRows | None:
    """Return the unique rows, or None if none are duplicated."""
    unique_rows = find_unique_rows(values)
    return unique_rows if len(unique_rows.first_indices) < len(values) else None


def _has_chance_duplicates(unique_values: FloatArray) -> bool:
    """Return whether the grid of column values is small enough for chance duplicates."""
    if len(unique_values) <= MAX_DISCRETE_LEVELS:
        return True
    log_grid_size = 0.0
    for column in unique_values.T:
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        steps = np.diff(levels)
        is_grid = len(levels) <= MAX_DISCRETE_LEVELS or np.median(steps) < 1.01 * steps.min()
        if not is_grid and len(levels) > len(unique_values) / 2:
            return False
        log_grid_size -= np.log(np.sum((counts / counts.sum()) ** 2)) if len(levels) else 0
    return bool(log_grid_size < 2 * np.log(len(unique_values)))


def _is_replicated_prototypes(values: FloatArray) -> bool:
    """Return whether the rows are copies of a few prototypes on which several columns agree.

    Independent categorical columns also give few unique rows, but in every combination of levels.
    """
    pilot = values[: 4 * MAX_DISCRETE_LEVELS]
    if (
        len(np.unique(pilot[:, 0])) > MAX_DISCRETE_LEVELS
        or (unique := _find_duplicate_rows(values)) is None
    ):
        return False
    unique_values = values[unique.first_indices]
    if len(unique_values) > MAX_DISCRETE_LEVELS or np.isnan(unique_values).any():
        return False
    n_levels = 1 + np.count_nonzero(np.diff(np.sort(unique_values, axis=0), axis=0), axis=0)
    binary_columns = unique_values[:, n_levels == 2]
    n_indicators = np.unique(
        group_indicator_columns(binary_columns > binary_columns.min(axis=0)), return_counts=True
    )[1]
    n_levels = np.append(n_levels[n_levels > 2], np.maximum(n_indicators, 2))
    return bool(
        np.log2(n_levels).sum() >= np.log2(_MIN_COMBINATIONS_PER_PROTOTYPE * len(unique_values))
    )


def _impute_missing(points: FloatArray, rng: np.random.Generator) -> None:
    """Impute `points` in place by Gibbs sampling from one Gaussian. Means would create peaks."""
    is_missing = np.isnan(points)
    incomplete_columns = np.flatnonzero(is_missing.any(axis=0))
    for column in incomplete_columns:
        observed = points[~is_missing[:, column], column]
        points[is_missing[:, column], column] = rng.choice(
            observed if len(observed) else [0.0], len(points) - len(observed)
        )
    points -= points[0]
    means, scales = points.mean(axis=0), points.std(axis=0)
    standardized = np.asfortranarray((points - means) / np.where(scales > 0, scales, 1))
    ridge = (1e-3 + points.shape[1] / len(points)) * np.eye(points.shape[1])
    for _ in range(_IMPUTATION_ITERATIONS):
        precision = np.linalg.inv(standardized.T @ standardized / len(standardized) + ridge)
        for column in incomplete_columns:
            row_indices, conditional_precision = (
                np.flatnonzero(is_missing[:, column]),
                precision[column, column],
            )
            residuals = standardized[row_indices] @ precision[column] / conditional_precision
            standardized[row_indices, column] += (
                rng.normal(0, conditional_precision**-0.5, len(row_indices)) - residuals
            )
    points[is_missing] = (standardized * scales + means)[is_missing]


def _compute_principal_axes(points: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return (n_columns, at most _MAX_DIMENSIONS) PCA axes, independent of any clustering."""
    if len(points) > _MAX_PCA_ROWS:
        points = points[rng.choice(len(points), _MAX_PCA_ROWS, replace=False)]
    n_axes = min(_MAX_DIMENSIONS, max(1, len(points) - 1))
    return PCA(n_axes).fit(points).components_.T


def _find_discrete_columns(
    columns: dict[int, JitteredColumn],
    points: FloatArray,
    scale: float,
    axes: FloatArray | None,
    rng: np.random.Generator,
) -> DiscreteColumns | None:
    """Collect the `columns` with a limited contribution, or return None if there are none."""
    discrete = {index: column for index, column in columns.items() if column.max_contribution < 1}
    if not discrete:
        return None
    column_indices, variable_ids = np.array(list(discrete)), np.arange(len(discrete))
    max_contributions, steps = np.array(
        [(column.max_contribution, column.step) for column in discrete.values()]
    ).T
    indicators = np.flatnonzero([column.is_indicator for column in discrete.values()])
    if len(indicators):
        binary_columns = np.column_stack(
            [columns[index].values for index in column_indices[indicators]]
        )
        variable_ids[indicators] = indicators[
            group_indicator_columns(binary_columns > np.fmin.reduce(binary_columns))
        ]
    _, first_indices, variable_ids = np.unique(variable_ids, return_index=True, return_inverse=True)
    steps = steps / scale
    loadings = (np.eye(points.shape[1]) if axes is None else axes)[column_indices]
    jitter_covariance = (loadings.T * steps**2 / 12) @ loadings
    jitter = rng.uniform(-0.5, 0.5, len(points))
    return DiscreteColumns(
        points[:, column_indices],
        loadings,
        variable_ids,
        max_contributions[first_indices],
        steps,
        jitter_covariance,
        jitter,
    )
