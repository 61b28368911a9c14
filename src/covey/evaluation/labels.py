"""Encoding of labels of any type as integer cluster codes, with -1 for unassigned rows."""

from typing import Any, NamedTuple

import numpy as np

from covey.hierarchy.tree.layout import renumber_clusters_by_size as renumber_clusters_by_size
from covey.numerics.labels import NOISE
from covey.runtime.arrays import Array, IntArray
from covey.table.table import to_table


class EncodedLabels(NamedTuple):
    codes: IntArray  # (n_rows,) indices into `labels`, or NOISE
    labels: Array  # (n_clusters,) the distinct labels, sorted


def encode_cluster_labels(labels: Any, n_rows: int) -> EncodedLabels:
    """Validate `labels` against `n_rows` and encode them. A label of -1 or missing is noise."""
    shape = np.shape(labels)
    if shape == (n_rows, 1):
        labels, shape = np.asarray(labels)[:, 0], (n_rows,)
    if shape != (n_rows,):
        raise ValueError(
            f"labels has shape {shape}, but the table has {n_rows} rows. Pass one label per row."
        )
    if type(labels) is np.ndarray and labels.dtype.kind == "i":
        return _encode_numeric_labels(labels, labels == NOISE)
    column = to_table({"labels": labels}).column_values["labels"]
    if column.is_number:
        numbers = column.numbers
        return _encode_numeric_labels(numbers, (numbers == NOISE) | np.isnan(numbers))
    tokens, _, codes = column.factorization
    codes, present_codes = _encode_numeric_labels(codes, codes == len(tokens))
    return EncodedLabels(codes, np.array(tokens, str)[present_codes])


def _encode_numeric_labels(labels: Array, is_noise: Array) -> EncodedLabels:
    """Encode `labels` as indices into their sorted unique values, or NOISE where `is_noise`."""
    if labels.dtype.kind == "i" and labels.min() >= NOISE and labels.max() < len(labels):
        shifted_labels = labels.astype(np.intp) + 1
        is_present = np.bincount(shifted_labels)[1:] > 0
        if is_present.all() and not (is_noise & (shifted_labels > 0)).any():
            return EncodedLabels(shifted_labels - 1, np.arange(len(is_present)))
    codes = np.full(len(labels), NOISE)
    unique_labels, codes[~is_noise] = np.unique(labels[~is_noise], return_inverse=True)
    if (
        unique_labels.dtype.kind == "f"
        and (np.abs(unique_labels) < 2**53).all()
        and not (unique_labels % 1).any()
    ):
        unique_labels = unique_labels.astype(np.int64)
    return EncodedLabels(codes, unique_labels)


def compute_cluster_sizes(codes: IntArray, weights: Array | None, n_clusters: int = 0) -> Array:
    """Return each cluster's total weight as float64, excluding noise."""
    return np.bincount(codes + 1, weights, n_clusters + 1)[1:].astype(np.float64)


def argsort_by_cluster(codes: IntArray) -> IntArray:
    """Return the indices of the assigned rows, stably sorted by `codes`."""
    sort_keys = codes.astype(np.int16) if codes.max() < 1 << 15 else codes  # For radix sort.
    return np.argsort(sort_keys, kind="stable")[np.count_nonzero(codes == NOISE) :]


def compute_contingency_table(
    codes: IntArray, other_codes: IntArray, weights: Array | None
) -> Array:
    """Return the weighted contingency table of two clusterings. Row and column 0 are noise."""
    n_codes, n_other_codes = codes.max() + 2, other_codes.max() + 2
    flat_indices = (codes + 1).astype(np.intp) * n_other_codes + other_codes + 1
    return np.bincount(flat_indices, weights, n_codes * n_other_codes).reshape(
        n_codes, n_other_codes
    )


def compute_best_jaccard(codes: IntArray, other_codes: IntArray, weights: Array | None) -> Array:
    """Return each cluster's highest Jaccard similarity to one in `other_codes`; NaN if empty."""
    contingency = compute_contingency_table(codes, other_codes, weights)
    sizes, other_sizes = contingency.sum(axis=1), contingency.sum(axis=0)
    unions = sizes[:, None] + other_sizes - contingency
    similarities = (contingency / np.where(unions > 0, unions, 1))[1:, 1:].max(axis=1, initial=0)
    return np.where(sizes[1:] > 0, similarities, np.nan)


def compute_min_jaccard(codes: IntArray, reference_codes: IntArray) -> float:
    """Return the minimum, over `reference_codes`' clusters, of the best Jaccard with `codes`."""
    return float(compute_best_jaccard(reference_codes, codes, None).min())


def restore_row_order(codes: IntArray, row_order: IntArray) -> IntArray:
    """Return the array whose element `row_order[i]` is `codes[i]`."""
    labels = np.empty_like(codes)
    labels[row_order] = codes
    return labels


def match_cluster_ids(codes: IntArray, labels: IntArray, n_clusters: int) -> IntArray:
    """Return the number in `labels` of each cluster of `codes`, which is the same partition."""
    cluster_ids = np.arange(n_clusters + 1)  # The last entry absorbs NOISE.
    cluster_ids[codes] = labels
    return cluster_ids[:-1]
