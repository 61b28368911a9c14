"""Scoring reads column-major data without copying, and must match the row-major result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covey import PCA, LinearDiscriminantAnalysis
from covey.dataset.array import ArrayDataset
from covey.decomposition.linear_map import CenteredProduct, multiply_dataset
from tests.decomposition.reference import (
    make_correlated_data,
    make_labeled_data,
    mask_random_values,
)


def make_unaligned_copy(X):
    buffer = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape, order="F")
    buffer[...] = X
    return buffer


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "some rows": lambda X: np.asfortranarray(np.vstack([X, X[:3]]))[:-3],
    "columns backward": lambda X: np.asfortranarray(X[:, ::-1])[:, ::-1],
    "every other row": lambda X: np.asfortranarray(X.repeat(2, axis=0))[::2],
    "big-endian": lambda X: np.asfortranarray(X, X.dtype.newbyteorder(">")),
    "unaligned": make_unaligned_copy,
}


@pytest.mark.parametrize("shape", [(1, 1), (3, 4), (23, 5), (17, 9), (40, 53)])
@pytest.mark.parametrize(("dtype", "float64"), [("f4", False), ("f4", True), ("i8", False)])
def test_product_is_identical_for_every_layout(monkeypatch, shape, dtype, float64):
    monkeypatch.setattr("covey.decomposition.linear_map.MIN_KERNEL_ELEMENTS", 0)
    rng = np.random.default_rng(0)
    X, matrix = rng.normal(1e4, 10, (211, shape[0])).astype(dtype), rng.normal(size=shape)
    mean, intercept = X.mean(axis=0, dtype="f8"), rng.normal(size=shape[1])

    def compute_product(values):
        dataset = ArrayDataset(values, edges=[0, 1, 49, 211])
        centered_product = CenteredProduct(dataset, mean, matrix, intercept, float64=float64)
        return multiply_dataset(dataset, centered_product, None)

    row_major_result = compute_product(X)
    assert_allclose(
        row_major_result, (X - mean) @ matrix + intercept, atol=1e-4 if dtype == "f4" else 1e-11
    )
    for convert_layout in LAYOUTS.values():
        assert_array_equal(compute_product(convert_layout(X)), row_major_result)


@pytest.mark.parametrize("shape", [(9000, 9), (600, 150)])
@pytest.mark.parametrize("method", ["transform", "score_samples", "row_cos2"])
def test_missing_values_in_fortran_order(shape, method):
    X = make_correlated_data(*shape)
    score, X_missing = getattr(PCA(3).fit(X), method), mask_random_values(X, 0.05)
    assert_allclose(score(np.asfortranarray(X_missing)), score(X_missing), rtol=1e-10)


def test_lda_predictions_in_fortran_order():
    X, y = make_labeled_data(20_000, 7)
    lda, X_fortran = LinearDiscriminantAnalysis().fit(X, y), np.asfortranarray(X)
    assert_array_equal(lda.decision_function(X_fortran), lda.decision_function(X))
    assert_array_equal(lda.predict(X_fortran), lda.predict(X))
    X_fortran[19_999, 3] = np.inf
    with pytest.raises(ValueError, match="infinity in row 19999, column 3"):
        lda.decision_function(X_fortran)
