"""Ward, centroid and median trees of incomplete rows, without a distance matrix."""

from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike

from covey._text import format_count
from covey.dataset.array import Dataset
from covey.distance.pairwise import create_distance_provider
from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.estimators import AgglomerativeClustering
from covey.neighbors.imputation import (
    NEIGHBOR_COUNT,
    count_max_donors,
    impute_from_neighbors,
)
from covey.runtime.arrays import FloatArray
from covey.table.array_validation import validate_weights


class ImputingAgglomerativeClustering(AgglomerativeClustering):
    """Imputes missing values before it builds a Euclidean tree.

    Distances over shared columns have no cluster centers, so these linkages would need the full
    matrix. Imputing inside `fit` keeps the imputed values out of the assessment of the clusters.
    """

    def fit(
        self, X: FloatArray | Dataset, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Impute the missing values of an array X from its nearest rows, then fit to the result."""
        # A Dataset is reduced to micro-clusters, whose centers have no missing values.
        if not isinstance(X, Dataset) and np.isnan(X).any():
            distances = cast(NativeDistanceProvider, create_distance_provider(X))
            X = impute_from_neighbors(distances, validate_weights(sample_weight, len(X)))
        return super().fit(X, y, sample_weight)


def describe_imputation(values: FloatArray, *, is_streamed: bool) -> str:
    """Return sentences to append to the method's decision: none if nothing is imputed."""
    missing_counts = np.isnan(values).sum(axis=1)
    missing_counts = missing_counts[missing_counts < values.shape[1]]  # Empty rows are left out.
    incomplete_row_count = int(np.count_nonzero(missing_counts))
    if not incomplete_row_count:
        return ""
    text = (
        f"missing values in {format_count(incomplete_row_count, 'row')} are imputed with the "
        f"weighted median of the {NEIGHBOR_COUNT} nearest rows"
    )
    max_donor_count = count_max_donors(len(missing_counts), incomplete_row_count)
    if max_donor_count < len(missing_counts):
        text += f" in a sample of up to {max_donor_count:,}"
    if is_streamed:
        return f" For the tree of the sample, {text}. Micro-clusters use the observed values only."
    return f" For the tree only, {text}. Average linkage would compare shared columns instead."
