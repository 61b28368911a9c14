"""Conversion of command-line option text to the values that the library takes."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from covey._text import format_list
from covey.analysis.column_selection import ColumnSettings
from covey.analysis.model.scoring_weights import WeightOption
from covey.analysis.preprocess import resolve_scaling
from covey.cli.command_options import ApplyOptions, FitOptions, PCAOptions, ReadingOptions

_BOOLEAN_TOKENS = {"yes": True, "true": True, "no": False, "false": False, "none": False}
_POSITION_RANGE_PATTERN = re.compile(r"([0-9]+)(?:-([0-9]+))?")


def parse_read_options(reading: ReadingOptions) -> dict[str, Any]:
    """Return the keyword arguments of `read_source` for the options that are set."""
    values = {
        "separator": reading.separator,
        "decimal": reading.decimal,
        "header": reading.header,
        "names": reading.names,
        "sheet": reading.sheet,
        "missing": reading.missing,
        "encoding": reading.encoding,
        "date_format": reading.date_format,
        "text": reading.text,
        "transpose": reading.transpose,
    }
    options: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if (header := options.get("header")) is not None:
        if not (header.isdecimal() or header.lower() in _BOOLEAN_TOKENS):
            raise ValueError(f"--header must be yes, no or a line number, not {header!r}.")
        options["header"] = int(header) if header.isdecimal() else _BOOLEAN_TOKENS[header.lower()]
    if "names" in options:
        options["names"] = [name.strip() for name in options["names"].split(",")]
    return options


def parse_missing_values(
    texts: Sequence[str] | None, names: Sequence[str]
) -> tuple[dict[str, list[str]], list[str]]:
    """Split the values of --missing into those by column, and tokens for every column."""
    values_by_column: dict[str, list[str]] = {}
    tokens = []
    for text in texts or ():
        columns, separator, value = text.partition("=")
        try:
            matches = _parse_columns(columns, names, "--missing") if separator else []
        except ValueError:
            if get_close_matches(columns, names, n=1):
                raise
            matches = []  # The "=" is part of a token, as in "-1=refused".
        is_list = re.fullmatch(r"-?\d+(?:, ?-?\d+)+", value)
        for name in matches:
            values_by_column.setdefault(name, []).extend(value.split(",") if is_list else [value])
        if not matches:
            tokens.append(text)
    return values_by_column, tokens


def parse_column_settings(options: FitOptions, names: Sequence[str]) -> ColumnSettings:
    """Resolve the column options against the table's column `names`."""
    column_options = options.columns
    values_by_flag = {
        "--use": column_options.use,
        "--ignore": column_options.ignore,
        "--profile": column_options.profile,
    }
    use, ignore, profile = (
        raw_values and [name for text in raw_values for name in _parse_columns(text, names, flag)]
        for flag, raw_values in values_by_flag.items()
    )
    kinds: dict[str, str | list[str]] = {}
    for text in column_options.kind or ():
        columns, _, kind = text.rpartition("=")
        if not columns:
            raise ValueError(f"--kind takes COLUMNS=KIND, such as Region=nominal, not {text!r}.")
        levels = [level.strip() for level in kind.split("<")]
        kinds |= dict.fromkeys(
            _parse_columns(columns, names, "--kind"), levels if levels[1:] else levels[0]
        )
    label, weight = (
        _parse_single_column(column_options.label, names, "--label"),
        _parse_single_column(column_options.weight, names, "--weight"),
    )
    requested_scaling = None if column_options.scaling is None else str(column_options.scaling)
    if isinstance(options, PCAOptions):
        scaling = requested_scaling or "auto"
    else:
        scaling = resolve_scaling(options.metric, requested_scaling)
    id_column = _parse_single_column(column_options.id_column, names, "--id")
    return ColumnSettings(use, ignore, label, weight, kinds, scaling, profile, id_column)


def parse_scoring_weight(args: ApplyOptions, names: Sequence[str]) -> WeightOption:
    """Return False for --no-weight, the column of `names` that --weight selects, or else None."""
    if args.no_weight and args.weight is not None:
        raise ValueError("Specify either --weight or --no-weight, not both.")
    return False if args.no_weight else _parse_single_column(args.weight, names, "--weight")


def _parse_single_column(text: str | None, names: Sequence[str], flag: str) -> str | None:
    """Resolve `text` to one of `names`, or None if unset. Raise if it selects several columns."""
    if text is None:
        return None
    if len(matches := _parse_columns(text, names, flag)) > 1:
        raise ValueError(f"{flag} takes one column, but {text!r} is {len(matches)}.")
    return matches[0]


def _parse_columns(text: str, names: Sequence[str], flag: str) -> list[str]:
    """Parse `text` as comma-separated names and one-based ranges. An exact name has precedence."""
    if text in names or (text := text.strip()) in names:
        return [text]
    if "," in text:
        return [name for part in text.split(",") for name in _parse_columns(part, names, flag)]
    if range_match := _POSITION_RANGE_PATTERN.fullmatch(text):
        first, last = int(range_match[1]), int(range_match[2] or range_match[1])
        if not 1 <= first <= last <= len(names):
            raise ValueError(f"{flag} has {text}, but positions run from 1 to {len(names)}.")
        return list(names[first - 1 : last])
    if len(case_matches := [name for name in names if name.casefold() == text.casefold()]) == 1:
        return case_matches
    close_matches = get_close_matches(text, names, n=1)
    hint = (
        f"Did you mean {close_matches[0]!r}?"
        if close_matches
        else f"There are {format_list([*map(repr, names)], 12)}."
    )
    raise ValueError(f"{flag} has {text!r}, which is not a column. {hint}")


def parse_component_count(text: str | None) -> int | float | None:
    """Parse --components as a count, or as a fraction of the variance such as 0.9 or 90%."""
    if text is None or text.isdecimal():
        return None if text is None else int(text)
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = -1
    if not 0 < fraction < 1:
        raise ValueError(
            f"--components takes a count, or a fraction such as 0.9 or 90%, not {text!r}."
        )
    return fraction
