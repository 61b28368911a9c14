"""The defaults that adapters share."""

from numbers import Integral

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.protocol import EstimatorAdapter
from covey.evaluation.estimators import fit_labels, get_column_params
from covey.evaluation.labels import renumber_clusters_by_size, restore_row_order
from covey.evaluation.metric_space import (
    EstimatorInput,
    GowerSpace,
    MetricSpace,
    create_space_for_metric,
)
from covey.evaluation.resample import Resample, scale_min_row_count
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.schema import Schema


class BaseAdapter[State](EstimatorAdapter[State]):
    """A subclass defines `traits`, `fit_candidates` and `build_model`, and overrides the rest."""

    def create_space(
        self, estimator: BaseEstimator, X: EstimatorInput, sample_weight: ArrayLike | None
    ) -> MetricSpace:
        """Return the space of `X` under the metric and column parameters of `estimator`."""
        params = get_column_params(estimator)
        return create_space_for_metric(
            X,
            getattr(estimator, "metric", "euclidean"),
            sample_weight,
            kinds=params.get("kinds"),
            column_weights=params.get("column_weights"),
        )

    def get_fit_schema(self, estimator: BaseEstimator, space: GowerSpace) -> Schema:
        return space.schema

    def clone_for_problem(
        self, estimator: BaseEstimator, problem: ClusteringProblem
    ) -> BaseEstimator:
        """Clone `estimator`, with the column parameters of `problem.estimator`."""
        return clone(estimator).set_params(**get_column_params(problem.estimator))

    def fit_resample(
        self, estimator: BaseEstimator, X: EstimatorInput, resample: Resample
    ) -> IntArray:
        """Fit `estimator` and return the labels, first scaling an integer `min_cluster_size`."""
        min_size = getattr(estimator, "min_cluster_size", None)
        if isinstance(min_size, Integral) and (resample.codes != NOISE).any():
            estimator.set_params(min_cluster_size=scale_min_row_count(int(min_size), resample))
        return fit_labels(estimator, X, resample.weights)

    def exclude_outliers(
        self, candidates: CandidateFits[State], outliers: IntArray, min_row_count: int
    ) -> CandidateFits[State] | None:
        """Return None: by default a method cannot exclude outliers."""
        return None

    def restart_fit(
        self, candidates: CandidateFits[State], k: int, row_indices: IntArray, labels: IntArray
    ) -> CandidateFit[State] | None:
        """Return None: by default a method cannot restart from given labels."""
        return None

    def fit_all_rows(self, candidates: CandidateFits[State], k: int) -> CandidateFit[State]:
        """Return `candidates[k]`, which by default already covers all rows."""
        return candidates[k]

    def restore_labels(
        self, fit: CandidateFit[State], row_order: IntArray, weights: FloatArray | None
    ) -> IntArray:
        """Return `fit.codes` in the caller's row order, renumbered by descending weight."""
        # Equal sizes are ordered by first row, which depends on the row order.
        return renumber_clusters_by_size(restore_row_order(fit.codes, row_order), weights)
