"""The four commands. Each passes its options to `jobs`, which is slow to import."""

import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from covey import __version__
from covey.cli import options as o
from covey.cli.terminal import report_errors, show_progress
lazy from covey.cli import jobs
lazy from covey.cli.command_options import (
    ApplyOptions,
    ColumnOptions,
    CommandOptions,
    ExploreOptions,
    OutputOptions,
    PCAOptions,
    ReadingOptions,
    TreeOptions,
)

app = typer.Typer(
    help="Find the structure in a table: groups, trees and components, with a report.",
    epilog="Try: covey explore --example wine",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _format_examples(*lines: str) -> str:
    return "\n\n".join(("Examples:", *lines))


def _show_version(is_requested: bool) -> None:
    """Print the version and exit, if `is_requested`."""
    if is_requested:
        print(f"covey {__version__}")
        raise typer.Exit


def _import_jobs() -> None:
    """Import `jobs` with garbage collection disabled, as it would be a quarter of a short run."""
    if "covey.cli.jobs" not in sys.modules:
        gc.disable()
        try:
            import_module("covey.cli.jobs")
        finally:
            gc.freeze()
            gc.enable()


def _run_command(options: CommandOptions) -> None:
    """Run the command with a progress bar and print its result. A user error prints and exits."""
    with report_errors():
        with show_progress() as progress:
            _import_jobs()
            summary, paths = jobs.run_command(options, progress)
        jobs.print_result(summary, paths, as_json=options.output.as_json)


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command(
    epilog=_format_examples(
        "covey explore customers.xlsx",
        "covey explore survey.csv -k 4 --weight wt --kind 3-22=nominal",
        "covey explore --example iris --compare",
    )
)
def explore(
    file: o.File = None,
    example: o.ExampleName = None,
    k: o.K = None,
    max_k: o.MaxK = None,
    method: o.Method = "auto",
    metric: o.Metric = None,
    min_cluster_size: o.MinClusterSize = 1,
    compare: o.Compare = False,
    seed: o.Seed = 0,
    use: o.Use = None,
    ignore: o.Ignore = None,
    profile: o.Profile = None,
    id_column: o.IdColumn = None,
    label: o.Label = None,
    weight: o.Weight = None,
    kind: o.Kind = None,
    scales: o.Scales = None,
    scaling: o.ScalingName = None,
    out: o.OutputDirectory = None,
    format: o.RowFormat = None,
    as_json: o.Json = False,
    memory: o.Memory = None,
    scheduler: o.Scheduler = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    names: o.Names = None,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
    encoding: o.Encoding = None,
    date_format: o.DateFormat = None,
    text: o.Text = None,
    transpose: o.Transpose = None,
) -> None:
    """Find the groups in a table, and write a report, labelled rows and a model."""
    options = ExploreOptions(
        file=file,
        example=example,
        k=k,
        max_k=max_k,
        method=method,
        metric=metric,
        min_cluster_size=min_cluster_size,
        compare=compare,
        seed=seed,
        memory=memory,
        scheduler=scheduler,
        columns=ColumnOptions(
            use=use,
            ignore=ignore,
            profile=profile,
            id_column=id_column,
            label=label,
            weight=weight,
            kind=kind,
            scales=scales,
            scaling=scaling,
        ),
        output=OutputOptions(directory=out, format=format, as_json=as_json),
        reading=ReadingOptions(
            separator=separator,
            decimal=decimal,
            header=header,
            names=names,
            sheet=sheet,
            missing=missing,
            encoding=encoding,
            date_format=date_format,
            text=text,
            transpose=transpose,
        ),
    )
    _run_command(options)


@app.command(
    epilog=_format_examples(
        "covey pca spectra.csv --components 95%", "covey pca --example wine --components 2"
    )
)
def pca(
    file: o.File = None,
    example: o.ExampleName = None,
    components: o.Components = None,
    seed: o.Seed = 0,
    use: o.Use = None,
    ignore: o.Ignore = None,
    id_column: o.IdColumn = None,
    label: o.Label = None,
    weight: o.Weight = None,
    kind: o.Kind = None,
    scales: o.Scales = None,
    scaling: o.PCAScalingName = None,
    out: o.OutputDirectory = None,
    format: o.RowFormat = None,
    as_json: o.Json = False,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    names: o.Names = None,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
    encoding: o.Encoding = None,
    date_format: o.DateFormat = None,
    text: o.Text = None,
    transpose: o.Transpose = None,
) -> None:
    """Reduce a table to its principal components. With --label, add LDA and a classifier."""
    options = PCAOptions(
        file=file,
        example=example,
        components=components,
        seed=seed,
        columns=ColumnOptions(
            use=use,
            ignore=ignore,
            id_column=id_column,
            label=label,
            weight=weight,
            kind=kind,
            scales=scales,
            scaling=scaling,
        ),
        output=OutputOptions(directory=out, format=format, as_json=as_json),
        reading=ReadingOptions(
            separator=separator,
            decimal=decimal,
            header=header,
            names=names,
            sheet=sheet,
            missing=missing,
            encoding=encoding,
            date_format=date_format,
            text=text,
            transpose=transpose,
        ),
    )
    _run_command(options)


@app.command(
    epilog=_format_examples(
        "covey tree genes.tsv --method average --metric correlation",
        "covey tree cities.csv --distances -k 3",
    )
)
def tree(
    file: o.File = None,
    example: o.ExampleName = None,
    distances: o.Distances = False,
    k: o.K = None,
    height: o.Height = None,
    max_k: o.MaxK = None,
    method: o.TreeMethod = "auto",
    metric: o.Metric = None,
    min_cluster_size: o.MinClusterSize = 1,
    seed: o.Seed = 0,
    use: o.Use = None,
    ignore: o.Ignore = None,
    profile: o.Profile = None,
    id_column: o.IdColumn = None,
    label: o.Label = None,
    weight: o.Weight = None,
    kind: o.Kind = None,
    scales: o.Scales = None,
    scaling: o.ScalingName = None,
    out: o.OutputDirectory = None,
    format: o.RowFormat = None,
    as_json: o.Json = False,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    names: o.Names = None,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
    encoding: o.Encoding = None,
    date_format: o.DateFormat = None,
    text: o.Text = None,
    transpose: o.Transpose = None,
) -> None:
    """Build a tree of the rows, and write it as Newick, with a dendrogram and a heatmap."""
    options = TreeOptions(
        file=file,
        example=example,
        distances=distances,
        k=k,
        height=height,
        max_k=max_k,
        method=method,
        metric=metric,
        min_cluster_size=min_cluster_size,
        seed=seed,
        columns=ColumnOptions(
            use=use,
            ignore=ignore,
            profile=profile,
            id_column=id_column,
            label=label,
            weight=weight,
            kind=kind,
            scales=scales,
            scaling=scaling,
        ),
        output=OutputOptions(directory=out, format=format, as_json=as_json),
        reading=ReadingOptions(
            separator=separator,
            decimal=decimal,
            header=header,
            names=names,
            sheet=sheet,
            missing=missing,
            encoding=encoding,
            date_format=date_format,
            text=text,
            transpose=transpose,
        ),
    )
    _run_command(options)


@app.command(epilog=_format_examples("covey apply covey-customers/model.json february.csv"))
def apply(
    model: o.ModelFile,
    file: o.ScoringFile,
    weight: o.ScoringWeight = None,
    no_weight: o.NoWeight = False,
    out: o.OutputDirectory = None,
    format: o.RowFormat = None,
    as_json: o.Json = False,
    memory: o.Memory = None,
    scheduler: o.Scheduler = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header: o.Header = None,
    names: o.Names = None,
    sheet: o.Sheet = None,
    missing: o.Missing = None,
    encoding: o.Encoding = None,
    date_format: o.DateFormat = None,
    text: o.Text = None,
    transpose: o.Transpose = None,
) -> None:
    """Place the rows of a new file in a saved model's groups, and report any drift."""
    options = ApplyOptions(
        model=model,
        file=file,
        weight=weight,
        no_weight=no_weight,
        memory=memory,
        scheduler=scheduler,
        output=OutputOptions(directory=out, format=format, as_json=as_json),
        reading=ReadingOptions(
            separator=separator,
            decimal=decimal,
            header=header,
            names=names,
            sheet=sheet,
            missing=missing,
            encoding=encoding,
            date_format=date_format,
            text=text,
            transpose=transpose,
        ),
    )
    _run_command(options)


def main() -> None:
    app(prog_name="covey")
