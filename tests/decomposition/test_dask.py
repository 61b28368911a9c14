"""Dask input on the local scheduler: in-memory results, bounded pass counts and lazy outputs."""

from functools import partial
from itertools import pairwise
from operator import add

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from covey import PCA, LinearDiscriminantAnalysis
from covey.dataset.array import Block
from covey.dataset.partitioned import PartitionedDataset
from covey.dataset.partitions import Engine, Partitions, Task
from covey.decomposition.lda.fit import fit_discriminant
from covey.decomposition.pca.fit import PCASettings, fit_pca
from covey.decomposition.pca.model import compute_scores
from tests.decomposition.reference import (
    make_correlated_data,
    make_data_with_spectrum,
    make_labeled_data,
    make_low_rank_data,
    mask_random_values,
)


@pytest.fixture(autouse=True)
def _synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


class ReadCountingArray:
    """A Dask array with uneven and empty chunks that counts the passes over it."""

    def __init__(self, X):
        self.n_elements, self.n_elements_read = X.size, 0
        chunks = (1, 0, len(X) // 3, len(X) - 1 - len(X) // 3), *X.shape[1:]
        self.dask_array = da.from_array(X, chunks).map_blocks(self._record_read, meta=X[:0])

    def _record_read(self, chunk):
        self.n_elements_read += chunk.size
        return chunk

    @property
    def n_passes(self):
        return self.n_elements_read / self.n_elements


def forbid_gathering(monkeypatch):
    monkeypatch.delattr("covey.decomposition.pca.operators._wrap_in_list")
    monkeypatch.setattr(PartitionedDataset, "take", None)


@pytest.mark.parametrize(
    ("shape", "solver", "max_passes"),
    [
        ((9000, 12), "auto", 1),
        ((40, 200), "auto", 1),
        ((60, 2100), "auto", 7),
        ((300, 150), "krylov", 8),
        ((300, 150), "svd", 2),
    ],
)
def test_pca_matches_in_memory_fit(shape, solver, max_passes, monkeypatch):
    X = make_low_rank_data(*shape, 4) + 1000
    weights = np.arange(len(X)) % 3
    pca = PCA(3, standardize=True, svd_solver=solver)
    expected, counter = clone(pca).fit(X, sample_weight=weights), ReadCountingArray(X)
    forbid_gathering(monkeypatch)
    scores = pca.fit_transform(counter.dask_array, sample_weight=da.from_array(weights, 25))
    assert counter.n_passes <= max_passes
    assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=1e-9)
    assert_allclose(pca.components_, expected.components_, atol=1e-9)
    assert_allclose(scores.compute(), expected.transform(X), atol=1e-9)


def test_small_components_take_one_more_pass():
    stds = np.array([1, 1e-2, 1e-6])
    counter = ReadCountingArray(make_data_with_spectrum(500, 3, stds))
    assert_allclose(PCA().fit(counter.dask_array).explained_variance_, stds**2, rtol=1e-8)
    assert counter.n_passes == 2


@pytest.mark.parametrize("n_columns", [8, 150])
def test_imputation_matches_in_memory_fit(n_columns, monkeypatch):
    X = mask_random_values(make_low_rank_data(300, n_columns, 2), 0.1)
    expected, counter = PCA(2).fit(X), ReadCountingArray(X)
    forbid_gathering(monkeypatch)
    pca = PCA(2).fit(counter.dask_array)
    assert counter.n_passes <= pca.n_iter_ + 3 < 25
    assert_allclose(pca.impute(counter.dask_array).compute(), expected.impute(X), atol=1e-9)


