"""An estimator's input in canonical order, so that the caller's order cannot change k."""

from collections.abc import Sequence
from copy import copy

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from covey.distance.metrics import get_column_names, validate_column_weights
from covey.distance.precomputed import check_not_distance_matrix
from covey.evaluation.adapters.candidates import ClusteringProblem
from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.estimators import get_column_params
from covey.evaluation.metric_space import EstimatorInput, GowerSpace, MetricSpace, NumericSpace
from covey.numerics.canonical_order import (
    CanonicalOrder,
    find_canonical_order,
    find_pairwise_order,
    reorder_matrix,
)
from covey.preprocessing.canonical import canonicalize_table
from covey.runtime.arrays import FloatArray
from covey.runtime.memory import require_memory
from covey.table.array_validation import validate_matrix
from covey.table.schema import resolve_kinds


def make_problem(
    estimator: BaseEstimator, X: EstimatorInput, sample_weight: ArrayLike | None
) -> ClusteringProblem:
    """Return the problem in the caller's order."""
    space = get_adapter(estimator).create_space(estimator, X, sample_weight)
    column_count = (
        space.n_columns if isinstance(space, NumericSpace) else 0
    )  # Only k-means reads it.
    order = CanonicalOrder(np.arange(space.n_rows), np.arange(column_count))
    return ClusteringProblem(estimator, X, space, order)


def canonicalize_problem(problem: ClusteringProblem) -> ClusteringProblem:
    """Return a copy of `problem` in canonical order. Raise MemoryError if the copy cannot fit."""
    estimator, space = copy(problem.estimator), problem.space
    names: Sequence[str | int] = ()
    adapter, params = get_adapter(estimator), get_column_params(estimator)
    X: EstimatorInput
    if isinstance(space, GowerSpace):
        schema = adapter.get_fit_schema(estimator, space)
        X, order = canonicalize_table(space.table, schema, space.weights)
        names = schema.names
        if "kinds" in params:
            kinds = resolve_kinds(space.table, estimator.kinds)
            estimator.kinds = {name: kinds[name] for name in names if name in kinds}
        if (keys := params.get("shared_columns")) is not None:
            keys = [keys] if isinstance(keys, str) else keys
            shared_names = {space.table.resolve_name(key, "shared_columns") for key in keys}
            estimator.shared_columns = [name for name in names if name in shared_names]
    elif space.metric == "precomputed":
        order = _order_precomputed_distances(space)
        X = space.take(order.rows)
    else:
        values = validate_matrix(problem.X, accept_sparse=True)
        if isinstance(values, np.ndarray):
            check_not_distance_matrix(values)  # Reordering would hide the symmetry.
            require_memory(values.nbytes, "Sorting X", "Pass a sample of its rows.")
        order = find_canonical_order(values, space.weights)
        if callable(space.metric):  # A function may read its columns by index.
            order = order._replace(columns=np.arange(values.shape[1]))
        X, names = (
            reorder_matrix(values, order),
            get_column_names(problem.X) or range(values.shape[1]),
        )
    if "column_weights" in params:
        estimator.column_weights = validate_column_weights(estimator.column_weights, names)[
            order.columns
        ]
    return ClusteringProblem(
        estimator, X, adapter.create_space(estimator, X, space.get_weights(order.rows)), order
    )


def _order_precomputed_distances(space: MetricSpace) -> CanonicalOrder:
    """Return the canonical order of a distance matrix, the same for its rows and columns."""
    distances = space.get_distances(np.arange(space.n_rows))

    def read_rows(row_slice: slice) -> FloatArray:
        out = np.empty((row_slice.stop - row_slice.start, space.n_rows))
        distances.fill_distances(row_slice.start, row_slice.stop, 0, space.n_rows, out)
        return out

    rows = find_pairwise_order(read_rows, space.n_rows, space.weights)
    return CanonicalOrder(rows, rows)
