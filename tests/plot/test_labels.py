"""Colors, label names and axis text."""

from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from covey import plot
from covey._text import format_percent
from covey.plot.axes import build_category_axis
from covey.plot.text import escape_text, wrap_text
from tests.plot.helpers import get_point_traces, make_blobs, strip_markup

X = make_blobs(6, 2)[0]


def get_rgb(label):
    return np.array(list(bytes.fromhex(plot.cluster_color(label)[1:])))


def test_label_colors_are_unique():
    assert len({plot.cluster_color(label) for label in range(-1, 5000)}) == 5001


def test_first_thirty_colors_are_distinguishable():
    assert (
        min(np.linalg.norm(get_rgb(a) - get_rgb(b)) for a, b in combinations(range(-1, 30), 2)) > 25
    )


@pytest.mark.parametrize(
    "red_green_weights", [(0.112, 0.888), (0.293, 0.707)], ids=["protanopia", "deuteranopia"]
)
def test_first_eight_colors_are_colorblind_safe(red_green_weights):
    linear = np.array([(get_rgb(label) / 255) ** 2.2 for label in range(8)])
    merged = np.column_stack([linear[:, :2] @ red_green_weights, linear[:, 2]]) ** (1 / 2.2)
    assert min(255 * np.linalg.norm(a - b) for a, b in combinations(merged, 2)) > 25


def test_only_unassigned_label_is_gray():
    assert np.ptp(get_rgb(-1)) < 16 < min(np.ptp(get_rgb(label)) for label in range(100))


@pytest.mark.parametrize("label", [-2, 1.5, "a"])
def test_cluster_color_rejects_invalid_label(label):
    with pytest.raises(ValueError, match="must be an integer"):
        plot.cluster_color(label)


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_cluster_color_is_independent_of_other_labels(container):
    traces = get_point_traces(plot.clusters(X, container([7, 7, 2, 2, -1, -1])))
    assert {name: trace.marker.color for name, trace in traces.items()} == {
        "Cluster 2": plot.cluster_color(2),
        "Cluster 7": plot.cluster_color(7),
        "Unassigned": plot.cluster_color(-1),
    }


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["b", "a", "b", None, "a", "a"], ["a", "b", "Unassigned"]),
        ([2020, 1999, 2020, np.nan, 1999, 1999], ["1999", "2020", "Unassigned"]),
        ([True, False, True, None, False, False], ["False", "True", "Unassigned"]),
    ],
)
def test_classes_keep_names_and_are_colored_in_order(labels, expected):
    traces = get_point_traces(plot.clusters(X, labels))
    assert [traces[name].marker.color for name in expected] == [
        *map(plot.cluster_color, (0, 1, -1))
    ]


@pytest.mark.parametrize("names", [["low", "unused", "high"], {0: "low", 2: "high"}])
def test_names_are_indexed_and_prefixed_by_label(names):
    assert set(get_point_traces(plot.clusters(X, [0, 0, 0, 2, 2, 2], names=names))) == {
        "0: low",
        "2: high",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [0, 1]}, "labels has 2 values, but there are 6 rows"),
        ({"labels": np.zeros((6, 2))}, "labels must have one value per row"),
        ({"labels": [0, 1, 2] * 2, "names": ["a", "b"]}, "no name for label 2"),
        ({"row_names": ["a"]}, "row_names has 1 values"),
        ({"columns": ["x0", "y"]}, "'y', which is not a column"),
        ({"max_points": 0}, "max_points=0"),
    ],
)
def test_error_names_invalid_option(options, message):
    with pytest.raises(ValueError, match=message):
        plot.clusters(X, **options)


def test_too_many_distinct_labels_raise():
    with pytest.raises(ValueError, match="600 distinct values"):
        plot.clusters(make_blobs(600, 2)[0], np.arange(600))


@given(st.text("<>&;#$%{}abr/", max_size=60))
def test_escaped_text_round_trips(text):
    assert strip_markup(escape_text(text)) == text
    assert not set(escape_text(text)) & set("<>${")


@given(st.text("ab -\n", max_size=90), st.integers(6, 20), st.integers(1, 3))
def test_wrapped_text_fits(text, width, max_lines):
    lines = wrap_text(text, width, max_lines).split("<br>")
    assert len(lines) <= max_lines
    assert max(map(len, lines)) <= width


def test_long_word_breaks_after_underscore():
    assert wrap_text("od280/od315_of_diluted_wines", 20) == "od280/od315_of_<br>diluted_wines"


def test_truncated_name_keeps_suffix():
    assert escape_text("How satisfied were you with the delivery", 20) == "How satisfied…livery"


def test_ticks_strip_common_prefix():
    names = ["age", "How satisfied were you with price", "How satisfied were you with packing"]
    assert build_category_axis(names)["ticktext"] == ["age", "…price", "…packing"]


def test_duplicate_empty_and_numeric_names_get_distinct_categories():
    names = ["2", "2", "", "", "1e3", "2"]
    categories = build_category_axis(names)["categoryarray"]
    assert len(set(categories)) == 6
    assert [strip_markup(category) for category in categories] == names
    assert not set(categories) & set(names)


def test_percent_never_rounds_to_0_or_100():
    fractions = [0, 0.0001, 0.004, 0.5, 0.996, 0.9999, 1]
    assert [*map(format_percent, fractions)] == [
        "0%",
        "under 0.1%",
        "0.4%",
        "50%",
        "99.6%",
        "over 99.9%",
        "100%",
    ]
