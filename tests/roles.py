"""Column selection without encoding or clustering, and a table of RFM scores."""

import numpy as np
import polars as pl
from scipy.stats import rankdata

from covey.analysis.column_selection import ColumnSettings, select_columns
from covey.analysis.inputs import read_input
from covey.table.table import to_table


def select_roles(columns, **settings):
    source = read_input(columns, {})
    return select_columns(source, to_table(source.table), ColumnSettings(**settings))


def get_reasons(selection):
    return {role.name: role.reason for role in selection.roles if not role.used}


def score_quantiles(values, count=5):
    """Return equal bands from 1 to `count`, with ties split in row order, as SQL's NTILE does."""
    return (rankdata(values, "ordinal") - 1).astype(int) * count // len(values) + 1


def make_rfm(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    recency = rng.exponential(80, row_count).round()
    frequency = rng.geometric(0.4, row_count)
    monetary = (frequency * rng.lognormal(4, 0.7, row_count)).round(2)
    r, f, m = 6 - score_quantiles(recency), score_quantiles(frequency), score_quantiles(monetary)
    segment = np.where(r > 3, np.where(f > 3, "champion", "new"), np.where(f > 2, "risk", "lost"))
    return pl.DataFrame(
        {
            "recency": recency,
            "frequency": frequency,
            "monetary": monetary,
            "R": r,
            "F": f,
            "M": m,
            "code": 100 * r + 10 * f + m,
            "total": r + f + m,
            "segment": segment,
            "tier": np.array(["bronze", "silver", "gold"])[np.digitize(r + f + m, [7, 12])],
        }
    )
