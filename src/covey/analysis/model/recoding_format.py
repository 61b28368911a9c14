"""The fields of each recoding rule in model.json, and their conversion."""

from typing import Annotated, Literal, cast

import msgspec

from covey.analysis.model.predictor_format import SavedStruct
from covey.table.recoding.rules import (
    CheckboxRule,
    MissingRule,
    NumberRule,
    OrderRule,
    Rule,
    SplitRule,
)

DecimalMark = Literal[".", ","]
_Separator = Literal[";", "|", ","]
_Names = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class _SavedMissing(SavedStruct, tag="missing"):
    column: str
    values: _Names


class _SavedNumber(SavedStruct, tag="number"):
    column: str
    decimal: DecimalMark = "."
    unit: str = ""
    labels: dict[str, float] = {}  # noqa: RUF012 (msgspec copies an empty default)


class _SavedOrder(SavedStruct, tag="order"):
    column: str
    levels: _Names


class _SavedCheckboxes(SavedStruct, tag="checkboxes"):
    columns: _Names
    can_skip: bool


class _SavedSplit(SavedStruct, tag="split"):
    column: str
    separator: _Separator
    options: dict[str, str]


SavedRule = _SavedMissing | _SavedNumber | _SavedOrder | _SavedCheckboxes | _SavedSplit


def encode_rule(rule: Rule) -> SavedRule:
    match rule:
        case MissingRule():
            return _SavedMissing(column=rule.column, values=rule.values)
        case NumberRule():
            return _SavedNumber(
                column=rule.column,
                decimal=cast(DecimalMark, rule.decimal),
                unit=rule.unit,
                labels=dict(rule.labels),
            )
        case OrderRule():
            return _SavedOrder(column=rule.column, levels=rule.levels)
        case CheckboxRule():
            return _SavedCheckboxes(columns=rule.columns, can_skip=rule.can_skip)
        case SplitRule():
            return _SavedSplit(
                column=rule.column,
                separator=cast(_Separator, rule.separator),
                options=dict(rule.options),
            )


def decode_rule(saved: SavedRule) -> Rule:
    match saved:
        case _SavedMissing():
            return MissingRule(column=saved.column, values=saved.values)
        case _SavedNumber():
            return NumberRule(
                column=saved.column,
                decimal=saved.decimal,
                unit=saved.unit,
                labels=tuple(saved.labels.items()),
            )
        case _SavedOrder():
            return OrderRule(column=saved.column, levels=saved.levels)
        case _SavedCheckboxes():
            return CheckboxRule(columns=saved.columns, can_skip=saved.can_skip)
        case _SavedSplit():
            return SplitRule(
                column=saved.column,
                separator=saved.separator,
                options=tuple(saved.options.items()),
            )
