"""Detection and reading of a table that is a correlation or covariance matrix."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from covey.runtime.arrays import FloatArray
from covey.table.levels import format_level
from covey.table.reading import ReadResult

_MIN_SIZE, _PREFILTER_SIZE = 3, 30
# Of a correlation. Each triangle may have been rounded to two decimals separately.
_ROUNDING_TOLERANCE = 0.0101
# Rounding and pairwise deletion give small negative eigenvalues. This limits their sum, as a
# fraction of the trace.
_MAX_NEGATIVE_FRACTION = 0.1
_BLANK_CELL = r"^[-\u2013\u2014]*$"


@dataclass(frozen=True, eq=False)
class CovarianceMatrix:
    values: FloatArray  # (n_variables, n_variables), symmetric
    columns: list[str]  # of the table
    name_column: str | None
    is_triangle: bool

    @property
    def is_correlation(self) -> bool:
        return bool(np.allclose(self.values.diagonal(), 1))

    @property
    def description(self) -> str:
        return "correlation matrix" if self.is_correlation else "covariance matrix"

    def format_kind_option(self, source: ReadResult) -> str:
        """Return the option that makes the columns of `source` numeric observations."""
        first = source.table.get_column_index(self.columns[0]) + 1
        last = first + source.table.width - 1 - (self.name_column is not None)
        return f"--kind {first}-{last}=numeric"


def find_covariance_block(source: ReadResult, row_count: int) -> CovarianceMatrix | None:
    """Return the leading block of a table of `row_count` rows, if it is a covariance matrix."""
    _check_numbered_header(source, row_count)
    return _parse_matrix(source, row_count, min(_PREFILTER_SIZE, source.table.height))


def read_covariance_matrix(source: ReadResult) -> CovarianceMatrix | None:
    """Return `source` as a covariance matrix, or None if it is not one."""
    row_count = source.table.height
    return find_covariance_block(source, row_count) and _parse_matrix(source, row_count, row_count)


def _check_numbered_header(source: ReadResult, row_count: int) -> None:
    """Raise ValueError if the reader took a matrix's header of 1, 2, 3... for its first row."""
    table = source.table
    if source.has_header or not table.width == row_count == table.height:
        return
    is_numbered = [format_level(cell) for cell in table.row(0)[1:]] == [
        str(number) for number in range(1, row_count)
    ]
    if is_numbered and _parse_matrix(
        replace(source, table=table[1:]), row_count - 1, row_count - 1
    ):
        raise ValueError(
            f"{source.name} looks like a correlation or covariance matrix with numbered columns, "
            "but its first line was read as values. Set `header` to yes."
        )


def _parse_matrix(source: ReadResult, row_count: int, size: int) -> CovarianceMatrix | None:
    """Parse the first `size` variables of a square table, which may have a column of names.

    Raise ValueError if they could be distances as well.
    """
    table = source.table
    name_count = table.width - row_count
    if name_count not in (0, 1) or size < _MIN_SIZE:
        return None
    indices = [name for name, declared in source.declarations.items() if declared.is_index]
    name_column = [*indices, *table.columns][0] if name_count else None
    columns = [name for name in table.columns if name != name_column][:size]
    try:
        values = np.column_stack([_parse_cells(table[name].head(size)) for name in columns])
    except pl.exceptions.InvalidOperationError:
        return None
    has_equal_names = (
        name_column is not None
        and table[name_column].dtype == pl.String
        and table[name_column].head(size).to_list() == columns
    )
    is_triangle = _clear_empty_triangle(values)
    if is_diagonal_blank := np.isnan(values.diagonal()).all():
        np.fill_diagonal(values, 1)
    # A triangle has no symmetry to show that its rows are its columns.
    if is_triangle and not (has_equal_names or (values.diagonal() == 1).all()):
        return None
    values = np.where(np.isnan(values), values.T, values)
    if not _is_covariance(values):
        return None
    if is_diagonal_blank and size == row_count and not (values < 0).any():
        raise ValueError(
            f"{source.name} is symmetric with a blank diagonal, so it may hold correlations or "
            "distances. For correlations, put 1 on the diagonal and run: covey pca. For distances, "
            "run: covey tree --distances."
        )
    return CovarianceMatrix((values + values.T) / 2, columns, name_column, is_triangle)


def _parse_cells(column: pl.Series) -> FloatArray:
    """Return `column` as floats, without significance stars. Raise if it has other text."""
    if not column.dtype.is_numeric():
        text = column.cast(pl.String).str.strip_chars(" *").str.replace("\u2212", "-")
        column = text.str.replace(_BLANK_CELL, "NaN")
    return column.cast(pl.Float64).to_numpy()


def _clear_empty_triangle(values: FloatArray) -> bool:
    """Set a triangle of `values` that has only blanks or zeros to NaN. Return whether one does."""
    is_upper = ~np.tri(len(values), dtype=bool)
    for mask in is_upper, is_upper.T:
        if not np.nan_to_num(values[mask]).any():
            values[mask] = np.nan
            return True
    return False


def _is_covariance(values: FloatArray) -> bool:
    """Return whether `values` is symmetric and positive semidefinite, to within rounding."""
    if not (np.isfinite(values).all() and (values.diagonal() > 0).all()):
        return False
    deviations = np.sqrt(values.diagonal())
    correlations = values / deviations / deviations[:, None]
    if (
        np.abs(correlations).max() > 1 + _ROUNDING_TOLERANCE
        or np.abs(correlations - correlations.T).max() > _ROUNDING_TOLERANCE
        or np.isin(values, (0, 1)).all()  # indicators, or the adjacency matrix of a graph
    ):
        return False
    eigenvalues = np.linalg.eigvalsh(correlations)
    return bool(-eigenvalues[eigenvalues < 0].sum() <= _MAX_NEGATIVE_FRACTION * len(values))


def check_not_covariance_matrix(source: ReadResult, row_count: int) -> None:
    """Raise ValueError if `source`, which has `row_count` rows, is a covariance matrix."""
    if (matrix := find_covariance_block(source, row_count)) is not None:
        raise ValueError(
            f"{source.name} looks like a {matrix.description}, whose rows are variables and not "
            "observations. For its principal components, run: covey pca. To cluster its rows as "
            f"they are, give {matrix.format_kind_option(source)}, or kinds in Python."
        )
