"""The latent trait model: the null hypothesis that latent classes only slice a continuum.

Columns are independent given one or two Gaussian factors. A category's logits and a number's mean
are linear in the factors (Bock's nominal response model, and factor analysis).
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from covey.runtime.arrays import FloatArray, IntArray
from covey.table.schema import ColumnSchema, Kind, Schema
from covey.table.table import Table

MAX_FACTOR_COUNT = 2
_NODES_PER_AXIS = {0: 1, 1: 31, 2: 11}  # by the number of factors
_MAX_NODE_RADIUS = 3.5
_MIN_LOG_STD = math.log(0.2)  # of a standardized column, so that tied values stay bounded
_MAX_ITERATIONS = 60
_TOLERANCE = 0.02  # in log-likelihood per iteration


class TraitData(NamedTuple):
    """Sufficient statistics of each row. Those of a missing value are 0."""

    indicators: FloatArray  # (n_rows, n_levels) of all categorical columns
    level_starts: IntArray  # (n_categorical,) the first level of each column
    powers: FloatArray  # (3, n_rows, n_numeric): 1, x and x ** 2, for standardized x
    weights: FloatArray

    @classmethod
    def from_table(
        cls, table: Table, columns: Sequence[ColumnSchema], weights: FloatArray | None
    ) -> TraitData:
        """Encode `columns` of `table`, omitting levels that no row of positive weight has."""
        weights = np.ones(table.n_rows) if weights is None else weights
        blocks, numbers = [np.empty((table.n_rows, 0))], [np.empty((3, table.n_rows, 0))]
        encoded = Schema(tuple(columns)).encode_columns(table)[0]
        for column, values in zip(columns, encoded, strict=True):
            is_observed = ~np.isnan(values) & (weights > 0)
            if len(levels := np.unique(values[is_observed])) < 2:
                continue
            if column.kind != Kind.NUMERIC:
                blocks.append((values[:, None] == levels).astype(np.float64))
                continue
            observed = values[is_observed].astype(np.float64)
            standardized = np.where(is_observed, (values - observed.mean()) / observed.std(), 0)
            numbers.append(np.stack([is_observed, standardized, standardized**2])[:, :, None])
        starts = np.cumsum([block.shape[1] for block in blocks])[:-1]
        return cls(np.hstack(blocks), starts, np.concatenate(numbers, axis=2), weights)


def compute_trait_bic(data: TraitData, factor_count: int) -> float:
    """Return the BIC of the model with `factor_count` factors, up to a constant of `data`."""
    design, log_priors = _build_quadrature(factor_count)
    level_count, numeric_count = data.indicators.shape[1], data.powers.shape[2]
    initial = np.append(_initialize_coefficients(data, factor_count), np.zeros(numeric_count))
    bounds = [(None, None)] * (len(initial) - numeric_count)
    total_weight = float(data.weights.sum())
    result = minimize(
        compute_loss,
        initial,
        (data, design, log_priors),
        "L-BFGS-B",
        jac=True,
        bounds=bounds + [(_MIN_LOG_STD, None)] * numeric_count,
        options={"maxiter": _MAX_ITERATIONS, "ftol": _TOLERANCE / total_weight / len(initial)},
    )
    free_count = level_count - len(data.level_starts) + numeric_count
    parameter_count = (factor_count + 1) * free_count - math.comb(factor_count, 2)
    return 2 * total_weight * float(result.fun) + parameter_count * math.log(total_weight)


def _build_quadrature(factor_count: int) -> tuple[FloatArray, FloatArray]:
    """Return a grid's (n_nodes, 1 + factor_count) design matrix, and its Gaussian log weights."""
    axis = np.linspace(-_MAX_NODE_RADIUS, _MAX_NODE_RADIUS, _NODES_PER_AXIS[factor_count])
    design = np.array([(1.0, *node) for node in product(axis, repeat=factor_count)])
    squared_radii = np.sum(design[:, 1:] ** 2, axis=1)
    is_inside = squared_radii <= _MAX_NODE_RADIUS**2 + 1e-9
    priors = np.exp(-squared_radii[is_inside] / 2)
    return design[is_inside], np.log(priors / priors.sum())


def _initialize_coefficients(data: TraitData, factor_count: int) -> FloatArray:
    """Return (1 + factor_count, n_levels + n_numeric): the marginals, and principal axes."""
    values = np.hstack([data.indicators, data.powers[1]])
    means = np.average(values, axis=0, weights=data.weights)
    centered = values - means
    axes = np.linalg.eigh((centered.T * data.weights) @ centered)[1][:, ::-1][:, :factor_count]
    level_count = data.indicators.shape[1]
    intercepts = np.append(np.log(means[:level_count]), means[level_count:])
    return np.vstack([intercepts, math.sqrt(values.shape[1]) / 2 * axes.T])


def compute_loss(
    parameters: FloatArray, data: TraitData, design: FloatArray, log_priors: FloatArray
) -> tuple[float, FloatArray]:
    """Return the mean negative log-likelihood and its gradient.

    `parameters` holds the flattened coefficients, and then each numeric column's log std.
    """
    indicators, starts, powers, weights = data
    level_count, split = indicators.shape[1], len(parameters) - powers.shape[2]
    log_stds, linear = parameters[split:], design @ parameters[:split].reshape(design.shape[1], -1)
    logits, means = linear[:, :level_count], linear[:, level_count:]
    level_counts, precisions = np.diff(starts, append=level_count), np.exp(-2 * log_stds)
    log_probabilities = logits - np.logaddexp.reduceat(logits, starts, 1).repeat(level_counts, 1)
    posterior = indicators @ log_probabilities.T + log_priors
    if means.size:
        posterior += powers[1] @ (means * precisions).T
        posterior -= powers[0] @ (means**2 * precisions / 2 + log_stds).T
        posterior -= (powers[2] @ precisions / 2)[:, None]
    maxima = posterior.max(axis=1, keepdims=True)
    np.exp(posterior - maxima, out=posterior)
    totals, weights = posterior.sum(axis=1), weights / weights.sum()
    posterior *= (weights / totals)[:, None]

    counts, (sizes, sums, squares) = posterior.T @ indicators, posterior.T @ powers
    column_counts = np.add.reduceat(counts, starts, 1).repeat(level_counts, 1)
    linear_gradient = np.hstack(
        [counts - column_counts * np.exp(log_probabilities), (sums - means * sizes) * precisions]
    )
    std_gradient = ((squares - 2 * means * sums + means**2 * sizes) * precisions - sizes).sum(0)
    gradient = np.append(design.T @ linear_gradient, std_gradient)
    return -float(weights @ (np.log(totals) + maxima[:, 0])), -gradient
