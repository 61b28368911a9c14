import numpy as np
import pytest
from numpy.testing import assert_array_equal

from covey import AgglomerativeClustering, KMeans, choose_k, silhouette_samples
from covey.k_selection import search
from tests.k_selection.datasets import BLOBS


@pytest.mark.parametrize(
    ("options", "expected_max_k"),
    [({}, 40), ({"may_widen": False}, 10), ({"required_ks": [12]}, 12), ({"may_probe": False}, 10)],
)
def test_probe_widens_range_unless_clusters_are_specified(monkeypatch, options, expected_max_k):
    monkeypatch.setattr(search, "estimate_large_k", lambda *_: 17)
    options = {"required_ks": (), "may_widen": True} | options
    choice = search.search_k(BLOBS, KMeans(), sample_weight=None, max_k=10, seed=0, **options)
    assert (choice.k, choice.ks[-1]) == (4, expected_max_k)


def test_cut_tree_model_matches_a_fit_and_leaves_the_choice_unchanged():
    choice = choose_k(BLOBS, range(1, 7), estimator=AgglomerativeClustering())
    original_labels = choice.labels.copy()
    labels, model = search.cut_tree_model(choice, 3, None, 2)
    assert_array_equal(labels, AgglomerativeClustering(3, min_cluster_size=2).fit_predict(BLOBS))
    assert_array_equal(model.predict(BLOBS), labels)
    assert (model.n_clusters_, choice.model.n_clusters_, choice.model.min_cluster_size) == (3, 4, 1)
    assert_array_equal(choice.labels, original_labels)


def test_stability_is_permutation_invariant():
    X = np.random.default_rng(0).normal(size=(120, 3))
    results = []
    for table in X, X[::-1, ::-1]:
        choice = choose_k(table, range(1, 4))
        result = search.evaluate_stability(choice, choice.model_at(3), choice.labels_at(3), None, 0)
        results.append(np.sort(result.jaccard))
    assert_array_equal(*results)


def test_silhouettes_of_a_small_table_cover_every_row():
    choice = choose_k(BLOBS, range(1, 7))
    sample = search.sample_silhouettes(choice, choice.labels, None, 0)
    expected = silhouette_samples(BLOBS, choice.labels)
    assert np.sort(sample.silhouette_values) == pytest.approx(np.sort(expected))