def make_streamed_dataset(X, y):
    """Return a dataset whose partitions are rebuilt for each pass, like those of a file."""
    edges = list(pairwise([0, 7, 7, len(X) // 2, len(X)]))
    tasks = [Task(partial(Block, X[a:b], None, y[a:b])) for a, b in edges]
    return PartitionedDataset(
        Partitions(tasks, Engine(), [b - a for a, b in edges]), X.shape[1], X.dtype
    )


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_streamed_dataset_matches_in_memory_fit(missing_fraction, monkeypatch):
    monkeypatch.setattr("covey.decomposition.pca.missing_em._WARM_START_ROWS", 50)
    X, y = make_labeled_data(900, 6)
    X_missing = mask_random_values(X, missing_fraction)
    dataset = make_streamed_dataset(X_missing, y)
    projection = fit_pca(dataset, PCASettings(3, standardize=True)).projection
    scores = compute_scores(projection, dataset).reduce(lambda partition: [partition], add)
    assert_allclose(np.vstack(scores), PCA(3, standardize=True).fit_transform(X_missing), atol=1e-9)
    expected = LinearDiscriminantAnalysis().fit(X, y).scalings_
    assert_allclose(fit_discriminant(make_streamed_dataset(X, y), 4).scalings, expected, atol=1e-9)


def test_per_row_methods_are_lazy():
    X, y = make_labeled_data(90, 5)
    pca, lda, counter = PCA(2).fit(X), LinearDiscriminantAnalysis().fit(X, y), ReadCountingArray(X)
    methods = [
        *(pca.transform, pca.impute, pca.score_samples, pca.hotelling_t2, pca.row_cos2),
        lambda rows: pca.inverse_transform(pca.transform(rows)),
        *(lda.transform, lda.predict, lda.predict_proba, lda.decision_function),
    ]
    results = [method(counter.dask_array) for method in methods]
    assert counter.n_passes == 0
    for method, result in zip(methods, results, strict=True):
        assert_allclose(result.compute(), method(X), atol=1e-9)
    assert pca.score(counter.dask_array, sample_weight=y) == pytest.approx(
        pca.score(X, sample_weight=y)
    )


@pytest.mark.parametrize(("shrinkage", "expected_passes"), [(None, 1), (0.2, 1), ("auto", 2)])
@pytest.mark.parametrize("is_y_lazy", [False, True])
def test_lda_matches_in_memory_fit(shrinkage, expected_passes, is_y_lazy, monkeypatch):
    X, y = make_labeled_data(400, 6)
    order = np.argsort(y)  # No chunk has every class.
    X, y, weights = X[order], 3 * y[order] - 1, np.arange(400) % 3
    lda, counter = LinearDiscriminantAnalysis(shrinkage=shrinkage), ReadCountingArray(X)
    expected = clone(lda).fit(X, y, weights)
    forbid_gathering(monkeypatch)
    lda.fit(counter.dask_array, da.from_array(y, 70) if is_y_lazy else y, weights)
    assert counter.n_passes == expected_passes
    assert_array_equal(lda.classes_, expected.classes_, strict=True)
    assert_allclose(lda.scalings_, expected.scalings_, atol=1e-9)
    assert_allclose(
        lda.predict_proba(counter.dask_array).compute(), expected.predict_proba(X), atol=1e-9
    )


def test_wide_lda_does_not_gather_rows(monkeypatch):
    X, y = make_labeled_data(30, 50)
    expected = LinearDiscriminantAnalysis(shrinkage=0.1).fit(X, y)
    forbid_gathering(monkeypatch)
    lda = LinearDiscriminantAnalysis(shrinkage=0.1).fit(ReadCountingArray(X).dask_array, y)
    assert_allclose(lda.scalings_, expected.scalings_, atol=1e-9)


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_filtered_dataframe_with_text_labels(dtype):
    X, y = make_labeled_data(200, 3)
    full_frame = pd.DataFrame(X, columns=list("abc")).assign(
        y=pd.Series([*"wxyz"], dtype=dtype)[y].array
    )
    full_frame["row"] = full_frame.index
    frame, filtered = dd.from_pandas(full_frame, 4).query("row > 60"), full_frame.query("row > 60")
    lda = LinearDiscriminantAnalysis().fit(frame[list("abc")], frame["y"])
    expected = LinearDiscriminantAnalysis().fit(filtered[list("abc")], filtered["y"])
    assert_allclose(lda.coef_, expected.coef_, atol=1e-9)
    assert_array_equal(
        lda.predict(frame[list("abc")]).compute(), expected.predict(filtered[list("abc")])
    )


def test_invalid_value_raises_on_compute():
    X, y = make_correlated_data(90, 4), np.arange(90.0) % 2
    pca, lda = PCA(2).fit(X), LinearDiscriminantAnalysis().fit(X, y)
    with pytest.raises(ValueError, match="y is nan"):
        clone(lda).fit(ReadCountingArray(X).dask_array, da.from_array(np.where(y, y, np.nan)))
    X[77, 2] = np.inf
    for method in (pca.transform, pca.impute, pca.hotelling_t2, lda.transform, lda.predict):
        result = method(ReadCountingArray(X).dask_array)
        with pytest.raises(ValueError, match="infinity in row 77, column 2"):
            result.compute()
