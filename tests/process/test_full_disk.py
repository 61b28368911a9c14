"""A file size limit makes real writes fail partway, as a full disk does."""

import gc
import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

from covey.cli.main import app
from tests.customers import make_customers

# XlsxWriter does not close its temporary file when a write to it fails.
IGNORE_UNCLOSED_FILE = pytest.mark.filterwarnings("ignore:unclosed file:ResourceWarning")


@contextmanager
def limit_file_size(n_bytes):
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def run_cli(command):
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


def snapshot_directory():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("command", "n_bytes"),
    [
        ("explore customers.csv -k 3", 1000),
        ("explore customers.csv -k 3", 1_000_000),  # Only the report is larger.
        pytest.param("explore customers.csv -k 3 --format xlsx", 1000, marks=IGNORE_UNCLOSED_FILE),
        ("explore customers.csv -k 3 --format parquet", 1000),
        ("pca customers.csv", 1_000_000),
        ("tree customers.csv -k 3", 1_000_000),
    ],
)
def test_full_disk_prints_one_error_and_changes_no_files(command, n_bytes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_customers().write_csv("customers.csv")
    assert run_cli(f"{command} --out earlier")[0] == 0
    make_customers(seed=1).write_csv("customers.csv")
    before = snapshot_directory()
    for output_directory in "earlier", "new/deeper":
        with limit_file_size(n_bytes):
            exit_code, stdout, stderr = run_cli(f"{command} --out {output_directory}")
        gc.collect()
        (error_line,) = stderr.splitlines()
        assert error_line.startswith(f"Error: Nothing was written to {output_directory}: ")
        assert (exit_code, stdout) == (1, "")
        assert snapshot_directory() == before
