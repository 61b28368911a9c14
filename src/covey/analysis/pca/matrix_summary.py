"""The summary of the principal components of a correlation or covariance matrix."""

from covey._text import format_cli_flags, format_count, format_number
from covey.analysis.pca.matrix import MatrixReductionResult
from covey.analysis.summary.decisions import Decision
from covey.analysis.summary.summary import ColumnSummary, ReductionSummary
from covey.table.identifiers import Reason
from covey.table.schema import Kind


def summarize_matrix_reduction(reduction: MatrixReductionResult) -> ReductionSummary:
    source, matrix = reduction.source, reduction.matrix
    findings = [
        f"The table is a {matrix.description}, so there are loadings for its variables, but no "
        "scores for the observations behind it."
    ]
    if len(negative := reduction.negative_eigenvalues):
        findings.append(
            f"It has {format_count(len(negative), 'negative eigenvalue')}, down to "
            f"{format_number(float(negative.min()), 2)}, as rounding or pairwise deletion can cause. "
            "The results are those of the nearest matrix that has none."
        )
    return ReductionSummary(
        source=source.name,
        n_rows=source.table.height,
        headline=reduction.format_headline(format_count(len(reduction.feature_names), "variable")),
        findings=findings,
        warnings=[],
        decisions=[reduction.decision, *_list_matrix_decisions(reduction)],
        notes=[format_cli_flags(note) for note in source.notes],
        columns=_summarize_variables(reduction),
        n_components=reduction.n_components,
        explained_variance_ratio=reduction.variance_ratios,
        leading_columns=reduction.list_leading_features(),
        held_out_accuracy=None,
        supplementary=[],
    )


def _list_matrix_decisions(reduction: MatrixReductionResult) -> list[Decision]:
    """Return the decision to read a matrix and, for covariances, the one on their scaling."""
    matrix = reduction.matrix
    shape = "One triangle of a" if matrix.is_triangle else "A"
    text = f"{shape} {matrix.description}, not rows of observations."
    decisions = [Decision("Input", text, matrix.format_kind_option(reduction.source))]
    if reduction.is_standardized:
        decisions.append(Decision("Scaling", "Converted to correlations.", "--scaling none"))
    elif not matrix.is_correlation:
        text = "Covariances as given, so a variable with a large variance counts for more."
        decisions.append(Decision("Scaling", text, "--scaling standard"))
    return decisions


def _summarize_variables(reduction: MatrixReductionResult) -> dict[str, ColumnSummary]:
    """Summarize each column of the table. The empty half of a triangle is not missing."""
    matrix = reduction.matrix
    treatments = dict(zip(reduction.variable_indices.tolist(), reduction.treatments, strict=True))
    return {
        name: ColumnSummary(str(Kind.NOMINAL), False, str(Reason.ROW_NAMES), 0, ())
        for name in reduction.passthrough_columns
    } | {
        name: ColumnSummary(
            str(Kind.NUMERIC),
            index in treatments,
            treatments.get(index, str(Reason.IGNORED)),
            0,
            (),
        )
        for index, name in enumerate(matrix.columns)
    }
