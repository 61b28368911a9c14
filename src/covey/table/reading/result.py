"""The results of reading a file, in memory or as a stream."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl
lazy import pyarrow as pa

from covey.table.reading.declarations import ColumnDeclaration
from covey.table.reading.inference.notation import ColumnNotation
from covey.table.reading.options import ReadOptions


@dataclass(frozen=True, eq=False)
class ReadResult:
    """A table, and how it was read.

    Attributes
    ----------
    table : polars.DataFrame
        Numbers, booleans, dates and text, with nulls for missing values.
    name : str
        The file's name without its directory, or "standard input".
    notes : tuple of str
        One sentence or two on each decision that a user should know of.
    has_header : bool
        False if the file did not name its columns.
    row_names : str or None
        The text column that holds the row names of R, pandas or a distance matrix.
    ambiguous_dates : tuple of str
        Date columns that stayed text, because the order of day and month is ambiguous.
    path : Path or None
        The absolute path, if the input is a file or a directory.
    options : ReadOptions
        The validated options of the call.
    decimal : {".", ","} or None
        The decimal separator that applies to ambiguous numbers such as 1.234. None if the file
        has no evidence for one, or its columns conflict.
    is_parsed_from_text : bool
        True for text files and sheets, for which `as_typed` returns text.
    needs_bom : bool
        Whether CSV output starts with a byte-order mark, without which Excel garbles accents.
    notations : mapping or None
        For a partition of a text file, the notation of each column over the entire file.
    get_text_mask : callable or None
        For a sheet, returns a frame that is true for each cell that is stored as text.
    arrow_types : mapping
        The stored type of each UUID, JSON or decimal256 column, which Parquet output restores.
    amount_columns : frozenset of str
        The columns that an analysis has used as numbers, and that are therefore not codes.
    declarations : mapping
        The label, kind and role that the input states for a column.
    """

    table: pl.DataFrame
    name: str
    notes: tuple[str, ...]
    _as_typed: Callable[[], pl.DataFrame] = field(repr=False)
    has_header: bool = True
    row_names: str | None = None
    ambiguous_dates: tuple[str, ...] = ()
    path: Path | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    decimal: str | None = None
    is_parsed_from_text: bool = False
    needs_bom: bool = False
    notations: Mapping[str, ColumnNotation] | None = field(default=None, repr=False)
    get_text_mask: Callable[[], pl.DataFrame] | None = field(default=None, repr=False)
    arrow_types: Mapping[str, pa.DataType] = field(default_factory=dict, repr=False)
    amount_columns: frozenset[str] = frozenset()
    declarations: Mapping[str, ColumnDeclaration] = field(default_factory=dict, repr=False)

    @property
    def column_labels(self) -> dict[str, str]:
        """The variable label or question text of each column that has one."""
        return {
            name: declared.label
            for name, declared in self.declarations.items()
            if declared.label and declared.label != name
        }

    @property
    def index_column_count(self) -> int:
        """The number of trailing columns that hold a pandas index."""
        return sum(declared.is_index for declared in self.declarations.values())

    def as_typed(self) -> pl.DataFrame:
        """Return the same rows and columns with the raw text of each cell: 007, NA, 1.50.

        Text files and sheets return text, or null if empty. Other formats return the stored values.
        """
        return self._as_typed()


class PartitionPlan(NamedTuple):
    """A reader and a row count for each partition of a stream, before the first is read."""

    readers: list[Callable[[], ReadResult]]
    sizes: list[int]
    notes: list[str]
    is_slow: bool
    extra_bytes: int = 0


@dataclass(frozen=True, eq=False)
class TableStream:
    """A table that is read one partition at a time.

    Attributes
    ----------
    head : ReadResult
        The first partition, with the notes on the entire table.
    pieces : list of callables
        One reader per partition. Each returns consecutive rows with the columns and dtypes of
        `head`, and is small, picklable and callable repeatedly in any process.
    sizes : list of int
        The row count of each partition, which is never zero.
    is_slow : bool
        Whether reading a partition takes several times longer than copying its values.
    extra_bytes : int
        The additional memory that reading a partition needs if a row group is very large.
    """

    head: ReadResult
    pieces: list[Callable[[], ReadResult]]
    sizes: list[int]
    is_slow: bool
    extra_bytes: int

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)
