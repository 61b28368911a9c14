"""Transposed tables and variable labels, from the command line to the saved outputs."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pyreadstat

import covey
from tests.customers import make_customers


def test_model_of_a_transposed_file_transposes_later_tables(run_cli):
    by_rows = make_customers(30).select("id", "spend", "visits")
    by_columns = by_rows.transpose(
        include_header=True, column_names=("s" + by_rows["id"]).to_list()
    )[1:]
    by_columns.write_csv("wide.csv")
    run_cli("explore wide.csv --transpose -k 3 --out fit")
    expected = pl.read_csv("fit/rows.csv")
    assert expected["spend"].equals(by_rows["spend"])
    by_rows.write_csv("long.csv")
    for index, arguments in enumerate(["wide.csv", "long.csv --no-transpose"]):
        run_cli(f"apply fit {arguments} --out new{index}")
        assert pl.read_csv(f"new{index}/rows.csv")["cluster"].equals(expected["cluster"])
    model = covey.load("fit")
    for result in (model.apply(by_columns), model.apply(by_rows, transpose=False)):
        assert result.labels.tolist() == expected["cluster"].to_list()


def test_variable_labels_are_shown_as_text(run_cli):
    frame = pd.DataFrame(make_customers(60).select("spend", "visits").to_dict(as_series=False))
    labels = {"spend": "Spend <b>per</b> year", "visits": "Visits per year"}
    pyreadstat.write_sav(frame, "shop.sav", column_labels=labels)
    for command in ("explore -k 3", "pca"):
        run_cli(f"{command} shop.sav --out {command[:3]}")
        columns = json.loads(Path(command[:3], "summary.json").read_text())["columns"]
        assert {name: column["label"] for name, column in columns.items()} == labels
        answer, details = Path(command[:3], "report.html").read_text().split("What was decided", 1)
        for part in (answer, details):
            assert "Spend &lt;b&gt;per&lt;/b&gt; year" in part
