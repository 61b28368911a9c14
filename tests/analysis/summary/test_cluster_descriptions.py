import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import association, crosstab

import covey

LABELS = np.repeat([0, 1, 2], [400, 300, 200])


def make_blobs(rng):
    return {"x": rng.normal(10 * LABELS), "y": rng.normal(10 * (LABELS == 1))}


def make_answers(rng, missing_fraction):
    """Cluster 0 answers "Yes" if it answers at all, and the others mostly answer "No"."""
    answers = np.where((LABELS == 0) | (rng.random(len(LABELS)) < 0.1), "Yes", "No")
    missing_rows = np.arange(round(400 * missing_fraction))
    return pl.Series("answer", answers).scatter(missing_rows, None)


def explore_with_answers(missing_fraction):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(make_blobs(rng)).with_columns(make_answers(rng, missing_fraction))
    return covey.explore(table, 3, "kmeans").summary.clusters[0]


def test_trait_states_base_when_values_are_missing():
    (trait,) = (text for text in explore_with_answers(0.3).traits if text.startswith("answer"))
    assert trait.endswith("(base: the 70% of this group with a value)")


def test_mostly_missing_column_is_reported_as_blank():
    cluster = explore_with_answers(0.95)
    assert "answer" not in cluster.name
    assert [text for text in cluster.traits if text.startswith("answer")] == [
        "answer is blank for 95%, against 42% overall"
    ]


@pytest.mark.parametrize("is_numeric", [False, True])
def test_cluster_is_not_named_after_mostly_missing_column(is_numeric):
    answers = make_answers(np.random.default_rng(0), 0.95)
    column = (answers == "Yes") * 2.5 if is_numeric else answers
    assert covey.profile({"answer": column}, LABELS).names[0] == "many blanks"


def test_profile_figure_marks_mostly_missing_column():
    answers = make_answers(np.random.default_rng(0), 0.95)
    (heatmap, *_) = covey.plot.profiles(covey.profile({"answer": answers}, LABELS)).data
    assert heatmap.text[0][0] == "(100%)"
    assert heatmap.hovertext[0][0].endswith("Base: the 5% with a value")


def test_name_combines_two_levels_that_form_a_majority():
    rng = np.random.default_rng(0)
    levels = np.array(["hate", "dislike", "neutral", "like", "love"])
    codes = np.array([2, 0, 3])[LABELS] + (LABELS > 0) * (np.arange(len(LABELS)) % 2)
    codes = np.where(rng.random(len(LABELS)) < 0.2, 2, codes)
    name = covey.profile({"opinion": levels[codes]}, LABELS).names[1]
    assert name == "opinion = dislike or hate"


def test_name_uses_minority_level_with_strong_effect():
    has_claim = (LABELS == 2) & (np.arange(len(LABELS)) % 5 < 2)
    levels = np.where(has_claim, "claim", np.array(["a", "b", "c"])[np.arange(len(LABELS)) % 3])
    name = covey.profile({"status": levels, "x": np.array([-1, 1.5, 0])[LABELS]}, LABELS).names[2]
    assert name == "more often status = claim"


def test_many_moderate_effects_are_not_near_average():
    labels = np.arange(6000) % 3
    X = np.random.default_rng(0).normal(0.35 * (labels == 2)[:, None], size=(6000, 60))
    X[:, 0] = np.array([-1, 1, 0])[labels]
    assert covey.profile(X, labels).names[2].startswith("relatively high")


def test_random_labels_stay_near_average():
    rng = np.random.default_rng(0)
    names = covey.profile(rng.normal(size=(2000, 10)), rng.integers(2, size=2000)).names
    assert list(names.values()) == ["near average (0)", "near average (1)"]


@pytest.mark.parametrize(
    ("radii", "expected"), [((3, 1), ["wide", "narrow"]), ((1, 3, 2), ["narrow", "wide", "medium"])]
)
def test_concentric_rings_are_named_by_spread(radii, expected):
    labels, angles = np.arange(600) % len(radii), np.linspace(0, 2 * np.pi, 600)
    X = np.take(radii, labels)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    names = covey.profile(X, labels).names
    assert list(names.values()) == [f"{word} spread around the average" for word in expected]


def test_outlier_does_not_mask_cluster_difference():
    x = np.random.default_rng(0).normal(10.0 * LABELS)
    x[450] = 1e9
    profile = covey.profile({"x": x}, LABELS)
    assert (profile.names[0], profile.names[2]) == ("low x", "high x")
    assert profile.columns["effect"].abs().max() < 0.2


def explore_with_outcome(rates, **options):
    rng = np.random.default_rng(0)
    outcome = (rng.random(len(LABELS)) < np.array(rates)[LABELS]).astype(int)
    table = make_blobs(rng) | {"bought": outcome} | options.pop("columns", {})
    return covey.explore(table, 3, label="bought", **options).summary.agreement, outcome


def test_rare_outcome_is_reported_by_rate_and_association():
    agreement, outcome = explore_with_outcome([0.03, 0.1, 0.26])
    rates = [outcome[cluster == LABELS].mean() for cluster in range(3)]
    assert f"bought is 1 for {rates[2]:.0%} of group 2, {rates[1]:.0%} of group 1" in agreement.text
    counts = crosstab(outcome, LABELS).count
    assert agreement.cramers_v == pytest.approx(association(counts), abs=1e-3)
    assert agreement.p_value == pytest.approx(chi2_contingency(counts).pvalue)
    assert agreement.rates["1"] == pytest.approx(rates, abs=1e-4)


def test_independent_outcome_is_attributed_to_chance():
    assert "no more than chance" in explore_with_outcome([0.2, 0.2, 0.2])[0].text


def test_outcome_rates_are_weighted():
    weights = np.random.default_rng(1).uniform(0.9, 1.1, len(LABELS))
    agreement, outcome = explore_with_outcome([0.1, 0.2, 0.4], weight="w", columns={"w": weights})
    expected = np.bincount(LABELS, outcome * weights) / np.bincount(LABELS, weights)
    assert agreement.rates["1"] == pytest.approx(expected, abs=1e-4)
    assert agreement.text.endswith("by weight.")
