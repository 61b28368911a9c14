"""All rows of a streamed table, as a method refits them."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from covey.analysis.model.predictors import Predictor, impute_for_metric
from covey.dataset.array import Block, Dataset
from covey.evaluation.labels import compute_cluster_sizes
from covey.numerics.cluster_order import sort_clusters_by_size
from covey.preprocessing.encoding import Encoding
from covey.runtime.arrays import FloatArray
from covey.table.partitioned import PartitionedTable
from covey.table.table import Table

# Each iteration is a pass over the table, and the sample's fit is already close to convergence.
MAX_REFIT_ITERATIONS = 20


@dataclass(frozen=True, eq=False)
class FullTable:
    table: PartitionedTable
    encoding: Encoding
    overall_mean: FloatArray  # (n_features,)
    sample_fraction: float  # of the total weight, in the sample on which k was selected

    def to_dataset(self, metric: str) -> Dataset:
        """Return the encoded rows, with missing values as 0 if `metric` is angular."""
        return self.encoding.to_dataset(self.table).map(partial(_impute_block_for_metric, metric))

    def renumber_by_size[SomePredictor: Predictor](
        self, predictor: SomePredictor, k: int, known_sizes: FloatArray | None = None
    ) -> SomePredictor:
        """Return `predictor` with its clusters in descending order of assigned weight.

        `known_sizes`, the sizes under `predictor`, saves a pass over the table.
        """

        def get_sizes(candidate: SomePredictor) -> FloatArray:
            if candidate is predictor and known_sizes is not None:
                return known_sizes
            return self.table.reduce(
                partial(_sum_assigned_weights, candidate, k, self.encoding), np.add
            )

        return sort_clusters_by_size(
            predictor, get_sizes, lambda candidate, order: candidate.reorder(order)
        )


def _sum_assigned_weights(
    predictor: Predictor, k: int, encoding: Encoding, table: Table
) -> FloatArray:
    """Return the total weight of the rows of `table` that `predictor` assigns to each cluster."""
    labels, _ = predictor.predict(table, encoding, encoding.transform(table).values)
    return compute_cluster_sizes(labels, table.weights, k)


def _impute_block_for_metric(metric: str, block: Block) -> Block:
    """Return `block` with missing values as 0 if `metric` is angular."""
    return block._replace(values=impute_for_metric(metric, block.values))
