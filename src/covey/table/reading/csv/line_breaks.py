"""Restores the CRLF and CR inside quoted cells, which the parser reads as LF."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import polars as pl

from covey.table.reading.layout.raw_table import RawTable
from covey.table.reading.layout.records import RawRecord


def restore_line_breaks(
    grid: RawTable,
    data: bytes,
    iterate_records: Callable[[], Iterator[RawRecord]],
    line_offset: int,
) -> RawTable:
    """Return `grid` with the line breaks of `data` in `get_raw_text`. Its `cells` keep LF.

    `iterate_records` yields the record of each row. `line_offset` lines precede `data`.
    """
    if b"\r" not in data or b'"' not in data:
        return grid
    if not any(
        column.alias("").str.contains("\n", literal=True).any()
        for column in grid.cells
        if column.dtype == pl.String
    ):
        return grid
    restore = partial(_restore_cells, grid.get_raw_text, data, iterate_records, line_offset)
    return replace(grid, get_raw_text=cache(restore))


def _restore_cells(
    get_cells: Callable[[], pl.DataFrame],
    data: bytes,
    iterate_records: Callable[[], Iterator[RawRecord]],
    line_offset: int,
) -> pl.DataFrame:
    """Return `get_cells()` with each LF in a cell replaced by the original line break in `data`."""
    cells = get_cells()
    line_breaks = re.findall(rb"\r\n?|\n", data)
    columns = cells.get_columns()
    restored: list[dict[int, str]] = [{} for _ in columns]
    for row, record in zip(range(cells.height), iterate_records(), strict=False):
        line_index = record.line - 1 - line_offset
        for index, cell in enumerate(record.cells[: cells.width]):
            if "\n" in cell:
                text, *lines = columns[index][row].split("\n")
                for line in lines:
                    text += line_breaks[line_index].decode() + line
                    line_index += 1
                restored[index][row] = text
    return pl.DataFrame(
        [
            column.clone().scatter(list(texts), list(texts.values())) if texts else column
            for column, texts in zip(columns, restored, strict=True)
        ]
    )
