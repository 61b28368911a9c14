"""A test for borders that cut across a continuous ring or band.

The valley test projects two clusters on a line, where a curved band has a spurious valley, and it
skips neighbors that are not adjacent in the spanning tree of the means. This test counts the points
near each border instead. Its thresholds are in `THRESHOLDS`.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from covey.k_selection.thresholds import THRESHOLDS
from covey.k_selection.valley.embedding import DensitySample
from covey.k_selection.valley.statistic import MAX_VALLEY_DENSITY_RATIO
from covey.runtime.arrays import Array, FloatArray, IntArray

_NEIGHBOR_COUNT = 10
_MAX_POINT_COUNT = 3000
_MAX_PROBE_COUNT = 40
_MIN_SEGMENT_SIZE = 15
_BALL_FRACTION = 1 / 3  # of the smaller segment's points, in the ball in which points are counted


def find_neighbors(points: FloatArray) -> IntArray:
    """Return (n_points, at most _NEIGHBOR_COUNT): the indices of each point's nearest others."""
    ranks = range(2, min(_NEIGHBOR_COUNT + 1, len(points)) + 1)
    return np.asarray(KDTree(points).query(points, list(ranks))[1])


def select_probes(values: Array) -> Array:
    """Return at most _MAX_PROBE_COUNT evenly spaced rows of `values`, to estimate a median from."""
    return values[:: 1 + len(values) // _MAX_PROBE_COUNT]


def compute_count_z(count: float, lower_count: float) -> float:
    """Return the standard errors by which one Poisson count exceeds another."""
    return float(np.sqrt(2 * count) - np.sqrt(2 * lower_count))


class BandTest:
    """Tests partitions of one sample. A segment is a connected component of a cluster."""

    def __init__(self, sample: DensitySample) -> None:
        self._stride = 1 + len(sample.points) // _MAX_POINT_COUNT
        self._points = sample.points[:: self._stride]
        weights = np.ones(len(sample.points)) if sample.weights is None else sample.weights
        self._weights = weights[:: self._stride] / weights[:: self._stride].mean()

    @cached_property
    def _edges(self) -> IntArray:
        """(2, n_edges): each point, and one of its nearest neighbors."""
        neighbors = find_neighbors(self._points)
        return np.stack([np.arange(len(neighbors)).repeat(neighbors.shape[1]), neighbors.ravel()])

    def score_band_cut(
        self, codes: IntArray, min_fraction: float, *, allows_any_shape: bool = False
    ) -> float | None:
        """Return the median z of the continuous borders, if their segments have `min_fraction`.

        `codes` labels each point of the sample. With `allows_any_shape`, every border counts, not
        only those at the ends of elongated segments. Overlapping round clusters may then fail too.
        """
        codes = codes[:: self._stride]
        if len(codes) < 2 * _MIN_SEGMENT_SIZE or not self._is_low_dimensional(codes):
            return None
        is_internal = codes[self._edges[0]] == codes[self._edges[1]]
        graph = sparse.coo_array(
            (np.ones(is_internal.sum()), tuple(self._edges[:, is_internal])), (len(codes),) * 2
        )
        segment_count, segments = connected_components(graph, directed=False)
        border_edges = self._edges[:, ~is_internal]
        is_tested = (
            np.bincount(segments)[segments] >= _MIN_SEGMENT_SIZE
            if allows_any_shape
            else self._find_end_points(segments)
        )
        border_edges = border_edges[:, is_tested[border_edges].all(axis=0)]
        pairs = np.sort(segments[border_edges], axis=0).astype(np.int64)
        pair_ids = pairs[0] * segment_count + pairs[1]
        is_cut, z_scores = np.zeros(segment_count, bool), []
        for pair_id in np.unique(pair_ids):
            pair = list(divmod(pair_id, segment_count))
            midpoints = self._points[border_edges[:, pair_ids == pair_id]].mean(axis=0)
            z = self._score_border(midpoints, *(np.flatnonzero(segments == id_) for id_ in pair))
            if z < THRESHOLDS.max_band_border_z:
                is_cut[pair] = True
                if self._surrounds_hole(midpoints, border_edges[:, pair_ids == pair_id]):
                    min_fraction = 0  # The two segments are halves of one ring.
                z_scores.append(z)
        cut_fraction = np.average(is_cut[segments], weights=self._weights)
        return float(np.median(z_scores)) if cut_fraction >= min_fraction else None

    def _surrounds_hole(self, midpoints: FloatArray, edges: IntArray) -> bool:
        """Return whether the `midpoints` of a border's `edges` lie around an empty region."""
        hole_radius = cdist(midpoints.mean(axis=0)[None], self._points).min()
        lengths = np.linalg.norm(self._points[edges[0]] - self._points[edges[1]], axis=1)
        return bool(hole_radius > THRESHOLDS.min_hole_radius * np.median(lengths))

    def _is_low_dimensional(self, codes: IntArray) -> bool:
        """Return whether the within-cluster variance lies in few enough dimensions for bands."""
        if self._points.shape[1] == 1:  # The valley test's projection is then exact.
            return False
        residuals = self._points.copy()
        for cluster in np.unique(codes):
            residuals[codes == cluster] -= residuals[codes == cluster].mean(axis=0)
        scatter = residuals.T @ residuals
        return bool(scatter.trace() ** 2 < THRESHOLDS.max_band_dimension * np.sum(scatter**2))

    def _find_end_points(self, segments: IntArray) -> Array:
        """Return a mask of the points that lie toward an end of an elongated segment."""
        is_end = np.zeros(len(segments), bool)
        for segment in np.flatnonzero(np.bincount(segments) >= _MIN_SEGMENT_SIZE):
            members = np.flatnonzero(segments == segment)
            residuals = self._points[members] - self._points[members].mean(axis=0)
            variances, axes = np.linalg.eigh(residuals.T @ residuals / len(members))
            if variances[-1] > THRESHOLDS.min_band_elongation * variances.sum():
                is_end[members] = (residuals @ axes[:, -1]) ** 2 > variances[-1]
        return is_end

    def _score_border(self, midpoints: FloatArray, first: IntArray, second: IntArray) -> float:
        """Return the z by which the count at `midpoints` is below that of the sparser segment."""
        members = np.concatenate([first, second])
        points, weights = self._points[members], self._weights[members]
        distances = [cdist(self._points[select_probes(side)], points) for side in (first, second)]
        rank = int(_BALL_FRACTION * min(len(first), len(second)))
        radius = max(np.median(np.partition(side, rank)[:, rank]) for side in distances)
        distances.append(cdist(select_probes(midpoints), points))
        *counts, border_count = (np.median((side <= radius) @ weights) for side in distances)
        return compute_count_z(MAX_VALLEY_DENSITY_RATIO * min(counts), border_count)
