"""Labels, distances and inertia for fixed centers. Missing values are omitted from distances."""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.kmeans.assignment.blocks import compute_block_sse, get_block_labels
from covey.kmeans.data import FeatureNames, prepare_block_for_metric, report_invalid_values
from covey.kmeans.kernels.centers import CenterSet, NonFiniteError, get_row_indices
from covey.kmeans.kernels.float64 import convert_squared_distances
from covey.kmeans.kernels.transform import CenterPanels
from covey.runtime.arrays import Array, FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads


class CenterAssignment(NamedTuple):
    """Each row's label and two smallest distances, which are NaN if the row is unassigned."""

    labels: IntArray
    nearest_distance: FloatArray
    second_distance: FloatArray  # infinite if there is only one center


@limit_blas_threads()
def predict_labels(
    dataset: Dataset,
    centers: FloatArray,
    metric: str = "euclidean",
    column_names: FeatureNames = None,
) -> IntArray:
    """Return each row's nearest center: -1 if all values are missing or, for cosine, zero."""
    dataset, fill = _prepare_block_function(_fill_labels, dataset, centers, metric, column_names)
    return dataset.collect_outputs(fill, np.int32)


@limit_blas_threads()
def assign_to_centers(
    dataset: Dataset, centers: FloatArray, metric: str = "euclidean"
) -> CenterAssignment:
    """Return the labels of `predict_labels`, with the distances to the two nearest centers."""
    dataset, fill = _prepare_block_function(_fill_assignment, dataset, centers, metric, None)
    result = dataset.collect_outputs(fill, np.float64, 3)
    distances = result[:, 1:] ** 2 / 2 if metric == "cosine" else result[:, 1:]
    return CenterAssignment(result[:, 0].astype(np.int32), distances[:, 0], distances[:, 1])


@limit_blas_threads()
def compute_center_distances(
    dataset: Dataset,
    centers: FloatArray,
    metric: str = "euclidean",
    column_names: FeatureNames = None,
) -> FloatArray:
    """Return the (n_rows, n_centers) distances, in the dtype of `dataset`."""
    block_function = _fill_sparse_distances if dataset.is_sparse else _fill_dense_distances
    pack_centers = (
        CenterSet.create_for_dataset if dataset.is_sparse else CenterPanels.create_for_dataset
    )
    block_function = partial(block_function, is_cosine=metric == "cosine")
    dataset, fill = _prepare_block_function(
        block_function, dataset, centers, metric, column_names, pack_centers
    )
    return dataset.collect_outputs(fill, dataset.dtype, len(centers))


@limit_blas_threads()
def compute_inertia(
    dataset: Dataset,
    centers: FloatArray,
    metric: str = "euclidean",
    column_names: FeatureNames = None,
) -> float:
    """Return the weighted sum of squared distances, or cosine distances, to the nearest center."""
    dataset, sum_block = _prepare_block_function(
        _sum_block_sse, dataset, centers, metric, column_names
    )
    sse = dataset.reduce(sum_block, add)
    return sse / 2 if metric == "cosine" else sse


def _prepare_block_function[Result](
    block_function: Callable[..., Result],
    dataset: Dataset,
    centers: FloatArray,
    metric: str,
    column_names: FeatureNames,
    pack_centers: Callable[
        [FloatArray, Dataset], CenterSet | CenterPanels
    ] = CenterSet.create_for_dataset,
) -> tuple[Dataset, Callable[..., Result]]:
    """Return `dataset` in blocks sized for the work, and `block_function` bound to `centers`."""
    packed_centers = pack_centers(np.array(centers, np.float64, order="C"), dataset)
    work = dataset.n_columns * len(centers) // 16
    return dataset.resize_blocks(work), partial(
        _apply_to_block, block_function, packed_centers, metric, column_names
    )


def _apply_to_block[Result](
    block_function: Callable[..., Result],
    centers: CenterSet | CenterPanels,
    metric: str,
    column_names: FeatureNames,
    block: Block,
    *args: Array | None,
) -> Result:
    """Return `block_function(block, centers, *args)`, with `block` prepared for `metric`.

    The row and column of an invalid value are reported here, since the call may run lazily.
    """
    try:
        return block_function(prepare_block_for_metric(block, metric), centers, *args)
    except NonFiniteError:
        with report_invalid_values(
            ArrayDataset(block.values, start=block.start), metric, column_names
        ):
            raise


def _fill_labels(block: Block, centers: CenterSet, _: None, out: Array) -> None:
    """Write to `out` the index of each row's nearest center."""
    out[:] = get_block_labels(block, None, centers)


def _fill_assignment(block: Block, centers: CenterSet, _: None, out: Array) -> None:
    """Write to `out` each row's label and two smallest distances, which are NaN for label -1."""
    out[:, 0], out[:, 1], out[:, 2] = centers.find_nearest_float64(
        block.values, get_row_indices(len(out))
    )
    out[out[:, 0] < 0, 1:] = np.nan


def _fill_dense_distances(
    block: Block, centers: CenterPanels, _: None, out: Array, is_cosine: bool
) -> None:
    """Write to `out` the Euclidean or cosine distance from each dense row to every center."""
    centers.write_distances(block.values, is_cosine, out)


def _fill_sparse_distances(
    block: Block, centers: CenterSet, _: None, out: Array, is_cosine: bool
) -> None:
    """Write to `out` the Euclidean or cosine distance from each CSR row to every center."""
    for batch, squared_distances in centers.iter_squared_distances(
        block.values, get_row_indices(len(out))
    ):
        if not convert_squared_distances(squared_distances, is_cosine, out[batch]):
            raise NonFiniteError


def _sum_block_sse(block: Block, centers: CenterSet) -> float:
    return float(compute_block_sse(block, None, centers)[1].sum())
