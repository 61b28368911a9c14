"""Extract the visible content of figures, and generate test data for them."""

import html
import re

import numpy as np

_MARKUP_PATTERN = re.compile(r'</?b>|<span style="[^"]*">|</span>|<extra></extra>|[\u200b\u200c]')


def strip_markup(text):
    return html.unescape(_MARKUP_PATTERN.sub("", text.replace("<br>", " ")))


def get_categories(axis):
    return [strip_markup(name) for name in axis.categoryarray]


def get_notes(figure):
    """Return the notes as one string, and assert that the figure displays them."""
    text = " ".join(figure.layout.meta["notes"])
    assert text in strip_markup(figure.layout.title.text or "")
    return text


def get_point_traces(figure):
    """Return the scatter traces of rows, by legend name."""
    return {
        strip_markup(trace.name): trace
        for trace in figure.data
        if trace.type == "scatter" and trace.mode == "markers" and trace.legendgroup
    }


def get_centers(figure):
    (trace,) = figure.select_traces({"name": "Centres"})
    return np.column_stack([trace.x, trace.y])


def iter_strings(value):
    """Yield every string in a figure's dict, except its raw notes and binary data."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in ("meta", "bdata"):
                yield from iter_strings(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iter_strings(item)


def make_blobs(n_rows, n_columns=4, n_clusters=3):
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) % n_clusters
    cluster_centers = rng.normal(0, 6, (n_clusters, n_columns))
    return cluster_centers[labels] + rng.normal(size=(n_rows, n_columns)), labels


def make_balanced_linkage(n_rows):
    """Return a valid linkage matrix of any size, without clustering anything."""
    children = np.arange(2 * n_rows - 2).reshape(-1, 2)
    counts = [1] * n_rows
    for left in range(0, 2 * n_rows - 2, 2):
        counts.append(counts[left] + counts[left + 1])
    return np.column_stack([children, np.arange(1.0, n_rows), counts[n_rows:]])
