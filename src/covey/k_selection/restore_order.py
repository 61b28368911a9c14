"""Candidate fits in canonical order, mapped back to the caller's rows and columns."""

from dataclasses import dataclass, field

from sklearn.base import BaseEstimator

from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.labels import match_cluster_ids
from covey.runtime.arrays import IntArray


@dataclass(frozen=True, eq=False)
class RestoredCandidates:
    """A view of `candidates`, the fits of `canonical`, in the order of `original`."""

    original: ClusteringProblem
    canonical: ClusteringProblem
    candidates: CandidateFits
    # Memoized, because a candidate that was fitted to a sample is refitted to all rows.
    _full_fits: dict[int, tuple[CandidateFit, IntArray]] = field(default_factory=dict, init=False)

    def get_labels(self, k: int) -> IntArray:
        """Return the labels of all rows at `k` in the caller's order, refitting if sampled."""
        return self._get_full_fit(k)[1]

    def get_cluster_ids(self, k: int) -> IntArray:
        """Return the label in `get_labels(k)` of each cluster of `candidates[k]`."""
        fit, labels = self._get_full_fit(k)
        return match_cluster_ids(fit.codes, labels[self.canonical.order.rows], k)

    def build_model(self, k: int) -> BaseEstimator | None:
        """Return the fitted estimator at `k`, with its attributes in the caller's order."""
        fit, labels = self._get_full_fit(k)
        adapter = get_adapter(self.original.estimator)
        return adapter.build_model(fit, labels, self.candidates.problem, self.original)

    def _get_full_fit(self, k: int) -> tuple[CandidateFit, IntArray]:
        """Return the fit to all rows at `k`, and its labels in the caller's order."""
        if k not in self._full_fits:
            adapter, weights = get_adapter(self.original.estimator), self.original.space.weights
            fit = adapter.fit_all_rows(self.candidates, k)
            labels = adapter.restore_labels(fit, self.canonical.order.rows, weights)
            self._full_fits[k] = fit, labels
        return self._full_fits[k]
