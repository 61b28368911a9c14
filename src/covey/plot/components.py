"""Figures of a fitted PCA: explained variance, scores and loadings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covey._text import format_percent
from covey.dataset.parameter_validation import check_count
from covey.plot.axes import Panel, build_integer_ticks, build_panel_grid, build_titled_axis
from covey.plot.colors import NEUTRAL_COLOR, TEXT_COLOR, WHITE, to_rgba
from covey.plot.columns import format_subset_note
from covey.plot.heatmap import (
    add_cell_text,
    build_colorbar_layout,
    build_heatmap,
    compute_heatmap_height,
)
from covey.plot.labeling import LabelNames, build_labeling, validate_row_names
from covey.plot.points import MAX_POINTS, ScatterPoints
from covey.plot.text import escape_text
from covey.plot.theme import FigureSpec, PlotlyDict, build_figure_spec, build_hover_template
from covey.runtime.arrays import FloatArray


def explained_variance(
    pca: Any, *, max_components: int = 30, title: str | None = None
) -> FigureSpec:
    """Show each component's explained variance ratio, and the cumulative sum.

    `pca` is a fitted PCA or LDA, or the ratios themselves.
    """
    is_model = hasattr(pca, "fit")
    ratios = np.asarray(
        _get_fitted_attribute(pca, "explained_variance_ratio_") if is_model else pca, np.float64
    )
    if ratios.ndim != 1 or not len(ratios) or not (ratios >= 0).all() or ratios.sum() > 1 + 1e-5:
        raise ValueError(
            "pca must be a fitted PCA, or a list of variance ratios that sum to at most 1."
        )
    selected_ratios = ratios[: check_count("max_components", max_components)]
    common = {"x": np.arange(1, len(selected_ratios) + 1), "showlegend": True}
    bars = common | {
        "type": "bar",
        "name": "Each component",
        "y": selected_ratios,
        "marker": {"color": NEUTRAL_COLOR},
        "hovertemplate": build_hover_template("Component %{x}: <b>%{y:.1%}</b>"),
    }
    line = common | {
        "type": "scatter",
        "name": "Cumulative",
        "mode": "lines+markers",
        "y": np.cumsum(selected_ratios),
        "line": {"color": TEXT_COLOR, "width": 1.5},
        "marker": {"size": 6 if len(selected_ratios) <= 20 else 4},
        "hovertemplate": build_hover_template("Up to component %{x}: <b>%{y:.1%}</b>"),
    }
    layout = Panel(0).build_axes(
        build_titled_axis(
            "Component",
            showgrid=False,
            showline=True,
            range=[0.4, len(selected_ratios) + 0.6],
            **build_integer_ticks(len(selected_ratios)),
        ),
        build_titled_axis("Share of variance", range=[0, 1.04], tickformat=".0%", dtick=0.25),
    )
    notes = [format_subset_note(len(selected_ratios), len(ratios), "the first", "components")]
    return build_figure_spec([bars, line], layout, height=280, title=title, notes=notes)


def scores(
    pca: Any,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    names: LabelNames = None,
    row_names: Any = None,
    max_points: int = MAX_POINTS,
    title: str | None = None,
) -> FigureSpec:
    """Draw the rows of X on two components of a fitted PCA or LDA, counted from 0."""
    points, titles, _ = _build_score_points(pca, X, labels, components, names, max_points)
    traces = points.build_point_traces(
        titles, validate_row_names(row_names, len(points.coordinates))
    )
    layout = Panel(0).build_axes(*points.build_axes(titles, scale_anchor="x"))
    return build_figure_spec(traces, layout, height=420, title=title, notes=points.notes)


def biplot(
    pca: Any,
    X: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    names: LabelNames = None,
    row_names: Any = None,
    column_names: Sequence[str] | None = None,
    max_arrows: int = 8,
    max_points: int = MAX_POINTS,
    title: str | None = None,
) -> FigureSpec:
    """Draw the scores, with an arrow for each of the `max_arrows` best-represented columns.

    An arrow gives the column's correlations with the two components; the circle marks 1.
    """
    points, titles, component_indices = _build_score_points(
        pca, X, labels, components, names, max_points
    )
    if points.is_1d:
        raise ValueError("A biplot needs two components, but this PCA has one. Draw its scores.")
    correlations = _get_fitted_attribute(pca, "loadings_")[:, component_indices]
    columns = _resolve_column_names(pca, column_names, len(correlations))
    radius = 0.9 * float(
        np.abs([points.compute_axis_limits(0), points.compute_axis_limits(1)]).max(axis=1).mean()
    )
    point_traces = points.build_point_traces(
        titles, validate_row_names(row_names, len(points.coordinates))
    )
    for trace in point_traces:
        trace["marker"] |= {"opacity": 0.45}
    arrows, layout, notes = build_correlation_arrows(
        correlations, columns, check_count("max_arrows", max_arrows), radius
    )
    layout |= Panel(0).build_axes(*points.build_axes(titles, scale_anchor="x"))
    return build_figure_spec(
        [*point_traces, arrows], layout, height=460, title=title, notes=[*notes, *points.notes]
    )


def build_correlation_arrows(
    correlations: FloatArray, columns: Sequence[str], max_arrows: int, radius: float
) -> tuple[PlotlyDict, PlotlyDict, list[str]]:
    """Return the trace, layout and notes of arrows for `correlations` (n_columns, 2).

    A correlation of 1 has the length `radius`.
    """
    correlations = np.nan_to_num(correlations)
    longest = np.argsort(-np.hypot(*correlations.T), kind="stable")[:max_arrows]
    endpoints = correlations[longest] * radius
    arrows = {
        "type": "scatter",
        "mode": "lines+markers",
        "x": [coordinate for x, _ in endpoints.tolist() for coordinate in (0, x, None)],
        "y": [coordinate for _, y in endpoints.tolist() for coordinate in (0, y, None)],
        "line": {"color": TEXT_COLOR, "width": 1},
        "marker": {"symbol": "arrow", "angleref": "previous", "size": [0, 8, 0] * len(endpoints)},
        "hoverinfo": "skip",
    }
    annotations = [
        {
            "text": escape_text(columns[index], 18),
            "hovertext": f"{escape_text(columns[index])}<br>Correlations: "
            + ", ".join(f"{value:.2f}" for value in correlations[index]),
            "x": x,
            "y": y,
            "ax": 0,
            "ay": offset,
            "showarrow": True,
            "arrowhead": 0,
            "arrowwidth": 0.5,
            "arrowcolor": NEUTRAL_COLOR,
            "font": {"size": 11},
            "bgcolor": to_rgba(WHITE, 0.75),
            "borderpad": 0,
        }
        for index, (x, y), offset in zip(
            longest, endpoints.tolist(), _compute_label_offsets(correlations[longest]), strict=True
        )
    ]
    circle = {"type": "circle", "x0": -radius, "x1": radius, "y0": -radius, "y1": radius}
    layout = {
        "annotations": annotations,
        "shapes": [circle | {"line": {"color": NEUTRAL_COLOR, "width": 1, "dash": "dot"}}],
    }
    notes = [
        "Arrows are correlations; the circle marks 1.",
        format_subset_note(len(longest), len(correlations), "the longest", "arrows"),
    ]
    return arrows, layout, notes


def _compute_label_offsets(correlations: FloatArray) -> list[float]:
    """Return each arrow label's downward offset in pixels, so that labels do not overlap."""
    radius, label_width, label_height = 115, 110, 15  # in pixels, on a phone
    coordinates, offsets = correlations * radius, np.zeros(len(correlations))
    label_positions: list[tuple[float, float]] = []
    for index in np.argsort(np.abs(correlations[:, 1]), stable=True):  # outward from y = 0
        x, y = coordinates[index]
        direction = 1 if y >= 0 else -1
        vertical_distances = [
            direction * (other_y - y)
            for other_x, other_y in label_positions
            if abs(x - other_x) < label_width
        ]
        offset = max([11, *(distance + label_height for distance in vertical_distances)])
        label_positions.append((x, y + direction * offset))
        offsets[index] = -direction * offset
    return offsets.tolist()


