"""A weighted model stores its weight column, and no output presents weights as row counts."""

import json
import re
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

from covey import explore, load
from tests.customers import make_customers

TABLE = make_customers().select(
    "age", "spend", "visits", wt=pl.when(pl.col("segment") == "loyal").then(9.0).otherwise(1.0)
)


@pytest.fixture(scope="module")
def analysis():
    return explore(TABLE, 3, weight="wt")


def compute_row_fractions(scored):
    return [size / sum(scored.sizes) for size in scored.sizes]


@pytest.mark.parametrize("memory", ["", "--memory 1kB"])
def test_apply_on_training_file_prints_fitted_shares(run_cli, analysis, monkeypatch, memory):
    monkeypatch.setattr("covey.analysis.streaming_inputs._PARTITION_BYTES", 1000)
    analysis.save("model")
    TABLE.write_csv("weighted.csv")
    stdout = run_cli(f"apply model weighted.csv {memory}").stdout
    expected = [(f"{fraction:.0%}",) * 2 for fraction in analysis.model.shares]
    assert re.findall(r"(\d+%) +(\d+%)", stdout) == expected


def test_weight_options_override_model_weight(run_cli, analysis):
    analysis.save("model")
    TABLE.with_columns(new=pl.col("wt"), wt=1.0).write_csv("renamed.csv")
    summary = json.loads(run_cli("apply model renamed.csv --weight new --json").stdout)
    assert_allclose(summary["shares"], analysis.model.shares)
    assert (summary["weight"], summary["fitted_weight"]) == ("new", "wt")
    TABLE.write_csv("weighted.csv")
    summary = json.loads(run_cli("apply model weighted.csv --no-weight --json").stdout)
    assert_allclose(summary["shares"], [size / len(TABLE) for size in summary["sizes"]])
    assert summary["warnings"] == []


def test_weight_column_is_matched_like_feature_columns(analysis, tmp_path):
    assert analysis.model.apply(TABLE.rename({"wt": "WT"})).weight == "WT"
    TABLE.write_csv(tmp_path / "bare.csv", include_header=False)
    assert_allclose(analysis.model.apply(tmp_path / "bare.csv").shares, analysis.model.shares)


def test_huge_weights_do_not_overflow(analysis):
    scored = analysis.model.apply(TABLE.with_columns(pl.col("wt") * 1e307))
    assert_allclose(scored.shares, analysis.model.shares)


@pytest.mark.parametrize("weight", [None, -1.0, 0.0, "heavy"])
def test_invalid_weight_raises_only_if_requested(analysis, weight):
    table = TABLE.with_columns(wt=pl.lit(weight))
    scored = analysis.model.apply(table)
    assert (scored.labels == analysis.labels).all()
    assert "these shares count rows" in " ".join(scored.warnings)
    assert (scored.weight, scored.shares) == (None, compute_row_fractions(scored))
    with pytest.raises(ValueError, match="'wt'"):
        analysis.model.apply(table, weight="wt")


def test_missing_weight_column_is_reported(analysis):
    scored = analysis.model.apply(TABLE.drop("wt"))
    assert "lacks the model's weight, wt" in " ".join(scored.warnings)
    assert scored.shares == compute_row_fractions(scored)


def test_shares_exclude_unassigned_rows(analysis):
    blank_rows = TABLE.clear(60).with_columns(wt=1.0)
    scored = analysis.model.apply(pl.concat([TABLE, blank_rows]))
    assert_allclose(scored.shares, analysis.model.shares)


def test_model_file_has_weight_field_only_if_weighted(analysis, tmp_path):
    analysis.save(tmp_path / "weighted")
    explore(TABLE, 3).save(tmp_path / "unweighted")
    path = Path(tmp_path / "weighted/model.json")
    saved = json.loads(path.read_text(encoding="utf-8"))
    assert (saved["format"], saved["table"].get("weight")) == (2, "wt")
    assert '"weight"' not in (tmp_path / "unweighted/model.json").read_text(encoding="utf-8")
    saved["table"]["weight"] = "absent"
    path.write_text(json.dumps(saved), encoding="utf-8")
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_weight_column_is_profiled_only_on_request(analysis):
    assert set(analysis.profile.columns["column"]) == {"age", "spend", "visits"}
    assert "wt" in explore(TABLE, 3, weight="wt", profile="wt").profile.columns["column"]


@pytest.mark.parametrize("weight", ["wt", None])
@pytest.mark.parametrize("figure", ["histograms", "agreement", "splits", "silhouettes"])
def test_hover_text_distinguishes_weights_from_row_counts(figure, weight):
    table = TABLE.with_columns(make_customers()["segment"])
    html = explore(table, 3, weight=weight, label="segment").to_html()
    figure_json = html.partition(f'id="figure-{figure}"')[2].partition("</script>")[0]
    assert bool(re.search(r"Rows: |\d rows", figure_json)) == (weight is None)
    assert bool(re.search(r"Weight: |weight \d", figure_json)) == (weight is not None)
