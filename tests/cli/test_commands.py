import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

from covey import __version__
from tests.customers import make_customers
from tests.support import is_same_partition, run_python


def list_file_names(directory="."):
    return sorted(path.name for path in Path(directory).glob("[!.]*"))


def test_explore_writes_five_output_files(run_cli):
    result = run_cli("explore customers.csv --label segment")
    assert "The rows fall into 3 groups" in result.stdout
    assert "Wrote" in result.stderr
    assert "Wrote" not in result.stdout
    expected_names = ["model.json", "profile.csv", "report.html", "rows.csv", "summary.json"]
    assert list_file_names("covey-customers") == expected_names
    input_lines, output_lines = (
        Path(path).read_text().splitlines()
        for path in ("customers.csv", "covey-customers/rows.csv")
    )
    assert all(
        output_line.startswith(input_line + ",")
        for input_line, output_line in zip(input_lines, output_lines, strict=True)
    )


def test_json_option_prints_only_json_to_stdout(run_cli):
    summary = json.loads(
        run_cli("explore - -k 2 --json --out o", input=Path("customers.csv").read_bytes()).stdout
    )
    assert summary == json.loads(Path("o/summary.json").read_text())
    assert (summary["n_rows"], summary["k"], sum(summary["sizes"])) == (240, 2, 240)
    assert summary["natural_clusters"] is True
    assert (
        summary["columns"]["region"] | {"kind": "nominal", "used": True}
        == summary["columns"]["region"]
    )


def test_columns_are_selected_by_name_or_position(run_cli):
    command = "explore customers.csv -k 3 --json --use 2-3,Region --label 6"
    command += " --kind region=west<north<south"
    summary = json.loads(run_cli(command).stdout)
    kinds = {name: column["kind"] for name, column in summary["columns"].items() if column["used"]}
    assert kinds == {"age": "numeric", "spend": "numeric", "region": "ordinal"}
    assert summary["agreement"]["label"] == "segment"


@pytest.mark.parametrize(
    ("output_format", "read_table"), [("xlsx", pl.read_excel), ("parquet", pl.read_parquet)]
)
def test_apply_reproduces_labels_in_each_format(run_cli, output_format, read_table):
    run_cli(f"explore customers.csv -k 3 --out fit --format {output_format}")
    run_cli(f"apply fit/model.json customers.csv --out new --format {output_format}")
    fitted, scored = (
        read_table(f"{directory}/rows.{output_format}") for directory in ("fit", "new")
    )
    assert fitted.equals(scored)
    assert fitted["id"][7] == "00007"
    assert is_same_partition(scored["cluster"], make_customers()["segment"])


def test_pca_matches_wine_tutorial(run_cli):
    result = run_cli("pca --example wine --components 2 --out two")
    assert "43 of 45" in result.stdout
    assert pl.read_csv("two/rows.csv").columns == ["cultivar", "pc1", "pc2", "ld1", "ld2"]
    assert pl.read_csv("two/loadings.csv").height == 26
    summary = json.loads(run_cli("pca --example wine --components 89% --json").stdout)
    assert summary["n_components"] == 7
    assert sum(summary["explained_variance_ratio"]) == pytest.approx(0.89337, abs=1e-5)


def test_pca_accepts_categorical_columns_and_missing_values(run_cli):
    run_cli("pca customers.csv --label segment --out mixed")
    run_cli("pca customers.csv --use spend,visits --components 1 --out thin")
    assert json.loads(Path("mixed/summary.json").read_text())["held_out_accuracy"] > 0.9
    assert pl.read_csv("thin/rows.csv").columns == ["id", "age", "region", "segment", "pc1"]


