"""Following the option that a message or a decision suggests succeeds."""

import json
import re
import shlex

import numpy as np
import polars as pl
import pytest

from covey.cli import jobs
from tests.roles import score_quantiles, select_roles

ROW_COUNT = 60
rng = np.random.default_rng(0)
ROWS, X = np.arange(ROW_COUNT), rng.normal(size=(3, ROW_COUNT)).round(3)
BASE = {"a": X[0], "b": X[1]}
METADATA = {"Duration (in seconds)": X[2], "UserLanguage": ["EN", "DE"] * 30}
TOKENS = [f"{value}" if row % 6 else f"w{row}x" for row, value in enumerate(X[2])]
MISSING_TOKENS = " ".join(f"--missing {token}" for token in TOKENS[::6])
DATES = [f"{row % 12 + 1:02}/{row % 7 + 1:02}/2024" for row in ROWS]
ANIMALS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "jay", "koi", "owl", "pig"]
MATRIX = {"name": list("abc")} | dict(zip("abc", np.corrcoef(X), strict=True))
DISTANCES = {"name": list("abcd")} | dict(zip("abcd", abs(X[0, :4] - X[0, :4, None]), strict=True))
NUMBERED_MATRIX = dict(zip(["Variable", "1", "2", "3"], MATRIX.values(), strict=True))


@pytest.fixture
def run_on_table(run_cli, monkeypatch):
    """Return a function that runs a command on `columns`, and returns its summary or its error."""
    for name in "render_reduction_page", "render_tree_page":
        monkeypatch.setattr(jobs.api, name, lambda *_: "")

    def run_command(columns, command, fails=False):
        pl.DataFrame(columns).write_csv("t.csv")
        name, *arguments = shlex.split(command)
        result = run_cli(
            f"{name} t.csv --json --out {name}{len(arguments)}", *arguments, fails=fails
        )
        return result.stderr if fails else json.loads(result.stdout)

    return run_command


@pytest.mark.parametrize(
    ("columns", "kind"),
    [
        pytest.param({"c": ROWS}, "numeric", id="counter"),
        pytest.param({"c": [f"u{row}" for row in ROWS]}, "nominal", id="id"),
        pytest.param({"c": [f"note number {row} of many" for row in ROWS]}, "nominal", id="text"),
        pytest.param({"c": [f"2024-03-{row % 28 + 1:02}" for row in ROWS]}, "numeric", id="date"),
        pytest.param({"c": [f"u{row % 3}@example.org" for row in ROWS]}, "nominal", id="contact"),
        pytest.param({"c": score_quantiles(X[0])}, "numeric", id="derived"),
        pytest.param({"c": ANIMALS * 5}, "nominal", id="supplementary"),
        pytest.param({"Progress": X[2] ** 2} | METADATA, "numeric", id="metadata"),
    ],
)
def test_use_and_kind_restore_a_column(run_on_table, columns, kind):
    name, table = next(iter(columns)), BASE | columns
    summary = run_on_table(table, "pca")
    assert not summary["columns"][name]["used"]
    (decision,) = (found for found in summary["decisions"] if found["option"] == "--use, --kind")
    assert name in decision["text"]
    for option in f"--use a,b,{name}", f"--kind {name}={kind}":
        assert run_on_table(table, f"pca {option}")["columns"][name]["used"]


@pytest.mark.parametrize(
    ("values", "option", "arguments"),
    [
        (TOKENS, "--missing", MISSING_TOKENS),
        (DATES, "--date-format with --use", "--date-format %d/%m/%Y --use a,b,c"),
    ],
)
def test_reading_option_restores_a_column(run_on_table, values, option, arguments):
    summary = run_on_table(BASE | {"c": values}, "pca")
    assert [found["option"] for found in summary["decisions"] if found["topic"] == "Set aside"] == [
        option
    ]
    assert run_on_table(BASE | {"c": values}, f"pca {arguments}")["columns"]["c"]["used"]


@pytest.mark.parametrize(
    "values",
    [[1] * 1200, [None] * 1200, [f"u{row}" for row in range(1200)], [{"key": 1}] * 1200],
    ids=["constant", "empty", "many ids", "nested"],
)
def test_unusable_column_has_no_option(values):
    selection = select_roles({"a": np.tile(X[0], 20), "c": pl.Series(values)})
    (decision,) = (found for found in selection.list_decisions() if found.text.startswith("c ("))
    assert (decision.topic, decision.option) == ("Unusable", "")


