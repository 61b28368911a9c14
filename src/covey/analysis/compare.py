"""Comparison of the clustering methods on one table."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from covey.analysis.methods.gaussian_mixture import GaussianMixtureMethod
from covey.analysis.selection.density import DensityClusters
from covey.analysis.selection.thresholds import THRESHOLDS
from covey.dataset.dask_collections import check_not_lazy
from covey.dataset.parameter_validation import check_count, get_rng
from covey.decomposition.pca.estimator import PCA
from covey.distance.pairwise import create_distance_provider
from covey.evaluation.estimators import clone_with_k, fit_labels
from covey.evaluation.labels import compute_cluster_sizes, compute_contingency_table
from covey.evaluation.metric_space import NumericSpace
from covey.evaluation.silhouette_values import find_comparable_rows
from covey.evaluation.stability import stability
from covey.hierarchy.estimators import AgglomerativeClustering, DivisiveClustering
from covey.k_selection.choose_k import choose_k
from covey.k_selection.scores import compute_mean_silhouettes
from covey.kmeans.estimator import KMeans
from covey.kmedoids.estimator import KMedoids
from covey.mixture.estimator import LatentClasses
from covey.numerics.labels import NOISE
from covey.preprocessing.estimator import TableEncoder
from covey.preprocessing.mixed import encode_numeric_columns
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.error_context import map_row_numbers
from covey.table.array_validation import validate_weights
from covey.table.schema import Kinds, resolve_kinds
from covey.table.table import to_table

_MAX_COMPARED_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`.

    Attributes
    ----------
    k : int
    methods : polars.DataFrame
        One row per `method`: its `silhouette`, the mean (`stability`) and minimum
        (`least_stability`) of its clusters' stabilities, its mean `agreement` with the other
        methods, and the fraction of the weight in its `smallest` cluster.
    agreement : polars.DataFrame
        The adjusted Rand index of each pair of methods.
    labels : dict
        Each method's labels for `rows`.
    rows : ndarray
        The indices of the compared rows: all that have a value, or a sample of a large table.
    separation_in_components : float
        The fraction of k-means' between-cluster sum of squares in the first k - 1 principal
        components. Near 1, a plot of those components shows all of the separation.
    notes : tuple of str
    """

    k: int
    methods: pl.DataFrame
    agreement: pl.DataFrame
    labels: dict[str, IntArray]
    rows: IntArray
    separation_in_components: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        scores = self.methods.select("method", "silhouette", "stability", "agreement").fill_null(
            np.nan
        )
        components_phrase = "component holds" if self.k == 2 else f"{self.k - 1} components hold"
        lines = [f"{f'k = {self.k}':18}silhouette  stability  agreement"]
        lines += ["{:18}{:10.2f}{:11.2f}{:11.2f}".format(*row) for row in scores.iter_rows()]
        lines.append(
            f"The first {components_phrase} {self.separation_in_components:.0%} of k-means' "
            "separation."
        )
        return "\n".join([*lines, *self.notes])


