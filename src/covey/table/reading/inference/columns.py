"""Infer a parser for each column, and record its assumptions as notes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from covey._text import format_quoted_list, quote_text
from covey.table.reading.errors import ReadError
from covey.table.reading.inference import dates, numbers
from covey.table.reading.inference.dates import DateOrder, DateParser
from covey.table.reading.inference.evidence import (
    DateOrderEvidence,
    MissingValueEvidence,
    NoteEvidence,
    TypeEvidence,
)
from covey.table.reading.inference.invalid_values import InvalidValueStats, count_invalid_values
from covey.table.reading.inference.missing import MissingTokens
from covey.table.reading.inference.numbers import NumberParser
from covey.table.reading.inference.parsing import (
    PADDING_CHARACTERS,
    SAMPLE_SIZE,
    BooleanParser,
    ColumnParser,
    normalize_text,
    strip_cells,
)
from covey.table.reading.layout.raw_table import NativeNumericColumn
from covey.table.reading.notes import NoteCode, build_column_note, build_shared_note
from covey.table.reading.options import ReadOptions

NUMBERS, DATES, BOOLEANS, TEXT = "numbers", "dates", "true and false", "words"
_DECIMAL_COMMA_NOTE = "Read numbers with a decimal comma, as in 1.234,5, in"
_POSSIBLE_LITERAL = re.compile(r"\d|^(?:true|false|[+-]?inf(?:inity)?)$")


@dataclass(frozen=True)
class ParsedColumn:
    """A column's parser, which is None for text, and its parsed values."""

    parser: ColumnParser | None
    values: pl.Series


DeferredParse = ParsedColumn | Callable[[], ParsedColumn]


