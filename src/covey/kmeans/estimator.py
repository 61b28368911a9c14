"""k-means as a scikit-learn estimator."""

import sys
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from covey.dataset.array import Dataset
from covey.dataset.parameter_validation import check_choice, check_count, check_number, get_rng
from covey.kmeans.data import METRICS, FeatureNames
from covey.kmeans.fit import fit_kmeans
from covey.kmeans.plan import select_plan
from covey.kmeans.predict import compute_center_distances, compute_inertia, predict_labels
from covey.kmeans.result import KMeansFit
from covey.kmeans.settings import KMeansSettings
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import validate_dataset

_RANDOM_STARTS = 10


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """k-means clustering, with refinement that escapes the local optima of Lloyd's algorithm.

    X may be dense or sparse. In dense X, NaN is a missing value and is omitted from distances.

    Parameters
    ----------
    n_clusters : int
    init : "k-means++", "random" or array of shape (n_clusters, n_features)
        An array of centers keeps its order. Otherwise clusters are numbered by descending size.
    n_init : int or "auto"
        Number of starts; the best is returned. "auto" is 1, or 10 for unrefined random starts.
    refine : bool or "auto"
        Whether to search for a better local optimum. "auto" is True unless `init` is an array.
    metric : "euclidean" or "cosine"
        "cosine" clusters the directions of the rows, and returns centers of unit norm.
    max_iter : int
        Maximum number of Lloyd iterations on the full data.
    tol : float
        Stop when the squared center shifts sum to at most `tol` times the mean column variance.
        A refined fit stops when the relative SSE decrease is at most `tol / 10`.
    random_state : int, NumPy generator or None
    verbose : int
        If positive, report the execution plan and the progress on standard error.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
        -1 for a row with no observed value or, for cosine, a row of zeros. Lazy if X is lazy.
    inertia_ : float
        The weighted sum of squared distances, or of cosine distances, to the nearest center.
    cluster_sizes_ : array of shape (n_clusters,)
        The total sample weight of each cluster.
    n_iter_ : int
    converged_ : bool
        False if the fit stopped at `max_iter`.
    n_features_in_, feature_names_in_
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike = "k-means++",
        n_init: int | str = "auto",
        refine: bool | str = "auto",
        metric: str = "euclidean",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: int | np.random.Generator | np.random.RandomState | None = 0,
        verbose: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.refine = refine
        self.metric = metric
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Compute the clustering of X.

        Parameters
        ----------
        X : array, sparse matrix, dataframe or Dask collection of shape (n_samples, n_features)
            In dense X with the Euclidean metric, NaN is a missing value.
        y : ignored
        sample_weight : array of shape (n_samples,) or None
            Non-negative frequency weights. A row of weight zero affects no center.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter or a value is invalid, or X has fewer distinct rows than `n_clusters`.
        """
        dataset = validate_dataset(self, X, sample_weight, reset=True, accept_sparse=True)
        settings, rng = self._validate_settings(dataset), get_rng(self.random_state)
        plan = select_plan(dataset, settings)
        if self.verbose:
            print(plan, file=sys.stderr, flush=True)
        progress = _print_progress if self.verbose else None
        self._set_fit_result(
            fit_kmeans(dataset, settings, rng, progress, self._feature_names, plan)
        )
        return self

    def _set_fit_result(self, fit: KMeansFit) -> None:
        """Store `fit` as the fitted attributes. Input validation sets those that describe X."""
        self.cluster_centers_, self.labels_ = fit.centers, fit.labels
        self.inertia_, self.cluster_sizes_ = fit.inertia, fit.sizes
        self.n_iter_, self.converged_ = fit.n_iter, fit.converged

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> IntArray:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> FloatArray:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: ArrayLike) -> IntArray:
        """Return the index of each row's nearest center."""
        return predict_labels(
            self._validate_new_data(X), self.cluster_centers_, self.metric, self._feature_names
        )

    def transform(self, X: ArrayLike) -> FloatArray:
        """Return each row's distance to every center, of shape (n_samples, n_clusters)."""
        return compute_center_distances(
            self._validate_new_data(X), self.cluster_centers_, self.metric, self._feature_names
        )

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the negative inertia of X."""
        dataset = self._validate_new_data(X, sample_weight)
        return -compute_inertia(dataset, self.cluster_centers_, self.metric, self._feature_names)

    def _validate_new_data(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Dataset:
        """Return X as a dataset. Raise if the estimator is unfitted or the columns differ."""
        check_is_fitted(self, "cluster_centers_")
        return validate_dataset(self, X, sample_weight, reset=False, accept_sparse=True)

    def _validate_settings(self, dataset: Dataset) -> KMeansSettings:
        """Validate the parameters against `dataset`, and resolve the "auto" values."""
        n_clusters = check_count("n_clusters", self.n_clusters)
        if n_clusters > dataset.n_rows:
            raise ValueError(
                f"n_clusters={n_clusters}, but X has only n_samples={dataset.n_rows} rows. "
                "Decrease n_clusters."
            )
        init = self._validate_init(n_clusters, dataset.n_columns)
        is_init_method = isinstance(init, str)
        refine = check_choice("refine", self.refine, ("auto", True, False))
        refine = is_init_method if refine == "auto" else bool(refine)
        if isinstance(self.n_init, str):
            check_choice("n_init", self.n_init, ("auto",))
            n_init = _RANDOM_STARTS if is_init_method and init == "random" and not refine else 1
        else:
            n_init = check_count("n_init", self.n_init)
        return KMeansSettings(
            n_clusters,
            init,
            n_init if is_init_method or refine else 1,  # Restarts from fixed centers are identical.
            refine,
            check_choice("metric", self.metric, METRICS),
            check_count("max_iter", self.max_iter),
            check_number("tol", self.tol),
        )

    def _validate_init(self, n_clusters: int, n_columns: int) -> str | FloatArray:
        """Return `init` as a method name, or as a finite (n_clusters, n_columns) array."""
        if isinstance(self.init, str) or callable(self.init):
            return str(check_choice("init", self.init, ("k-means++", "random")))
        centers = np.asarray(self.init, np.float64)
        if centers.shape != (n_clusters, n_columns):
            raise ValueError(
                f"init has shape {centers.shape}, but (n_clusters, n_features) is "
                f"({n_clusters}, {n_columns})."
            )
        if not np.isfinite(centers).all():
            row, column = np.argwhere(~np.isfinite(centers))[0]
            raise ValueError(
                f"init has {centers[row, column]} in row {row}, column {column}. "
                "Replace it with a finite number."
            )
        return centers

    @property
    def _feature_names(self) -> FeatureNames:
        return getattr(self, "feature_names_in_", None)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.metric == "euclidean"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _print_progress(stage: str, step: int, value: float) -> None:
    """Print to stderr the step's `value`: the best SSE of a search, or Lloyd's SSE decrease."""
    description = f"best SSE {value:.8g}" if stage == "search" else f"SSE down by {value:.4g}"
    print(f"{stage} step {step}: {description}", file=sys.stderr, flush=True)
