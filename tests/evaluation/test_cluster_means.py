import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

from covey.evaluation.cluster_means import compute_cluster_means

CODES, WEIGHTS = np.array([0, 0, -1, 1]), np.array([1.0, 3.0, 5.0, 2.0])


def test_means_ignore_noise_and_missing_values():
    values = np.array([[0, np.nan], [4, 2], [9, 9], [np.nan, 7]])
    assert_array_equal(compute_cluster_means(values, CODES, WEIGHTS, 3), [[3, 2], [0, 7], [0, 0]])


def test_means_of_sparse_rows_count_implicit_zeros():
    values = sparse.csr_array([[0.0, 4], [4, 0], [9, 9], [0, 7]])
    assert_array_equal(compute_cluster_means(values, CODES, WEIGHTS), [[3, 1], [0, 7]])
