"""Unweighted, complete and untied points that represent rows in density estimates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from covey.analysis.selection.thresholds import THRESHOLDS
from covey.dataset.array import ArrayDataset
from covey.evaluation.metric_space import NumericSpace
from covey.k_selection.valley.bands import find_neighbors
from covey.k_selection.valley.embedding import draw_density_sample
from covey.kmeans.predict import predict_labels
from covey.numerics.canonical_order import find_canonical_order
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray

_MAX_THINNING_QUANTILE = 0.9  # A few heavy rows must not thin out all the others.


@dataclass(frozen=True, eq=False)
class DensityPoints:
    coordinates: FloatArray  # (n_points, n_dimensions)
    point_rows: IntArray  # (n_points,) each point's row of `values`
    values: FloatArray  # (n_rows, n_columns)

    @cached_property
    def nearest_points(self) -> IntArray:
        """(n_rows,) each row's own point, or else the nearest; NOISE for an empty row."""
        nearest = np.full(len(self.values), NOISE)
        nearest[self.point_rows] = np.arange(len(self.point_rows))
        if len(other_rows := np.flatnonzero(nearest == NOISE)):
            centers = self.values[self.point_rows]
            centers = np.where(np.isnan(centers), np.nanmean(self.values, axis=0), centers)
            nearest[other_rows] = predict_labels(ArrayDataset(self.values[other_rows]), centers)
        return nearest

    @cached_property
    def _neighbors(self) -> IntArray:
        return find_neighbors(self.coordinates)

    def compute_conductance(self, labels: IntArray) -> float:
        """Return the mean, over clusters, of the fraction of nearest neighbors in other clusters.

        `labels` has one element per row of `values`.
        """
        codes = np.unique(labels[self.point_rows], return_inverse=True)[1]
        if not codes.any():
            return 0.0
        fractions = (codes[self._neighbors] != codes[:, None]).mean(axis=1)
        return float(np.mean(np.bincount(codes, fractions) / np.bincount(codes)))


def draw_points(values: FloatArray, weights: FloatArray | None, seed: int) -> DensityPoints:
    """Return the points of `values`, whatever the order of its rows and columns."""
    rng, (rows, columns) = np.random.default_rng(seed), find_canonical_order(values, weights)
    if weights is not None:
        # Rows are thinned, since a heavy row is one observation and no evidence of a peak.
        typical_weight = min(
            np.quantile(weights, 0.5, weights=weights, method="inverted_cdf"),
            np.quantile(weights[weights > 0], _MAX_THINNING_QUANTILE),
        )
        rows = rows[rng.random(len(rows)) * typical_weight < weights[rows]]
    is_complete = ~np.isnan(values[rows]).any(axis=1)
    if is_complete.mean() >= THRESHOLDS.min_complete_fraction:  # Imputed rows would bridge gaps.
        rows = rows[is_complete]
    space = NumericSpace(np.ascontiguousarray(values[:, columns]), "euclidean", None)
    sample, indices = draw_density_sample(space, rows, np.zeros(len(rows), np.intp), None, rng)
    return DensityPoints(sample.points, rows[indices], values)
