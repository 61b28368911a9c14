import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covey import plot
from tests.plot.helpers import get_categories, get_notes, make_blobs


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("n_rows", [50, 70_000])
def test_moments_use_pairwise_complete_rows(n_rows, offset):
    X = make_blobs(n_rows)[0]
    X[:20][np.random.default_rng(0).random((20, 4)) < 0.3] = np.nan
    X[: n_rows - 30, 3] = np.nan
    assert_allclose(plot.correlations(X + offset).data[0].z, pd.DataFrame(X).corr(), atol=1e-5)
    assert_allclose(plot.covariances(X + offset).data[0].z, pd.DataFrame(X).cov(), rtol=1e-4)


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_weights_match_repeated_rows(value):
    X, weights = make_blobs(30)
    X[1, 0] = value
    expected = pd.DataFrame(X.repeat(weights, axis=0)).cov()
    assert_allclose(plot.covariances(X, sample_weight=weights).data[0].z, expected, rtol=1e-5)


def test_constant_and_text_columns_are_omitted_with_note():
    figure = plot.correlations({"a": [1, 2, 4], "k": [0.1] * 3, "t": list("xyz"), "b": [4, 2, 1]})
    assert get_categories(figure.layout.xaxis) == ["a", "b"]
    assert "1 column (not numeric)" in get_notes(figure)
    assert "1 column (constant or empty)" in get_notes(figure)
    with pytest.raises(ValueError, match="2 or more numeric columns"):
        plot.correlations({"a": [1, 2], "t": ["x", "y"]})


def test_max_columns_selects_strongest_correlations():
    X = np.random.default_rng(0).normal(size=(300, 40))
    X[:, 33] -= 3 * X[:, 7]
    figure = plot.correlations(X, max_columns=2)
    assert get_categories(figure.layout.xaxis) == ["x7", "x33"]
    assert "2 of 40 columns" in get_notes(figure)


def test_confusion_keeps_column_for_unpredicted_class():
    figure = plot.confusion(list("aaabbc"), list("aacccc"))
    assert (
        get_categories(figure.layout.xaxis)
        == get_categories(figure.layout.yaxis)
        == ["a", "b", "c"]
    )
    assert_array_equal(figure.data[0].customdata, [[2, 0, 1], [0, 0, 2], [0, 0, 1]])
    assert_allclose(figure.data[0].z[0], [2 / 3, 0, 1 / 3], rtol=1e-6)


def test_confusion_compares_classes_with_clusters():
    figure = plot.confusion(list("aab"), [1, -1, 0], names=["p", "q"], sample_weight=[1, 2, 3])
    assert get_categories(figure.layout.xaxis) == ["p", "q", "Unassigned"]
    assert_array_equal(figure.data[0].customdata, [[0, 1, 2], [3, 0, 0]])


@pytest.mark.parametrize(
    "plot_function",
    [plot.correlations, plot.pairs, plot.clustered_heatmap, plot.histograms],
)
@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinity"), (-1e200, "too large")])
def test_error_names_column_with_invalid_value(plot_function, value, message):
    with pytest.raises(ValueError, match=f"{message}.*'b'|'b'.*{message}"):
        plot_function({"a": [1, 2, 4], "b": [np.nan, value, 0]})
