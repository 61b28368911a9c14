import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn import cluster
from sklearn.datasets import make_blobs

import covey
from covey import AgglomerativeClustering, DivisiveClustering, LatentClasses, choose_k
from covey.k_selection import latent_classes
from tests.k_selection.datasets import (
    BLOBS,
    TRUE_LABELS,
    UNIFORM_NOISE,
    join_notes,
    make_binary_survey,
)
from tests.support import is_same_partition


@pytest.mark.parametrize(
    "estimator",
    [
        AgglomerativeClustering(),
        AgglomerativeClustering(None, distance_threshold=1, linkage="average", metric="manhattan"),
        DivisiveClustering(),
        DivisiveClustering(method="sse"),
        LatentClasses(),
        cluster.KMeans(n_init=3, random_state=0),
    ],
    ids=repr,
)
def test_each_estimator_recovers_clusters(estimator):
    X, true_labels = make_blobs(240, centers=[[0, 0], [12, 0], [0, 30]], random_state=0)
    original_params = estimator.get_params()
    choice = choose_k(X, range(1, 7), estimator=estimator)
    assert is_same_partition(choice.labels, true_labels)
    assert_array_equal(choice.model.predict(X), choice.labels)
    assert len(set(choice.model_at(2).labels_) - {-1}) == 2
    assert choose_k(UNIFORM_NOISE, range(1, 7), estimator=estimator).k == 1
    assert estimator.get_params() == original_params
    assert not hasattr(estimator, "labels_")


def test_precomputed_tree_is_not_refitted(monkeypatch):
    built = choose_k(BLOBS, estimator=AgglomerativeClustering())
    tree = covey.linkage(BLOBS, "ward")
    monkeypatch.setattr(AgglomerativeClustering, "fit", None)
    reused = choose_k(BLOBS, tree=tree)
    assert reused.scores.equals(built.scores)
    assert (reused.k, reused.model) == (4, None)


def test_single_linkage_labels_outliers_as_noise():
    choice = choose_k(BLOBS, estimator=AgglomerativeClustering(linkage="single"))
    is_assigned = choice.labels >= 0
    assert choice.k == 4
    assert is_same_partition(choice.labels[is_assigned], TRUE_LABELS[is_assigned])
    assert "labelled -1" in join_notes(choice)
    assert choose_k(UNIFORM_NOISE, estimator=AgglomerativeClustering(linkage="single")).k == 1


@pytest.mark.parametrize(("X", "k"), [(BLOBS, 4), (UNIFORM_NOISE, 1)], ids=["blobs", "noise"])
def test_precomputed_distances(X, k):
    estimator = AgglomerativeClustering(linkage="average", metric="precomputed")
    assert choose_k(pdist(X, "cityblock"), estimator=estimator).k == k


def test_gower_metric():
    rng = np.random.default_rng(0)
    estimator = AgglomerativeClustering(linkage="average", metric="gower")
    unrelated = {
        "x": rng.normal(size=400),
        "sex": rng.choice(["f", "m"], 400),
        "town": rng.choice(list("abc"), 400),
    }
    assert choose_k(pl.DataFrame(unrelated), estimator=estimator).k == 1
    X, true_labels = make_blobs(300, 5, centers=3, random_state=1)
    table = pl.DataFrame(X).with_columns(kind=np.array(list("abc"))[true_labels])
    choice = choose_k(table, estimator=estimator)
    assert is_same_partition(choice.labels, true_labels)
    assert choice.scores["silhouette"][2] == pytest.approx(
        covey.silhouette_score(table, true_labels, metric="gower")
    )


@pytest.mark.parametrize("n_classes", [1, 3])
def test_latent_class_count_is_selected_by_bic(n_classes):
    table, _ = make_binary_survey(600, n_classes)
    choice = choose_k(table, range(1, 6), estimator=LatentClasses())
    assert choice.k == choice.picks["bic"] == n_classes
    assert_allclose(choice.scores["bic"], [choice.model_at(k).bic_ for k in choice.ks])


def test_skew_does_not_create_latent_classes():
    X = np.random.default_rng(0).lognormal(size=(500, 3))
    choice = choose_k(X, range(1, 5), estimator=LatentClasses())
    assert choice.picks["bic"] > 1 == choice.k


def test_bic_gain_rule_applies_unless_minimum_is_sharp():
    assert latent_classes.select_k_by_bic_gain({1: 1000, 2: 300, 3: 80, 4: 40, 5: 30, 6: 45}) == 3
    assert latent_classes.select_k_by_bic_gain({1: 9000, 2: 3000, 3: 800, 4: 300, 5: 0, 6: 45}) == 5


def test_latent_classes_are_selected_on_sample_and_refitted_on_all_rows(monkeypatch):
    monkeypatch.setattr("covey.evaluation.adapters.latent_classes.MAX_SELECTION_ROWS", 400)
    table, _ = make_binary_survey(1200, 3)
    choice = choose_k(table, range(1, 5), estimator=LatentClasses())
    assert_array_equal(choice.labels, LatentClasses(3).fit(table).labels_)
    assert "fitted and scored on 400" in join_notes(choice)
