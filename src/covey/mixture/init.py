"""The starts of a latent class search: k-means++ seeding, and split-merge moves on a fit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey.dataset.array import Block
from covey.mixture.moves import (
    MAX_SPLIT_OFFSET,
    draw_seed_indices,
    draw_split_merge_moves,
    sample_indices,
)
from covey.mixture.parameter_layout import ParameterLayout
from covey.runtime.arrays import FloatArray

_MAX_CANDIDATES = 256
_INITIAL_STD_FACTOR = 0.5
_SPLIT_MERGE_SMOOTHING = 0.01


@dataclass(frozen=True, eq=False)
class LatentClassStartGenerator:
    layout: ParameterLayout
    robust_parameters: FloatArray  # one class, from medians and interquartile ranges
    pooled_parameters: FloatArray  # the one-class maximum likelihood fit
    sample: Block  # packed
    n_classes: int
    rng: np.random.Generator

    def draw_starts(self, n_starts: int) -> FloatArray:
        """Return (n_starts, n_classes, layout.size) parameters, seeded as in k-means++."""
        parameters, points, weights = _draw_candidates(
            self.layout, self.robust_parameters, self.pooled_parameters, self.sample, self.rng
        )
        starts = parameters[draw_seed_indices(points, weights, n_starts, self.n_classes, self.rng)]
        starts[:, :, 0] = 1 / self.n_classes
        return starts

    def draw_split_merge_starts(self, parameters: FloatArray, n_starts: int) -> FloatArray:
        """Return copies of `parameters`, each with two classes merged and a diffuse one split."""
        layout, start_indices = self.layout, np.arange(n_starts)
        parameters = smooth_probabilities(
            parameters, layout, self.pooled_parameters, _SPLIT_MERGE_SMOOTHING
        )
        probabilities, stds = parameters[:, layout.level_slice], parameters[:, layout.std_slice]
        priors, means = parameters[:, 0], parameters[:, layout.mean_slice]
        mean_stds = priors @ stds
        points = np.hstack((2 * np.sqrt(probabilities), means / mean_stds))
        entropies = np.log(stds).sum(axis=1) - (probabilities * np.log(probabilities)).sum(axis=1)
        target, source, split = draw_split_merge_moves(
            priors, points, entropies, n_starts, self.rng
        )

        starts = np.tile(parameters, (n_starts, 1, 1))
        merged_priors = priors[target] + priors[source]
        starts[start_indices, target] += (priors[source] / merged_priors)[:, None] * (
            parameters[source] - parameters[target]
        )
        starts[start_indices, target, 0] = merged_priors
        starts[start_indices, split], starts[start_indices, source] = _split_classes(
            layout, starts[start_indices, split], mean_stds, self.rng
        )
        return starts

    def adapt_to_more_rows(self, parameters: FloatArray, n_fitted_rows: int) -> FloatArray:
        """Smooth the probabilities, since the new rows may have levels that the sample lacks."""
        return smooth_probabilities(
            parameters, self.layout, self.pooled_parameters, 1 / n_fitted_rows
        )


def smooth_probabilities(
    parameters: FloatArray, layout: ParameterLayout, pooled_parameters: FloatArray, fraction: float
) -> FloatArray:
    """Mix in a `fraction` of the pooled probabilities, since EM converges slowly near zero."""
    smoothed = parameters.copy()
    smoothed[..., layout.level_slice] += fraction * (
        pooled_parameters[layout.level_slice] - parameters[..., layout.level_slice]
    )
    return smoothed


class SeedCandidates(NamedTuple):
    """Rows from which the initial classes are seeded."""

    parameters: FloatArray  # (n_candidates, layout.size) between the pooled fit and each row
    points: FloatArray  # (n_candidates, n_levels + n_numeric) centered coordinates for seeding
    weights: FloatArray


def _draw_candidates(
    layout: ParameterLayout,
    robust_parameters: FloatArray,
    pooled_parameters: FloatArray,
    sample: Block,
    rng: np.random.Generator,
) -> SeedCandidates:
    """Draw seed rows from the packed `sample`, and build an initial class around each."""
    values = sample.values
    weights = np.ones(len(values)) if sample.weights is None else sample.weights
    if len(values) > _MAX_CANDIDATES:
        drawn, counts = np.unique(
            sample_indices(weights[None], _MAX_CANDIDATES, rng), return_counts=True
        )
        values, weights = values[drawn], counts.astype(np.float64)

    parameters = np.tile(pooled_parameters, (len(values), 1))
    numeric_values = values[:, : layout.n_numeric]
    parameters[:, layout.mean_slice] = numeric_values = np.where(
        np.isnan(numeric_values), robust_parameters[layout.mean_slice], numeric_values
    )
    # With stds inflated by an outlier, the classes would be indistinguishable and EM would stall.
    # The stds must also differ, or two classes would share the outlier and both be inflated.
    stds = np.minimum(pooled_parameters[layout.std_slice], robust_parameters[layout.std_slice])
    parameters[:, layout.std_slice] = (_INITIAL_STD_FACTOR + 1e-6 * np.arange(len(values)))[
        :, None
    ] * stds
    points = (numeric_values - robust_parameters[layout.mean_slice]) / stds
    if layout.column_groups:
        indicators = layout.compute_level_indicators(values)
        level_residuals = (
            indicators
            - layout.sum_levels_by_column(indicators) * pooled_parameters[layout.level_slice]
        )
        parameters[:, layout.level_slice] += level_residuals / 2
        points = np.hstack((points, level_residuals))
    return SeedCandidates(parameters, points, weights)


def _split_classes(
    layout: ParameterLayout, parents: FloatArray, mean_stds: FloatArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Split each of `parents` in a random direction that favors its highest-variance columns."""
    noise = rng.uniform(-1, 1, parents.shape)
    stds = parents[:, layout.std_slice]
    offsets = noise[:, layout.mean_slice] * (stds / mean_stds) ** 2
    offsets *= MAX_SPLIT_OFFSET / np.abs(offsets).max(axis=1, keepdims=True, initial=1e-300)
    children = np.array([parents, parents])
    signs = np.array([1, -1])[:, None, None]
    children[..., 0] /= 2
    children[..., layout.mean_slice] += signs * offsets * stds
    children[..., layout.std_slice] *= np.sqrt(1 - offsets**2)
    levels = children[..., layout.level_slice]
    levels *= 1 + signs * MAX_SPLIT_OFFSET * noise[:, layout.level_slice]
    levels /= layout.sum_levels_by_column(levels)
    return children[0], children[1]
