"""Synthetic customer and survey tables with known clusters."""

import numpy as np
import polars as pl


def make_customers(n_rows=240, seed=0):
    rng = np.random.default_rng(seed)
    segment = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    age = np.array([25, 45, 65])[segment] + rng.normal(0, 3, n_rows)
    return pl.DataFrame(
        {
            "id": [f"{row:05}" for row in range(n_rows)],
            "age": pl.Series(
                np.where(rng.random(n_rows) < 0.03, np.nan, age.round(1)), nan_to_null=True
            ),
            "spend": np.exp(np.array([3, 7, 5])[segment] + rng.normal(0, 0.3, n_rows)).round(2),
            "visits": (np.array([20, 10, 35])[segment] + rng.normal(0, 2, n_rows)).round(1),
            "region": rng.choice(["north", "south", "west"], n_rows).tolist(),
            "segment": np.array(["young", "big", "loyal"])[segment].tolist(),
        }
    )


def make_customers_with_outliers():
    """Return the customer table with two extreme values that simulate data-entry errors."""
    table = make_customers()
    table[5, "spend"], table[9, "visits"] = 1e9, -9876
    return table


def make_survey(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    agrees = rng.random(n_rows) < 0.6
    answers = np.where((rng.random((6, n_rows)) < 0.9) == agrees, "yes", "no")
    columns = {f"q{number}": answer.tolist() for number, answer in enumerate(answers, 1)}
    income = np.exp(rng.normal(10, 1, n_rows)).round()
    return pl.DataFrame(
        columns | {"income": income, "side": np.where(agrees, "for", "against").tolist()}
    )
