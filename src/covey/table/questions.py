"""The options of multi-select questions. Each option is a column of "no" and "yes"."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from covey._text import format_list

OPTION_LEVELS = ("no", "yes")

_MAX_QUESTION_LENGTH, _ABBREVIATION_LENGTH = 45, 35
_SEPARATOR_CHARACTERS = " -\u2013:_.[(/"
# "question - option", "question: option", "question [option]", "q5_1" and "q5a".
_OPTION_NAME = re.compile(r"(.+?)(?: - |: | \[).+|(.+)[_.][^_. ]+|(.*\d)[a-z]")


@dataclass(frozen=True, slots=True)
class QuestionOption:
    question: str
    label: str


def abbreviate_question(question: str) -> str:
    """Return `question`, cut after its first words if it is a long sentence."""
    if len(question) <= _MAX_QUESTION_LENGTH or " " not in question[:_ABBREVIATION_LENGTH]:
        return question
    return textwrap.shorten(question, _ABBREVIATION_LENGTH, placeholder="...")


def abbreviate_name(name: str, previous_name: str = "") -> str:
    """Cut the long question in a name "question: option", or drop it after `previous_name`'s."""
    question, option = _split_long_name(name)
    return (
        option
        if previous_name.startswith(question)
        else f"{abbreviate_question(question)} {option}"
    )


def move_option_first(name: str) -> str:
    """Return a long "question: option" as "option (question...)", which survives truncation."""
    question, option = _split_long_name(name)
    return f"{option} ({abbreviate_question(question)})" if question else name


def _split_long_name(name: str) -> tuple[str, str]:
    """Return the question and option in `name`, or "" and `name` unless the question is long."""
    question = split_question(name).question
    if abbreviate_question(question) == question:
        return "", name
    return question, name.removeprefix(question).lstrip(_SEPARATOR_CHARACTERS)


def format_column_names(names: Sequence[str]) -> str:
    """List `names`, abbreviated and fewer if they are as long as survey questions."""
    has_questions = max(map(len, names), default=0) > _MAX_QUESTION_LENGTH
    abbreviations = [*map(abbreviate_name, names, ["", *names], strict=False)]
    return format_list(abbreviations, 3 if has_questions else 6)


def split_question(name: str, value: str = "") -> QuestionOption:
    """Split a column's `name` into its question, which may be empty, and its option.

    `value` is the text of a selected cell, which exports often repeat at the end of the name.
    """
    stem, ending = name.rstrip("])"), " ".join(value.split()).rstrip("])")
    if ending and stem.casefold().endswith(ending.casefold()):
        prefix = stem[: -len(ending)]
        if not prefix or prefix[-1] in _SEPARATOR_CHARACTERS:
            return QuestionOption(prefix.rstrip(_SEPARATOR_CHARACTERS), value)
    match = _OPTION_NAME.fullmatch(name)
    question = next(filter(None, match.groups())) if match else ""
    return QuestionOption(question.rstrip(_SEPARATOR_CHARACTERS), name)
