import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from covey.analysis.model.prototype_fit import fit_prototypes
from tests.shapes import make_rings, make_spirals
from tests.support import make_column


@pytest.mark.parametrize("make_table", [make_rings, make_spirals])
def test_prototypes_reproduce_non_convex_clusters_without_copying_rows(make_table):
    X, labels = make_table()
    predictor = fit_prototypes(X, labels, None)
    assert predictor.agreement == (predictor.predict_values(X).labels == labels).mean() >= 0.98
    assert cdist(X, predictor.prototypes).min() > 0
    new_rows, new_labels = make_table(seed=1)
    assert (predictor.predict_values(new_rows).labels == new_labels).mean() >= 0.98


def test_prediction_matches_reference():
    X, labels = make_rings()
    predictor = fit_prototypes(X, labels, None).reorder(np.array([2, 0, 1]))
    distances = cdist(X, predictor.prototypes)
    by_cluster = np.column_stack(
        [distances[:, predictor.labels == k].min(axis=1) for k in range(3)]
    )
    prediction, ordered = predictor.predict_values(X), np.sort(by_cluster)
    assert_array_equal(prediction.labels, by_cluster.argmin(axis=1))
    assert_array_equal(prediction.labels, (labels + 1) % 3)
    assert_allclose(prediction.confidence, 1 - ordered[:, 0] / ordered[:, 1])


def test_single_rows_noise_and_zero_weights_get_no_prototype():
    X = make_column(0, 1, 5, 3, 10, 11, 15, 50, 90)
    labels, weights = (
        np.array([0, 0, 0, 0, 1, 1, 1, 2, -1]),
        np.array([1.0, 1, 4, 0, 1, 1, 1, 1, 1]),
    )
    predictor = fit_prototypes(X, labels, weights)
    assert_array_equal(predictor.prototypes, [[2], [12]])
    assert predictor.agreement == 0.9


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_missing_values_are_omitted(metric):
    labels = np.arange(60) % 2
    X = np.random.default_rng(0).normal(10 * labels[:, None] - 5, 1, (60, 3))
    X[::3, 0] = np.nan
    predictor = fit_prototypes(X, labels, None, metric)
    assert predictor.agreement == 1
    prediction = predictor.predict_values(np.array([[np.nan, 5, np.nan], [np.nan] * 3]))
    assert_array_equal(prediction.labels, [1, -1])
    assert_array_equal(np.isnan(prediction.confidence), [False, True])