@dataclass
class ColumnTypeInferrer:
    """Infers the types of a table's columns, resolving one column's ambiguity from the others."""

    options: ReadOptions
    separator: str | None
    locate_cell: Callable[[str, int], str]  # (column name, row index) -> text such as "Line 12".
    checks_invalid_values: bool = True  # False for one partition, which only counts them.
    invalid_stats: dict[str, InvalidValueStats] = field(
        default_factory=dict
    )  # Counted here unless passed in.
    # For a partition: a sample of the full column, which then decides the kind.
    samples: Mapping[str, pl.Series] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)  # The majority kind of non-empty columns.
    # What affected a column's parser or notes. Cells with equal evidence are interchangeable.
    evidence: dict[str, set[TypeEvidence]] = field(default_factory=dict)
    observed_decimals: set[str] = field(default_factory=set)  # Separators that some cell requires.
    resolved_decimals: set[str] = field(
        default_factory=set
    )  # Those used to parse cells like 1.234.
    date_orders: set[DateOrder] = field(default_factory=set)
    ambiguous_dates: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # (prefix, hint, code) -> column names, so that a wide table gets few notes.
    shared_notes: dict[tuple[str, str, NoteCode], list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def __post_init__(self) -> None:
        self.missing = MissingTokens.from_option(self.options.missing)

    def parse_columns(
        self,
        cells: Iterable[pl.Series],
        native_columns: Mapping[str, NativeNumericColumn],
        text_columns: Collection[str],
    ) -> list[ParsedColumn]:
        """Parse every column of `cells`. Those in `native_columns` may be numeric already."""
        deferred_parses: list[DeferredParse] = []
        for column in cells:
            self.evidence[column.name] = set()
            if column.dtype != pl.String:
                deferred_parses.append(
                    self._register_native_column(column, native_columns[column.name])
                )
            else:
                deferred_parses.append(self._infer_column(column, column.name in text_columns))
        # Ambiguous columns are deferred until all the others have contributed their evidence.
        parsed_columns = [
            deferred if isinstance(deferred, ParsedColumn) else deferred()
            for deferred in deferred_parses
        ]
        return [self._convert_serial_dates(parsed) for parsed in parsed_columns]

    @property
    def decimal(self) -> str | None:
        """The table's decimal separator, or None if there is no evidence or it conflicts."""
        separators = self.resolved_decimals or self.observed_decimals
        return self.options.decimal or (min(separators) if len(separators) == 1 else None)

    def format_notes(self) -> list[str]:
        """Return the shared notes, then the per-column notes, truncated if there are over 30."""
        column_indices = {name: index for index, name in enumerate(self.evidence)}
        shared: list[str] = [
            build_shared_note(code, prefix, sorted(names, key=column_indices.__getitem__), hint)
            for (prefix, hint, code), names in sorted(
                self.shared_notes.items(), key=lambda item: item[0][:2]
            )
        ]
        notes = shared + self.notes
        if len(notes) > 30:
            notes[25:] = [f"There are {len(notes) - 25:,} more notes of these kinds."]
        return notes

    def add_shared_note(
        self,
        code: NoteCode,
        prefix: str,
        column: pl.Series,
        hint: str = "",
        token: str | None = None,
    ) -> None:
        """Add `column` to the note that lists columns between `prefix` and `hint`.

        Also record `code` and the quoted `token` as evidence for the column.
        """
        self.shared_notes[prefix, hint and f" {hint}", code].append(column.name)
        self.evidence[column.name].add(NoteEvidence(code, token))

    def _add_column_note(self, code: NoteCode, column: pl.Series, text: str) -> None:
        self.notes.append(build_column_note(code, column.name, text))

    def _register_native_column(
        self, values: pl.Series, native: NativeNumericColumn
    ) -> ParsedColumn:
        """Record the kind and notes of the parsed `values`, and null their missing codes."""
        self.kinds[values.name] = NUMBERS
        if native.decimal:
            self.observed_decimals.add(native.decimal)
        if native.decimal == ",":
            self.add_shared_note(NoteCode.DECIMAL_COMMA, _DECIMAL_COMMA_NOTE, values)
        if native.missing_token:
            self._add_missing_notes([native.missing_token], values)
        parser = NumberParser(native.decimal != ",", not native.decimal, native.decimal or ".")
        return ParsedColumn(parser, self._remove_missing_codes(values))

    def _infer_column(self, column: pl.Series, is_text: bool) -> DeferredParse:
        """Try each type in turn, or only text if `is_text`, and record the column's kind.

        Return the parsed column, or a function that finishes it.
        """
        name = column.name
        is_sampled = name in self.samples
        if is_text or (not is_sampled and self._is_clearly_text(column)):
            self.kinds[name] = TEXT
            return self._parse_text(column)
        if not (is_sampled or self.options.date_format) and (
            clean_numbers := self._try_clean_numbers(column)
        ):
            self.kinds[name] = NUMBERS
            return clean_numbers

        cells = strip_cells(column)
        non_missing, tokens = self.missing.mask_tokens(cells, in_literal_column=True)
        self.evidence[name].update(map(MissingValueEvidence, tokens))
        sample = self.samples[name] if is_sampled else _take_strided_sample(non_missing)
        if not non_missing.count():
            return self._parse_text(cells)
        strategies = (
            (DATES, self._parse_with_user_date_format),
            (NUMBERS, self._try_numbers),
            (DATES, self._try_dates),
            (BOOLEANS, self._try_booleans),
        )
        for kind, try_parse in strategies:
            if deferred := try_parse(non_missing, sample):
                self.kinds[name] = kind
                break
        else:
            self.kinds[name] = TEXT
            return self._parse_text(cells)

        def finish() -> ParsedColumn:
            parsed = deferred if isinstance(deferred, ParsedColumn) else deferred()
            if parsed.parser is None or not self._record_and_accept_invalid_values(
                non_missing, parsed.values
            ):
                return self._parse_text(cells)
            self._add_missing_notes(tokens, cells)
            return replace(parsed, values=self._remove_missing_codes(parsed.values))

        return finish

    def _is_clearly_text(self, column: pl.Series) -> bool:
        """Fast path for categorical columns: whether no parser can match a sample of `column`."""
        sample = {
            cell.strip(PADDING_CHARACTERS).lower()
            for cell in _take_strided_sample(column).to_list()
        }
        text_cells = sample - self.missing.literal_tokens - {""}
        return bool(text_cells) and not any(map(_POSSIBLE_LITERAL.search, text_cells))

    def _parse_text(self, column: pl.Series) -> ParsedColumn:
        """Return `column` as normalized text with nulls, and add a note for each missing token."""
        text, tokens = normalize_text(column, self.missing)
        self._add_missing_notes(tokens, column)
        return ParsedColumn(None, text)

    def _add_missing_notes(self, tokens: list[str], column: pl.Series) -> None:
        """Add `column` to the shared note of each of `tokens` that was read as a missing value."""
        for token in tokens:
            prefix = f"Took {quote_text(token)} for a missing value in"
            self.add_shared_note(NoteCode.MISSING_VALUE, prefix, column, token=token)

    def _remove_missing_codes(self, values: pl.Series) -> pl.Series:
        """Return `values` with null for numeric `missing` codes such as -99, and add notes."""
        values, tokens = self.missing.mask_codes(values)
        self._add_missing_notes(tokens, values)
        return values

    def _try_clean_numbers(self, column: pl.Series) -> ParsedColumn | None:
        """Parse a column of only canonical numbers and missing values, or else return None.

        This fast path does not strip the numbers. It adds notes on the missing values.
        """
        # Without it, a sheet or a CSV file whose first NA is late takes 2 to 3.5 times as long.
        head = column.head(20)
        if head.cast(pl.Float64, strict=False).count() * 2 <= head.count():
            return None
        values = NumberParser().parse(column)
        unparsed = strip_cells(column.filter(values.is_null()))
        unparsed, tokens = self.missing.mask_tokens(unparsed, in_literal_column=True)
        if unparsed.count() or not values.count():
            return None
        if values.has_nulls():
            column = column.set(values.is_null(), None)
        parsed = self._try_canonical_numbers(column, values)
        if parsed is None or parsed.parser is None:
            return None
        self._add_missing_notes(tokens, column)
        return replace(parsed, values=self._remove_missing_codes(parsed.values))

    def _try_canonical_numbers(self, cells: pl.Series, values: pl.Series) -> ParsedColumn | None:
        """Return `cells` as integers or as the floats `values`, recording a decimal point if seen.

        Return None if no point is certainly decimal, as in 1.234. Zero-padded integers and those
        beyond 64 bits stay text.
        """
        has_point = cells.head(50).str.contains(".", literal=True).any()
        if not has_point and not cells.str.contains("[^0-9+-]").any():
            return _parse_integers(NumberParser(), cells, cells)
        for subset in (cells.head(50), cells):
            if numbers.has_unambiguous_decimal_point(subset):
                self.observed_decimals.add(".")
                return ParsedColumn(NumberParser(), values)
        return None

    def _try_numbers(self, cells: pl.Series, sample: pl.Series) -> DeferredParse | None:
        """Return a deferred parse of formatted numbers, and record their decimal separators.

        Return None if `sample` is not mostly numeric or `cells` has multi-select answers. A column
        that mixes currencies stays text, with a note.
        """
        if not _is_majority(sample.str.contains(r"\d"), sample):
            return None
        if not _is_majority(NumberParser(is_canonical=False).parse(sample).is_not_null(), sample):
            return None
        if numbers.is_multi_select(cells):
            return None
        components = numbers.split_numbers(cells)
        formatting = numbers.detect_formatting(components)
        self.evidence[cells.name].add(
            replace(formatting, ambiguous_row=formatting.ambiguous_row is not None)
        )
        if len(formatting.currencies) > 1:
            self._add_column_note(
                NoteCode.MIXED_CURRENCIES,
                cells,
                f"Kept {quote_text(cells.name)} as text: it mixes the currencies "
                f"{format_quoted_list(formatting.currencies)}.",
            )
            return ParsedColumn(None, cells)
        may_be_multi_select = self.separator == "," and numbers.can_be_multi_select(cells)
        if not may_be_multi_select:
            self.observed_decimals |= formatting.decimals

        def finish() -> ParsedColumn:
            if may_be_multi_select and "," not in (self.options.decimal or self.observed_decimals):
                hint = "If they are numbers, set `decimal` to ','."
                self.add_shared_note(
                    NoteCode.COMMA_SEPARATED_LISTS,
                    "Took cells like 1,3 for lists, and kept them as text, in",
                    cells,
                    hint,
                )
                return ParsedColumn(None, cells)
            decimal = self.options.decimal or "."
            if not self.options.decimal and formatting.ambiguous_row is not None:
                decimal = self._resolve_decimal(cells, formatting, formatting.ambiguous_row)
                self.resolved_decimals.add(decimal)
            parser = NumberParser(False, False, decimal, formatting.all_percent)
            canonical = parser.to_canonical(components).alias(cells.name)
            if canonical.str.contains("[^0-9-]").any():
                parsed = ParsedColumn(parser, canonical.cast(pl.Float64, strict=False))
            elif (parsed := _parse_integers(parser, cells, canonical)).parser is None:
                return parsed
            if "," in formatting.decimals or (
                decimal == "," and formatting.ambiguous_row is not None
            ):
                self.add_shared_note(NoteCode.DECIMAL_COMMA, _DECIMAL_COMMA_NOTE, cells)
            if formatting.has_percent:
                self.add_shared_note(
                    NoteCode.PERCENTAGES, "Read percentages as fractions, 25% as 0.25, in", cells
                )
            return parsed

        return finish

    def _resolve_decimal(
        self, cells: pl.Series, formatting: numbers.NumberFormatting, row: int
    ) -> str:
        """Return the decimal separator, "." or ",", for the ambiguous cell like 1.234 at `row`.

        The evidence is its column, other columns, `usual_decimal` and the file type. Raise
        ReadError if none decides. Assuming a thousands comma adds a note.
        """
        observed = set(formatting.decimals or self.observed_decimals)
        if self.separator is None and not formatting.has_multiple_separators:
            observed.discard(".")  # A sheet's numeric cells have a point in every locale.
        if len(observed) == 1:
            return next(iter(observed))
        if self.options.usual_decimal:
            return self.options.usual_decimal
        cell = cells[row]
        # In locales with a decimal comma, spreadsheets use semicolons as the separator.
        has_comma = "," in formatting.decimals or "," in cell
        has_english_currency = formatting.currencies in (("$",), ("£",))
        is_ambiguous = self.separator == ";" or formatting.suggests_thousands
        if not has_comma and (has_english_currency or not is_ambiguous):
            return "."
        if has_comma and not observed and (self.separator == "," or has_english_currency):
            hint = "If it is a decimal comma, set `decimal`."
            self.add_shared_note(
                NoteCode.THOUSANDS_COMMA,
                "Took the comma in numbers like 1,234 to mark thousands in",
                cells,
                hint,
            )
            return "."
        raise ReadError(
            f"{self.locate_cell(cells.name, row)} has {quote_text(cell)} in "
            f"{quote_text(cells.name)}, where the separator could mark decimals or thousands. "
            "Set `decimal` to '.' or ','.",
            option="decimal",
        )

    def _parse_with_user_date_format(
        self, cells: pl.Series, sample: pl.Series
    ) -> DeferredParse | None:
        """Parse `cells` with `options.date_format`, if it is set and parses most of `sample`.

        Otherwise return None.
        """
        if not self.options.date_format:
            return None
        parser = DateParser(self.options.date_format)
        if not _is_majority(parser.parse(sample).is_not_null(), sample):
            return None
        return _apply_date_parser(parser, cells)

    def _try_dates(self, cells: pl.Series, sample: pl.Series) -> DeferredParse | None:
        """Parse dates of an inferred format. Return None if `sample` is not mostly dates.

        Records the day-month order. If that stays ambiguous, the column stays text, with a note.
        """
        if not dates.is_date_like(sample):
            return None
        # Fast path that skips splitting the cells, if exactly one format parses them all.
        candidates = [
            _apply_date_parser(DateParser(date_format), cells)
            for date_format in dates.find_candidate_formats(sample)
        ]
        complete = [parsed for parsed in candidates if parsed.values.count() == cells.count()]
        if len(complete) == 1 and isinstance(parser := complete[0].parser, DateParser):
            self.date_orders |= dates.get_format_orders(parser.format)
            return complete[0]
        components = dates.split_dates(cells)
        if components.is_empty():
            return None
        valid_orders = dates.find_valid_orders(components)
        self.evidence[cells.name].add(DateOrderEvidence(frozenset(valid_orders)))
        if len(valid_orders) == 1:
            self.date_orders |= valid_orders

        def finish() -> ParsedColumn:
            table_orders = dates.get_format_orders(self.options.date_format) or self.date_orders
            orders = table_orders if len(valid_orders) == 2 and table_orders else valid_orders
            if ambiguity := dates.describe_order_ambiguity(components, orders):
                self._add_column_note(
                    NoteCode.AMBIGUOUS_DATES,
                    cells,
                    f"Kept the dates in {quote_text(cells.name)} as text: {ambiguity}. To use "
                    "them, set `date_format`, such as '%d/%m/%Y' or '%m/%d/%Y'.",
                )
                self.ambiguous_dates.append(cells.name)
                # Other partitions of the file may still resolve the order.
                self.invalid_stats.setdefault(
                    cells.name, count_invalid_values(cells, DateParser().parse(cells))
                )
                return ParsedColumn(None, cells)
            if dates.has_two_digit_years(components):
                pivot = dates.CENTURY_PIVOT
                self.add_shared_note(
                    NoteCode.TWO_DIGIT_YEARS,
                    f"Placed two-digit years from 19{pivot} to 20{pivot - 1} in",
                    cells,
                )
            return _apply_date_parser(DateParser(order=min(orders, default="day first")), cells)

        return finish

    def _try_booleans(self, cells: pl.Series, sample: pl.Series) -> DeferredParse | None:
        """Parse `cells` as booleans. Return None if any cell of them or `sample` is not one."""
        parser = BooleanParser()
        if parser.parse(sample).has_nulls():
            return None
        values = parser.parse(cells)
        return ParsedColumn(parser, values) if values.count() == cells.count() else None

    def _record_and_accept_invalid_values(self, cells: pl.Series, values: pl.Series) -> bool:
        """Whether to keep `values`, with nulls for the `cells` that failed to parse.

        If any failed, also record their statistics, the evidence and a note.
        """
        if values.count() == cells.count():
            return True
        invalid_stats = self.invalid_stats.setdefault(
            cells.name, count_invalid_values(cells, values)
        )
        self.evidence[cells.name].add(NoteEvidence(NoteCode.UNPARSED_CELLS))
        self._add_column_note(
            NoteCode.UNPARSED_CELLS, cells, invalid_stats.format_note(cells.name, values.dtype)
        )
        return not self.checks_invalid_values or invalid_stats.should_coerce_to_null(values.dtype)

    def _convert_serial_dates(self, parsed: ParsedColumn) -> ParsedColumn:
        """Convert `parsed` to dates if its name and range indicate spreadsheet serial dates."""
        if not isinstance(parsed.parser, NumberParser) or not dates.are_serial_dates(parsed.values):
            return parsed
        hint = "To keep such a column as it is, list it in `text`."
        self.add_shared_note(
            NoteCode.SERIAL_DATES,
            "Read a spreadsheet's day counts as dates in",
            parsed.values,
            hint,
        )
        parser = dates.SerialDateParser(parsed.parser)
        return ParsedColumn(parser, parser.to_dates(parsed.values))


def get_sample_step(cell_count: int) -> int:
    """Return the stride, at least 1, that samples about `SAMPLE_SIZE` of `cell_count` cells."""
    return max(cell_count // SAMPLE_SIZE, 1)


def _take_strided_sample(cells: pl.Series) -> pl.Series:
    """Return about `SAMPLE_SIZE` evenly spaced non-null `cells`."""
    non_missing = cells.drop_nulls()
    return non_missing.gather_every(get_sample_step(len(non_missing)))


def _is_majority(mask: pl.Series, sample: pl.Series) -> bool:
    """Return whether `mask` is true for more than half the length of `sample`."""
    return 2 * mask.sum() > len(sample)


def _parse_integers(parser: NumberParser, cells: pl.Series, digits: pl.Series) -> ParsedColumn:
    """Parse `digits` as Int64, or keep `cells` as text if zero-padded or beyond 64 bits."""
    values = digits.cast(pl.Int64, strict=False)
    if values.count() < digits.count() or cells.str.contains("^0[0-9]").any():
        return ParsedColumn(None, cells)
    return ParsedColumn(replace(parser, is_integer=True), values)


def _apply_date_parser(parser: DateParser, cells: pl.Series) -> ParsedColumn:
    """Parse `cells` as datetimes, or as dates if all are at midnight."""
    values = parser.parse(cells)
    if (values == values.dt.truncate("1d")).all():
        return ParsedColumn(replace(parser, has_time=False), values.dt.date())
    return ParsedColumn(parser, values)
