"""The names by which reports and trees refer to rows."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

import polars as pl

from covey._text import format_list
from covey.analysis.summary.decisions import Decision
from covey.runtime.arrays import IntArray
from covey.table.column_selection import Reason, Role
from covey.table.contacts import has_contacts, mark_contacts
from covey.table.reading import ReadResult
from covey.table.reading.notes import redact_notes
from covey.table.table import Table
from covey.table.text import format_column

_CHECKED_ROW_COUNT = 10_000
_MIN_DISTINCT_FRACTION = 0.7


@dataclass(frozen=True)
class RowNaming:
    column: str | None  # None names each row by its one-based row number
    is_requested: bool = False
    inner_levels: tuple[str, ...] = ()  # of a MultiIndex, whose outer level is `column`

    @property
    def decision(self) -> Decision:
        if self.column is None:
            return Decision("Row names", "By position, from 1.", "--id")
        text = f"By {format_list([self.column, *self.inner_levels])}."
        return Decision("Row names", text, "--id")

    def build_names(self, source: ReadResult, sample_indices: IntArray | None) -> pl.Series:
        """Name each row of `source`. For a sample, `sample_indices` are its row indices."""
        if sample_indices is None:
            row_numbers = pl.int_range(1, source.table.height + 1, eager=True)
        else:
            row_numbers = pl.Series(sample_indices + 1)
        if self.column is None:
            return row_numbers
        names = source.table.get_column(self.column)
        for level in self.inner_levels:
            names = format_column(names) + " / " + format_column(source.table.get_column(level))
        if self.is_requested and sample_indices is None and names.dtype.is_numeric():
            names = source.as_typed().get_column(self.column)  # Parsing merges 1.1 and 1.10.
        elif names.dtype.is_float() and ((names % 1 == 0) & (names.abs() < 2**53)).all():
            names = names.cast(pl.Int64)  # pandas saves ids as 13836.0 if one was ever missing.
        is_unnamed = names.is_null()
        if not self.is_requested and names.dtype in (pl.String, pl.Categorical, pl.Enum):
            # The column was chosen on a sample, which can miss a rare address.
            is_unnamed |= mark_contacts(names.cast(pl.String))
        if not is_unnamed.any():
            return names
        fallback_names = "row " + row_numbers.cast(pl.String)
        return fallback_names.zip_with(is_unnamed, names.cast(pl.String))


def choose_row_naming(
    source: ReadResult, roles: Sequence[Role], hidden_columns: Set[str], id_column: str | None
) -> RowNaming:
    """Use `id_column`, or else the column that best identifies the rows and is not hidden."""
    if id_column is not None:
        dtype = source.table.schema[id_column]
        if dtype.is_nested() or dtype.is_object():
            raise ValueError(
                f"Column {id_column!r} contains lists or objects, so it cannot be the id column."
            )
        return RowNaming(id_column, is_requested=True)
    if source.row_names is not None and source.row_names not in hidden_columns:
        return RowNaming(source.row_names)
    levels = [
        name
        for name, declared in source.declarations.items()
        if declared.role == "index" and name not in hidden_columns
    ]
    if levels and _is_mostly_distinct(source, *levels):
        return RowNaming(levels[0], inner_levels=tuple(levels[1:]))
    # An unnamed integer index is the last resort, since a filter or a sort leaves one behind.
    candidates = (
        role.name
        for reason in (Reason.ID, Reason.COUNTER, Reason.FREE_TEXT, Reason.DECLARED, Reason.INDEX)
        for role in roles
        if role.reason == reason
        and not role.n_missing
        and (reason != Reason.DECLARED or source.table.schema[role.name] == pl.String)
        and _is_mostly_distinct(source, role.name)
        # Tied rows of a rank would share a name.
        and (reason != Reason.COUNTER or _is_mostly_distinct(source, role.name, min_fraction=1))
    )
    return RowNaming(next(candidates, None))


def find_declared_reasons(source: ReadResult) -> dict[str, Reason]:
    """Return why each column is not a feature, for those to which `source` gives another role."""
    return {
        name: Reason.INDEX if declared.is_index else Reason.DECLARED
        for name, declared in source.declarations.items()
        if declared.role is not None
    }


def choose_matrix_names(
    source: ReadResult, names: list[str], id_column: str | int | None
) -> tuple[ReadResult, list[str]]:
    """Name the rows of a distance matrix. Return `source` with a note if `names` are withheld."""
    first_column = source.table.columns[0]
    has_name_column = source.table.width > len(names) or source.table.dtypes[0] == pl.String
    if id_column is not None:
        if not has_name_column or id_column != first_column:
            raise ValueError(
                f"With --distances, --id takes a first column of row names, and {id_column!r} is "
                "not one."
            )
        return source, names
    if not has_name_column or not has_contacts(
        Table({first_column: names}).column_values[first_column]
    ):
        return source, names
    note = (
        f"Named the rows by position, since {first_column!r} holds {Reason.CONTACT}. To name them "
        "by it, give --id 1."
    )
    notes = (*redact_notes(source.notes, set(source.table.columns)), note)
    return replace(source, notes=notes), [str(number) for number in range(1, len(names) + 1)]


def _is_mostly_distinct(
    source: ReadResult, *names: str, min_fraction: float = _MIN_DISTINCT_FRACTION
) -> bool:
    """Return whether `min_fraction` of the first rows are distinct in the columns `names`."""
    columns = (source.table.get_column(name).head(_CHECKED_ROW_COUNT) for name in names)
    head = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    return head.n_unique() >= min_fraction * len(head)
