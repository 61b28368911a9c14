import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy

import covey
from covey import plot
from tests.plot.helpers import get_categories, get_notes, make_balanced_linkage, make_blobs
from tests.support import make_column

X, LABELS = make_blobs(24)
Z = hierarchy.linkage(X, "average")


def get_segments(figure):
    """Return every line segment as its two (position, height) endpoints."""
    line_segments = set()
    for trace in figure.select_traces({"mode": "lines"}):
        endpoints = (
            np.column_stack([trace.y, trace.x]).astype(float).round(3).reshape(-1, 3, 2)[:, :2]
        )
        line_segments |= {frozenset(map(tuple, pair.tolist())) for pair in endpoints}
    return line_segments


def test_dendrogram_matches_scipy():
    reference = hierarchy.dendrogram(Z, no_plot=True)
    corners = np.stack(
        [(np.array(reference["icoord"]) - 5) / 10, reference["dcoord"]], axis=2
    ).round(3)
    expected = {
        frozenset(map(tuple, link[index : index + 2].tolist()))
        for link in corners
        for index in range(3)
    }
    figure = plot.dendrogram(Z, row_names=[f"r{row}" for row in range(24)])
    assert get_segments(figure) == expected
    assert get_categories(figure.layout.yaxis2) == [f"r{row}" for row in reference["leaves"]]


def test_cut_line_matches_colored_clusters():
    figure = plot.dendrogram(Z, n_clusters=3)
    labels = covey.Tree(Z).cut(height=figure.layout.shapes[0].x0)
    assert labels.max() == 2
    for label, bars in enumerate(figure.select_traces({"type": "bar"})):
        rows = {int(name[4:].rstrip("\u200b")) for name in bars.y}
        assert rows == set(np.flatnonzero(labels == label))


def test_truncated_tree_counts_every_row_by_label():
    other_labels = np.arange(24) % 2
    figure = plot.dendrogram(Z, labels=other_labels, max_leaves=3)
    assert get_categories(figure.layout.yaxis2) == ["8 rows"] * 3
    assert [bars.x.tolist() for bars in figure.select_traces({"type": "bar"})] == [[4, 4, 4]] * 2
    assert {line.name for line in figure.select_traces({"mode": "lines"})} == {None}
    assert "top 3 branches of 24 rows" in get_notes(figure)


@pytest.mark.parametrize("max_leaves", [None, 1500])
def test_deep_tree_does_not_exceed_recursion_limit(max_leaves):
    figure = plot.dendrogram(hierarchy.linkage(np.zeros((1500, 1))), max_leaves=max_leaves)
    assert next(figure.select_traces({"type": "bar"})).x.sum() == 1500


@pytest.mark.parametrize(
    "matrix",
    [
        hierarchy.linkage(make_column(0, 1, 2, 3)),
        hierarchy.linkage([[0, 0], [2, 0], [1, 1.8]], "centroid"),
    ],
)
def test_cut_line_is_omitted_for_tied_or_inverted_heights(matrix):
    figure = plot.dendrogram(matrix, n_clusters=2)
    assert not figure.layout.shapes
    assert "no one line" in get_notes(figure)
    assert len(list(figure.select_traces({"type": "bar"}))) == 2


def test_dendrogram_uses_estimator_labels():
    fitted = covey.AgglomerativeClustering(3).fit(X)
    bars = plot.dendrogram(fitted).select_traces({"type": "bar"})
    assert [trace.x.sum() for trace in bars] == [8, 8, 8]
    with pytest.raises(ValueError, match="no tree_"):
        plot.dendrogram(covey.AgglomerativeClustering())


def test_dendrogram_rejects_data_matrix():
    with pytest.raises(ValueError, match="linkage matrix"):
        plot.dendrogram(X)


def test_heatmap_is_ordered_by_both_trees():
    figure = plot.clustered_heatmap(X, Z, row_names=np.arange(24))
    rows = [int(name) for name in get_categories(figure.layout.yaxis)]
    columns = [int(name[1:]) for name in get_categories(figure.layout.xaxis)]
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    assert rows == hierarchy.leaves_list(Z).tolist()
    assert columns == hierarchy.leaves_list(hierarchy.linkage(scaled.T, "ward")).tolist()
    assert_allclose(figure.data[0].z, scaled[np.ix_(rows, columns)], atol=1e-6)


def test_heatmap_averages_rows_in_leaf_order():
    values = X[:, :1].copy()
    values[0] = np.nan
    figure = plot.clustered_heatmap(values, Z, standardize=False, max_rows=6)
    expected = np.nanmean(values[hierarchy.leaves_list(Z)].reshape(6, 4), axis=1)
    assert_allclose(figure.data[0].z[:, 0], expected, rtol=1e-6)
    assert "24 rows are averaged into 6 strips" in get_notes(figure)


def test_heatmap_sampling_keeps_small_clusters():
    values, labels = make_blobs(9000, 3, 2)
    values[:3], labels[:3] = 40, 2
    figure = plot.clustered_heatmap(values, labels=labels)
    assert "of 9,000 rows" in get_notes(figure)
    assert "Cluster 2" in {trace.name for trace in figure.select_traces({"mode": "lines"})}


def test_heatmap_rejects_tree_of_wrong_size():
    with pytest.raises(ValueError, match="24 leaves, but it needs 20"):
        plot.clustered_heatmap(X[:20], Z)


def test_numeric_row_name_is_distinguished_from_count():
    figure = plot.dendrogram(make_balanced_linkage(3), row_names=["7", "8", "97"], max_leaves=2)
    assert sorted(get_categories(figure.layout.yaxis2)) == ["1 row (97)", "2 rows"]