def test_tree_matches_scipy(run_cli):
    run_cli(
        "tree customers.csv --use spend,visits --scaling none --method complete --height 900"
        " --id id --out o"
    )
    expected = linkage(make_customers()["spend", "visits"].to_numpy(), "complete")
    assert_allclose(pl.read_csv("o/linkage.csv")["height"][-20:], expected[-20:, 2])
    rows = pl.read_csv("o/rows.csv")
    assert rows["cluster"].n_unique() == 1 + np.count_nonzero(expected[:, 2] > 900)
    assert sorted(rows["leaf_position"]) == list(range(1, 241))
    assert "00007:" in Path("o/tree.nwk").read_text()


@pytest.mark.parametrize("layout", ["named", "lower", "bare"])
def test_tree_reads_distance_matrix(run_cli, layout):
    names, condensed = list("abcde"), pdist([[0], [1.5], [10], [12], [12.25]])
    fields = squareform(condensed).astype(str)
    if layout == "lower":
        fields[np.triu_indices(5, 1)] = ""
    lines = [",".join(row) for row in fields]
    if layout != "bare":
        lines = [",".join(["", *names]), *map(",".join, zip(names, lines, strict=True))]
    Path("far.csv").write_text("\n".join(lines))
    run_cli("tree far.csv --distances -k 2 --out o")
    assert pl.read_csv("o/rows.csv")["cluster"].to_list() == [1, 1, 0, 0, 0]
    assert_allclose(pl.read_csv("o/linkage.csv")["height"], linkage(condensed, "average")[:, 2])
    for command in ("tree", "explore"):
        assert "like a matrix of distances" in run_cli(f"{command} far.csv", fails=True).stderr
    run_cli("tree far.csv --use 2-5")


def test_user_text_is_escaped_in_outputs(run_cli):
    name = "[red]=A1\x1b[2J"
    table = make_customers().rename({"spend": name})
    table.with_columns(id="=it's(" + pl.col("id")).write_csv("odd.csv")
    result = run_cli("tree odd.csv -k 3 --out o")
    assert "\x1b" not in result.output
    assert "[red]=A1\\x1b[2J" in result.stdout
    assert pl.read_csv("o/rows.csv")["id"][0] == "'=it's(00000"
    assert "'=it''s(00000':" in Path("o/tree.nwk").read_text()


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("explore absent.csv", "No such file"),
        ("explore empty.csv", "empty"),
        ("explore noise.bin", "binary"),
        ("explore .", "Name a file"),
        ("explore", "either a FILE"),
        ("explore customers.csv --label 0", "positions run from 1 to 6"),
        ("explore customers.csv --use spned", "Did you mean 'spend'"),
        ("explore customers.csv --kind region", "COLUMNS=KIND"),
        ("explore customers.csv --out customers.csv", "is a file"),
        ("pca customers.csv --components 1.5", "a count, or a fraction"),
        ("pca customers.csv --label spend", "2 to 50 classes"),
        ("tree customers.csv --distances", "square"),
        ("tree customers.csv --distances --scaling famd", "no use with --distances"),
        ("tree customers.csv -k 2 --height 1", "not both"),
        ("apply absent.json customers.csv", "No such file"),
        ("apply customers.csv customers.csv", "not a covey model"),
    ],
)
def test_error_prints_one_line_and_writes_no_files(run_cli, command, expected_message):
    Path("empty.csv").touch()
    Path("noise.bin").write_bytes(bytes(range(256)) * 8)
    original_file_names = list_file_names()
    result = run_cli(command, fails=True)
    (error_line,) = result.stderr.splitlines()
    assert expected_message in error_line
    assert (result.stdout, list_file_names()) == ("", original_file_names)


def test_input_file_is_not_overwritten(run_cli):
    run_cli("explore customers.csv -k 2 --out o")
    original_bytes = Path("o/rows.csv").read_bytes()
    assert "is the input" in run_cli("explore o/rows.csv --out o", fails=True).stderr
    assert Path("o/rows.csv").read_bytes() == original_bytes


def test_version_and_help(run_cli):
    assert run_cli("--version").stdout == f"covey {__version__}\n"
    for command in ("explore", "pca", "tree", "apply"):
        assert "Examples" in run_cli(f"{command} --help").stdout


