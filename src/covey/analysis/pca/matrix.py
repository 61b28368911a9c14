"""Principal components of a table that is a correlation or covariance matrix."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from covey.analysis.column_selection import ColumnSettings, resolve_column, resolve_columns
from covey.analysis.inputs import append_result_columns
from covey.analysis.pca.components import (
    Components,
    check_component_count,
    ensure_map_components,
    format_fraction_reason,
)
from covey.analysis.roles.covariance_matrix import CovarianceMatrix
from covey.decomposition.pca.estimator import PCA
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.reading import ReadResult
from covey.table.reading.notes import redact_notes
from covey.table.table import to_table

# Relative to the largest eigenvalue. Arithmetic alone explains a smaller negative one.
_EIGENVALUE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class MatrixReductionResult(Components):
    matrix: CovarianceMatrix  # as in the input
    variable_indices: IntArray  # those that were decomposed
    is_standardized: bool
    negative_eigenvalues: FloatArray  # which were replaced by zero

    @property
    def feature_labels(self) -> dict[str, str]:
        return {name: name for name in self.feature_names}

    @property
    def passthrough_columns(self) -> list[str]:
        return [] if self.matrix.name_column is None else [self.matrix.name_column]

    def build_output_rows(self) -> pl.DataFrame:
        """Return each variable's loadings, null if it is excluded. A matrix has no scores."""
        loadings = np.full((len(self.matrix.columns), self.n_components), np.nan)
        loadings[self.variable_indices] = self.pca.loadings_[:, : self.n_components]
        columns = [
            pl.Series(f"pc{axis + 1}_loading", column, nan_to_null=True)
            for axis, column in enumerate(loadings.T)
        ]
        if self.matrix.name_column is None:
            return pl.DataFrame([pl.Series("variable", self.matrix.columns), *columns])
        names = self.source.table.get_column(self.matrix.name_column).to_frame()
        return append_result_columns(names, pl.DataFrame(columns))


def reduce_matrix(
    source: ReadResult,
    matrix: CovarianceMatrix,
    settings: ColumnSettings,
    components: int | float | None,
) -> MatrixReductionResult:
    """Decompose `matrix`. `components` is a count, a fraction, or None for Kaiser's rule."""
    indices = _select_variables(source, matrix, settings)
    values = matrix.values[np.ix_(indices, indices)]
    is_standardized = not matrix.is_correlation and settings.scaling not in ("auto", "none")
    if is_standardized:
        deviations = np.sqrt(values.diagonal())
        values = values / deviations / deviations[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(values)
    is_negative = eigenvalues < -_EIGENVALUE_TOLERANCE * eigenvalues[-1]
    negative_axes = eigenvectors[:, is_negative]
    pca = PCA()._fit_covariance(values - negative_axes * eigenvalues[is_negative] @ negative_axes.T)
    names = _name_variables(source, matrix)
    treatment = "correlations" if matrix.is_correlation or is_standardized else "covariances"
    excluded = set(matrix.columns) - {matrix.columns[index] for index in indices}
    return MatrixReductionResult(
        replace(source, notes=redact_notes(source.notes, excluded)),
        pca,
        *_select_component_count(pca.explained_variance_ratio_, components),
        [names[index] for index in indices],
        [f"given as {treatment}"] * len(indices),
        matrix,
        indices,
        is_standardized,
        eigenvalues[is_negative],
    )


def _name_variables(source: ReadResult, matrix: CovarianceMatrix) -> list[str]:
    """Return the column names, or the row names if the columns are only numbered."""
    is_numbered = not source.has_header or all(
        name.strip("().").isdecimal() for name in matrix.columns
    )
    if matrix.name_column is not None and is_numbered:
        names = source.table.get_column(matrix.name_column).cast(pl.String)
        if not names.has_nulls() and names.is_unique().all():
            return names.to_list()
    return matrix.columns


def _select_variables(
    source: ReadResult, matrix: CovarianceMatrix, settings: ColumnSettings
) -> IntArray:
    """Return the indices of the variables that `use` and `ignore` leave."""
    table = to_table(source.table)
    id_column = resolve_column(table, settings.id_column, "id_column")
    keys_by_flag = {
        "--label": settings.label,
        "--weight": settings.weight,
        "--id": None if id_column == matrix.name_column else id_column,
    }
    for flag, key in keys_by_flag.items():
        if key is not None:
            raise ValueError(
                f"{source.name} is a {matrix.description}, which has no observations for {flag}. "
                f"Omit {flag} or, if its rows are observations, give "
                f"{matrix.format_kind_option(source)}."
            )
    selected = (
        set(table.names) if settings.use is None else resolve_columns(table, settings.use, "use")
    )
    selected -= resolve_columns(table, settings.ignore, "ignore")
    indices = np.flatnonzero([name in selected for name in matrix.columns])
    if len(indices) < 2:
        raise ValueError(
            f"--use and --ignore leave {len(indices)} of the variables of the "
            f"{matrix.description}, and PCA needs at least 2."
        )
    return indices


def _select_component_count(ratios: FloatArray, requested: int | float | None) -> tuple[int, str]:
    """Return the number of components to keep, and the reason for it."""
    if isinstance(requested, int):
        check_component_count(requested, len(ratios))
        return requested, "as asked"
    if requested:
        count = int(np.cumsum(ratios)[:-1].searchsorted(requested - _EIGENVALUE_TOLERANCE)) + 1
        return count, format_fraction_reason(requested)
    # Horn's analysis needs the number of observations, which a matrix does not give.
    count = int(np.count_nonzero(ratios > 1 / len(ratios) + _EIGENVALUE_TOLERANCE))
    return ensure_map_components(count, "exceed the average variance", "Kaiser's rule")
