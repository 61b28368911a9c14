"""Scatter points: sampling, marker style and axis ranges."""

from collections.abc import Sequence

import numpy as np

from covey._text import format_count
from covey.dataset.parameter_validation import check_count
from covey.plot.axes import build_titled_axis
from covey.plot.colors import TEXT_COLOR, WHITE
from covey.plot.columns import format_omitted_note
from covey.plot.labeling import Labeling, format_row_names
from covey.plot.text import escape_text
from covey.plot.theme import PlotlyDict, build_hover_template, downcast_coordinates
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.column import ColumnValues

MAX_POINTS = 4000
_SMALL_CATEGORY_SAMPLE_SIZE = 40
_MAX_NUMBERED_CENTERS = 40


def sample_stratified(members: Sequence[IntArray], max_points: int) -> tuple[list[IntArray], str]:
    """Return about `max_points` of the row indices in `members`, by category, and a note.

    Sample sizes are proportional, with a minimum that keeps small categories visible.
    """
    sizes = np.array([len(rows) for rows in members])
    if sizes.sum() <= check_count("max_points", max_points):
        return list(members), ""
    proportional_sizes = np.round(sizes * (max_points / sizes.sum())).astype(int)
    min_sizes = np.minimum(
        sizes, np.clip(max_points // (2 * len(sizes)), 1, _SMALL_CATEGORY_SAMPLE_SIZE)
    )
    is_oversampled = proportional_sizes < min_sizes
    sampling_fraction = max(0, max_points - min_sizes[is_oversampled].sum()) / max(
        1, sizes[~is_oversampled].sum()
    )
    # Rounding the cumulative sum prevents rounding errors from accumulating.
    cumulative_sizes = np.round(
        np.cumsum(np.where(is_oversampled, 0, sizes)) * sampling_fraction
    ).astype(int)
    sample_sizes = np.clip(np.diff(cumulative_sizes, prepend=0), min_sizes, sizes)
    rng = np.random.default_rng(0)
    sampled_members = [
        np.sort(rng.choice(rows, sample_size, replace=False))
        for rows, sample_size in zip(members, sample_sizes, strict=True)
    ]
    note = f"Showing a random {sample_sizes.sum():,} of {sizes.sum():,} rows"
    return sampled_members, note + (
        ", with extra from small groups." if is_oversampled.any() else "."
    )


class ScatterPoints:
    """The sampled points of a scatter plot, with their axis ranges and notes."""

    def __init__(self, coordinates: FloatArray, labeling: Labeling, max_points: int) -> None:
        """Drop incomplete rows, sample about `max_points`, and compute axis ranges and notes.

        `coordinates` is (n_rows, 2), or (n_rows, 1), which gets random y values.
        """
        self.is_1d = coordinates.shape[1] == 1
        if self.is_1d:
            coordinates = np.column_stack(
                [coordinates, np.random.default_rng(0).random(len(coordinates))]
            )
        self.coordinates, self.labeling = coordinates, labeling
        is_complete = ~(np.isnan(coordinates[:, 0]) | np.isnan(coordinates[:, 1]))
        if not is_complete.any():
            raise ValueError("No row has both coordinates, so there is nothing to draw.")
        self.members = [rows[is_complete[rows]] for rows in labeling.members]
        self.sampled_members, sampling_note = sample_stratified(self.members, max_points)
        self.ranges = [
            compute_trimmed_axis_range(coordinates[:, axis], self.sampled_members)
            for axis in (0, 1)
        ]
        self.notes = [
            sampling_note,
            "With one axis, dots are spread upward at random." * self.is_1d,
            format_omitted_note(len(coordinates) - int(is_complete.sum()), "missing cells", "row"),
            format_out_of_range_note(coordinates.T, self.ranges),
        ]

    def build_axes(
        self, axis_names: Sequence[str], *, scale_anchor: str = ""
    ) -> tuple[PlotlyDict, PlotlyDict]:
        """Return the x and y axes, titled `axis_names`, with any trimmed ranges.

        y is hidden for 1-D points. Otherwise, it shares the scale of the axis `scale_anchor`, if
        set.
        """
        x, y = (
            build_titled_axis(name, nticks=8) | ({} if limits is None else {"range": limits})
            for name, limits in zip((axis_names[0], axis_names[-1]), self.ranges, strict=True)
        )
        if self.is_1d:
            return x, {"visible": False}
        return x, y | ({"scaleanchor": scale_anchor} if scale_anchor else {})

    def compute_axis_limits(self, axis: int) -> list[float]:
        """Return the trimmed range of `axis` if it has one, else the padded range of its points."""
        values = self.coordinates[np.concatenate(self.sampled_members), axis]
        padding = np.ptp(values) / 20 or 0.5
        return self.ranges[axis] or [float(values.min() - padding), float(values.max() + padding)]

    def build_point_traces(
        self,
        axis_names: Sequence[str],
        row_names: ColumnValues | None = None,
        *,
        show_in_legend: bool = True,
    ) -> list[PlotlyDict]:
        """Return one scatter trace per nonempty category, largest first."""
        marker = select_marker_style(sum(map(len, self.sampled_members)))
        hover_lines = [
            f"{escape_text(name, 40)}: %{{{axis}}}"
            for name, axis in zip(axis_names, "xy", strict=False)
        ]
        traces = []
        for code in sort_codes_by_size(self.sampled_members):
            rows, category = self.sampled_members[code], self.labeling.categories[code]
            trace = self.labeling.build_legend_entry(code, show_in_legend=show_in_legend) | {
                "type": "scatter",
                "mode": "markers",
                "x": downcast_coordinates(self.coordinates[rows, 0]),
                "y": downcast_coordinates(self.coordinates[rows, 1]),
                "marker": marker | {"color": category.color},
                "hovertemplate": build_hover_template(
                    "<b>Row %{customdata}</b>" if row_names is None else "<b>%{text}</b>",
                    escape_text(category.name),
                    *hover_lines,
                ),
            }
            if row_names is None:
                trace["customdata"] = rows
            else:
                trace["text"] = [
                    escape_text(name, 40) for name in format_row_names(row_names, rows)
                ]
            traces.append(trace)
        return traces

    def compute_means(self, weights: FloatArray | None = None) -> FloatArray:
        """Return the (n_categories, 2) means over all complete rows, not only the sample."""
        means = np.full((len(self.labeling), 2), np.nan)
        for code, rows in enumerate(self.members):
            row_weights = np.ones(len(rows)) if weights is None else weights[rows]
            if row_weights.any():
                means[code] = [
                    row_weights @ column[rows] / row_weights.sum() for column in self.coordinates.T
                ]
        return means

    def build_center_trace(self, centers: FloatArray) -> PlotlyDict:
        """Return markers at `centers` that show their labels, so color is not the only cue."""
        codes = [
            code for code, category in enumerate(self.labeling.categories) if category.is_assigned
        ]
        categories = [self.labeling.categories[code] for code in codes]
        has_numbers = len(codes) <= _MAX_NUMBERED_CENTERS and all(
            isinstance(category.label, int) for category in categories
        )
        return {
            "type": "scatter",
            "name": "Centres",
            "mode": "markers+text" if has_numbers else "markers",
            "x": centers[codes, 0],
            "y": centers[codes, 1],
            "text": [escape_text(category.label) for category in categories],
            "textfont": {"size": 11 if len(codes) <= 12 else 9, "color": TEXT_COLOR, "weight": 600},
            "marker": {
                "size": (20 if len(codes) <= 12 else 15) if has_numbers else 9,
                "color": WHITE,
                "opacity": 0.92,
                "line": {"width": 2, "color": [category.color for category in categories]},
            },
            "hovertext": [
                f"<b>{escape_text(category.name)}</b><br>Centre of "
                f"{format_count(self.labeling.sizes[code])}"
                for code, category in zip(codes, categories, strict=True)
            ],
            "hovertemplate": build_hover_template("%{hovertext}"),
        }


def sort_codes_by_size(members: Sequence[IntArray]) -> list[int]:
    """Return the codes of nonempty categories, largest first, so that small ones are on top."""
    codes = [code for code, rows in enumerate(members) if len(rows)]
    return sorted(codes, key=lambda code: -len(members[code]))


def select_marker_style(n_points: int) -> PlotlyDict:
    """Return a marker size and opacity, both of which decrease with `n_points`."""
    size, opacity = (7, 0.8) if n_points <= 400 else (5, 0.7) if n_points <= 2000 else (4, 0.6)
    return {"size": size, "opacity": opacity}


def compute_trimmed_axis_range(
    values: FloatArray, sampled_members: Sequence[IntArray]
) -> list[float] | None:
    """Return an axis range that excludes extreme outliers, or None for Plotly's default.

    The range includes the median of every category, however small the category is.
    """
    samples = [
        category_values[~np.isnan(category_values)]
        for category_values in (values[rows] for rows in sampled_members)
    ]
    sample = np.sort(np.concatenate(samples))
    if len(sample) < 20:
        return None
    trim_count = max(1, len(sample) // 100)
    medians = [np.median(category_values) for category_values in samples if len(category_values)]
    low, high = min(sample[trim_count], *medians), max(sample[-1 - trim_count], *medians)
    span = high - low
    if not 0 < 4 * span < sample[-1] - sample[0]:
        return None
    inliers = sample[(sample >= low - span / 2) & (sample <= high + span / 2)]
    return [float(inliers[0] - span / 20), float(inliers[-1] + span / 20)]


def format_out_of_range_note(columns: FloatArray, ranges: Sequence[list[float] | None]) -> str:
    """Return a note that counts the rows outside any of `ranges`, or "" if there are none.

    `columns` is (n_columns, n_rows). A range of None excludes nothing.
    """
    is_outside = np.zeros(columns.shape[1], bool)
    for values, limits in zip(columns, ranges, strict=True):
        if limits is not None:
            is_outside |= (values < limits[0]) | (values > limits[1])
    count = int(is_outside.sum())
    return f"Out of view: {format_count(count, 'far row')}. Zoom out for more." if count else ""
