from itertools import permutations

import pytest

from tests.table.recoding.helpers import draw, recode


@pytest.mark.parametrize(
    "expected",
    [
        {"<0.01": 0.005, "< 0.2": 0.1, "0.5": 0.5, "1.5": 1.5, "2": 2, ">500": 500, "ND": 0.005},
        {"<0,01": 0.005, "0,5": 0.5, "1,25": 1.25, "1.234,5": 1234.5},
        {"<LOD": 0.25, "0.5": 0.5, "1.5": 1.5, "2": 2},
        {"12.3 p": 12.3, "24.6*": 24.6, "7 (e)": 7, "-1 bp": -1, "3": 3, ":": None, ": c": None},
        {"339108003p": 339108003, "5806081ep": 5806081, "76177": 76177, "34590": 34590},
        {"12 kg": 12, "1,200.5 kg": 1200.5, "3kg": 3, "<1 kg": 0.5},
        {"1 year": 1, "2 years": 2, "10 years": 10},
        {"0": 0, "1": 1, "2": 2, "3+": 3},
        {"0 - Not at all": 0, "1": 1, "2": 2, "3": 3, "4 - Very much": 4, "99 - Refused": None},
        {"I hate it!-2": -2, "-1": -1, "0": 0, "+1": 1, "I love it!+2": 2},
        {"Poor (1)": 1, "2": 2, "Neutral (3)": 3, "4": 4, "Great (5)": 5},
        {"1": 1, "2": 2, "3": 3, "Don't know": None},
        {"Never": 1, "2": 2, "3": 3, "4": 4, "Always": 5},
        {"Very unlikely": -2, "-1": -1, "Neutral": 0, "1": 1, "Very likely": 2},
        {"negative": 0.25, "trace": 0.25, "0.5": 0.5, "1.5": 1.5, "2": 2},
    ],
)
def test_marked_cells_become_numbers(expected):
    cells = draw(list(expected))
    assert recode({"x": cells})[1]["x"].to_list() == [expected[cell] for cell in cells]


@pytest.mark.parametrize(
    "cells",
    [
        ["12 kg", "500 g", "3 kg", "7 lb"],
        ["5k", "500", "12k", "7k"],
        ["12A", "14C", "3F", "7B"],
        ["12A", "12", "14", "15"],
        ["007 p", "012", "013", "020"],
        ["12 Main Street", "3 Main Street", "7 Main Street"],
        ["<30", ">30", "NO"],
        ["1", "2", "3"],
        ["Studio", "1 bed", "2 bed", "3 bed", "4 bed"],
        ["Other", "2", "3", "4", "Spouse"],
        ["30 s", "2 d", "5 d", "10 s"],
    ],
)
def test_codes_and_mixed_units_stay_text(cells):
    assert not recode({"x": draw(cells)})[0].rules


def test_decimal_commas_are_not_lists_of_options():
    cells = ["<0,5", *(f"{whole},{tenth}" for whole, tenth in permutations(range(1, 6), 2))] * 5
    assert recode({"x": cells})[1]["x"].to_list()[:3] == [0.25, 1.2, 1.3]


def test_mostly_undetected_column_is_numeric():
    cells = ["<LOD"] * 90 + [str(value) for value in range(2, 12)]
    assert recode({"x": cells})[1]["x"].to_list() == [1] * 90 + list(range(2, 12))


def test_mark_outside_the_sample_is_found():
    cells = [f"{index / 8}" for index in range(30_000)]
    for index in (1, 2, 3):
        inferred, recoded = recode({"x": [*cells[:index], "<0.5", *cells[index:]]})
        assert (len(inferred.rules), recoded["x"][index]) == (1, 0.25)
