"""A pandas index names the rows and is carried, and is not a feature."""

import numpy as np
import pandas as pd
import pytest

import covey
from covey.analysis.column_selection import ColumnSettings
from covey.analysis.declared_columns import apply_declarations
from covey.analysis.inputs import read_input
from covey.analysis.preprocess import preprocess_table

ROW_COUNT = 24
NAMES = [f"c{row}" for row in range(ROW_COUNT)]
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 2)), columns=["x", "y"])


def preprocess(frame, **settings):
    return preprocess_table(*apply_declarations(read_input(frame, {}), ColumnSettings(**settings)))


@pytest.mark.parametrize(
    ("frame", "added_columns", "second_name"),
    [
        (FRAME, [], "2"),
        (FRAME.set_axis(list(range(ROW_COUNT))), [], "2"),
        (FRAME.set_axis(NAMES), ["row_name"], "c1"),
        (FRAME.set_axis(pd.Index(NAMES, name="x")), ["x_index"], "c1"),
        (FRAME.rename_axis("customer"), ["customer"], "1"),
        (FRAME.set_axis(pd.Index(FRAME["x"].round(1).abs() > 1, name="far")), ["far"], "2"),
        (FRAME.iloc[::3], ["row_name"], "3"),
        (FRAME.assign(id=NAMES).iloc[::-1], ["id", "row_name"], "c22"),
        (FRAME.assign(id=NAMES).set_index("id", drop=False), ["id"], "c1"),
        (FRAME.set_axis([f"{name}@example.com" for name in NAMES]), ["row_name"], "2"),
        (
            FRAME.set_axis(
                pd.MultiIndex.from_product([["a", "b"], range(12)], names=["shop", None])
            ),
            ["shop", "level_1"],
            "a / 1",
        ),
    ],
)
def test_index_names_rows_and_is_not_a_feature(frame, added_columns, second_name):
    preprocessed = preprocess(frame)
    assert preprocessed.source.table.columns == ["x", "y", *added_columns]
    assert preprocessed.used_columns == ["x", "y"]
    assert preprocessed.get_row_names(np.array([1])) == [second_name]


def test_column_positions_do_not_count_the_index():
    frame = FRAME.assign(group=[1, 2, 3] * 8).set_axis(NAMES)
    assert preprocess(frame, label=-1).label == "group"
    for kinds in ("numeric", ["numeric", "numeric", "nominal"]):
        assert preprocess(frame, kinds=kinds).used_columns == ["x", "y", "group"]


def test_index_is_carried_by_explore_and_apply():
    frame = FRAME.assign(constant=1).set_axis(pd.Index(NAMES, name="customer"))
    analysis = covey.explore(frame, 2)
    assert analysis.rows["customer"].to_list() == NAMES
    assert set(analysis.summary.clusters[0].typical_rows) <= set(NAMES)
    assert analysis.model.apply(frame.iloc[::-1]).rows["customer"].to_list() == NAMES[::-1]
    for unindexed in (frame.reset_index(drop=True), frame.to_numpy()):
        assert analysis.model.apply(unindexed).labels.tolist() == analysis.labels.tolist()
