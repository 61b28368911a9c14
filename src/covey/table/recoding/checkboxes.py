"""Detection of checkbox columns, which hold one value or are blank, and of their questions."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from covey.table.column_stats import ColumnStats
from covey.table.levels import merge_equivalent_levels
from covey.table.questions import QuestionOption, split_question
from covey.table.recoding.rules import UNCHECKED_TOKENS, CheckboxRule

_CHECKED_TOKENS = ("1", "x", "y", "yes", "true", "checked", "selected", "on", "✓", "✔")
_MAX_SPELLINGS = 4
_MAX_OPTION_CODE = 100
# With fewer blanks, a lone column is more likely a constant with missing values.
_MIN_BLANK_FRACTION = 0.1
# With two options, a row that is blank in both has more likely chosen neither.
_MIN_SKIPPABLE_OPTIONS = 3


class CheckboxFinding(NamedTuple):
    rule: CheckboxRule
    options: dict[str, QuestionOption]  # empty for a lone checkbox


def get_checked_value(stats: ColumnStats, *, is_declared: bool = False) -> str | None:
    """Return the value of a checkbox column's checked rows, or None for any other column.

    A declared checkbox may also state its unchecked rows, as 0 or "No".
    """
    if stats.is_nested or stats.is_date:
        return None
    if stats.is_number and not (stats.n_missing or is_declared):
        return None
    counts = stats.count_values(2 if stats.is_number else _MAX_SPELLINGS)
    levels = merge_equivalent_levels(counts or {})
    checked = [level for level in levels if level.lower() not in UNCHECKED_TOKENS]
    if len(checked) != 1:
        return None
    if is_declared:
        return checked[0]
    is_code = checked[0].isdecimal() and int(checked[0]) <= _MAX_OPTION_CODE
    has_blanks = len(levels) == 1 and levels[checked[0]] < stats.n_rows
    return checked[0] if has_blanks and (is_code or not stats.is_number) else None


def infer_checkboxes(
    stats: Mapping[str, ColumnStats],
    names: Collection[str],
    declared: Collection[str],
    independent: Collection[str],
) -> list[CheckboxFinding]:
    """Find the checkboxes among `names`, and group them into questions.

    `declared` are known to be options, and each of `independent` is a question of its own.
    """
    findings = []
    blocks: dict[str | int, dict[str, str]] = {}
    run_start = 0  # Adjacent checkboxes whose names share no question form one.
    for index, name in enumerate(stats):
        value = (
            get_checked_value(stats[name], is_declared=name in declared) if name in names else None
        )
        question = "" if value is None else split_question(name, value).question
        if value is None or question or name in independent:
            run_start = index + 1
        if value is not None and name in independent:
            findings.append(CheckboxFinding(CheckboxRule((name,), False), {}))
        elif value is not None:
            blocks.setdefault(question or run_start, {})[name] = value
    for key, values in blocks.items():
        first, *others = values
        is_declared = any(name in declared for name in values)
        if others and (is_declared or _are_options(stats, values)):
            question = key if isinstance(key, str) else f"{first} to {others[-1]}"
            options = {
                name: QuestionOption(question, _get_option_label(name, value))
                for name, value in values.items()
            }
            rule = CheckboxRule(tuple(values), len(values) >= _MIN_SKIPPABLE_OPTIONS)
            findings.append(CheckboxFinding(rule, options))
        elif not others and (is_declared or _is_lone_checkbox(stats[first], values[first])):
            findings.append(CheckboxFinding(CheckboxRule((first,), False), {}))
    return findings


def _are_options(stats: Mapping[str, ColumnStats], values: Mapping[str, str]) -> bool:
    """Return False for constants that are blank in equally many rows, as after an outer join."""
    return len({stats[name].n_missing for name in values}) > 1 or all(
        _is_check_mark(name, value) for name, value in values.items()
    )


def _is_check_mark(name: str, value: str) -> bool:
    """Return whether `value` is a check mark, or repeats the option in the column's `name`."""
    return value.lower() in _CHECKED_TOKENS or name.casefold().endswith(value.casefold())


def _is_lone_checkbox(stats: ColumnStats, value: str) -> bool:
    is_often_blank = stats.n_missing >= _MIN_BLANK_FRACTION * stats.n_rows
    if stats.n_rows - stats.n_missing < 2:
        return False
    if stats.is_number:
        return value == "1" and is_often_blank
    return is_often_blank or _is_check_mark(stats.name, value)


def _get_option_label(name: str, value: str) -> str:
    """Return `value` if it names the option, or else the column's `name`."""
    is_mark = value.isdecimal() or value.lower() in _CHECKED_TOKENS
    return name if is_mark else " ".join(value.split())
