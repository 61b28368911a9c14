"""Scatter plots of rows, colored by cluster or class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from covey.decomposition.pca.estimator import PCA
from covey.plot.axes import Panel
from covey.plot.colors import TEXT_COLOR, to_rgba
from covey.plot.columns import ColumnKeys, select_numeric_columns, stack_columns
from covey.plot.components import format_component_titles
from covey.plot.labeling import Labeling, LabelNames, build_labeling, validate_row_names
from covey.plot.points import MAX_POINTS, ScatterPoints
from covey.plot.theme import FigureSpec, build_discrete_colorscale, build_figure_spec
from covey.runtime.arrays import FloatArray
from covey.table.array_validation import validate_weights
from covey.table.dataframes import to_polars_frame
from covey.table.table import to_table

_REGION_GRID_SIZE = 300


def clusters(
    X: Any,
    labels: Any = None,
    *,
    centers: Any = True,
    columns: ColumnKeys = None,
    names: LabelNames = None,
    row_names: Any = None,
    sample_weight: Any = None,
    axis_names: Sequence[str] | None = None,
    equal_axes: bool | None = None,
    max_points: int = MAX_POINTS,
    title: str | None = None,
) -> FigureSpec:
    """Draw each row as a point in its cluster's color, and mark the centers.

    One or two columns are drawn directly. More are projected, unscaled, on their first two
    principal components, with one scale on both axes. `centers` is True for the clusters' means,
    False for none, or an array with a row for each label and the columns of X.
    """
    table = to_table(X)
    selected, skipped_note = select_numeric_columns(table, columns, min_columns=1)
    labeling = build_labeling(labels, table.n_rows, names).prefix_names_with_labels()
    weights = validate_weights(sample_weight, table.n_rows)
    uses_input_matrix = columns is None and table.matrix is not None and len(selected) > 2
    coordinates: Any = table.matrix if uses_input_matrix else stack_columns(selected)
    titles, notes = [column.name for column in selected], [skipped_note]
    explicit_centers = None
    if not (centers is None or isinstance(centers, bool)):
        explicit_centers = _validate_centers(centers, labeling, table.names, titles)
    if len(selected) > 2:
        pca = PCA(min(2, table.n_rows))
        coordinates, titles = (
            pca.fit_transform(coordinates, sample_weight=weights),
            format_component_titles(pca),
        )
        explicit_centers = None if explicit_centers is None else pca.transform(explicit_centers)
        notes.append(f"The first two principal components of {len(selected):,} columns.")
    if axis_names is not None:
        if isinstance(axis_names, str) or len(axis_names) != len(titles):
            raise ValueError(f"axis_names={axis_names!r}, but it must list {len(titles)} names.")
        titles = list(axis_names)

    points = ScatterPoints(coordinates, labeling, max_points)
    traces = points.build_point_traces(titles, validate_row_names(row_names, table.n_rows))
    if labels is not None and (explicit_centers is not None or centers):
        center_coordinates = points.compute_means(weights)
        if explicit_centers is not None:
            center_coordinates[:, : explicit_centers.shape[1]] = explicit_centers
        traces.append(points.build_center_trace(center_coordinates))
    is_equal = len(selected) > 2 if equal_axes is None else equal_axes
    layout = Panel(0).build_axes(*points.build_axes(titles, scale_anchor="x" if is_equal else ""))
    return build_figure_spec(traces, layout, height=420, title=title, notes=notes + points.notes)


def _validate_centers(
    centers: Any, labeling: Labeling, all_names: list[str], selected_names: list[str]
) -> FloatArray:
    """Return a center per category, in the selected columns. Label -1 gets a placeholder."""
    centers = np.asarray(centers, np.float64)
    center_indices = [
        max(0, category.label) if isinstance(category.label, int) else code
        for code, category in enumerate(labeling.categories)
    ]
    if (
        centers.ndim != 2
        or len(centers) <= max(center_indices)
        or centers.shape[1] != len(all_names)
    ):
        raise ValueError(
            f"centers has shape {centers.shape}, but it needs a row for each label from 0 to "
            f"{max(center_indices)}, and the {len(all_names)} columns of X."
        )
    return centers[np.ix_(center_indices, [all_names.index(name) for name in selected_names])]


def decision_regions(
    model: Any,
    X: Any,
    labels: Any = None,
    *,
    names: LabelNames = None,
    row_names: Any = None,
    axis_names: Sequence[str] | None = None,
    max_points: int = MAX_POINTS,
    title: str | None = None,
) -> FigureSpec:
    """Draw the rows of X over the decision regions of `model`, which was fitted on X's columns.

    X has one or two columns. Without `labels`, rows are colored by their predicted label.
    """
    table = to_table(X)
    titles = table.names if axis_names is None else list(axis_names)
    if len(table.names) > 2 or len(titles) != len(table.names):
        raise ValueError(
            f"X has {len(table.names)} columns and {len(titles)} axis names, but regions are drawn "
            "in one or two. Fit the model on two, such as the scores of covey.PCA(2)."
        )
    if not hasattr(model, "predict"):
        raise TypeError(f"model is a {type(model).__name__}, but it must have a predict method.")
    prefix = "Class " if hasattr(model, "classes_") else "Cluster "
    labels = model.predict(X) if labels is None else labels
    labeling = build_labeling(labels, table.n_rows, names, prefix=prefix)
    points = ScatterPoints(stack_columns(list(table.column_values.values())), labeling, max_points)
    axis_limits = [points.compute_axis_limits(axis) for axis in (0, 1)]
    grid_axes = [np.linspace(low, high, _REGION_GRID_SIZE) for low, high in axis_limits]
    mesh = [coordinates.ravel() for coordinates in np.meshgrid(*grid_axes)][: len(table.names)]
    queries: Any = np.column_stack(mesh)
    if hasattr(model, "feature_names_in_"):
        queries = to_polars_frame(dict(zip(table.names, mesh, strict=True)))
    predicted = build_labeling(model.predict(queries), prefix=prefix)
    color_by_label = {str(category.label): category.color for category in labeling.categories}
    colors = [
        to_rgba(color_by_label.get(str(category.label), TEXT_COLOR), 0.18)
        for category in predicted.categories
    ]
    regions = {
        "type": "heatmap",
        "z": predicted.codes.reshape(_REGION_GRID_SIZE, -1),
        "x0": grid_axes[0][0],
        "dx": grid_axes[0][1] - grid_axes[0][0],
        "y0": grid_axes[1][0],
        "dy": grid_axes[1][1] - grid_axes[1][0],
        "zmin": -0.5,
        "zmax": len(colors) - 0.5,
        "colorscale": build_discrete_colorscale(colors),
        "showscale": False,
        "hoverinfo": "skip",
    }
    x, y = (
        axis | {"range": limits, "showgrid": False}
        for axis, limits in zip(points.build_axes(titles), axis_limits, strict=True)
    )
    traces = [
        regions,
        *points.build_point_traces(titles, validate_row_names(row_names, table.n_rows)),
    ]
    return build_figure_spec(
        traces, Panel(0).build_axes(x, y), height=420, title=title, notes=points.notes
    )
