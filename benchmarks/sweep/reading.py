"""Read each file format with no options, against polars and pandas with explicit options."""

import gzip
import shutil
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from polars.testing import assert_frame_equal

import covey
from benchmarks.case import Case
from benchmarks.workload import require
from benchmarks.workloads.reading import get_temporary_directory, make_float_table, make_mixed_table
from covey.table.reading import open_stream

N_COLUMNS = 12


def make_free_text_table(distribution, n_rows, n_columns):
    """Add a date column, and a text column with commas, quotes and line breaks."""
    row = pl.int_range(n_rows)
    return make_mixed_table(distribution, n_rows, n_columns).with_columns(
        day=pl.lit(date(2020, 1, 1)) + pl.duration(days=row % 1500),
        answer=pl.format('Said "no", then\nleft after {} days', row % 5000),
    )


def write_gzip(table, path):
    path.write_bytes(gzip.compress(table.write_csv().encode(), 1))


def write_aligned(table, path):
    padded = table.select(pl.all().cast(pl.String).str.pad_start(14))
    padded.write_csv(path, separator=" ", quote_style="never")


def write_npy(table, path):
    with path.open("wb") as file:
        np.save(file, table.to_numpy(order="c"))


def write_parquet_directory(table, path):
    path.mkdir()
    for index, partition in enumerate(table.iter_slices(len(table) // 10)):
        partition.write_parquet(path / f"part-{index}.parquet")


def read_partitioned(path):
    return pl.concat([read_partition().table for read_partition in open_stream(path).pieces])


def write_input_file(spec, make_frame, write, file_name):
    table = make_frame(spec.distribution, spec.n_rows, N_COLUMNS)
    table.columns = [f"column_{index + 1}" for index in range(table.width)]
    shutil.rmtree(directory := get_temporary_directory() / "sweep", ignore_errors=True)
    directory.mkdir()
    write(table, directory / file_name)
    return directory / file_name, table


def check_round_trip(inputs, result, _):
    require(result.shape == inputs[1].shape, "the shape differs")
    assert_frame_equal(result, inputs[1], check_exact=True)


def make_case(
    format_name,
    base_row_count,
    file_name,
    write,
    make_frame=make_mixed_table,
    read=covey.read_table,
    **peers,
):
    return Case(
        f"read {format_name}",
        base_row_count,
        partial(write_input_file, make_frame=make_frame, write=write, file_name=file_name),
        lambda inputs: read(inputs[0]),
        check_round_trip,
        {peer: lambda inputs, read=read: read(inputs[0]) for peer, read in peers.items()},
        containers=(),
    )


TO_CSV, TO_PARQUET = pl.DataFrame.write_csv, pl.DataFrame.write_parquet
CSV_PEERS = {"polars": pl.read_csv, "pandas": pd.read_csv}
CASES = [
    make_case("CSV", 50_000, "a.csv", TO_CSV, **CSV_PEERS),
    make_case(
        "CSV with dates and prose",
        30_000,
        "a.csv",
        TO_CSV,
        make_free_text_table,
        polars=partial(pl.read_csv, try_parse_dates=True),
    ),
    make_case(
        "CSV, all quoted",
        30_000,
        "a.csv",
        partial(TO_CSV, quote_style="always"),
        polars=pl.read_csv,
        pandas=pd.read_csv,
    ),
    make_case("CSV, gzipped", 30_000, "a.csv.gz", write_gzip, **CSV_PEERS),
    make_case("CSV in pieces", 50_000, "a.csv", TO_CSV, read=read_partitioned, **CSV_PEERS),
    make_case(
        "aligned text",
        20_000,
        "a.txt",
        write_aligned,
        make_float_table,
        pandas=partial(pd.read_csv, sep=r"\s+"),
    ),
    make_case("XLSX", 2_000, "a.xlsx", pl.DataFrame.write_excel, polars=pl.read_excel),
    make_case(
        "Parquet", 100_000, "a.parquet", TO_PARQUET, polars=pl.read_parquet, pandas=pd.read_parquet
    ),
    make_case("Parquet folder", 100_000, "a", write_parquet_directory, polars=pl.read_parquet),
    make_case(
        "Parquet in pieces",
        100_000,
        "a",
        write_parquet_directory,
        read=read_partitioned,
        polars=pl.read_parquet,
    ),
    make_case(
        "NPY",
        100_000,
        "a.npy",
        write_npy,
        make_float_table,
        polars=lambda path: pl.from_numpy(np.load(path)),
    ),
]
