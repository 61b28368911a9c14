"""The pipeline of `covey pca`: principal components and, with a label, LDA and a classifier."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from covey.analysis.column_selection import ColumnSettings
from covey.analysis.explore.clustering import ProgressCallback
from covey.analysis.inputs import append_result_columns
from covey.analysis.pca.component_count import count_significant_components
from covey.analysis.pca.components import (
    SCREE_COMPONENT_COUNT,
    Components,
    check_component_count,
    ensure_map_components,
    format_fraction_reason,
)
from covey.analysis.pca.matrix import MatrixReductionResult, reduce_matrix
from covey.analysis.pca.supervised import SupervisedResult, analyze_classes
from covey.analysis.pca.supplementary import (
    SupplementaryCategory,
    describe_supplementary_categories,
)
from covey.analysis.preprocess import PreprocessedTable, preprocess_table
from covey.analysis.roles.covariance_matrix import read_covariance_matrix
from covey.decomposition.pca.estimator import PCA
from covey.preprocessing.encoding import Encoding
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads
from covey.table.reading import ReadResult


@dataclass(frozen=True, eq=False)
class ReductionResult(Components):
    preprocessed: PreprocessedTable
    supplementary: list[SupplementaryCategory]
    supervised: SupervisedResult | None
    score_columns: pl.DataFrame  # each row's scores

    @property
    def passthrough_columns(self) -> list[str]:
        """The input columns that are written with the scores: ids, the label and unused columns."""
        return self.preprocessed.unused_input_columns

    @property
    def feature_labels(self) -> dict[str, str]:
        return format_feature_labels(self.preprocessed.encoding)

    def build_output_rows(self) -> pl.DataFrame:
        """Return the passthrough columns of the input, followed by the score columns."""
        return append_result_columns(
            self.select_passthrough_columns(self.preprocessed.source.table), self.score_columns
        )

    def select_passthrough_columns(self, table: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([table.get_column(name) for name in self.passthrough_columns])


def format_feature_labels(encoding: Encoding) -> dict[str, str]:
    """Map each encoded column's name to the label of its loadings, which marks a logarithm."""
    return {
        name: name if feature.log_shift is None else f"{name} (log)"
        for name, feature in zip(encoding.names, encoding.features, strict=True)
    }


def fit_pca(
    values: FloatArray, weights: FloatArray | None, seed: int, min_components: int = 0
) -> PCA:
    """Fit a PCA to `values`, with enough components for a scree plot and `min_components`."""
    return create_pca(values, weights, seed, min_components).fit(values, sample_weight=weights)


def create_pca(
    values: FloatArray, weights: FloatArray | None, seed: int, min_components: int = 0
) -> PCA:
    """Return an unfitted PCA with enough components for a scree plot, and `min_components`."""
    n_rows = len(values) if weights is None else int(np.count_nonzero(weights))
    return PCA(
        max(min_components, min(SCREE_COMPONENT_COUNT, n_rows, values.shape[1])), random_state=seed
    )


def impute_missing_values(pca: PCA, values: FloatArray) -> FloatArray:
    """Replace each missing value with its conditional expectation given the rest of its row."""
    return pca.projection_.imputer.impute_rows(values) if np.isnan(values).any() else values


@limit_blas_threads()
def reduce_table(
    source: ReadResult,
    settings: ColumnSettings,
    components: int | float | None,
    seed: int,
    progress: ProgressCallback,
) -> ReductionResult | MatrixReductionResult:
    """Decompose `source` as a covariance matrix if it is one and has no `kinds`, else its rows."""
    if not settings.kinds and (matrix := read_covariance_matrix(source)) is not None:
        return reduce_matrix(source, matrix, settings, components)
    preprocessed = preprocess_table(source, replace(settings, allows_supplementary=True))
    return run_pca_pipeline(preprocessed, components, seed, progress)


@limit_blas_threads()
def run_pca_pipeline(
    preprocessed: PreprocessedTable,
    components: int | float | None,
    seed: int,
    progress: ProgressCallback,
) -> ReductionResult:
    """Fit the PCA and, with a label, the classifiers, and compute each row's scores.

    `components` is a count, a fraction of the variance, or None for parallel analysis.
    """
    progress("Finding the components")
    values = preprocessed.values
    pca, n_components, reason = _select_components(preprocessed, components, seed)
    # A row with no observed value gets null scores, although its expectation is the mean.
    is_empty_row = np.isnan(values).all(axis=1)
    scores = pca.transform(values)[:, :n_components]
    scores[is_empty_row] = np.nan
    supplementary = describe_supplementary_categories(preprocessed, scores)
    scores_by_name = {f"pc{axis + 1}": column for axis, column in enumerate(scores.T)}
    supervised = None
    if preprocessed.label is not None:
        progress("Separating the classes")
        supervised = analyze_classes(
            preprocessed, impute_missing_values(pca, values), n_components, seed
        )
        scores = supervised.lda_scores
        scores_by_name |= {f"ld{axis + 1}": column for axis, column in enumerate(scores.T)}
    columns = [
        pl.Series(name, np.where(is_empty_row, np.nan, column), nan_to_null=True)
        for name, column in scores_by_name.items()
    ]
    encoding = preprocessed.encoding
    treatments = encoding.describe(preprocessed.clipped)
    return ReductionResult(
        preprocessed.source,
        pca,
        n_components,
        reason,
        encoding.names,
        [treatments[source] for source in encoding.sources],
        preprocessed,
        supplementary,
        supervised,
        pl.DataFrame(columns),
    )


def _select_components(
    preprocessed: PreprocessedTable, requested: int | float | None, seed: int
) -> tuple[PCA, int, str]:
    """Return a PCA with enough components, the count to keep, and the reason for that count."""
    values, weights = preprocessed.values, preprocessed.weights
    max_count, fit_with_count = min(values.shape), partial(fit_pca, values, weights, seed)
    if isinstance(requested, int):
        check_component_count(requested, max_count)
        return fit_with_count(requested), requested, "as asked"
    if max_count == 1:
        return fit_with_count(), 1, "all there is"
    if requested:
        pca = PCA(requested, random_state=seed).fit(values, sample_weight=weights)
        count, reason = pca.n_components_, format_fraction_reason(requested)
        return (pca if count >= SCREE_COMPONENT_COUNT else fit_with_count(count)), count, reason
    pca = fit_with_count()
    count = count_significant_components(preprocessed, pca, fit_with_count, seed)
    count, reason = ensure_map_components(count, "stand out from noise", "Horn's analysis")
    return (pca if count <= pca.n_components_ else fit_with_count(count)), count, reason
