"""A heatmap of what distinguishes each cluster, in the table's original units."""

from collections import Counter
from math import ceil
from typing import Any

import numpy as np

from covey._text import format_number, format_percent
from covey.dataset.parameter_validation import check_count
from covey.plot.axes import MAX_TICK_LENGTH, Panel, add_ticks
from covey.plot.colors import TEXT_COLOR
from covey.plot.columns import format_subset_note
from covey.plot.heatmap import add_cell_text, build_heatmap
from covey.plot.labeling import LabelCategory, LabelNames, build_labeling
from covey.plot.text import escape_text, format_compact_number, strip_common_prefix, wrap_text
from covey.plot.theme import FigureSpec, build_figure_spec, build_hover_template
from covey.runtime.arrays import FloatArray
from covey.table.questions import move_option_first
lazy from covey.profiling.cluster_names import MAX_MISSING_FRACTION
lazy from covey.profiling.profile import Profile

_MAX_LEVELS, _MAX_HEATMAP_CELLS = 3, 2000
_EFFECT_COLOR_LIMIT = 2.0
_HEADINGS_HEIGHT = 46  # Without a legend between them, the headings would overlap the notes.

ProfileRecord = dict[str, Any]  # a row of `Profile.columns`


def profiles(
    profile: Profile, *, names: LabelNames = None, max_rows: int = 16, title: str | None = None
) -> FigureSpec:
    """Show each cluster's means and proportions from `covey.profile`, colored by effect size.

    Every cluster gets its most discriminative column before any gets a second.
    """
    if not hasattr(profile, "distinguishing"):
        raise TypeError(f"profile is a {type(profile).__name__}. Pass the result of covey.profile.")
    if profile.columns.is_empty():
        raise ValueError(f"This profile describes no column. It skipped {profile.skipped}.")
    labels = profile.clusters["cluster"]
    is_numbered = labels.dtype.is_integer()
    labeling = build_labeling(
        labels, None, profile.names if names is None and is_numbered else names
    )
    n_records = len(profile.columns) // len(labels)
    records = profile.columns[:n_records].to_dicts()
    effect_column = profile.columns["robust_effect"].fill_null(profile.columns["effect"])
    effects = effect_column.to_numpy().reshape(len(labels), n_records).T
    missing = profile.columns["missing"].to_numpy().reshape(len(labels), n_records).T
    effects = np.where(missing > MAX_MISSING_FRACTION, np.nan, effects)
    row_limit = min(check_count("max_rows", max_rows), max(1, _MAX_HEATMAP_CELLS // len(labels)))
    selected = _select_discriminative_records(records, effects, row_limit)

    categories = [labeling.categories[code] for code in labeling.codes]
    selected_records = [records[index] for index in selected]
    row_names = [_format_record_name(record) for record in selected_records]
    trace, x, y = build_heatmap(
        np.column_stack([effects[selected], np.zeros(len(selected))]),
        row_names,
        [*(category.name for category in categories), "All rows"],
        limit=_EFFECT_COLOR_LIMIT,
    )
    record_rows = [profile.columns[index::n_records].to_dicts() for index in selected]
    trace |= {
        "showscale": False,
        "text": [_format_row_texts([*row, _to_overall_record(row[0])]) for row in record_rows],
        "hovertext": [
            [*map(_format_hover_text, row), _format_hover_text(_to_overall_record(row[0]))]
            for row in record_rows
        ],
        "hovertemplate": build_hover_template("<b>%{x}</b>", "%{y}", "%{hovertext}"),
    }
    x = add_ticks(x, _format_headings(categories, profile.clusters["share"].to_list())) | {
        "side": "top",
        "tickangle": 0,
        "tickfont": {"size": 11, "color": TEXT_COLOR},
    }
    y["ticktext"] = [
        wrap_text(name, MAX_TICK_LENGTH)
        for name in strip_common_prefix(row_names, 2 * MAX_TICK_LENGTH)
    ]
    n_shown, n_columns = (
        len({record["column"] for record in subset}) for subset in (selected_records, records)
    )
    notes = [
        "Means and shares. Red: above the rest. Blue: below.",
        "Blanks are left out." * bool(missing[selected].any()),
        "In brackets: most of the group is blank."
        * bool(missing[selected].max() > MAX_MISSING_FRACTION),
        format_subset_note(n_shown, n_columns, "the most telling"),
        "* Not used to form the clusters." * any(not record["used"] for record in selected_records),
    ]
    legend = [
        entry
        for entry in labeling.prefix_names_with_labels().build_legend_traces()
        if entry["showlegend"]
    ]
    return build_figure_spec(
        [add_cell_text(trace, "%{text}"), *legend],
        Panel(0).build_axes(x, y) | ({} if legend else {"margin": {"t": _HEADINGS_HEIGHT}}),
        height=70 + 30 * len(selected),
        title=title,
        notes=notes,
    )


def _format_headings(categories: list[LabelCategory], fractions: list[float]) -> dict[int, str]:
    """Return tick text by cluster index: its color, its label and, if it fits, its percentage."""
    step = 1 if len(categories) <= 20 else ceil(len(categories) / 10)
    headings = {
        index: f'<span style="color:{category.color}">●</span><br>'
        + escape_text(category.label, max(3, 20 // len(categories)))
        + (f"<br>{format_percent(fraction, short=True)}" if step == 1 else "")
        for index, (category, fraction) in enumerate(zip(categories, fractions, strict=True))
        if index % step == 0 and index + step <= len(categories)
    }
    return headings | {len(categories): "All"}


def _select_discriminative_records(
    records: list[ProfileRecord], effects: FloatArray, row_limit: int
) -> list[int]:
    """Return the indices of at most `row_limit` records. `effects` is (n_records, n_clusters).

    Records of columns used for clustering come first, then by the cluster with the highest effect.
    """
    abs_effects = np.nan_to_num(np.abs(effects))
    n_levels = Counter(record["column"] for record in records if record["level"] is not None)
    columns_with_mean = {record["column"] for record in records if record["level"] is None}
    indices_by_column: dict[str, list[int]] = {}
    for index, record in enumerate(records):
        if record["level"] is None or record["column"] not in columns_with_mean:
            indices_by_column.setdefault(record["column"], []).append(index)
    candidates = np.array(
        [
            index
            for column, indices in indices_by_column.items()
            # The first of two levels is the complement of the second.
            for index in (
                indices[-1:]
                if n_levels[column] == 2
                else sorted(indices, key=lambda index: -abs_effects[index].max())[:_MAX_LEVELS]
            )
        ]
    )
    if abs_effects[candidates].any():
        candidates = candidates[abs_effects[candidates].any(axis=1)]
    best_ranks = np.argsort(np.argsort(-abs_effects[candidates], axis=0, stable=True), axis=0).min(
        axis=1
    )
    selected = candidates[
        np.lexsort((-abs_effects[candidates].max(axis=1), best_ranks))[:row_limit]
    ].tolist()
    signed_effects = np.nan_to_num(effects, nan=-np.inf)
    return sorted(
        selected,
        key=lambda index: (
            not records[index]["used"],
            signed_effects[index].argmax(),
            -signed_effects[index].max(),
        ),
    )


def _format_record_name(record: ProfileRecord) -> str:
    """Return the column's name with its level or "(rank)", and "*" if clustering did not use it."""
    name = move_option_first(record["column"])
    if record["level"] is not None and record["kind"] != "multi_select":
        name = f"{name} = {record['level']}"
    elif record["kind"] == "ordinal":
        name = f"{name} (rank)"
    return name if record["used"] else f"{name}*"


def _to_overall_record(record: ProfileRecord) -> ProfileRecord:
    """Return a copy of `record` with the value and median of all rows, and no effect or missing."""
    return record | {
        "value": record["overall"],
        "median": record["overall_median"],
        "effect": None,
        "missing": 0,
    }


def _format_statistic(record: ProfileRecord, statistic: str) -> str:
    """Format `record[statistic]` as a date, a level's percentage or a number; None as ""."""
    value = record[statistic]
    if value is None:
        return ""
    if record["kind"] == "date":
        return str(np.datetime64(int(np.floor(value)), "D"))
    return format_percent(value) if record["level"] is not None else format_number(value, 4)


def _format_row_texts(row: list[ProfileRecord]) -> list[str]:
    """Format one heatmap row. Close means, such as 0.997 and 0.998, get more digits."""
    values = [record["value"] for record in row if record["value"] is not None]
    are_close = bool(values) and np.ptp(values) < np.abs(values).max() / 50
    texts = [_format_cell_text(record, are_close=are_close) for record in row]
    return [
        f"({text})" if text and record["missing"] > MAX_MISSING_FRACTION else text
        for text, record in zip(texts, row, strict=True)
    ]


def _format_cell_text(record: ProfileRecord, *, are_close: bool) -> str:
    """Format the record's value briefly: a percentage, a year and month, a number or "".

    A number gets more digits if `are_close`.
    """
    value = record["value"]
    if value is not None and record["level"] is not None:
        return format_percent(value, short=True)
    if value is None or record["kind"] == "date":
        return _format_statistic(record, "value")[:7]
    return format_compact_number(value, 4 if are_close else 2 if abs(value) < 1 else 3)


def _format_hover_text(record: ProfileRecord) -> str:
    """Return lines with the record's mean or share, and any median, effect and present fraction."""
    if record["value"] is None:
        return "No values"
    parts = [
        ("Mean: " if record["level"] is None else "Share: ") + _format_statistic(record, "value")
    ]
    if record["median"] is not None:
        parts.append(f"Median: {_format_statistic(record, 'median')}")
    if record["effect"] is not None:
        parts.append(f"Effect: {record['effect']:+.2f}")
    if record["missing"]:
        parts.append(f"Base: the {format_percent(1 - record['missing'])} with a value")
    return "<br>".join(parts)
