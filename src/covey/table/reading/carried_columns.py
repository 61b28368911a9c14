"""Input columns for the output rows: parsed where that is lossless, otherwise as raw text."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from covey.runtime.threads import parallel_map
from covey.table.reading.inference.dates import convert_to_serial_days
from covey.table.reading.inference.missing import MissingTokens
from covey.table.reading.inference.notation import (
    ColumnNotation,
    measure_notation,
    restore_missing_codes,
)
from covey.table.reading.inference.parsing import normalize_text, strip_cells
from covey.table.reading.result import ReadResult
from covey.table.times import parse_durations


class CarriedColumns:
    """Output values for the columns of a `ReadResult`. Loads its raw text lazily, and once."""

    def __init__(self, source: ReadResult) -> None:
        self._source = source

    @cached_property
    def _raw_table(self) -> pl.DataFrame:
        return self._source.as_typed()

    def get_values(self, name: str) -> pl.Series:
        """Return column `name` for single-dtype output: parsed if lossless, else unparsed."""
        source, values = self._source, self._source.table.get_column(name)
        if not source.is_parsed_from_text:
            raw_column = self._raw_table.get_column(name).alias("")
            return raw_column.fill_nan(None) if raw_column.dtype.is_float() else raw_column
        if values.dtype == pl.String:
            is_verbatim = source.notations is not None and source.notations[name].is_verbatim
            return values if is_verbatim else self._raw_table.get_column(name)
        notation = self._get_notation(name)
        if notation.has_unparsed_cells or self._needs_raw_text(name, notation):
            return self._raw_table.get_column(name)
        return self._get_parsed_values(name, notation)

    def get_worksheet_values(self, name: str) -> list[pl.Series]:
        """Return candidate columns. A cell is the first non-null candidate, or else its text."""
        source, values = self._source, self._source.table.get_column(name)
        if not source.is_parsed_from_text:
            return [self._raw_table.get_column(name)]
        if source.get_text_mask is not None:
            # A lookup in a spreadsheet does not match the number 7 with the text 7.
            cells = self._raw_table.get_column(name).alias("")
            return _parse_native_cells(cells.set(self._text_mask.get_column(name), None))
        if values.dtype == pl.String:
            return []
        notation = self._get_notation(name)
        if self._needs_raw_text(name, notation):
            return []
        return [self._get_parsed_values(name, notation)]

    def get_distinct_values(self, name: str) -> pl.Series:
        """Return the parsed column, or its text if parsing could merge two distinct codes."""
        values = self._source.table.get_column(name)
        if not (values.dtype.is_numeric() and self._get_notation(name).is_code(values.dtype)):
            return values
        return normalize_text(
            self._raw_table.get_column(name),
            MissingTokens.from_option(self._source.options.missing),
        )[0]

    @cached_property
    def _text_mask(self) -> pl.DataFrame:
        assert self._source.get_text_mask is not None
        return self._source.get_text_mask()

    def _get_notation(self, name: str) -> ColumnNotation:
        """Return the notation of `name`, adjusted for a sheet's cell types and numeric use."""
        source = self._source
        if source.notations is not None:
            return source.notations[name]
        cells, values = self._raw_table.get_column(name), source.table.get_column(name)
        notation = measure_notation(cells, values)
        if source.get_text_mask is not None:
            is_text = self._text_mask.get_column(name).filter(values.is_not_null())
            if not is_text.any():
                return ColumnNotation(
                    notation.has_unparsed_cells, has_serial_dates=notation.has_serial_dates
                )
            if is_text.all():
                return ColumnNotation(has_lossy_cells=True)  # The user stored these as text.
        if notation.has_uneven_zeros and name in source.amount_columns:
            # Measurements often mix 9.40 with 7.8, which merges no distinct cells.
            parsed_cells = strip_cells(cells.alias("").filter(values.is_not_null()))
            if parsed_cells.n_unique() == values.drop_nulls().n_unique():
                return replace(notation, max_padded_decimal_places=0)
        return notation

    def _needs_raw_text(self, name: str, notation: ColumnNotation) -> bool:
        """Whether the cells of `name` may be keys that their parsed values would not match."""
        dtype = self._source.table.get_column(name).dtype
        has_grouped_keys = notation.has_ip_addresses or (
            notation.has_grouped_digits and name not in self._source.amount_columns
        )
        return notation.is_code(dtype) or (dtype.is_integer() and has_grouped_keys)

    def _get_parsed_values(self, name: str, notation: ColumnNotation) -> pl.Series:
        """Return the parsed column `name`, with serial dates and `missing` codes as numbers."""
        values = self._source.table.get_column(name)
        if notation.has_serial_dates and values.dtype == pl.Date:
            values = convert_to_serial_days(values)
        if not self._source.options.missing:
            return values
        return restore_missing_codes(self._raw_table.get_column(name), values)

    def map_columns[Result](
        self, getter: Callable[[str], Result], names: Sequence[str]
    ) -> list[Result]:
        """Call `getter`, one of the `get_` methods, for each of `names`, in parallel if useful."""
        if self._source.notations is not None:
            return list(map(getter, names))
        # Fill the cached properties here, or each thread would compute them.
        _ = self._raw_table, self._source.get_text_mask and self._text_mask
        return parallel_map(getter, names)


def carry_columns(
    rows: pl.DataFrame, source: ReadResult, names: Sequence[str] | None = None
) -> pl.DataFrame:
    """Replace the leading columns of `rows`, which are `names` of `source`, with carried values."""
    carried = CarriedColumns(source)
    names = source.table.columns if names is None else names
    return replace_leading_columns(rows, carried.map_columns(carried.get_values, names))


def replace_leading_columns(rows: pl.DataFrame, leading: Sequence[pl.Series]) -> pl.DataFrame:
    """Return `rows` with the values of its first columns replaced by `leading`, keeping names."""
    columns = [*leading, *rows.get_columns()[len(leading) :]]
    return pl.DataFrame(dict(zip(rows.columns, columns, strict=True)))


def preserve_distinct_codes[SomeSource: ReadResult](
    source: SomeSource, names: Collection[str]
) -> SomeSource:
    """Return `source` with the columns `names` as text, wherever floats would merge their codes."""
    carried = CarriedColumns(source)
    columns = [
        carried.get_distinct_values(column.name) if column.name in names else column
        for column in source.table
    ]
    return replace(source, table=pl.DataFrame(columns))


def _parse_native_cells(cells: pl.Series) -> list[pl.Series]:
    """Parse the Excel reader's text for non-text cells into one candidate column per type."""
    candidates = [cells.cast(pl.Float64, strict=False)]
    if candidates[0].count() < cells.count():
        candidates += [
            cells.replace_strict({"true": True, "false": False}, default=None),
            cells.str.to_date("%Y-%m-%d", strict=False),
            cells.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False),
            parse_durations(cells),
        ]
    return [candidate for candidate in candidates if candidate.count()]
