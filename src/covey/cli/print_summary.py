"""Printing of a short summary to standard output."""

import sys
import textwrap
from collections.abc import Sequence
from io import TextIOWrapper
from typing import cast

from rich.console import Console
from rich.table import Table
from rich.text import Text

from covey._text import format_count, format_percent
from covey.analysis.summary.summary import (
    ClusteringSummary,
    ReductionSummary,
    ScoringSummary,
    Summary,
)
from covey.cli.terminal import escape_control_characters
from covey.plot.colors import cluster_color
from covey.table.questions import abbreviate_question, move_option_first

_MAX_TABLE_ROWS = 20
_PIPE_WIDTH = 100
_NAME_ENDING_LENGTH = 25


def print_summary(summary: Summary) -> None:
    """Print `summary` to standard output, which is reconfigured to escape unencodable text."""
    stream = cast(TextIOWrapper, sys.stdout)
    stream.reconfigure(errors="backslashreplace")  # The console's encoding may lack a character.
    console = Console(highlight=False, width=None if stream.isatty() else _PIPE_WIDTH)
    with console.capture() as capture:
        _print_to_console(console, summary)
    # Rich pads every line of a table, which a narrower window would wrap.
    print(*(line.rstrip() for line in capture.get().splitlines()), sep="\n")


def _print_to_console(console: Console, summary: Summary) -> None:
    """Print the source, headline, findings, main table and decisions of `summary` to `console`."""
    n_used = sum(column.used for column in summary.columns.values())
    used_suffix = (
        f", {n_used:,} of {format_count(len(summary.columns), 'column')} used" if n_used else ""
    )
    console.print(
        _create_text(f"{summary.source}: {format_count(summary.n_rows, 'row')}{used_suffix}", "dim")
    )
    console.print(_create_text(summary.headline + ".", "bold"))
    for finding in summary.findings:
        console.print(_create_text(finding))
    console.print("", _build_table(*_build_table_rows(summary)), sep="\n")
    if summary.decisions:
        decisions = Table.grid(padding=(0, 2))
        for decision in summary.decisions:
            option = f" ({decision.option})" if decision.option else ""
            description = Text.assemble(_create_text(decision.text), (option, "dim"))
            decisions.add_row(_create_text(decision.topic, "dim"), description)
        console.print("", decisions, sep="\n")


def _create_text(text: str, style: str = "") -> Text:
    """Return `text` as Rich text in `style`, with control characters escaped and no markup."""
    return Text(escape_control_characters(text), style, overflow="fold")


def _build_table_rows(summary: Summary) -> tuple[Sequence[str], list[Sequence[str | Text]]]:
    """Return the headings and rows of the table of clusters or components."""
    if isinstance(summary, ClusteringSummary):
        return ("Group", "Rows", "Share", "Stability", "Name"), [
            (
                _format_cluster_id(cluster.cluster),
                f"{cluster.n_rows:,}",
                format_percent(cluster.share),
                "" if cluster.stability is None else f"{cluster.stability:.2f}",
                cluster.name,
            )
            for cluster in summary.clusters
        ]
    if isinstance(summary, ScoringSummary):
        clusters = zip(
            summary.sizes, summary.shares, summary.fitted_shares, summary.names, strict=True
        )
        fraction_heading = "Share" if summary.weight is None else "Share by weight"
        fitted_heading = "When fitted" if summary.fitted_weight is None else "Fitted, by weight"
        return ("Group", "Rows", fraction_heading, fitted_heading, "Name"), [
            (
                _format_cluster_id(index),
                f"{size:,}",
                format_percent(fraction),
                format_percent(fitted_fraction),
                name,
            )
            for index, (size, fraction, fitted_fraction, name) in enumerate(clusters)
        ]
    assert isinstance(summary, ReductionSummary)
    variance_ratios = summary.explained_variance_ratio
    return ("Component", "Variance", "So far", "Most correlated columns"), [
        (
            f"pc{axis + 1}",
            f"{variance_ratios[axis]:.2%}",
            f"{sum(variance_ratios[: axis + 1]):.2%}",
            ", ".join(f"{_abbreviate_feature(name)} {loading:+.2f}" for name, loading in leading),
        )
        for axis, leading in enumerate(summary.leading_columns)
    ]


def _abbreviate_feature(name: str) -> str:
    """Cut a long question in `name`. Its option or last words stay, since they tell items apart."""
    if (reordered := move_option_first(name)) != name:
        return reordered
    start = abbreviate_question(name)
    ending = textwrap.wrap(name[::-1], _NAME_ENDING_LENGTH)[0][::-1] if start != name else ""
    return min(name, f"{start} {ending}", key=len)


def _format_cluster_id(cluster: int) -> Text:
    """Return the number `cluster` as bold text in that cluster's color."""
    return Text(str(cluster), f"bold {cluster_color(cluster)}")


def _build_table(headings: Sequence[str], rows: list[Sequence[str | Text]]) -> Table:
    """Return a Rich table of the first `_MAX_TABLE_ROWS` of `rows`; a caption counts the rest."""
    table = Table(box=None, pad_edge=False, header_style="dim", caption_justify="left")
    for heading in headings[:-1]:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(headings[-1])
    for row in rows[:_MAX_TABLE_ROWS]:
        table.add_row(*(_create_text(cell) if isinstance(cell, str) else cell for cell in row))
    if len(rows) > _MAX_TABLE_ROWS:
        table.caption = f"and {len(rows) - _MAX_TABLE_ROWS:,} more, in summary.json"
    return table
