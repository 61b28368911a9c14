"""The entry points shared by the command line and the Python API."""

import html
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from covey.analysis.column_selection import ColumnSettings
from covey.analysis.declared_columns import apply_declarations
from covey.analysis.explore.pipeline import ExploreResult, explore_table
from covey.analysis.explore.settings import ExploreSettings
from covey.analysis.inputs import TableInput
from covey.analysis.methods.base import ClusterCountOptions
from covey.analysis.model.model import Model, ScoringResult
from covey.analysis.model.serialization import load_model, serialize_model, to_json
from covey.analysis.pca.matrix import MatrixReductionResult
from covey.analysis.pca.pipeline import ReductionResult
from covey.analysis.preprocess import resolve_scaling
from covey.analysis.recoding import split_missing_option
from covey.analysis.streaming_inputs import (
    Batches,
    Scheduler,
    StreamedInput,
    open_table,
    restore_input_columns,
)
from covey.analysis.summary.summary import (
    ClusteringSummary,
    ReductionSummary,
    Summary,
    summarize_clustering,
)
from covey.analysis.tree import TreeResult
from covey.output.directory import FileContent, write_output_directory
from covey.output.tables import check_format, create_parquet_directory_writer, create_table_writer
from covey.report.pages import render_exploration_page, render_reduction_page, render_tree_page
from covey.runtime.arrays import IntArray
from covey.table.reading import ReadResult
from covey.table.schema import Kinds

_EXTRA_FILE_NAMES = {
    "explore": ("report.html", "profile.csv", "model.json"),
    "pca": ("report.html", "loadings.csv"),
    "tree": ("report.html", "tree.nwk", "linkage.csv"),
    "apply": (),
}


class Analysis:
    """What `explore` returns. In Jupyter it displays as its report.

    Attributes
    ----------
    k : int
        The number of clusters in `labels`. See `natural_clusters` before relying on them.
    labels : ndarray of shape (n_rows,)
        Clusters are numbered from 0 by descending size. An unassigned row has -1.
    natural_clusters : bool
        False if the data has no separated clusters, so that `labels` is only a useful partition.
    rows : polars.DataFrame
        Every input row with `cluster`, `confidence`, `pc1`, `pc2` and `cluster_name`. Of a streamed
        table, an iterable of such frames.
    model : Model
        Assigns new rows to the clusters, with `apply`.
    summary : ClusteringSummary
        The contents of summary.json.
    profile, choice, stability, comparison
        The results of `covey.profile`, `choose_k`, `stability` and, if requested, `compare`.
    """

    def __init__(self, result: ExploreResult, rows: pl.DataFrame | Batches) -> None:
        self._result, clustering = result, result.clustering
        self.k, self._rows = clustering.k, rows
        self.choice, self.stability = clustering.choice, clustering.stability
        self.natural_clusters: bool = clustering.has_natural_clusters
        self.model: Model = result.model
        self.profile, self.comparison = result.profile, result.comparison

    @cached_property
    def rows(self) -> pl.DataFrame | Batches:
        return restore_input_columns(self._rows, self._result.preprocessed.source)

    @cached_property
    def labels(self) -> IntArray:
        return self._rows["cluster"].to_numpy(writable=True)

    @cached_property
    def summary(self) -> ClusteringSummary:
        result = self._result
        return summarize_clustering(
            result.preprocessed.source,
            result.preprocessed,
            result.clustering,
            result.profile,
        )

    def to_html(self) -> str:
        """Return the report, which needs no other file and no network."""
        return render_exploration_page(self._result, self.summary)

    def save(self, folder: str | os.PathLike[str], *, format: str | None = None) -> list[Path]:
        """Write the report, rows, profile, summary and model, and return their paths.

        `folder` is the output directory. `format` is that of the rows: "csv" (the default), "xlsx"
        or "parquet". Streamed rows become a directory of Parquet files. No file is replaced unless
        covey wrote it, and none is written unless all can be.
        """
        preprocessed, profile_table = self._result.preprocessed, self.profile.columns
        if (
            preprocessed.sampling_note is not None
            and preprocessed.table.n_rows < self.summary.n_rows
        ):
            profile_table = profile_table.with_columns(sampled_rows=preprocessed.table.n_rows)
        format, rows = _build_rows_file(self._rows, format, source := preprocessed.source)
        extra_files = (
            self.to_html(),
            create_table_writer(profile_table, "csv", source, ()),
            serialize_model(self.model),
        )
        return _write_outputs("explore", folder, format, source, rows, self.summary, *extra_files)

    def __repr__(self) -> str:
        summary = self.summary
        clusters = [
            f"  {cluster.cluster}: {cluster.name} ({cluster.share:.0%})"
            for cluster in summary.clusters
        ]
        return "\n".join([f"{summary.headline}.", *summary.findings, *clusters])

    def _repr_html_(self) -> str:
        # An iframe isolates the report's styles and scripts from the notebook's.
        return (
            f'<iframe title="covey report" sandbox="allow-scripts allow-downloads" '
            f'style="width:100%;height:800px;border:0" srcdoc="{html.escape(self.to_html())}">'
            "</iframe>"
        )


