"""Encode labels of any type as categories (clusters or classes), each with a name and a color."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from covey.plot.colors import NEUTRAL_COLOR, cluster_color
from covey.plot.text import wrap_text
from covey.plot.theme import PlotlyDict
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.column import ColumnValues
from covey.table.table import to_table

# Display names: a list indexed by cluster label, or a dict by label.
type LabelNames = Sequence[str] | Mapping[Any, str] | None

MAX_CATEGORIES = 500
_MAX_LEGEND_ENTRIES = 40


@dataclass(frozen=True)
class LabelCategory:
    label: int | str  # -1 for unassigned rows
    name: str  # not yet escaped
    color: str

    @property
    def is_assigned(self) -> bool:
        """Whether this is a cluster or class, rather than the unassigned rows (label -1)."""
        return self.label != -1


@dataclass(frozen=True)
class Labeling:
    """The category of each row. `len()` is the number of categories."""

    categories: tuple[LabelCategory, ...]  # in label order, with the unassigned category last
    codes: IntArray  # (n_rows,) indices into `categories`

    def __len__(self) -> int:
        return len(self.categories)

    @cached_property
    def sizes(self) -> IntArray:
        """The unweighted row count of each category."""
        return np.bincount(self.codes, minlength=len(self))

    @cached_property
    def members(self) -> list[IntArray]:
        """The ascending row indices of each category."""
        order = np.argsort(self.codes.astype(np.int16), kind="stable")  # a radix sort
        return np.split(order, np.cumsum(self.sizes)[:-1])

    def build_legend_entry(self, code: int, *, show_in_legend: bool = True) -> PlotlyDict:
        """Return the properties that link a trace to the legend entry of category `code`."""
        return {
            "name": wrap_text(self.categories[code].name, 44),
            "legendgroup": str(code),
            "legendrank": code + 1,
            "showlegend": show_in_legend and 1 < len(self) <= _MAX_LEGEND_ENTRIES,
        }

    def build_legend_traces(self) -> list[PlotlyDict]:
        """Return empty traces that form a legend, for a figure whose data traces cannot."""
        empty_trace = {"type": "scatter", "mode": "markers", "x": [None], "y": [None]}
        return [
            empty_trace | self.build_legend_entry(code) | {"marker": {"color": category.color}}
            for code, category in enumerate(self.categories[:_MAX_LEGEND_ENTRIES])
        ]

    def prefix_names_with_labels(self) -> Labeling:
        """Return a copy with names such as "2: name", for a figure that shows only the labels."""
        categories = tuple(
            category
            if not category.is_assigned
            or isinstance(category.label, str)
            or re.match(rf"(Cluster )?{re.escape(str(category.label))}(\W|$)", category.name)
            else replace(category, name=f"{category.label}: {category.name}")
            for category in self.categories
        )
        return Labeling(categories, self.codes)


def build_labeling(
    labels: Any,
    n_rows: int | None = None,
    names: LabelNames = None,
    *,
    parameter_name: str = "labels",
    prefix: str = "Cluster ",
) -> Labeling:
    """Encode `labels`. Small integers from -1 up are clusters; other values are class names."""
    if labels is None and n_rows is not None:
        return Labeling((LabelCategory("", "", NEUTRAL_COLOR),), np.zeros(n_rows, np.intp))
    column = validate_column(labels, n_rows, parameter_name)
    distinct_values, _, codes = column.factorization
    if len(distinct_values) > MAX_CATEGORIES:
        raise ValueError(
            f"{parameter_name} has {len(distinct_values):,} distinct values, but a figure supports "
            f"at most {MAX_CATEGORIES}. Pass each row's cluster or class, or merge the small ones."
        )
    limit = max(100, 2 * len(distinct_values))  # Larger numbers are codes or years.
    are_clusters = column.is_number and all(
        text == "-1" or (text.isdigit() and int(text) < limit) for text in distinct_values
    )
    if are_clusters:
        candidates = [build_cluster_category(int(text), names, prefix) for text in distinct_values]
    else:
        candidates = [
            LabelCategory(text, _get_label_name(text, index, names, text), cluster_color(index))
            for index, text in enumerate(distinct_values)
        ]
    categories = [category for category in candidates if category.is_assigned]
    code_by_label = {category.label: index for index, category in enumerate(categories)}
    recoded = np.array(
        [
            *(code_by_label.get(category.label, len(categories)) for category in candidates),
            len(categories),
        ]
    )[codes]
    if recoded.max() == len(categories):
        categories.append(build_cluster_category(-1, names))
    return Labeling(tuple(categories), recoded)


def build_cluster_category(
    label: int, names: LabelNames = None, prefix: str = "Cluster "
) -> LabelCategory:
    """Return the category of cluster `label`, with its color and its name from `names`.

    The default name is `prefix` and the label, or "Unassigned" for -1.
    """
    default = "Unassigned" if label == -1 else f"{prefix}{label}"
    return LabelCategory(
        label, _get_label_name(str(label), label, names, default), cluster_color(label)
    )


def _get_label_name(label_text: str, index: int, names: LabelNames, default: str) -> str:
    """Return the name under `label_text` in a dict `names`, or at `index` in a list.

    Return `default` for None, an absent key or index -1. Raise on a string or too short a list.
    """
    if names is None:
        return default
    if isinstance(names, Mapping):
        return next((str(name) for key, name in names.items() if str(key) == label_text), default)
    if isinstance(names, str) or index >= len(names):
        raise ValueError(
            f"names={names!r} has no name for label {label_text}. Pass a list with one name for "
            "each label from 0 up, or a dict by label."
        )
    return default if index == -1 else str(list(names)[index])


def validate_column(values: Any, n_rows: int | None, parameter_name: str) -> ColumnValues:
    """Return `values` as a column. Raise unless it is 1-D, and of length `n_rows` if given."""
    try:
        column = to_table({parameter_name: values}).column_values[parameter_name]
    except ValueError as error:
        raise ValueError(f"{parameter_name} must have one value per row. {error}") from None
    if n_rows is not None and len(column.values) != n_rows:
        raise ValueError(
            f"{parameter_name} has {len(column.values):,} values, but there are {n_rows:,} rows. "
            "Pass one value per row."
        )
    return column


def format_row_names(row_names: ColumnValues | None, rows: IntArray) -> list[str]:
    """Return the unescaped display names of `rows`."""
    if row_names is None:
        return [f"Row {row}" for row in rows.tolist()]
    return ["" if name is None else str(name) for name in row_names.values[rows]]


def validate_row_names(row_names: Any, n_rows: int) -> ColumnValues | None:
    """Return `row_names` as a column of length `n_rows`, or None if it is None."""
    return None if row_names is None else validate_column(row_names, n_rows, "row_names")


def compute_crosstab(first: Labeling, second: Labeling, weights: FloatArray | None) -> FloatArray:
    """Return the (len(first), len(second)) contingency table of row counts or `weights`."""
    counts = np.bincount(
        first.codes * len(second) + second.codes, weights, len(first) * len(second)
    )
    return counts.reshape(len(first), -1).astype(float)
