"""Rousseeuw's (1987) silhouette, which compares intra-cluster and nearest-cluster distances."""

from typing import Any

import numpy as np

from covey.dataset.dask_collections import check_not_lazy
from covey.dataset.parameter_validation import check_count, get_rng
from covey.distance.base import DistanceProvider
from covey.distance.pairwise import create_distance_provider
from covey.evaluation.labels import compute_cluster_sizes, encode_cluster_labels
from covey.evaluation.silhouette_values import (
    Estimate,
    compute_exact_silhouettes,
    compute_mean_silhouette,
    estimate_mean_silhouettes,
)
from covey.evaluation.stratified_sampling import StratifiedSampler
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.table.array_validation import validate_weights

__all__ = ["Estimate", "silhouette_samples", "silhouette_score"]


@limit_blas_threads()
def silhouette_samples(
    X: Any, labels: Any, *, metric: Any = "euclidean", sample_weight: Any = None, **options: Any
) -> FloatArray:
    """Return each row's silhouette value, from -1 (misassigned) to 1 (well clustered).

    Parameters
    ----------
    X : array or dataframe of shape (n_rows, n_columns)
        With `metric="precomputed"`, a square or condensed distance matrix.
    labels : array of shape (n_rows,)
        Numbers or strings. A row whose label is -1 or missing is unassigned.
    metric : str or callable
        Any metric that `covey.distances` accepts.
    sample_weight : array of shape (n_rows,), optional
        Frequency weights.
    **options
        `kinds`, `column_weights` and the options of a SciPy metric, as for `covey.distances`.

    Returns
    -------
    ndarray of shape (n_rows,)
        0 for a row in a singleton cluster, and NaN for an unassigned row.
    """
    distances, codes, weights = _validate_inputs(X, labels, metric, sample_weight, options)
    return compute_exact_silhouettes(distances, codes[None], weights)[0]


@limit_blas_threads()
def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_weight: Any = None,
    sample_size: int | None = None,
    random_state: Any = 0,
    **options: Any,
) -> Estimate:
    """Return the mean silhouette value of the assigned rows.

    Takes the parameters of `silhouette_samples`, and:

    Parameters
    ----------
    sample_size : int, optional
        Estimate the score from about this many rows, with at least 10 from every cluster.
    random_state : int, generator or None
        Seeds the sample.

    Returns
    -------
    Estimate
        A float with a `standard_error`, which is 0 unless the rows were sampled.
    """
    distances, codes, weights = _validate_inputs(X, labels, metric, sample_weight, options)
    if sample_size is None or check_count("sample_size", sample_size, 2) >= distances.n_rows:
        return compute_mean_silhouette(
            compute_exact_silhouettes(distances, codes[None], weights)[0], weights
        )
    sample = StratifiedSampler(codes, weights).draw_sample(sample_size, get_rng(random_state))
    return estimate_mean_silhouettes(distances, codes[None], weights, sample)[0]


def _validate_inputs(
    X: Any, labels: Any, metric: Any, sample_weight: Any, options: dict[str, Any]
) -> tuple[DistanceProvider, IntArray, FloatArray | None]:
    """Return the distance provider, cluster codes and weights. Requires at least two clusters."""
    check_not_lazy(X, "A silhouette")
    distances = create_distance_provider(X, metric, **options)
    codes = encode_cluster_labels(labels, distances.n_rows).codes
    weights = validate_weights(sample_weight, distances.n_rows)
    n_clusters = np.count_nonzero(compute_cluster_sizes(codes, weights))
    if n_clusters < 2:
        raise ValueError(
            f"The silhouette requires at least 2 clusters, but labels has {n_clusters} (excluding "
            "-1 and rows of weight zero). To test for more than one cluster, use covey.choose_k."
        )
    return distances, codes, weights
