"""Encode class labels of any type as indices into the sorted classes."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from covey.dataset.array import Block, Dataset
from covey.dataset.dask_collections import check_fixed_row_order, is_lazy
from covey.runtime.arrays import Array, IntArray
from covey.table.array_validation import validate_dataset


def validate_labeled_dataset(
    estimator: Any, X: Any, y: Any, sample_weight: Any
) -> tuple[Dataset, Array]:
    """Return a dataset whose targets are class codes, and the sorted classes."""
    if y is None:
        raise ValueError("LDA requires y to be passed, but the target y is None.")
    if is_lazy(X) and is_lazy(y):
        # A series' own to_dask_array warns about text and categories.
        lazy_labels = y.map_partitions(np.asarray) if hasattr(y, "map_partitions") else y
        dataset = validate_dataset(estimator, X, sample_weight, reset=True, targets=y)
        classes = _validate_classes(
            lazy_labels.map_blocks(_find_unique_labels, meta=np.empty(0, object)).compute()
        )
        dataset = dataset.map(partial(_encode_block_targets, classes=classes))
    else:
        check_fixed_row_order(y, "y")
        labels = column_or_1d(y, warn=True)
        classes = _validate_classes(_find_unique_labels(labels), labels)
        dataset = validate_dataset(
            estimator, X, sample_weight, reset=True, targets=_encode_labels(labels, classes)
        )
        if len(labels) != dataset.n_rows:
            raise ValueError(
                f"y has {len(labels)} labels, but X has {dataset.n_rows} rows. Pass one label per "
                "row."
            )
    if len(classes) < 2:
        raise ValueError(f"y has one class ({classes[0]}), and LDA needs at least 2.")
    if len(classes) == dataset.n_rows:
        raise ValueError(
            f"y has a different class for each of the {dataset.n_rows} rows, so the within-class "
            "covariance is undefined. LDA needs more rows than classes."
        )
    return dataset, classes


def _has_small_integer_labels(labels: Array) -> bool:
    """Return whether `labels` can index a lookup table."""
    # With np.unique and a search, a fit of 1M x 20 takes 1.7 times as long.
    return (
        labels.dtype.kind in "iu" and 0 <= labels.min(initial=0) <= labels.max(initial=0) < 1 << 16
    )


def _find_unique_labels(labels: Any) -> Array:
    """Return the distinct `labels`: sorted, or in order of first appearance for object dtype."""
    labels = np.asarray(labels)
    if labels.dtype.kind == "O":
        return np.fromiter(dict.fromkeys(labels.tolist()), object)
    if _has_small_integer_labels(labels):
        return np.flatnonzero(np.bincount(labels.astype(np.intp, copy=False))).astype(labels.dtype)
    return np.unique(labels)


def _validate_classes(unique_labels: Array, labels: Array | None = None) -> Array:
    """Validate and sort `unique_labels`. `labels` lets an error name the row of a missing one."""
    if unique_labels.dtype.kind in "fO":
        if missing_labels := [
            label for label in unique_labels.tolist() if _is_missing_label(label)
        ]:
            row_indices = np.flatnonzero(
                [] if labels is None else [*map(_is_missing_label, labels.tolist())]
            )
            location = f"row {row_indices[0]}" if len(row_indices) else "some row"
            raise ValueError(
                f"y is {missing_labels[0]} in {location}. Set its class, or remove the row."
            )
        if len({isinstance(label, str) for label in unique_labels}) > 1:
            raise ValueError("y mixes text and numbers. Convert all labels to one type.")
        # Without repeats, scikit-learn would warn that they look like a regression target.
        check_classification_targets(np.repeat(unique_labels, 3))
    return np.unique(unique_labels)


def _is_missing_label(label: Any) -> bool:
    """Return whether `label` is None, NaN, pandas' NA or infinite."""
    # pandas' NA is neither equal nor unequal to itself.
    return label is None or str(label == label) != "True" or label in (np.inf, -np.inf)


def _encode_labels(labels: Array, classes: Array) -> IntArray:
    """Return the index of each label in the sorted `classes`, possibly as `labels` itself."""
    if labels.dtype.kind == "O":
        code_by_label = {label: code for code, label in enumerate(classes.tolist())}
        return np.fromiter(map(code_by_label.__getitem__, labels.tolist()), np.intp, len(labels))
    if len(classes) and _has_small_integer_labels(classes):
        if classes[-1] == len(classes) - 1:
            return labels
        return np.searchsorted(classes, np.arange(int(classes[-1]) + 1))[labels]
    return np.searchsorted(classes, labels)


def _encode_block_targets(block: Block, classes: Array) -> Block:
    return block._replace(targets=_encode_labels(np.asarray(block.targets), classes))
