"""The reader's error type and error handling.

Messages put an option in backticks, so that a caller can rewrite it as a CLI flag.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

type ReaderOption = Literal[
    "separator",
    "decimal",
    "header",
    "names",
    "sheet",
    "missing",
    "encoding",
    "date_format",
    "text",
    "transpose",
]


class ReadError(ValueError):
    """A file that cannot be read as a table. The message is one line.

    Attributes
    ----------
    option : str or None
        The option that would resolve the error, if there is one.
    """

    def __init__(self, *args: object, option: ReaderOption | None = None) -> None:
        super().__init__(*args)
        self.option = option


class RaggedRowError(ReadError):
    """A row whose cell count differs from the table's, which another separator may resolve."""


@contextmanager
def prefix_errors(file_name: str) -> Iterator[None]:
    """Prefix the message of any ReadError with `file_name`."""
    try:
        yield
    except ReadError as error:
        message = f"{file_name if file_name.isprintable() else repr(file_name)}: {error}"
        raise ReadError(message, option=error.option) from None


def format_cause(error: BaseException) -> str:
    """Return the first line of a library's `error`, shortened for use in parentheses."""
    line = str(error).strip().partition("\n")[0][:160].rstrip(".")
    return "".join(filter(str.isprintable, line)) or type(error).__name__
