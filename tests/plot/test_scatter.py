import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVC

import covey
from covey import plot
from tests.plot.helpers import get_centers, get_notes, get_point_traces, make_blobs, strip_markup


def test_all_rows_are_drawn_and_centers_are_weighted_means():
    X, labels = make_blobs(90, 2)
    weights = np.arange(90.0)
    figure = plot.clusters(X, labels, sample_weight=weights)
    for label in range(3):
        trace, rows = get_point_traces(figure)[f"Cluster {label}"], labels == label
        assert_array_equal(trace.customdata, np.flatnonzero(rows))
        assert_allclose(np.column_stack([trace.x, trace.y]), X[rows], rtol=1e-6)
        assert_allclose(get_centers(figure)[label], np.average(X[rows], 0, weights[rows]))
    assert not get_notes(figure)


def test_high_dimensional_rows_and_centers_are_projected():
    X, labels = make_blobs(90, 5)
    explicit_centers = X[:3]
    figure = plot.clusters(X, labels, centers=explicit_centers)
    assert_allclose(get_centers(figure), covey.PCA(2).fit(X).transform(explicit_centers))
    assert strip_markup(figure.layout.xaxis.title.text).startswith("PC1")
    assert figure.layout.yaxis.scaleanchor == "x"
    assert "components of 5 columns" in get_notes(figure)


def test_explicit_centers_use_selected_columns():
    X, labels = make_blobs(30, 4)
    assert_allclose(
        get_centers(plot.clusters(X, labels, centers=X[:3], columns=[3, 1])), X[:3, [3, 1]]
    )
    with pytest.raises(ValueError, match=r"centers has shape \(2, 4\)"):
        plot.clusters(X, labels, centers=X[:2])


def test_single_column_jitter_is_independent_of_labels():
    X, labels = make_blobs(60, 1)
    figure = plot.clusters(X, labels)
    traces = get_point_traces(figure)
    assert_allclose(traces["Cluster 1"].x, X[labels == 1, 0], rtol=1e-6)
    assert_allclose([trace.y.mean() for trace in traces.values()], 0.5, atol=0.2)
    assert "at random" in get_notes(figure)


def test_sampling_keeps_small_cluster_complete_and_on_top():
    X, labels = make_blobs(50_000, 2, 2)
    labels[:3] = 2
    figure = plot.clusters(X, labels, max_points=1000)
    traces = get_point_traces(figure)
    assert list(traces)[-1] == "Cluster 2"
    assert_array_equal(traces["Cluster 2"].customdata, [0, 1, 2])
    n_shown = sum(len(trace.x) for trace in traces.values())
    assert n_shown == pytest.approx(1000, abs=2)
    assert f"{n_shown:,} of 50,000 rows, with extra" in get_notes(figure)
    assert_allclose(get_centers(figure)[0], X[labels == 0].mean(axis=0))


def test_sample_size_equals_max_points():
    figure = plot.clusters(*make_blobs(1500, 2, 15), max_points=1000)
    assert sum(len(trace.x) for trace in get_point_traces(figure).values()) == 1000


def test_axis_range_excludes_outlier_unless_it_is_a_cluster():
    X, labels = make_blobs(300, 2)
    X[0, 0] = 1e6
    figure = plot.clusters(X, labels)
    assert figure.layout.xaxis.range[1] < 100
    assert "Out of view: 1 far row" in get_notes(figure)
    labels[0] = 3
    assert plot.clusters(X, labels).layout.xaxis.range is None


def test_large_offset_coordinates_keep_precision():
    X = np.array([[0, 0], [1, 1], [2, 3.0]]) + 1.7e9
    assert_array_equal(plot.clusters(X).data[0].x, X[:, 0])


def test_missing_values_are_noted_and_infinity_raises():
    X, labels = make_blobs(30, 2)
    X[:4, 1] = np.nan
    assert "4 rows (missing cells)" in get_notes(plot.clusters(X, labels))
    X[5, 1] = np.inf
    with pytest.raises(ValueError, match="infinity in row 5, column 'x1'"):
        plot.clusters(X, labels)


def test_row_names_are_positional():
    frame = pd.DataFrame({"a": [1.0, 2, 4], "b": [0.0, 5, 1], "who": list("xyz")}, index=[9, 1, 0])
    assert plot.clusters(frame, row_names=frame["who"]).data[0].text == ("x", "y", "z")
    by_index = plot.clusters(frame, row_names=frame.index)
    assert by_index.data[0].text == ("9", "1", "0")


def test_pairs_selects_discriminative_columns():
    X = np.random.default_rng(0).normal(size=(200, 8))
    labels = np.arange(200) % 2
    X[:, [2, 5, 7]] += 4 * labels[:, None]
    figure = plot.pairs(X, labels, max_columns=3)
    panels = {
        (trace.xaxis, trace.yaxis): trace
        for trace in figure.data
        if trace.name == "Cluster 1" and trace.xaxis
    }
    expected = {("x", "y"): (2, 5), ("x", "y2"): (2, 7), ("x2", "y2"): (5, 7)}
    assert panels.keys() == expected.keys()
    for panel, columns in expected.items():
        assert_allclose([panels[panel].x, panels[panel].y], X[1::2, columns].T, rtol=1e-6)
    assert [figure.layout[axis].title.text for axis in ("xaxis2", "yaxis2")] == ["x5", "x7"]


@pytest.mark.parametrize("n_columns", [1, 2])
def test_region_colors_match_predictions(n_columns):
    X, codes = make_blobs(90, n_columns)
    frame, labels = (
        pd.DataFrame(X, columns=["a", "b"][:n_columns]),
        np.array(["p", "q", "r"])[codes],
    )
    model = SVC(kernel="linear").fit(frame, labels)
    regions = plot.decision_regions(model, frame, labels).data[0]
    y_indices, x_indices = np.random.default_rng(0).integers(0, len(regions.z), (2, 100))
    coordinates = {
        "a": regions.x0 + x_indices * regions.dx,
        "b": regions.y0 + y_indices * regions.dy,
    }
    predicted = model.predict(pd.DataFrame(coordinates)[frame.columns])
    assert len(set(predicted)) == 3
    for code, label in zip(regions.z[y_indices, x_indices], predicted, strict=True):
        red, green, blue = bytes.fromhex(plot.cluster_color("pqr".index(label))[1:])
        assert regions.colorscale[2 * code][1].startswith(f"rgba({red},{green},{blue},")


def test_decision_regions_requires_2d_predictor():
    X, labels = make_blobs(30, 3)
    with pytest.raises(ValueError, match="X has 3 columns"):
        plot.decision_regions(SVC().fit(X, labels), X)
    with pytest.raises(TypeError, match="predict"):
        plot.decision_regions(covey.PCA(), X[:, :2])
