"""Test tables, and Dask dataframes with uneven and empty partitions."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd


def to_dask_frame(frame, edges):
    """Return a frame whose partitions start at `edges`, and whose lengths Dask does not know."""
    partitions = [
        frame.iloc[start:stop] for start, stop in zip(edges, [*edges[1:], None], strict=True)
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            pd.DataFrame.copy, partitions, meta=frame.iloc[:0], enforce_metadata=False
        )


def make_uneven_edges(n_rows):
    return [0, 0, 1, n_rows // 7, n_rows // 7, n_rows // 2, n_rows - 3, n_rows]


def make_edge_case_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)

    def add_missing(values, fraction=0.1):
        return np.where(rng.random(n_rows) < fraction, np.nan, values)

    city = rng.choice(["Bern", "bern ", "Lima", "Oslo", None], n_rows)
    city[-1] = "Quito"
    flag = np.zeros(n_rows)
    flag[[2, -2]] = 1, 2
    return pd.DataFrame(
        {
            "row": np.arange(n_rows),
            "ticket": rng.permutation(n_rows),
            "email": [f"user{n}@example.org" for n in rng.permutation(n_rows)],
            "joined": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
            "wave": 3,
            "age": add_missing(rng.normal(40, 12, n_rows).round()),
            "spend": add_missing(rng.lognormal(5, 1.5, n_rows)),
            "sorted": np.sort(rng.standard_t(2, n_rows)),
            "refund": np.where(rng.random(n_rows) < 0.6, 0, rng.lognormal(2, 2, n_rows)),
            "gain": np.where(rng.random(n_rows) < 0.008, rng.normal(0, 50, n_rows), 0),
            "flag": flag,
            "stepped": (np.arange(n_rows) > n_rows // 2) + 1,
            "rating": rng.integers(1, 6, n_rows),
            "late": np.where(np.arange(n_rows) < n_rows // 2, np.nan, rng.random(n_rows)),
            "city": city,
            "member": rng.random(n_rows) < 0.3,
            "size": pd.Categorical(rng.choice(list("SML"), n_rows), list("SMLX"), ordered=True),
        }
    )
