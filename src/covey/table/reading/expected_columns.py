"""The columns that a caller expects in a file, and inexact matching of their names."""

from collections.abc import Sequence
from dataclasses import dataclass

from covey.table.reading.inference.patterns import is_literal


@dataclass(frozen=True)
class ExpectedColumns:
    """The columns of an earlier table, since header detection is unreliable on a few rows."""

    names: tuple[str, ...] = ()
    text: tuple[str, ...] = ()  # Read as text, like the `text` option, but matched inexactly.
    assumes_no_header: bool = False  # The first row is data, unless it contains `names`.

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether `cells` match over half of `names`, or any name that is not a literal.

        A numeric name such as 0 may also occur as a value.
        """
        matches = match_names(cells, self.names)
        return 2 * len(matches) > len(self.names) or not all(map(is_literal, matches))


def _get_match_key(name: str) -> str:
    """Remove case, whitespace, underscores and the apostrophe that escapes a formula in CSV."""
    return "".join(name.removeprefix("'").casefold().replace("_", " ").split())


def match_names(available_names: Sequence[str], expected_names: Sequence[str]) -> dict[str, str]:
    """Map expected names to available names: exactly, or else by a unique normalized match."""
    exact = set(available_names).intersection(expected_names)
    unmatched_by_key: dict[str, list[str]] = {}
    for name in available_names:
        if name not in exact:
            unmatched_by_key.setdefault(_get_match_key(name), []).append(name)
    matches = {name: name for name in exact}
    for name in expected_names:
        if name not in exact and len(unmatched_by_key.get(_get_match_key(name), ())) == 1:
            matches[name] = unmatched_by_key.pop(_get_match_key(name))[0]
    return matches
