"""The starts of a Gaussian mixture: partitions around centers, and split-merge moves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Literal, NamedTuple, get_args

import numpy as np

from covey.dataset.array import ArrayDataset, Block
from covey.kmeans.data import TooFewRowsError
from covey.kmeans.fit import fit_kmeans
from covey.kmeans.settings import KMeansSettings
from covey.mixture.em import EMProblem
from covey.mixture.family import EStepResult
from covey.mixture.gaussian.family import Components, GaussianFamily, pool_covariances
from covey.mixture.gaussian.matrices import (
    build_diagonal_matrices,
    compute_cholesky_factors,
    compute_outer_products,
    compute_precision_factors,
    get_diagonals,
    multiply_by_transpose,
    multiply_vectors,
    transpose_matrices,
)
from covey.mixture.gaussian.regularization import DataSummary
from covey.mixture.moves import (
    MAX_SPLIT_OFFSET,
    draw_seed_indices,
    draw_split_merge_moves,
)
from covey.runtime.arrays import FloatArray

InitMethod = Literal["kmeans", "k-means++", "random", "random_from_data"]
INIT_METHODS: tuple[InitMethod, ...] = get_args(InitMethod)

# An E step with such narrow components assigns each row wholly to its nearest center.
_HARD_ASSIGNMENT_SCALE = 1e-20
_MIN_SCALE = 1e-120  # keeps the precisions of such components finite
# With such wide components, in column stds, the responsibilities are nearly equal.
_SOFT_ASSIGNMENT_SCALE = 2.0
_WHITENING_RIDGE = 1e-4  # in correlation units; collinear columns must not amplify rounding
_POWER_ITERATIONS = 4


class InitialValues(NamedTuple):
    """The parts of a start that the user gave, with the shapes of `GaussianModel`."""

    weights: FloatArray | None = None
    means: FloatArray | None = None
    factors: FloatArray | None = None

    def override(self, family: GaussianFamily, starts: FloatArray) -> FloatArray:
        """Write the given values into `starts`, and return it."""
        for part, given in zip(family.unpack(starts), self, strict=True):
            if given is not None:
                part[:] = given
        return starts


def build_single_start(
    problem: EMProblem, family: GaussianFamily, given: InitialValues, summary: DataSummary
) -> FloatArray:
    """Return the start (n_components, size) at `given.means`, or of one component without them.

    Weights and covariances that are not given are those of the rows nearest to each mean.
    """
    if given.weights is not None and given.means is not None and given.factors is not None:
        return Components(given.weights, given.means, given.factors).pack()
    centers = summary.midranges[None] if given.means is None else given.means
    scales = np.full((1, len(family.ridge)), max(summary.ranges.max(), _MIN_SCALE))
    factors = build_diagonal_matrices(_HARD_ASSIGNMENT_SCALE * scales, family.width)
    return given.override(family, _fit_partitions(problem, family, centers[None], factors))[0]


def _fit_partitions(
    problem: EMProblem, family: GaussianFamily, centers: FloatArray, factors: FloatArray
) -> FloatArray:
    """Return the components of one EM step from `centers` (n_starts, n_components, n_columns).

    Rows are assigned as if a start's components shared the covariance whose Cholesky factor is its
    entry of `factors` (n_starts, n_columns, width).
    """
    n_starts, n_components, _ = centers.shape
    weights = np.full((n_starts, n_components), 1 / n_components)
    seeds = Components(weights, centers, factors[:, None].repeat(n_components, axis=1)).pack()
    dataset = problem.dataset.resize_blocks(family.estimate_work_per_row(weights.size))
    result = dataset.reduce(family.create_e_step(seeds), EStepResult.merge)
    moments = family.compute_moments(result.statistics, centers)
    # One pseudo-row of the pooled covariance keeps a small part from starting out singular.
    shrinkage = 1 / (1 + problem.n_rows * moments.weights[..., None, None])
    covariances = (1 - shrinkage) * moments.matrices + shrinkage * pool_covariances(moments)
    return family.build_parameters(moments._replace(matrices=covariances))


class _Coordinates(NamedTuple):
    """The sample's rows as center + `factor` times `points`."""

    points: FloatArray  # NaN where a value is missing
    factor: FloatArray  # (n_columns, width) lower triangular


