"""ICL: a criterion for latent classes that stays valid when categories have many levels.

BIC adds a penalty of ln(n) per probability, as if all n rows had informed it. With few rows per
level, that masks real classes. The integrated completed likelihood (Biernacki, Celeux and Govaert,
2010) integrates the probabilities out instead, under a Dirichlet prior.
"""

import math

import numpy as np
from scipy.special import gammaln, xlogy

from covey.mixture.model import LatentClassModel
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.schema import Kind
from covey.table.table import Table

# Pseudo-counts per level. At the maximum, a column is effectively the same in every class.
_CONCENTRATIONS = np.geomspace(0.01, 1e4, 13)


def compute_icl(
    model: LatentClassModel, table: Table, labels: IntArray, weights: FloatArray | None
) -> float:
    """Return -2 ln p(`table`, `labels`), up to a constant. Lower is better, as for BIC."""
    weights = np.where(labels == NOISE, 0, 1.0 if weights is None else weights)
    class_count = len(model.shares)
    sizes = np.bincount(labels.clip(0), weights, class_count)
    penalty = math.log(max(sizes.sum(), 1)) / 2
    log_likelihood = xlogy(sizes, sizes / sizes.sum()).sum() - penalty * (class_count - 1)
    for column, values in zip(
        model.schema.columns, model.schema.encode_columns(table)[0], strict=True
    ):
        is_included = (weights > 0) & ~np.isnan(values)
        values, classes, observed_weights = (
            values[is_included],
            labels[is_included],
            weights[is_included],
        )
        if column.kind == Kind.NUMERIC:
            stds = model.deviations[column.name][classes]
            standardized = (values - model.means[column.name][classes]) / stds
            log_likelihood -= (observed_weights * (standardized**2 / 2 + np.log(stds))).sum()
            log_likelihood -= 2 * penalty * class_count
        else:
            counts = np.zeros((class_count, len(column.levels)))
            np.add.at(counts, (classes, values.astype(np.intp)), observed_weights)
            log_likelihood += _integrate_probabilities(counts[:, counts.any(axis=0)])
    return -2 * float(log_likelihood)


def _integrate_probabilities(counts: FloatArray) -> float:
    """Return the Dirichlet-multinomial log-likelihood of (n_classes, n_levels) `counts`.

    The prior is centered on the marginal frequencies, with the concentration that fits best.
    """
    if not counts.size:
        return 0.0
    frequencies, sizes = counts.sum(axis=0) / counts.sum(), counts.sum(axis=1)
    return max(
        float(
            (
                gammaln(counts + concentration * frequencies) - gammaln(concentration * frequencies)
            ).sum()
        )
        - float((gammaln(sizes + concentration) - gammaln(concentration)).sum())
        for concentration in _CONCENTRATIONS * len(frequencies)
    )
