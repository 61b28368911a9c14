"""Flat clusterings and full trees from SSE and Gini splits of a validated table."""

import numpy as np

from covey.dataset.array import ArrayDataset
from covey.distance.providers import NativeDistanceProvider
from covey.hierarchy.agglomerative.merges import build_linkage_matrix
from covey.hierarchy.divisive.bisecting import BisectingSplitter
from covey.hierarchy.divisive.gini import encode_indicators
from covey.hierarchy.tree.layout import rank_clusters_by_size
from covey.hierarchy.tree.tree import Tree
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.array_validation import raise_invalid_value_error


class BisectingModel:
    """The input of a bisection: Euclidean distances for SSE, or Gower's on categories for Gini."""

    def __init__(
        self, distances: NativeDistanceProvider, weights: FloatArray | None, seed: int
    ) -> None:
        """Store the input. Rows with no values get weight zero; raise if no weight remains."""
        self.distances, self.seed = distances, seed
        self.weights = None if weights is None else weights.copy()
        self.empty_rows = np.empty(0, np.intp)
        if distances.has_missing:
            self.empty_rows = np.flatnonzero(np.isnan(distances.values).all(axis=1))
        if len(self.empty_rows):
            self.weights = np.ones(distances.n_rows) if self.weights is None else self.weights
            self.weights[self.empty_rows] = 0
            if not self.weights.any():
                raise ValueError("X has only missing values, so there is nothing to cluster.")

    def compute_labels(self, n_clusters: int) -> IntArray:
        """Return `build_tree().cut(n_clusters)`, with fewer clusters if too few rows differ."""
        splitter, representatives = self._create_splitter()
        row_indices, starts = splitter.split_into_clusters(n_clusters)
        labels = np.empty(self.distances.n_rows, np.int64)
        labels[row_indices] = np.repeat(
            np.arange(len(starts)), np.diff(starts, append=len(row_indices))
        )
        if representatives is not None:
            labels = labels[representatives]
        return rank_clusters_by_size(labels, self.weights)[labels]

    def build_tree(self) -> Tree:
        """Bisect down to single rows, and return the full tree."""
        splitter, representatives = self._create_splitter()
        return Tree(build_linkage_matrix(splitter.compute_merges(), representatives), self.weights)

    def _create_splitter(self) -> tuple[BisectingSplitter, IntArray | None]:
        """Return a splitter of the rows of positive weight, and any representatives of the rest."""
        distances, weights = self.distances, self.weights
        row_indices, representatives = np.arange(distances.n_rows), None
        if weights is not None and not weights.all():
            representatives, row_indices, zero_weight_rows = (
                row_indices,
                np.flatnonzero(weights),
                np.flatnonzero(weights == 0),
            )
            nearest = distances.find_nearest_within(
                zero_weight_rows, distances.sort_by_missing_count(row_indices)
            )
            representatives[zero_weight_rows] = np.where(nearest < 0, row_indices[0], nearest)
        if distances.metric == "gower":
            values = encode_indicators(distances.values, distances.column_weights)
        else:
            values = distances.transformed_rows
        splitter = BisectingSplitter(values, weights, row_indices, self.seed)
        scale = distances.fitted_metric.template.factor
        if scale < 1:
            raise ValueError(
                f"X's values, near {scale:.0e}, are too small to square. Rescale them."
            )
        if not np.isfinite(splitter.total_sse):
            raise_invalid_value_error(ArrayDataset(distances.values))
        return splitter, representatives
