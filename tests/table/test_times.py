"""Dates and durations at the limits of each library's range."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import covey
from covey.table.dataframes import to_polars_frame

NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "10ms": 10**7, "us": 1000, "ns": 1, "7ns": 7}


@pytest.mark.parametrize("kind", ["M", "m", ">M"])
@pytest.mark.parametrize("unit", NANOSECONDS)
def test_times_are_exact_to_the_microsecond_or_missing(kind, unit):
    ticks = [0, -1, 1234567, 10**12, 1 - 2**63, 2**63 - 1]
    times = np.array([*ticks, -(2**63)]).astype(f"{kind}8[{unit}]")
    exact = [tick * NANOSECONDS[unit] // 1000 for tick in ticks]
    expected = [tick if abs(tick) < 7 * 10**18 else None for tick in exact]
    assert to_polars_frame({"t": times})["t"].to_physical().to_list() == [*expected, None]


def test_pandas_minimum_timestamp_is_preserved():
    assert to_polars_frame(pd.DataFrame({"t": [pd.Timestamp.min]}))["t"].dt.year().item() == 1677


@pytest.mark.parametrize(
    "dtype",
    [pl.Date, pl.Datetime("ms"), pl.Datetime("us"), pl.Datetime("ms", "Asia/Tokyo")],
    ids=str,
)
def test_infinite_date_in_frame_is_missing(dtype):
    max_ticks = 2**31 - 1 if dtype == pl.Date else 2**63 - 1
    days = pl.Series("t", [3, max_ticks, -max_ticks]).cast(dtype)
    assert to_polars_frame(days.to_frame())["t"].to_physical().to_list() == [3, None, None]


@pytest.mark.parametrize("kind", ["numeric", "nominal"])
@pytest.mark.parametrize("day", ["10000-01-01", "-0221-03-04"])
def test_date_outside_python_range_is_preserved(kind, day, tmp_path):
    days = np.datetime64("2020-01-01") + (np.arange(90) % 7).astype("m8[D]")
    days[0] = day
    x = np.random.default_rng(0).normal(size=90) + np.arange(90) % 3 * 6
    analysis = covey.explore({"t": pl.Series(days), "x": x}, 3, kinds={"t": kind})
    pickle.loads(pickle.dumps(analysis)).save(tmp_path / "out", format="xlsx")
    written = pl.read_excel(tmp_path / "out" / "rows.xlsx", schema_overrides={"t": pl.String})
    assert written[0, "t"].lstrip("+") == day
