"""Resolve the schema of a streamed CSV file, with the same result as an in-memory read.

Each partition is scanned independently, and reports the evidence for each column's parser.
Partitions with equal signatures are interchangeable, so `ColumnTypeInferrer` runs on one
representative per signature. Only invalid values depend on a fraction, so they are counted over
the entire file. A column whose kind differs between partitions is scanned again, with a sample of
the entire file to decide its kind.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from covey.table.reading.csv.mixed_columns import (
    PartitionSpec,
    mask_missing_cells,
    sample_columns,
)
from covey.table.reading.csv.partitions import (
    ByteRange,
    CsvFile,
    CsvPartition,
    CsvSchema,
    split_csv_file,
)
from covey.table.reading.errors import ReadError
from covey.table.reading.inference.columns import BOOLEANS, NUMBERS, TEXT, ColumnTypeInferrer
from covey.table.reading.inference.evidence import TypeEvidence
from covey.table.reading.inference.invalid_values import InvalidValueStats, count_invalid_values
from covey.table.reading.inference.notation import ColumnNotation, measure_notation
from covey.table.reading.inference.numbers import NumberParser
from covey.table.reading.inference.parsing import ColumnParser
from covey.table.reading.layout.extract import (
    ColumnNames,
    ColumnUsage,
    TrimmedTable,
    find_column_usage,
    resolve_column_names,
    trim_table,
)
from covey.table.reading.layout.raw_table import SkippedRows
from covey.table.reading.layout.summary_rows import OtherPartitions, find_leading_summary
from covey.table.reading.layout.trimming import find_footer_rows
from covey.table.reading.options import ReadOptions
from covey.table.reading.result import PartitionPlan

MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True)
class _TypeSignature:
    """Partitions of a column with equal signatures are interchangeable in selecting its parser."""

    kind: str | None
    parser: ColumnParser | None
    evidence: frozenset[TypeEvidence]


@dataclass(frozen=True)
class _ColumnScan:
    """The scan result for one column of one partition."""

    kind: str | None
    signature: _TypeSignature
    invalid_stats: InvalidValueStats
    notation: ColumnNotation


@dataclass(frozen=True)
class _PartitionScan:
    n_rows: int
    usage: ColumnUsage
    skipped: SkippedRows
    column_scans: list[_ColumnScan]


@dataclass
class _ColumnAccumulator:
    """The merged scan results for one column, over the partitions so far."""

    kinds: set[str] = field(default_factory=set)
    representative_partitions: dict[_TypeSignature, ByteRange] = field(default_factory=dict)
    invalid_stats: InvalidValueStats = field(
        default_factory=lambda: InvalidValueStats(0, 0, frozenset())
    )
    notation: ColumnNotation = field(default_factory=partial(ColumnNotation, is_verbatim=True))

    def add(self, column_scan: _ColumnScan, byte_range: ByteRange) -> None:
        """Merge in `column_scan`, with `byte_range` as the representative of a new signature."""
        if column_scan.kind:
            self.kinds.add(column_scan.kind)
        self.representative_partitions.setdefault(column_scan.signature, byte_range)
        self.invalid_stats += column_scan.invalid_stats
        self.notation |= column_scan.notation

    def needs_sample(self) -> bool:
        """Whether the partitions differ in kind, unless the column is text in either case."""
        return len(self.kinds) > 1 and self.kinds != {BOOLEANS, TEXT}


def scan_schema(
    path: Path, options: ReadOptions, partition_bytes: int, map: MapFunction
) -> PartitionPlan:
    """Partition the file at `path`, scan the partitions with `map`, and return their readers."""
    file, byte_ranges = split_csv_file(path, options, partition_bytes)
    header = file.dialect.layout.header
    # Summary rows are compared with all rows, so both ends are read before the scan.
    raw_table = file.read_range(byte_ranges[0])
    leading_rows, leading_notes = find_leading_summary(
        raw_table, _bind_partitions(file, byte_ranges[1:], map)
    )
    raw_table = file.read_range(byte_ranges[-1]) if len(byte_ranges) > 1 else raw_table
    footer_rows, footer_notes = find_footer_rows(
        raw_table, _bind_partitions(file, byte_ranges[:-1], map)
    )
    usage = find_column_usage(raw_table)
    del raw_table
    outer_rows: dict[ByteRange, tuple[int, ...]] = dict.fromkeys(byte_ranges, ())
    outer_rows[byte_ranges[0]] += tuple(leading_rows)
    outer_rows[byte_ranges[-1]] += tuple(footer_rows)

    column_names = None
    # Runs once, unless the scan finds values in an unnamed column.
    while column_names != (column_names := resolve_column_names(header, usage, options)):
        columns = {name: _ColumnAccumulator() for name in column_names.indices}
        sizes, skipped = {}, SkippedRows(file.dialect.layout.notes)
        scans = map(partial(_scan_partition, file, column_names, {}), outer_rows.items())
        for byte_range, scan in zip(byte_ranges, scans, strict=True):
            sizes[byte_range] = scan.n_rows
            usage |= scan.usage
            skipped += scan.skipped
            _accumulate_scan(columns, scan, byte_range)
    if not any(sizes.values()):
        raise ReadError("The table has no rows.")

    samples: dict[str, pl.Series] = {}
    if mixed_names := [name for name, column in columns.items() if column.needs_sample()]:
        samples = sample_columns(file, column_names, list(outer_rows.items()), mixed_names, map)
        columns = {name: _ColumnAccumulator() for name in column_names.indices}
        scans = map(partial(_scan_partition, file, column_names, samples), outer_rows.items())
        for byte_range, scan in zip(byte_ranges, scans, strict=True):
            _accumulate_scan(columns, scan, byte_range)
    schema, column_notes = _resolve_schema(file, column_names, columns, outer_rows, samples)
    skipped += SkippedRows(leading_notes + footer_notes)
    return PartitionPlan(
        [
            CsvPartition(schema, byte_range, outer_rows[byte_range])
            for byte_range in byte_ranges
            if sizes[byte_range]
        ],
        [size for size in sizes.values() if size],
        [*skipped.format_notes(), *column_names.notes, *column_notes],
        is_slow=True,
    )


def _bind_partitions(
    file: CsvFile, byte_ranges: list[ByteRange], map: MapFunction
) -> OtherPartitions:
    """Return a callable that uses `map` to apply a function to the cells of each byte range."""
    return lambda function: map(partial(_apply_to_cells, file, function), byte_ranges)


def _apply_to_cells[T](
    file: CsvFile, function: Callable[[pl.DataFrame], T], byte_range: ByteRange
) -> T:
    """Read `byte_range` of `file`, and return `function` of its cells."""
    return function(file.read_range(byte_range).cells)


def _accumulate_scan(
    columns: dict[str, _ColumnAccumulator], scan: _PartitionScan, byte_range: ByteRange
) -> None:
    """Add each column's result in the `scan` of `byte_range` to its accumulator in `columns`."""
    for column, column_scan in zip(columns.values(), scan.column_scans, strict=True):
        column.add(column_scan, byte_range)


