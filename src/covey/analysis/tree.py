"""The pipeline of `covey tree`: one tree, from rows or from a distance matrix."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from covey._text import format_count
from covey.analysis.explore.clustering import (
    ClusteringResult,
    ProgressCallback,
    evaluate_clustering,
    select_clustering,
)
from covey.analysis.explore.pipeline import profile_clusters
from covey.analysis.inputs import append_result_columns
from covey.analysis.methods.base import ClusterCountOptions, ClusteringMethod, ClusteringTask
from covey.analysis.methods.registry import resolve_matrix_method, resolve_method
from covey.analysis.preprocess import PreprocessedTable
from covey.analysis.row_names import choose_matrix_names
from covey.distance.precomputed import check_not_distance_matrix
from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.silhouette_values import find_comparable_rows
from covey.hierarchy.tree.tree import Tree
from covey.profiling.profile import Profile
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.table.reading import ReadResult

_MAX_OPTIMAL_ORDERING_ROWS = 2000
_MAX_COPHENETIC_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class TreeResult:
    source: ReadResult
    preprocessed: PreprocessedTable | None  # None for precomputed distances
    distances: FloatArray | None  # (n_rows, n_rows) if precomputed
    clustering: ClusteringResult
    profile: Profile | None
    tree: Tree
    leaf_row_indices: IntArray  # the table's row for each leaf
    leaf_names: list[str]
    cophenetic_correlation: float | None

    def build_output_rows(self) -> pl.DataFrame:
        """Return the input with `cluster` and the one-based `leaf_position`, null if no leaf."""
        leaf_positions = np.full(len(self.clustering.labels), np.nan)
        leaf_positions[self.leaf_row_indices[self.tree.leaf_order()]] = np.arange(
            1, self.tree.n_rows + 1
        )
        result_columns = [
            pl.Series("cluster", self.clustering.labels, pl.Int32),
            pl.Series("leaf_position", leaf_positions, nan_to_null=True).cast(pl.Int64),
        ]
        return append_result_columns(self.source.table, pl.DataFrame(result_columns))

    def build_linkage_table(self) -> pl.DataFrame:
        """Return SciPy's linkage matrix as a dataframe."""
        first, second, height, count = self.tree.matrix.T
        child_columns = {"first": first.astype(int), "second": second.astype(int)}
        return pl.DataFrame(child_columns | {"height": height, "n_rows": count.astype(int)})


@limit_blas_threads()
def run_tree_pipeline(
    source: ReadResult,
    preprocessed: PreprocessedTable | None,
    method_name: str,
    metric: str | None,
    count_options: ClusterCountOptions,
    seed: int,
    progress: ProgressCallback,
    id_column: str | int | None = None,
) -> TreeResult:
    """Build the tree of `preprocessed` or, if that is None, of `source` as a distance matrix.

    `id_column` applies only to a distance matrix. Preprocessed rows already have their names.
    """
    matrix = None
    method: ClusteringMethod
    if preprocessed is None:
        method = matrix_method = resolve_matrix_method(method_name)
        matrix, names = read_distance_matrix(source)
        source, names = choose_matrix_names(source, names, id_column)
        task = ClusteringTask(
            matrix_method.create_estimator(count_options.min_cluster_size, seed),
            matrix,
            None,
            len(matrix),
        )
    else:
        source = preprocessed.source
        method = resolve_method(method_name, metric, preprocessed, needs_tree=True)
        task = method.create_task(preprocessed, count_options, seed)
    progress("Clustering")
    selected = select_clustering(method, task, count_options, seed)
    progress("Resampling")
    clustering = evaluate_clustering(selected, selected.assignment, seed)
    row_indices = task.take_task_rows(np.arange(task.n_rows))
    tree, correlation = selected.fit.tree, None
    assert tree is not None

    progress("Ordering the leaves")
    if tree.n_rows <= _MAX_COPHENETIC_ROWS:
        space = get_adapter(task.estimator).create_space(task.estimator, task.X, task.weights)
        distances = space.get_distances(np.arange(len(row_indices)))
        if len(find_comparable_rows(distances)) == tree.n_rows:  # Both need every pair's distance.
            correlation = tree.cophenetic_correlation(distances)
            if tree.n_rows <= _MAX_OPTIMAL_ORDERING_ROWS:
                tree = tree.optimally_ordered(distances)
    return TreeResult(
        source,
        preprocessed,
        matrix,
        clustering,
        None if preprocessed is None else profile_clusters(preprocessed, clustering.labels),
        tree,
        row_indices,
        names if preprocessed is None else preprocessed.get_row_names(row_indices),
        correlation,
    )


def check_source_is_not_distance_matrix(source: ReadResult) -> None:
    """Raise ValueError if `source` looks like a distance matrix. Scaling would hide that."""
    if source.table.width - source.table.height not in (0, 1):
        return
    try:
        matrix, _ = read_distance_matrix(source)
    except ValueError:
        return
    try:
        check_not_distance_matrix(matrix)
    except ValueError:
        raise ValueError(
            f"{source.name} is square, symmetric and zero on its diagonal, like a matrix of "
            "distances. If it is one, run: covey tree --distances. If it holds rows, name its "
            "columns with --use."
        ) from None


def read_distance_matrix(source: ReadResult) -> tuple[FloatArray, list[str]]:
    """Return a square matrix and its row names. One triangle and the diagonal may be missing."""
    columns, n_rows = source.table.get_columns(), source.table.height
    names = (
        source.table.columns if source.has_header else [str(index + 1) for index in range(n_rows)]
    )
    if len(columns) == n_rows + 1 or columns[0].dtype == pl.String:
        row_names, columns = [str(name) for name in columns[0]], columns[1:]
        column_names = [column.name for column in columns]
        if (
            set(column_names) <= set(row_names) and len(set(row_names)) == n_rows
        ):  # Columns may be in any order.
            by_name = dict(zip(column_names, columns, strict=True))
            columns = [
                by_name.get(name, pl.Series([None] * n_rows, dtype=pl.Float64))
                for name in row_names
            ]
        names = row_names
    if len(columns) != n_rows:
        raise ValueError(
            f"A matrix of distances is square, but {source.name} has "
            f"{format_count(n_rows, 'row')} and {format_count(len(columns), 'column')} of them. "
            "If its first line holds names, or does not, set `header`."
        )
    for column in columns:
        if not column.dtype.is_numeric() and column.null_count() < n_rows:
            raise ValueError(f"Column {column.name!r} must contain distances, but holds text.")
    matrix = np.column_stack([column.cast(pl.Float64).to_numpy() for column in columns])
    np.fill_diagonal(matrix, np.nan_to_num(matrix.diagonal()))
    return np.where(np.isnan(matrix), matrix.T, matrix), names
