import pytest

from covey.cli.print_summary import _abbreviate_feature

QUESTION = "Please state how favorably you view each of the following characters"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("age", "age"),
        (f"{QUESTION}: Yoda", "Yoda (Please state how favorably you...)"),
        (f"{QUESTION}?=Yes", "Please state how favorably you... following characters?=Yes"),
    ],
)
def test_long_questions_keep_what_distinguishes_them(name, expected):
    assert _abbreviate_feature(name) == expected