@limit_blas_threads()
def compare(
    table: Any,
    k: int | None = None,
    *,
    sample_weight: Any = None,
    kinds: Kinds = None,
    scaling: str = "balanced",
    n_resamples: int = 10,
    random_state: Any = 0,
) -> Comparison:
    """Cluster one table with each method, and compare the results.

    The methods are k-means, Ward, DIANA, latent classes, k-medoids, a Gaussian mixture, and HDBSCAN
    cut at its deepest density gaps. The last two are omitted, with a note, if they give fewer than
    `k` clusters. All use the numeric features of `TableEncoder`, but latent classes model
    categories directly. Every silhouette is computed on those features, and favors round clusters.

    Parameters
    ----------
    table : dataframe, dict or array
        Numeric and categorical columns, with missing values allowed.
    k : int, optional
        By default, the `k` that `choose_k` selects for k-means, or else its `useful_k`.
    sample_weight : array of shape (n_rows,), optional
        Frequency weights.
    kinds, scaling
        As for `TableEncoder`. With `scaling="none"`, numeric columns are not scaled.
    n_resamples : int
        The number of resamples for each method's stability.
    random_state : int, generator or None
    """
    check_not_lazy(table, "compare")
    table, rng, notes = to_table(table), get_rng(random_state), []
    weights = validate_weights(sample_weight, table.n_rows)
    row_indices = np.arange(table.n_rows)
    encoding = (
        TableEncoder(kinds=kinds, scaling=scaling).fit(table, sample_weight=weights).encoding_
    )
    kinds = {
        name: kind for name, kind in resolve_kinds(table, kinds).items() if name in encoding.sources
    }
    n_rows = table.n_rows
    if n_rows > _MAX_COMPARED_ROWS:
        candidate_indices = row_indices if weights is None else np.flatnonzero(weights)
        row_indices = np.sort(
            rng.choice(
                candidate_indices, min(_MAX_COMPARED_ROWS, len(candidate_indices)), replace=False
            )
        )
    X = encoding.transform(table.take(row_indices)).values
    if not (has_values := ~np.isnan(X).all(axis=1)).any():
        raise ValueError("No row of the table can be clustered: all values are missing.")
    row_indices, X = row_indices[has_values], X[has_values]
    if len(row_indices) < n_rows:
        notes.append(f"Compared on {len(row_indices):,} of the {n_rows:,} rows.")
    table = encode_numeric_columns(table.take(row_indices), encoding, X)
    weights = None if weights is None else weights[row_indices]
    if (is_empty := np.isnan(X).all(axis=0)).any():
        X = X[:, ~is_empty]
    with map_row_numbers(row_indices):
        distances = create_distance_provider(X, "euclidean")
    if len(find_comparable_rows(distances)) < len(X):  # A tree needs a distance for every pair.
        X = PCA(1).fit(X, sample_weight=weights).projection_.imputer.impute_rows(X)
        notes.append("Some rows share no column, so distances use each gap's expected value.")
    if k is None:
        choice = choose_k(X, sample_weight=weights, random_state=rng)
        k = choice.k if choice.natural else choice.useful_k or 2
        notes.append(choice.reason)
    check_count("k", k, 2)

    seed = int(rng.integers(1 << 31))
    estimators_and_inputs: dict[str, tuple[Any, Any]] = {
        "k-means": (KMeans(k, random_state=seed), X),
        "Ward": (AgglomerativeClustering(k), X),
        "DIANA": (DivisiveClustering(k), X),
        "latent classes": (LatentClasses(k, kinds=kinds, random_state=seed), table),
        "k-medoids": (KMedoids(k, random_state=seed), X),
        "Gaussian mixture": (_create_mixture(k, X.shape[1], seed), X),
        "HDBSCAN": (DensityClusters(k, random_state=seed), X),
    }
    with map_row_numbers(row_indices):
        labels = {
            name: fit_labels(*estimator_and_input, weights)
            for name, estimator_and_input in estimators_and_inputs.items()
        }
    for name in ("Gaussian mixture", "HDBSCAN"):
        if not compute_cluster_sizes(labels[name], weights, k).all():
            del labels[name]
            notes.append(f"{name} is left out, since it cannot make {k} groups of these rows.")
    stability_options: dict[str, Any] = {
        "sample_weight": weights,
        "n_resamples": n_resamples,
        "random_state": seed,
    }
    stabilities = [
        stability(*estimators_and_inputs[name], labels=labels[name], **stability_options)
        for name in labels
    ]
    jaccards = [result.jaccard for result in stabilities]
    notes += dict.fromkeys(note for result in stabilities for note in result.notes)
    sizes = [compute_cluster_sizes(codes, weights, k) for codes in labels.values()]
    space, all_indices = NumericSpace(X, "euclidean", weights), np.arange(len(X))
    silhouettes = compute_mean_silhouettes(space, all_indices, list(labels.values()), weights, rng)
    n_scored = max(score.n_scored for score in silhouettes)
    if n_scored < (len(X) if weights is None else np.count_nonzero(weights)):
        notes.append(f"The silhouettes come from {n_scored:,} of those {len(X):,} rows.")

    rand_indices = np.eye(len(labels))
    for (i, left_codes), (j, right_codes) in combinations(enumerate(labels.values()), 2):
        rand_indices[i, j] = rand_indices[j, i] = compute_adjusted_rand(
            left_codes, right_codes, weights
        )
    methods = pl.DataFrame(
        {
            "method": list(labels),
            "silhouette": np.array(silhouettes),
            "stability": [float(np.nanmean(scores)) for scores in jaccards],
            "least_stability": [float(np.nanmin(scores)) for scores in jaccards],
            "agreement": (rand_indices.sum(axis=1) - 1) / (len(labels) - 1),
            "smallest": [float(size.min() / size.sum()) for size in sizes],
        }
    )
    agreement = pl.DataFrame(
        {"method": list(labels), **dict(zip(labels, rand_indices, strict=True))}
    )
    separation = compute_separation_in_components(X, estimators_and_inputs["k-means"][0], weights)
    return Comparison(k, methods, agreement, labels, row_indices, separation, tuple(notes))


def _create_mixture(k: int, feature_count: int, seed: int) -> BaseEstimator:
    """Return an unfitted Gaussian mixture, with diagonal covariances if there are many features."""
    is_wide = feature_count > THRESHOLDS.max_column_count
    method = GaussianMixtureMethod(
        "gaussian-mixture", covariance_type="diag" if is_wide else "full"
    )
    return clone_with_k(method.create_estimator(seed), k)


def compute_adjusted_rand(
    left_codes: IntArray, right_codes: IntArray, weights: FloatArray | None
) -> float:
    """Return Hubert and Arabie's adjusted Rand index over the rows assigned in both clusterings.

    scikit-learn's version does not accept `weights`.
    """
    is_assigned = (left_codes != NOISE) & (right_codes != NOISE)
    contingency = compute_contingency_table(left_codes, right_codes, weights)[1:, 1:].astype(
        np.float64
    )
    self_pairs = (
        is_assigned.sum()
        if weights is None
        else (weights * np.minimum(weights, 1))[is_assigned].sum()
    )
    joint_pairs, left_pairs, right_pairs, total_pairs = (
        np.sum(sizes**2) - self_pairs
        for sizes in (contingency, contingency.sum(1), contingency.sum(0), contingency.sum())
    )
    expected_pairs = left_pairs * right_pairs / total_pairs
    max_excess_pairs = (left_pairs + right_pairs) / 2 - expected_pairs
    return float((joint_pairs - expected_pairs) / max_excess_pairs) if max_excess_pairs > 0 else 1.0


def compute_separation_in_components(
    X: FloatArray, kmeans: KMeans, weights: FloatArray | None
) -> float:
    """Return the fraction of the between-cluster sum of squares in the first k - 1 components."""
    centers, sizes = kmeans.cluster_centers_, kmeans.cluster_sizes_
    offsets = (centers - np.average(centers, axis=0, weights=sizes)) * np.sqrt(sizes)[:, None]
    components = PCA(min(len(centers) - 1, *X.shape)).fit(X, sample_weight=weights).components_
    return min(1.0, float(np.sum((offsets @ components.T) ** 2) / np.sum(offsets**2)))
