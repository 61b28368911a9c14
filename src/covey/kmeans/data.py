"""The k-means view of a dataset: normalized for cosine, with an origin that keeps sums accurate."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset, to_dense
from covey.kmeans.column_stats import FeatureStats, compute_feature_stats
from covey.kmeans.datasets import SingleBlockDataset, create_in_memory_dataset
from covey.kmeans.kernels.centers import NonFiniteError
from covey.kmeans.normalize import normalize_block, normalize_finite_rows
from covey.runtime.arrays import NO_WEIGHTS, FloatArray, IntArray, as_read_only
from covey.table.array_validation import raise_invalid_value_error

METRICS = ("euclidean", "cosine")
FeatureNames = Sequence[Hashable] | None  # for error messages


class TooFewRowsError(ValueError):
    """There are fewer distinct rows than clusters."""

    def __init__(self, n_clusters: int, n_distinct: int) -> None:
        super().__init__(n_clusters, n_distinct)
        self.n_clusters, self.n_distinct = n_clusters, n_distinct

    def __str__(self) -> str:
        noun = "row" if self.n_distinct == 1 else "rows"
        return (
            f"n_clusters={self.n_clusters}, but X has only {self.n_distinct} distinct {noun} that "
            "can be clustered. Decrease n_clusters."
        )


@dataclass(frozen=True)
class KMeansData:
    """The rows of a fit, or of a sample of them."""

    dataset: Dataset  # what passes read: `source_dataset`, or an in-memory copy
    source_dataset: Dataset  # determines whether the labels are lazy
    is_spherical: bool
    origin: FloatArray  # (n_columns,) reference point of cluster sums, which avoids cancellation
    pilot_block: Block | None = None  # of a lazy dataset, since taking it again would cost a pass

    def with_block(self, block: Block, n_clusters: int) -> KMeansData:
        """Return data with the same metric and origin, over the in-memory rows of `block`."""
        dataset = create_in_memory_dataset(block, n_clusters)
        return KMeansData(dataset, dataset, self.is_spherical, self.origin)

    @cached_property
    def feature_stats(self) -> FeatureStats:
        return compute_feature_stats(self.dataset)

    @property
    def weights(self) -> FloatArray:
        """The row weights of in-memory data; empty if all are 1."""
        assert isinstance(self.dataset, ArrayDataset)
        return NO_WEIGHTS if self.dataset.weights is None else self.dataset.weights

    def take_centers(self, row_indices: IntArray) -> FloatArray:
        """Return the rows `row_indices` as centers, with missing values set to the column mean."""
        dataset = self.dataset
        values = (
            dataset.full_block.values[row_indices]
            if isinstance(dataset, SingleBlockDataset)
            else dataset.take(row_indices)[0]
        )
        centers = np.asarray(to_dense(values), np.float64)
        if np.isfinite(centers).all():
            return centers if centers.flags.writeable else centers.copy()
        return self.prepare_centers(np.where(np.isnan(centers), self.feature_stats.mean, centers))

    def prepare_centers(self, centers: FloatArray) -> FloatArray:
        """Return a C-ordered float64 copy of `centers`, normalized for cosine."""
        centers = np.array(centers, np.float64, order="C")
        return (
            np.nan_to_num(normalize_finite_rows(as_read_only(centers)))
            if self.is_spherical
            else centers
        )


def prepare_block_for_metric(block: Block, metric: str) -> Block:
    """Return `block` with unit-norm rows for cosine, and otherwise unchanged.

    Raises NonFiniteError for a non-finite cosine norm or sparse entry.
    """
    if metric == "cosine":
        return normalize_block(block)
    if not isinstance(block.values, np.ndarray) and not np.isfinite(block.values.data).all():
        raise NonFiniteError
    return block


def prepare_dataset_for_metric(dataset: Dataset, metric: str) -> Dataset:
    """Return a view that applies `prepare_block_for_metric`; `dataset` if dense and Euclidean."""
    is_dense_euclidean = metric == "euclidean" and not dataset.is_sparse
    return (
        dataset
        if is_dense_euclidean
        else dataset.map(partial(prepare_block_for_metric, metric=metric))
    )


@contextmanager
def report_invalid_values(
    dataset: Dataset, metric: str, column_names: FeatureNames = None
) -> Iterator[None]:
    """Convert a NonFiniteError to an error that names the row and column."""
    try:
        yield
        return
    except NonFiniteError:
        pass
    raise_invalid_value_error(
        dataset, column_names, allow_missing=metric == "euclidean" and not dataset.is_sparse
    )
