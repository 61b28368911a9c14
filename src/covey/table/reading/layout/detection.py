"""Detect the preamble, header and first data row of a CSV file or a worksheet."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, takewhile

from covey._text import format_count
from covey.table.reading.declarations import ColumnDeclaration
from covey.table.reading.errors import RaggedRowError, ReadError
from covey.table.reading.expected_columns import match_names
from covey.table.reading.inference.patterns import is_literal
from covey.table.reading.layout.header import ColumnTypeSample, is_ruler
from covey.table.reading.layout.names import build_column_names
from covey.table.reading.layout.records import COMMENT_PATTERN, RawRecord, is_ragged_comment
from covey.table.reading.layout.stacked_headers import parse_stacked_header
from covey.table.reading.notes import NoteCode, build_row_note
from covey.table.reading.options import ReadOptions

_IMPORT_ID = re.compile(r"\{.ImportId.:")  # Qualtrics ends its header with a row of these.


@dataclass(frozen=True)
class TableLayout:
    width: int
    header: list[str] | None  # One raw cell for each column.
    first_line: int  # Line number of the first data row.
    column_types: ColumnTypeSample
    notes: list[str]
    declarations: dict[int, ColumnDeclaration] = field(default_factory=dict)


def detect_layout(sample: Sequence[RawRecord], width: int, options: ReadOptions) -> TableLayout:
    """Detect the layout from `sample`, the first records from `options.header_line` if set."""
    rows = [RawRecord(line, [cell.strip() for cell in cells]) for line, cells in sample]
    rows = [row for row in rows if not row.is_blank]
    if not rows:
        if options.header_line:
            raise ReadError(
                f"There is nothing from line {options.header_line} on. Check `header`.",
                option="header",
            )
        raise ReadError("The file is empty.")
    lines_before_blank = {above.line for above, below in pairwise(sample) if below.is_blank}
    column_types = ColumnTypeSample(rows, width)
    expected, has_header = options.expected_columns, options.has_header
    if has_header is None and expected.assumes_no_header:
        has_header = False
    start = (
        0
        if options.header_line
        else _count_preamble_rows(rows, column_types, lines_before_blank, has_header)
    )
    detect_plain = partial(
        _detect_plain_layout, rows, start, column_types, lines_before_blank, has_header, options
    )
    if (
        has_header is False
        or (stacked := _detect_stacked_layout(rows, start, column_types)) is None
    ):
        return detect_plain()
    if expected.names and options.names is None:
        # A model may have been fitted to the names in one row of this header.
        with suppress(ReadError):
            plain = detect_plain()
            if _count_expected(plain, expected.names) > _count_expected(stacked, expected.names):
                return plain
    return stacked


def _count_expected(layout: TableLayout, expected_names: Sequence[str]) -> int:
    """Count the `expected_names` among the column names of `layout`."""
    names, _ = build_column_names(layout.header or [""] * layout.width, None)
    return len(match_names(names, expected_names))


def _build_preamble_notes(preamble: Sequence[RawRecord]) -> list[str]:
    if not preamble:
        return []
    template = (
        f"Skipped {format_count(len(preamble), 'line')} above the table, starting with {{}}. "
        "If that is wrong, set `header` to the line that names the columns."
    )
    return [build_row_note(NoteCode.SKIPPED_PREAMBLE, template, preamble[0].preview)]


def _detect_stacked_layout(
    rows: Sequence[RawRecord], start: int, column_types: ColumnTypeSample
) -> TableLayout | None:
    """Return the layout of a stacked header that includes or directly precedes row `start`."""
    for index in range(max(start - 3, 0), start + 1):
        header = parse_stacked_header(rows[index:], column_types)
        if header is not None and (below := rows[index + header.row_count :]):
            notes = [*_build_preamble_notes(rows[:index]), header.note]
            return TableLayout(
                column_types.width,
                header.names,
                below[0].line,
                column_types,
                notes,
                header.declarations,
            )
    return None


def _detect_plain_layout(
    rows: Sequence[RawRecord],
    start: int,
    column_types: ColumnTypeSample,
    lines_before_blank: set[int],
    has_header: bool | None,
    options: ReadOptions,
) -> TableLayout:
    """Return the layout in which row `start` is the names, or else the first row of data."""
    width, expected = column_types.width, options.expected_columns
    notes = _build_preamble_notes(rows[:start])
    first_row, below = _strip_comment_marker(rows[start], width), rows[start + 1 :]
    if options.has_header is None and expected.is_header(first_row.cells):
        has_header = True
    is_detected = has_header is None
    if is_detected and (has_header := column_types.is_header(first_row, below)) is None:
        raise ReadError(
            f"Line {first_row.line} ({first_row.preview}) has numbers above numbers, yet is "
            "unlike the rows below. Set `header` to true if it names the columns, or to false if "
            "it is data.",
            option="header",
        )
    if not has_header:
        if is_detected and options.names is None:
            notes.append(
                f"Line {first_row.line} looks like data, so the columns are named column_1, "
                "column_2 and so on. Set `names` to name them, or `header` if that line does."
            )
        return TableLayout(width, None, first_row.line, column_types, notes)

    if is_detected and not column_types.is_certain_header(first_row, below):
        notes.append(
            f"Took line {first_row.line} ({first_row.preview}) for names. If it is data, set "
            "`header`."
        )
    n_subheadings = _count_subheadings(first_row, below, column_types)
    if _has_index_name_row(
        first_row, below[n_subheadings:], has_rows_above=start + n_subheadings > 0
    ):
        n_subheadings += 1
    subheadings, below = below[:n_subheadings], below[n_subheadings:]
    notes += [
        build_row_note(
            NoteCode.MULTILINE_HEADER,
            f"Took line {other_row.line} ({{}}) for a part of the header.",
            other_row.preview,
        )
        for other_row in subheadings
    ]
    if not below:
        raise ReadError(f"The file has a header ({first_row.preview}) but no rows.")
    header = _align_header(first_row, below, width)
    if start and rows[start - 1].line not in lines_before_blank:
        header = _fill_names_from_row_above(header, rows[start - 1])
    for subheading in subheadings:
        header = _extend_header(header, subheading)
    declarations = _declare_labels(subheadings, width)
    return TableLayout(width, header, below[0].line, column_types, notes, declarations)


def _declare_labels(subheadings: Sequence[RawRecord], width: int) -> dict[int, ColumnDeclaration]:
    """Return the question text or units in the first of `subheadings` as column labels."""
    for row in subheadings[:1]:
        if len(row.cells) == width and not (is_ruler(row) or _IMPORT_ID.match(row.cells[0])):
            labels = (" ".join(cell.split()) for cell in row.cells)
            return {index: ColumnDeclaration(label) for index, label in enumerate(labels) if label}
    return {}


def _count_subheadings(
    header: RawRecord, below: Sequence[RawRecord], column_types: ColumnTypeSample
) -> int:
    """Count the leading rows of `below` that extend the header: rulers, units or Qualtrics rows."""
    for count, row in enumerate(below[:2], 1):
        if _IMPORT_ID.match(row.cells[0]):
            return count
    # Its workbooks have the question text, but no import ids.
    if below and ("ResponseId", "Response ID") in zip(header.cells, below[0].cells, strict=False):
        return 1
    return sum(1 for _ in takewhile(column_types.is_subheading, below))


def _has_index_name_row(
    header: RawRecord, below: Sequence[RawRecord], has_rows_above: bool
) -> bool:
    """Detect the row that pandas writes for the index name below a multi-row header."""
    if not has_rows_above or header.cells[0] or len(header.cells) < 3 or len(below) < 2:
        return False
    name, *other_cells = below[0].cells
    return not any(other_cells) and not is_literal(name)


def _fill_names_from_row_above(header: list[str], above: RawRecord) -> list[str]:
    """Fill blank names from `above`, where a two-row header names its ungrouped columns."""
    if above.n_non_empty < 2 or above.is_comment or len(above.cells) != len(header):
        return header
    return [name or upper_name for name, upper_name in zip(header, above.cells, strict=True)]


def _extend_header(header: list[str], subheading: RawRecord) -> list[str]:
    """Append the cells of `subheading` to the names that are blank or duplicated."""
    if is_ruler(subheading) or len(subheading.cells) != len(header):
        return header
    name_counts = Counter(header)
    pairs = zip(header, subheading.cells, strict=True)
    return [
        name if name and name_counts[name] == 1 else f"{name} {suffix}".strip()
        for name, suffix in pairs
    ]


def _count_preamble_rows(
    rows: Sequence[RawRecord],
    column_types: ColumnTypeSample,
    lines_before_blank: set[int],
    has_header: bool | None,
) -> int:
    """Count the rows above the table, such as titles and comments."""
    if (
        has_header is not False
        and (start := _find_header(rows, column_types, lines_before_blank)) is not None
    ):
        return start
    # Without a detected header, a row is skipped only if it cannot be data.
    for index, row in enumerate(rows[:-1]):
        is_caption = (
            row.n_non_empty == 1 and column_types.width > 1 and not is_literal("".join(row.cells))
        )
        if len(row.cells) == column_types.width:
            is_title = (
                is_caption and column_types.n_non_empty > 1 and row.line in lines_before_blank
            )
            is_title |= bool(COMMENT_PATTERN.match(row.cells[0])) and not any(
                column_types.split_by_type_match(row)
            )
        elif is_ragged_comment(_strip_comment_marker(row, column_types.width), column_types.width):
            is_title = True
        elif (
            column_types.matches_width(_strip_comment_marker(row, column_types.width))
            and not is_caption
        ):
            is_title = False
        else:
            is_separated = row.line in lines_before_blank and not any(
                map(is_literal, row.cells[:1])
            )
            is_title = is_caption or row.is_comment or is_separated
        if not is_title:
            return index
    return len(rows) - 1


def _find_header(
    rows: Sequence[RawRecord], column_types: ColumnTypeSample, lines_before_blank: set[int]
) -> int | None:
    """Return the index of the first row that names most columns, or None if data precedes it."""
    n_metadata_rows = _count_metadata_rows(rows, column_types, lines_before_blank)
    for index, raw_row in enumerate(rows[n_metadata_rows:-1], n_metadata_rows):
        row, next_row = _strip_comment_marker(raw_row, column_types.width), rows[index + 1]
        if is_ragged_comment(row, column_types.width):
            continue
        if not column_types.matches_width(row) or 2 * row.n_non_empty <= column_types.n_non_empty:
            if row.cells[0] and is_literal(row.cells[0]) and row.n_non_empty > 1:
                return None
            if row.cells == ["", "0"]:
                return index  # The header of a pandas Series.
            continue
        is_superseded = _is_better_header(next_row, row, column_types, lines_before_blank) or (
            raw_row is not row
            and column_types.is_complete_header(_strip_comment_marker(next_row, column_types.width))
        )
        if is_superseded and next_row is not rows[-1]:
            continue
        if not column_types.is_header(row, rows[index + 1 :]):
            return None
        # In an all-text table, the row above may be a header with blanks, or sparse data.
        is_ambiguous = not column_types.literal_columns and any(
            len(other_row.cells) == column_types.width
            and other_row.n_non_empty > 1
            and other_row.line not in lines_before_blank
            for other_row in rows[max(index - 1, 0) : index]
        )
        return None if is_ambiguous else index
    return None


def _count_metadata_rows(
    rows: Sequence[RawRecord], column_types: ColumnTypeSample, lines_before_blank: set[int]
) -> int:
    """Count leading rows like "Exported, 2024-01-31", if a blank line and a header follow."""
    if column_types.n_non_empty > 2 or len(column_types.literal_columns) > 1:
        for count, (row, next_row) in enumerate(pairwise(rows[:-1]), 1):
            if row.n_non_empty > 2 or is_literal(row.cells[0]):
                break
            if (
                row.line in lines_before_blank
                and next_row.cells != rows[0].cells
                and column_types.is_complete_header(next_row)
            ):
                return count
    return 0


def _is_better_header(
    row: RawRecord, above: RawRecord, column_types: ColumnTypeSample, lines_before_blank: set[int]
) -> bool:
    """Whether `row` is a more plausible header than the row `above` it."""
    if not column_types.is_complete_header(row) or row.n_non_empty < above.n_non_empty:
        return False
    is_separated = above.line in lines_before_blank and row.line not in lines_before_blank
    is_dated_title = not is_literal(above.cells[0]) and bool(
        column_types.split_by_type_match(above)[1]
    )
    return (
        row.n_non_empty > above.n_non_empty
        or is_separated
        or (is_dated_title and len(column_types.literal_columns) > 1)
        or bool(COMMENT_PATTERN.match(above.cells[0]))
    )


def _strip_comment_marker(row: RawRecord, width: int) -> RawRecord:
    """Remove the "#" cell that NumPy's savetxt writes before a header."""
    if row.cells[0] == "#" and len(row.cells) == width + 1:
        return RawRecord(row.line, row.cells[1:])
    return row


def _align_header(header: RawRecord, below: Sequence[RawRecord], width: int) -> list[str]:
    """Trim or pad `header` to `width` cells. Raise ReadError if that misaligns the columns."""
    cells = header.cells
    if len(cells) >= width and not any(cells[width:]):
        return cells[:width]
    if len(cells) < width and not any(any(row.cells[len(cells) :]) for row in below):
        return cells + [""] * (width - len(cells))
    if len(cells) == width - 1 and len({row.cells[0] for row in below}) == len(below):
        return ["", *cells]  # R's write.table has no cell above the row names.
    raise RaggedRowError(
        f"Line {header.line} names {format_count(len(cells), 'column')}, but the rows below it "
        f"have {format_count(width, 'cell')}. Correct that line."
    )
