import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn import cluster
from sklearn.datasets import make_blobs

from covey import AgglomerativeClustering, DivisiveClustering, KMeans, LatentClasses, stability
from covey.evaluation.confidence import confidence
from covey.evaluation.labels import compute_best_jaccard
from tests.support import TWO_PAIRS, make_column

X, TRUE_LABELS = make_blobs(240, centers=[[0, 0], [20, 0], [0, 50]], random_state=0)


def test_best_jaccard_matches_set_definition():
    rng = np.random.default_rng(0)
    codes, other_codes, weights = rng.integers(-1, 4, 60), rng.integers(-1, 3, 60), rng.random(60)

    def compute_similarity(a, b):
        return weights[a & b].sum() / weights[a | b].sum()

    expected = [
        max(compute_similarity(codes == a, other_codes == b) for b in range(3)) for a in range(4)
    ]
    assert_allclose(compute_best_jaccard(codes, other_codes, weights), expected)


@pytest.mark.parametrize(
    "estimator",
    [
        KMeans(3),
        AgglomerativeClustering(3),
        DivisiveClustering(3),
        LatentClasses(3),
        cluster.DBSCAN(5),
    ],
    ids=repr,
)
def test_separated_clusters_are_stable(estimator):
    result = stability(estimator, pd.DataFrame(X, columns=["a", "b"]), n_resamples=4)
    assert result.jaccard.tolist() == [1, 1, 1]
    assert result.clusters["verdict"].to_list() == ["stable"] * 3
    assert not hasattr(estimator, "labels_")


def test_only_halves_of_spherical_cluster_are_unstable():
    table, _ = make_blobs([400, 60], 6, centers=[[0] * 6, [30] * 6], random_state=0)
    result = stability(KMeans(3), table)
    assert result.clusters["size"][2] == 60
    assert result.jaccard[2] == 1
    assert (result.jaccard[:2] < 0.9).all()
    assert (result.clusters["standard_error"][:2] > 0).all()
    assert result.clusters.equals(stability(KMeans(3), table).clusters)


def test_explicit_labels_are_evaluated():
    labels = np.where(TRUE_LABELS == 2, "far", "near").astype(object)
    labels[:5] = None
    result = stability(KMeans(3), X, labels=labels)
    assert result.clusters["cluster"].to_list() == ["far", "near"]
    assert result.jaccard[0] > 0.9
    assert 0.45 < result.jaccard[1] < 0.6


def test_precomputed_distances():
    estimator = AgglomerativeClustering(3, linkage="average", metric="precomputed")
    assert stability(estimator, pdist(X), n_resamples=3).mean == 1


def test_integer_weights_are_resampled_as_repeated_rows():
    assert stability(KMeans(3), make_column(0, 1, 5), sample_weight=[90, 80, 70]).mean == 1


def test_resample_with_fewer_rows_than_clusters():
    assert stability(KMeans(3), TWO_PAIRS).jaccard.min() > 0.5


def test_sampling_of_large_table_retains_small_cluster():
    table, _ = make_blobs([30_000, 20_000, 12], centers=[[0, 0], [20, 0], [0, 900]], random_state=0)
    for estimator in KMeans(3), AgglomerativeClustering(3):
        result = stability(estimator, table, n_resamples=3)
        assert result.jaccard.tolist() == [1, 1, 1]
        assert "of the 50,012 rows" in repr(result)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (KMeans(3), {"labels": [0, 1]}, "has 240 rows"),
        (KMeans(3), {"labels": [-1] * 240}, "No row is in a cluster"),
        (KMeans(3), {"n_resamples": 0}, "n_resamples=0"),
        (KMeans(300), {}, "n_clusters=300"),
        (KMeans(3, tol=-1), {"labels": TRUE_LABELS}, "tol=-1"),
        ("k-means", {}, "must have fit_predict"),
    ],
)
def test_invalid_arguments_raise(estimator, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        stability(estimator, X, **options)


def test_confidence_is_zero_on_boundary_and_one_at_center():
    model = KMeans(2).fit(TWO_PAIRS)
    assert_allclose(confidence(model, make_column(0.5, 3, 5.5, np.nan)), [1, 2 / 3, 0, np.nan])
    assert confidence(KMeans(1).fit(TWO_PAIRS), make_column(3)).tolist() == [1]


@pytest.mark.parametrize("estimator", [KMeans(4), LatentClasses(4)], ids=repr)
def test_confidence_is_independent_of_batch(estimator):
    model = estimator.fit(X)
    assert_array_equal(confidence(model, X)[17:19], confidence(model, X[17:19]))


def test_confidence_of_hierarchical_model_raises():
    with pytest.raises(TypeError, match="silhouette_samples"):
        confidence(AgglomerativeClustering().fit(X), X)
