"""The stages that select k and the clusters, and evaluate them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covey.analysis.cluster_stats import ClusterSizes
from covey.analysis.methods.base import (
    ClusterCountOptions,
    ClusterFit,
    ClusteringMethod,
    ClusteringTask,
)
from covey.analysis.selection.result import MethodSelection
from covey.analysis.summary.decisions import Decision
from covey.evaluation.stability import Stability
from covey.k_selection.choice import Choice
from covey.k_selection.search import SilhouetteSample, evaluate_stability, sample_silhouettes
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.error_context import map_row_numbers

# Called with a short description at the start of each stage.
type ProgressCallback = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class ClusterAssignment:
    labels: IntArray  # one per in-memory row; for a streamed table, only the sample
    sizes: ClusterSizes  # over the rows that were fitted
    is_natural: bool


@dataclass(frozen=True, eq=False)
class SelectedClustering:
    method: ClusteringMethod
    task: ClusteringTask
    count_options: ClusterCountOptions
    choice: Choice
    fit: ClusterFit
    assignment: ClusterAssignment


@dataclass(frozen=True, eq=False)
class ClusteringResult:
    method: ClusteringMethod
    task: ClusteringTask
    k: int
    labels: IntArray  # one per in-memory row; for a streamed table, only the sample
    n_rows: int  # of the full table, as are `counts` and `sizes`
    counts: list[int]  # rows per cluster
    sizes: FloatArray  # total weight per cluster
    choice: Choice
    is_k_specified: bool
    is_natural: bool  # refers to these clusters; `choice.natural` refers to the table
    labels_by_k: dict[int, IntArray]  # labels of the task's rows at k - 1, k and k + 1
    stability: Stability | None
    silhouettes: SilhouetteSample | None  # of a sample of rows
    decision: Decision
    warnings: tuple[str, ...]
    selection: MethodSelection | None  # if `method` was weighed against others

    @property
    def has_natural_clusters(self) -> bool:
        """Whether the table has any. With k specified, another method may have found them."""
        return self.choice.natural if self.selection is None else self.selection.has_clusters

    @property
    def recommended_k(self) -> int:
        """The k of the table's natural clusters, or 1."""
        if self.selection is None or not self.selection.has_clusters:
            return self.choice.k
        return self.selection.recommended.k


def select_clustering(
    method: ClusteringMethod, task: ClusteringTask, count_options: ClusterCountOptions, seed: int
) -> SelectedClustering:
    """Fit a range of k, and return the clustering at the requested or recommended k."""
    method.check_count_options(count_options)
    with map_row_numbers(task.source_row_indices):
        choice = method.choose(task, count_options, seed)
    return extract_clustering(method, task, count_options, choice)


def extract_clustering(
    method: ClusteringMethod,
    task: ClusteringTask,
    count_options: ClusterCountOptions,
    choice: Choice,
) -> SelectedClustering:
    """Return the clustering of `choice` at the requested or recommended k."""
    k = count_options.k or (choice.k if choice.natural else choice.useful_k or 1)
    fit = method.extract_fit(task, choice, k, count_options)
    labels = fit.labels
    if task.row_indices is not None:
        labels = np.full(task.n_rows, NOISE)
        labels[task.row_indices] = fit.labels
    task_sizes = ClusterSizes.from_labels(fit.labels, task.weights, fit.k)
    assignment = ClusterAssignment(
        labels,
        ClusterSizes(task.n_rows, task_sizes.counts, task_sizes.sizes),
        fit.matches_choice and choice.is_natural(fit.k),
    )
    return SelectedClustering(method, task, count_options, choice, fit, assignment)


def evaluate_clustering(
    selected: SelectedClustering,
    assignment: ClusterAssignment,
    seed: int,
    selection: MethodSelection | None = None,
) -> ClusteringResult:
    """Compute the stability and silhouettes of `assignment`, from `selected` or its refit."""
    task, choice, fit, sizes = selected.task, selected.choice, selected.fit, assignment.sizes
    k, labels = fit.k, task.take_task_rows(assignment.labels)
    stability, silhouettes = None, None
    if 1 < k <= len(labels) // 2:
        with map_row_numbers(task.source_row_indices):
            stability = evaluate_stability(
                choice, fit.estimator, labels, fit.resample_weights, seed, fit.resample_transform
            )
        silhouettes = sample_silhouettes(choice, labels, task.weights, seed)
    return ClusteringResult(
        method=selected.method,
        task=task,
        k=k,
        labels=assignment.labels,
        n_rows=sizes.n_rows,
        counts=sizes.counts.astype(int).tolist(),
        sizes=sizes.sizes,
        choice=choice,
        is_k_specified=selected.count_options.is_specified,
        is_natural=assignment.is_natural,
        labels_by_k={
            adjacent_k: labels if adjacent_k == k else choice.labels_at(adjacent_k)
            for adjacent_k in (k - 1, k, k + 1)
            if adjacent_k == k or adjacent_k in choice.ks
        },
        stability=stability,
        silhouettes=silhouettes,
        decision=Decision(
            "Number", _format_k_decision(k, selected.count_options, choice), "-k, --max-k"
        ),
        warnings=fit.warnings,
        selection=selection,
    )


def _format_k_decision(k: int, count_options: ClusterCountOptions, choice: Choice) -> str:
    """State `k` and its origin: a cut height, the request, or the search."""
    if count_options.height is not None:
        return f"{k}, from the cut at height {count_options.height:g}."
    if count_options.k is not None:
        return f"{k}, as asked."
    among = f"among 1 to {choice.ks[-1]}"
    return f"{k}, chosen {among}." if choice.natural else f"{k}, the most useful split {among}."
