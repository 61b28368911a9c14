"""Linear discriminant analysis as a scikit-learn estimator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from covey.dataset.array import Block, Dataset
from covey.dataset.parameter_validation import check_choice, check_count, check_number
from covey.decomposition.base import BaseProjector
from covey.decomposition.lda.fit import fit_discriminant
from covey.decomposition.lda.labels import validate_labeled_dataset
from covey.decomposition.linear_map import (
    CenteredProduct,
    multiply_dataset,
    raise_invalid_block_error,
)
from covey.runtime.arrays import Array, FloatArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.slices import split_rows
from covey.table.array_validation import validate_dataset

_SCORES_PER_CHUNK = 1 << 15


class LinearDiscriminantAnalysis(ClassifierMixin, BaseProjector):
    """The axes that best separate labeled classes, and a classifier for new rows.

    Parameters
    ----------
    n_components : int or None
        How many axes `transform` returns, at most min(n_classes - 1, n_columns).
    priors : (n_classes,) or None
        Class probabilities, in the order of `classes_`. By default, the class frequencies.
    shrinkage : float, "auto" or None
        Shrinkage of the covariance toward a multiple of the identity, from 0 to 1. "auto" shrinks
        each class's correlations toward zero, by Ledoit and Wolf's estimate.
    solver : {"auto", "svd", "eigen", "lsqr"}
        Accepted for compatibility with scikit-learn. The shape of X selects the method.

    Attributes
    ----------
    classes_, priors_ : (n_classes,)
    means_ : (n_classes, n_columns)
    xbar_, scalings_ : (n_columns,) and (n_columns, n_axes)
        Scores are `(X - xbar_) @ scalings_`, with unit variance within classes.
    explained_variance_ratio_ : (n_components,)
        Each axis's fraction of the between-class variance.
    coef_, intercept_ : (n_classes, n_columns) and (n_classes,), or one row for two classes
    covariance_ : (n_columns, n_columns)
        Pooled within classes, after any shrinkage.
    """

    def __init__(
        self,
        *,
        n_components: int | None = None,
        priors: Any = None,
        shrinkage: float | str | None = None,
        solver: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.priors = priors
        self.shrinkage = shrinkage
        self.solver = solver

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to complete rows X (n_rows, n_columns) and their classes y (n_rows,)."""
        check_choice("solver", self.solver, ("auto", "svd", "eigen", "lsqr"))
        self._clear_fitted_state()
        dataset, classes = validate_labeled_dataset(self, X, y, sample_weight)
        n_components = self._validate_n_components(len(classes), dataset.n_columns)
        priors = _validate_priors(self.priors, len(classes))
        model = fit_discriminant(
            dataset, len(classes), priors, self._validate_shrinkage(), self._feature_names
        )

        self._model, self.classes_, self._n_features_out = model, classes, n_components
        self.priors_, self.means_, self.xbar_ = model.priors, model.within.means, model.center
        self.scalings_ = model.scalings
        self.explained_variance_ratio_ = model.variance_ratios[:n_components]
        self.coef_ = _collapse_binary_classes(model.coefficients).T
        self.intercept_ = _collapse_binary_classes(model.intercepts) - self.coef_ @ model.center
        return self

    @limit_blas_threads()
    def transform(self, X: Any) -> FloatArray:
        """Return the discriminant scores (n_rows, n_components)."""
        dataset = self._validate_dataset(X)
        axes = self.scalings_[:, : self._n_features_out]
        product = CenteredProduct(dataset, self.xbar_, axes, float64=self._model.is_ill_conditioned)
        return multiply_dataset(dataset, product, self._feature_names)

    def decision_function(self, X: Any) -> FloatArray:
        """Return log posteriors up to a constant for each row; with two classes, the log odds."""
        dataset = self._validate_dataset(X)
        if len(self.classes_) == 2:
            return self._compute_class_outputs(dataset, _compute_log_odds, np.float64)
        return self._compute_class_outputs(dataset, None, np.float64, len(self.classes_))

    def predict(self, X: Any) -> Array:
        """Return each row's most probable class."""
        dataset = self._validate_dataset(X)
        return self._compute_class_outputs(
            dataset, partial(_select_best_class, classes=self.classes_), self.classes_.dtype
        )

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the posterior probabilities (n_rows, n_classes)."""
        return self._compute_class_outputs(
            self._validate_dataset(X), _compute_posteriors, np.float64, len(self.classes_)
        )

    def predict_log_proba(self, X: Any) -> FloatArray:
        """Return the log posteriors, which stay finite where the probabilities underflow."""
        return self._compute_class_outputs(
            self._validate_dataset(X), _compute_log_posteriors, np.float64, len(self.classes_)
        )

    @property
    def covariance_(self) -> FloatArray:
        return self._model.within.compute_covariance()

    def _validate_dataset(self, X: Any) -> Dataset:
        """Check that the estimator is fitted, and return X as a dataset with the fitted columns."""
        check_is_fitted(self)
        return validate_dataset(self, X, reset=False)

    @limit_blas_threads()
    def _compute_class_outputs(
        self,
        dataset: Dataset,
        postprocess: Callable[[FloatArray], Array] | None,
        dtype: Any,
        n_outputs: int | None = None,
    ) -> Array:
        """Return `postprocess` of the class scores of each row, or the scores if it is None."""
        # Always float64, so that a near-tie does not depend on the batch size.
        has_zero_prior = self.priors_ == 0
        intercepts = np.where(has_zero_prior, 0, self._model.intercepts)
        product = CenteredProduct(
            dataset, self.xbar_, self._model.coefficients, intercepts, float64=True
        )
        write_block = partial(
            _write_class_outputs,
            product=product,
            has_zero_prior=has_zero_prior,
            postprocess=postprocess,
            column_names=self._feature_names,
        )
        postprocess_work = 16 * len(self.classes_) if postprocess else 0
        return product.configure_blocks(dataset, postprocess_work).collect_outputs(
            write_block, dtype, n_outputs
        )

    def _validate_n_components(self, n_classes: int, n_columns: int) -> int:
        """Return `n_components`, by default min(n_classes - 1, n_columns). Raise if larger."""
        max_components = min(n_classes - 1, n_columns)
        if self.n_components is None:
            return max_components
        if check_count("n_components", self.n_components) > max_components:
            raise ValueError(
                f"n_components={self.n_components}, but {n_classes} classes in {n_columns} columns "
                f"have at most {max_components} discriminant axes. Decrease n_components."
            )
        return int(self.n_components)

    def _validate_shrinkage(self) -> float | str:
        """Return `shrinkage` as "auto" or a number in [0, 1]. None becomes 0."""
        if isinstance(self.shrinkage, str):
            return str(check_choice("shrinkage", self.shrinkage, ("auto",)))
        return 0.0 if self.shrinkage is None else check_number("shrinkage", self.shrinkage, 0, 1)


def _validate_priors(priors: Any, n_classes: int) -> FloatArray | None:
    """Return `priors` normalized to sum to 1, or None if they are not set."""
    if priors is None:
        return None
    prior_weights = np.asarray(priors, np.float64)
    if prior_weights.shape != (n_classes,) or not (
        prior_weights.min() >= 0 and 0 < prior_weights.sum() < np.inf
    ):
        raise ValueError(
            f"priors={priors!r}, but it must be {n_classes} numbers, one for each class, that are "
            "not negative and not all zero."
        )
    return prior_weights / prior_weights.sum()


def _collapse_binary_classes(class_values: FloatArray) -> FloatArray:
    """For two classes, return the second's values minus the first's, as scikit-learn expects."""
    return np.diff(class_values) if class_values.shape[-1] == 2 else class_values


def _write_class_outputs(
    block: Block,
    _: None,
    out: Array,
    product: CenteredProduct,
    has_zero_prior: Array,
    postprocess: Callable[[FloatArray], Array] | None,
    column_names: Sequence[Any] | None,
) -> None:
    """Write the postprocessed class scores of `block` to `out`, in chunks that fit in cache."""
    for row_slice in split_rows(len(out), len(has_zero_prior), _SCORES_PER_CHUNK, min_rows=64):
        scores = product.multiply_rows(
            block.values[row_slice], None if postprocess else out[row_slice]
        )
        if not np.isfinite(scores[:, 0]).all():
            raise_invalid_block_error(block, column_names, allow_missing=False)
        if has_zero_prior.any():
            scores[:, has_zero_prior] = -np.inf
        if postprocess:
            out[row_slice] = postprocess(scores)


def _compute_log_odds(scores: FloatArray) -> FloatArray:
    """Return the second class's score minus the first's, from `scores` (n_rows, 2)."""
    return scores[:, 1] - scores[:, 0]


def _select_best_class(scores: FloatArray, classes: Array) -> Array:
    return classes.take(scores.argmax(axis=1))


def _compute_posteriors(scores: FloatArray) -> FloatArray:
    # Fortran order, since NumPy reduces a short contiguous axis slowly.
    posteriors: FloatArray = softmax(np.asfortranarray(scores), axis=1)
    return posteriors


def _compute_log_posteriors(scores: FloatArray) -> FloatArray:
    log_posteriors: FloatArray = log_softmax(np.asfortranarray(scores), axis=1)
    return log_posteriors
