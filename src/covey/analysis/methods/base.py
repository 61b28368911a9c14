"""The interface that a clustering method implements, and the values that pass through it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from covey.analysis.cluster_stats import ClusterSizes
from covey.analysis.methods.full_table import FullTable
from covey.analysis.model.predictors import Predictor
from covey.analysis.preprocess import PreprocessedTable
from covey.analysis.summary.decisions import Decision
from covey.dataset.parameter_validation import check_count
from covey.hierarchy.micro_clusters import MicroClusters
from covey.hierarchy.tree.tree import Tree
from covey.k_selection.choice import Choice
from covey.k_selection.search import INITIAL_MAX_K, CenterTransform, search_k
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.table import Table


@dataclass(frozen=True)
class ClusterCountOptions:
    """The requested cluster count. With neither `k` nor `height`, k is selected up to `max_k`."""

    k: int | None = None
    height: float | None = None
    max_k: int | None = None
    min_cluster_size: float = 1

    @property
    def is_specified(self) -> bool:
        """Whether `k` or `height` is set."""
        return self.k is not None or self.height is not None


@dataclass(frozen=True, eq=False)
class ClusteringTask:
    """An unfitted estimator, and its input."""

    estimator: BaseEstimator
    X: FloatArray | Table
    weights: FloatArray | None
    n_rows: int  # in memory, including any that X omits
    row_indices: IntArray | None = None  # of X's rows, if rows with no observed value are omitted
    sample_indices: IntArray | None = None  # in the streamed table, if the rows are a sample
    outlier_indices: IntArray | None = None  # the rows of X that get no weight in the fit
    scaling: str | None = None  # of X, if the method depends on it

    @property
    def source_row_indices(self) -> IntArray | None:
        """The index in the user's table of each row of `X`, or None if `X` has all rows."""
        if self.sample_indices is None or self.row_indices is None:
            return self.sample_indices if self.row_indices is None else self.row_indices
        return self.sample_indices[self.row_indices]

    @cached_property
    def fit_weights(self) -> FloatArray | None:
        """`weights`, with 0 at `outlier_indices`; the same object if there are none."""
        if self.outlier_indices is None or not len(self.outlier_indices):
            return self.weights
        row_count = self.n_rows if self.row_indices is None else len(self.row_indices)
        weights = np.ones(row_count) if self.weights is None else self.weights.astype(np.float64)
        weights[self.outlier_indices] = 0
        return weights

    def take_task_rows(self, values: IntArray) -> IntArray:
        """Return the elements of `values`, of shape (n_rows,), that belong to the rows of `X`."""
        return values if self.row_indices is None else values[self.row_indices]


@dataclass(frozen=True, eq=False)
class ClusterFit:
    """The clusters of a task's rows, numbered by descending size."""

    k: int
    labels: IntArray  # one per row of the task
    estimator: BaseEstimator  # Its parameters reproduce the fit; its own numbering may differ.
    predictor: Predictor | None  # None to approximate the labels by the nearest cluster mean
    resample_weights: FloatArray | None  # of the task's rows, in the bootstrap
    resample_transform: CenterTransform | None = None  # prepares X for the bootstrap
    tree: Tree | None = None
    matches_choice: bool = True  # False if the partition is not one that `choose_k` tested
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class FullFit:
    """The clusters of all rows of a streamed table, numbered by descending size."""

    predictor: Predictor | None  # as in `ClusterFit`; if None, the other two fields are required
    means: FloatArray | None = None  # (k, n_features), if the fit computes them
    micro_clusters: MicroClusters | None = None  # These label the rows, if there is no predictor.


