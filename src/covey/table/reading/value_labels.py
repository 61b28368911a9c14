"""Choose a dtype for each variable of a statistical file, from its labels and measurement level."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import polars as pl

from covey.table.levels import format_level
from covey.table.reading.declarations import ColumnDeclaration
from covey.table.reading.expected_columns import match_names
from covey.table.reading.inference.missing import MissingTokens
from covey.table.reading.notes import NoteCode, build_shared_note
from covey.table.reading.options import ReadOptions

_MIN_LABELED_FRACTION = 0.75  # Above the 3 in 5 of a scale with labeled ends and midpoint.
_MIN_BATTERY_VARIABLES = 3
_MIN_BATTERY_POINTS = 4
_MAX_NOMINAL_CODES = 24  # The limit below which SPSS itself assigns the nominal level.

type _Treatment = Literal["stored", "nominal codes", "labels", "ordered labels"]

_NOTE_PREFIXES: dict[_Treatment, str] = {
    "nominal codes": "Took the numbers for categories, as the file declares, in",
    "labels": "Used the file's value labels in",
    "ordered labels": "Used the file's value labels, in the order of their codes, in",
}


@dataclass(frozen=True, eq=False)
class Variable:
    values: pl.Series  # Null where the file declares a missing value.
    label: str | None
    value_labels: Mapping[Any, str]  # Without those of missing values.
    measure: str  # "nominal", "ordinal" or "scale". Only SPSS stores it.

    @cached_property
    def codes(self) -> pl.Series:
        """The distinct values, in ascending order."""
        return self.values.drop_nulls().unique().sort()

    @cached_property
    def is_labeled(self) -> bool:
        """Whether the labels name the categories, and not only the ends of a scale."""
        if not self.value_labels:
            return False
        min_count = _MIN_LABELED_FRACTION * len(self.codes)
        return (
            len(self.value_labels) >= min_count
            and sum(code in self.value_labels for code in self.codes) >= min_count
        )

    @cached_property
    def scale_key(self) -> Hashable | None:
        """A key that the items of one rating scale share, or None if this cannot be an item."""
        if self.is_labeled:
            has_scale = len(self.value_labels) >= _MIN_BATTERY_POINTS
            return tuple(self.value_labels.items()) if has_scale else None
        has_scale = _MIN_BATTERY_POINTS <= len(self.codes) <= _MAX_NOMINAL_CODES
        return self.codes[-1] if has_scale and self.values.dtype.is_integer() else None


def apply_value_labels(
    variables: Sequence[Variable], options: ReadOptions
) -> tuple[list[pl.Series], dict[str, ColumnDeclaration], list[str]]:
    """Return the columns for the analysis, their declarations, and notes."""
    missing = MissingTokens.from_option(options.missing)
    key_counts = Counter(
        variable.scale_key
        for variable in variables
        if variable.value_labels or variable.measure == "nominal"
    )
    names = [variable.values.name for variable in variables]
    fitted_names = set(match_names(names, options.expected_columns.names).values())
    text_names = options.find_text_columns(names)
    columns, declarations, names_by_treatment = [], {}, defaultdict(list)
    for name, variable in zip(names, variables, strict=True):
        # A model's columns are read as they were in the fit, whichever codes this file contains.
        if name in text_names and variable.value_labels:
            treatment: _Treatment = "labels"
        elif name in fitted_names:
            treatment = "stored"
        else:
            is_in_battery = (
                (variable.value_labels or variable.measure == "nominal")
                and variable.scale_key is not None
                and key_counts[variable.scale_key] >= _MIN_BATTERY_VARIABLES
            )
            treatment = _choose_treatment(variable, bool(is_in_battery))
        column, codes = variable.values, {}
        if treatment in ("labels", "ordered labels"):
            codes = _build_levels(variable, missing)
            dtype = pl.Enum(list(codes)) if treatment == "ordered labels" else pl.String()
            labels_by_code = {code: label for label, code in codes.items()}
            column = column.replace_strict(
                variable.codes,
                pl.Series([labels_by_code.get(code) for code in variable.codes], dtype=pl.String),
                default=None,
            ).cast(dtype)
        is_nominal = variable.measure == "nominal" and treatment in ("nominal codes", "labels")
        columns.append(column)
        declarations[name] = ColumnDeclaration(variable.label, is_nominal, codes=codes)
        names_by_treatment[treatment].append(name)
    hint = "" if fitted_names else " For the codes as amounts, make the kind numeric with --kind."
    notes: list[str] = [
        build_shared_note(NoteCode.DECLARED_KIND, prefix, names_by_treatment[treatment], hint)
        for treatment, prefix in _NOTE_PREFIXES.items()
        if treatment in names_by_treatment
    ]
    return columns, declarations, notes


def _choose_treatment(variable: Variable, is_in_battery: bool) -> _Treatment:
    """Choose how `variable` is delivered. A battery is several variables on the same scale."""
    if not variable.is_labeled:
        # SPSS makes any few integers nominal on import, so a rating scale outranks that level.
        is_nominal = (
            variable.measure == "nominal"
            and variable.values.dtype.is_integer()
            and not (variable.value_labels or is_in_battery)
            and 2 < len(variable.codes) <= min(_MAX_NOMINAL_CODES, len(variable.values) // 2)
        )
        return "nominal codes" if is_nominal else "stored"
    if variable.measure == "nominal" or len(variable.value_labels) < 3:
        return "labels"
    if variable.measure == "ordinal":
        return "ordered labels"
    if variable.values.dtype == pl.String:
        return "labels"
    if variable.measure == "scale":
        # Unevenly spaced codes, such as the midpoints of income bands, are amounts. A run such as
        # 1 to 5 beside 8 for "Don't know" is not.
        steps = [high - low for low, high in pairwise(sorted(variable.value_labels))]
        is_rating = len(set(steps)) == 1 or 2 * steps.count(1) >= len(steps)
        return "ordered labels" if is_rating else "stored"
    return "ordered labels" if is_in_battery else "labels"


def _build_levels(variable: Variable, missing: MissingTokens) -> dict[str, Any]:
    """Return the code of each distinct level, in ascending order. A code may be its own label."""
    codes = sorted({*variable.codes, *variable.value_labels} - missing.numeric_codes.keys())
    labels = [variable.value_labels.get(code) or format_level(code) for code in codes]
    label_counts = Counter(labels)
    return {
        label if label_counts[label] == 1 else f"{label} ({format_level(code)})": code
        for label, code in zip(labels, codes, strict=True)
    }
