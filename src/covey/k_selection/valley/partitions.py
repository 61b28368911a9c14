"""Valley scores between neighboring clusters, and greedy merging across the weakest valley."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from covey.evaluation.labels import argsort_by_cluster
from covey.k_selection.valley.statistic import SampleCluster, ValleyTest
from covey.numerics.labels import NOISE
from covey.runtime.arrays import FloatArray, IntArray

MIN_TESTABLE_SIZE = 5


class PartitionScores(NamedTuple):
    """Merged clusters, and the scores on the edges of the minimum spanning tree of their means."""

    merged_labels: IntArray  # merged cluster of each fitted cluster; NOISE if too small to test
    z: FloatArray  # (n_clusters - 1,)
    separations: FloatArray
    untested_fraction: float  # of the points, in no merged cluster

    @property
    def n_clusters(self) -> int:
        return len(self.z) + 1


def iter_merged_partitions(valley_test: ValleyTest, codes: IntArray) -> Iterator[PartitionScores]:
    """Yield the initial partition, then the result of each merge across the weakest valley.

    `codes` labels each point of the sample. Stops when fewer than two clusters remain.
    """
    clusters, merged_labels = _get_testable_clusters(valley_test, codes)
    untested_fraction = 1 - sum(len(cluster.point_indices) for cluster in clusters) / len(codes)
    while len(clusters) > 1:
        means = np.array([cluster.mean for cluster in clusters])
        edges = build_spanning_tree(means)
        z, separations = np.array(
            [valley_test.score_pair(clusters, means, *edge) for edge in edges]
        ).T
        yield PartitionScores(merged_labels, z, separations, untested_fraction)
        first, second = sorted(edges[int(np.lexsort((separations, z))[0])])
        clusters[first] = _merge_clusters(clusters[first], clusters.pop(second), valley_test)
        merged_labels = np.where(
            merged_labels == second, first, merged_labels - (merged_labels > second)
        )


def sample_valley_z_scores(valley_test: ValleyTest, codes: IntArray, max_edges: int) -> FloatArray:
    """Return the valley z-scores of up to `max_edges` evenly spaced spanning tree edges."""
    clusters, _ = _get_testable_clusters(valley_test, codes)
    if len(clusters) < 2:
        return np.empty(0)
    means = np.array([cluster.mean for cluster in clusters])
    edges = build_spanning_tree(means)
    edge_indices = np.linspace(0, len(edges) - 1, min(max_edges, len(edges))).astype(int)
    return np.array(
        [valley_test.score_pair(clusters, means, *edges[index]).z for index in edge_indices]
    )


def _get_testable_clusters(
    valley_test: ValleyTest, codes: IntArray
) -> tuple[list[SampleCluster], IntArray]:
    """Return the clusters large enough to test, and each cluster's index among them or NOISE."""
    counts = np.bincount(codes + 1, minlength=2)[1:]
    members = np.split(argsort_by_cluster(codes), np.cumsum(counts)[:-1])
    is_testable = counts >= MIN_TESTABLE_SIZE
    clusters = [
        valley_test.make_cluster(point_indices)
        for point_indices in members
        if len(point_indices) >= MIN_TESTABLE_SIZE
    ]
    return clusters, np.where(is_testable, np.cumsum(is_testable) - 1, NOISE)


def _merge_clusters(
    first: SampleCluster, second: SampleCluster, valley_test: ValleyTest
) -> SampleCluster:
    return valley_test.make_cluster(
        np.sort(np.concatenate((first.point_indices, second.point_indices)))
    )


def build_spanning_tree(means: FloatArray) -> tuple[tuple[int, int], ...]:
    """Return the edges of the Euclidean minimum spanning tree of the rows of `means`."""
    return _build_cached_spanning_tree(np.asarray(means, np.float64).tobytes(), len(means))


# Each shifted threshold visits the same partitions, and SciPy's validation dominates a small graph.
@lru_cache(maxsize=64)
def _build_cached_spanning_tree(buffer: bytes, count: int) -> tuple[tuple[int, int], ...]:
    """Return the minimum spanning tree's edges for `count` float64 points in `buffer`."""
    means = np.frombuffer(buffer).reshape(count, -1)
    # SciPy drops edges of length 0, and those below 1e-8 if the graph is a dense array.
    lengths = np.maximum(cdist(means, means, "sqeuclidean"), np.finfo(float).tiny)
    columns = np.tile(np.arange(count, dtype=np.int32), count)
    row_starts = np.arange(0, count**2 + 1, count, dtype=np.int32)
    graph = sparse.csr_array((lengths.ravel(), columns, row_starts), (count, count))
    tree = minimum_spanning_tree(graph, overwrite=True)
    rows = np.arange(count).repeat(np.diff(tree.indptr))
    return tuple(zip(rows.tolist(), tree.indices.tolist(), strict=True))
