import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "expected_lines"),
    [
        ("iris", ["Two components keep 95.8% of the variance", "covey agrees: True"]),
        ("wine", ["The first axis is an eigenvector: True", "PCA and an SVM: 44 of 45 right"]),
    ],
)
def test_example_prints_expected_lines(name, expected_lines, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert set(expected_lines) <= set(capsys.readouterr().out.splitlines())