@dataclass(frozen=True)
class ClusteringMethod(ABC):
    """A method and its metric. To add a family, subclass this and list it in `registry`."""

    titles: ClassVar[Mapping[str, str]]  # by method name, for each method of the family
    aliases: ClassVar[Mapping[str, str]] = {}
    builds_tree: ClassVar[bool] = False
    refits_all_rows: ClassVar[bool] = True  # False if `refit` only labels a streamed table
    criterion: ClassVar[str] = "calinski_harabasz"  # the column of `Choice.scores` to plot
    overlap_note: ClassVar[str] = (
        "Some of the groups touch, so rows near those borders could go either way."
    )

    name: str
    metric: str = "euclidean"
    reason: str = "as asked"

    @property
    def title(self) -> str:
        return self.titles[self.name]

    @property
    def capitalized_title(self) -> str:
        return self.title[0].upper() + self.title[1:]

    @property
    def plotted_criteria(self) -> tuple[str, ...]:
        """The columns of `Choice.scores` that the report plots."""
        return tuple(dict.fromkeys(("valley", "silhouette", "sse", self.criterion)))

    @property
    def silhouette_note(self) -> str:
        """A caveat for the report, if the method's clusters need not be round."""
        return ""

    def supports_metric(self, metric: str) -> bool:
        return metric == "euclidean"

    def describe_decision(self, preprocessed: PreprocessedTable | None) -> Decision:
        """Return the summary's line on the method. `preprocessed` is None for a distance matrix."""
        is_default_metric = self.metric in ("euclidean", "precomputed")
        metric_suffix = "" if is_default_metric else f" on the {self.metric} distance"
        text = f"{self.capitalized_title}{metric_suffix}, {self.reason}."
        if preprocessed is not None:
            text += self.describe_input(preprocessed)
        return Decision("Method", text, "--method, --metric" if preprocessed else "--method")

    def describe_input(self, preprocessed: PreprocessedTable) -> str:
        """Return sentences on how the method alters its input, each after a space."""
        return ""

    def check_count_options(self, count_options: ClusterCountOptions) -> None:
        """Raise ValueError if the method does not support one of `count_options`."""
        if count_options.min_cluster_size != 1:
            raise ValueError(f"A minimum cluster size is for trees, not for {self.title}.")

    def adapt_to_sample(
        self, count_options: ClusterCountOptions, sample_fraction: float
    ) -> ClusterCountOptions:
        """Return the options for a streamed table's sample. Raise if `refit` is unsupported."""
        return count_options

    @abstractmethod
    def create_task(
        self, preprocessed: PreprocessedTable, count_options: ClusterCountOptions, seed: int
    ) -> ClusteringTask:
        """Create the estimator, and its input in the representation that it needs."""

    def choose(self, task: ClusteringTask, count_options: ClusterCountOptions, seed: int) -> Choice:
        """Run `search_k` on `task`, including any requested k and its two neighbors.

        The range may widen only if `count_options.max_k` is None.
        """
        k, max_k = count_options.k, count_options.max_k
        return search_k(
            task.X,
            task.estimator,
            sample_weight=task.fit_weights,
            max_k=INITIAL_MAX_K if max_k is None else check_count("max_k", max_k, 2),
            required_ks=() if k is None else (max(1, check_count("k", k) - 1), k, k + 1),
            may_widen=max_k is None,
            seed=seed,
            may_probe=not count_options.is_specified,
        )

    @abstractmethod
    def extract_fit(
        self, task: ClusteringTask, choice: Choice, k: int, count_options: ClusterCountOptions
    ) -> ClusterFit:
        """Return the labels and predictor at `k`, from the candidate fits of `choice`."""

    @abstractmethod
    def refit(
        self,
        fit: ClusterFit,
        sizes: ClusterSizes,
        full_table: FullTable,
        count_options: ClusterCountOptions,
    ) -> FullFit:
        """Fit `fit.k` clusters to `full_table`. `fit` and `sizes` are those of its sample."""


def get_fitted_estimator(choice: Choice, k: int) -> BaseEstimator:
    """Return `choice.model_at(k)`, which must not be None."""
    estimator = choice.model_at(k)
    assert estimator is not None  # None only if `choose_k` was given a tree.
    return estimator


def check_k_is_feasible(k: int, choice: Choice, max_feasible_k: int = 0) -> None:
    """Raise ValueError if `k` was not fitted by `choice` and exceeds `max_feasible_k`."""
    if k not in choice.ks and k > max_feasible_k:
        raise ValueError(f"k is {k}, but the table has too few distinct rows. Decrease k.")
