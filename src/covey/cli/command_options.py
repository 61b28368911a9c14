"""Each command's options as parsed by Typer, before they are checked against the table."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from covey.cli.options import Example, Format, Scaling


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    separator: str | None
    decimal: str | None
    header: str | None
    names: str | None
    sheet: str | None
    missing: list[str] | None
    encoding: str | None
    date_format: str | None
    text: list[str] | None
    transpose: bool | None


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    use: list[str] | None
    ignore: list[str] | None
    profile: list[str] | None = None
    id_column: str | None
    label: str | None
    weight: str | None
    kind: list[str] | None
    scales: Path | None
    scaling: Scaling | None


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    directory: Path | None
    format: Format | None
    as_json: bool


@dataclass(frozen=True, kw_only=True)
class _BaseOptions:
    command: ClassVar[str]
    reading: ReadingOptions
    output: OutputOptions


@dataclass(frozen=True, kw_only=True)
class _BaseFitOptions(_BaseOptions):
    file: str | None
    example: Example | None
    columns: ColumnOptions
    seed: int


@dataclass(frozen=True, kw_only=True)
class _BaseClusteringOptions(_BaseFitOptions):
    k: int | None
    max_k: int | None
    method: str
    metric: str | None
    min_cluster_size: int


@dataclass(frozen=True, kw_only=True)
class ExploreOptions(_BaseClusteringOptions):
    command = "explore"
    compare: bool
    memory: str | None
    scheduler: str | None


@dataclass(frozen=True, kw_only=True)
class PCAOptions(_BaseFitOptions):
    command = "pca"
    components: str | None


@dataclass(frozen=True, kw_only=True)
class TreeOptions(_BaseClusteringOptions):
    command = "tree"
    distances: bool
    height: float | None


@dataclass(frozen=True, kw_only=True)
class ApplyOptions(_BaseOptions):
    command = "apply"
    model: Path
    file: str
    weight: str | None
    no_weight: bool
    memory: str | None
    scheduler: str | None


type FitOptions = ExploreOptions | PCAOptions | TreeOptions
type CommandOptions = FitOptions | ApplyOptions
