"""An alluvial diagram of rows across several labelings, such as those at consecutive k."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from covey._text import format_percent
from covey.analysis.weighting import format_size
from covey.plot.axes import Panel
from covey.plot.colors import TEXT_COLOR, WHITE, to_rgba
from covey.plot.labeling import Labeling, LabelNames, build_labeling
from covey.plot.text import escape_text
from covey.plot.theme import (
    FigureSpec,
    PlotlyDict,
    build_figure_spec,
    build_hover_template,
    downcast_coordinates,
)
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import validate_weights

_MAX_CLUSTERS, _MAX_RIBBONS = 120, 600
_N_NEAREST_KS = 5
_BAR_THICKNESS = 0.26  # in units of the distance between levels
_EASING_CURVE = (1 - np.cos(np.linspace(0, np.pi, 13))) / 2


class _BarLayout(NamedTuple):
    """The horizontal extents of one labeling's bars, within [0, 1]."""

    starts: FloatArray  # (n_clusters, n_colors) left edge of each color's segment of each bar
    widths: FloatArray  # (n_clusters, n_colors)


def splits(
    labelings: Any,
    *,
    chosen: Any = None,
    names: LabelNames = None,
    sample_weight: Any = None,
    title: str | None = None,
) -> FigureSpec:
    """Draw each labeling as a row of bars, with ribbons for the rows that adjacent bars share.

    `labelings` is a dict from k (or any heading) to labels, a list of labelings, or a result of
    `covey.choose_k`. Rows keep the color and name of their cluster in the `chosen` labeling: by
    default the middle one, or the one that `choose_k` recommends.
    """
    if hasattr(labelings, "labels_at"):
        chosen = (labelings.useful_k or labelings.k) if chosen is None else chosen
        nearest_ks = sorted(labelings.ks, key=lambda k: (k == 1 != chosen, abs(k - chosen), -k))[
            :_N_NEAREST_KS
        ]
        labelings = {k: labelings.labels_at(k) for k in sorted(nearest_ks)}
    labels_by_key = _to_labeling_dict(labelings)
    keys = list(labels_by_key)
    chosen = keys[len(keys) // 2] if chosen is None else chosen
    if chosen not in keys:
        raise ValueError(f"chosen={chosen!r}, but the labellings are {keys}.")
    color_labeling = build_labeling(labels_by_key[chosen], None, names)
    n_rows = len(color_labeling.codes)
    encoded_labelings = [
        color_labeling
        if key == chosen
        else build_labeling(labels_by_key[key], n_rows, parameter_name=f"Labelling {key!r}")
        for key in keys
    ]
    if (max_clusters := max(map(len, encoded_labelings))) > _MAX_CLUSTERS:
        raise ValueError(
            f"A labelling has {max_clusters} clusters, but {_MAX_CLUSTERS} can be drawn."
        )
    weights = validate_weights(sample_weight, n_rows)
    total = n_rows if weights is None else weights.sum()
    flows = [
        _count_flows(upper, lower, color_labeling, weights) / total
        for upper, lower in pairwise(encoded_labelings)
    ]
    fractions = [flow.sum(axis=1) for flow in flows] + [flows[-1].sum(axis=0)]
    orders = _order_by_barycenter([flow.sum(axis=2) for flow in flows])
    color_order = orders[keys.index(chosen)]
    levels = [
        _compute_bar_layout(*pair, color_order) for pair in zip(fractions, orders, strict=True)
    ]

    sizes = np.sort(np.concatenate([flow[flow > 0] for flow in flows]))
    size_threshold = sizes[-_MAX_RIBBONS - 1] if len(sizes) > _MAX_RIBBONS else 0
    headings = [escape_text(key if isinstance(key, str) else f"k = {key}", 14) for key in keys]
    traces = [
        *_build_ribbon_traces(flows, levels, orders, color_labeling, size_threshold),
        *_build_colored_bars(levels, color_labeling),
        _build_bar_labels(levels, encoded_labelings, headings, float(total), weights is not None),
    ]
    headings[keys.index(chosen)] = f"<b>{headings[keys.index(chosen)]}</b>"
    layout = Panel(0).build_axes(
        {"visible": False, "range": [-0.003, 1.003], "fixedrange": True},
        {
            "tickvals": list(range(len(keys))),
            "ticktext": headings,
            "tickfont": {"size": 12, "color": TEXT_COLOR},
            "ticklabelstandoff": 6,
            "range": [len(keys) - 0.8, -0.2],
            "showgrid": False,
            "fixedrange": True,
        },
    ) | {"barmode": "overlay", "uniformtext": {"minsize": 10, "mode": "hide"}}
    hidden = sizes[sizes <= size_threshold]
    notes = [f"Left out: the {len(hidden):,} thinnest ribbons." if len(hidden) else ""]
    return build_figure_spec(traces, layout, height=80 * len(keys) - 20, title=title, notes=notes)


def _to_labeling_dict(labelings: Any) -> dict[Any, Any]:
    """Return `labelings` as a dict. A list is keyed by cluster count if those are distinct."""
    if not isinstance(labelings, Mapping):
        labelings = list(labelings)
        if any(np.ndim(labels) != 1 for labels in labelings):
            raise ValueError("labelings must be a dict or a list of label arrays, one for each k.")
        ks = [
            sum(category.is_assigned for category in build_labeling(labels).categories)
            for labels in labelings
        ]
        keys = ks if len(set(ks)) == len(ks) else [f"No. {n + 1}" for n in range(len(ks))]
        labelings = dict(zip(keys, labelings, strict=True))
    if len(labelings) < 2:
        raise ValueError(f"Splits need two or more labellings, but got {len(labelings)}.")
    return dict(labelings)


def _count_flows(
    upper: Labeling, lower: Labeling, color_labeling: Labeling, weights: FloatArray | None
) -> FloatArray:
    """Return row counts, or sums of `weights`, by (upper cluster, lower cluster, color)."""
    shape = len(upper), len(lower), len(color_labeling)
    flat_indices = np.ravel_multi_index((upper.codes, lower.codes, color_labeling.codes), shape)
    return np.bincount(flat_indices, weights, int(np.prod(shape))).reshape(shape).astype(float)


def _order_by_barycenter(links: Sequence[FloatArray]) -> list[IntArray]:
    """Order each level's clusters by the barycenter heuristic, to reduce ribbon crossings."""

    def order_next_level(link: FloatArray, order: IntArray) -> IntArray:
        sizes = link.sum(axis=1)[order]
        midpoints = np.cumsum(sizes) - sizes / 2
        return np.argsort(
            midpoints @ link[order] / np.maximum(link.sum(axis=0), 1e-300), stable=True
        )

    orders: list[IntArray] = [np.arange(n) for n in (*map(len, links), links[-1].shape[1])]
    for _ in range(2):
        for index, link in enumerate(links):
            orders[index + 1] = order_next_level(link, orders[index])
        for index, link in reversed(list(enumerate(links))):
            orders[index] = order_next_level(link.T, orders[index + 1])
    return orders


def _compute_offsets(sizes: FloatArray, order: IntArray, axis: int) -> FloatArray:
    """Return the exclusive cumulative sum of `sizes` along `axis`, accumulated in `order`."""
    return np.cumsum(sizes.take(order, axis), axis).take(np.argsort(order), axis) - sizes


def _compute_bar_layout(
    fractions: FloatArray, order: IntArray, color_order: IntArray
) -> _BarLayout:
    """Lay out `fractions` (n_clusters, n_colors) as spaced bars in `order`, within [0, 1].

    Each bar's segments follow `color_order`.
    """
    spacing = min(0.025, 0.2 / len(order))
    widths = fractions * (1 - spacing * (len(order) - 1))
    starts = _compute_offsets(widths.sum(axis=1) + spacing, order, 0)
    return _BarLayout(starts[:, None] + _compute_offsets(widths, color_order, 1), widths)


def _build_ribbon_traces(
    flows: Sequence[FloatArray],
    levels: Sequence[_BarLayout],
    orders: Sequence[IntArray],
    color_labeling: Labeling,
    size_threshold: float,
) -> list[PlotlyDict]:
    """Return one filled trace per color, with a ribbon for each flow above `size_threshold`."""
    outlines: dict[int, list[FloatArray]] = {}
    for depth, flow in enumerate(flows):
        upper, lower = levels[depth : depth + 2]
        top_widths, bottom_widths = flow * upper.widths.sum(), flow * lower.widths.sum()
        tops = upper.starts[:, None] + _compute_offsets(top_widths, orders[depth + 1], 1)
        bottoms = lower.starts[None] + _compute_offsets(bottom_widths, orders[depth], 0)
        y = depth + np.linspace(_BAR_THICKNESS / 2, 1 - _BAR_THICKNESS / 2, len(_EASING_CURVE))
        for flow_index in zip(*np.nonzero(flow > size_threshold), strict=True):
            left = tops[flow_index] + _EASING_CURVE * (bottoms[flow_index] - tops[flow_index])
            right = (
                left
                + top_widths[flow_index]
                + _EASING_CURVE * (bottom_widths[flow_index] - top_widths[flow_index])
            )
            outline = [[*left, *right[::-1], np.nan], [*y, *y[::-1], np.nan]]
            outlines.setdefault(int(flow_index[2]), []).append(np.array(outline))
    traces = []
    for code, color_outlines in sorted(outlines.items()):
        x, y = np.hstack(color_outlines)
        trace = {
            "type": "scatter",
            "mode": "none",
            "x": downcast_coordinates(x),
            "y": downcast_coordinates(y),
            "fill": "toself",
            "fillcolor": to_rgba(color_labeling.categories[code].color, 0.3),
            "hoverinfo": "skip",
        }
        traces.append(trace | color_labeling.build_legend_entry(code, show_in_legend=False))
    return traces


def _build_bar_trace(starts: Any, widths: Any, depths: Any) -> PlotlyDict:
    """Return a trace of horizontal bars with left edges `starts`, at the y values `depths`."""
    return {
        "type": "bar",
        "orientation": "h",
        "base": downcast_coordinates(starts),
        "x": downcast_coordinates(widths),
        "y": depths,
        "width": _BAR_THICKNESS,
    }


def _build_colored_bars(levels: Sequence[_BarLayout], color_labeling: Labeling) -> list[PlotlyDict]:
    """Return one bar trace per color, with its segments on every level."""
    starts, widths = (np.vstack(arrays) for arrays in zip(*levels, strict=True))
    depths = np.repeat(np.arange(len(levels)), [len(level.widths) for level in levels])
    traces = []
    for code, category in enumerate(color_labeling.categories):
        is_nonempty = widths[:, code] > 0
        style = {"marker": {"color": category.color, "line": {"width": 0}}, "hoverinfo": "skip"}
        bars = _build_bar_trace(
            starts[is_nonempty, code], widths[is_nonempty, code], depths[is_nonempty]
        )
        traces.append(bars | style | color_labeling.build_legend_entry(code))
    return traces


def _build_bar_labels(
    levels: Sequence[_BarLayout],
    encoded_labelings: Sequence[Labeling],
    headings: list[str],
    total: float,
    is_weighted: bool,
) -> PlotlyDict:
    """Return transparent bars over the clusters, which carry their percentages and hover text."""
    starts, widths, depths, texts, hover_texts = [], [], [], [], []
    for depth, (level, labeling) in enumerate(zip(levels, encoded_labelings, strict=True)):
        for category, start, width in zip(
            labeling.categories, level.starts, level.widths, strict=True
        ):
            fraction = width.sum() / level.widths.sum()
            starts.append(start.min())
            widths.append(width.sum())
            depths.append(depth)
            texts.append(format_percent(fraction))
            size = format_size(fraction * total, is_weighted)
            hover_texts.append(
                f"<b>{headings[depth]}</b><br>{escape_text(category.name)}<br>{size}"
            )
    return _build_bar_trace(starts, widths, depths) | {
        "marker": {"color": to_rgba(WHITE, 0), "line": {"width": 0.8, "color": TEXT_COLOR}},
        "text": texts,
        "textposition": "inside",
        "insidetextanchor": "middle",
        "textangle": 0,
        "textfont": {"size": 11, "color": WHITE, "weight": 600, "shadow": f"0 0 3px {TEXT_COLOR}"},
        "hovertext": hover_texts,
        "hovertemplate": build_hover_template("%{hovertext}"),
    }
