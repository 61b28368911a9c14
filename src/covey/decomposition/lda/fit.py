"""Fisher's discriminant axes and the corresponding Gaussian classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.dataset.array import Dataset
from covey.decomposition.lda.covariance import WithinClassStats, compute_within_class_stats
from covey.decomposition.linear_map import get_largest_entry_signs
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads


@dataclass(frozen=True)
class DiscriminantModel:
    """A fitted LDA as arrays."""

    within: WithinClassStats
    priors: FloatArray  # (n_classes,)
    center: FloatArray  # (n_columns,): the class means, averaged by prior
    scalings: FloatArray  # (n_columns, n_axes), giving scores of unit variance within classes
    variance_ratios: FloatArray  # (n_axes,): fractions of the between-class variance
    # Up to a per-row constant, the log posterior is (row - center) @ coefficients + intercepts.
    coefficients: FloatArray  # (n_columns, n_classes)
    intercepts: FloatArray  # (n_classes,)
    is_ill_conditioned: bool  # large coefficients cancel, so scoring needs float64


@limit_blas_threads()
def fit_discriminant(
    dataset: Dataset,
    n_classes: int,
    priors: FloatArray | None = None,
    shrinkage: float | str = 0.0,
    column_names: Sequence[Any] | None = None,
) -> DiscriminantModel:
    """Fit to a `dataset` whose targets are class codes. `shrinkage` is in [0, 1] or "auto"."""
    within, whitener = compute_within_class_stats(dataset, n_classes, shrinkage, column_names)
    has_weight = within.weights > 0
    if has_weight.sum() < 2:
        raise ValueError("Only one class has positive sample_weight, but LDA needs at least 2.")
    if priors is None:
        priors = within.weights / within.weights.sum()
    elif priors[~has_weight].any():
        code = int((priors * ~has_weight).argmax())
        raise ValueError(f"priors[{code}] is positive, but that class's rows all have weight zero.")

    # Offsets from a class mean are exact on a constant column.
    reference_point = within.means[priors.argmax()]
    mean_offsets = (within.means - reference_point) * has_weight[:, None]
    center_offset = priors @ mean_offsets
    whitened = whitener((mean_offsets - center_offset) / whitener.scale)
    _, singular_values, axes = np.linalg.svd(
        np.sqrt(priors)[:, None] * whitened, full_matrices=False
    )
    n_axes = min(n_classes - 1, dataset.n_columns)
    singular_values = np.where(singular_values > 1e-12 * singular_values[0], singular_values, 0)[
        :n_axes
    ]
    scalings = whitener(axes[:n_axes]) / whitener.scale * (singular_values > 0)[:, None]
    with np.errstate(divide="ignore"):
        intercepts = np.log(priors) - np.vecdot(whitened, whitened) / 2
    return DiscriminantModel(
        within,
        priors,
        reference_point + center_offset,
        scalings.T * get_largest_entry_signs(scalings),
        singular_values**2 / (singular_values @ singular_values or 1.0),
        (whitener(whitened) / whitener.scale).T,
        intercepts,
        whitener.is_ill_conditioned,
    )
