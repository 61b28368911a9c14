"""The k to recommend for a segmentation when the data has no clusters."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from covey.evaluation.adapters.candidates import CandidateFits
from covey.evaluation.estimators import clone_with_k
from covey.evaluation.stability import (
    MIN_STABLE_JACCARD,
    ReferenceClustering,
    iter_resampled_jaccard,
)
from covey.k_selection import messages
from covey.runtime.arrays import FloatArray

_FALLBACK_KS = range(6, 1, -1)
_MIN_CLUSTER_FRACTION = 0.05
_N_RESAMPLES, _MAX_RESAMPLE_ROWS = 8, 1000


def select_fallback_k(
    candidates: CandidateFits, fitted_ks: list[int], rng: np.random.Generator
) -> tuple[int | None, list[str]]:
    """Return the largest k in `_FALLBACK_KS` whose clusters are large and stable, and a note."""
    stability_by_k = {}
    for k in (k for k in _FALLBACK_KS if k in fitted_ks):
        sizes = candidates[k].sizes
        if sizes.min() < _MIN_CLUSTER_FRACTION * sizes.sum():
            continue
        reference = ReferenceClustering(
            candidates.row_indices, candidates[k].codes, candidates.weights
        )
        resamples = iter_resampled_jaccard(
            clone_with_k(candidates.problem.estimator, k),
            candidates.space,
            reference,
            _MAX_RESAMPLE_ROWS,
            rng,
        )
        stability_by_k[k] = _compute_min_stability(resamples, k)
        if stability_by_k[k] >= MIN_STABLE_JACCARD:
            return k, [messages.format_fallback_note(k, is_stable=True)]
    multi_cluster_ks = [k for k in fitted_ks if k > 1]
    if not multi_cluster_ks:
        return None, []
    k = (
        max(stability_by_k, key=stability_by_k.__getitem__)
        if stability_by_k
        else multi_cluster_ks[0]
    )
    return k, [messages.format_fallback_note(k, is_stable=False)]


def _compute_min_stability(resamples: Iterable[FloatArray], n_clusters: int) -> float:
    """Return the minimum mean Jaccard over clusters, stopping once stability is unreachable."""
    jaccard_sums = np.zeros(n_clusters)
    for count, scores in enumerate(islice(resamples, _N_RESAMPLES), 1):
        jaccard_sums[: len(scores)] += np.nan_to_num(scores)
        if count - jaccard_sums.min() > (1 - MIN_STABLE_JACCARD) * _N_RESAMPLES:
            break
    return float(jaccard_sums.min() / count)
