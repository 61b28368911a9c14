"""Report figures for the table: its columns, principal components and known classes."""

import numpy as np

from covey.analysis.pca.matrix import MatrixReductionResult
from covey.analysis.pca.pipeline import ReductionResult, format_feature_labels
from covey.analysis.pca.supervised import SupervisedResult
from covey.analysis.preprocess import PreprocessedTable
from covey.decomposition.pca.estimator import PCA
from covey.plot.component_maps import draw_correlation_circle, draw_level_means
from covey.plot.components import biplot, explained_variance, loadings, pca_beside_lda
from covey.plot.distributions import histograms, missing_cells
from covey.plot.labeling import LabelNames
from covey.plot.matrices import confusion, correlations
from covey.plot.scatter import decision_regions
from covey.plot.theme import FigureSpec
from covey.runtime.arrays import IntArray
from covey.table.schema import Kind

_MAX_HISTOGRAMS = 12
_MAX_CORRELATION_COLUMNS = 500
_MAX_SUPPLEMENTARY_FIGURES = 6


def draw_component_figures(preprocessed: PreprocessedTable, pca: PCA) -> dict[str, FigureSpec]:
    """Draw the explained variance and the loadings of `pca`, keyed "scree" and "loadings"."""
    return _draw_scree_and_loadings(pca, [*format_feature_labels(preprocessed.encoding).values()])


def _draw_scree_and_loadings(pca: PCA, column_names: list[str]) -> dict[str, FigureSpec]:
    return {"scree": explained_variance(pca), "loadings": loadings(pca, column_names=column_names)}


def draw_matrix_figures(reduction: MatrixReductionResult) -> dict[str, FigureSpec]:
    """Draw the correlation circle, explained variance and loadings of a covariance matrix."""
    pca, names = reduction.pca, list(reduction.feature_names)
    return {"circle": draw_correlation_circle(pca, names), **_draw_scree_and_loadings(pca, names)}


def draw_supplementary_figures(reduction: ReductionResult) -> dict[str, FigureSpec]:
    """Draw each supplementary category's level means, keyed "supplementary-0" and so on."""
    if reduction.n_components < 2:
        return {}
    return {
        f"supplementary-{index}": draw_level_means(
            reduction.pca,
            [level.level for level in category.levels],
            np.array([level.mean_scores[:2] for level in category.levels]),
            np.array([level.n_rows for level in category.levels]),
        )
        for index, category in enumerate(reduction.supplementary[:_MAX_SUPPLEMENTARY_FIGURES])
    }


def draw_biplot_figure(
    preprocessed: PreprocessedTable, pca: PCA, labels: IntArray | None, names: LabelNames
) -> dict[str, FigureSpec]:
    """Draw the biplot, or nothing if `pca` has fewer than two components."""
    if pca.n_components_ < 2:
        return {}
    drawing = biplot(
        pca,
        preprocessed.values,
        labels,
        names=names,
        row_names=preprocessed.all_row_names,
        column_names=[*format_feature_labels(preprocessed.encoding).values()],
    )
    return {"biplot": drawing}


def draw_classifier_figures(
    preprocessed: PreprocessedTable, supervised: SupervisedResult
) -> dict[str, FigureSpec]:
    """Draw the LDA projection, the cross-validated confusion matrix and the SVM regions."""
    names, holdout = supervised.classes.labels.tolist(), supervised.holdout
    result, row_names = (
        supervised.cross_validation,
        preprocessed.all_row_names.gather(holdout.row_indices),
    )
    return {
        "lda": pca_beside_lda(
            holdout.pca,
            holdout.lda,
            holdout.values,
            holdout.actual,
            names=names,
            row_names=row_names,
        ),
        "confusion": confusion(result.actual, result.predicted, names=names, actual_names=names),
        "regions": decision_regions(
            holdout.svm,
            holdout.svm_inputs,
            holdout.actual,
            names=names,
            row_names=row_names,
            axis_names=["PC1", "PC2"][: holdout.svm_inputs.shape[1]],
        ),
    }


def draw_column_figures(
    preprocessed: PreprocessedTable,
    labels: IntArray | None,
    names: LabelNames,
    ranked_columns: list[str],
) -> dict[str, FigureSpec]:
    """Draw histograms, correlations and missing values. `ranked_columns` is in priority order."""
    table, weights = preprocessed.table, preprocessed.weights
    figures = {
        "histograms": histograms(
            table,
            labels,
            columns=ranked_columns,
            names=names,
            sample_weight=weights,
            max_columns=_MAX_HISTOGRAMS,
        )
    }
    kinds = {column.name: column.kind for column in preprocessed.encoding.schema.columns}
    numeric_columns = [
        column_name
        for column_name in ranked_columns
        if kinds[column_name] == Kind.NUMERIC and table.column_values[column_name].is_number
    ]
    if len(numeric_columns) > 1:
        selected_columns = set(numeric_columns[:_MAX_CORRELATION_COLUMNS])
        ordered_columns = [name for name in preprocessed.used_columns if name in selected_columns]
        figures["correlations"] = correlations(
            table, columns=ordered_columns, sample_weight=weights
        )
    if any(role.n_missing for role in preprocessed.roles if role.name in table.column_values):
        figures["missing"] = missing_cells(table)
    return figures
