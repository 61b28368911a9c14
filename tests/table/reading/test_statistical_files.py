"""SPSS, Stata and SAS files, with their labels, measurement levels and missing values."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import covey
from covey.analysis.column_selection import ColumnSettings
from covey.analysis.declared_columns import apply_declarations
from covey.analysis.preprocess import preprocess_table
from covey.table.reading import ReadError, read_source
from covey.table.reading.expected_columns import ExpectedColumns

GRADES = {1: "tin", 2: "bronze", 3: "silver", 4: "gold"}
CODES = [1, 2, 3, 4] * 3


@pytest.fixture
def write_sav(tmp_path):
    def write(columns, **metadata):
        pyreadstat.write_sav(pd.DataFrame(columns), path := tmp_path / "survey.sav", **metadata)
        return path

    return write


def get_kinds(path, **settings):
    preprocessed = preprocess_table(
        *apply_declarations(read_source(path), ColumnSettings(**settings))
    )
    return {column.name: str(column.kind) for column in preprocessed.encoding.schema.columns}


@pytest.mark.parametrize("writer", ["sav", "por", "dta", "xport", "sas7bdat"])
def test_values_and_variable_labels_are_read(tmp_path, writer):
    frame = pd.DataFrame(
        {"N": [1, 2, np.nan], "X": [0.5, np.nan, 2], "S": ["a", "", "c"], "D": date(2024, 1, 31)}
    )
    getattr(pyreadstat, f"write_{writer}")(frame, tmp_path / "data", column_labels={"N": "Count"})
    source = read_source(tmp_path / "data")
    day = date(2024, 1, 31)
    assert source.table.rows() == [(1, 0.5, "a", day), (2, None, None, day), (None, 2, "c", day)]
    assert source.table["N"].dtype == pl.Int64
    assert source.column_labels == {"N": "Count"}


@pytest.mark.parametrize(
    ("measure", "labels", "expected_dtype"),
    [
        ("ordinal", GRADES, pl.Enum(GRADES.values())),
        ("scale", GRADES, pl.Enum(GRADES.values())),
        ("scale", GRADES | {8: "unsure"}, pl.Enum([*GRADES.values(), "unsure"])),
        ("scale", {1: "yearly", 2: "half-yearly", 4: "quarterly", 12: "monthly"}, pl.Int64),
        ("nominal", GRADES, pl.String),
        ("ordinal", {1: "low", 4: "high"}, pl.Int64),
        ("nominal", {1: "low", 4: "high"}, pl.Int64),
        ("ordinal", {1: "a", 2: "a", 4: "b"}, pl.Enum(["a (1)", "a (2)", "3", "b"])),
    ],
)
def test_dtype_follows_labels_and_measure(write_sav, measure, labels, expected_dtype):
    path = write_sav(
        {"q": CODES}, variable_value_labels={"q": labels}, variable_measure={"q": measure}
    )
    source = read_source(path)
    assert source.table["q"].dtype == expected_dtype
    assert source.as_typed()["q"].to_list() == CODES


def test_declared_missing_codes_are_null_and_not_levels(write_sav):
    path = write_sav(
        {"q": [1, 2, 4, 9], "age": [20, 997, 999, 99], "s": ["a", "X", "b", "b"]},
        variable_value_labels={"q": GRADES | {9: "Refused"}},
        variable_measure={"q": "ordinal"},
        missing_ranges={"q": [9], "age": [{"lo": 990, "hi": 999}], "s": ["X"]},
    )
    source = read_source(path)
    assert source.table.rows() == [
        ("tin", 20, "a"),
        ("bronze", None, None),
        ("gold", None, "b"),
        (None, 99, "b"),
    ]
    assert source.table["q"].dtype == pl.Enum(GRADES.values())
    assert source.as_typed().row(1) == (2, 997, "X")
    assert read_source(path, missing="").table.row(3) == ("Refused", 99, "b")
    for token in (4, "gold"):
        assert read_source(path, missing=token).table["q"].dtype == pl.Enum(
            ["tin", "bronze", "silver"]
        )


def test_stata_tags_are_missing_and_shared_labels_are_ordered(tmp_path):
    frame = pd.DataFrame(dict.fromkeys("abcd", CODES) | {"t": [1.0, "a", 3.0] * 4})
    labels = dict.fromkeys("abc", GRADES) | {"d": dict(enumerate("NESW", 1))}
    pyreadstat.write_dta(
        frame, tmp_path / "data.dta", variable_value_labels=labels, missing_user_values={"t": ["a"]}
    )
    source = read_source(tmp_path / "data.dta")
    assert source.table.dtypes == [*[pl.Enum(GRADES.values())] * 3, pl.String, pl.Int64]
    assert source.table["t"].to_list()[:3] == [1, None, 3]
    assert source.as_typed()["t"].to_list()[:3] == ["1", ".a", "3"]


def test_unlabeled_nominal_codes_are_categories_unless_a_battery(write_sav):
    rng = np.random.default_rng(0)
    columns = {"site": [10, 20, 30] * 4} | {name: rng.permutation(CODES) for name in "abc"}
    path = write_sav(columns, variable_measure=dict.fromkeys(columns, "nominal"))
    assert get_kinds(path) == {"site": "nominal"} | dict.fromkeys("abc", "numeric")
    assert get_kinds(path, kinds={"site": "numeric"})["site"] == "numeric"


@pytest.mark.parametrize("measure", ["nominal", "ordinal"])
@pytest.mark.parametrize("kind", ["numeric", "ordinal", "nominal"])
def test_kind_overrides_value_labels(write_sav, measure, kind):
    path = write_sav(
        {"q": CODES}, variable_value_labels={"q": GRADES}, variable_measure={"q": measure}
    )
    assert get_kinds(path, kinds={"q": kind}) == {"q": kind}


def test_later_file_is_read_as_the_fitted_one(write_sav):
    labels = {"ends": {1: "low", 5: "high"}, "grade": GRADES}
    path = write_sav({"ends": [1, 5], "grade": [1, 7]}, variable_value_labels=labels)
    expected = ExpectedColumns(("ends", "grade"), ("grade",))
    assert read_source(path, expected_columns=expected).table.rows() == [(1, "tin"), (5, "7")]


def test_suggested_encoding_reads_the_file(tmp_path):
    pyreadstat.write_dta(pd.DataFrame({"name": ["Zoe!"]}), path := tmp_path / "data.dta")
    path.write_bytes(path.read_bytes().replace(b"Zoe!", "Zoë!".encode("cp1252")))
    with pytest.raises(ReadError, match="Set `encoding`"):
        read_source(path)
    for encoding in ("cp1252", "latin_1"):
        assert read_source(path, encoding=encoding).table.item() == "Zoë!"


def test_truncated_file_raises_without_suggesting_an_option(write_sav):
    path = write_sav({"q": CODES})
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(ReadError, match="SPSS file cannot be read") as caught:
        read_source(path)
    assert caught.value.option is None


def test_compressed_file_past_the_memory_limit_is_refused(write_sav, monkeypatch):
    path = write_sav({"q": CODES * 1000}, compress=True)
    monkeypatch.setattr("covey.analysis.streaming_inputs._PARTITION_BYTES", 10_000)
    assert path.stat().st_size < 10_000
    with pytest.raises(ReadError, match="cannot be read in pieces"):
        covey.explore(path, memory="1kB")
