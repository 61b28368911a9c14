"""Read a file with no options, against polars with an explicit dialect."""

import atexit
import shutil
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

import covey
from benchmarks.data import make_table
from benchmarks.workload import Workload, require


@cache
def get_temporary_directory():
    path = tempfile.mkdtemp(prefix="covey-bench-")
    atexit.register(shutil.rmtree, path)
    return Path(path)


def make_float_table(distribution, n_rows, n_columns):
    return pl.DataFrame(make_table(distribution, n_rows, n_columns).round(4), orient="row")


def make_mixed_table(distribution, n_rows, n_columns, rare_level="overseas"):
    """Return a quarter each of float, integer, categorical and partly missing float columns."""
    levels = pl.Series(["north", "south", "east", "west", "central", rare_level])
    converters = (
        lambda x: x,
        lambda x: (100 * x).cast(pl.Int64),
        lambda x: levels.gather(x.abs().cast(pl.Int64) % len(levels)).alias(x.name),
        lambda x: x.scatter(np.arange(3, n_rows, 37), None),
    )
    columns = make_float_table(distribution, n_rows, n_columns)
    return pl.DataFrame([converters[index % 4](column) for index, column in enumerate(columns)])


def write_csv_input(distribution, make_frame, shape, write_options):
    path = get_temporary_directory() / "table.csv"
    make_frame(distribution, *shape).write_csv(path, **write_options)
    return path


def check_same_table(path, result, peer_results):
    require(result.equals(peer_results["polars"]), "the tables differ")
    return "same table"


def make_read_workload(name, make_frame, shape, target=None, write_options=None, read_options=None):
    return Workload(
        f"read {name}",
        partial(
            write_csv_input, make_frame=make_frame, shape=shape, write_options=write_options or {}
        ),
        lambda path: covey.read_table(path),
        check_same_table,
        {"polars": partial(pl.read_csv, **(read_options or {}))},
        target,
    )


EUROPEAN_DIALECT = {"separator": ";", "decimal_comma": True}
WORKLOADS = [
    make_read_workload("CSV, 1M x 20, floats", make_float_table, (1_000_000, 20), target=1 / 3),
    make_read_workload("CSV, 1M x 20, mixed", make_mixed_table, (1_000_000, 20), target=1 / 3),
    make_read_workload(
        "CSV, 1M x 20, mixed, with accents",
        partial(make_mixed_table, rare_level="Curaçao"),
        (1_000_000, 20),
        target=1 / 3,
    ),
    make_read_workload(
        "CSV, 1M x 20, mixed, with NA, CRLF and decimal commas",
        make_mixed_table,
        (1_000_000, 20),
        write_options={**EUROPEAN_DIALECT, "null_value": "NA", "line_terminator": "\r\n"},
        read_options={**EUROPEAN_DIALECT, "null_values": "NA"},
    ),
    make_read_workload("CSV, 500 x 20k, floats", make_float_table, (500, 20_000)),
    make_read_workload("CSV, 150 x 4, mixed", make_mixed_table, (150, 4)),
]
