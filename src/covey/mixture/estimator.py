"""The latent class estimator."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from covey.dataset.parameter_validation import check_count, check_number, get_rng
from covey.mixture.fit import SEARCH_POLICY, MixtureFit, fit_mixture
from covey.mixture.model import (
    LatentClassModel,
    LatentClassScores,
    LikelihoodTotals,
    compute_likelihood_totals,
)
from covey.mixture.search import MixtureSettings
from covey.preprocessing.validation import (
    attach_weights,
    match_fitted_columns,
    validate_training_table,
    warn_unseen_levels,
)
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import check_total_weight
from covey.table.partitioned import AnyTable
from covey.table.schema import Kinds, Schema
from covey.table.table import Table


class LatentClasses(DensityMixin, BaseEstimator):
    """Latent class and latent profile analysis of a table with mixed column types.

    Each row belongs to one of `n_classes` latent classes, within which the columns are independent:
    numeric columns Gaussian, and the rest categorical. Missing values are marginalized out. Ids,
    counters, dates, free text and constants are excluded, as `roles_` shows. A Dask dataframe or
    array is fitted on all its rows, and per-row outputs are lazy.

    Parameters
    ----------
    n_classes : int
    kinds : str, list or dict, optional
        Column kinds, as for `TableEncoder`. Pass "nominal" if all answers are coded as numbers.
    shared_columns : list of str, optional
        Categorical columns that have the same probabilities in every class. They do not affect
        the labels, and their parameters are counted once.
    n_init : int or "auto"
        Number of random starts. "auto" uses 32, and if few of them agree it also applies
        split-merge moves to the best. On a large table the starts run on a sample, and the best
        are refined on all rows.
    max_iter : int
        Maximum number of passes over all rows in the final refinement.
    tol : float or "auto"
        Stop when three passes raise the log-likelihood by less than this per row. "auto" ranges
        from 1e-11 for a hundred rows to 1e-7 for a million.
    random_state : int, Generator or None

    Attributes
    ----------
    model_ : LatentClassModel
        The frozen parameters, which can score a table without the estimator.
    labels_ : array of shape (n_rows,)
        Each row's most probable class, or -1 if all its values are missing.
    shares_ : array of shape (n_classes,)
        Class priors, in descending order. `weights_` is scikit-learn's name for the same.
    probabilities_ : dict
        `probabilities_[column][level]` is that level's probability in each class.
    means_, variances_ : dict
        For each numeric column, an array of shape (n_classes,).
    log_likelihood_ : float
        The total over the rows.
    n_parameters_ : int
    bic_, aic_ : float
        On the training rows; lower is better. `bic_` is NaN if the weights sum to 1 or less.
    entropy_ : float
        1 - mean posterior entropy / ln(n_classes). It is 1 when every row's class is certain.
    n_starts_, n_starts_at_best_ : int
        How many random starts were made, and how many of them reached this fit.
    n_iter_ : int
    converged_ : bool
    roles_ : tuple of Role
        Each input column's kind, and whether it is used.
    """

    def __init__(
        self,
        n_classes: int = 2,
        *,
        kinds: Kinds = None,
        shared_columns: Sequence[str] | None = None,
        n_init: int | str = "auto",
        max_iter: int = 10_000,
        tol: float | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_classes = n_classes
        self.kinds = kinds
        self.shared_columns = shared_columns
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Estimate the classes of the table X by EM, from several random starts.

        `sample_weight`, of shape (n_rows,), holds frequencies. `y` is ignored. A
        `ConvergenceWarning` is issued if the final refinement stops at `max_iter`.
        """
        settings = MixtureSettings(
            check_count("n_classes", self.n_classes),
            None if self.n_init == "auto" else check_count("n_init", self.n_init),
            check_count("max_iter", self.max_iter),
            None if self.tol == "auto" else check_number("tol", self.tol),
            SEARCH_POLICY,
        )
        table, schema, self.roles_ = validate_training_table(self, X, sample_weight)
        shared_columns = _validate_shared_columns(self.shared_columns, table, schema)
        fit = fit_mixture(table, schema, settings, get_rng(self.random_state), shared_columns)
        self._set_fit_result(fit)
        if not self.converged_:
            warnings.warn(
                f"EM did not converge in max_iter={self.max_iter} passes. Increase max_iter, "
                "or decrease n_classes.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _fit_from_result(self, X: Any, fit: MixtureFit, weights: FloatArray | None) -> Self:
        """Fit to X, given the `fit` of the same table with its columns in another order."""
        table, _, self.roles_ = validate_training_table(self, X, weights)
        self._set_fit_result(replace(fit, model=_reorder_columns(fit.model, table.names)))
        return self

    def _set_fit_result(self, fit: MixtureFit) -> None:
        """Store `fit` as the fitted attributes, including the derived BIC and AIC."""
        self._fit_result = fit
        self.model_ = model = fit.model
        self.labels_ = fit.labels
        self.shares_ = self.weights_ = model.shares
        self.probabilities_ = {
            column.name: dict(zip(column.levels, model.probabilities[column.name].T, strict=True))
            for column in model.schema.columns
            if column.levels
        }
        self.means_ = model.means
        self.entropy_, self.n_parameters_ = fit.entropy, model.n_parameters
        result = fit.search_result
        self.log_likelihood_, self.converged_ = result.log_likelihood, result.converged
        self.n_iter_ = result.n_passes
        self.n_starts_, self.n_starts_at_best_ = result.n_starts, result.n_starts_at_best
        penalty = math.log(fit.n_observations) if fit.n_observations > 1 + 1e-9 else math.nan
        self.bic_ = penalty * self.n_parameters_ - 2 * self.log_likelihood_
        self.aic_ = 2 * self.n_parameters_ - 2 * self.log_likelihood_

    @property
    def variances_(self) -> dict[str, FloatArray]:
        return {name: deviations**2 for name, deviations in self.model_.deviations.items()}

    def fit_predict(self, X: Any, y: None = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> Any:
        """Return each row's most probable class, or -1 if all its values are missing."""
        return self._validate_table(X).map_rows(partial(_predict_labels, self.model_), np.intp)

    def predict_proba(self, X: Any) -> Any:
        """Return each row's probability of each class, of shape (n_rows, n_classes)."""
        table = self._validate_table(X)
        score_function = partial(_compute_score_field, self.model_, "probabilities")
        return table.map_rows(score_function, np.float64, len(self.shares_))

    def score_samples(self, X: Any) -> Any:
        """Return each row's log-likelihood."""
        return self._validate_table(X).map_rows(
            partial(_compute_score_field, self.model_, "log_likelihoods"), np.float64
        )

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Return the mean log-likelihood of the rows."""
        totals = self._compute_totals(X, sample_weight)
        return totals.log_likelihood / totals.weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion. All-missing rows do not count toward n."""
        totals = self._compute_totals(X, sample_weight)
        check_total_weight(totals.n_observations, "BIC")
        return math.log(totals.n_observations) * self.n_parameters_ - 2 * totals.log_likelihood

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion."""
        totals = self._compute_totals(X, sample_weight)
        return 2 * self.n_parameters_ - 2 * totals.log_likelihood

    def _compute_totals(self, X: Any, sample_weight: Any) -> LikelihoodTotals:
        """Validate and score X, and return its weight and log-likelihood totals."""
        table = attach_weights(self._validate_table(X, sample_weight), sample_weight)
        return table.reduce(partial(_compute_table_totals, self.model_), LikelihoodTotals.merge)

    def _validate_table(self, X: Any, sample_weight: Any = None) -> AnyTable:
        """Return X as a table matched to the fitted columns. Raise if not fitted."""
        check_is_fitted(self, "model_")
        return match_fitted_columns(self, X, self.model_.schema, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _reorder_columns(model: LatentClassModel, names: Sequence[str]) -> LatentClassModel:
    """Return `model` with its columns in the order of `names`."""

    def reorder[Value](by_name: dict[str, Value]) -> dict[str, Value]:
        return {name: by_name[name] for name in names if name in by_name}

    columns = reorder({column.name: column for column in model.schema.columns})
    return replace(
        model,
        schema=Schema(tuple(columns.values())),
        probabilities=reorder(model.probabilities),
        means=reorder(model.means),
        deviations=reorder(model.deviations),
    )


def _validate_shared_columns(
    keys: Sequence[str] | None, table: AnyTable, schema: Schema
) -> tuple[str, ...]:
    """Return the names in `keys` that are in `schema`. Excluded columns are ignored.

    Raises ValueError if one is numeric, or if they are all the columns of `schema`.
    """
    keys = [keys] if isinstance(keys, str) else () if keys is None else keys
    names = {table.resolve_name(key, "shared_columns") for key in keys}
    shared = [column for column in schema.columns if column.name in names]
    if numeric := [column.name for column in shared if not column.levels]:
        raise ValueError(
            f"shared_columns names the numeric column {numeric[0]!r}, but only categorical columns "
            "can be shared. Remove it, or set its kind in kinds."
        )
    if len(shared) == len(schema.columns):
        raise ValueError("shared_columns names every used column. Remove at least one.")
    return tuple(column.name for column in shared)


def _score_table(model: LatentClassModel, table: Table) -> LatentClassScores:
    """Return `model.score(table)`, and warn about unseen levels."""
    scores = model.score(table)
    warn_unseen_levels(scores.unseen)
    return scores


def _predict_labels(model: LatentClassModel, table: Table) -> IntArray:
    """Return each row's most probable class, and warn about unseen levels."""
    labels, unseen = model.classify(table)
    warn_unseen_levels(unseen)
    return labels


def _compute_score_field(model: LatentClassModel, name: str, table: Table) -> Any:
    """Score `table`, warning about unseen levels, and return the field `name` of the scores."""
    return getattr(_score_table(model, table), name)


def _compute_table_totals(model: LatentClassModel, table: Table) -> LikelihoodTotals:
    """Return the weight and log-likelihood totals of `table`, and warn about unseen levels."""
    return compute_likelihood_totals(_score_table(model, table), table.weights)
