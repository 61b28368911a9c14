"""Following the option that a reader's error suggests reads the file."""

import re

import pytest

from covey.table.reading import ReadError
from tests.table.reading.test_files import SHEET, make_workbook

ROWS = "a,b\n1,2\n3,4\n"
# The content, the options that fail, and the option's value that resolves the error.
ERRORS = {
    "separator": ("a;b\n1,5;2\n3;4\n5;6\n", {"separator": ","}, "semicolon"),
    "ambiguous decimal": ("a;b\n1.234;x\n2.345;y\n", {}, ","),
    "ambiguous header": ("5.1,oops,1.4\n4.9,3.0,1.3\n4.7,3.2,1.5\n", {}, False),
    "header past the end": (ROWS, {"header": 9}, 1),
    "second table": ("a,b\n" + "1,2\n" * 30 + "\nc,d\n3,4\n5,6\n", {}, 33),
    "names": (ROWS, {"names": ["x"]}, ["x", "y"]),
    "several sheets": (make_workbook(May=SHEET, June=SHEET), {}, "June"),
    "unknown sheet": (make_workbook(May=SHEET), {"sheet": "July"}, "May"),
    "encoding": ("a,b\nя,1\nю,2\n".encode("cp1251"), {"encoding": "utf-8"}, "cp1251"),
}


@pytest.mark.parametrize("case", ERRORS)
def test_suggested_option_resolves_the_error(read_content, case):
    content, options, value = ERRORS[case]
    with pytest.raises(ReadError) as caught:
        read_content(content, **options)
    assert re.findall(r"`(\w+)`", str(caught.value)) == [caught.value.option]
    assert read_content(content, **options | {caught.value.option: value}).table.width > 1


@pytest.mark.parametrize(
    "content",
    [ROWS + "5\n6,7\n", "a,b\n1,2,3,4\n5,6,7,8\n", b"\x89PNG\r\n\x1a\n" + bytes(99)],
    ids=["short row", "short header", "binary"],
)
def test_no_option_is_suggested_if_none_would_work(read_content, content):
    with pytest.raises(ReadError) as caught:
        read_content(content)
    assert caught.value.option is None
    assert "`" not in str(caught.value)