def explore(
    table: TableInput,
    k: int | None = None,
    method: str = "auto",
    *,
    metric: str | None = None,
    scaling: str | None = None,
    use: Iterable[str | int] | None = None,
    ignore: Iterable[str | int] | None = None,
    profile: Iterable[str | int] | None = None,
    id_column: str | int | None = None,
    label: str | int | None = None,
    weight: str | int | None = None,
    kinds: Kinds = None,
    scales: str | os.PathLike[str] | None = None,
    transpose: bool = False,
    max_k: int | None = None,
    min_cluster_size: float = 1,
    compare: bool = False,
    seed: int = 0,
    memory: float | str | None = None,
    scheduler: Scheduler = None,
    progress: Callable[[str], None] = lambda stage: None,
    **reading: Any,
) -> Analysis:
    """Cluster a table, then evaluate and profile the clusters.

    Parameters
    ----------
    table : path, dataframe or array
        May contain numbers, categories, ids, dates and missing values, without preprocessing.
    k : int, optional
        The number of clusters. By default it is chosen.
    method : str
        "kmeans", "kmedoids",
        "latent-classes", a linkage such as "ward", or "diana", "sse" or "gini". "auto"
        selects among k-means, latent classes, a Gaussian mixture and density clusters.
    metric : str, optional
        "cosine" for k-means, or any metric of `covey.distances` for a tree.
    scaling : {"balanced", "standard", "famd", "none"}, optional
        As for `TableEncoder`. By default "balanced", or "none" for a metric that centering would
        invalidate, such as "jaccard" or "braycurtis", and for columns that act as coordinates.
    use, ignore : list, optional
        The only columns to cluster, or columns to exclude: names, or zero-based indices. The values
        of an excluded column appear only in `rows`.
    profile : list, optional
        Columns to describe for each cluster, without clustering them.
    id_column : str or int, optional
        The column that names the rows. By default, an id column that is not left out and holds no
        email addresses or phone numbers, or else each row's position.
    label : str or int, optional
        A column of known classes. It is described and compared, and never clustered.
    weight : str or int, optional
        A column of row weights. They are rescaled to a mean of 1. The model stores its name.
    kinds : dict, optional
        The kind of each column whose dtype does not determine it.
    scales : path, optional
        A TOML file of answer scales, in addition to the bundled English ones.
    transpose : bool
        Swap rows and columns first, for a table that has one column per sample.
    max_k : int, optional
        The maximum k to try. By default 10, extended up to 160 if there is evidence of more.
    min_cluster_size : float
        For trees: the rows of smaller branches are noise.
    compare : bool
        Add the comparison of methods that `covey.compare` makes.
    seed : int
    memory : bytes, or a size such as "4GB", optional
        A file that would need more than this is streamed. By default, the available memory.
    scheduler : address or distributed.Client, optional
        Stream the file on this Dask cluster. A Dask dataframe is streamed on the current client.
    progress : callable
        Called with a short description at the start of each stage.
    **reading
        For a file, the options of `covey.read_table`. For any table, `missing` may map columns to
        their missing values, which replace any inferred codes: `{"q1": [98, 99], "age": []}`.
    """
    reading, missing = split_missing_option(reading)
    source = open_table(table, reading | {"transpose": transpose}, memory, scheduler)
    progress("Preparing the columns")
    may_unscale, scaling = scaling is None, resolve_scaling(metric, scaling)
    column_settings = ColumnSettings(use, ignore, label, weight, kinds, scaling, profile, id_column)
    column_settings = replace(column_settings, missing=missing, scales=scales)
    count_options = ClusterCountOptions(k, None, max_k, min_cluster_size)
    settings = ExploreSettings(method, metric, count_options, compare, seed, progress, may_unscale)
    source, column_settings = apply_declarations(source, column_settings)
    return Analysis(*explore_table(source, column_settings, settings))


