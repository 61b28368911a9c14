"""Cluster profiles: sizes, per-column statistics, typical rows and names."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from covey._text import format_count
from covey.dataset.dask_collections import check_not_lazy
from covey.evaluation.labels import compute_cluster_sizes, encode_cluster_labels
from covey.numerics.labels import NOISE
from covey.profiling.cluster_names import MAX_MISSING_FRACTION, generate_cluster_names
from covey.profiling.columns import StatisticsRecord, compute_column_description, merge_descriptions
from covey.profiling.segments import ClusterSegments
from covey.profiling.traits import choose_column_labels
from covey.runtime.arrays import IntArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.threads import parallel_reduce
from covey.table.array_validation import validate_weights
from covey.table.schema import Kinds, resolve_kinds
from covey.table.table import Table, to_table

_MAX_REPR_CLUSTERS = 20
_N_TYPICAL_ROWS = 3
_MIN_ROWS_FOR_THREADS = 20_000
_STATISTIC_NAMES = (
    "value",
    "overall",
    "sd",
    "median",
    "overall_median",
    "effect",
    "share_of_total",
    "robust_effect",
)


@dataclass(frozen=True, eq=False)
class Profile:
    """The result of `profile`.

    Attributes
    ----------
    clusters : polars.DataFrame
        One row per cluster: `cluster`, `name`, `size` (total weight), `share`, `n_rows` and
        `typical_rows` (row indices in the table, the most typical first).
    columns : polars.DataFrame
        One row per cluster and numeric column or level. `value` is the mean or, for a `level`, its
        frequency, and `overall` is the same statistic over all clusters. The other statistics are
        `sd`, `median`, `overall_median`, `effect`, `share_of_total` (additive columns only),
        `robust_effect` (only where outliers mask a strong effect) and the `missing` fraction.
        Dates are in days since 1970, and `date` is the median as a date. An ordinal column also
        has a row with a null level, for its 1-based ranks.
    skipped : dict
        Maps each column omitted from `columns` to the reason, such as "id" or "free text".
    n_unplaced : int
        The number of unassigned rows, which are excluded from all statistics.
    """

    clusters: pl.DataFrame
    columns: pl.DataFrame
    skipped: dict[str, str]
    n_unplaced: int

    @property
    def names(self) -> dict[Any, str]:
        return dict(self.clusters.select("cluster", "name").iter_rows())

    def distinguishing(self, n: int = 5) -> pl.DataFrame:
        """Return the rows of `columns` for each cluster's `n` columns of largest absolute effect.

        A column is excluded for a cluster in which more than half of its values are missing.
        """
        effect = pl.coalesce("robust_effect", "effect")
        # A binary column has two opposite effects: prefer the overrepresented level.
        effect_magnitude = effect.abs().round(9)
        return (
            self.columns.filter(effect != 0, pl.col("missing") <= MAX_MISSING_FRACTION)
            .sort(
                "cluster",
                effect_magnitude,
                effect,
                descending=[False, True, True],
                maintain_order=True,
            )
            .unique(["cluster", "column"], keep="first", maintain_order=True)
            .filter(pl.int_range(pl.len()).over("cluster") < n)
        )

    def __repr__(self) -> str:
        displayed = self.clusters.select("cluster", "share", "size", "name").head(
            _MAX_REPR_CLUSTERS
        )
        lines = [f"Profile of {format_count(len(self.clusters), 'cluster')}"]
        lines += [
            f"  {label}: {name} ({fraction:.0%}, size {size:,.0f})"
            for label, fraction, size, name in displayed.iter_rows()
        ]
        if len(displayed) < len(self.clusters):
            lines.append(f"  and {len(self.clusters) - len(displayed):,} more")
        if self.n_unplaced:
            lines.append(f"  {format_count(self.n_unplaced, 'row is', 'rows are')} in no cluster")
        return "\n".join(lines)


@limit_blas_threads()
def profile(
    table: Any,
    labels: Any,
    *,
    sample_weight: Any = None,
    used: Iterable[Any] | None = None,
    kinds: Kinds = None,
    totals: Iterable[Any] | None = None,
) -> Profile:
    """Describe each cluster in the table's original units.

    There are no p-values: clusters differ on the clustered columns by construction.

    Parameters
    ----------
    table : dataframe, dict or array
        Numeric, categorical and date columns, with missing values allowed. They need not be the
        columns that were clustered.
    labels : array of shape (n_rows,)
        Numbers or strings. A row whose label is -1 or missing is unassigned.
    sample_weight : array of shape (n_rows,), optional
        Frequency weights.
    used : list of column names, optional
        The columns that were clustered. Only these determine names and typical rows. By default,
        all except constants, ids, dates and free text.
    kinds : dict, optional
        The kind of each column whose dtype does not determine it.
    totals : list of column names, optional
        The additive columns, such as spending. By default they are inferred from each column's
        name and coefficient of variation.
    """
    check_not_lazy(table, "profile")
    table = to_table(table)
    codes, cluster_labels = encode_cluster_labels(labels, table.n_rows)
    segments = ClusterSegments.from_codes(
        codes, len(cluster_labels), validate_weights(sample_weight, table.n_rows)
    )
    if not len(segments.row_indices):
        raise ValueError("No row is in a cluster: every label is -1, or has a weight of zero.")

    declared_kinds = resolve_kinds(table, kinds)
    describe_column = partial(
        compute_column_description,
        table=table,
        segments=segments,
        declared_kinds=declared_kinds,
        labels=choose_column_labels(table.names, declared_kinds),
        used_columns=_resolve_column_names(table, used, "used"),
        additive_columns=_resolve_column_names(table, totals, "totals"),
    )
    if table.n_rows < _MIN_ROWS_FOR_THREADS:
        description = reduce(merge_descriptions, map(describe_column, table.names))
    else:
        description = parallel_reduce(describe_column, table.names, merge_descriptions)
    sizes, outlier_scores = (
        segments.sizes,
        np.broadcast_to(description.outlier_scores, len(segments.row_indices)),
    )
    clusters = pl.DataFrame(
        {
            "cluster": cluster_labels,
            "name": generate_cluster_names(description.traits, cluster_labels.tolist()),
            "size": sizes,
            "share": sizes / sizes.sum(),
            "n_rows": compute_cluster_sizes(codes, None).astype(np.int64),
            "typical_rows": _to_list_series(
                segments.find_lowest_rows(outlier_scores, _N_TYPICAL_ROWS)
            ),
        }
    )
    n_unplaced = int(np.count_nonzero(codes == NOISE))
    return Profile(
        clusters,
        _build_columns_frame(description.records, clusters),
        description.skipped,
        n_unplaced,
    )


def _resolve_column_names(
    table: Table, keys: Iterable[Any] | None, parameter_name: str
) -> set[str] | None:
    """Return the column names for `keys`, names or indices, or None if `keys` is None."""
    if keys is None:
        return None
    return {
        table.resolve_name(key, parameter_name)
        for key in ([keys] if isinstance(keys, str) else keys)
    }


def _to_list_series(padded_indices: IntArray) -> pl.Series:
    """Convert each row of the 2-D `padded_indices` to a list, dropping the -1 padding."""
    if padded_indices.min() >= 0:  # Polars converts Python lists far more slowly.
        return pl.Series(
            padded_indices, dtype=pl.Array(pl.Int64, padded_indices.shape[1])
        ).arr.to_list()
    return pl.Series(
        [indices[indices >= 0].tolist() for indices in padded_indices], dtype=pl.List(pl.Int64)
    )


def _build_columns_frame(records: list[StatisticsRecord], clusters: pl.DataFrame) -> pl.DataFrame:
    """Build `Profile.columns`, with one row per cluster and record."""
    n_clusters = len(clusters)
    statistics = np.full((len(_STATISTIC_NAMES) + 1, n_clusters, len(records)), np.nan)
    for record_index, record in enumerate(records):
        statistics[-1, :, record_index] = record.missing_fractions
        for name, values in record.statistics.items():
            statistics[_STATISTIC_NAMES.index(name), :, record_index] = values
    metadata = pl.DataFrame(
        [(record.column, record.level, str(record.kind), record.is_used) for record in records],
        {"column": pl.String, "level": pl.String, "kind": pl.String, "used": pl.Boolean},
        orient="row",
    )
    cluster_indices, record_indices = np.indices((n_clusters, len(records))).reshape(2, -1)
    statistic_columns = [
        pl.Series(name, values.ravel(), nan_to_null=True)
        for name, values in zip((*_STATISTIC_NAMES, "missing"), statistics, strict=True)
    ]
    frame = pl.DataFrame(
        [*clusters[cluster_indices, :2], *metadata[record_indices], *statistic_columns]
    )
    epoch_day = pl.when(pl.col("kind") == "date").then(pl.col("median").floor()).cast(pl.Int32)
    frame = frame.with_columns(date=epoch_day.cast(pl.Date))
    return frame.select(pl.exclude("robust_effect"), "robust_effect")
