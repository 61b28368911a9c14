"""Numbering of a task's clusters by the weight of the rows that a predictor assigns to them."""

from collections.abc import Callable

from covey.analysis.model.predictors import Predictor
from covey.evaluation.labels import compute_cluster_sizes
from covey.numerics.cluster_order import sort_clusters_by_size
from covey.runtime.arrays import FloatArray, IntArray


def renumber_by_size[SomePredictor: Predictor](
    predictor: SomePredictor,
    labels: IntArray,
    weights: FloatArray | None,
    k: int,
    assign_rows: Callable[[SomePredictor], IntArray],
) -> tuple[SomePredictor, IntArray]:
    """Return `predictor` and its `labels`, with the clusters in descending order of weight.

    `assign_rows` labels the rows again, since a tie goes to the lower cluster number.
    """

    def reorder(
        current: tuple[SomePredictor, IntArray], order: IntArray
    ) -> tuple[SomePredictor, IntArray]:
        reordered = current[0].reorder(order)
        return reordered, assign_rows(reordered)

    return sort_clusters_by_size(
        (predictor, labels), lambda current: compute_cluster_sizes(current[1], weights, k), reorder
    )
