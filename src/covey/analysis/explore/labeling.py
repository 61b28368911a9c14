"""The stage that gives every row its label and confidence, and builds the predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from covey.analysis.cluster_stats import compute_target_means
from covey.analysis.explore.clustering import ClusterAssignment, SelectedClustering
from covey.analysis.explore.outliers import (
    ClippedColumn,
    OutlierRow,
    count_clipped_values,
    find_outliers,
    summarize_clipped_columns,
)
from covey.analysis.inputs import append_result_columns
from covey.analysis.model.model import Model, build_result_columns
from covey.analysis.model.predictors import NearestCenterPredictor, Prediction, Predictor
from covey.analysis.preprocess import (
    PreprocessedTable,
)
from covey.analysis.streaming_inputs import Batches
from covey.dataset.array import ArrayDataset
from covey.decomposition.pca.model import compute_scores
from covey.hierarchy.tree.tree import Tree
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray


class LabeledTree(NamedTuple):
    """A tree, and each leaf's cluster and name."""

    tree: Tree
    labels: IntArray
    names: pl.Series


class RowLabels(NamedTuple):
    labels: IntArray
    confidence: FloatArray
    n_agreeing: int  # assigned rows to which the predictor gives the same label


@dataclass(frozen=True, eq=False)
class LabeledTable:
    """The results that come from all rows, even if the table is streamed."""

    preprocessed: PreprocessedTable  # the in-memory rows
    selected: SelectedClustering
    assignment: ClusterAssignment
    predictor: Predictor
    labeled_tree: LabeledTree | None  # None unless the method builds a tree
    outliers: list[OutlierRow]
    clipped: list[ClippedColumn]
    build_rows: Callable[[Model], pl.DataFrame | Batches]  # the input and the result columns


def label_in_memory(
    preprocessed: PreprocessedTable, selected: SelectedClustering, overall_mean: FloatArray
) -> LabeledTable:
    """Label a table whose rows were all fitted by `selected`."""
    fit, assignment, metric = selected.fit, selected.assignment, selected.method.metric
    values, labels = preprocessed.values, assignment.labels
    means = compute_target_means(
        ArrayDataset(values, preprocessed.weights, labels), fit.k, overall_mean
    )
    prediction = resolve_predictor(fit.predictor, means, metric).predict(
        preprocessed.table, preprocessed.encoding, values
    )
    row_labels = compare_with_prediction(labels, prediction)
    confidence = row_labels.confidence  # 0 where an approximate predictor disagrees with the fit
    labeled_tree = None
    if fit.tree is not None:
        row_indices = selected.task.take_task_rows(np.arange(len(labels)))
        labeled_tree = LabeledTree(fit.tree, fit.labels, preprocessed.all_row_names[row_indices])
    agreement = float(row_labels.n_agreeing / assignment.sizes.counts.sum())
    return LabeledTable(
        preprocessed,
        selected,
        assignment,
        resolve_predictor(fit.predictor, means, metric, agreement),
        labeled_tree,
        find_outliers(preprocessed, labels, means),
        summarize_clipped_columns(preprocessed, count_clipped_values(preprocessed.clipped)),
        partial(build_output_rows, preprocessed.source.table, values, labels, confidence),
    )


def resolve_predictor(
    predictor: Predictor | None,
    means: FloatArray | None,
    metric: str,
    agreement: float | None = None,
) -> Predictor:
    """Return the method's own `predictor` or, if it has none, one from the cluster `means`."""
    if predictor is not None:
        return predictor
    assert means is not None
    return NearestCenterPredictor.from_means(means, metric, agreement)


def compare_with_prediction(labels: IntArray, prediction: Prediction) -> RowLabels:
    """Return `labels` with the predicted confidence: 0 where the two disagree, NaN for noise."""
    is_assigned, agrees = labels != NOISE, prediction.labels == labels
    confidence = np.where(is_assigned, prediction.confidence * agrees, np.nan)
    return RowLabels(labels, confidence, int(np.count_nonzero(agrees & is_assigned)))


def build_output_rows(
    table: pl.DataFrame,
    values: FloatArray,
    labels: IntArray,
    confidence: FloatArray,
    model: Model,
    start: int = 0,
) -> pl.DataFrame:
    """Return `table` with the result columns, including the PCA scores of `values`.

    `start` is the index of its first row, for error messages.
    """
    scores = compute_scores(model.projection, ArrayDataset(values))
    return append_result_columns(
        table, build_result_columns(model, labels, confidence, scores, start)
    )
