from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from covey.table.dataframes import to_polars_frame
from covey.table.schema import ColumnSchema, Kind, Schema
from covey.table.table import Table
from tests.support import run_python

nan = np.nan
PEOPLE = {
    "age": [45, 10, None, 30],
    "city": ["Oslo", None, "Lima", "Bern"],
    "member": [True, False, None, True],
    "born": [date(1970, 1, 2), date(1970, 1, 11), None, date(1969, 12, 31)],
}
PEOPLE_ENCODED = [[45, 2, 1, 1], [10, nan, 0, 10], [nan, 1, nan, nan], [30, 0, 1, -1]]
CONTAINERS = {
    "dict": dict,
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda table: pd.DataFrame(table).convert_dtypes(),
    "arrow pandas": lambda table: pa.table(table).to_pandas(types_mapper=pd.ArrowDtype),
    "pyarrow": pa.table,
    "records": lambda table: pl.DataFrame(table).to_dicts(),
    "rows": lambda table: pl.DataFrame(table).rows(),
    "objects": lambda table: np.array(pl.DataFrame(table).rows(), object),
}


def infer_single_column(values, kind=None):
    return Schema.infer({"c": values}, None if kind is None else {"c": kind}).columns[0]


@pytest.mark.parametrize("container", CONTAINERS)
def test_all_containers_encode_identically(container):
    table = CONTAINERS[container](PEOPLE)
    schema = Schema.infer(table)
    assert [c.kind for c in schema.columns] == ["numeric", "nominal", "binary", "numeric"]
    values, unseen = schema.encode(table)
    assert_array_equal(values, PEOPLE_ENCODED)
    assert unseen == {}
    assert to_polars_frame(table).null_count().row(0) == (1, 1, 1, 1)


def test_pandas_nullable_columns():
    table = pd.DataFrame(PEOPLE).convert_dtypes()
    assert_array_equal(Schema.infer(table).encode(table).values, PEOPLE_ENCODED)


def test_pandas_periods_are_categories():
    assert infer_single_column(pd.Series(pd.period_range("2020", periods=3, freq="Y"))).levels == (
        "2020",
        "2021",
        "2022",
    )


def test_ordered_dtypes_are_ordinal_and_keep_unused_levels():
    order, column = ["low", "mid", "high"], ["high", None, "low"]
    ordered = pd.DataFrame({"c": pd.Categorical(column, order, ordered=True)})
    for table in (
        ordered,
        pa.table(ordered),
        pl.DataFrame({"c": pl.Series(column, dtype=pl.Enum(order))}),
    ):
        schema = Schema.infer(table)
        assert schema.columns == (ColumnSchema("c", Kind.ORDINAL, ("low", "mid", "high")),)
        assert_array_equal(schema.encode(table).values[:, 0], [2, nan, 0])
    assert infer_single_column(pd.Series(pd.Categorical(column, order))).levels == ("high", "low")


def test_ordinal_text_requires_explicit_order():
    column = ["mid", "low", "high"]
    with pytest.raises(ValueError, match="from low to high"):
        infer_single_column(column, "ordinal")
    assert infer_single_column(column, ["low", "mid", "high"]) == ColumnSchema(
        "c", "ordinal", ("low", "mid", "high")
    )
    with pytest.raises(ValueError, match="'mid', which is not among"):
        infer_single_column(column, ["low", "high"])
    assert infer_single_column(["10+", "2-4", "5-9"], "ordinal").levels == ("2-4", "5-9", "10+")
    assert infer_single_column([10, -2, 9.5], "ordinal").levels == ("-2", "9.5", "10")


def test_levels_ignore_case_and_whitespace():
    table = {"c": ["New York", " new  york", "New York", "NEWYORK", "Lima ", " ", "1 2", "12"]}
    schema = Schema.infer(table)
    assert schema.columns[0].levels == ("1 2", "12", "Lima", "New York")
    values, unseen = schema.encode(table)
    assert_array_equal(values[:, 0], [3, 3, 3, 3, 2, nan, 0, 1])
    assert unseen == {}


def test_declared_levels_are_not_merged():
    genotypes = pl.Series(["Aa", "aa", "AA"], dtype=pl.Enum(["aa", "Aa", "AA"]))
    table = {"c": genotypes}
    assert_array_equal(Schema.infer(table).encode(table).values[:, 0], [1, 0, 2])


@pytest.mark.parametrize(
    "fit_values", [[1, 2, 3], [1.0, 2.0, 3.0], ["1", "2.0", "3"], [1, "2", 3.0]]
)
@pytest.mark.parametrize("new_values", [[3, 1], [3.0, 1.0], ["3.0", "1"], np.array([3, 1], "u1")])
def test_numeric_level_matches_across_dtypes(fit_values, new_values):
    schema = Schema.infer({"c": fit_values}, "nominal")
    assert_array_equal(schema.encode({"c": new_values}).values[:, 0], [2, 0])


def test_leading_zeros_and_large_integers_are_distinct_levels():
    assert infer_single_column(["01", "001", "1"]).levels == ("001", "01", "1")
    assert len(infer_single_column([2**70, 2**70 + 1], "nominal").levels) == 2
    assert len(infer_single_column([2**60, 2**60 + 1, None], "nominal").levels) == 2


def test_unseen_levels_are_missing_and_counted():
    schema = Schema.infer({"c": ["a", "b", "c"]})
    values, unseen = schema.encode({"c": ["z", "B", "Z ", "z", None, "y"]})
    assert_array_equal(values[:, 0], [nan, 1, nan, nan, nan, nan])
    assert unseen == {"c": {"y": 1, "z": 3}}


