import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey.analysis.model.serialization import serialize_model
from tests.customers import make_customers, make_survey

FORMAT_1_DIRECTORY = Path(__file__).parent / "format_1"
TABLES = {"kmeans": make_customers()[:, :-1], "latent-classes": make_survey()[:, :-1]}
TABLE = TABLES["kmeans"]


@cache
def fit_analysis(method="kmeans"):
    return covey.explore(TABLES[method], 3, method)


@pytest.mark.parametrize("method", TABLES)
def test_saved_model_reproduces_fit_in_any_batch(method, tmp_path):
    analysis, table = fit_analysis(method), TABLES[method]
    analysis.save(tmp_path)
    model = covey.load(tmp_path / "model.json")
    assert serialize_model(model) == (tmp_path / "model.json").read_text()
    result = model.apply(table)
    assert result.rows.equals(analysis.rows)
    assert not result.warnings
    shuffled = table[::-1].select(table.columns[::-1])
    assert_array_equal(model.apply(shuffled).labels[::-1], analysis.labels)
    for row in range(0, len(table), 17):
        table[row].write_csv(tmp_path / "one.csv")
        single_row = model.apply(tmp_path / "one.csv")
        assert single_row.labels.tolist() == [analysis.labels[row]]
        assert single_row.rows["confidence"][0] == analysis.rows["confidence"][row]
        assert not single_row.drift


@pytest.mark.parametrize("name", ["centers", "classes"])
def test_format_1_files_round_trip(name):
    expected = pl.read_csv(FORMAT_1_DIRECTORY / f"{name}.csv")
    model = covey.load(FORMAT_1_DIRECTORY / f"{name}.json")
    rows = model.apply(expected[:, :-5]).rows
    assert rows["cluster", "cluster_name"].rows() == expected["cluster", "cluster_name"].rows()
    assert_allclose(
        rows["confidence", "pc1", "pc2"], expected["confidence", "pc1", "pc2"], atol=1e-4
    )
    saved, reserialized = (
        json.loads((FORMAT_1_DIRECTORY / f"{name}.json").read_text()),
        json.loads(serialize_model(model)),
    )
    assert (saved["format"], model.layout.recoding.rules) == (1, ())
    assert reserialized == saved | {"format": 2, "covey": covey.__version__}


@pytest.mark.parametrize("scaling", ["balanced", "none"])
@pytest.mark.parametrize("scale", [1e-100, 1e-30, 1e30, 1e100])
def test_model_round_trips_at_any_magnitude(scaling, scale, tmp_path):
    table = TABLE["age", "spend", "visits"] * scale
    analysis = covey.explore(table, 3, scaling=scaling)
    (tmp_path / "model.json").write_text(serialize_model(analysis.model))
    assert covey.load(tmp_path).apply(table).rows.equals(analysis.rows)
    standard_deviation = np.std(analysis.rows["pc1"].to_numpy().astype(float), ddof=1)
    assert_allclose(standard_deviation**2, analysis.model.projection.variances[0], rtol=0.01)


def test_edited_names_are_used(tmp_path):
    saved = json.loads(serialize_model(fit_analysis().model))
    saved["clusters"][0]["name"] = "Jüngere"
    (tmp_path / "model.json").write_text(json.dumps(saved, ensure_ascii=False), "utf-8-sig")
    rows = covey.load(tmp_path).apply(TABLE).rows
    assert_array_equal(rows["cluster_name"] == "Jüngere", fit_analysis().labels == 0)


def test_missing_columns_new_categories_and_drift_are_reported():
    new_table = make_customers(seed=1).drop("age").rename({"visits": "Visits "})
    new_table = new_table.with_columns(
        pl.col("spend") * 100, new_table["region"].clone().scatter([0, 1], "east")
    )
    result = fit_analysis().model.apply(new_table)
    assert result.missing_columns == ("age",)
    assert result.unseen == {"region": {"east": 2}}
    assert list(result.drift) == ["spend"]
    assert len(result.warnings) == 3


@pytest.mark.parametrize("n_rows", [900, 30_000])
@pytest.mark.parametrize(
    "is_new", [pl.col("region") == "west", pl.int_range(pl.len()) % 2 == 0, True]
)
def test_new_categories_are_not_reported_again_as_drift(n_rows, is_new):
    region = pl.when(is_new).then(pl.lit("east")).otherwise("region")
    result = fit_analysis().model.apply(make_customers(n_rows, seed=1).with_columns(region=region))
    assert (list(result.unseen), result.drift, len(result.warnings)) == (["region"], {}, 1)