@dataclass(frozen=True, eq=False)
class GaussianStartGenerator:
    stage: EMProblem  # in memory
    family: GaussianFamily
    summary: DataSummary  # of the full data
    n_components: int
    method: InitMethod
    given: InitialValues
    rng: np.random.Generator

    def draw_starts(self, n_starts: int) -> FloatArray:
        """Return starts that cycle through several coordinate systems.

        The likelihood ignores the coordinates, but a partition by distance does not.
        """
        centers, factors = [], []
        for index, (points, factor) in enumerate(islice(cycle(self._iter_coordinates()), n_starts)):
            centers.append(
                self._center + multiply_vectors(factor, self._draw_centers(points, index))
            )
            factors.append(factor)
        scale = _SOFT_ASSIGNMENT_SCALE if self.method == "random" else _HARD_ASSIGNMENT_SCALE
        starts = _fit_partitions(
            self.stage, self.family, np.array(centers), scale * np.array(factors)
        )
        return self.given.override(self.family, starts)

    def _draw_centers(self, points: FloatArray, start_index: int) -> FloatArray:
        """Return (n_components, n_columns) centers in the coordinates of `points`."""
        k, weights = self.n_components, self._weights
        if self.method == "kmeans":
            # Refined k-means nearly always finds the same partition, so one such start suffices.
            settings = KMeansSettings(k, refine=start_index == 0)
            try:
                return fit_kmeans(ArrayDataset(points, weights), settings, self.rng).centers
            except TooFewRowsError:  # Rows that differ only in what is missing coincide.
                pass
        points = np.nan_to_num(points)
        if self.method in ("kmeans", "k-means++"):
            return points[draw_seed_indices(points, weights, 1, k, self.rng)[0]]
        probabilities = weights / weights.sum()
        return points[self.rng.choice(len(points), k, replace=k > len(points), p=probabilities)]

    def draw_split_merge_starts(self, parameters: FloatArray, n_starts: int) -> FloatArray:
        """Return copies of `parameters`, each with two components merged and a wide one split."""
        width, starts = self.family.width, np.arange(n_starts)
        priors, means, factors = self.family.unpack(parameters)
        covariances = multiply_by_transpose(factors)
        pooled = pool_covariances(Components(priors, means, covariances))[0]
        whitener = transpose_matrices(compute_precision_factors(compute_cholesky_factors(pooled)))
        entropies = np.log(get_diagonals(factors)).sum(axis=1)
        target, source, split = draw_split_merge_moves(
            priors, multiply_vectors(whitener, means), entropies, n_starts, self.rng
        )
        weights, means, covariances = (
            np.repeat(part[None], n_starts, axis=0) for part in (priors, means, covariances)
        )

        weights[starts, target] += priors[source]
        fractions = (priors[source] / weights[starts, target])[:, None]
        differences = means[starts, source] - means[starts, target]
        means[starts, target] += fractions * differences
        between = compute_outer_products(differences * np.sqrt(1 - fractions), width)
        covariances[starts, target] += fractions[..., None] * (
            covariances[starts, source] - covariances[starts, target] + between
        )
        # Far components would merge into a matrix that is singular in floating point.
        self.family.regularize(means, covariances)

        offsets = self._draw_split_offsets(covariances[starts, split], whitener)
        weights[starts, split] = weights[starts, source] = weights[starts, split] / 2
        covariances[starts, split] -= compute_outer_products(offsets, width)
        covariances[starts, source] = covariances[starts, split]
        means[starts, source] = means[starts, split] + offsets
        means[starts, split] -= offsets
        return self.family.build_parameters(Components(weights, means, covariances))

    def _draw_split_offsets(self, covariances: FloatArray, whitener: FloatArray) -> FloatArray:
        """Return random offsets, biased to where `covariances` most exceed the pooled covariance.

        `whitener` is the inverse of the pooled covariance's Cholesky factor.
        """
        points: FloatArray = self.rng.standard_normal(covariances.shape[:2])
        for _ in range(_POWER_ITERATIONS):
            points /= np.abs(points).max(axis=1, keepdims=True)
            directions = multiply_vectors(transpose_matrices(whitener), points)
            offsets = multiply_vectors(covariances, directions)
            points = multiply_vectors(whitener, offsets)
        return MAX_SPLIT_OFFSET * offsets / np.sqrt(np.vecdot(offsets, directions))[:, None]

    def adapt_to_more_rows(self, parameters: FloatArray, n_fitted_rows: int) -> FloatArray:
        return parameters

    @cached_property
    def _sample(self) -> Block:
        return self.stage.dataset.take_all()

    @property
    def _weights(self) -> FloatArray:
        assert self._sample.weights is not None  # A stage is deduplicated.
        return self._sample.weights

    @cached_property
    def _center(self) -> FloatArray:
        """The column means of the sample; the midrange for a column that it never observes."""
        midranges = self.summary.midranges
        return midranges + self._average_observed(self._sample.values - midranges)

    def _iter_coordinates(self) -> Iterator[_Coordinates]:
        """Yield the sample under one scale for all columns, then standardized, then whitened."""
        centered, width = self._sample.values - self._center, self.family.width
        variances = self._average_observed(centered**2) + self.family.ridge
        stds = np.maximum(np.sqrt(variances), _MIN_SCALE)
        for scales in np.full(len(stds), stds.max()), stds:
            yield _Coordinates(centered / scales, build_diagonal_matrices(scales, width))
        if width > 1:
            points = np.nan_to_num(centered / stds)
            correlations = (points.T * (self._weights / self._weights.sum())) @ points
            factor = compute_cholesky_factors(correlations + _WHITENING_RIDGE * np.eye(width))
            yield _Coordinates(points @ compute_precision_factors(factor), stds[:, None] * factor)

    def _average_observed(self, values: FloatArray) -> FloatArray:
        """Return each column's weighted mean over its observed values, or 0 if it has none."""
        is_observed = ~np.isnan(values)
        totals = self._weights @ is_observed
        return self._weights @ np.where(is_observed, values, 0) / np.where(totals, totals, 1)
