"""Identify the name and value columns of a matrix, and detect one whose samples are columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import polars as pl
lazy from scipy.stats import rankdata

from covey._text import format_count, format_quoted_list
from covey.table.reading.inference.patterns import MONTH_PATTERN, is_literal
from covey.table.reading.layout.names import ROW_NAME_COLUMN
from covey.table.reading.result import ReadResult

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 2000, 50
_MIN_SAMPLE_COUNT = 3
_MIN_FEATURE_COUNT = 10
# Samples share the level of each feature, so they correlate. Without a feature heading as further
# evidence, they must correlate more than the ordinary variables of one table do.
_MIN_CORRELATION_WITH_HEADING, _MIN_CORRELATION = 0.5, 0.9
_MAX_SCALE_RATIO_WITH_HEADING, _MAX_SCALE_RATIO = 10, 2
_MIN_LEVEL_RATIO = 10  # Between the 90th and 10th percentile of the features' means.

_FEATURE_HEADING = re.compile(
    r"(?i)(?:ens(?:embl)?|entrez|hgnc)?[ _.]?(?:gene|probe(?:set)?|transcript|protein|peptide"
    r"|metabolite|lipid|compound|mirna|otu|asv|taxon|taxa|feature|variable|attribute|analyte"
    r"|element|parameter"
    r"|wavelength|wavenumber|id_ref|symbol)s?(?:[ _.]?(?:id|name|symbol|nm))?"
)
_FEATURE_ID = re.compile(r"ENS[A-Z]*[GTP][0-9]{6}|FBgn[0-9]|ILMN_|cg[0-9]{8}|.+_at$")
_ENTITY_HEADING = re.compile(
    r"(?i)id$|name|customer|client|user|account|company|firm|store|shop|product|sku|student|player"
    r"|team|person|patient|subject|sample|country|state|city|county|region|district|site|station"
)
_PERIOD = re.compile(
    rf"(?i)(?<![0-9])(?:19|20)[0-9]{{2}}(?![0-9])|(?<![a-z])(?:{MONTH_PATTERN}|q[1-4]|year|quarter"
    r"|month|week|day|hour|wave)(?![a-z])"
)
# Numeric columns that read counters and laboratories write between a feature's name and samples.
_ANNOTATION_NAME = re.compile(
    r"(?i)(?:(?:gene|effective)[ _.]?)?(?:length|start|end)|chr(?:om)?"
    r"|l?lo[dqr]|mdl|rl|(?:detection|reporting)[ _.]?limit"
)
_CENSORED_OR_COMMA_NUMBER = r"^\s*(?:[<>≤≥].*|[-+]?[0-9.]+,[0-9]+\s*)$"


@dataclass(frozen=True)
class MatrixColumns:
    names: list[str]  # The columns that together name each row. May be empty.
    values: list[str]
    annotations: list[str]  # Other properties of the rows, such as a gene's description.


def split_matrix_columns(source: ReadResult) -> MatrixColumns:
    """Split the columns of `source` into those that name, fill and annotate its rows."""
    head = source.table.head(_SAMPLE_ROWS)
    index_columns = {name for name, declared in source.declarations.items() if declared.is_index}
    names = _find_name_columns(source, head)
    others = [column for column in head if column.name not in {*names, *index_columns}]
    values = [column.name for column in others if _has_numbers(column)]
    if 2 * len(values) < len(others) and len(values) < _MIN_SAMPLE_COUNT:
        values = [column.name for column in others]
    annotation_count = sum(1 for _ in takewhile(_ANNOTATION_NAME.fullmatch, values))
    if annotation_count and names and _are_features(head.get_column(names[0])):
        values = values[annotation_count:]
    value_names = set(values)
    return MatrixColumns(
        names, values, [column.name for column in others if column.name not in value_names]
    )


def _find_name_columns(source: ReadResult, head: pl.DataFrame) -> list[str]:
    """Return the index, the row names, or a first column of text or of ordered positions."""
    if index := [name for name, column in source.declarations.items() if column.role == "index"]:
        return index
    if source.row_names is not None:
        return [source.row_names]
    first = head.to_series(0)
    is_axis = (
        source.has_header
        and first.dtype.is_numeric()
        and first.n_unique() == len(first)
        and (
            _are_features(first)
            or (len(first) >= _MIN_FEATURE_COUNT and first.is_sorted())
            or (len(first) >= _MIN_FEATURE_COUNT and first.is_sorted(descending=True))
        )
    )
    is_text = not first.dtype.is_numeric() and not _has_numbers(first)
    return [first.name] if head.width > 1 and (is_axis or is_text) else []


def _has_numbers(column: pl.Series) -> bool:
    """Whether `column` is numeric or empty, or at least a quarter of its text is numbers."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric() or column.dtype == pl.Null
    is_number = column.cast(pl.Float64, strict=False).is_not_null()
    is_number |= column.str.contains(_CENSORED_OR_COMMA_NUMBER)
    return bool(4 * is_number.sum() >= column.count())


