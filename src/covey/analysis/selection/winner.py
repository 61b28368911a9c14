"""A winning family as a `ClusteringMethod`: fitted to the sample, and then applied to every row."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, cast, override

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator

from covey.analysis.cluster_stats import ClusterSizes
from covey.analysis.methods.base import (
    ClusterCountOptions,
    ClusterFit,
    ClusteringMethod,
    ClusteringTask,
    FullFit,
)
from covey.analysis.methods.full_table import FullTable
from covey.analysis.preprocess import PreprocessedTable
from covey.analysis.selection import messages
from covey.analysis.selection.family import Family, SampleFit, TableFit
from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits
from covey.evaluation.labels import compute_cluster_sizes
from covey.k_selection.canonical import canonicalize_problem, make_problem
from covey.k_selection.choice import Choice
from covey.k_selection.messages import format_close_call_note
from covey.k_selection.restore_order import RestoredCandidates
from covey.k_selection.scores import score_candidates
from covey.k_selection.search import INITIAL_MAX_K
from covey.k_selection.thresholds import THRESHOLDS as K_THRESHOLDS
from covey.runtime.arrays import FloatArray, IntArray

_MAX_SCORED_ROWS = 3000
_EXTRA_K_COUNT = 3  # The figure shows how the evidence falls past the chosen k.


@dataclass(frozen=True, eq=False)
class _FamilyCandidates(RestoredCandidates):
    """Labels and models of all rows, from the fits of `family` to its sample."""

    family: Family
    _table_fits: dict[int, TableFit] = field(default_factory=dict, init=False)

    def get_table_fit(self, k: int) -> TableFit:
        if k not in self._table_fits:
            X, weights = cast(FloatArray, self.original.X), self.original.space.weights
            self._table_fits[k] = self.family.fit_table(k, X, weights)
        return self._table_fits[k]

    @override
    def get_labels(self, k: int) -> IntArray:
        return self.get_table_fit(k).labels

    @override
    def build_model(self, k: int) -> BaseEstimator:
        return self.get_table_fit(k).model


@dataclass(frozen=True, eq=False, kw_only=True)
class FamilyMethod(ClusteringMethod):
    refits_all_rows: ClassVar[bool] = False

    family: Family

    @property
    @override
    def title(self) -> str:
        return self.family.method.title

    @property
    @override
    def plotted_criteria(self) -> tuple[str, ...]:
        return self.family.plotted_criteria

    @property
    @override
    def silhouette_note(self) -> str:
        return self.family.shape_note

    @override
    def create_task(
        self, preprocessed: PreprocessedTable, count_options: ClusterCountOptions, seed: int
    ) -> ClusteringTask:
        """Return the task on `preprocessed`, which must have the encoding of the sample."""
        return ClusteringTask(
            self.family.create_estimator(1),
            preprocessed.values,
            preprocessed.weights,
            preprocessed.table.n_rows,
            sample_indices=preprocessed.sample_indices,
        )

    @override
    def choose(self, task: ClusteringTask, count_options: ClusterCountOptions, seed: int) -> Choice:
        """Return the family's verdict, with the criteria of its fits at each k."""
        family, (k, reason, alternative_ks) = self.family, self.family.verdict
        ks = set(range(1, (count_options.max_k or max(INITIAL_MAX_K, k + _EXTRA_K_COUNT)) + 1))
        if count_options.k is not None:
            ks |= {count_options.k - 1, count_options.k, count_options.k + 1}
        fits = {n: fit for n in sorted(ks | {k}) if (fit := family.fit_sample(n))}
        original = make_problem(task.estimator, task.X, task.weights)
        candidates = replace(_collect_candidates(family, fits, task), ks=tuple(sorted(ks)))
        scores = score_candidates(candidates, np.random.default_rng(seed))
        valleys = [fit.valley_z for fit in fits.values()]
        is_natural = [
            1 < n <= k and (n == k or (z or 0) >= K_THRESHOLDS.min_valley_z)
            for n, z in zip(fits, valleys, strict=True)
        ]
        notes = [format_close_call_note(k, alternative_ks)] if alternative_ks else []
        if len(family.sample.values) < task.n_rows:
            notes.append(messages.format_sample_note(len(family.sample.values), task.n_rows))
        return Choice(
            k=k,
            natural=k > 1,
            reason=reason,
            notes=tuple(notes),
            useful_k=None if k > 1 else count_options.k,
            scores=scores.to_frame(list(fits)).hstack(
                [pl.Series("valley", valleys, pl.Float64), pl.Series("natural", is_natural)]
            ),
            picks=scores.select_k_by_criterion(list(fits)),
            outliers=np.empty(0, np.intp),
            alternative_ks=alternative_ks,
            too_few_rows=False,
            is_continuum=False,
            _candidates=_FamilyCandidates(
                original, canonicalize_problem(original), candidates, family
            ),
        )

    @override
    def extract_fit(
        self, task: ClusteringTask, choice: Choice, k: int, count_options: ClusterCountOptions
    ) -> ClusterFit:
        labels, predictor, _ = cast(_FamilyCandidates, choice._candidates).get_table_fit(k)
        return ClusterFit(k, labels, self.family.create_estimator(k), predictor, task.weights)

    @override
    def refit(
        self,
        fit: ClusterFit,
        sizes: ClusterSizes,
        full_table: FullTable,
        count_options: ClusterCountOptions,
    ) -> FullFit:
        """Keep the sample's predictor, and number the clusters by their size in all rows."""
        assert fit.predictor is not None
        return FullFit(full_table.renumber_by_size(fit.predictor, fit.k))


def _collect_candidates(
    family: Family, fits: Mapping[int, SampleFit], task: ClusteringTask
) -> CandidateFits:
    """Return `fits` on the first rows of the sample, which is in random order."""
    sample = family.sample
    weights = None if sample.weights is None else sample.weights[:_MAX_SCORED_ROWS]
    problem = make_problem(task.estimator, sample.values[:_MAX_SCORED_ROWS], weights)

    def to_candidate(k: int, fit: SampleFit) -> CandidateFit[None]:
        codes = fit.labels[:_MAX_SCORED_ROWS]
        return CandidateFit(codes, compute_cluster_sizes(codes, weights, k), None, bic=fit.bic)

    candidates = frozendict({k: to_candidate(k, fit) for k, fit in fits.items()})
    return CandidateFits(problem, tuple(fits), candidates, problem.order.rows, weights)
