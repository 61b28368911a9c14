"""Bands of another column, and functions of such bands, are not features."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest

from covey.analysis.roles import derived_columns
from covey.analysis.roles.bands import find_ordered_sources
from covey.table.column_selection import Reason, assign_roles
from covey.table.partitioned import to_any_table
from tests.roles import get_reasons, make_rfm, score_quantiles, select_roles
from tests.table.partitioning import make_uneven_edges, to_dask_frame

ROW_COUNT = 400
rng = np.random.default_rng(0)
AMOUNT, NOISE = rng.lognormal(3, 1, ROW_COUNT), rng.normal(size=ROW_COUNT)
AGE, CLASSES = rng.integers(18, 80, ROW_COUNT), np.arange(ROW_COUNT) % 4
WORDS = np.array(["mouse", "cat", "dog", "horse", "whale"])
MOSTLY_ONE = np.where(rng.random(ROW_COUNT) < 0.9, 1, rng.integers(2, 12, ROW_COUNT))
RFM_DERIVED = ["R", "F", "M", "code", "total", "segment", "tier"]


def add_missing(values, step):
    return np.where(np.arange(len(values)) % step, values, np.nan)


@pytest.mark.parametrize(
    ("values", "bands"),
    [
        (AMOUNT, score_quantiles(AMOUNT)),
        (AMOUNT, 11 - score_quantiles(AMOUNT, 10)),
        (AMOUNT, WORDS[score_quantiles(AMOUNT) - 1]),
        (AMOUNT, np.median(AMOUNT) < AMOUNT),
        (AMOUNT.round(), score_quantiles(AMOUNT, 4)),
        (AGE, WORDS[np.digitize(AGE, [25, 35, 50, 65])]),
        (AGE, AGE // 10 * 10),
        (MOSTLY_ONE, score_quantiles(MOSTLY_ONE)),
        (AGE % 11, WORDS[np.digitize(AGE % 11, [7, 9])]),
        (add_missing(AMOUNT, 5), add_missing(score_quantiles(AMOUNT), 5)),
        (add_missing(AGE, 5), np.where(np.arange(ROW_COUNT) % 5, WORDS[AGE // 20], "unasked")),
        (AMOUNT[:40], score_quantiles(AMOUNT[:40])),
    ],
)
def test_bands_are_derived(values, bands):
    selection = select_roles({"b": bands, "other": NOISE[: len(values)], "a": values})
    assert get_reasons(selection) == {"b": Reason.DERIVED}
    assert selection.derivations["b"].sources == ("a",)


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        pytest.param(AMOUNT, score_quantiles(np.log(AMOUNT) + 0.1 * NOISE), id="correlated"),
        pytest.param(NOISE + 10 * CLASSES, WORDS[CLASSES], id="separated classes"),
        pytest.param(AMOUNT[:16], score_quantiles(AMOUNT[:16], 2), id="small table"),
        pytest.param(AMOUNT * (CLASSES == 3), WORDS[CLASSES], id="amount of one level"),
        pytest.param(add_missing(AMOUNT, 2), score_quantiles(AMOUNT), id="incomplete source"),
        pytest.param(CLASSES, WORDS[CLASSES], id="labels of codes"),
        pytest.param(AMOUNT, AMOUNT.max() == AMOUNT, id="one flagged row"),
    ],
)
def test_related_category_is_kept(values, levels):
    assert get_reasons(select_roles({"a": values, "b": levels})) == {}


def test_bands_of_a_short_scale_need_its_name():
    answers = AGE % 5
    assert list(select_roles({"Q1": answers, "Q1_top2": answers > 2}).derivations) == ["Q1_top2"]
    assert not select_roles({"Q1": answers, "owns_car": answers > 2}).derivations


def test_correlated_survey_items_are_kept():
    for row_count in 12, 30, 100, 500:
        generator = np.random.default_rng(row_count)
        scores = generator.normal(size=(row_count, 1)) + 0.3 * generator.normal(
            size=(row_count, 30)
        )
        items = np.clip((scores * np.arange(1, 31) / 10).round(), -5, 5)
        assert select_roles(items).derivations == {}


@pytest.mark.parametrize("row_count", [150, 600, 12_000])
def test_codes_sums_and_segments_are_derived(row_count):
    table = make_rfm(row_count).sample(fraction=1, shuffle=True, seed=0)
    region = np.random.default_rng(1).choice(["north", "south"], row_count)
    selection = select_roles(table.with_columns(region=region))
    assert get_reasons(selection) == dict.fromkeys(RFM_DERIVED, Reason.DERIVED)
    assert selection.reported_columns == ["recency", "frequency", "monetary", "region"]
    assert selection.derivations["R"].description == "bands of recency"
    assert selection.derivations["segment"].description == "built from R and F"


def test_bands_are_kept_if_requested_or_if_their_source_is_not_used():
    table = make_rfm().select("recency", "monetary", "R", "M")
    assert list(select_roles(table, kinds={"R": "ordinal"}).derivations) == ["M"]
    assert list(select_roles(table, ignore=["monetary"]).derivations) == ["R"]
    assert not select_roles(table, use=table.columns).derivations


@pytest.mark.parametrize("has_missing", [False, True])
def test_partitioned_table_has_the_same_derivations(has_missing):
    frame = make_rfm(11_000).to_pandas()
    if has_missing:
        frame.loc[::50, "monetary"] = np.nan
    tables = map(to_any_table, (frame, to_dask_frame(frame, make_uneven_edges(len(frame)))))
    expected, actual = (
        derived_columns.find_derived_columns(table, assign_roles(table), set()) for table in tables
    )
    assert actual == expected
    assert list(actual) == RFM_DERIVED


def test_wide_table_compares_a_bounded_number_of_pairs(monkeypatch):
    compared_counts = []

    def count_sources(levels, columns, sources):
        compared_counts.append(len(sources))
        return find_ordered_sources(levels, columns, sources)

    monkeypatch.setattr(derived_columns, "find_ordered_sources", count_sources)
    X = np.random.default_rng(0).normal(size=(80, 600))
    table = pl.from_numpy(X).with_columns(
        column_3_quartile=score_quantiles(X[:, 3], 4), grade=score_quantiles(X[:, 590], 4)
    )
    assert list(select_roles(table).derivations) == ["column_3_quartile", "grade"]
    assert max(compared_counts) <= 101


def has_ordered_intervals(levels, values):
    groups = [values[levels == level] for level in np.unique(levels)]
    groups = [group[group == group] for group in groups if (group == group).any()]
    return any(
        all(order[index].max() <= order[index + 1].min() for index in range(len(order) - 1))
        for order in permutations(groups)
    )


def test_ordered_sources_match_reference():
    generator, match_count = np.random.default_rng(0), 0
    for _ in range(60):
        levels = generator.integers(3, size=generator.integers(4, 70)).astype(float)
        is_perturbed = generator.random((8, len(levels))) < 0.04
        columns = generator.permutation(3)[levels.astype(int)] + generator.integers(
            2, size=(8, len(levels))
        )
        columns = columns + is_perturbed * generator.choice([-2, 2, np.nan], columns.shape)
        expected = [index for index in range(8) if has_ordered_intervals(levels, columns[index])]
        assert find_ordered_sources(levels, columns, np.arange(8)).tolist() == expected
        match_count += len(expected)
    assert 100 < match_count < 400
