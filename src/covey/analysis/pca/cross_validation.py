"""Nested cross-validation of the projection that best predicts a table's label."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property

import numpy as np

from covey.analysis.preprocess import PreprocessedTable
from covey.decomposition.lda.estimator import LinearDiscriminantAnalysis
from covey.decomposition.pca.estimator import PCA
from covey.preprocessing.encoding import fit_encoding
from covey.runtime.arrays import BoolArray, FloatArray, IntArray

_FOLD_COUNT = 5
# Once this many rows have compared the projections, further inner folds are skipped.
_SUFFICIENT_VALIDATION_ROWS = 400


class ProjectionMethod(Enum):
    """The candidate projections. Ties are resolved in declaration order."""

    LDA = auto()
    SHRUNK_LDA = auto()
    COMPONENTS = auto()


@dataclass(frozen=True, eq=False)
class CrossValidationResult:
    actual: IntArray  # (n_rows,) class codes
    predicted: IntArray  # (n_rows,) each by a model that was chosen and fitted without its row
    methods: tuple[ProjectionMethod, ...]  # the one chosen for each fold
    accuracy: float  # weighted
    baseline: float  # the weighted fraction of the most frequent class


@dataclass(frozen=True, eq=False)
class ClassificationTask:
    preprocessed: PreprocessedTable
    codes: IntArray  # the class of every row of the table
    component_count: int
    seed: int

    def get_weights(self, row_indices: IntArray) -> FloatArray | None:
        """Return the weights of these rows, rescaled to a mean of 1."""
        if self.preprocessed.weights is None:
            return None
        weights = self.preprocessed.weights[row_indices]
        return weights / weights.mean()

    def assign_folds(self, row_indices: IntArray, fold_count: int) -> IntArray:
        """Return each row's fold, stratified by class.

        `StratifiedKFold` warns or raises when classes have fewer than `fold_count` rows.
        """
        order = np.random.default_rng(self.seed).permutation(len(row_indices))
        order = order[np.argsort(self.codes[row_indices[order]], stable=True)]
        return np.argsort(order) % fold_count

    def can_fit_lda(self, row_indices: IntArray) -> bool:
        """Return whether these rows have at least two classes, and more rows than classes."""
        return 2 <= len(np.unique(self.codes[row_indices])) < len(row_indices)


class TrainTestSplit:
    """Training and test rows. Scaling, imputation and PCA are fitted to the training rows alone."""

    def __init__(
        self, task: ClassificationTask, train_indices: IntArray, test_indices: IntArray
    ) -> None:
        """Encode both sets of rows and impute missing values, fitting only to the training rows."""
        self._task, self._train_indices = task, train_indices
        self.train_codes = task.codes[train_indices]
        self.train_weights = task.get_weights(train_indices)
        table, schema = task.preprocessed.table, task.preprocessed.encoding.schema
        train_table = table.take(train_indices)
        scaling = task.preprocessed.encoding.scaling
        encoding = fit_encoding(train_table, schema, scaling, self.train_weights)
        self.train_values = encoding.transform(train_table).values
        self.test_values = encoding.transform(table.take(test_indices)).values
        is_missing = np.isnan(self.train_values)
        # A column with no training value becomes a constant, since PCA cannot impute it.
        is_empty = is_missing.all(axis=0)
        self.train_values[:, is_empty] = self.test_values[:, is_empty] = 0
        if is_missing.any() or np.isnan(self.test_values).any():
            self.train_values, self.test_values = (
                self.pca.impute(values) for values in (self.train_values, self.test_values)
            )

    @cached_property
    def pca(self) -> PCA:
        count = min(self._task.component_count, *self.train_values.shape)
        pca = PCA(count, random_state=self._task.seed)
        return pca.fit(self.train_values, sample_weight=self.train_weights)

    def fit_lda(
        self, values: FloatArray, shrinkage: str | None = None
    ) -> LinearDiscriminantAnalysis:
        """Fit LDA to `values`, one row per training row, with the training classes and weights."""
        lda = LinearDiscriminantAnalysis(shrinkage=shrinkage)
        return lda.fit(values, self.train_codes, self.train_weights)

    def predict_classes(self, method: ProjectionMethod) -> IntArray:
        """Return the test rows' classes, or the most frequent class if LDA has too few rows."""
        train_values, test_values = self.train_values, self.test_values
        if not self._task.can_fit_lda(self._train_indices):
            majority = np.bincount(self.train_codes, self.train_weights).argmax()
            return np.full(len(test_values), majority)
        if method is ProjectionMethod.COMPONENTS:
            train_values, test_values = map(self.pca.transform, (train_values, test_values))
        shrinkage = "auto" if method is ProjectionMethod.SHRUNK_LDA else None
        return self.fit_lda(train_values, shrinkage).predict(test_values)


def cross_validate(task: ClassificationTask, row_indices: IntArray) -> CrossValidationResult:
    """Predict each fold by the method that is most accurate within the other folds."""
    folds, actual = task.assign_folds(row_indices, _FOLD_COUNT), task.codes[row_indices]
    weights = task.get_weights(row_indices)

    def split_rows(is_test: BoolArray) -> TrainTestSplit:
        return TrainTestSplit(task, row_indices[~is_test], row_indices[is_test])

    @cache
    def score_fold_pair(pair: frozenset[int]) -> FloatArray:
        """Return (n_methods, n_folds) correct weights. One fit without a pair serves both folds."""
        is_test = np.isin(folds, list(pair))
        split, test_weights = split_rows(is_test), 1 if weights is None else weights[is_test]
        correct_masks = [
            split.predict_classes(method) == actual[is_test] for method in ProjectionMethod
        ]
        return np.array(
            [
                np.bincount(folds[is_test], is_correct * test_weights, _FOLD_COUNT)
                for is_correct in correct_masks
            ]
        )

    inner_fold_count = -(-_SUFFICIENT_VALIDATION_ROWS * _FOLD_COUNT // len(row_indices))
    predicted, methods = np.empty_like(actual), []
    for fold in range(_FOLD_COUNT):
        # Sorting by XOR pairs fold 0 with 1 and 2 with 3 first, so that they share a fit.
        inner_folds = sorted(set(range(_FOLD_COUNT)) - {fold}, key=fold.__xor__)[:inner_fold_count]
        scores = [score_fold_pair(frozenset((fold, inner)))[:, inner] for inner in inner_folds]
        methods.append(list(ProjectionMethod)[np.sum(scores, axis=0).argmax()])
        predicted[folds == fold] = split_rows(folds == fold).predict_classes(methods[-1])
    class_weights = np.bincount(actual, weights)
    return CrossValidationResult(
        actual,
        predicted,
        tuple(methods),
        accuracy=float(np.average(actual == predicted, weights=weights)),
        baseline=float(class_weights.max() / class_weights.sum()),
    )