@pytest.mark.parametrize(
    ("column", "codes"),
    [
        ([1, 1], [1, 1]),
        ([0, 0], [0, 0]),
        ([True, True], [1, 1]),
        ([2, 1], [1, 0]),
        (["Yes", "yes", "No"], [1, 1, 0]),
        (["present", "absent"], [1, 0]),
        (["no", "daily", "daily"], [0, 1, 1]),
        (["well", "ill", "well"], [0, 1, 0]),
        (["x", None], [1, nan]),
    ],
)
def test_asymmetric_binary_encodes_presence_as_one(column, codes):
    schema = Schema.infer({"c": column}, "asymmetric_binary")
    assert len(schema.columns[0].levels) == 2
    assert_array_equal(schema.encode({"c": column}).values[:, 0], codes)


def test_only_two_distinct_integers_are_binary():
    assert infer_single_column([1, 2, nan, 2]) == ColumnSchema("c", Kind.BINARY, ("1", "2"))
    for column in [0.5, 1.5], [0] * 50 + [1, 2], [3, 3], [nan, nan]:
        assert infer_single_column(column).kind == Kind.NUMERIC


def test_columns_are_matched_by_name_in_any_order():
    schema = Schema.infer(PEOPLE)
    shuffled = {"extra": [0] * 4} | dict(reversed(PEOPLE.items()))
    assert_array_equal(schema.encode(shuffled).values, PEOPLE_ENCODED)
    with pytest.raises(ValueError, match=r"lacks column 'age'\. Did you mean 'Age'"):
        schema.encode(pl.DataFrame(PEOPLE).rename({"age": "Age"}))
    with pytest.raises(ValueError, match="has 2 columns, but 4"):
        schema.encode(np.zeros((3, 2)))


def test_kinds_accepts_names_or_indices():
    table = {"a": [1, 2, 3], "b": [4, 5, 6]}
    for kinds in {"b": "nominal"}, {1: "nominal"}, {-1: Kind.NOMINAL}, ["numeric", "nominal"]:
        assert [c.kind for c in Schema.infer(table, kinds).columns] == ["numeric", "nominal"]


def test_temporal_values_encode_as_days():
    table = {
        "moment": [datetime(1970, 1, 2, 12), None],
        "span": [timedelta(hours=6), timedelta(2)],
        "text": ["1970-01-03", ""],
    }
    values = Schema.infer(table, "numeric").encode(table).values
    assert_array_equal(values, [[1.5, 0.25, 2], [nan, 2, nan]])


@pytest.mark.parametrize(
    ("table", "kinds", "message"),
    [
        ({"a": [1]}, {"b": "nominal"}, "kinds names 'b'"),
        ({"a": [1]}, "category", "not a kind"),
        ({"a": [1]}, ["numeric"] * 2, "a list of 1"),
        ({"a": [1, 2, 3]}, "binary", "has 3 levels"),
        ({"a": ["1", "two"]}, "numeric", "row 1 is 'two'"),
        ({"a": [1, 2, np.inf]}, None, "infinity in row 2, column 'a'"),
        ({"a": [1], "b": [1, 2]}, None, "'b' has 2 values"),
        ({"a": []}, None, "no rows"),
        (pl.DataFrame({"a": [[1], [2]]}), None, "neither numbers nor categories"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), None, "2 columns are named 'a'"),
        (np.arange(3), None, "Reshape"),
        ({"a": np.arange(100_001)}, "nominal", "over 100,000 distinct values"),
    ],
)
def test_invalid_input_raises(table, kinds, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(table, kinds).encode(table)


def test_paths_and_sparse_matrices_raise():
    for table, message in ("data.csv", "read_table"), (sparse.eye_array(2), "toarray"):
        with pytest.raises(TypeError, match=message):
            Schema.infer(table)


@given(
    st.lists(st.sampled_from([nan, -128, 0, 1, 2, 127, 0.5, 5000]), min_size=1, max_size=20),
    st.sampled_from(["f8", "f4", "i8", "i1"]),
)
def test_numeric_level_codes_are_ranks(column, dtype):
    column = np.array(column)
    column = (column if dtype[0] == "f" else np.nan_to_num(column).clip(-128, 127)).astype(dtype)
    distinct = sorted({value for value in column.tolist() if value == value})
    schema = Schema.infer(column[:, None], "nominal")
    assert [float(level) for level in schema.columns[0].levels] == distinct
    ranks = [distinct.index(value) if value == value else nan for value in column.tolist()]
    assert_array_equal(schema.encode(column[:, None]).values[:, 0], ranks)


def test_long_table_is_stacked_in_order():
    X = np.random.default_rng(0).normal(size=(100_000, 3))
    frame = pl.DataFrame(X)
    assert_array_equal(Schema.infer(frame).encode(frame).values, X)


def test_numeric_array_does_not_use_polars():
    output = run_python("""
        import numpy as np, polars
        from covey.table.schema import Schema
        polars.Series.__init__ = polars.DataFrame.__init__ = None
        X = np.array([[1.5, 3], [2.5, 7], [0.5, 9]])
        print(Schema.infer(X, {1: "nominal"}).encode(X).values.tolist())
    """)
    assert output == "[[1.5, 0.0], [2.5, 1.0], [0.5, 2.0]]"


@pytest.mark.parametrize("dtype", [np.float64, object])
def test_take_preserves_names_and_has_names(dtype):
    X, row_indices = np.arange(12.0).reshape(6, 2).astype(dtype), np.array([4, 1])
    for table in Table(X), Table(X).rename_columns(["a", "b"]):
        taken = table.take(row_indices)
        assert (taken.names, taken.has_names) == (table.names, table.has_names)
        assert Schema.infer(table).encode(taken).values.tolist() == X[row_indices].tolist()
