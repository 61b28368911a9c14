"""What `covey pca --label` adds: LDA, its cross-validated accuracy, and held-out rows to plot."""

from dataclasses import dataclass

import numpy as np
lazy from sklearn.svm import SVC

from covey.analysis.pca.cross_validation import (
    ClassificationTask,
    CrossValidationResult,
    TrainTestSplit,
    cross_validate,
)
from covey.analysis.preprocess import MAX_KNOWN_CLASSES, PreprocessedTable
from covey.decomposition.lda.estimator import LinearDiscriminantAnalysis
from covey.decomposition.pca.estimator import PCA
from covey.evaluation.labels import EncodedLabels
from covey.k_selection.search import sample_assigned_rows
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray

# The time to fit an SVM grows with the square of the row count.
_MIN_CLASSIFIER_ROWS, _MAX_CLASSIFIER_ROWS = 8, 8000
_HOLDOUT_FOLD_COUNT = 4


@dataclass(frozen=True, eq=False)
class HoldoutResult:
    """A stratified quarter of the rows, and the models fitted to the remaining rows."""

    train_row_count: int
    row_indices: IntArray  # in the table
    actual: IntArray
    values: FloatArray  # encoded and imputed
    pca: PCA
    lda: LinearDiscriminantAnalysis
    svm: SVC  # fitted to the first two components
    svm_inputs: FloatArray  # the rows' scores on those components
    svm_correct_count: int


@dataclass(frozen=True, eq=False)
class SupervisedResult:
    classes: EncodedLabels
    lda_scores: FloatArray  # of every row, from an LDA fitted to all labeled rows
    labeled_row_count: int  # of positive weight; the classifiers use a sample if there are many
    cross_validation: CrossValidationResult
    holdout: HoldoutResult


def analyze_classes(
    preprocessed: PreprocessedTable, imputed_values: FloatArray, component_count: int, seed: int
) -> SupervisedResult:
    """Fit LDA to the label's classes, and evaluate it by cross-validation and on a holdout set."""
    classes, weights = preprocessed.known_classes, preprocessed.weights
    if classes is None:
        raise ValueError(
            f"The label {preprocessed.label!r} should hold 2 to {MAX_KNOWN_CLASSES} classes. To "
            "keep a measurement or an id out of the components, ignore it instead."
        )
    is_labeled = classes.codes != NOISE
    labeled_weights = None if weights is None else weights[is_labeled]
    lda = LinearDiscriminantAnalysis()
    lda.fit(imputed_values[is_labeled], classes.codes[is_labeled], labeled_weights)
    task = ClassificationTask(preprocessed, classes.codes, component_count, seed)
    row_indices = sample_assigned_rows(classes.codes, weights, _MAX_CLASSIFIER_ROWS, seed)
    holdout = _fit_holdout(task, row_indices)
    return SupervisedResult(
        classes,
        lda.transform(imputed_values),
        int(np.count_nonzero(is_labeled if labeled_weights is None else labeled_weights)),
        cross_validate(task, row_indices),
        holdout,
    )


def _fit_holdout(task: ClassificationTask, row_indices: IntArray) -> HoldoutResult:
    """Hold out one stratified fold of `row_indices`, and fit PCA, LDA and an SVM to the rest."""
    folds = task.assign_folds(row_indices, _HOLDOUT_FOLD_COUNT)
    usable_folds = [
        fold for fold in np.unique(folds) if task.can_fit_lda(row_indices[folds != fold])
    ]
    if len(row_indices) < _MIN_CLASSIFIER_ROWS or not usable_folds:
        raise ValueError(
            f"Too few rows have each class of {task.preprocessed.label!r} to hold some out for a "
            "classifier."
        )
    is_test = folds == usable_folds[0]
    split = TrainTestSplit(task, row_indices[~is_test], row_indices[is_test])
    train_scores, test_scores = (
        split.pca.transform(values)[:, :2] for values in (split.train_values, split.test_values)
    )
    # The usual C = 1 on z-scores. In large units it would take hours to converge.
    penalty = 1 / max(1.0, float(split.pca.projection_.column_variances.mean()))
    svm = SVC(kernel="linear", C=penalty).fit(train_scores, split.train_codes, split.train_weights)
    actual = task.codes[row_indices[is_test]]
    return HoldoutResult(
        len(train_scores),
        row_indices[is_test],
        actual,
        split.test_values,
        split.pca,
        split.fit_lda(split.train_values),
        svm,
        test_scores,
        int(np.count_nonzero(svm.predict(test_scores) == actual)),
    )
