"""k-means on partitioned datasets matches the in-memory fit, and makes few passes."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx  # noqa: PT013
from scipy import sparse

from covey import KMeans
from covey.dataset.array import ArrayDataset, Block
from covey.dataset.partitioned import PartitionedDataset
from covey.dataset.partitions import Engine, Partitions, Task
from covey.kmeans.fit import KMeansSettings, fit_kmeans
from covey.kmeans.multi_k import fit_kmeans_k_range
from tests.kmeans.reference import compute_squared_distances, generate_blobs, run_reference_lloyd

X = generate_blobs(60_000, 12, 6, spread=6)
CHUNK_SIZES = (0, 7, 25_000, 0, 1, 34_992)
WEIGHTS = np.arange(len(X)) % 4.0
X_WITH_MISSING = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


class CountingStream:
    """A dataset of three partitions that counts the passes over it."""

    def __init__(self, values):
        arrays = np.array_split(values, 3)
        tasks = [Task(lambda array=array: self._read_partition(array)) for array in arrays]
        partitions = Partitions(tasks, Engine(), [len(array) for array in arrays])
        self.dataset = PartitionedDataset(partitions, values.shape[1], values.dtype)
        self.read_sizes = []

    def _read_partition(self, array):
        self.read_sizes.append(len(array))
        return Block(array)

    @property
    def n_passes(self):
        return sum(self.read_sizes) / self.dataset.n_rows


@pytest.mark.parametrize(
    ("values", "weights", "settings"),
    [
        (X, None, {}),
        (X, None, {"init": X[:6], "max_iter": 5}),
        (X, None, {"init": X[[0, 1, 2, 3, 4, 4]], "max_iter": 5}),
        (X, None, {"refine": False, "max_iter": 5}),
        (X, WEIGHTS, {}),
        (X + 1e6, None, {}),
        (X.astype(np.float32), None, {"metric": "cosine"}),
        (X_WITH_MISSING, None, {}),
    ],
)
def test_dask_fit_matches_in_memory_with_lazy_labels(values, weights, settings):
    lazy = da.from_array(values, chunks=(CHUNK_SIZES, -1))
    model = KMeans(6, **settings).fit(lazy, sample_weight=weights)
    reference = KMeans(6, **settings).fit(values, sample_weight=weights)
    assert_allclose(model.cluster_centers_, reference.cluster_centers_, 1e-15, 1e-9)
    assert model.inertia_ == approx(reference.inertia_, rel=1e-9)
    assert model.n_iter_ == reference.n_iter_
    assert model.labels_.chunks == (CHUNK_SIZES,)
    assert_array_equal(model.labels_.compute(), reference.labels_)


def test_sparse_chunks_match_in_memory():
    lazy = da.from_array(X.clip(0), chunks=(25_000, -1)).map_blocks(sparse.csr_matrix)
    reference = KMeans(6).fit(sparse.csr_array(X.clip(0)))
    assert_allclose(KMeans(6).fit(lazy).cluster_centers_, reference.cluster_centers_, atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_small_lazy_input_gives_lazy_predictions(metric):
    lazy = da.from_array(X[:300], chunks=(70, -1))
    model, reference = KMeans(4, metric=metric).fit(lazy), KMeans(4, metric=metric).fit(X[:300])
    assert_array_equal(model.labels_.compute(), reference.labels_)
    assert_array_equal(model.predict(lazy).compute(), reference.labels_)
    assert_allclose(model.transform(lazy).compute(), reference.transform(X[:300]), atol=1e-9)
    assert model.score(lazy) == approx(-reference.inertia_, rel=1e-9)


def test_lazy_result_reports_infinity_on_compute():
    invalid = X[:300].copy()
    invalid[200, 3] = np.inf
    labels = KMeans(4).fit(X[:300]).predict(da.from_array(invalid, chunks=(70, -1)))
    with pytest.raises(ValueError, match="infinity in row 200, column 3"):
        labels.compute()


def test_default_fit_makes_at_most_three_extra_passes():
    stream = CountingStream(X)
    fit = fit_kmeans(stream.dataset, KMeansSettings(6), np.random.default_rng(0))
    assert stream.n_passes <= fit.n_iter + 3 <= 6


def test_array_init_makes_at_most_two_extra_passes():
    stream = CountingStream(X)
    settings = KMeansSettings(300, X[:300], refine=False, max_iter=2, tol=0)
    fit = fit_kmeans(stream.dataset, settings, np.random.default_rng(0))
    assert stream.n_passes <= 4
    reference = fit_kmeans(ArrayDataset(X), settings, np.random.default_rng(0))
    assert_allclose(fit.centers, reference.centers, atol=1e-9)
    assert_allclose(fit.cluster_sse, reference.cluster_sse, 1e-9)


def test_streamed_k_range_fit_reports_sse_of_all_rows():
    fits = fit_kmeans_k_range(CountingStream(X).dataset, [2, 6], np.random.default_rng(0))
    for k in 2, 6:
        assert fits[k].inertia == approx(
            compute_squared_distances(X, fits[k].centers).min(axis=1).sum()
        )


def test_streamed_brute_force_matches_reference():
    narrow = generate_blobs(30_000, 2, 16)
    settings = KMeansSettings(16, narrow[:16], refine=False, max_iter=20, tol=0)
    fit = fit_kmeans(CountingStream(narrow).dataset, settings, np.random.default_rng(0))
    assert_allclose(fit.centers, run_reference_lloyd(narrow, narrow[:16], 20)[0], atol=1e-12)
