import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.datasets import make_blobs

import covey
from tests.support import is_same_partition

CENTERS = [[0, 0], [12, 0], [0, 12]]


@pytest.mark.parametrize("metric", ["manhattan", "precomputed"])
def test_choose_k_returns_a_model_of_the_original_rows(metric):
    rows, clusters = make_blobs([90, 60, 40], centers=CENTERS, random_state=0)
    X = pdist(rows) if metric == "precomputed" else rows
    estimator = covey.KMedoids(3, metric=metric)
    choice = covey.choose_k(X, range(1, 6), estimator=estimator)
    assert (choice.k, choice.natural) == (3, True)
    assert_array_equal(choice.labels_at(3), clusters)
    assert_array_equal(choice.model.medoid_indices_, estimator.fit(X).medoid_indices_)
    assert_allclose(choice.model.inertia_, estimator.inertia_)
    assert covey.stability(estimator, X, n_resamples=3).mean > 0.99


def test_model_of_a_large_table_is_fitted_on_all_rows():
    X, clusters = make_blobs(4200, centers=CENTERS, random_state=0)
    model = covey.choose_k(X, range(1, 5), estimator=covey.KMedoids()).model
    assert model.sample_size_ is None
    assert is_same_partition(model.labels_, clusters)
    assert_array_equal(model.predict(X), model.labels_)


def test_choose_k_omits_k_above_the_distinct_rows():
    X = np.repeat(CENTERS, 30, axis=0)
    assert list(covey.choose_k(X, range(1, 6), estimator=covey.KMedoids()).ks) == [1, 2, 3]
