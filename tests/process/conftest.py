import os
from pathlib import Path

import pytest

from tests.process.fits import ESTIMATORS, fit_and_hash


@pytest.fixture(autouse=True)
def add_tests_to_python_path(monkeypatch):
    """Let a subprocess import the test helpers."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)


@pytest.fixture(scope="session")
def expected_hashes():
    """The hash of each estimator's predictions after an ordinary fit in this process."""
    return [fit_and_hash(name) for name in ESTIMATORS]
