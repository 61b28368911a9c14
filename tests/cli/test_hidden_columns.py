"""Values of excluded columns and of contact-detail columns appear only in rows.*."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from covey import explore
from tests.customers import make_customers

ROW_COUNT = 120
CLUSTERED_COLUMNS = "age,spend,visits"
EXCLUDED_COLUMNS = "patient,diagnosis,dose,fee,visit_day"
# One value or fragment from each excluded column, and from each note that can quote one.
SECRETS = ("PAT-", "Zoster", "zoster", "Lupus", "withheld", "N/A", "£", "77001", "31/12")


@pytest.fixture
def patients_file(run_cli, monkeypatch):
    monkeypatch.setattr("covey.analysis.streaming_inputs._PARTITION_BYTES", 3000)
    table = make_customers(ROW_COUNT)
    diagnoses = ["Zoster" if segment == "big" else "Lupus" for segment in table["segment"]]
    diagnoses[3], diagnoses[4] = "zoster", "N/A"
    doses = [f"77001{row}.5" for row in range(ROW_COUNT)]
    doses[7] = "withheld"
    table.select(
        pl.Series("patient", [f"PAT-{row}" for row in range(ROW_COUNT)]),
        *CLUSTERED_COLUMNS.split(","),
        diagnosis=pl.Series(diagnoses),
        dose=pl.Series(doses),
        fee=pl.Series([f"{'£$'[row % 2]}{row}.25" for row in range(ROW_COUNT)]),
        visit_day=pl.Series(["31/12/2020", "12/31/2020"] * (ROW_COUNT // 2)),
    ).write_csv("patients.csv")


def read_outputs(result):
    """Return the terminal output and the text of each file in out/ except rows.*, by name."""
    outputs = {"terminal": result.output}
    for path in Path("out").iterdir():
        if not path.name.startswith(("rows.", ".")):
            text = path.read_text(encoding="utf-8")
            # Plotly's library follows the report's own content.
            outputs[path.name] = text.partition("</main>")[0]
    return outputs


def find_leaks(result, secrets):
    outputs = read_outputs(result)
    return [
        (name, secret) for name, text in outputs.items() for secret in secrets if secret in text
    ]


def read_summary():
    return json.loads(Path("out/summary.json").read_text(encoding="utf-8"))


@pytest.mark.usefixtures("patients_file")
@pytest.mark.parametrize("option", [f"--ignore {EXCLUDED_COLUMNS}", f"--use {CLUSTERED_COLUMNS}"])
@pytest.mark.parametrize(
    "command", ["explore -k 3", "explore -k 3 --memory 1kB", "pca", "tree -k 3"]
)
def test_excluded_values_appear_only_in_rows(run_cli, command, option):
    assert find_leaks(run_cli(f"{command} patients.csv {option} --out out"), SECRETS) == []
    (path,) = Path("out").glob("rows.*")
    rows = pl.read_parquet(path) if path.is_dir() else pl.read_csv(path, infer_schema=False)
    assert rows["patient"][0] == "PAT-0"


@pytest.mark.usefixtures("patients_file")
@pytest.mark.parametrize("memory", ["", "--memory 1kB"])
def test_apply_quotes_only_model_columns(run_cli, memory):
    run_cli(f"explore patients.csv -k 3 --use {CLUSTERED_COLUMNS} --out model")
    assert find_leaks(run_cli(f"apply model patients.csv {memory} --out out"), SECRETS) == []


@pytest.mark.parametrize("command", ["explore -k 3", "pca", "tree -k 3"])
def test_outputs_do_not_depend_on_excluded_values(run_cli, command):
    """Cover what a text search cannot detect: binary figure data, means and fractions."""
    outputs = []
    for seed in 1, 2:
        salary = make_customers(ROW_COUNT, seed)["spend"].alias("salary")
        make_customers(ROW_COUNT).select("spend", "visits", salary).write_csv("salaries.csv")
        outputs.append(read_outputs(run_cli(f"{command} salaries.csv --ignore salary --out out")))
    assert [name for name in outputs[0] if outputs[0][name] != outputs[1][name]] == []


def test_shared_note_lists_only_included_columns(run_cli):
    make_customers().with_columns(weeks=pl.col("age")).write_csv("weeks.csv", null_value="NA")
    run_cli("pca weeks.csv --ignore weeks --out out")
    assert read_summary()["notes"] == ["Took 'NA' for a missing value in 'age'."]


def test_skipped_row_note_omits_excluded_values(run_cli):
    table = make_customers().select("segment", "spend", "visits", salary=pl.int_range(240) ** 2)
    totals = table.select(pl.lit("Total"), pl.exclude("segment").sum().round(2))
    Path("totals.csv").write_text(table.write_csv() + totals.write_csv(include_header=False))
    secrets = [str(table["salary"].sum())]
    assert find_leaks(run_cli("pca totals.csv --out out"), secrets)
    assert find_leaks(run_cli("pca totals.csv --ignore salary --out out"), secrets) == []
    assert "sums up" in read_summary()["notes"][0]


def test_unnamed_first_column_can_be_excluded(run_cli):
    table = make_customers().select(("PAT-" + pl.col("id")).alias(""), "spend", "visits")
    table.write_csv("from_r.csv")
    assert find_leaks(run_cli("tree from_r.csv -k 3 --ignore 1 --out out"), ["PAT-"]) == []


@pytest.mark.usefixtures("patients_file")
@pytest.mark.parametrize("command", ["explore", "explore --memory 1kB", "tree"])
def test_profiled_column_is_described_but_not_clustered(run_cli, command):
    run_cli(f"{command} patients.csv -k 3 --use {CLUSTERED_COLUMNS} --out out")
    expected_sizes = read_summary()["sizes"]
    options = "--profile diagnosis --ignore patient,dose,fee,visit_day"
    result = run_cli(f"{command} patients.csv -k 3 {options} --out out")
    summary = read_summary()
    assert summary["sizes"] == expected_sizes
    assert not summary["columns"]["diagnosis"]["used"]
    traits = [trait for cluster in summary["clusters"] for trait in cluster["traits"]]
    assert any("diagnosis" in trait and "Zoster" in trait for trait in traits)
    assert "Zoster" not in read_outputs(result).get("model.json", "")


def test_kind_option_applies_to_profiled_column(run_cli):
    make_customers().with_columns(store=pl.int_range(240) % 3).write_csv("stores.csv")
    run_cli("explore stores.csv -k 3 --profile store --kind store=nominal --out out")
    profile = pl.read_csv("out/profile.csv", infer_schema=False).filter(column="store")
    assert set(profile["level"]) == {"0", "1", "2"}


@pytest.mark.usefixtures("patients_file")
@pytest.mark.parametrize(
    "command", ["explore -k 3", "explore -k 3 --memory 1kB", "pca", "tree -k 3"]
)
def test_id_option_sets_row_names(run_cli, command):
    result = run_cli(f"{command} patients.csv --use {CLUSTERED_COLUMNS} --id patient --out out")
    assert {secret for _, secret in find_leaks(result, SECRETS)} == {"PAT-"}
    assert {"topic": "Row names", "text": "By patient.", "option": "--id"} in read_summary()[
        "decisions"
    ]


def test_id_column_preserves_raw_text_and_is_not_clustered(run_cli):
    versions = ["1.1", "1.10", None, *(f"2.{row}" for row in range(17))]
    make_customers(20).select("spend", "visits", version=pl.Series(versions)).write_csv(
        "versions.csv"
    )
    run_cli("tree versions.csv -k 2 --id version --out out")
    newick = Path("out/tree.nwk").read_text(encoding="utf-8")
    assert all(name in newick for name in ("1.1:", "1.10:", "'row 3':"))
    assert not read_summary()["columns"]["version"]["used"]


@pytest.mark.usefixtures("patients_file")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--profile age --use age,spend", "both use and profile"),
        ("--profile age --ignore age", "both ignore and profile"),
        ("--id age --use age,spend", "is the id column"),
        ("--id age,spend", "takes one column"),
    ],
)
def test_conflicting_column_options_are_rejected(run_cli, options, expected):
    assert expected in run_cli(f"explore patients.csv {options}", fails=True).stderr


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[row] for row in range(60)], "lists or objects"),
        ([*(f"{row}.5" for row in range(59)), "unknown"], "numbers stored as text"),
    ],
)
def test_column_that_cannot_be_profiled_is_rejected(values, expected):
    table = make_customers(60).with_columns(extra=pl.Series(values))
    with pytest.raises(ValueError, match=expected):
        explore(table, 3, profile=["extra"])


@pytest.mark.parametrize("distinct_count", [4, ROW_COUNT])
@pytest.mark.parametrize(
    ("name", "template", "secret"),
    [
        ("who", "user{:03}@example.org", "example.org"),
        ("who", "Ann Lee <ann{:03}@example.org>", "example.org"),
        ("who", "+49 151 12000{:03}", "12000"),
        ("who", "+4915112000{:03}", "15112000"),
        ("who", "(202) 555-0{:03}", "555-0"),
        ("who", "020 7946 0{:03}", "7946 0"),
        ("HomePhone", "2025550{:03}", "2025550"),
    ],
)
def test_contact_details_are_not_selected_automatically(
    run_cli, name, template, secret, distinct_count
):
    contacts = pl.Series(name, [template.format(row % distinct_count) for row in range(ROW_COUNT)])
    make_customers(ROW_COUNT).select(contacts, "spend", "visits").write_csv("contacts.csv")
    assert find_leaks(run_cli("explore contacts.csv -k 3 --out out"), [secret]) == []
    assert not read_summary()["columns"][name]["used"]


@pytest.mark.parametrize("option", ["--id email", "--profile email", "--kind email=nominal"])
def test_contact_details_are_shown_on_request(run_cli, option):
    make_customers().select("spend", email=pl.col("segment") + "@example.org").write_csv(
        "emails.csv"
    )
    assert find_leaks(run_cli(f"explore emails.csv -k 3 {option} --out out"), ["big@example.org"])


def test_email_outside_sample_is_not_used_as_row_name(run_cli, monkeypatch):
    monkeypatch.setattr("covey.table.column.get_sample_indices", lambda row_count: np.arange(50))
    monkeypatch.setattr("covey.table.contacts.MAX_USABLE_LEVELS", 10)
    logins = [*(f"login{row}" for row in range(59)), "ann@example.org"]
    make_customers(60).select("spend", "visits", login=pl.Series(logins)).write_csv("logins.csv")
    result = run_cli("tree logins.csv -k 3 --out out")
    assert find_leaks(result, ["example.org"]) == []
    assert "login7" in read_outputs(result)["tree.nwk"]


def test_distance_matrix_uses_emails_as_row_names_only_on_request(run_cli):
    points = np.array([0, 1, 2, 10, 11, 12.0])
    names = [f"user{row}@example.org" for row in range(len(points))]
    distances = dict(zip(names, np.abs(points[:, None] - points), strict=True))
    pl.DataFrame({"who": names} | distances).write_csv("matrix.csv")
    command = "tree matrix.csv --distances -k 2 --out out"
    assert find_leaks(run_cli(command), ["example.org"]) == []
    assert "user0@example.org" in read_outputs(run_cli(f"{command} --id who"))["tree.nwk"]
