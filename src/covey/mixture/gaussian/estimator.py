"""The Gaussian mixture estimator."""

import math
import sys
import warnings
from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from covey.dataset.array import Dataset
from covey.dataset.parameter_validation import check_choice, check_count, check_number, get_rng
from covey.mixture.gaussian.fit import (
    SEARCH_POLICY,
    GaussianFit,
    GaussianSettings,
    fit_gaussian_mixture,
)
from covey.mixture.gaussian.init import INIT_METHODS, InitialValues
from covey.mixture.gaussian.initial_values import validate_initial_values
from covey.mixture.gaussian.matrices import (
    COVARIANCE_TYPES,
    CovarianceType,
    compute_precision_factors,
    multiply_by_transpose,
    to_sklearn_shape,
)
from covey.mixture.gaussian.model import ColumnNames
from covey.mixture.model import LikelihoodTotals
from covey.mixture.search import MixtureSettings
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.table.array_validation import check_total_weight, validate_dataset

_MAX_REG_COVAR = 1e200


class GaussianMixture(DensityMixin, BaseEstimator):
    """A Gaussian mixture model (GMM), fitted by expectation-maximization from several starts.

    NaN is a missing value, and is marginalized out exactly. A Dask collection is fitted on all its
    rows, and per-row outputs are lazy.

    Parameters
    ----------
    n_components : int
    covariance_type : "full", "tied", "diag" or "spherical"
        A covariance matrix per component; one for all; a variance per component and column; or
        one variance per component.
    tol : float or "auto"
        Stop when an iteration changes the log-likelihood by at most this per row. "auto"
        ranges from 1e-6 for a thousand rows to 1e-4 for 100,000.
    reg_covar : float, "auto" or "resolution"
        Added to each variance. "auto" is 1e-6, times the squared range for a column whose range
        is below 1. "resolution" also puts a floor on the covariances, from the step between each
        column's values, so that no component collapses onto one level of a rating or indicator.
    max_iter : int
        Maximum number of iterations on all rows.
    n_init : int or "auto"
        Number of starts. "auto" uses 4, and then applies split-merge moves to the best. On large
        data the starts run on a sample, and the best are refined on all rows.
    init_params : "kmeans", "k-means++", "random" or "random_from_data"
        A start is the k-means partition, the partition around k-means++ seeds, nearly equal
        random responsibilities, or the partition around random rows.
    weights_init : array of shape (n_components,), optional
    means_init : array of shape (n_components, n_features), optional
        Makes a single start. The weights and covariances default to those of the nearest rows.
    precisions_init : array with the shape of `precisions_`, optional
    random_state : int, Generator or None
    warm_start : bool
        Whether `fit` continues from the previous fit.
    verbose : int
        If positive, report the log-likelihood on standard error.
    verbose_interval : int
        Number of iterations between reports.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
        In descending order, unless initial values or a warm start fix the components' order.
    means_ : array of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : array
        Of shape (n_components, n_features, n_features) for "full", (n_features, n_features) for
        "tied", (n_components, n_features) for "diag", and (n_components,) for "spherical".
    labels_ : array of shape (n_samples,)
        Each row's most probable component, or -1 if all its values are missing.
    log_likelihood_ : float
        The total over the rows.
    lower_bound_ : float
        The mean log-likelihood of the rows with an observed value.
    lower_bounds_ : list of float
        `lower_bound_` after each iteration.
    n_parameters_ : int
    bic_, aic_ : float
        On the training rows; lower is better. `bic_` is NaN if the weights sum to 1 or less.
    n_iter_ : int
    converged_ : bool
    n_features_in_, feature_names_in_
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int | str = "auto",
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Any = 0,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the components by EM.

        Parameters
        ----------
        X : array, dataframe or Dask collection of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,) or None
            Non-negative frequency weights.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter or a value is invalid, X has fewer distinct rows than `n_components`,
            or `reg_covar` is 0 and a covariance is singular.
        """
        self._fit_without_warning(X, sample_weight)
        if self.max_iter and not self.converged_:
            warnings.warn(
                f"EM did not converge in max_iter={self.max_iter} iterations. Increase max_iter or "
                "tol, or decrease n_components.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    @limit_blas_threads()
    def _fit_without_warning(self, X: Any, sample_weight: ArrayLike | None) -> Self:
        """Fit as `fit` does, for callers that accept a fit that stops at `max_iter`."""
        dataset = validate_dataset(self, X, sample_weight, reset=True)
        settings, names = self._validate_settings(dataset), self._feature_names
        fit = fit_gaussian_mixture(dataset, settings, get_rng(self.random_state), names)
        return self._set_fit_result(fit, fit.model.predict_labels(dataset, names))

    @limit_blas_threads()
    def _set_fit_result(self, fit: GaussianFit, labels: Any) -> Self:
        """Store `fit` as the fitted attributes. Input validation sets those that describe X."""
        self._fit_result, self.labels_ = fit, labels
        model, result = fit.model, fit.search_result
        self.weights_, self.means_ = model.weights.copy(), model.means.copy()
        to_attribute = partial(to_sklearn_shape, covariance_type=model.covariance_type)
        precision_factors = compute_precision_factors(model.factors)
        self.covariances_ = to_attribute(multiply_by_transpose(model.factors))
        self.precisions_ = to_attribute(multiply_by_transpose(precision_factors))
        self.precisions_cholesky_ = to_attribute(precision_factors)
        # The first pass evaluates the start, and each later one the result of an iteration.
        self.n_iter_, self.converged_ = result.n_passes - 1, result.converged
        self.log_likelihood_, self.n_parameters_ = result.log_likelihood, model.n_parameters
        self.lower_bound_ = result.log_likelihood / fit.n_observations
        self.lower_bounds_ = [
            total / fit.n_observations for total in result.log_likelihood_history[1:]
        ]
        self.bic_, self.aic_ = fit.bic, 2 * self.n_parameters_ - 2 * self.log_likelihood_
        return self

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> IntArray:
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: ArrayLike) -> IntArray:
        """Return each row's most probable component, or -1 if all its values are missing."""
        dataset = self._validate_new_data(X)
        return self._fit_result.model.predict_labels(dataset, self._feature_names)

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return each row's probability of each component, of shape (n_samples, n_components)."""
        dataset = self._validate_new_data(X)
        return self._fit_result.model.compute_probabilities(dataset, self._feature_names)

    def score_samples(self, X: ArrayLike) -> FloatArray:
        """Return the log-density of each row's observed values."""
        dataset = self._validate_new_data(X)
        return self._fit_result.model.compute_log_likelihoods(dataset, self._feature_names)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log-likelihood of the rows."""
        totals = self._compute_totals(X, sample_weight)
        return totals.log_likelihood / totals.weight

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion. All-missing rows do not count toward n."""
        totals = self._compute_totals(X, sample_weight)
        check_total_weight(totals.n_observations, "BIC")
        return math.log(totals.n_observations) * self.n_parameters_ - 2 * totals.log_likelihood

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return Akaike's information criterion."""
        totals = self._compute_totals(X, sample_weight)
        return 2 * self.n_parameters_ - 2 * totals.log_likelihood

    def sample(self, n_samples: int = 1) -> tuple[FloatArray, IntArray]:
        """Return `n_samples` random rows, grouped by component, and the component of each."""
        check_is_fitted(self, "means_")
        n_samples = check_count("n_samples", n_samples)
        return self._fit_result.model.draw_rows(n_samples, get_rng(self.random_state))

    def _compute_totals(self, X: ArrayLike, sample_weight: ArrayLike | None) -> LikelihoodTotals:
        dataset = self._validate_new_data(X, sample_weight)
        return self._fit_result.model.compute_totals(dataset, self._feature_names)

    def _validate_new_data(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Dataset:
        """Return X as a dataset. Raise if the estimator is unfitted or the columns differ."""
        check_is_fitted(self, "means_")
        return validate_dataset(self, X, sample_weight, reset=False)

    def _validate_settings(self, dataset: Dataset) -> GaussianSettings:
        """Validate the parameters against `dataset`."""
        k = check_count("n_components", self.n_components)
        if k > dataset.n_rows:
            raise ValueError(
                f"n_components={k}, but X has only n_samples={dataset.n_rows} rows. "
                "Decrease n_components."
            )
        covariance_type = check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        interval = check_count("verbose_interval", self.verbose_interval)
        search = MixtureSettings(
            k,
            None if self.n_init == "auto" else check_count("n_init", self.n_init),
            check_count("max_iter", self.max_iter, 0) + 1,
            None if self.tol == "auto" else check_number("tol", self.tol),
            SEARCH_POLICY,
            partial(_print_progress, interval) if self.verbose else None,
        )
        return GaussianSettings(
            search,
            covariance_type,
            check_choice("reg_covar", self.reg_covar, ("auto", "resolution"))
            if isinstance(self.reg_covar, str)
            else check_number("reg_covar", self.reg_covar, 0, _MAX_REG_COVAR),
            check_choice("init_params", self.init_params, INIT_METHODS),
            self._validate_start(covariance_type, k, dataset.n_columns),
        )

    def _validate_start(
        self, covariance_type: CovarianceType, k: int, n_columns: int
    ) -> InitialValues:
        """Return the previous fit for a warm start, and otherwise the `*_init` parameters."""
        is_warm = check_choice("warm_start", self.warm_start, (True, False))
        if not (is_warm and hasattr(self, "_fit_result")):
            given = self.weights_init, self.means_init, self.precisions_init
            return validate_initial_values(*given, covariance_type, k, n_columns)
        model = self._fit_result.model
        previous = (model.covariance_type, *model.means.shape)
        if previous != (current := (covariance_type, k, n_columns)):
            raise ValueError(
                f"warm_start=True, but (covariance_type, n_components, n_features) changed from "
                f"{previous} to {current}. Pass warm_start=False."
            )
        return InitialValues(model.weights, model.means, model.factors)

    @property
    def _feature_names(self) -> ColumnNames:
        return getattr(self, "feature_names_in_", None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _print_progress(interval: int, n_passes: int, log_likelihood: float) -> None:
    """Print to stderr the `log_likelihood` per row, at every `interval` iterations."""
    if (iteration := n_passes - 1) % interval == 0:
        message = f"iteration {iteration}: log-likelihood {log_likelihood:.8g} per row"
        print(message, file=sys.stderr, flush=True)
