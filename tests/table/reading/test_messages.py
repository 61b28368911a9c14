"""Errors and notes have fields that do not depend on their wording."""

import ast
import pickle
import re
from pathlib import Path

import pytest
from typer.main import get_command

import covey
from covey._text import format_cli_flags
from covey.cli.main import app
from covey.table.reading import ReadError, read_source
from covey.table.reading.errors import prefix_errors
from covey.table.reading.notes import NoteCode, exclude_notes, redact_notes


def test_error_option_survives_naming_and_pickling():
    with pytest.raises(ReadError) as caught, prefix_errors("table.csv"):
        raise ReadError("No such sheet.", option="sheet")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error), error.option) == ("table.csv: No such sheet.", "sheet")


def test_error_option_is_not_parsed_from_the_message():
    assert ReadError("Line 2 has '`header`'.").option is None


def test_note_code_and_redaction_survive_pickling(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,b\n10%,5%\n20%,7%\n30%,9%\n")
    original = read_source(path, text=["c"]).notes
    notes = pickle.loads(pickle.dumps(original))
    assert notes == original
    assert [note.code for note in notes] == [NoteCode.UNKNOWN_TEXT_COLUMN, NoteCode.PERCENTAGES]
    assert redact_notes(exclude_notes(notes, NoteCode.UNKNOWN_TEXT_COLUMN), {"a"}) == (
        "Read percentages as fractions, 25% as 0.25, in 'b'.",
    )


def test_every_option_in_a_message_is_respelled_as_an_existing_flag():
    names = set()
    for path in Path(covey.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                names.update(re.findall(r"`\w+`", str(node.value)))
    method_names = {"`fit`", "`transform`"}
    parameters = get_command(app).commands["explore"].params
    flags = {flag for parameter in parameters for flag in parameter.opts}
    assert set(map(format_cli_flags, names - method_names)) <= flags
