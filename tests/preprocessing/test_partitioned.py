from unittest.mock import patch

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from covey import TableEncoder
from covey.dataset.partitions import Engine, Partitions, Task
from covey.preprocessing import quantiles
from covey.preprocessing.encoding import SCALINGS, fit_encoding
from covey.preprocessing.quantiles import compute_quantiles
from covey.preprocessing.validation import attach_weights
from covey.table.column_selection import assign_roles, build_used_schema
from covey.table.partitioned import PartitionedTable
from covey.table.schema import Schema
from covey.table.table import Table
from tests.table.partitioning import make_edge_case_table, make_uneven_edges, to_dask_frame


class CountingEngine(Engine):
    n_passes = 0

    def reduce(self, tasks, merge):
        self.n_passes += 1
        return super().reduce(tasks, merge)


def make_partitioned_table(frames):
    tasks = [Task(frame.copy) for frame in frames]
    partitions = Partitions(tasks, CountingEngine(), list(map(len, frames)))
    return PartitionedTable(partitions.map(Table), Table(frames[0]).names)


def split_frame(frame, n_partitions):
    return [frame.iloc[rows] for rows in np.array_split(np.arange(len(frame)), n_partitions)]


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize(("n_rows", "weighting"), [(300, "lazy"), (300, "held"), (12_000, None)])
def test_dask_frame_encoding_matches_in_memory(scaling, n_rows, weighting):
    frame = make_edge_case_table(n_rows)
    weights = None
    if weighting:
        weights = np.random.default_rng(1).choice([0, 0.3, 1, 7], n_rows)
        weights[: n_rows // 7], weights[-1] = 0, 1
    sample_weight = da.from_array(weights, chunks=70) if weighting == "lazy" else weights
    expected, encoder = TableEncoder(scaling=scaling), TableEncoder(scaling=scaling)
    values = encoder.fit_transform(
        to_dask_frame(frame, make_uneven_edges(n_rows)), sample_weight=sample_weight
    )
    assert isinstance(values, da.Array)
    assert_allclose(values, expected.fit_transform(frame, sample_weight=weights), atol=1e-10)
    assert encoder.roles_ == expected.roles_
    assert "city=Quito" in encoder.get_feature_names_out()


def test_dask_array_with_unknown_chunks_matches_in_memory():
    X = np.random.default_rng(0).lognormal(size=(500, 4)).astype("f4")
    X[:100, 0] = 0
    lazy = da.from_array(X, chunks=(90, 3))
    lazy, X = lazy[lazy[:, 0] > 0], X[100:]
    encoder = TableEncoder().fit(lazy)
    assert_allclose(encoder.transform(lazy), TableEncoder().fit_transform(X), atol=1e-10)


def test_ids_are_detected_across_partitions():
    roles = assign_roles(make_partitioned_table(split_frame(make_edge_case_table(400), 200)))
    assert {role.name: role.reason for role in roles if not role.used} == {
        "row": "counter",
        "ticket": "id",
        "email": "email addresses or phone numbers",
        "joined": "date",
        "wave": "constant",
    }


@settings(max_examples=40)
@given(st.integers(0, 10_000), st.sampled_from([1, 9, 200, 3000]), st.integers(1, 6), st.booleans())
def test_binned_quantiles_match_sorted_quantiles(seed, n_rows, n_partitions, is_weighted):
    rng = np.random.default_rng(seed)
    spread = rng.lognormal(0, 2, (n_rows, 1)) * [1, 1, -1, 1, 1]
    X = np.where(
        rng.random(spread.shape) < [1, 0.5, 0.009, 0.004, 0.1], spread, [0, 0, 5, 0, np.nan]
    )
    X = np.c_[X, X[:, 0].round(), rng.random(n_rows) < 0.5, np.full(n_rows, np.nan)]
    weights = rng.choice([0.1, 1, 1, 1, 500], n_rows) if is_weighted else None
    schema = Schema.infer(X, "numeric")
    partitioned = attach_weights(make_partitioned_table(np.array_split(X, n_partitions)), weights)
    expected = compute_quantiles(Table(X).with_weights(weights), schema)
    with patch.object(quantiles, "_MAX_ROWS_TO_SORT", 0):
        in_memory = compute_quantiles(Table(X).with_weights(weights), schema)
    for actual, reference in zip(
        compute_quantiles(partitioned, schema) + in_memory, 2 * expected, strict=True
    ):
        # The maximum is exact only to its bin, unless the column is discrete.
        assert_array_equal(
            actual and actual[:2] + actual[3:-1], reference and reference[:2] + reference[3:-1]
        )


@pytest.mark.parametrize(("scaling", "max_passes"), [("balanced", 5), ("standard", 2)])
def test_pass_count_is_bounded(scaling, max_passes):
    frame = make_edge_case_table(20_000).drop(columns="email")
    partitioned = make_partitioned_table(split_frame(frame, 3))
    encoding = fit_encoding(partitioned, build_used_schema(assign_roles(partitioned)), scaling)
    assert partitioned.tables.engine.n_passes <= max_passes
    row_indices = np.array([19_999, 4, 7000])
    assert_array_equal(
        encoding.to_dataset(partitioned).take(row_indices).values,
        encoding.transform(frame).values[row_indices],
    )


def test_all_missing_partition_does_not_affect_kind():
    frames = [
        pd.DataFrame({"a": [None] * 2, "b": np.nan}),
        pd.DataFrame({"a": [1.5, 4], "b": ["x", "y"]}),
    ]
    encoder = TableEncoder(scaling="none")
    values = encoder.fit(make_partitioned_table(frames)).transform(pd.concat(frames))
    assert_array_equal(values, [[np.nan] * 2, [np.nan] * 2, [1.5, 0], [4, 1]])


@pytest.mark.parametrize("scaling", ["balanced", "standard"])
@pytest.mark.parametrize(
    ("later_partition", "kinds", "message"),
    [
        ({"a": [1.5, np.inf]}, None, "infinity in row 4, column 'a'"),
        ({"a": ["x", "y"]}, None, "holds numbers in some rows and text in later ones"),
        ({"b": [1, 2], "c": 0}, None, "lacks column 'a'"),
        ({"a": np.arange(999) + 0.25}, "nominal", "over 1,000 distinct values"),
    ],
)
def test_invalid_later_partition_raises(scaling, later_partition, kinds, message):
    partitioned = make_partitioned_table(
        [pd.DataFrame({"a": [0.5, 1, 7]}), pd.DataFrame(later_partition)]
    )
    with pytest.raises(ValueError, match=message):
        TableEncoder(kinds=kinds, scaling=scaling).fit(partitioned)


def test_missing_column_in_lazy_table_raises_eagerly():
    frame = make_edge_case_table(50)
    with pytest.raises(ValueError, match="lacks column 'age'"):
        TableEncoder().fit(frame).transform(to_dask_frame(frame.drop(columns="age"), [0, 20]))