def _scan_partition(
    file: CsvFile,
    column_names: ColumnNames,
    samples: Mapping[str, pl.Series],
    partition: PartitionSpec,
) -> _PartitionScan:
    """Infer the column types of one `partition`, and return the evidence for them."""
    byte_range, outer_rows = partition
    raw_table = file.read_range(byte_range)
    trimmed = trim_table(raw_table, column_names, outer_rows)
    # Another partition may resolve the decimal separator, so ambiguity must not raise here.
    options = replace(file.options, usual_decimal=".")
    inferrer = ColumnTypeInferrer(
        options,
        raw_table.separator,
        lambda _, row: trimmed.locate_row(row),
        checks_invalid_values=False,
        samples=samples,
    )
    columns = trimmed.get_columns_with_raw_text({*column_names.text_columns, *samples})
    parsed_columns = inferrer.parse_columns(
        columns, trimmed.native_columns, column_names.text_columns
    )
    column_scans, raw_text = [], trimmed.get_raw_text()
    for name, column, parsed in zip(column_names.indices, columns, parsed_columns, strict=True):
        values, kind = parsed.values, inferrer.kinds.get(name)
        non_missing = valid_values = values if parsed.parser else values.clear(len(values))
        if name in samples and parsed.parser is None and name not in inferrer.invalid_stats:
            # Text here (no dates, or 007), but other partitions may still select a parser.
            non_missing = mask_missing_cells(column, file)
            valid_values = (
                NumberParser(is_canonical=False).parse(non_missing)
                if kind == NUMBERS
                else valid_values
            )
        invalid_stats = inferrer.invalid_stats.get(name) or count_invalid_values(
            non_missing, valid_values
        )
        signature = _TypeSignature(kind, parsed.parser, frozenset(inferrer.evidence[name]))
        notation = measure_notation(raw_text.get_column(name), values)
        column_scans.append(_ColumnScan(kind, signature, invalid_stats, notation))
    return _PartitionScan(
        len(trimmed.columns[0]), find_column_usage(raw_table), trimmed.skipped, column_scans
    )


def _resolve_schema(
    file: CsvFile,
    column_names: ColumnNames,
    columns: dict[str, _ColumnAccumulator],
    outer_rows: dict[ByteRange, tuple[int, ...]],
    samples: Mapping[str, pl.Series],
) -> tuple[CsvSchema, list[str]]:
    """Infer the parsers from each column's representative partitions. Also return the notes."""

    def read_trimmed(byte_range: ByteRange) -> TrimmedTable:
        return trim_table(file.read_range(byte_range), column_names, outer_rows[byte_range])

    names_by_range: dict[ByteRange, set[str]] = defaultdict(set)
    for name, column in columns.items():
        for byte_range in column.representative_partitions.values():
            names_by_range[byte_range].add(name)
    cells_by_range: dict[str, dict[ByteRange, pl.Series]] = {name: {} for name in columns}
    for byte_range in (byte_range for byte_range in outer_rows if byte_range in names_by_range):
        for cells in read_trimmed(byte_range).get_columns_with_raw_text(names_by_range[byte_range]):
            if cells.name in names_by_range[byte_range]:
                cells_by_range[cells.name][byte_range] = cells

    def locate_cell(name: str, row: int) -> str:
        for byte_range, cells in cells_by_range[name].items():
            if row < len(cells):
                return read_trimmed(byte_range).locate_row(row)
            row -= len(cells)
        raise AssertionError(row)

    invalid_stats = {name: column.invalid_stats for name, column in columns.items()}
    inferrer = ColumnTypeInferrer(
        file.options,
        file.dialect.separator,
        locate_cell,
        invalid_stats=invalid_stats,
        samples=samples,
    )
    representative_cells = (pl.concat(list(cells.values())) for cells in cells_by_range.values())
    parsed_columns = inferrer.parse_columns(representative_cells, {}, column_names.text_columns)
    parsers = {parsed.values.name: parsed.parser for parsed in parsed_columns}
    notations = {name: column.notation for name, column in columns.items()}
    ambiguous_dates = tuple(inferrer.ambiguous_dates)
    schema = CsvSchema(file, column_names, parsers, ambiguous_dates, inferrer.decimal, notations)
    return schema, inferrer.format_notes()