def loadings(
    pca: Any,
    *,
    column_names: Sequence[str] | None = None,
    max_components: int = 5,
    max_columns: int = 24,
    title: str | None = None,
) -> FigureSpec:
    """Show how each column correlates with each component, grouped by its strongest one."""
    all_loadings = _get_fitted_attribute(pca, "loadings_")
    values = all_loadings[:, : check_count("max_components", max_components)]
    columns = _resolve_column_names(pca, column_names, len(values))
    abs_loadings = np.nan_to_num(np.abs(values))
    selected = np.argsort(-abs_loadings.max(axis=1), kind="stable")[
        : check_count("max_columns", max_columns)
    ]
    selected = selected[np.argsort(abs_loadings[selected].argmax(axis=1), kind="stable")]
    component_titles = format_component_titles(pca)[: values.shape[1]]
    trace, x, y = build_heatmap(
        values[selected], [columns[index] for index in selected], component_titles, limit=1
    )
    trace["hovertemplate"] = build_hover_template("%{y}", "%{x}", "<b>Correlation: %{z:.2f}</b>")
    x["ticktext"] = [text.replace(" ", "<br>", 1) for text in x["ticktext"]]
    notes = [
        format_subset_note(values.shape[1], all_loadings.shape[1], "the first", "components"),
        format_subset_note(len(selected), len(values), "the strongest"),
    ]
    return build_figure_spec(
        [add_cell_text(trace, "%{z:.2f}")],
        Panel(0).build_axes(x, y) | build_colorbar_layout("Correlation"),
        height=compute_heatmap_height(len(selected), ["PC1"]),
        title=title,
        notes=notes,
    )


