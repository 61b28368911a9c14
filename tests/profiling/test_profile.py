from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from covey import profile
from covey.profiling.medians import compute_weighted_median

N_ROWS = 300
LABELS = np.repeat([0, 1, 2], [150, 90, 60])


def make_customer_table():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "id": np.arange(N_ROWS),
            "income": rng.normal(np.array([50, 90, 20])[LABELS], 4),
            "spending": rng.normal(np.array([50, 20, 90])[LABELS], 4),
            "age": pl.Series(rng.integers(18, 80, N_ROWS)).scatter(np.arange(0, N_ROWS, 7), None),
            "town": np.where((LABELS == 1) | (rng.random(N_ROWS) < 0.1), "Leeds", "York"),
            "plan": pl.Series(rng.choice(["s", "m", "l"], N_ROWS), dtype=pl.Enum(["s", "m", "l"])),
            "joined": [date(2020, 1, 1) + timedelta(400 * int(label)) for label in LABELS],
            "comment": [f"said thing number {row} about it" for row in range(N_ROWS)],
        }
    )


def get_statistics(result, column, level=None):
    return result.columns.filter(pl.col("column") == column, pl.col("level").eq_missing(level))


@pytest.mark.parametrize("column", ["income", "age"])
def test_numeric_statistics_match_polars(column):
    table = make_customer_table()
    actual, values = get_statistics(profile(table, LABELS), column), table[column]
    for label, row in enumerate(actual.iter_rows(named=True)):
        cluster_values, other_values = (
            values.filter(label == LABELS),
            values.filter(label != LABELS),
        )
        expected = {
            "value": cluster_values.mean(),
            "sd": cluster_values.std(),
            "median": cluster_values.median(),
            "overall": values.mean(),
            "overall_median": values.median(),
            "missing": cluster_values.is_null().mean(),
            "effect": (cluster_values.mean() - other_values.mean()) / values.std(ddof=0),
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert len(actual) == 3


def test_levels_ranks_dates_and_skipped_columns():
    table = make_customer_table()
    result = profile(table, LABELS, used=["income", "spending"])
    in_leeds = (table["town"] == "Leeds").to_numpy()
    leeds = get_statistics(result, "town", "Leeds")
    assert_allclose(leeds["value"], [in_leeds[label == LABELS].mean() for label in range(3)])
    assert leeds["effect"][1] == pytest.approx(
        np.pi - 2 * np.arcsin(in_leeds[LABELS != 1].mean() ** 0.5)
    )
    assert not leeds["used"].any()
    assert get_statistics(result, "plan")["overall"][0] == pytest.approx(
        table["plan"].to_physical().mean() + 1
    )
    assert (
        get_statistics(result, "joined")["date"].to_list()
        == table["joined"].unique().sort().to_list()
    )
    assert result.skipped == {"id": "counter", "comment": "free text"}
    assert result.columns.write_csv().startswith("cluster,name,column,level,kind,used,value")


def test_share_of_total_is_only_for_additive_columns():
    table = make_customer_table().with_columns(
        spending_score=pl.col("spending"), profit=pl.col("income") - 50
    )
    inferred_totals = profile(table, LABELS).columns.drop_nulls("share_of_total")
    assert set(inferred_totals["column"]) == {"income", "spending"}
    expected = np.bincount(LABELS, table["spending"]) / table["spending"].sum()
    assert_allclose(inferred_totals.filter(column="spending")["share_of_total"], expected)
    explicit_totals = profile(table, LABELS, totals=["age"]).columns.drop_nulls("share_of_total")
    assert set(explicit_totals["column"]) == {"age"}


def test_names_and_distinguishing_columns():
    result = profile(make_customer_table(), LABELS, used=["income", "spending", "age"])
    assert result.names == {
        0: "near average",
        1: "high income, low spending",
        2: "low income, high spending",
    }
    assert "1: high income, low spending (30%, size 90)" in repr(result)
    first = result.distinguishing(1).filter(cluster=1).row(0, named=True)
    assert (first["column"], first["level"]) == ("town", "Leeds")
    assert profile(make_customer_table(), LABELS, used="town").names[1] == "town = Leeds"


def test_distinct_clusters_get_distinct_names():
    labels = np.repeat([0, 1, 2, 3], 20)
    names = profile({"x": np.array([-9, -5.5, 5, 9.5])[labels]}, labels).names
    assert list(names.values()) == ["very low x", "low x", "high x", "very high x"]
    rng = np.random.default_rng(0)
    assert (
        len(set(profile(rng.normal(size=(900, 2)), rng.integers(40, size=900)).names.values()))
        == 40
    )


def test_typical_rows_are_nearest_to_median():
    result = profile({"x": [9, 1.5, 5, 4, 0, 100, 101]}, list("aaaaabb"))
    assert result.clusters["typical_rows"].to_list() == [[3, 2, 1], [5, 6]]


def test_weights_match_repeated_rows():
    table, weights = (
        make_customer_table().drop("id", "comment"),
        np.random.default_rng(0).integers(0, 4, N_ROWS),
    )
    weighted = profile(table, LABELS, sample_weight=weights)
    repeated = profile(table[np.arange(N_ROWS).repeat(weights)], LABELS.repeat(weights))
    assert_frame_equal(weighted.columns, repeated.columns)
    assert weighted.clusters["size"].equals(repeated.clusters["size"])


@pytest.mark.parametrize("n_values", [3, 50_000])
def test_weighted_median_of_large_input_matches_numpy(n_values):
    rng = np.random.default_rng(0)
    values, weights = rng.integers(n_values, size=20_000) / 7, rng.integers(1, 5, 20_000)
    for single_weight in 1, 30_000:
        weights[1] = single_weight
        assert compute_weighted_median(values, weights.astype(float)) == np.median(
            values.repeat(weights)
        )


@pytest.mark.parametrize("n_rows", [40_960, 40_961])
@pytest.mark.parametrize("n_values", [2, 3, 10**9])
def test_median_of_large_input_matches_numpy(n_rows, n_values):
    values = np.random.default_rng(0).integers(n_values, size=n_rows) / 7
    adversarial = np.where(np.arange(n_rows) % 10, values, -1)  # The pilot samples only -1.
    for column in values, np.sort(values), adversarial, np.arange(n_rows) // 20_480 * 1.0:
        assert compute_weighted_median(column, None) == np.median(column)
        assert compute_weighted_median(column, np.ones(n_rows)) == np.median(column)


@pytest.mark.parametrize("n_clusters", [2, 700])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_statistics_match_pandas_for_large_and_small_clusters(n_clusters, is_weighted):
    rng = np.random.default_rng(0)
    labels, x = rng.integers(n_clusters, size=2000), rng.normal(size=2000).round(1)
    x[::5] = np.nan
    weights = rng.integers(0, 4, 2000) if is_weighted else np.ones(2000, int)
    actual = profile({"x": x}, labels, sample_weight=weights if is_weighted else None)
    grouped = pd.Series(x.repeat(weights)).groupby(labels.repeat(weights))
    expected = grouped.agg(["mean", "std", "median"]).reindex(np.unique(labels))
    assert_allclose(actual.columns.select("value", "sd", "median"), expected, atol=1e-12)
    for label, typical in actual.clusters.select("cluster", "typical_rows").iter_rows():
        assert len(typical) == min(3, np.count_nonzero(weights[labels == label]))
        assert (labels[typical] == label).all()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_profile_is_scale_invariant(scale):
    x = np.random.default_rng(0).normal(LABELS)
    unscaled, scaled = profile({"x": x}, LABELS), profile({"x": x * scale}, LABELS)
    assert_frame_equal(unscaled.clusters, scaled.clusters)
    assert_allclose(scaled.columns["sd"], scale * unscaled.columns["sd"].to_numpy())
    assert_allclose(scaled.columns["effect"], unscaled.columns["effect"])


def test_noise_is_counted_and_excluded():
    table, labels = make_customer_table(), np.where(np.arange(N_ROWS) % 5, LABELS, -1)
    result = profile(table, labels)
    assert result.n_unplaced == 60
    assert_frame_equal(
        result.columns, profile(table.filter(labels >= 0), labels[labels >= 0]).columns
    )


def test_std_and_effect_are_translation_invariant():
    unshifted, shifted = (
        profile({"x": np.array([0, 1, 10.5, 11]) + shift}, [0, 0, 1, 1]) for shift in (0, 1.7e12)
    )
    assert_frame_equal(
        unshifted.columns.select("sd", "effect"), shifted.columns.select("sd", "effect")
    )


def test_one_cluster_and_empty_or_constant_columns():
    table = pd.DataFrame({"x": [1.5, 2, 4], "same": 0.1, "none": np.nan, "town": ["a", None, "b"]})
    result = profile(table, [0, 0, 0])
    assert result.names == {0: "all rows"}
    assert result.columns["effect"].to_list() == [0, 0, 0, 0]
    assert result.skipped == {"none": "all missing"}


def test_cluster_with_only_missing_values_or_zero_weight():
    result = profile(
        {"x": [1.5, 2, np.nan, 7], "t": ["a", "b", None, "a"]},
        [0, 0, 1, 2],
        sample_weight=[1, 1, 1, 0],
    )
    assert get_statistics(result, "x")["value"].to_list() == [1.75, None, None]
    assert result.clusters["size"].to_list() == [2, 1, 0]


def test_rare_levels_are_pooled():
    towns = [f"town {code}" for code in np.random.default_rng(0).integers(30, size=N_ROWS)]
    actual = profile({"town": towns}, LABELS).columns.filter(cluster=0)
    assert (len(actual), actual["level"][-1]) == (20, "(other)")
    assert actual["value"].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (LABELS[1:], {}, "has 300 rows"),
        ([-1] * N_ROWS, {}, "No row is in a cluster"),
        (LABELS, {"used": ["incme"]}, "Did you mean 'income'"),
    ],
)
def test_invalid_arguments_raise(labels, options, message):
    with pytest.raises(ValueError, match=message):
        profile(make_customer_table(), labels, **options)
