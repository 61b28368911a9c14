"""Saving into a directory that holds the results of an earlier run."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from typer.testing import CliRunner

from covey.cli.main import app
from covey.output.directory import write_output_directory
from tests.customers import make_customers

MANIFEST_NAME = ".covey-files.json"
EXPLORE_FILES = {"rows.csv": "old", "profile.csv": "old", "model.json": "old"}
NEW_EXPLORE_FILES = dict.fromkeys(EXPLORE_FILES, "new")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture
def output_directory():
    return Path("out")


def read_results(directory):
    """Read every entry but the manifest. A leftover staging directory maps to False."""
    paths = (path for path in directory.iterdir() if path.name != MANIFEST_NAME)
    return {path.name: path.is_file() and path.read_text() for path in paths}


def create_input(name, text="x\n1\n"):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_partitions(path):
    path.mkdir()
    (path / "part-0.parquet").write_text("part")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_stale_files_of_another_command_are_removed(output_directory):
    write_output_directory(
        output_directory, {"rows.csv": "old", "tree.nwk": "old", "linkage.csv": "old"}
    )
    (output_directory / "linkage.csv").write_text("edited")
    (output_directory / "notes.txt").write_text("notes")
    write_output_directory(output_directory, NEW_EXPLORE_FILES)
    assert read_results(output_directory) == NEW_EXPLORE_FILES | {
        "linkage.csv": "edited",
        "notes.txt": "notes",
    }


def test_model_is_neither_deleted_nor_left_beside_other_rows(output_directory):
    write_output_directory(output_directory, EXPLORE_FILES)
    tree_files = {"rows.csv": "new", "tree.nwk": "new"}
    with pytest.raises(FileExistsError, match=r"model\.json is the model of an earlier run"):
        write_output_directory(output_directory, tree_files)
    assert read_results(output_directory) == EXPLORE_FILES
    (output_directory / "model.json").unlink()
    write_output_directory(output_directory, tree_files)
    assert read_results(output_directory) == tree_files


@pytest.mark.parametrize("input_names", [["2026/sales.csv"], ["2025/returns.csv"], []])
def test_different_input_does_not_replace_model(output_directory, input_names):
    write_output_directory(output_directory, EXPLORE_FILES, [create_input("2025/sales.csv")])
    with pytest.raises(FileExistsError, match=r"model\.json was fitted to a different input"):
        write_output_directory(
            output_directory, NEW_EXPLORE_FILES, [create_input(name) for name in input_names]
        )
    assert read_results(output_directory) == EXPLORE_FILES


@pytest.mark.parametrize("change", ["edit", "move project", "move output", "symlink"])
def test_same_input_replaces_model(change):
    input_path, output_directory = create_input("project/sales.csv"), Path("project/out")
    write_output_directory(output_directory, EXPLORE_FILES, [input_path])
    match change:
        case "edit":
            create_input("project/saved.tmp", "x\n2\n3\n").replace(input_path)
        case "move project":
            Path("project").rename("moved")
            input_path, output_directory = Path("moved/sales.csv").absolute(), Path("moved/out")
        case "move output":
            output_directory = output_directory.rename("archive")
        case "symlink":
            Path("link").symlink_to("project")
            input_path = Path("link/sales.csv").absolute()
    write_output_directory(output_directory, NEW_EXPLORE_FILES, [input_path])
    assert read_results(output_directory) == NEW_EXPLORE_FILES


def test_manifest_does_not_reveal_input_path(output_directory):
    write_output_directory(output_directory, EXPLORE_FILES, [create_input("layoffs/sales.csv")])
    assert "layoffs" not in (output_directory / MANIFEST_NAME).read_text()


def test_default_directory_is_not_shared_by_inputs_with_one_name():
    for year in 2025, 2026:
        create_input(f"{year}/sales.csv", make_customers(40, year)["spend", "visits"].write_csv())

    def run_pca(arguments):
        return CliRunner().invoke(app, f"pca {arguments}", catch_exceptions=False)

    assert run_pca("2025/sales.csv").exit_code == 0
    expected = read_results(Path("covey-sales-pca"))
    result = run_pca("2026/sales.csv")
    assert result.exit_code == 1
    assert "covey-sales-pca holds the results of a different input file" in result.stderr
    assert read_results(Path("covey-sales-pca")) == expected
    assert run_pca("2026/sales.csv --out covey-sales-pca").exit_code == 0


def test_flat_manifest_of_first_release_is_recognized(output_directory):
    def compute_sha256(text):
        return hashlib.sha256(text.encode()).hexdigest()

    output_directory.mkdir()
    (output_directory / "model.json").write_text("old")
    write_partitions(output_directory / "rows.parquet")
    partitions_digest = compute_sha256(json.dumps({"part-0.parquet": compute_sha256("part")}))
    digests = {"model.json": compute_sha256("old"), "rows.parquet": partitions_digest}
    (output_directory / MANIFEST_NAME).write_text(json.dumps(digests))
    write_output_directory(output_directory, NEW_EXPLORE_FILES, [create_input("sales.csv")])
    assert read_results(output_directory) == NEW_EXPLORE_FILES


@pytest.mark.parametrize("text", ["", "[]", "7", '{"file_digests": 7}', '{"rows.csv": null}'])
def test_invalid_manifest_protects_every_file(output_directory, text):
    write_output_directory(output_directory, EXPLORE_FILES)
    (output_directory / MANIFEST_NAME).write_text(text)
    with pytest.raises(FileExistsError, match="not be replaced"):
        write_output_directory(output_directory, NEW_EXPLORE_FILES)
    assert read_results(output_directory) == EXPLORE_FILES


@pytest.mark.parametrize("name", [".DS_Store", "._part-0.parquet", "Thumbs.db", "desktop.ini"])
def test_file_manager_metadata_is_not_an_edit(output_directory, name):
    write_output_directory(output_directory, {"rows.parquet": write_partitions})
    (output_directory / "rows.parquet" / name).write_text("view settings")
    write_output_directory(output_directory, {"rows.parquet": "new"})
    assert read_results(output_directory) == {"rows.parquet": "new"}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444], ids=oct)
@pytest.mark.parametrize("new_name", ["rows.csv", "rows.xlsx"])
def test_rerun_preserves_file_mode(output_directory, mode, new_name):
    write_output_directory(output_directory, {"rows.csv": "old", "summary.json": "old"})
    (output_directory / "rows.csv").chmod(mode)
    write_output_directory(output_directory, {new_name: "new", "summary.json": "new"})
    assert (get_mode(output_directory / new_name), get_mode(output_directory / "summary.json")) == (
        mode,
        0o644,
    )


def test_rerun_preserves_modes_of_streamed_rows(output_directory):
    rows_path = output_directory / "rows.parquet"
    write_output_directory(output_directory, {rows_path.name: "old"})
    rows_path.chmod(0o640)
    write_output_directory(output_directory, {rows_path.name: write_partitions})
    rows_path.chmod(0o700)
    write_output_directory(output_directory, {rows_path.name: write_partitions})
    assert (get_mode(rows_path), get_mode(rows_path / "part-0.parquet")) == (0o700, 0o640)
    write_output_directory(output_directory, {rows_path.name: "new"})
    assert get_mode(rows_path) == 0o600


def test_rerun_preserves_group(output_directory):
    write_output_directory(output_directory, {"rows.csv": "old"})
    group_ids = {*os.getgroups(), *([12345] if os.getuid() == 0 else [])}
    if not (other_group_ids := group_ids - {(output_directory / "rows.csv").stat().st_gid}):
        pytest.skip("The user belongs to only one group.")
    shutil.chown(output_directory / "rows.csv", group=min(other_group_ids))
    write_output_directory(output_directory, {"rows.csv": "new"})
    assert (output_directory / "rows.csv").stat().st_gid == min(other_group_ids)


@pytest.mark.parametrize(("old_mode", "expected_mode"), [(0o644, 0o755), (0o600, 0o700)])
def test_staging_has_default_permissions_unless_results_are_private(
    output_directory, old_mode, expected_mode
):
    def write_staging_mode(path):
        (staging_directory,) = output_directory.glob(".covey-*/")
        path.write_text(oct(get_mode(staging_directory)))

    write_output_directory(output_directory, {"rows.csv": "old"})
    (output_directory / "rows.csv").chmod(old_mode)
    write_output_directory(output_directory, {"rows.csv": write_staging_mode})
    assert read_results(output_directory) == {"rows.csv": oct(expected_mode)}


@pytest.mark.parametrize("name", ["rows.csv", "report.html"], ids=["edited", "created"])
def test_file_saved_during_staging_survives(output_directory, name):
    def write_while_user_saves(path):
        path.write_text("new")
        (output_directory / name).write_text("mine")

    write_output_directory(output_directory, EXPLORE_FILES)
    with pytest.raises(FileExistsError, match=name):
        write_output_directory(
            output_directory, NEW_EXPLORE_FILES | {"report.html": write_while_user_saves}
        )
    assert read_results(output_directory) == EXPLORE_FILES | {name: "mine"}


@pytest.mark.parametrize("move_index", range(7))  # The eighth and last move publishes model.json.
def test_file_saved_between_moves_survives(output_directory, monkeypatch, move_index):
    write_output_directory(output_directory, EXPLORE_FILES)
    replace, move_indices = Path.replace, count()

    def replace_after_user_saves(source, target):
        if next(move_indices) == move_index:
            (output_directory / "model.json").write_text("mine")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_after_user_saves)
    with pytest.raises(FileExistsError, match=r"model\.json .* during the save"):
        write_output_directory(output_directory, NEW_EXPLORE_FILES)
    assert read_results(output_directory) == EXPLORE_FILES | {"model.json": "mine"}


# Saves NEW_EXPLORE_FILES, and waits for a line of input before the move with the given index.
PAUSED_SAVE = f"""
import itertools, sys
from pathlib import Path
from covey.output.directory import write_output_directory