def pca_beside_lda(
    pca: Any,
    lda: Any,
    X: Any,
    labels: Any,
    *,
    names: LabelNames = None,
    row_names: Any = None,
    max_points: int = MAX_POINTS,
    title: str | None = None,
) -> FigureSpec:
    """Draw the same rows on the principal components and on the linear discriminants."""
    panels, height = build_panel_grid(
        2, 2, height=300, vertical_spacing=0, horizontal_spacing=0.16, top_margin=14
    )
    traces: list[PlotlyDict] = []
    layout: PlotlyDict = {"annotations": []}
    notes: list[str] = []
    for panel, model, heading in zip(panels, (pca, lda), ("PCA", "LDA"), strict=True):
        points, titles, _ = _build_score_points(
            model, X, labels, (0, 1), names, max_points, "Class "
        )
        hover_names = validate_row_names(row_names, len(points.coordinates))
        point_traces = points.build_point_traces(
            titles, hover_names, show_in_legend=panel.index == 0
        )
        traces += [trace | panel.axis_refs for trace in point_traces]
        layout |= panel.build_axes(*(axis | {"nticks": 5} for axis in points.build_axes(titles)))
        layout["annotations"].append(panel.build_heading(heading))
        notes += [note for note in points.notes if note not in notes]
    return build_figure_spec(traces, layout, height=height, title=title, notes=notes)


def format_component_titles(model: Any) -> list[str]:
    """Return a title with its variance ratio for each component: "PC1 (42%)", or "LD1" for LDA."""
    prefix = "LD" if hasattr(model, "classes_") else "PC"
    ratios = _get_fitted_attribute(model, "explained_variance_ratio_")
    return [f"{prefix}{index + 1} ({format_percent(ratio)})" for index, ratio in enumerate(ratios)]


def _build_score_points(
    model: Any,
    X: Any,
    labels: Any,
    components: Sequence[int],
    names: LabelNames,
    max_points: int,
    prefix: str = "Cluster ",
) -> tuple[ScatterPoints, list[str], list[int]]:
    """Return the scores of X as points, with the titles and indices of their components."""
    titles = format_component_titles(model)
    component_indices = (
        [0] if len(titles) == 1 and tuple(components) == (0, 1) else list(components)
    )
    if len(component_indices) not in (1, 2) or not all(
        index in range(len(titles)) for index in component_indices
    ):
        raise ValueError(
            f"components={components!r}, but it must be two numbers from 0 to {len(titles) - 1}."
        )
    coordinates = np.asarray(model.transform(X))[:, component_indices]
    labeling = build_labeling(labels, len(coordinates), names, prefix=prefix)
    return (
        ScatterPoints(coordinates, labeling, max_points),
        [titles[index] for index in component_indices],
        component_indices,
    )


def _get_fitted_attribute(model: Any, attribute: str) -> FloatArray:
    """Return `attribute` of `model`, or raise ValueError that asks for a fitted PCA."""
    if not hasattr(model, attribute):
        raise ValueError(
            f"This {type(model).__name__} has no {attribute}. Pass a fitted covey.PCA, as in "
            "covey.PCA().fit(X)."
        )
    return getattr(model, attribute)


def _resolve_column_names(
    pca: Any, column_names: Sequence[str] | None, n_columns: int
) -> list[str]:
    """Return `column_names`, else the fitted names of `pca`, else "x0", "x1" and so on.

    Raise ValueError unless there are `n_columns` names.
    """
    default_names = [f"x{index}" for index in range(n_columns)]
    names = list(
        getattr(pca, "feature_names_in_", default_names) if column_names is None else column_names
    )
    if len(names) != n_columns:
        raise ValueError(
            f"column_names has {len(names)} names, but the PCA has {n_columns} columns."
        )
    return names