@pytest.mark.parametrize("other_value", ["west", None])
def test_drift_excludes_rows_with_unseen_categories(other_value):
    new_table = make_customers(1000, seed=1).with_columns(
        region=pl.Series(["east"] * 200 + [other_value] * 800)
    )
    expected = 0.8 - TABLE["region"].eq_missing(other_value).mean()
    assert fit_analysis().model.apply(new_table).drift == {
        "region": pytest.approx(expected, abs=5e-4)
    }


@pytest.mark.parametrize("n_rows", [5, 50, 30_000])
def test_same_distribution_has_no_drift(n_rows):
    assert not fit_analysis().model.apply(make_customers(n_rows, seed=n_rows)).drift


def test_unrelated_table_raises():
    with pytest.raises(ValueError, match="lacks 4 of the model's 4 columns"):
        fit_analysis().model.apply(make_survey())


def test_headerless_file_requires_same_columns(tmp_path):
    path = tmp_path / "bare.csv"
    TABLE.write_csv(path, include_header=False)
    model = covey.explore(path, 3).model
    assert_array_equal(model.apply(path).labels, fit_analysis().labels)
    TABLE[:, 2:].write_csv(path, include_header=False)
    with pytest.raises(ValueError, match="no header and 3 columns"):
        model.apply(path)


def test_model_stores_missing_value_tokens(tmp_path):
    TABLE.write_csv(tmp_path / "coded.csv", null_value="-999")
    covey.explore(tmp_path / "coded.csv", 3, missing="-999").save(tmp_path / "out")
    result = covey.load(tmp_path / "out").apply(tmp_path / "coded.csv")
    assert result.rows["confidence"].equals(fit_analysis().rows["confidence"])


def test_model_stores_decimal_separator(tmp_path):
    path = tmp_path / "table.tsv"
    table = TABLE.with_columns(pl.col("spend") / 100).with_columns(pl.col("spend").round(3))
    table.write_csv(path, separator="\t", decimal_comma=True)
    analysis = covey.explore(path, 3)
    analysis.save(tmp_path / "out")
    row = table["spend"].cast(pl.String).str.contains(r"^[1-9]\.\d{3}$").arg_true()[0]
    single_row = table[row].with_columns(pl.col("age", "visits").cast(int))
    single_row.write_csv(path, separator="\t", decimal_comma=True)
    assert covey.load(tmp_path / "out").apply(path).rows["spend"][0] == table["spend"][row]


def test_small_text_batch_is_not_parsed_as_header(tmp_path):
    path, table = tmp_path / "bare.csv", make_survey()[:, :6]
    table.write_csv(path, include_header=False)
    analysis = covey.explore(path, 2)
    analysis.save(tmp_path / "out")
    model = covey.load(tmp_path / "out")
    for n_rows in (1, 2):
        table[:n_rows].write_csv(path, include_header=False)
        assert_array_equal(model.apply(path).labels, analysis.labels[:n_rows])
    for write in (analysis.rows[:2].write_csv, analysis.rows[:2].write_parquet):
        write(path)
        assert_array_equal(model.apply(path).labels, analysis.labels[:2])


@pytest.mark.parametrize("token", ["-", "unknown", "refused"])
def test_invalid_numeric_token_is_missing_in_any_batch(tmp_path, token):
    path, model = tmp_path / "words.csv", fit_analysis().model
    table = TABLE.with_columns(TABLE["spend"].cast(pl.String).scatter(0, token))
    expected = model.apply(TABLE.with_columns(TABLE["spend"].clone().scatter(0, None))).rows
    for n_rows in (1, 2, len(table)):
        table[:n_rows].write_csv(path)
        result = model.apply(path)
        assert result.rows["confidence"].equals(expected["confidence"][:n_rows])
        assert repr(token) in " ".join(result.notes)


def test_text_option_extends_saved_text_columns(tmp_path):
    TABLE.with_columns(region=7, room=12).write_csv(tmp_path / "new.csv")
    rows = fit_analysis().model.apply(tmp_path / "new.csv", text="room").rows
    assert rows["region", "room"].row(0) == ("7", "12")


