"""Data and helpers shared by several test directories."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import polars as pl
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.datasets import load_iris

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"


def make_column(*values):
    return np.array(values, float)[:, None]


CROSS = np.tile([[2.0, 0], [-2, 0], [0, 1], [0, -1]], (25, 1))
TWO_PAIRS = make_column(0, 1, 10, 11)


def load_uci_iris():
    """Return Iris as UCI distributes it, with its two erroneous rows."""
    X, y = load_iris(return_X_y=True)
    X[[34, 37]] = 4.9, 3.1, 1.5, 0.1
    return X, y


def load_reference_cases(*kinds):
    """Return the R reference cases whose kind is in `kinds`, by file stem."""
    cases = {
        path.stem: json.loads(path.read_text())
        for path in sorted(REFERENCE_DIRECTORY.glob("*.json"))
    }
    selected = {name: case for name, case in cases.items() if case["case"] in kinds}
    assert selected, f"no reference case of kind {kinds}"
    return selected


def build_reference_table(case):
    """Return a case's input as a polars frame, and the kind of each column."""
    columns, kinds = [], {}
    for name, values in case["input"]["columns"].items():
        column_spec = case["input"]["kinds"][name]
        kinds[name] = column_spec["kind"]
        if column_spec["kind"] == "numeric":
            columns.append(pl.Series(name, values, pl.Float64, strict=False))
        elif column_spec["kind"] == "ordinal":
            columns.append(pl.Series(name, values, pl.Enum(column_spec["levels"])))
        else:
            columns.append(pl.Series(name, values))
    return pl.DataFrame(columns), kinds


def make_integer_grid_strategy(min_rows=2, max_rows=40, max_columns=4, n_values=4):
    """Return a strategy for small arrays of integers below `n_values`, with many ties."""
    shapes = st.tuples(st.integers(min_rows, max_rows), st.integers(1, max_columns))
    elements = st.integers(0, n_values - 1)
    grids = arrays(np.float64, shapes, elements=elements, fill=st.nothing())
    # The linkages reject input that looks like a distance matrix.
    return grids.filter(lambda X: not np.array_equal(X, X.T) or X.diagonal().any())


def is_same_partition(left, right):
    pairs = set(zip(np.asarray(left).tolist(), np.asarray(right).tolist(), strict=True))
    return len(pairs) == len({first for first, _ in pairs}) == len({second for _, second in pairs})


def run_python(code, **environment):
    """Run code in a new process, and return what it printed."""
    process = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
