"""Per-cluster sizes and means."""

import operator
from dataclasses import dataclass
from typing import Self

import numpy as np

from covey.dataset.array import ArrayDataset, Block
from covey.evaluation.cluster_means import sum_by_cluster
from covey.evaluation.labels import compute_cluster_sizes
from covey.runtime.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class ClusterSizes:
    """The sizes of the clusters in some rows. Those of a table's partitions add up."""

    n_rows: int  # including unassigned rows
    counts: FloatArray  # rows per cluster
    sizes: FloatArray  # total weight per cluster

    @classmethod
    def from_labels(cls, labels: IntArray, weights: FloatArray | None, k: int) -> Self:
        """Count the rows and sum the `weights` of each of `k` clusters, excluding noise."""
        counts = compute_cluster_sizes(labels, None, k)
        sizes = counts if weights is None else compute_cluster_sizes(labels, weights, k)
        return cls(len(labels), counts, sizes)

    def __add__(self, other: Self) -> ClusterSizes:
        return ClusterSizes(
            self.n_rows + other.n_rows, self.counts + other.counts, self.sizes + other.sizes
        )


def compute_target_means(dataset: ArrayDataset, k: int, overall_mean: FloatArray) -> FloatArray:
    """Return the (k, n_features) weighted means of the observed values, by target.

    `overall_mean` is used where a cluster has no observed value in a column.
    """

    def sum_block(block: Block) -> FloatArray:
        assert block.targets is not None
        return np.stack(sum_by_cluster(block.values, block.targets, block.weights, k))

    sums, counts = dataset.reduce(sum_block, operator.add)
    return np.divide(sums, counts, out=np.tile(overall_mean, (k, 1)), where=counts > 0)