@pytest.mark.parametrize(
    ("columns", "command", "advice", "follow_up"),
    [
        (MATRIX, "explore", r"run: covey (pca)", r"\1"),
        (MATRIX, "tree", r"give (--kind \S+),", r"tree \1"),
        (MATRIX, "pca --weight a", r"give (--kind \S+)\.", r"pca \1"),
        (DISTANCES, "explore", r"run: covey (tree --distances)", r"\1"),
        (DISTANCES, "tree", r"name its columns with (--use)", r"tree \1 2-5"),
        (NUMBERED_MATRIX, "pca", r"Set (--header) to (\w+)", r"pca \1 \2"),
        (BASE, "pca --components 5", r"has 1 to (\d+)", r"pca --components \1"),
        (BASE, "tree --metric jaccard --scaling famd", "Omit the scaling", "tree --metric jaccard"),
        (
            BASE,
            "tree --method sse --metric cosine",
            r"Choose (\w+)",
            r"tree --method \1 --metric cosine",
        ),
        (BASE | {"c": X[2]}, "pca --label c", "ignore it instead", "pca --ignore c"),
        ({"a": [1] * 60, "row id": ROWS}, "pca", "as in (--kind '.+'),", r"pca \1"),
        (BASE | {"c": ANIMALS * 5}, "pca --kind c=ordinal", "as in (--kind '.+'),", r"pca \1"),
        (
            BASE | {"c": TOKENS},
            "pca --kind c=numeric",
            "list it in --missing",
            f"pca --kind c=numeric {MISSING_TOKENS}",
        ),
        (BASE | {"c": ROWS}, "pca --id c --use 1-3", "Remove it from use", "pca --id c --use 1-2"),
        (
            BASE | {"c": ROWS % 2},
            "pca --label c --use 1-3",
            "Remove it from use",
            "pca --label c --use 1-2",
        ),
        (BASE | {"c": ANIMALS * 5}, "pca --kind c=binary", r"Make it (\w+)", r"pca --kind c=\1"),
        (
            BASE | {"c": [1e300, *X[2, 1:]]},
            "pca",
            r"has (\S+), .* list it in (--missing)",
            r"pca \2 \1",
        ),
    ],
)
def test_advice_of_an_error_succeeds(run_on_table, columns, command, advice, follow_up):
    message = run_on_table(columns, command, fails=True)
    match = re.search(advice, message)
    assert match, message
    assert run_on_table(columns, match.expand(follow_up))["n_rows"] == pl.DataFrame(columns).height


@pytest.mark.parametrize("values", [[2] * 1200, [f"u{row}" for row in range(1200)]])
def test_no_kind_is_suggested_if_no_column_is_usable(run_on_table, values):
    message = run_on_table({"a": [1] * 1200, "b": values}, "pca", fails=True)
    assert "No column is left" in message
    assert "kind" not in message


@pytest.mark.parametrize(
    ("columns", "command", "advice"),
    [
        (
            {"a": [50.0, *X[0, 1:]], "b": X[1]},
            "tree --method single --scaling none -k 2",
            r"With (--min-cluster-size \d+)",
        ),
        (
            {"a": X[0], "c": ROWS % 2},
            "tree --scaling standard -k 2",
            "largely repeat c.* with (--label)",
        ),
    ],
)
def test_advice_of_a_warning_removes_it(run_on_table, columns, command, advice):
    match = re.search(advice, " ".join(run_on_table(columns, command)["warnings"]))
    option = "--label c" if match[1] == "--label" else match[1]
    assert not re.search(advice, " ".join(run_on_table(columns, f"{command} {option}")["warnings"]))


@pytest.mark.parametrize(
    ("values", "topic", "kind"),
    [
        (["Agree", "Disagree", "Neutral", "Strongly agree"] * 15, "Ordered answers", "nominal"),
        ([1, 2, 3, 4, 5, 2, 3, 4, 3, 99] * 6, "Missing values", "numeric"),
        (["<0.01", *map(str, abs(X[2, :11]))] * 5, "Read as numbers", "nominal"),
        (["R;SQL", "SQL", "Go;R", "R", "Go;SQL;R", "Go"] * 10, "Multi-select", "nominal"),
    ],
)
def test_option_of_a_recoding_undoes_it(run_on_table, values, topic, kind):
    table = BASE | {"c": values}
    options = {found["topic"]: found["option"] for found in run_on_table(table, "pca")["decisions"]}
    summary = run_on_table(table, f"pca {options[topic].replace('COLUMNS', 'c')}")
    assert topic not in [found["topic"] for found in summary["decisions"]]
    assert (summary["columns"]["c"]["kind"], summary["columns"]["c"]["n_missing"]) == (kind, 0)


def test_distance_matrix_is_offered_no_metric(run_on_table):
    summary = run_on_table(DISTANCES, "tree --distances")
    assert summary["decisions"][0]["option"] == "--method"
