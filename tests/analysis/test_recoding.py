import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import covey
from covey.analysis.column_selection import ColumnSettings
from covey.analysis.inputs import read_input
from covey.analysis.methods.registry import resolve_method
from covey.analysis.model.serialization import serialize_model
from covey.analysis.preprocess import preprocess_table, take_columns, to_kinds_option
from covey.cli.arguments import parse_missing_values
from covey.cli.main import app

WORDS = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
TOOLS = np.array(["R", "SQL", "Python", "Excel", "Word", "Slides"])
GROUPS = np.arange(240) % 2


@cache
def make_export():
    rng, row_count = np.random.default_rng(0), len(GROUPS)
    ranks = 3 * GROUPS + rng.integers(0, 2, (2, row_count))
    ranks[:, 20:30] = 2
    selected = rng.random((row_count, 6)) < np.where(GROUPS[:, None] == np.arange(6) // 3, 0.8, 0.1)
    lead = [f"{value:.2f}" for value in rng.uniform(1, 2, row_count) + 3 * GROUPS]
    lead[0] = lead[2] = "<0.5"
    is_skipped = np.arange(row_count) % 17 == 0
    return pl.DataFrame(
        {
            "score": np.where(is_skipped, 99, ranks[0] + 1),
            "opinion": np.where(np.roll(is_skipped, 1), "Don't know", WORDS[ranks[1]]),
            "lead": lead,
            "tools": [";".join(TOOLS[row]) or None for row in selected],
        }
        | {
            f"Owns - {item}": [item if is_selected else None for is_selected in column]
            for item, column in zip(["Car", "Bike", "Boat"], selected.T[::2], strict=True)
        }
    )


@pytest.fixture(scope="module")
def export_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "export.csv"
    make_export().write_csv(path)
    return path


@pytest.fixture(scope="module")
def analysis(export_path):
    return covey.explore(export_path, 2, max_k=2)


def preprocess(table, **settings):
    return preprocess_table(read_input(table, {}), ColumnSettings(**settings))


def test_export_is_clustered_and_carried_unchanged(analysis):
    assert adjusted_rand_score(GROUPS, analysis.labels) > 0.95
    assert analysis.rows[:, :-5].equals(make_export())
    decisions = {decision.topic: decision.text for decision in analysis.summary.decisions}
    assert decisions["Missing values"] == "\"Don't know\" in opinion; '99' in score."
    assert {"Ordered answers", "Read as numbers", "Checkboxes", "Multi-select"} <= decisions.keys()
    assert analysis.summary.columns["tools: SQL"].kind == "multi_select"
    assert analysis.summary.columns["lead"].n_missing == 0
    assert not analysis.summary.notes


def test_saved_model_recodes_any_batch_alike(analysis, export_path, tmp_path):
    text = serialize_model(analysis.model)
    (tmp_path / "model.json").write_text(text)
    model = covey.load(tmp_path)
    assert json.loads(text)["format"] == 2
    assert serialize_model(model) == text
    for table in (export_path, make_export(), make_export().to_pandas()):
        result = model.apply(table)
        assert result.rows[:, -5:].equals(analysis.rows[:, -5:])
        assert not result.warnings
    for row in range(4):
        make_export()[row].write_csv(tmp_path / "one.csv")
        assert model.apply(tmp_path / "one.csv").rows[:, -5:].equals(analysis.rows[row, -5:])


def test_apply_reports_changes_and_infers_nothing(analysis):
    table = make_export().drop("tools")
    table = table.with_columns(
        pl.col("score").replace(99, 999), table["opinion"].clone().scatter(5, "Maybe")
    )
    result = analysis.model.apply(table)
    assert (result.missing_columns, result.unseen) == (("tools",), {"opinion": {"Maybe": 1}})
    expected = analysis.model.apply(table.with_columns(pl.col("score").replace(999, None)))
    assert not result.rows["pc1"].equals(expected.rows["pc1"])
    masked = analysis.model.apply(table, missing={"score": 999})
    assert masked.rows["pc1"].equals(expected.rows["pc1"])


def test_streamed_table_gets_the_same_rules(analysis, export_path):
    streamed = covey.explore(export_path, 2, max_k=2, memory=1)
    assert streamed.model.layout == analysis.model.layout
    assert_array_equal(streamed.labels, analysis.labels)
    assert pl.concat(list(streamed.rows))[:, :-5].equals(make_export())


@pytest.mark.parametrize("scaling", ["auto", "balanced"])
@pytest.mark.parametrize("has_category", [False, True])
def test_words_and_codes_give_the_same_features_and_method(scaling, has_category):
    ranks = np.random.default_rng(0).integers(0, 5, (4, 100))
    other_columns = {"region": ["a", "b", "c", "d"] * 25} if has_category else {}
    words, codes = (
        preprocess({f"q{i}": item for i, item in enumerate(items)} | other_columns, scaling=scaling)
        for items in (WORDS[ranks], ranks + 1)
    )
    assert_allclose(words.values, codes.values, atol=1e-12)
    assert resolve_method("auto", None, words) == resolve_method("auto", None, codes)


def test_options_count_as_one_question():
    preprocessed = preprocess(
        make_export().drop_nulls("tools")["lead", "tools"], scaling="standard"
    )
    assert_allclose(preprocessed.values[:, 1:].var(axis=0).sum(), 1)
    schema = preprocessed.encoding.schema
    table = take_columns(preprocessed.table, schema.names)
    values = schema.encode(table).values
    expected = pdist(values[:, :1]) / np.ptp(values[:, 0]) + pdist(values[:, 1:], "hamming")
    assert_allclose(covey.distances(table, "gower", kinds=to_kinds_option(schema)), expected / 2)
    numbers = {f"x{i}": np.random.default_rng(i).normal(size=len(GROUPS)) for i in range(5)}
    mostly_numeric = preprocess({"tools": make_export()["tools"]} | numbers)
    assert resolve_method("auto", None, mostly_numeric).name == "kmeans"


def test_names_quote_answers_and_options():
    preprocessed = preprocess(make_export()["opinion", "tools"])
    kinds = to_kinds_option(preprocessed.encoding.schema)
    names = covey.profile(preprocessed.table, GROUPS, kinds=kinds).names
    assert "isagree" in names[0]
    assert "isagree" not in names[1]
    assert all("select" in name and "tools" not in name for name in names.values())


def test_options_undo_each_inference(export_path):
    kinds = dict.fromkeys(["opinion", "lead", "tools"], "nominal")
    kinds |= dict.fromkeys(make_export().columns[4:], "binary")
    preprocessed = preprocess(export_path, kinds=kinds, missing={"score": []})
    assert {role.name: role.kind for role in preprocessed.roles} == {"score": "numeric"} | kinds
    assert preprocessed.table.column_values["score"].value_range == (1, 99)
    assert "Don't know" in preprocessed.roles[1].levels


def test_ignored_values_are_not_reported():
    preprocessed = preprocess(make_export(), ignore=[0, "opinion", "tools", "lead"])
    text = repr((preprocessed.decisions, preprocessed.roles))
    assert not any(value in text for value in ("99", "Agree", "know", "SQL"))


def test_question_is_selected_by_its_input_name():
    preprocessed = preprocess(make_export(), use=iter(["tools", 2]), profile=["opinion"])
    assert preprocessed.used_columns == [
        "lead",
        *(f"tools: {tool}" for tool in sorted(TOOLS, key=str.lower)),
    ]
    assert "tools" not in preprocessed.unused_input_columns


def test_missing_flag_takes_columns_or_tokens():
    names = ["q1", "q2", "q3"]
    tokens = ["q1=98,99", "2-3=n/a", "q2=0", "-1=refused", "<=5", "-99"]
    assert parse_missing_values(tokens, names) == (
        {"q1": ["98", "99"], "q2": ["n/a", "0"], "q3": ["n/a"]},
        ["-1=refused", "<=5", "-99"],
    )
    with pytest.raises(ValueError, match="Did you mean 'q1'"):
        parse_missing_values(["qq1=99"], names)


def test_names_shorten_questions_and_skip_nearly_universal_answers():
    question = "Please state how favorably you view each of the following characters"
    labels = np.repeat([0, 1, 2], [90, 90, 20])
    table = {
        "watched": np.where(labels == 2, "no", "yes"),
        f"{question}: Yoda": np.array(["good", "bad", "bad"])[labels],
    }
    assert covey.profile(table, labels).names[0] == "Please state how favorably you... Yoda = good"


def test_rare_scale_ends_are_restored_from_the_file(tmp_path):
    cells = ["1 - Poor", *map(str, np.arange(298) % 3 + 2), "5 - Great"]
    pl.DataFrame({"rating": cells, "x": np.sin(np.arange(300))}).write_csv(tmp_path / "in.csv")
    preprocessed = preprocess(tmp_path / "in.csv")
    assert preprocessed.table.column_values["rating"].value_range == (1, 5)
    assert not preprocessed.source.notes


def test_command_line_flags_reach_the_model(tmp_path):
    words = np.array(["nie", "selten", "oft"])[np.arange(len(GROUPS)) % 3]
    make_export()["score", "lead"].with_columns(usage=words).write_csv(tmp_path / "in.csv")
    (tmp_path / "scales.toml").write_text('[scales.usage]\npoints = ["nie", "selten", "oft"]')
    flags = [
        "--missing",
        "score=3",
        "--scales",
        tmp_path / "scales.toml",
        "--out",
        tmp_path / "out",
    ]
    arguments = ["explore", tmp_path / "in.csv", "-k", 2, "--max-k", 2, *flags]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    saved = json.loads((tmp_path / "out" / "model.json").read_text())["table"]
    assert "missing" not in saved
    assert saved["recoding"] == [
        {"type": "missing", "column": "score", "values": ["3"]},
        {"type": "number", "column": "lead"},
        {"type": "order", "column": "usage", "levels": ["nie", "selten", "oft"]},
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"column": "score"', '"column": "other"', "recoded column is not the table's"),
        ('"separator": ";"', '"separator": "]"', "separator"),
        ('"kind": "multi_select"', '"kind": "other"', "unknown kind 'other'"),
    ],
)
def test_corrupt_recoding_raises(analysis, tmp_path, old, new, message):
    (tmp_path / "model.json").write_text(serialize_model(analysis.model).replace(old, new))
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        covey.load(tmp_path)


