"""Principal component analysis as a scikit-learn estimator."""

from numbers import Integral, Real
from operator import attrgetter
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted
lazy import polars as pl  # Slow to import, and unsafe under fork.

from covey.dataset.array import Dataset
from covey.dataset.dask_collections import to_single_column
from covey.dataset.parameter_validation import check_choice, get_rng
from covey.decomposition.base import BaseProjector
from covey.decomposition.pca import diagnostics, row_diagnostics
from covey.decomposition.pca.fit import (
    PCAFitResult,
    PCASettings,
    compute_moments_within_memory,
    fit_pca,
    fit_pca_from_moments,
)
from covey.decomposition.pca.model import compute_scores, impute_missing_values, reconstruct_rows
from covey.decomposition.underflow import check_underflow
from covey.numerics.moments import Moments, compute_moments, merge_moments
from covey.runtime.arrays import Array, FloatArray
from covey.runtime.blas import limit_blas_threads
from covey.table.array_validation import raise_invalid_value_error, to_dataset, validate_dataset

_SOLVER_ALIASES = {
    **{name: name for name in ("auto", "covariance", "gram", "krylov", "svd")},
    "covariance_eigh": "covariance",
    "arpack": "krylov",
    "randomized": "krylov",
    "full": "svd",
}


class PCA(BaseProjector):
    """Principal component analysis of dense or sparse rows, with weights and missing values.

    Parameters
    ----------
    n_components : int, float, "parallel" or None
        A count; a fraction of the variance to explain, between 0 and 1; "parallel" for Horn's
        parallel analysis; or None for min(n_rows, n_columns).
    standardize : bool
        Divide each column by its standard deviation, so as to decompose the correlations.
    whiten : bool
        Scale scores to unit variance. A zero-variance axis scores zero.
    svd_solver : {"auto", "covariance", "gram", "krylov", "svd"}
        "auto" selects the lowest estimated cost. All agree. scikit-learn's names are accepted too.
    random_state : int, generator or None
        Seeds the Lanczos start vectors, the quantization of the Gram matrix, and parallel analysis.

    Attributes
    ----------
    components_ : (n_components, n_columns)
        Unit axes, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : (n_components,)
    mean_, scale_ : (n_columns,)
        What is subtracted from each column, and what it is then divided by.
    loadings_, column_cos2_, column_contributions_ : (n_columns, n_components)
        Correlations of columns with components, their squares, and the squared axis entries.
    noise_variance_ : float
        The mean variance of the discarded components.
    projection_ : Projection
        The fitted parameters as arrays.
    n_components_, n_samples_, n_iter_, svd_solver_
        The number of components, the total weight, the number of EM iterations, and the solver.
    """

    # Scoring reads `projection_`, so assigning to these must raise rather than be ignored.
    mean_ = property(attrgetter("projection_.mean"))
    scale_ = property(attrgetter("projection_.scale"))
    components_ = property(attrgetter("projection_.components"))
    explained_variance_ = property(attrgetter("projection_.variances"))
    loadings_ = property(attrgetter("projection_.correlations"))

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        standardize: bool = False,
        whiten: bool = False,
        svd_solver: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components of X (n_rows, n_columns), in which NaN is a missing value."""
        self._fit(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> FloatArray:
        """Fit, and return exactly what `transform(X)` would."""
        dataset = self._fit(X, sample_weight)
        return compute_scores(self.projection_, dataset, self._feature_names)

    @limit_blas_threads()
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add complete rows. The result is that of one fit to all rows so far, in any batches."""
        settings, is_first = self._validate_settings(), not hasattr(self, "_moments")
        dataset = validate_dataset(self, X, sample_weight, reset=is_first, accept_sparse=True)
        if not is_first and self._moments is None:
            raise ValueError(
                "This PCA was fitted without a covariance matrix, so rows cannot be added to it. "
                "Use partial_fit from the first batch on, or fit with svd_solver='covariance'."
            )
        data_moments = compute_moments_within_memory(dataset, float64=True)
        if not np.isfinite(data_moments.scatter.diagonal()).all():
            raise_invalid_value_error(dataset, self._feature_names, allow_missing=False)
        if not is_first and self._moments is not None:
            data_moments = merge_moments(self._moments, data_moments)
        if data_moments.weights[0] > 1:
            variances = data_moments.scatter.diagonal() / data_moments.weights[0]
            check_underflow(
                dataset,
                data_moments.means,
                variances,
                self._feature_names,
                is_scaled=settings.standardize,
            )
            self._set_fit_result(fit_pca_from_moments(data_moments, settings))
        self._moments: Moments | None = data_moments
        return self

    def transform(self, X: Any) -> FloatArray:
        """Return scores (n_rows, n_components), imputing missing values by conditional means."""
        dataset = self._validate_dataset(X)
        return compute_scores(self.projection_, dataset, self._feature_names)

    def inverse_transform(self, X: Any) -> FloatArray:
        """Return the rows, in the original units, that have these scores and no residual."""
        check_is_fitted(self)
        scores = to_dataset(X, owner="PCA")
        if scores.n_columns != self.n_components_:
            raise ValueError(
                f"X has {scores.n_columns} columns, but there are {self.n_components_} components. "
                "Pass scores, as `transform` returns them."
            )
        return reconstruct_rows(self.projection_, scores)

    def impute(self, X: Any) -> FloatArray:
        """Return dense X with each missing value replaced by its conditional mean."""
        check_is_fitted(self)
        return impute_missing_values(
            self.projection_, validate_dataset(self, X, reset=False), self._feature_names
        )

    def score_samples(self, X: Any) -> FloatArray:
        """Return each row's log density under probabilistic PCA."""
        return self._compute_diagnostic(X, row_diagnostics.compute_log_density)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log density."""
        densities = to_dataset(to_single_column(self.score_samples(X)), sample_weight)
        return float(compute_moments(densities).means.item())

    def get_covariance(self) -> FloatArray:
        """Return the probabilistic model's covariance, in the original units."""
        check_is_fitted(self)
        return diagnostics.compute_model_covariance(self.projection_, inverse=False)

    def get_precision(self) -> FloatArray:
        """Return the pseudo-inverse of `get_covariance()`."""
        check_is_fitted(self)
        return diagnostics.compute_model_covariance(self.projection_, inverse=True)

    def hotelling_t2(self, X: Any) -> FloatArray:
        """Return each row's squared Mahalanobis distance from the mean, within the components."""
        return self._compute_diagnostic(X, row_diagnostics.compute_hotelling_t2)

    def residual_distance(self, X: Any) -> FloatArray:
        """Return each row's distance from the space of the components, after any scaling."""
        return self._compute_diagnostic(X, row_diagnostics.compute_residual_distance)

    def row_cos2(self, X: Any) -> FloatArray:
        """Return the fraction of each row's squared distance from the mean on each component."""
        return self._compute_diagnostic(X, row_diagnostics.compute_row_cos2, per_component=True)

    def row_contributions(self, X: Any) -> FloatArray:
        """Return the fraction of each component's variance that a row of weight 1 contributes."""
        return self._compute_diagnostic(
            X, row_diagnostics.compute_row_contributions, per_component=True
        )

    def column_summary(self) -> Any:
        """Return a polars frame with one row for each component and column."""
        check_is_fitted(self)
        return pl.DataFrame(
            {
                "component": np.repeat(self.get_feature_names_out(), self.n_features_in_).tolist(),
                "column": np.tile(self._get_column_names(), self.n_components_).tolist(),
                "coefficient": self.components_.ravel(),
                "loading": self.loadings_.T.ravel(),
                "cos2": self.column_cos2_.T.ravel(),
                "contribution": self.column_contributions_.T.ravel(),
            }
        )

    def varimax(self, *, normalize: bool = True) -> diagnostics.Rotation:
        """Rotate the components so that each column loads on few of them.

        `normalize` weights all columns equally (Kaiser normalization), as R does.
        """
        check_is_fitted(self)
        return diagnostics.compute_varimax_rotation(
            self.projection_, self._get_column_names(), normalize
        )

    @property
    def column_cos2_(self) -> FloatArray:
        return self.loadings_**2

    @property
    def column_contributions_(self) -> FloatArray:
        return self.components_.T**2

    def _validate_settings(self) -> PCASettings:
        """Validate the estimator's parameters, and return them with solver aliases resolved."""
        n_components: Any = self.n_components
        if (
            isinstance(n_components, Integral)
            and not isinstance(n_components, bool)
            and int(n_components) >= 1
        ):
            n_components = int(n_components)
        elif isinstance(n_components, Real) and 0 < float(n_components) < 1:
            n_components = float(n_components)
        elif not (
            n_components is None or (isinstance(n_components, str) and n_components == "parallel")
        ):
            raise ValueError(
                f"n_components={n_components!r}, but it must be an integer of at least 1, a "
                "fraction of the variance between 0 and 1, 'parallel' or None."
            )
        if not (isinstance(self.random_state, int) and self.random_state >= 0):
            get_rng(self.random_state)  # Validates the seed, even if this fit does not use it.
        return PCASettings(
            n_components,
            bool(check_choice("standardize", self.standardize, (False, True))),
            bool(check_choice("whiten", self.whiten, (False, True))),
            _SOLVER_ALIASES[check_choice("svd_solver", self.svd_solver, _SOLVER_ALIASES)],
            self.random_state,
        )

    def _fit(self, X: Any, sample_weight: Any) -> Dataset:
        """Replace the fitted attributes by those of a fit to X, and return X as a dataset."""
        settings = self._validate_settings()
        self._clear_fitted_state()
        dataset = validate_dataset(self, X, sample_weight, reset=True, accept_sparse=True)
        self._set_fit_result(fit_pca(dataset, settings, self._feature_names))
        return dataset

    def _fit_covariance(self, covariance: FloatArray) -> Self:
        """Fit to a positive semidefinite `covariance` of centered columns, and return self."""
        self.n_features_in_ = n_columns = len(covariance)
        # The row count is unknown. This one is the smallest that allows full rank.
        moments = Moments(
            np.array([n_columns + 1.0]), np.zeros((1, n_columns)), covariance * n_columns
        )
        self._set_fit_result(fit_pca_from_moments(moments, self._validate_settings()))
        return self

    def _set_fit_result(self, result: PCAFitResult) -> None:
        """Set the fitted attributes from `result`, and keep its moments for `partial_fit`."""
        self.projection_ = projection = result.projection
        self.explained_variance_ratio_ = projection.variance_ratios
        self.singular_values_ = np.sqrt(projection.variances * (projection.total_weight - 1))
        self.noise_variance_ = projection.noise_variance
        self.n_components_ = self._n_features_out = len(projection.variances)
        total_weight = projection.total_weight
        self.n_samples_ = int(total_weight) if total_weight.is_integer() else total_weight
        self.n_iter_, self.svd_solver_, self._moments = result.n_iter, result.solver, result.moments

    def _validate_dataset(self, X: Any) -> Dataset:
        """Check that the estimator is fitted, and return X as a dataset with the fitted columns."""
        check_is_fitted(self)
        return validate_dataset(self, X, reset=False, accept_sparse=True)

    def _compute_diagnostic(
        self, X: Any, diagnostic: row_diagnostics.RowDiagnostic, per_component: bool = False
    ) -> FloatArray:
        """Return `diagnostic` of each row of X: one value, or one per component."""
        dataset = self._validate_dataset(X)
        n_outputs = self.n_components_ if per_component else None
        return row_diagnostics.compute_row_diagnostic(
            self.projection_, dataset, diagnostic, n_outputs, self._feature_names
        )

    def _get_column_names(self) -> Array:
        """Return the names of the input columns, or "x0", "x1", ... if they had none."""
        default = [f"x{column}" for column in range(self.n_features_in_)]
        return np.array(
            default if self._feature_names is None else self._feature_names, dtype=object
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
