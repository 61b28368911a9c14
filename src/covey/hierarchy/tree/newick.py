"""Serialization of trees in Newick format."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from covey.hierarchy.tree.layout import TreeLayout
from covey.runtime.arrays import FloatArray

# Parsers convert an unquoted underscore to a space, so it needs quotes too.
_UNQUOTED_LABEL = re.compile(r"[A-Za-z0-9.+-]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")


def format_newick(layout: TreeLayout, heights: FloatArray, labels: Iterable[Any]) -> str:
    """Return the Newick text of a tree with one label per row, without recursion."""
    names = [_quote_label(str(label)) for label in labels]
    n_rows = len(layout.order)
    if len(names) != n_rows:
        raise ValueError(f"There are {len(names)} labels, but the tree has {n_rows} rows.")
    node_heights = np.concatenate([np.zeros(n_rows), heights])
    lengths = [f":{length!r}" for length in (node_heights[layout.parents] - node_heights).tolist()]
    lengths[-1] = ""
    children = layout.children.tolist()
    tokens: list[str] = []
    stack: list[int | str] = [";", 2 * n_rows - 2]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            tokens.append(node)
        elif node < n_rows:
            tokens.append(names[node] + lengths[node])
        else:
            left, right = children[node - n_rows]
            stack += [")" + lengths[node], right, ",", left, "("]
    return "".join(tokens)


def _quote_label(label: str) -> str:
    """Return `label`, single-quoted if Newick needs it, with control characters as spaces."""
    if _UNQUOTED_LABEL.fullmatch(label):
        return label
    return (
        "'" + _CONTROL_CHARACTER.sub(" ", label).replace("'", "''") + "'"
    )  # Newick has no line breaks.
