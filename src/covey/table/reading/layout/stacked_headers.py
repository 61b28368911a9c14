"""Headers of several rows with a fixed meaning: question and option, or Orange's type and role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from covey.table.reading.declarations import ColumnDeclaration, DeclaredRole
from covey.table.reading.inference.patterns import is_literal
from covey.table.reading.layout.header import ColumnTypeSample, is_ruler
from covey.table.reading.layout.records import RawRecord

# SurveyMonkey writes these below a question that has no options.
_OPTION_PLACEHOLDERS = ("Response", "Open-Ended Response")
_MIN_QUESTION_WORDS = 3

_NOMINAL_TYPES = ("d", "discrete", "categorical")
_TEXT_TYPES = ("s", "string", "text")
_TYPES = {*_NOMINAL_TYPES, *_TEXT_TYPES, "c", "continuous", "n", "numeric", "t", "time"}
_ROLES: dict[str, DeclaredRole] = {
    **dict.fromkeys(("c", "class"), "label"),
    **dict.fromkeys(("w", "weight"), "weight"),
    **dict.fromkeys(("m", "meta", "i", "ignore"), "metadata"),
}
_UNESCAPED_SPACES = re.compile(r"(?<!\\) +")


@dataclass(frozen=True)
class StackedHeader:
    names: list[str]
    row_count: int
    note: str
    declarations: dict[int, ColumnDeclaration] = field(default_factory=dict)


def parse_stacked_header(
    rows: Sequence[RawRecord], column_types: ColumnTypeSample
) -> StackedHeader | None:
    """Return the header that starts at the first of the non-blank `rows`, if it is stacked."""
    width = column_types.width
    if len(rows) < 3 or any(any(row.cells[width:]) for row in rows[:2]):
        return None
    rows = [RawRecord(line, (cells + [""] * width)[:width]) for line, cells in rows]
    if any(map(is_ruler, rows[:2])) or rows[0].is_comment:
        return None
    return _parse_orange_header(rows, column_types) or _parse_question_header(rows)


def _parse_question_header(rows: Sequence[RawRecord]) -> StackedHeader | None:
    """Join a row of questions, each above its first option, with the row of options."""
    upper, lower, *below = rows
    if lower.line != upper.line + 1 and not any("\n" in cell for cell in upper.cells):
        return None
    if not _are_questions_and_options(upper, lower, below):
        return None
    names, question = [], ""
    for heading, option in zip(upper.cells, lower.cells, strict=True):
        question = heading or question
        if not option:
            names.append(heading)
        elif option in _OPTION_PLACEHOLDERS:
            names.append(question or option)
        else:
            names.append(f"{question.rstrip(':.')}: {option}" if question else option)
    note = (
        f"Joined lines {upper.line} and {lower.line} into names of the form 'question: option'. "
        f"To name the columns by line {lower.line} alone, set `header` to {lower.line}."
    )
    return StackedHeader(names, 2, note)


def _are_questions_and_options(
    upper: RawRecord, lower: RawRecord, below: Sequence[RawRecord]
) -> bool:
    """Distinguish questions above options from a title above names, and names above data."""
    if upper.n_non_empty < 2 or any(map(is_literal, upper.cells)):
        return False
    headings, options = upper.cells, lower.cells
    # The columns at which a question with several options starts.
    span_starts = {
        index
        for index in range(len(headings) - 1)
        if headings[index] and options[index] and options[index + 1] and not headings[index + 1]
    }
    own_options = {
        index: option
        for index, option in enumerate(options)
        if option and headings[index] and index not in span_starts
    }
    if any(
        is_literal(option) or (option in _OPTION_PLACEHOLDERS and _recurs(lower, index, below))
        for index, option in own_options.items()
    ):
        return False
    placeholder_count = sum(option in _OPTION_PLACEHOLDERS for option in options)
    has_ungrouped_column = any(
        heading and not option for heading, option in zip(headings, options, strict=True)
    )
    if placeholder_count:
        return placeholder_count > 1 or bool(span_starts) or has_ungrouped_column
    has_question = any(
        headings[index].endswith(("?", ":")) or len(headings[index].split()) >= _MIN_QUESTION_WORDS
        for index in span_starts
    )
    has_repeated_options = len(set(filter(None, options))) < lower.n_non_empty
    return (
        has_question
        and (has_ungrouped_column or has_repeated_options)
        and not any(map(is_literal, options))
        and not any(_is_answer(lower, index, below) for index in range(len(options)))
    )


def _recurs(row: RawRecord, index: int, below: Sequence[RawRecord]) -> bool:
    return any(other_row.cells[index] == row.cells[index] for other_row in below)


def _is_answer(row: RawRecord, index: int, below: Sequence[RawRecord]) -> bool:
    """Whether the cell of `row` is one of several values below. A checkbox repeats its option."""
    values = {other_row.cells[index] for other_row in below} - {""}
    return row.cells[index] in values and len(values) > 1


def _parse_orange_header(
    rows: Sequence[RawRecord], column_types: ColumnTypeSample
) -> StackedHeader | None:
    """Parse rows of names, types and roles. A row of no roles is blank, so `rows` omits it."""
    names, types, roles, *_ = rows
    if not _is_type_row(types, rows[2:], column_types):
        return None
    flags = [_UNESCAPED_SPACES.split(cell) if cell else [] for cell in roles.cells]
    has_roles = all(flag in _ROLES or "=" in flag for cell in flags for flag in cell)
    declarations = {
        index: _declare_orange_column(type_name, flags[index] if has_roles else [])
        for index, type_name in enumerate(types.cells)
    }
    described_lines = (
        f"lines {types.line} and {roles.line} for the columns' types and roles"
        if has_roles
        else f"line {types.line} for the columns' types"
    )
    note = f"Took {described_lines}, as in Orange. --kind, --label and --use override them."
    return StackedHeader(names.cells, 2 + has_roles, note, declarations)


def _is_type_row(
    row: RawRecord, below: Sequence[RawRecord], column_types: ColumnTypeSample
) -> bool:
    """Whether each cell is a type, a list of levels or blank, and some type cannot be a value."""
    type_indices = [index for index, cell in enumerate(row.cells) if cell in _TYPES]
    level_lists = [cell for cell in row.cells if cell and cell not in _TYPES]
    if not all(" " in cell for cell in level_lists):
        return False
    # One letter may be an answer to a multiple-choice question, and "text" a category.
    evidence_count = sum(
        index in column_types.literal_columns
        or (len(row.cells[index]) > 1 and not _recurs(row, index, below))
        for index in type_indices
    )
    has_distinctive_type = not {"continuous", "discrete"}.isdisjoint(row.cells)
    return evidence_count >= (1 if has_distinctive_type else max(2, len(level_lists)))


def _declare_orange_column(type_name: str, flags: Sequence[str]) -> ColumnDeclaration:
    is_nominal = type_name in _NOMINAL_TYPES or " " in type_name
    role = next((_ROLES[flag] for flag in flags if flag in _ROLES), None)
    # Orange never uses a string as a feature, and a numeric target has no classes to compare.
    if type_name in _TEXT_TYPES or (role == "label" and type_name and not is_nominal):
        role = "metadata"
    return ColumnDeclaration(is_nominal=is_nominal, role=role)
