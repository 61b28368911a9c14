"""Agreement and association between the clusters and a column of known classes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from covey._text import format_count, format_list, format_percent
from covey.analysis.compare import compute_adjusted_rand
from covey.evaluation.labels import EncodedLabels
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray

_RAND_PHRASES = ((0.85, "match {} closely"), (0.5, "largely follow {}"))
# Cohen's conventions for a large, medium and small association.
_ASSOCIATION_PHRASES = ((0.5, "strongly"), (0.3, "clearly"), (0.1, "somewhat"), (0, "slightly"))
_SIGNIFICANCE_LEVEL = 0.05
_MAX_LISTED_CLUSTERS = 8


@dataclass(frozen=True)
class LabelAgreement:
    label: str
    adjusted_rand: float
    cramers_v: float
    p_value: float
    rates: dict[str, list[float | None]]  # by class: its fraction of each cluster's labeled rows
    text: str


def compute_agreement(
    label: str,
    classes: EncodedLabels,
    labels: IntArray,
    n_clusters: int,
    weights: FloatArray | None,
) -> LabelAgreement | None:
    """Compare cluster `labels` with `classes`. Return None if under two rows have both."""
    is_compared = (classes.codes != NOISE) & (labels != NOISE)
    if weights is not None:
        is_compared &= weights > 0
    if np.count_nonzero(is_compared) < 2:
        return None
    row_weights = np.ones(is_compared.sum()) if weights is None else weights[is_compared]
    shape = len(classes.labels), n_clusters
    flat_indices = np.ravel_multi_index((classes.codes[is_compared], labels[is_compared]), shape)
    counts = np.bincount(flat_indices, row_weights, shape[0] * shape[1]).reshape(shape)
    # Kish's effective sample size: unequal weights carry less evidence than their sum.
    sample_size = row_weights.sum() ** 2 / np.square(row_weights).sum()
    cramers_v, p_value, class_index = _compute_association(counts, sample_size)
    with np.errstate(invalid="ignore"):
        rates = counts / counts.sum(axis=0)

    rand_index = round(compute_adjusted_rand(classes.codes, labels, weights), 3)
    text = _format_verdict(label, rand_index, cramers_v, p_value)
    if rand_index < _RAND_PHRASES[0][0] and np.count_nonzero(counts.any(axis=0)) > 1:
        overall_rate = counts[class_index].sum() / counts.sum()
        text += (
            f" {label} is {classes.labels[class_index]} for {_format_rates(rates[class_index])}, "
            f"against {format_percent(overall_rate)} "
            f"overall{'' if weights is None else ', by weight'}."
        )
    if unlabeled_count := np.count_nonzero((classes.codes == NOISE) & (labels != NOISE)):
        text += f" This leaves out {format_count(int(unlabeled_count), 'row')} with no {label}."
    rates_by_class = {
        str(name): [None if np.isnan(rate) else round(rate, 4) for rate in class_rates]
        for name, class_rates in zip(classes.labels, rates.tolist(), strict=True)
    }
    return LabelAgreement(label, rand_index, round(cramers_v, 3), p_value, rates_by_class, text)


def _compute_association(counts: FloatArray, sample_size: float) -> tuple[float, float, int]:
    """Return Cramér's V, the chi-squared p-value, and the class that contributes most to both.

    `counts` has shape (n_classes, n_clusters), and may have empty rows and columns.
    """
    joint = counts / counts.sum()
    expected = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    contributions = (np.square(joint - expected) / np.where(expected > 0, expected, 1)).sum(axis=1)
    class_count, cluster_count = (np.count_nonzero(joint.any(axis=axis)) for axis in (1, 0))
    class_index = int(contributions.argmax())
    if min(class_count, cluster_count) < 2:
        return 0.0, 1.0, int(joint.sum(axis=1).argmax())
    phi_squared = contributions.sum()
    p_value = chdtrc((class_count - 1) * (cluster_count - 1), sample_size * phi_squared)
    cramers_v = np.sqrt(phi_squared / (min(class_count, cluster_count) - 1))
    return float(cramers_v), float(p_value), class_index


def _format_verdict(label: str, rand_index: float, cramers_v: float, p_value: float) -> str:
    """Describe the agreement by `rand_index` if it is high, and otherwise by `cramers_v`."""
    for min_rand_index, phrase in _RAND_PHRASES:
        if rand_index >= min_rand_index:
            index = f"adjusted Rand index {rand_index:.2f}; 0 is chance, 1 the same"
            return f"The groups {phrase.format(label)} ({index})."
    # The Rand index is near 0 for a rare outcome, however much its rate differs between clusters.
    if p_value >= _SIGNIFICANCE_LEVEL:
        verdict = f"{label} differs between the groups by no more than chance would allow"
    else:
        strength = next(word for minimum, word in _ASSOCIATION_PHRASES if cramers_v >= minimum)
        verdict = f"{label} differs {strength} between the groups"
    return f"{verdict} (Cramér's V {cramers_v:.2f}; 0 is no link, 1 the strongest)."


def _format_rates(rates: FloatArray) -> str:
    """List each cluster's rate in descending order or, for many clusters, the two extremes."""
    clusters = np.argsort(-rates, stable=True)[: np.count_nonzero(~np.isnan(rates))]
    phrases = [f"{format_percent(rates[cluster])} of group {cluster}" for cluster in clusters]
    if len(phrases) > _MAX_LISTED_CLUSTERS:
        return f"between {phrases[-1]} and {phrases[0]}"
    return format_list(phrases, _MAX_LISTED_CLUSTERS)
