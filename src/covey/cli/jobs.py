"""The implementation of each command, from its options to its output files."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from covey import api
from covey.analysis.column_selection import ColumnSettings
from covey.analysis.declared_columns import apply_declarations
from covey.analysis.explore.clustering import ProgressCallback
from covey.analysis.inputs import EXAMPLE_LABELS, TableInput, load_example, read_input
from covey.analysis.methods.base import ClusterCountOptions
from covey.analysis.model.model import open_scoring_input
from covey.analysis.model.serialization import to_json
from covey.analysis.pca.matrix import MatrixReductionResult
from covey.analysis.pca.matrix_summary import summarize_matrix_reduction
from covey.analysis.pca.pipeline import reduce_table
from covey.analysis.preprocess import preprocess_table
from covey.analysis.streaming_inputs import open_table
from covey.analysis.summary.summary import (
    Summary,
    summarize_clustering,
    summarize_reduction,
    summarize_scoring,
)
from covey.analysis.tree import check_source_is_not_distance_matrix, run_tree_pipeline
from covey.cli.arguments import (
    parse_column_settings,
    parse_component_count,
    parse_missing_values,
    parse_read_options,
    parse_scoring_weight,
)
from covey.cli.command_options import (
    ApplyOptions,
    CommandOptions,
    ExploreOptions,
    FitOptions,
    PCAOptions,
    TreeOptions,
)
from covey.cli.print_summary import print_summary
from covey.cli.terminal import print_message
from covey.output.directory import check_output_directory
from covey.runtime.compile_listener import notify_on_first_compile
from covey.table.reading import ReadResult

CommandResult = tuple[Summary, list[Path]]
InputReader = Callable[[TableInput, dict[str, Any]], ReadResult]

_COMPILATION_NOTICE = (
    "Compiling for this processor. Later runs will reuse it, and start much faster."
)


@dataclass(frozen=True)
class _OutputTarget:
    directory: Path
    format: str


def run_command(options: CommandOptions, progress: ProgressCallback) -> CommandResult:
    """Run the command of `options`. Return its summary and the paths that it wrote."""
    if (options.file is None) == (_get_example(options) is None):
        raise ValueError("Specify either a FILE, or --example iris or --example wine.")
    progress("Reading")
    with notify_on_first_compile(lambda: print_message(_COMPILATION_NOTICE)):
        match options:
            case ExploreOptions():
                return _run_explore(options, progress)
            case PCAOptions():
                return _run_pca(options, progress)
            case TreeOptions():
                return _run_tree(options, progress)
            case ApplyOptions():
                return _run_apply(options, progress)


def print_result(summary: Summary, paths: list[Path], *, as_json: bool) -> None:
    """Print `summary` to standard output, and notes, warnings and `paths` to standard error."""
    for note in summary.notes:
        print_message(f"Note: {note}")
    for warning in summary.warnings:
        print_message(f"Warning: {warning}")
    if as_json:
        sys.stdout.buffer.write(to_json(summary).encode())
    else:
        print_summary(summary)
    sys.stdout.flush()
    main_path, *other_paths = sorted(paths, key=lambda path: path.suffix != ".html")
    print_message(f"Wrote {main_path}, with {', '.join(path.name for path in other_paths)}.")


def _get_example(options: CommandOptions) -> str | None:
    return None if isinstance(options, ApplyOptions) else options.example


def _get_default_directory(options: CommandOptions) -> Path:
    """Return covey-STEM, from the input's name, with -COMMAND appended except for explore."""
    input_name = options.file or _get_example(options) or ""
    name = "stdin" if input_name == "-" else Path(input_name).name
    stem = re.sub(r"[^\w.]+", "-", Path(name.removesuffix(".gz")).stem).strip("-")
    suffix = "" if isinstance(options, ExploreOptions) else f"-{options.command}"
    return Path(f"covey-{stem}{suffix}")


def _resolve_output_target(options: CommandOptions, source: ReadResult) -> _OutputTarget:
    """Resolve, validate and return the output directory and format, before any computation."""
    output = options.output
    directory = (output.directory or _get_default_directory(options)).expanduser()
    format = api.resolve_rows_format(None if output.format is None else str(output.format), source)
    names = api.get_output_file_names(options.command, format)
    inputs = [source.path] if source.path else []
    check_output_directory(directory, names, inputs, is_default=output.directory is None)
    return _OutputTarget(directory, format)