def load(path: str | os.PathLike[str]) -> Model:
    """Load the model.json at `path`, or in that directory. Its `apply` labels a new table."""
    return load_model(path)


def get_output_file_names(command: str, format: str) -> tuple[str, ...]:
    """Return the names of the files that `command` writes, with the rows in `format` first."""
    return f"rows.{format}", "summary.json", *_EXTRA_FILE_NAMES[command]


def resolve_rows_format(requested_format: str | None, source: ReadResult) -> str:
    """Return the output format of the rows. Raise ValueError if `source` does not support it."""
    if not isinstance(source, StreamedInput):
        check_format(requested_format or "csv", *source.table.shape)
        return requested_format or "csv"
    if requested_format not in (None, "parquet"):
        raise ValueError(
            f"{source.name} is streamed, so its rows are written as Parquet, not as "
            f"{requested_format}. Omit the format, or allow more `memory`."
        )
    return "parquet"


def _build_rows_file(
    rows: pl.DataFrame | Batches, requested_format: str | None, source: ReadResult
) -> tuple[str, FileContent]:
    """Return the format and the writer of `rows`: CSV by default, Parquet if streamed."""
    if isinstance(rows, Batches):
        return resolve_rows_format(requested_format, rows.source), create_parquet_directory_writer(
            rows.partitions
        )
    return requested_format or "csv", create_table_writer(rows, requested_format or "csv", source)


def save_reduction(
    reduction: ReductionResult | MatrixReductionResult,
    summary: ReductionSummary,
    output_directory: Path,
    format: str,
) -> list[Path]:
    """Write the rows, summary, report and loadings of a PCA, and return their paths."""
    source = reduction.source
    rows = create_table_writer(
        reduction.build_output_rows(), format, source, reduction.passthrough_columns
    )
    extra_files = (
        render_reduction_page(reduction, summary),
        create_table_writer(reduction.build_loadings_table(), "csv", source, ()),
    )
    return _write_outputs("pca", output_directory, format, source, rows, summary, *extra_files)


def save_tree(
    result: TreeResult, summary: ClusteringSummary, output_directory: Path, format: str
) -> list[Path]:
    """Write the rows, summary, report, Newick tree and linkage table; return their paths."""
    rows = create_table_writer(result.build_output_rows(), format, result.source)
    newick = result.tree.to_newick(result.leaf_names) + "\n"
    extra_files = (
        render_tree_page(result, summary),
        newick,
        create_table_writer(result.build_linkage_table()),
    )
    return _write_outputs(
        "tree", output_directory, format, result.source, rows, summary, *extra_files
    )


def save_scoring_result(
    result: ScoringResult, summary: Summary, output_directory: Path, requested_format: str | None
) -> list[Path]:
    """Write the labeled rows and the summary, and return their paths."""
    format, rows = _build_rows_file(result.parsed_rows, requested_format, result.source)
    return _write_outputs("apply", output_directory, format, result.source, rows, summary)


def _write_outputs(
    command: str,
    output_directory: str | os.PathLike[str],
    format: str,
    source: ReadResult,
    rows: FileContent,
    summary: Summary,
    *extra_files: FileContent,
) -> list[Path]:
    """Write the files of `command` to `output_directory`, and return their paths."""
    directory, names = Path(output_directory).expanduser(), get_output_file_names(command, format)
    files = dict(zip(names, (rows, to_json(summary), *extra_files), strict=True))
    write_output_directory(directory, files, [source.path] if source.path else [])
    return [directory / name for name in names]
