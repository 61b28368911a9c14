import numpy as np
import polars as pl

from covey.table.recoding.inference import RecodingSettings, infer_recoding
from covey.table.recoding.vocabulary import load_vocabulary
from covey.table.table import Table


def recode(columns, scales=None, **settings):
    """Return the inferred recoding of `columns`, and the recoded columns."""
    table = Table(pl.DataFrame(columns))
    inferred, recoded = infer_recoding(table, RecodingSettings(load_vocabulary(scales), **settings))
    return inferred, pl.DataFrame({name: c.values for name, c in recoded.column_values.items()})


def draw(values, row_count=200, seed=0):
    """Return `row_count` of `values` in random order, with equal frequencies."""
    indices = np.random.default_rng(seed).permutation(row_count) % len(values)
    return [values[index] for index in indices]