@pytest.mark.parametrize("is_file", [True, False])
def test_ambiguous_dates_require_date_format(tmp_path, is_file):
    path = tmp_path / "dated.csv"
    table = TABLE.with_columns(day=pl.int_range(pl.len()).cast(pl.Date).dt.to_string("%d/%m/%Y"))
    table.write_csv(path)
    analysis = covey.explore(path if is_file else table, 3, use=["spend", "day"])
    table[:3].write_csv(path)
    with pytest.raises(ValueError, match=r"month in 'day'.* `date_format`"):
        analysis.model.apply(path)
    with pytest.raises(ValueError, match=r"'day' could have the day or the month first"):
        covey.explore(path, 2, kinds={"day": "numeric"})
    result = analysis.model.apply(path, date_format="%d/%m/%Y")
    assert result.rows["pc1"].equals(analysis.rows["pc1"][:3])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1, 2]", "not a covey model"),
        (lambda text: text.replace('"format": 1', '"format": 3, "new": 0'), "format 3.*Upgrade"),
        (lambda text: text.replace('"cluster": 2', '"cluster": 1'), "numbered from 0"),
        (lambda text: text.replace('"medium"', '"small"'), "'size' repeats a level"),
        (lambda text: text.replace("[22.3, 24.0", "[92.3, 24.0"), "edges out of order"),
        (lambda text: text.replace("[0.37687", "[37.687"), "components is too large"),
        (lambda text: text.replace("0.5187104867504172", "51.8"), "covariance is too large"),
        (lambda text: text.replace("40.87316017316017", "4e200"), "'age' is scaled out"),
    ],
)
def test_corrupt_or_newer_file_raises(tmp_path, corrupt, message):
    (tmp_path / "model.json").write_text(corrupt((FORMAT_1_DIRECTORY / "centers.json").read_text()))
    with pytest.raises(ValueError, match=message):
        covey.load(tmp_path)


CORRUPT_VALUES = [
    None,
    -1,
    0,
    1e-320,
    1e-200,
    1e-100,
    1e100,
    -1e153,
    1e308,
    "x",
    [],
    [1.0],
    {},
    "deleted",
]


@pytest.mark.parametrize("name", ["centers", "classes"])
@pytest.mark.parametrize(
    ("field", "extreme_value"), [("scale", 1e-300), ("scale", 1e-99), ("center", 1e99)]
)
def test_out_of_range_error_mentions_model_corruption(tmp_path, name, field, extreme_value):
    saved = json.loads((FORMAT_1_DIRECTORY / f"{name}.json").read_text())
    saved["columns"][3]["features"][0][field] = extreme_value
    (tmp_path / "model.json").write_text(json.dumps(saved))
    with pytest.raises(ValueError, match=r"^Row \d+ .*too far from the fitted rows.* damaged"):
        covey.load(tmp_path).apply(pl.read_csv(FORMAT_1_DIRECTORY / f"{name}.csv")[:, :-5])


@settings(max_examples=300)
@given(name=st.sampled_from(["centers", "classes"]), data=st.data())
def test_corrupt_model_raises_or_gives_finite_results(tmp_path_factory, name, data):
    node = saved = json.loads((FORMAT_1_DIRECTORY / f"{name}.json").read_text())
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (node[key] and isinstance(node[key], dict | list) and data.draw(st.integers(0, 5))):
            break
        node = node[key]
    node[key] = data.draw(st.sampled_from(CORRUPT_VALUES))
    if node[key] == "deleted":
        del node[key]
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(saved))
    try:
        rows = covey.load(path).apply(pl.read_csv(FORMAT_1_DIRECTORY / f"{name}.csv")[:, :-5]).rows
    except ValueError as error:
        message = str(error)
    else:
        message = "damaged"
        assert np.isfinite(rows["cluster", "pc1", "pc2"].to_numpy()).all()
    assert "damaged" in message


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_model_reproduces_labels_on_saved_rows(suffix, tmp_path):
    renamed = TABLE.rename({"age": "confidence", "spend": "@spend"})
    analysis = covey.explore(renamed.with_columns(region="+" + pl.col("region")), 3)
    analysis.save(tmp_path, format=suffix)
    result = analysis.model.apply(tmp_path / f"rows.{suffix}")
    assert not result.warnings
    assert_array_equal(result.rows["confidence"], analysis.rows["confidence"])
    assert_array_equal(result.labels, analysis.labels)


def test_model_stores_title_and_transposition(tmp_path):
    table = TABLE["id", "spend", "visits"].with_columns(id="s" + pl.col("id"))
    samples_in_columns = table.transpose(include_header=True, column_names="id")
    samples_in_columns.write_csv(tmp_path / "wide.csv")
    analysis = covey.explore(samples_in_columns, 3, max_k=3, transpose=True)
    (tmp_path / "model.json").write_text(serialize_model(replace(analysis.model, title="Shops")))
    model = covey.load(tmp_path)
    assert model.title == "Shops"
    for data in (samples_in_columns, tmp_path / "wide.csv"):
        assert_array_equal(model.apply(data).labels, analysis.labels)
    assert_array_equal(model.apply(table, transpose=False).labels, analysis.labels)
