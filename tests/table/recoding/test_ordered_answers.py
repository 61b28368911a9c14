import polars as pl
import pytest

from tests.table.recoding.helpers import draw, recode

AGREEMENT = [
    "Strongly disagree",
    "Disagree",
    "Neither agree nor disagree",
    "Agree",
    "Strongly agree",
]


@pytest.mark.parametrize(
    "levels",
    [
        AGREEMENT,
        ["DISAGREE", "Somewhat Disagree", "Somewhat Agree", "AGREE"],
        ["Very dissatisfied", "Dissatisfied", "Neutral", "Satisfied", "Very satisfied"],
        ["Very unfavorably", "Neither favorably nor unfavorably (neutral)", "Very favorably"],
        ["Not at all important", "Slightly important", "Very important", "Extremely important"],
        ["Never", "Rarely", "Sometimes", "Often", "Always"],
        ["Never", "Once a year", "Every three months", "Once a week", "More than once a week"],
        ["Poor", "Fair", "Good", "Very good", "Excellent"],
        ["XS", "S", "M", "L"],
        ["1 - Agree", "2 - Neutral", "3 - Disagree"],
        ["Under 18", "18-29", "30 - 44", "45 to 59", "60+"],
        ["$0 to $9,999", "$10,000 to $24,999", "$100,000 to $124,999", "$200,000 and up"],
        ["Less than 25k", "25-50k", "50k-100k", "Over 100k"],
        ["9 or younger", "10", "11", "12 or older"],
        ["None", "Less than a year", "1-2 years", "More than 2 years"],
        ["1-6 days", "1-3 weeks", "1-11 months", "1 year or more"],
    ],
)
def test_levels_are_ordered_without_off_scale_answers(levels):
    values = draw([*levels, "Don\u2019t know / N/A"])
    _, recoded = recode({"x": values})
    assert recoded["x"].dtype == pl.Enum(levels)
    assert recoded["x"].to_list() == [value if value in levels else None for value in values]


@pytest.mark.parametrize(
    "levels",
    [
        ["Yes", "No", "Don't know"],
        ["Agree", "Disagree"],
        ["Good", "Poor", "Blue"],
        ["S", "M", "L"],
        ["1 - Married", "2 - Single", "3 - Divorced"],
        ["1-0", "2-1", "1-3", "2-3"],
        ["1-2 times a week", "3-4 times a month", "5-6 cats"],
        ["Zone 1", "Zone 2", "Zone 3"],
    ],
)
def test_other_levels_stay_nominal(levels):
    assert not recode({"x": draw(levels)})[0].rules


def test_unchosen_point_keeps_its_rank():
    columns = {"a": draw(AGREEMENT), "b": draw(AGREEMENT[::2]), "c": draw(AGREEMENT[3:])}
    assert recode(columns)[1].dtypes == [pl.Enum(AGREEMENT)] * 3


@pytest.mark.parametrize(
    ("levels", "expected"),
    [(["a", "b", "c", "Don't know"], ["a", "b", "c"]), (["a", "Not sure", "c"], None)],
)
def test_declared_order_loses_off_scale_level_unless_in_the_middle(levels, expected):
    _, recoded = recode({"x": pl.Series(draw(levels), dtype=pl.Enum(levels))})
    assert recoded["x"].dtype == pl.Enum(expected or levels)


def test_scales_file_extends_the_vocabulary(tmp_path):
    path, levels = tmp_path / "scales.toml", ["Sehr unwichtig", "Unwichtig", "Wichtig"]
    path.write_text(
        'off_scale = ["weiß nicht"]\n[scales.degree]\nwords = ["unwichtig/wichtig"]\n'
        'points = ["sehr {-}", "{-}", "{}|eher {}"]',
        "utf-8",
    )
    _, recoded = recode({"a": draw([*levels, "Weiß nicht"]), "b": draw(AGREEMENT)}, path)
    assert recoded.dtypes == [pl.Enum(levels), pl.Enum(AGREEMENT)]
    path.write_text("[scales.degree]\npoint = []")
    with pytest.raises(ValueError, match=r"scales.toml is not a valid scales file.*point"):
        recode({"a": levels}, path)


@pytest.mark.parametrize(
    "levels",
    [
        ["None", "1", "2", "3", "4+"],
        ["Unfamiliar", "Somewhat familiar", "Familiar", "Very familiar"],
    ],
)
def test_lowest_point_is_not_missing(levels):
    column = recode({"x": draw(levels)})[1]["x"]
    assert (column.dtype, column.null_count()) == (pl.Enum(levels), 0)


def test_numeric_code_among_words_is_missing():
    column = recode({"x": draw([*AGREEMENT, "-99"], 60)})[1]["x"]
    assert (column.dtype, column.null_count()) == (pl.Enum(AGREEMENT), 10)
