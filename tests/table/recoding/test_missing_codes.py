import numpy as np
import polars as pl
import pytest

from covey.dataset.partitions import Engine, Partitions, Task
from covey.table.partitioned import PartitionedTable
from covey.table.recoding.missing_codes import infer_missing_codes
from covey.table.recoding.rules import MissingRule
from covey.table.table import Table
from tests.table.recoding.helpers import draw, recode

RNG = np.random.default_rng(0)
AGES = RNG.integers(18, 91, 300).tolist()


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (draw([1, 2, 3, 4, 5]), [99]),
        (draw([1, 2, 3, 4, 5]), [9] * 6),
        (draw([1, 2, 3, 4]), [8, 9] * 3),
        (draw([1, 2, 3, 4, 5]), [-1] * 5),
        (draw([1, 2, 3, 4, 5]), [-9, -8, 98, 99] * 2),
        (draw([0, 1]), [9] * 5),
        (draw(range(11)), [77, 88, 99] * 2),
        (draw(range(-3, 4)), [-99] * 4),
        ([*AGES, 99], [999] * 4),
        (AGES, [-1] * 4),
        (draw(range(21)), [99] * 5),
        (RNG.normal(5, 10, 300).tolist(), [-999.0]),
        (RNG.lognormal(9, 1, 300).tolist(), [-99.0] * 5),
        (RNG.uniform(0, 15, 300).tolist(), [99.9] * 5),
    ],
)
def test_codes_become_missing(values, codes):
    _, recoded = recode({"x": [*values, *codes]})
    assert recoded["x"].to_list() == [*values, *[None] * len(codes)]


@pytest.mark.parametrize(
    "values",
    [
        [*AGES, 99, 99, 99],
        [*draw(range(18, 31)), 99],
        draw(range(100)),
        [*draw(range(40)), 99, 99, 99],
        draw(range(10)),
        draw(range(1, 11)),
        draw([0, 99]),
        draw([1, 3, 5, 7, 9]),
        draw([0, 5, 10, 99]),
        draw([9, 19, 29, 39, 49, 59, 69, 79, 89, 129, 199, 999]),
        draw([-1, 0, 1]),
        draw([-1, 1]),
        draw([-2, -1, 1, 2]),
        draw(range(-1, 6)),
        draw(range(-9, 30)),
        [0] * 120 + [1] * 50 + [2] * 20 + [3] * 6 + [4] * 2 + [9] * 3,
        [0] * 120 + [1] * 50 + [2] * 20 + [3] * 6 + [4] * 2 + [99],
        [*RNG.normal(0, 30, 200).clip(-90).tolist(), -99.0],
    ],
)
def test_valid_values_are_kept(values):
    assert not recode({"x": values})[0].rules


def test_random_counts_have_no_codes():
    rng = np.random.default_rng(1)
    for _ in range(60):
        row_count, mean = rng.integers(20, 400), rng.uniform(0.3, 12)
        counts = rng.negative_binomial(0.7, 0.7 / (0.7 + mean), (8, row_count))
        assert not recode({f"x{index}": column for index, column in enumerate(counts)})[0].rules


def test_code_of_one_item_applies_to_the_others():
    scale = draw([1, 2, 3, 4, 5])
    _, recoded = recode({"a": [*scale, 9, 9, 9], "b": [*scale, 1, 2, 9], "c": draw(range(10), 203)})
    assert recoded.null_count().row(0) == (3, 1, 0)


def test_specified_values_replace_inferred_codes():
    columns = dict.fromkeys("abc", draw([1, 2, 3, 4, 5, 99], 120))
    _, recoded = recode(columns, missing={"a": (), "b": ("5.0",)})
    assert [recoded[name].max() for name in "abc"] == [99, 99, 5]
    assert recoded.null_count().row(0) == (0, 20, 20)


def test_sampled_and_partitioned_inference_match_full_counts():
    rng, row_count = np.random.default_rng(2), 24_000
    columns = {name: rng.integers(18, 91, row_count) for name in ("rare", "pair", "age", "tail")}
    columns["rare"][[5, 9000, 23_000]] = 999
    columns["pair"][::1000], columns["pair"][7] = 9999, 9998
    columns["age"][::500] = 99
    columns["tail"][[1, 2, 3, 20_001]] = 999, 999, 999, 700
    expected = [MissingRule("rare", ("999",)), MissingRule("pair", ("9998", "9999"))]
    frame = pl.DataFrame(columns)
    parts = list(frame.iter_slices(7000))
    partitions = Partitions([Task(part.clone) for part in parts], Engine(1), list(map(len, parts)))
    for table in (Table(frame), PartitionedTable(partitions, frame.columns)):
        assert infer_missing_codes(table, frame.columns) == expected


def test_repeated_digit_codes_are_missing():
    column = recode({"x": draw([*range(11), 66, 77, 88, 99], 300)})[1]["x"]
    assert (column.max(), column.null_count()) == (10, 80)


@pytest.mark.parametrize(("tail", "value_count"), [([-9, -4, -2], 25), ([-3, -2, -2], 7)])
def test_sparse_negative_tail_is_kept(tail, value_count):
    assert not recode({"x": [*tail, *draw(range(value_count))]})[0].rules


def test_items_on_one_scale_share_their_codes():
    points = [1, 2, 3, 4, 5]
    inferred, _ = recode({"a": draw([*points, 99]), "b": draw(points), "count": draw(range(6))})
    assert inferred.rules == [MissingRule("a", ("99",)), MissingRule("b", ("99",))]
    assert [finding.column for finding in inferred.findings] == ["a"]
