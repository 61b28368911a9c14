"""The classical criteria for k, which are reported alongside the valley test."""

from collections.abc import Callable, Mapping

import numpy as np

from covey.evaluation.cluster_means import compute_cluster_means
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray


def compute_sse(values: FloatArray, codes: IntArray, weights: FloatArray | None) -> float:
    """Return the weighted SSE about the cluster means, ignoring noise rows and missing values."""
    row_weights = (codes != NOISE) * (1.0 if weights is None else weights)
    is_missing = np.isnan(values)
    residuals = values - values[is_missing.argmin(axis=0), np.arange(values.shape[1])]
    residuals -= compute_cluster_means(residuals, codes, weights)[np.maximum(codes, 0)]
    residuals[is_missing] = 0
    return float(row_weights @ np.einsum("ij,ij->i", residuals, residuals))


def find_elbow(sse: Mapping[int, float]) -> int | None:
    """Return the k whose SSE lies furthest below the chord from the first to the last."""
    if len(sse) < 3:
        return None
    ks, values = np.array(list(sse)), np.array(list(sse.values()))
    chord = np.interp(ks, ks[[0, -1]], values[[0, -1]])
    return int(ks[1 + (chord - values)[1:-1].argmax()])


def compute_elbow_scores(sse: Mapping[int, float]) -> dict[int, float]:
    """Return, by k, the log ratio of the SSE decrease per step up to k to that after k.

    A tree's decreases are not monotonic, so the minimum before is compared with the maximum after.
    """
    ks = [k for k in sse if k - 1 in sse]
    sse_decreases = np.maximum([sse[k - 1] - sse[k] for k in ks], 1e-12 * max(sse.values()) or 1.0)
    min_earlier, max_later = (
        np.minimum.accumulate(sse_decreases),
        np.maximum.accumulate(sse_decreases[::-1])[::-1],
    )
    ratios = np.log(min_earlier[:-1] / max_later[1:]).tolist()
    return {k: ratio for k, ratio in zip(ks, ratios, strict=False) if k + 1 in sse}


def compute_calinski_harabasz(sse: float, total_sse: float, n: float, k: int) -> float | None:
    """Return the Calinski-Harabasz index for `n` rows, or None unless 1 < k < n and sse > 0."""
    return (total_sse - sse) / (k - 1) / (sse / (n - k)) if 1 < k < n and sse > 0 else None


def compute_spherical_bic(sse: float, sizes: FloatArray, n_columns: int) -> float | None:
    """Return the BIC of spherical Gaussian clusters with a common variance. Lower is better."""
    sizes = sizes[sizes > 0]
    n, k = sizes.sum(), len(sizes)
    if not (n > k and sse > 0):
        return None
    variance = sse / (n_columns * (n - k))
    log_likelihood = sizes @ np.log(sizes / n) - n_columns / 2 * (
        n * np.log(2 * np.pi * variance) + n - k
    )
    return float(k * (n_columns + 1) * np.log(n) - 2 * log_likelihood)


def compute_gap_statistic(
    fit_sse_by_k: Callable[[FloatArray], Mapping[int, float]],
    values: FloatArray,
    n_references: int,
    rng: np.random.Generator,
) -> tuple[dict[int, float], dict[int, float]]:
    """Return Tibshirani, Walther and Hastie's (2001) gap at each k, and its standard error.

    `fit_sse_by_k` returns an array's SSE at each k. References are uniform in the PCA bounding box.
    """
    observed = {k: sse for k, sse in fit_sse_by_k(values).items() if sse > 0}
    centered = values - values.mean(axis=0)
    scores = centered @ np.linalg.svd(centered, full_matrices=False)[2].T
    low, high = scores.min(axis=0), scores.max(axis=0)
    references = [fit_sse_by_k(rng.uniform(low, high, scores.shape)) for _ in range(n_references)]
    reference_log_sse = np.log([[reference[k] for k in observed] for reference in references])
    gaps = reference_log_sse.mean(axis=0) - np.log(list(observed.values()))
    errors = reference_log_sse.std(axis=0) * np.sqrt(1 + 1 / n_references)
    by_k = [dict(zip(observed, statistics.tolist(), strict=True)) for statistics in (gaps, errors)]
    return by_k[0], by_k[1]


def select_k_by_gap(gaps: Mapping[int, float], errors: Mapping[int, float]) -> int | None:
    """Return the first k whose gap statistic is within one standard error of the maximum.

    The original rule stops at the first plateau, and so often misses clusters at a larger k.
    """
    if not gaps:
        return None
    best_k = max(gaps, key=gaps.__getitem__)
    return next(k for k, gap in gaps.items() if gap >= gaps[best_k] - errors[best_k])
