"""Shared declarations of the commands' options. No slow imports, so that --help is fast."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
from typer.models import OptionInfo


class Example(StrEnum):
    iris = "iris"
    wine = "wine"


class Scaling(StrEnum):
    balanced = "balanced"
    standard = "standard"
    famd = "famd"
    none = "none"


class Format(StrEnum):
    csv = "csv"
    xlsx = "xlsx"
    parquet = "parquet"


def _make_option_factory(panel: str) -> Callable[..., OptionInfo]:
    """Return a constructor of Typer options that --help lists under `panel`."""
    return partial(Option, rich_help_panel=panel)


_method_option, _column_option, _output_option, _read_option = map(
    _make_option_factory, ("Method", "Columns", "Output", "Reading the file")
)
_streaming_option = _make_option_factory("Large files")

_FILE_HELP = (
    "CSV or other text, Excel, ODS, SPSS, Stata, SAS, JSON, ARFF, Parquet, Arrow or NPY; - for "
    "standard input."
)
_TREE_METHODS_HELP = (
    "ward, single, complete, average, weighted, centroid, median, diana, sse or gini."
)

File = Annotated[str | None, Argument(metavar="FILE", help=_FILE_HELP, show_default=False)]
ScoringFile = Annotated[str, Argument(metavar="FILE", help=_FILE_HELP)]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model.json, or its folder.")]
ExampleName = Annotated[
    Example | None, Option("--example", help="Use a bundled table, not a FILE.")
]

K = Annotated[
    int | None, _method_option("-k", min=1, help="The number of groups. By default it is chosen.")
]
MaxK = Annotated[
    int | None,
    _method_option(
        "--max-k", min=2, help="The most groups to try. By default 10, and more if need be."
    ),
]
Method = Annotated[
    str,
    _method_option(
        "--method",
        help="auto, kmeans, kmedoids, gaussian-mixture, hdbscan, latent-classes, "
        f"{_TREE_METHODS_HELP}",
    ),
]
TreeMethod = Annotated[str, _method_option("--method", help=f"auto, {_TREE_METHODS_HELP}")]
Metric = Annotated[
    str | None,
    _method_option(
        "--metric", help="euclidean, cosine, or for trees manhattan, correlation, gower, ..."
    ),
]
Height = Annotated[
    float | None, _method_option("--height", min=0, help="Cut the tree here, not at -k.")
]
MinClusterSize = Annotated[
    int, _method_option("--min-cluster-size", min=1, help="In a tree, smaller branches are noise.")
]
Distances = Annotated[
    bool, _method_option("--distances", help="FILE is a square matrix of distances.")
]
Compare = Annotated[
    bool, _method_option("--compare", help="Also compare seven methods on this table.")
]
Components = Annotated[
    str | None,
    _method_option(
        "--components",
        metavar="N|SHARE",
        help="How many to keep, or a share of the variance such as 0.9 or 90%. By default, those "
        "that stand out from noise.",
    ),
]
Seed = Annotated[int, _method_option("--seed", min=0, max=2**32 - 1, help="Seeds all sampling.")]

Use = Annotated[
    list[str] | None,
    _column_option(
        "--use", metavar="COLUMNS", help="Only these: names, or positions from 1 as in 2,4-7."
    ),
]
Ignore = Annotated[
    list[str] | None,
    _column_option(
        "--ignore", metavar="COLUMNS", help="Leave these out of all output but the rows."
    ),
]
Profile = Annotated[
    list[str] | None,
    _column_option("--profile", metavar="COLUMNS", help="Describe these without clustering them."),
]
IdColumn = Annotated[
    str | None, _column_option("--id", metavar="COLUMN", help="Name the rows by this column.")
]
Label = Annotated[
    str | None,
    _column_option("--label", metavar="COLUMN", help="Known classes, to hold out and compare."),
]
Weight = Annotated[
    str | None, _column_option("--weight", metavar="COLUMN", help="How much each row counts.")
]
ScoringWeight = Annotated[
    str | None,
    _column_option(
        "--weight", metavar="COLUMN", help="Weights the shares. By default, the model's own."
    ),
]
NoWeight = Annotated[bool, _column_option("--no-weight", help="Count each row once in the shares.")]
Kind = Annotated[
    list[str] | None,
    _column_option(
        "--kind",
        metavar="COLUMNS=KIND",
        help="numeric, ordinal, nominal, binary, asymmetric_binary, multi_select, or levels: "
        "'low<mid<high'.",
    ),
]
Scales = Annotated[
    Path | None,
    _column_option("--scales", metavar="FILE", help="A TOML file of further answer scales."),
]
ScalingName = Annotated[
    Scaling | None,
    _column_option(
        "--scaling", help="By default balanced, or none for jaccard, braycurtis and the like."
    ),
]
PCAScalingName = Annotated[
    Scaling | None,
    _column_option("--scaling", help="By default standard, or famd if there are categories."),
]

OutputDirectory = Annotated[
    Path | None,
    _output_option("--out", metavar="DIR", help="By default, covey-NAME in this folder."),
]
RowFormat = Annotated[
    Format | None,
    _output_option("--format", help="Of the rows. By default csv, or parquet if streamed."),
]
Json = Annotated[bool, _output_option("--json", help="Print summary.json in place of the summary.")]

Memory = Annotated[
    str | None,
    _streaming_option(
        "--memory",
        metavar="SIZE",
        help="Stream a file that would need more than this, such as 4GB. By default, what is free.",
    ),
]
Scheduler = Annotated[
    str | None,
    _streaming_option("--scheduler", metavar="ADDRESS", help="Stream it on this Dask cluster."),
]

Separator = Annotated[str | None, _read_option("--separator", help="One character, tab or space.")]
Decimal = Annotated[str | None, _read_option("--decimal", help="The decimal mark: . or ,")]
Header = Annotated[
    str | None,
    _read_option("--header", metavar="yes|no|LINE", help="Whether, or where, columns are named."),
]
Names = Annotated[
    str | None, _read_option("--names", help="A name for each column, between commas.")
]
Sheet = Annotated[
    str | None, _read_option("--sheet", help="A workbook's sheet: its name, or number from 1.")
]
Missing = Annotated[
    list[str] | None,
    _read_option(
        "--missing",
        metavar="[COLUMNS=]VALUE",
        help="A missing value, everywhere or as in q1=99. q1= infers none there. Repeatable.",
    ),
]
Transpose = Annotated[
    bool | None,
    _read_option("--transpose/--no-transpose", help="The samples are the file's columns."),
]
Encoding = Annotated[str | None, _read_option("--encoding", help="Such as cp1252.")]
DateFormat = Annotated[str | None, _read_option("--date-format", help="Such as %d/%m/%Y.")]
Text = Annotated[
    list[str] | None,
    _read_option("--text", metavar="COLUMN", help="Keep this column as text. Repeatable."),
]
