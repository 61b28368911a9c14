from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from covey import plot
from tests.plot.helpers import get_categories, get_notes, strip_markup


def plot_histogram(values, labels=None, **options):
    """Return the figure of one column, and each label's counts by bin name."""
    figure = plot.histograms({"a": values}, labels, **options)
    counts = []
    for bars in figure.select_traces({"type": "bar"}):
        axis, lengths = ("xaxis", bars.y) if bars.orientation == "v" else ("yaxis", bars.x)
        counts.append(
            dict(zip(get_categories(figure.layout[axis]), lengths.tolist(), strict=False))
        )
    return figure, counts


def count_values_in_bin(name, values):
    """Count the `values` in the range that the bin's `name` states."""
    bounds = [float(end.replace(",", "")) for end in name.replace("under ", "").split(" to ")]
    below = values < bounds[-1] if "under" in name else values <= bounds[-1]
    return int(((values >= bounds[0]) & below).sum())


@given(
    st.lists(st.integers(-300, 3000), min_size=1, max_size=80),
    st.sampled_from([1, 10, 1000, 0.001]),
    st.sampled_from([0, 1_700_000_000]),
)
def test_bin_counts_match_bin_names(steps, divisor, offset):
    values = np.round(np.array(steps) / divisor + offset, 3)
    _, (counts,) = plot_histogram(values)
    assert sum(counts.values()) == len(values)
    assert counts == {name: count_values_in_bin(name, values) for name in counts}


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=60))
@example([1.0, 7.0, 2.2e-313])
@example([5e-324, 1e-320, 1e100])
def test_all_values_are_counted_in_bounded_number_of_bins(values):
    _, (counts,) = plot_histogram(values)
    assert sum(counts.values()) == len(values)
    assert len(counts) < 50


def test_weights_are_summed_per_cluster():
    _, counts = plot_histogram([1, 2, 3, 3], [0, 1, 0, 1], sample_weight=[2, 1, 0.5, 4])
    assert counts == [{"1": 2, "2": 0, "3": 0.5}, {"1": 0, "2": 1, "3": 4}]


def test_outlier_gets_overflow_bin():
    values = np.append(np.random.default_rng(0).normal(size=500), 666_666)
    figure, (counts,) = plot_histogram(values)
    assert max(counts.values()) < 150
    assert list(counts)[-1].endswith("666,666")
    assert figure.layout.xaxis.ticktext[-1] == "more"


def test_skewed_column_gets_labeled_log_scale():
    values = np.random.default_rng(0).lognormal(5, 2, 1000)
    figure, (counts,) = plot_histogram(values)
    assert counts == {name: count_values_in_bin(name, values) for name in counts}
    assert max(counts.values()) < 250
    assert "log scale" in figure.layout.annotations[0].text


def test_ticks_align_with_bin_edges():
    figure, (counts,) = plot_histogram(np.linspace(-3, 43, 400))
    axis = figure.layout.xaxis
    assert len(axis.tickvals) >= 3
    for position, text in zip(axis.tickvals, axis.ticktext, strict=True):
        assert [*counts, "45 to"][round(position + 0.5)].startswith(f"{text} to")


def test_levels_are_merged_sorted_and_truncated():
    values = ["b", "B ", "b", "a", "a", *"cdefghij", None, " "]
    figure, (counts,) = plot_histogram(values)
    assert list(counts.items())[:2] == [("b", 3), ("a", 2)]
    assert counts["4 others"] == 4
    assert "13% missing" in strip_markup(figure.layout.annotations[0].text)


def test_ordinal_column_keeps_level_order():
    values = pl.Series(["high", "high", "low"], dtype=pl.Enum(["low", "mid", "high"]))
    assert list(plot_histogram(values)[1][0].items()) == [("low", 1), ("mid", 0), ("high", 2)]


@pytest.mark.parametrize(
    ("start", "step", "tick"),
    [
        (date(2019, 6, 1), timedelta(10), "2020"),
        (datetime(2019, 6, 1), timedelta(minutes=5), "01:00"),
    ],
)
def test_date_bins_are_formatted_as_dates(start, step, tick):
    figure, (counts,) = plot_histogram([start + step * count for count in range(100)])
    assert next(iter(counts)).startswith("2019-0")
    assert sum(counts.values()) == 100
    assert figure.layout.xaxis.ticktext[0] == tick


@pytest.mark.parametrize("values", [[np.nan] * 3, pl.Series([None] * 3, dtype=pl.String)])
def test_empty_column_is_labeled_missing(values):
    assert "100% missing" in strip_markup(plot_histogram(values)[0].layout.annotations[0].text)


def test_missing_cells_sorts_by_missing_fraction():
    table = {"a": [1, np.nan, 3, 4], "b": [None, "x", " ", None], "c": [1, 2, 3, 4]}
    figure = plot.missing_cells(table)
    assert get_categories(figure.layout.yaxis) == ["b", "a"]
    assert figure.data[0].x == (0.75, 0.25)
    assert "1 of 3" in get_notes(figure)
    assert get_notes(plot.missing_cells({"c": [1, 2]})) == "No cell is missing."
