import pytest
from typer.testing import CliRunner

from covey.cli.main import app
from tests.customers import make_customers


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Return a function that runs the CLI in a temporary directory containing customers.csv."""
    monkeypatch.chdir(tmp_path)
    make_customers().write_csv("customers.csv", null_value="NA")

    def run_command(command, *extra_args, fails=False, **options):
        result = CliRunner().invoke(
            app, [*command.split(), *extra_args], catch_exceptions=False, **options
        )
        assert (result.exit_code != 0) == fails, result.output
        return result

    return run_command
