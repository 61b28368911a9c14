"""Curves of the k-selection criteria against k."""

from collections.abc import Sequence

import numpy as np

from covey.dataset.parameter_validation import check_choice
from covey.plot.axes import Panel, build_dashed_line, build_integer_ticks, build_panel_grid
from covey.plot.colors import NEUTRAL_COLOR, TEXT_COLOR, WHITE
from covey.plot.theme import FigureSpec, PlotlyDict, build_figure_spec, build_hover_template
lazy from covey.k_selection.choice import Choice

# By column of `Choice.scores`: (heading, interpretation hint, key in `Choice.picks`).
_CRITERIA = {
    "valley": ("Weakest valley (z)", "higher is further apart", None),
    "silhouette": ("Silhouette", "higher is better", "silhouette"),
    "sse": ("Sum of squares", "look for an elbow", "elbow"),
    "calinski_harabasz": ("Calinski-Harabasz", "higher is better", "calinski_harabasz"),
    "bic": ("BIC", "lower is better", "bic"),
    "gap": ("Gap statistic", "look for a first peak", "gap"),
}
# An axis scaled to the curve alone would make noise look like peaks.
_REQUIRED_Y_VALUES = {"valley": [0, 4], "silhouette": [0, 0.5], "sse": [0]}


def k_curves(
    choice: Choice,
    *,
    criteria: Sequence[str] | None = None,
    chosen: int | None = None,
    title: str | None = None,
) -> FigureSpec:
    """Draw each criterion of a `covey.choose_k` result, with a ring on the k that it would pick.

    `criteria` names columns of `choice.scores`, such as ["sse"] for the elbow alone. A dashed line
    marks `chosen`, by default the recommended k.
    """
    if not hasattr(choice, "picks"):
        raise TypeError(f"choice is a {type(choice).__name__}. Pass the result of covey.choose_k.")
    scores = {column.name: column.to_numpy() for column in choice.scores}
    criterion_names = [name for name in _CRITERIA if np.isfinite(scores.get(name, np.nan)).any()]
    if criteria is not None:
        requested = [criteria] if isinstance(criteria, str) else criteria
        criterion_names = [check_choice("criteria", name, criterion_names) for name in requested]
    if not criterion_names:
        raise ValueError("There is no criterion to draw.")
    ks = scores["k"]
    chosen = choice.k if chosen is None else chosen
    low, high = min(ks[0], chosen), max(ks[-1], chosen)
    padding = 0.3 + (high - low) / 30
    # On a phone, about ten tick labels fit under a half-width panel.
    ticks = build_integer_ticks(high - low, max_ticks=9 if len(criterion_names) > 1 else 15)
    k_axis = ticks | {"range": [low - padding, high + padding], "showgrid": False, "showline": True}

    panels, height = build_panel_grid(
        len(criterion_names),
        2,
        height=125 if len(criterion_names) > 2 else 220,
        vertical_spacing=84,
        horizontal_spacing=0.15,
        top_margin=28,
    )
    traces: list[PlotlyDict] = []
    layout: PlotlyDict = {"annotations": [], "shapes": [], "margin": {"l": 40}}
    for panel, name in zip(panels, criterion_names, strict=True):
        heading, hint, pick_name = _CRITERIA[name]
        values = np.where(np.isfinite(scores[name]), scores[name], np.nan)
        curve = {
            "type": "scatter",
            "name": name,
            "mode": "lines+markers",
            "x": ks,
            "y": values,
            "line": {"color": NEUTRAL_COLOR, "width": 1.5},
            "marker": {"size": 5 if len(ks) <= 20 else 3},
            "hovertemplate": build_hover_template("<b>k = %{x}</b>", heading + ": %{y}"),
        }
        errors = np.nan_to_num(scores.get(f"{name}_error", 0))
        if errors.any():
            curve["error_y"] = {"array": errors, "color": NEUTRAL_COLOR, "thickness": 1, "width": 0}
        traces.append(curve | panel.axis_refs)
        if pick_name in choice.picks:
            traces.append(
                _build_pick_marker(
                    panel, choice.picks[pick_name], values[ks == choice.picks[pick_name]]
                )
            )
        axis_style = {"tickfont": {"size": 10}, "fixedrange": True}
        range_options = (
            {"autorangeoptions": {"include": _REQUIRED_Y_VALUES[name]}}
            if name in _REQUIRED_Y_VALUES
            else {}
        )
        k_title = {"title": {"text": "k", "standoff": 2}}
        layout |= panel.build_axes(
            k_axis | axis_style | k_title, axis_style | {"nticks": 5} | range_options
        )
        layout["annotations"].append(panel.build_heading(heading, hint))
        layout["shapes"].append(build_dashed_line(chosen, panel))
    has_picks = any(trace["name"] == "pick" for trace in traces)
    notes = [
        f"Dashed: k = {chosen}." + " Ringed: each criterion's own pick." * has_picks,
        "Whiskers are one standard error." * any("error_y" in trace for trace in traces),
    ]
    return build_figure_spec(traces, layout, height=height + 55, title=title, notes=notes)


def _build_pick_marker(panel: Panel, k: int, value: np.ndarray) -> PlotlyDict:
    """Return a trace that circles the point that a criterion selects."""
    return panel.axis_refs | {
        "type": "scatter",
        "name": "pick",
        "mode": "markers",
        "x": [k],
        "y": value,
        "marker": {"size": 10, "color": WHITE, "line": {"color": TEXT_COLOR, "width": 2}},
        "hoverinfo": "skip",
    }
