import numpy as np
import pytest
from numpy.testing import assert_allclose

import covey
from covey import plot
from tests.plot.helpers import get_categories, get_notes, get_point_traces, make_blobs, strip_markup
from tests.support import CROSS

X, LABELS = make_blobs(90, 6)
PCA = covey.PCA().fit(X)
CORRELATIONS = np.corrcoef(X.T, PCA.transform(X).T)[:6, 6:]


@pytest.mark.parametrize("pca_or_ratios", [covey.PCA().fit(CROSS), [0.8, 0.2]])
def test_explained_variance_shows_individual_and_cumulative_ratios(pca_or_ratios):
    bars, line = plot.explained_variance(pca_or_ratios).data
    assert_allclose([bars.y, line.y], [[0.8, 0.2], [0.8, 1]])


@pytest.mark.parametrize(
    ("pca_or_ratios", "message"), [(covey.PCA(), "Pass a fitted"), ([4, 1], "sum to at most 1")]
)
def test_explained_variance_rejects_invalid_input(pca_or_ratios, message):
    with pytest.raises(ValueError, match=message):
        plot.explained_variance(pca_or_ratios)


def test_scores_uses_selected_components():
    figure = plot.scores(PCA, X, LABELS, components=(2, 0))
    trace = get_point_traces(figure)["Cluster 1"]
    assert_allclose([trace.x, trace.y], PCA.transform(X)[1::3, [2, 0]].T, rtol=1e-6)
    assert (
        strip_markup(figure.layout.yaxis.title.text)
        == f"PC1 ({PCA.explained_variance_ratio_[0]:.0%})"
    )
    with pytest.raises(ValueError, match="from 0 to 5"):
        plot.scores(PCA, X, components=(0, 6))


def test_biplot_arrows_are_correlations_scaled_to_circle():
    figure = plot.biplot(PCA, X, column_names=list("abcdef"), max_arrows=4)
    radius = figure.layout.shapes[0].x1
    endpoints = {
        annotation.text: np.array([annotation.x, annotation.y]) / radius
        for annotation in figure.layout.annotations
    }
    longest = np.argsort(-np.hypot(*CORRELATIONS[:, :2].T))[:4]
    assert list(endpoints) == ["abcdef"[column] for column in longest]
    assert_allclose(list(endpoints.values()), CORRELATIONS[longest, :2])
    assert "4 of 6 arrows" in get_notes(figure)


def test_loadings_rows_match_column_names():
    figure = plot.loadings(PCA, max_components=3)
    order = [int(name[1:]) for name in get_categories(figure.layout.yaxis)]
    assert_allclose(figure.data[0].z, CORRELATIONS[order, :3], atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_pca_beside_lda_supports_one_or_two_discriminants(n_classes):
    labels = LABELS % n_classes
    lda = covey.LinearDiscriminantAnalysis().fit(X, labels)
    figure = plot.pca_beside_lda(PCA, lda, X, labels)
    left, right = figure.select_traces({"name": "Class 1"})
    assert (left.xaxis, right.xaxis) == ("x", "x2")
    assert_allclose(left.x, PCA.transform(X)[labels == 1, 0], rtol=1e-6)
    assert_allclose(right.x, lda.transform(X)[labels == 1, 0], rtol=1e-6)
    assert strip_markup(figure.layout.xaxis2.title.text).startswith("LD1")
