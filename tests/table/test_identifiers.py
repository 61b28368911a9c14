"""A rank with ties is a counter, and a sorted measurement is not."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

from covey.analysis.inputs import read_input
from covey.analysis.row_names import RowNaming
from covey.table.column_selection import Reason, assign_roles
from tests.roles import select_roles
from tests.table.partitioning import make_uneven_edges, to_dask_frame


def make_sorted_scores(row_count, rows_per_value=0.7):
    return np.sort(np.random.default_rng(0).integers(row_count / rows_per_value, size=row_count))


@pytest.mark.parametrize("row_count", [60, 12_000])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("method", ["dense", "min", "max", "average"])
def test_rank_with_ties_is_a_counter(method, step, row_count):
    ranks = rankdata(make_sorted_scores(row_count), method)[::step]
    assert assign_roles({"c": ranks})[0].reason == Reason.COUNTER


def test_rank_of_a_partitioned_table_is_a_counter():
    frame = pd.DataFrame({"c": rankdata(make_sorted_scores(12_000), "min")})
    (role,) = assign_roles(to_dask_frame(frame, make_uneven_edges(len(frame))))
    assert role.reason == Reason.COUNTER


def test_name_identifies_a_rank_with_many_ties():
    ranks = np.repeat(np.arange(1, 31), 8)
    roles = assign_roles({"World Rank": ranks, "month": ranks})
    assert [role.reason for role in roles] == [Reason.COUNTER, None]


@pytest.mark.parametrize("rows_per_value", [1, 1.5, 2, 5])
@pytest.mark.parametrize("row_count", [60, 400])
def test_sorted_measurement_is_not_a_rank(row_count, rows_per_value):
    assert assign_roles({"c": make_sorted_scores(row_count, rows_per_value) + 1})[0].used


def test_rank_with_ties_does_not_name_the_rows():
    ranks = rankdata(make_sorted_scores(60, 0.4), "dense")
    selection = select_roles({"Rk": ranks, "Player": [f"Player Name{rank}" for rank in ranks]})
    assert selection.row_naming.column == "Player"


def test_float_ids_name_the_rows_as_integers():
    source = read_input({"id": [7.0, 3.0, 12.0], "a": [0.5, 1.5, 1.0]}, {})
    assert RowNaming("id").build_names(source, None).cast(str).to_list() == ["7", "3", "12"]
