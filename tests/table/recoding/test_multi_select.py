from itertools import product

import numpy as np
import pytest

from covey.table.schema import Kind
from tests.table.recoding.helpers import draw, recode

OPTIONS = ["Bus", "Tram", "Car (own, or shared)", "Taxi"]
SELECTED = np.random.default_rng(0).random((120, 4)) < 0.4


def build_block(name_format, value_format="{option}"):
    return {
        name_format.format(option=option, index=index + 1): [
            value_format.format(option=option) if is_selected else None for is_selected in column
        ]
        for index, (option, column) in enumerate(zip(OPTIONS, SELECTED.T, strict=True))
    }


def get_expected_rows(order=range(4)):
    return [
        tuple(("yes" if row[index] else "no") if row.any() else None for index in order)
        for row in SELECTED
    ]


@pytest.mark.parametrize(
    "formats",
    [
        ("Travel? - {option}",),
        ("Travel: how? Select all: {option}",),
        ("Travel [{option}]", "x"),
        ("{option}",),
        ("q5_{index}", "1"),
        ("uses_{index}", "Checked"),
    ],
)
def test_checkbox_block_is_one_question(formats):
    inferred, recoded = recode(build_block(*formats))
    assert recoded.rows() == get_expected_rows()
    assert len(inferred.options) == 4
    assert len({option.question for option in inferred.options.values()}) == 1


def test_adjacent_questions_are_separate():
    inferred, _ = recode(build_block("Work - {option}") | build_block("Leisure - {option}"))
    questions = [option.question for option in inferred.options.values()]
    assert questions == ["Work"] * 4 + ["Leisure"] * 4


def test_binary_kind_makes_each_checkbox_a_question():
    block = build_block("Travel - {option}")
    inferred, recoded = recode(block, kinds=dict.fromkeys(block, Kind.BINARY))
    assert not inferred.options
    assert ((recoded.to_numpy() == "yes") == SELECTED).all()
    assert not any(recoded.null_count().row(0))


def test_constants_with_missing_values_are_not_checkboxes():
    is_known = draw([True] * 19 + [False])
    columns = {
        name: [value if known else None for known in is_known]
        for name, value in {"country": "Peru", "currency": "PEN", "year": 2020}.items()
    }
    assert not recode(columns)[0].rules


@pytest.mark.parametrize("separator", [";", ", ", " | "])
def test_listed_options_become_columns(separator):
    cells = [separator.join(np.array(OPTIONS)[row]) or None for row in SELECTED]
    _, recoded = recode({"Travel": cells})
    assert recoded.columns == [f"Travel: {option}" for option in sorted(OPTIONS)]
    assert recoded.rows() == get_expected_rows(np.argsort(OPTIONS))


@pytest.mark.parametrize(
    "cells",
    [
        [", ".join(pair) for pair in product(["red", "blue", "green"], ["large", "small"])],
        ["Austin, TX", "Dallas, TX", "Reno, NV", "London"],
        ["Home", "Home|Kitchen", "Home|Kitchen|Pans", "Toys", "Toys|Cars"],
        ["Yes, often", "Yes, once", "No"],
        [f"{a}@example.org;{b}@example.org" for a, b in product("abcd", repeat=2)],
    ],
)
def test_compound_values_are_not_lists(cells):
    assert not recode({"x": draw(cells)})[0].rules


def test_cells_that_repeat_a_part_are_not_lists():
    genotypes = ["|".join(pair) for pair in product("ACGT", repeat=2)]
    assert not recode({"x": draw(genotypes)})[0].rules


def test_lists_of_codes_are_split_at_commas():
    cells = [",".join(np.array(list("1234"))[row]) or None for row in SELECTED]
    assert recode({"x": cells})[1].columns == ["x: 1", "x: 2", "x: 3", "x: 4"]