replace, move_indices = Path.replace, itertools.count()

def replace_after_pause(source, target):
    if next(move_indices) == int(sys.argv[1]):
        print("paused", flush=True)
        input()
    return replace(source, target)

Path.replace = replace_after_pause
write_output_directory(Path("out"), {NEW_EXPLORE_FILES})
"""


@contextmanager
def start_paused_save(move_index):
    command = [sys.executable, "-c", PAUSED_SAVE, str(move_index)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"paused\n"
        yield process


def attempt_failing_save(output_directory):
    def raise_disk_error(path):
        raise OSError("disk error")

    with pytest.raises(OSError, match="disk error"):
        write_output_directory(output_directory, dict.fromkeys(EXPLORE_FILES, raise_disk_error))


@pytest.mark.parametrize(
    ("move_index", "expected"), [(0, EXPLORE_FILES), (4, EXPLORE_FILES), (6, NEW_EXPLORE_FILES)]
)
def test_next_save_recovers_complete_run_after_kill(output_directory, move_index, expected):
    write_output_directory(output_directory, EXPLORE_FILES)
    with start_paused_save(move_index) as process:
        process.kill()
    attempt_failing_save(output_directory)
    assert read_results(output_directory) == expected


def test_staging_of_live_process_is_preserved(output_directory):
    write_output_directory(output_directory, EXPLORE_FILES)
    with start_paused_save(0) as process:
        attempt_failing_save(output_directory)
        process.communicate(b"\n")
    assert (process.returncode, read_results(output_directory)) == (0, NEW_EXPLORE_FILES)


def test_staging_of_live_save_in_same_process_is_preserved(output_directory):
    def write_during_other_save(path):
        path.write_text("outer")
        write_output_directory(output_directory, {"rows.csv": "inner"})

    write_output_directory(output_directory, {"rows.csv": write_during_other_save})
    assert read_results(output_directory) == {"rows.csv": "outer"}


def test_unlocked_staging_of_first_release_is_removed_after_a_day(output_directory):
    age_hours_by_path = {
        ".covey-expired1/rows.csv": 25,
        ".covey-running1/rows.csv": 1,
        ".covey-midswap1/rows.csv.old": 25,
        ".covey-settings/theme.toml": 25,
    }
    for name, age_hours in age_hours_by_path.items():
        path, timestamp = create_input(output_directory / name), time.time() - 3600 * age_hours
        for entry in path, path.parent:
            os.utime(entry, (timestamp, timestamp))
    write_output_directory(output_directory, {"rows.csv": "new"})
    expected = {"rows.csv", ".covey-running1", ".covey-midswap1", ".covey-settings"}
    assert read_results(output_directory).keys() == expected
