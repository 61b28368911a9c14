"""`covey pca` describes a category of many levels, and does not decompose it."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from covey.analysis.column_selection import ColumnSettings
from covey.analysis.inputs import read_input
from covey.analysis.pca.pipeline import reduce_table
from covey.analysis.summary.summary import summarize_reduction
from covey.report.pages import render_reduction_page
from tests.roles import get_reasons, select_roles

rng = np.random.default_rng(0)
TEAMS = rng.integers(15, size=150)
TABLE = pl.from_numpy(rng.normal(size=(150, 4)) + TEAMS[:, None] / 4).with_columns(
    team=pl.Series([f"<b>{team}" if team else None for team in TEAMS]),
    side=rng.choice(["left", "center", "right"], 150),
)


def run_reduction(table, **settings):
    settings = ColumnSettings(scaling="auto", **settings)
    return reduce_table(read_input(table, {}), settings, 2, 0, lambda _: None)


def test_components_are_those_without_the_category():
    reduction = run_reduction(TABLE)
    assert reduction.variance_ratios == run_reduction(TABLE.drop("team")).variance_ratios
    assert reduction.build_output_rows().columns == ["team", "pc1", "pc2"]
    page = render_reduction_page(reduction, summarize_reduction(reduction))
    assert "figure-supplementary-0" in page
    assert "<b>1" not in page.partition("<footer>")[0]


def test_weighted_level_means_match_repeated_rows():
    weights = np.arange(150) % 3
    reduction = run_reduction(TABLE.with_columns(w=weights), weight="w")
    rows = reduction.build_output_rows()[np.repeat(np.arange(150), weights)].drop_nulls("team")
    (category,) = reduction.supplementary
    expected = dict(rows.group_by("team").agg(pl.col("pc1").mean()).rows())
    assert {level.level: level.mean_scores[0] for level in category.levels} == pytest.approx(
        expected
    )
    scores = pl.col("pc1", "pc2")
    assert_allclose(
        category.eta_squared, rows.select(scores.mean().over("team").var() / scores.var()).row(0)
    )


def test_chance_is_that_of_a_one_way_anova():
    (category,) = run_reduction(TABLE).supplementary
    assert category.chance_eta_squared == pytest.approx(13 / (np.count_nonzero(TEAMS) - 1))


def test_category_is_decomposed_if_requested_or_if_little_else_is_left():
    assert not get_reasons(select_roles(TABLE))
    assert not get_reasons(
        select_roles(TABLE, allows_supplementary=True, kinds={"team": "nominal"})
    )
    assert not get_reasons(select_roles(TABLE.select("team", "side"), allows_supplementary=True))