def test_apply_reports_unseen_options(analysis):
    table = make_export()
    tools = table["tools"].clone().scatter([1, 2, 3], ["r;Rust", "Rust;Go", "R"])
    result = analysis.model.apply(table.with_columns(tools))
    assert result.unseen == {"tools": {"Go": 1, "Rust": 2}}
    assert result.warnings == (
        "Not among the options of tools, and left out: 'Go' (1 row) and 'Rust' (2 rows).",
    )


def test_seen_but_unanswered_checkbox_is_not_selected(analysis):
    table = make_export().filter(pl.col("Owns - Car").is_not_null())
    coded = table.with_columns(pl.col("Owns - Bike").fill_null("-99"))
    assert analysis.model.apply(coded).rows["pc1"].equals(analysis.model.apply(table).rows["pc1"])


def test_metadata_is_not_recoded_into_features():
    export = make_export()
    table = export["score", "lead"].with_columns(
        ResponseId=pl.format("R_{}", pl.int_range(pl.len())),
        DistributionChannel=export["Owns - Car"].replace("Car", "anonymous"),
        UserLanguage=export["Owns - Bike"].replace("Bike", "EN"),
        Q1_DO=export["tools"],
    )
    assert preprocess(table).used_columns == ["score", "lead"]


@pytest.mark.parametrize(
    "rare_cells", [["1 - Poor", "5 - Great", "Don't know"], ["Poor", "Excellent", "Refused"]]
)
def test_scale_ends_are_restored_beside_an_off_scale_answer(tmp_path, rare_cells):
    cells = [*map(str, np.arange(297) % 3 + 2), *rare_cells]
    pl.DataFrame({"rating": cells, "x": np.sin(np.arange(300))}).write_csv(tmp_path / "in.csv")
    preprocessed = preprocess(tmp_path / "in.csv")
    assert preprocessed.table.column_values["rating"].value_range == (1, 5)
    assert preprocessed.roles[0].n_missing == 1


def test_restored_level_is_not_noted_as_missing(tmp_path):
    counts = [*map(str, np.arange(298) % 3 + 1), "None"]
    pl.DataFrame({"a": [*counts, "4+"], "b": ["1", *counts]}).write_csv(tmp_path / "in.csv")
    preprocessed = preprocess(tmp_path / "in.csv")
    assert [role.n_missing for role in preprocessed.roles] == [0, 1]
    assert preprocessed.source.notes == ("Took 'None' for a missing value in 'b'.",)


def test_transposed_laboratory_sheet_has_each_sample_and_no_limits(tmp_path):
    lines = ["Analyte;LOD;S1;S2;S3;S4;Blank"]
    lines += [f"{name};0,5;1,2;3,4;2,6;<0,5;<0,5" for name in ("Pb", "Cd", "Zn")]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    source = read_input(tmp_path / "in.csv", {"transpose": True})
    preprocessed = preprocess_table(source, ColumnSettings())
    assert preprocessed.all_row_names.to_list() == ["S1", "S2", "S3", "S4", "Blank"]
    assert_allclose(preprocessed.table.column_values["Pb"].numbers, [1.2, 3.4, 2.6, 0.25, 0.25])