def test_help_does_not_import_slow_modules():
    code = """
        import sys
        from covey.cli.main import app
        app(["explore", "--help"], standalone_mode=False)
        print([name for name in ("numba", "sklearn", "polars", "numpy") if name in sys.modules])
    """
    assert run_python(code).endswith("[]")


def test_second_process_uses_kernel_cache(run_cli):
    run_cli("explore --example wine")
    code = """
        from covey.cli.main import app
        from covey.runtime.compile_listener import notify_on_first_compile
        with notify_on_first_compile(lambda: print("compiled")):
            app(["explore", "--example", "wine"], standalone_mode=False)
    """
    stdout = run_python(code)
    assert "3 groups" in stdout
    assert "compiled" not in stdout


def test_text_option_disables_numeric_parsing(run_cli):
    summary = json.loads(run_cli("explore customers.csv -k 2 --json --text visits").stdout)
    assert summary["columns"]["visits"]["kind"] != "numeric"


@pytest.mark.parametrize("metric", ["braycurtis", "jaccard"])
def test_counts_are_not_centered_for_ratio_scale_metrics(run_cli, metric):
    rng = np.random.default_rng(0)
    is_wet = np.arange(40) < 25
    counts = rng.poisson(np.where(is_wet[:, None], [9, 6, 7, 0, 0, 1], [0, 1, 0, 8, 5, 9]))
    pl.DataFrame(counts).write_csv("sites.csv")
    run_cli(f"tree sites.csv --metric {metric} -k 2 --out o")
    distances = pdist(counts > 0 if metric == "jaccard" else counts, metric)
    assert_allclose(
        pl.read_csv("o/linkage.csv")["height"][-1], linkage(distances, "average")[-1, 2]
    )
    run_cli(f"explore sites.csv --metric {metric} -k 2 --out e")
    assert is_same_partition(pl.read_csv("e/rows.csv")["cluster"], is_wet)
    error_result = run_cli(f"tree sites.csv --metric {metric} --scaling standard", fails=True)
    assert "counts from each column's zero" in error_result.stderr


@pytest.mark.parametrize(("follows_factor", "n_components"), [(False, 2), (True, 3)])
def test_levels_of_one_categorical_column_add_no_component(run_cli, follows_factor, n_components):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(600, 3))
    numeric_values = factors[:, [0, 0, 1, 1, 2]] + rng.normal(0, 0.3, (600, 5))
    score = factors[:, 2] if follows_factor else rng.normal(size=600)
    towns = np.array(["a", "b", "c", "d", "e"])[np.digitize(score, [-0.8, -0.25, 0.25, 0.8])]
    table = pl.DataFrame(numeric_values[:, : 4 + follows_factor]).with_columns(town=towns)
    table[0, "town"] = None
    table.write_csv("towns.csv")
    assert json.loads(run_cli("pca towns.csv --json").stdout)["n_components"] == n_components


def test_error_with_row_index_explains_numbering(run_cli):
    Path("far.csv").write_text("a,b\n1.5,2.5\n2.5,inf\n3.5,1.5\n0.5,7.5\n")
    stderr = run_cli("explore far.csv", fails=True).stderr
    assert "row 1, column 'b'" in stderr
    assert stderr.endswith("the first row below any header is row 0.\n")


@pytest.mark.filterwarnings("always::covey.hierarchy.incomparable_rows.IncomparableRowsWarning")
def test_warning_uses_output_row_indices_and_explains_numbering(run_cli):
    table = np.random.default_rng(0).normal(size=(120, 2))
    table[:3] = table[5, 0] = table[8, 1] = np.nan
    pl.DataFrame(table).fill_nan(None).with_row_index("id").write_csv("gaps.csv")
    stderr = run_cli("tree gaps.csv -k 2 --method average --out o").stderr
    assert "Warning: Rows 5 and 8 have nothing to compare" in stderr
    assert "the first row below any header is row 0.\n" in stderr
    assert pl.read_csv("o/rows.csv")["id"].to_list() == list(range(120))