def _read_fit_input(
    options: FitOptions, read: InputReader = read_input
) -> tuple[ReadResult, ColumnSettings, _OutputTarget]:
    """Read the file or example, and resolve the column settings and the output target.

    Raise if an unintended distance matrix is detected. An example's classes are the default label.
    """
    read_options = parse_read_options(options.reading)
    if options.example is None:
        source = read(options.file, read_options)
    elif read_options:
        raise ValueError(
            f"`{next(iter(read_options))}` is for a FILE, and has no use with --example."
        )
    else:
        source = load_example(str(options.example))
    output = _resolve_output_target(options, source)
    has_distances = isinstance(options, TreeOptions) and options.distances
    if not (isinstance(options, PCAOptions) or options.columns.use or has_distances):
        check_source_is_not_distance_matrix(source)
    column_settings = parse_column_settings(options, source.table.columns)
    missing, tokens = parse_missing_values(options.reading.missing, source.table.columns)
    column_settings = replace(column_settings, missing=missing, scales=options.columns.scales)
    if missing:  # The reader took them for tokens, which the model must not store.
        source = replace(source, options=replace(source.options, missing=tuple(tokens) or None))
    if options.example is not None and column_settings.label is None:
        label = EXAMPLE_LABELS[options.example]
        if label not in (
            *(column_settings.use or ()),
            *(column_settings.ignore or ()),
            *(column_settings.profile or ()),
        ):
            column_settings = replace(column_settings, label=label)
    if not (isinstance(options, ExploreOptions) or has_distances):  # api.explore does this itself.
        source, column_settings = apply_declarations(source, column_settings)
    return source, column_settings, output


def _run_explore(options: ExploreOptions, progress: ProgressCallback) -> CommandResult:
    """Read or stream the input, cluster it, and save the results. Return the summary and paths."""
    read = partial(open_table, memory=options.memory, scheduler=options.scheduler)
    source, column_settings, output = _read_fit_input(options, read)
    analysis = api.explore(
        source,
        options.k,
        options.method,
        metric=options.metric,
        scaling=options.columns.scaling and column_settings.scaling,
        use=column_settings.use,
        ignore=column_settings.ignore,
        profile=column_settings.profile,
        id_column=column_settings.id_column,
        label=column_settings.label,
        weight=column_settings.weight,
        kinds=column_settings.kinds,
        missing=column_settings.missing,
        scales=column_settings.scales,
        max_k=options.max_k,
        min_cluster_size=options.min_cluster_size,
        compare=options.compare,
        seed=options.seed,
        progress=progress,
    )
    progress("Writing")
    return analysis.summary, analysis.save(output.directory, format=output.format)


def _run_pca(options: PCAOptions, progress: ProgressCallback) -> CommandResult:
    """Read the input, run the PCA pipeline, and save the results. Return the summary and paths."""
    components = parse_component_count(options.components)
    source, column_settings, output = _read_fit_input(options)
    reduction = reduce_table(source, column_settings, components, options.seed, progress)
    summary = (
        summarize_matrix_reduction(reduction)
        if isinstance(reduction, MatrixReductionResult)
        else summarize_reduction(reduction)
    )
    progress("Writing")
    return summary, api.save_reduction(reduction, summary, output.directory, output.format)


def _reject_column_flags(options: TreeOptions) -> None:
    """Raise ValueError if an option that needs a table of rows is combined with --distances."""
    values_by_flag = {
        "--use": options.columns.use,
        "--ignore": options.columns.ignore,
        "--profile": options.columns.profile,
        "--label": options.columns.label,
        "--weight": options.columns.weight,
        "--kind": options.columns.kind,
        "--scaling": options.columns.scaling,
        "--metric": options.metric,
        "--transpose": options.reading.transpose,
    }
    for flag, value in values_by_flag.items():
        if value:
            raise ValueError(f"{flag} is for a table of rows, and has no use with --distances.")


def _run_tree(options: TreeOptions, progress: ProgressCallback) -> CommandResult:
    """Read rows or distances, build and cut a tree, and save it. Return the summary and paths."""
    if options.distances:
        _reject_column_flags(options)
    source, column_settings, output = _read_fit_input(options)
    preprocessed = None if options.distances else preprocess_table(source, column_settings)
    count_options = ClusterCountOptions(
        options.k, options.height, options.max_k, options.min_cluster_size
    )
    result = run_tree_pipeline(
        source,
        preprocessed,
        options.method,
        options.metric,
        count_options,
        options.seed,
        progress,
        column_settings.id_column,
    )
    summary = summarize_clustering(
        result.source,
        preprocessed,
        result.clustering,
        result.profile,
        result.leaf_names,
    )
    progress("Writing")
    return summary, api.save_tree(result, summary, output.directory, output.format)


def _run_apply(options: ApplyOptions, progress: ProgressCallback) -> CommandResult:
    """Assign a file's rows with a saved model, and save them. Return the summary and paths."""
    model = api.load(options.model)
    missing, tokens = parse_missing_values(options.reading.missing, model.layout.columns)
    read_options = parse_read_options(replace(options.reading, missing=tokens or None))
    source = open_scoring_input(
        model, options.file, read_options, memory=options.memory, scheduler=options.scheduler
    )
    output = _resolve_output_target(options, source)
    progress("Placing the rows")
    weight = parse_scoring_weight(options, source.table.columns)
    result = model.apply(source, weight=weight, missing=missing)
    summary = summarize_scoring(model, result)
    progress("Writing")
    return summary, api.save_scoring_result(result, summary, output.directory, output.format)
