"""The silhouette, cluster flow, profile and k-selection figures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import covey
from covey import plot
from tests.plot.helpers import get_categories, get_notes, make_blobs, strip_markup


def compute_polygon_area(x, y):
    return abs(np.dot(x, np.roll(y, 1)) - np.dot(y, np.roll(x, 1))) / 2


@pytest.mark.parametrize("n_rows", [30, 30_000])
def test_silhouette_area_equals_weighted_mean_width(n_rows):
    rng = np.random.default_rng(0)
    widths, weights, labels = rng.random(n_rows), rng.random(n_rows), np.arange(n_rows) % 3 - 1
    figure = plot.silhouettes(widths, labels, sample_weight=weights)
    assert len(figure.data) == 2
    for label, trace in enumerate(figure.data):
        mean = np.average(widths[labels == label], weights=weights[labels == label])
        x, y = trace.x.astype(float), trace.y.astype(float)
        assert compute_polygon_area(x, y) / np.ptp(y) == pytest.approx(mean, abs=1e-3)
    is_assigned = labels >= 0
    assert figure.layout.shapes[0].x0 == pytest.approx(
        np.average(widths[is_assigned], 0, weights[is_assigned])
    )
    assert f"{n_rows // 3:,} rows" in get_notes(figure)


def test_silhouettes_rejects_invalid_widths():
    X, labels = make_blobs(30)
    with pytest.raises(ValueError, match="silhouette_samples"):
        plot.silhouettes(X, labels)


NESTED_LABELINGS = {1: [0] * 8, 2: [0, 1, 0, 1, 0, 0, 0, 0], 4: [0, 1, 2, 3, 0, 0, 2, 2]}


def get_ribbons(figure):
    """Return (level, top left, top right, bottom left, bottom right) of each ribbon."""
    corners = []
    for trace in figure.select_traces({"fill": "toself"}):
        for outline in np.split(
            np.array([trace.x, trace.y]), np.flatnonzero(np.isnan(trace.x)) + 1, 1
        )[:-1]:
            x, half = outline[0, :-1], outline.shape[1] // 2
            corners.append((int(outline[1, 0]), x[0], x[-1], x[half - 1], x[half]))
    return np.array(sorted(corners))


def test_nested_ribbons_are_proportional_and_do_not_cross():
    figure = plot.splits(NESTED_LABELINGS)
    corners = get_ribbons(figure)
    for level, sizes in enumerate([[2, 6], [1, 1, 3, 3]]):
        _, top_left, top_right, bottom_left, bottom_right = corners[corners[:, 0] == level].T
        assert (top_left[1:] >= top_right[:-1] - 1e-6).all()
        assert (bottom_left[1:] > bottom_right[:-1]).all()
        widths = bottom_right - bottom_left
        assert_allclose(np.sort(widths) / widths.sum() * 8, sizes, rtol=1e-5)
    assert [strip_markup(text) for text in figure.layout.yaxis.ticktext] == [
        "k = 1",
        "k = 2",
        "k = 4",
    ]


def test_splits_uses_selected_labeling_and_weights():
    figure = plot.splits(
        list(NESTED_LABELINGS.values()), chosen=4, sample_weight=[1, 9, 0, 0, 0, 0, 0, 0]
    )
    assert sum(bool(trace.showlegend) for trace in figure.data) == 4
    assert [strip_markup(text) for text in figure.data[-1].text[:3]] == ["100%", "10%", "90%"]


@pytest.mark.parametrize(
    ("labelings", "options", "message"),
    [
        ([[0, 1]], {}, "two or more"),
        ([0, 1, 1], {}, "list of label arrays"),
        ({2: [0, 1], 3: [0, 1, 2]}, {}, "Labelling 2 has 2 values"),
        (NESTED_LABELINGS, {"chosen": 3}, r"labellings are \[1, 2, 4\]"),
    ],
)
def test_splits_rejects_invalid_input(labelings, options, message):
    with pytest.raises(ValueError, match=message):
        plot.splits(labelings, **options)


def test_profiles_shows_means_and_proportions_colored_by_effect():
    table = {"age": [20, 22, 24, 60, 62, 64], "owns": ["no", "no", "yes", "yes", "yes", "yes"]}
    profile = covey.profile(table, [0, 0, 0, 1, 1, 1], used=["age"])
    figure = plot.profiles(profile, names=["young", "old"])
    heatmap_trace = figure.data[0]
    assert get_categories(figure.layout.yaxis) == ["age", "owns = yes*"]
    assert get_categories(figure.layout.xaxis) == ["young", "old", "All rows"]
    assert [[*map(strip_markup, row)] for row in heatmap_trace.text] == [
        ["22", "62", "42"],
        ["33%", "100%", "67%"],
    ]
    assert_allclose(
        heatmap_trace.z[0], [*profile.columns.filter(column="age")["effect"], 0], rtol=1e-6
    )
    assert "Not used" in get_notes(figure)


def test_profiles_selects_one_column_per_cluster_first():
    labels = np.arange(300) % 3
    X = np.random.default_rng(0).normal(size=(300, 12))
    X[labels == 0, :5] += 9
    X[labels == 1, 8] += 4
    X[labels == 2, 11] += 4
    figure = plot.profiles(covey.profile(X, labels), max_rows=3)
    assert get_categories(figure.layout.yaxis)[1:] == ["x8", "x11"]
    assert "3 of 12 columns" in get_notes(figure)
    with pytest.raises(TypeError, match=r"covey\.profile"):
        plot.profiles(X)


@pytest.fixture(scope="module")
def choice():
    return covey.choose_k(make_blobs(150, n_clusters=4)[0], range(1, 9))


def test_k_curves_marks_pick_of_each_criterion(choice):
    figure = plot.k_curves(choice)
    pick_markers = {marker.xaxis: marker for marker in figure.select_traces({"name": "pick"})}
    for name, pick in [("sse", "elbow"), ("silhouette", "silhouette"), ("bic", "bic")]:
        (curve,) = figure.select_traces({"name": name})
        assert_allclose([curve.x, curve.y], choice.scores.select("k", name).to_numpy().T)
        k = choice.picks[pick]
        assert (pick_markers[curve.xaxis].x[0], pick_markers[curve.xaxis].y[0]) == (
            k,
            curve.y[k - 1],
        )
    assert {line.x0 for line in figure.layout.shapes} == {choice.k}
    assert figure.layout.yaxis.autorangeoptions.include == (0, 4)


def test_k_curves_accepts_criteria_and_marked_k(choice):
    figure = plot.k_curves(choice, criteria=["sse"], chosen=12)
    assert [line.x0 for line in figure.layout.shapes] == [12]
    assert figure.layout.xaxis.range[1] > 12
    with pytest.raises(ValueError, match="criteria='gap'"):
        plot.k_curves(choice, criteria=["gap"])
    with pytest.raises(TypeError, match="choose_k"):
        plot.k_curves([3, 2, 1])


def test_splits_of_choice_are_centered_on_selected_k(choice):
    headings = plot.splits(choice).layout.yaxis.ticktext
    assert headings == ("k = 2", "k = 3", "<b>k = 4</b>", "k = 5", "k = 6")


def test_close_means_get_extra_digits():
    table = {"density": [0.9961, 0.9963, 0.9965, 0.9981, 0.9983, 0.9985]}
    figure = plot.profiles(covey.profile(table, [0, 0, 0, 1, 1, 1]))
    assert list(figure.data[0].text[0]) == ["0.9963", "0.9983", "0.9973"]