def _are_features(names: pl.Series) -> bool:
    """Whether the heading or the first values of `names` are those of genes or other features."""
    return bool(_FEATURE_HEADING.fullmatch(names.name)) or all(
        _FEATURE_ID.match(str(name)) for name in names.head(5)
    )


def format_orientation_hint(source: ReadResult) -> str | None:
    """Return a note that suggests `transpose` if the samples of `source` seem to be its columns."""
    table = source.table
    if source.options.transpose or not source.has_header or table.height < _MIN_FEATURE_COUNT:
        return None
    if not _MIN_SAMPLE_COUNT < table.width <= table.height:
        return None
    columns = split_matrix_columns(source)
    if len(columns.names) != 1 or len(columns.values) < _MIN_SAMPLE_COUNT:
        return None
    sample = table.gather_every(max(table.height // _SAMPLE_ROWS, 1))
    row_names = sample.get_column(columns.names[0])
    has_features = _are_features(row_names)
    if not (has_features or _may_be_samples_and_features(columns, row_names)):
        return None
    value_columns = [sample.get_column(name) for name in columns.values[:_SAMPLE_COLUMNS]]
    if not all(column.dtype.is_numeric() for column in value_columns):
        return None
    matrix = np.column_stack([column.cast(pl.Float64).to_numpy() for column in value_columns])
    if not _are_columns_alike(matrix[np.isfinite(matrix).all(axis=1)], has_features):
        return None
    return (
        f"The samples may be the {format_count(len(columns.values), 'column')} "
        f"({format_quoted_list(columns.values, 2)}), which are alike in scale and pattern. To "
        "analyze them as the rows, set `transpose`."
    )


def _may_be_samples_and_features(columns: MatrixColumns, row_names: pl.Series) -> bool:
    """Whether nothing shows that the rows are entities, or that the columns are periods."""
    is_unnamed = row_names.name == ROW_NAME_COLUMN
    return (
        row_names.dtype == pl.String
        and row_names.n_unique() == len(row_names)
        and not columns.annotations
        and (is_unnamed or not _ENTITY_HEADING.search(row_names.name))
        and not all(is_literal(str(name)) for name in row_names.head(5))
        and not _are_periods(columns.values)
    )


def _are_periods(names: Sequence[str]) -> bool:
    return 2 * sum(bool(is_literal(name) or _PERIOD.search(name)) for name in names) > len(names)


def _are_columns_alike(matrix: np.ndarray, has_features: bool) -> bool:
    """Whether the columns of `matrix` share one scale, and rank its rows in the same way."""
    if len(matrix) < _MIN_FEATURE_COUNT or not np.ptp(matrix, axis=0).all():
        return False
    magnitudes = np.abs(matrix / np.abs(matrix).max())
    scales = magnitudes.mean(axis=0)
    correlations = np.corrcoef(rankdata(matrix, axis=0), rowvar=False)
    correlation = np.median(correlations[np.triu_indices_from(correlations, 1)])
    if has_features:
        return bool(
            correlation >= _MIN_CORRELATION_WITH_HEADING
            and scales.max() <= _MAX_SCALE_RATIO_WITH_HEADING * scales.min()
        )
    low_level, high_level = np.percentile(magnitudes.mean(axis=1), [10, 90])
    return bool(
        matrix.min() >= 0
        and correlation >= _MIN_CORRELATION
        and scales.max() <= _MAX_SCALE_RATIO * scales.min()
        and high_level >= _MIN_LEVEL_RATIO * low_level
    )
