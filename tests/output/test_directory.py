import errno
from itertools import count
from pathlib import Path

import pytest

from covey.output.directory import write_output_directory


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def raise_disk_full(path):
    path.write_text("half")
    raise OSError(errno.ENOSPC, "No space left on device")


def test_previous_results_are_replaced(tmp_path):
    write_output_directory(tmp_path, {"a.txt": "one", "b.txt": "one"})
    write_output_directory(tmp_path, {"a.txt": "two", "b.txt": "three"})
    assert [(tmp_path / name).read_text() for name in ("a.txt", "b.txt")] == ["two", "three"]


def test_failure_preserves_previous_results(tmp_path):
    write_output_directory(tmp_path, {"a.txt": "one", "b.txt": "one"})
    expected = read_directory(tmp_path)
    with pytest.raises(OSError, match="No space"):
        write_output_directory(tmp_path, {"a.txt": "two", "b.txt": raise_disk_full})
    assert read_directory(tmp_path) == expected


def test_failure_removes_created_directories(tmp_path):
    with pytest.raises(OSError, match="No space"):
        write_output_directory(tmp_path / "new" / "deeper", {"a.txt": raise_disk_full})
    assert not read_directory(tmp_path)


def test_edited_input_and_foreign_files_are_not_replaced(tmp_path):
    write_output_directory(tmp_path, {"edited": "one", "input": "one"})
    (tmp_path / "edited").write_text("two")
    (tmp_path / "foreign").write_text("mine")
    expected = read_directory(tmp_path)
    for name, reason in [("edited", "edited"), ("input", "the input"), ("foreign", "not written")]:
        with pytest.raises(FileExistsError, match=f"{reason}.*not be replaced"):
            write_output_directory(tmp_path, {"new": "", name: ""}, inputs=[tmp_path / "input"])
    assert read_directory(tmp_path) == expected


def write_partitions(path):
    path.mkdir()
    (path / "part").write_text("one")


def test_partition_directory_is_protected_like_file(tmp_path):
    write_output_directory(tmp_path, {"rows": write_partitions})
    write_output_directory(tmp_path, {"rows": write_partitions})
    with pytest.raises(FileExistsError, match="is the input"):
        write_output_directory(
            tmp_path, {"rows": write_partitions}, inputs=[tmp_path / "rows" / "part"]
        )
    (tmp_path / "rows" / "mine").touch()
    with pytest.raises(FileExistsError, match="edited"):
        write_output_directory(tmp_path, {"rows": write_partitions})
    assert sorted(read_directory(tmp_path / "rows")) == ["mine", "part"]


@pytest.mark.parametrize("n_moves", range(6))
def test_interrupt_between_moves_restores_previous_results(tmp_path, monkeypatch, n_moves):
    write_output_directory(tmp_path, {"a.txt": "one", "b.txt": "one"})
    expected, replace, countdown = read_directory(tmp_path), Path.replace, count(n_moves, -1)

    def replace_or_interrupt(source, target):
        if next(countdown) == 0:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_output_directory(tmp_path, {"a.txt": "two", "b.txt": "two"})
    assert read_directory(tmp_path) == expected


def test_output_directory_under_file_raises(tmp_path):
    (tmp_path / "data.csv").touch()
    with pytest.raises(NotADirectoryError, match=r"data\.csv is a file"):
        write_output_directory(tmp_path / "data.csv" / "out", {"a.txt": ""})


@pytest.mark.parametrize("rows_status", ["covey's", "edited", "the input"])
def test_stale_rows_in_other_format_are_removed_unless_protected(tmp_path, rows_status):
    write_output_directory(tmp_path, {"rows.csv": "first"})
    (tmp_path / "rows.txt").write_text("someone's")
    if rows_status == "edited":
        (tmp_path / "rows.csv").write_text("mine")
    inputs = [tmp_path / "rows.csv"] if rows_status == "the input" else []
    write_output_directory(tmp_path, {"rows.xlsx": "second"}, inputs)
    remaining_names = {path.name for path in tmp_path.glob("[!.]*")}
    assert remaining_names - {"rows.csv"} == {"rows.txt", "rows.xlsx"}
    assert ("rows.csv" in remaining_names) == (rows_status != "covey's")
