"""Progress, warnings and errors, all on standard error."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

lazy from covey._text import format_cli_flags
lazy from covey.runtime.error_context import RowIndexMixin

_INTERRUPT_EXIT_CODE = 130


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that input text cannot inject terminal commands."""
    return "".join(
        character if character.isprintable() or character == "\u00a0" else repr(character)[1:-1]
        for character in text
    )


def print_message(message: str) -> None:
    """Print `message` to standard error, with control characters escaped."""
    print(escape_control_characters(message), file=sys.stderr)


@contextmanager
def report_errors() -> Iterator[None]:
    """Report user errors as one line and an exit code. Other exceptions are bugs, and propagate."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_message(
            f"Warning: {message}{_explain_row_index(message)}"
        )
        try:
            yield
        except BrokenPipeError:
            raise  # Typer exits silently, as a pipe into `head` expects.
        except (ValueError, OSError, MemoryError) as error:
            print_message(
                f"Error: {format_cli_flags(_format_error(error))}{_explain_row_index(error)}"
            )
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            print_message("Stopped.")
            raise typer.Exit(_INTERRUPT_EXIT_CODE) from None


def _explain_row_index(error: Exception | str) -> str:
    """Return a sentence on zero-based row numbering if `error` cites a row index, else ""."""
    if not isinstance(error, RowIndexMixin):
        return ""
    return " Empty rows are not counted, and the first row below any header is row 0."


def _format_error(error: Exception) -> str:
    """Return `error` as one line. An empty message is reported as a lack of memory."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).split("\n")) or "There is not enough memory."


@contextmanager
def show_progress() -> Iterator[Callable[[str], None]]:
    """Yield a callback that takes each stage's description. A terminal shows a progress bar."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage: bar.update(task, description=stage)
