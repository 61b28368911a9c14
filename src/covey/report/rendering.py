"""Rendering of a template and its figures as one self-contained HTML file."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from covey._text import format_count, format_number, format_percent
from covey.plot.colors import cluster_color
from covey.plot.theme import FigureSpec

_CLI_FLAG_PATTERN = re.compile(r"(?<= )(--[a-z][a-z-]+)")
_MAX_UNBROKEN_WORD_LENGTH = 20


@cache
def _get_environment() -> Environment:
    """Return the cached Jinja environment, with autoescaping and the report's filters."""
    environment = Environment(
        loader=PackageLoader("covey.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "breakable": _insert_word_breaks,
        "column_label": _find_column_label,
        "count_of": format_count,
        "number": format_number,
        "percent": format_percent,
        "with_flags": _format_cli_flags,
        "color": cluster_color,
        "thousands": "{:,}".format,
        "decimals": lambda value: "n/a" if value is None or value != value else f"{value:.2f}",
    }
    environment.globals |= {"max_clipped_columns": 30, "max_listed": 200}
    return environment


def _find_column_label(phrase: str, columns: Mapping[str, Any]) -> str | None:
    """Return the label of the column with whose name `phrase` starts, if it has one."""
    ends = [match.start() for match in re.finditer(r"\W|$", phrase)]
    names = (phrase[:end] for end in reversed(ends))
    return next((columns[name].label for name in names if name in columns), None)


def _insert_word_breaks(text: str) -> Markup:
    """Escape `text`, and insert `<wbr>` after each underscore of a long word."""
    return Markup(" ").join(
        escape(word).replace("_", Markup("_<wbr>"))
        if len(word) > _MAX_UNBROKEN_WORD_LENGTH
        else word
        for word in text.split(" ")
    )


def _format_cli_flags(sentence: str) -> Markup:
    """Escape `sentence` as HTML, and wrap each --flag that follows a space in `<code>`."""
    parts = _CLI_FLAG_PATTERN.split(sentence)
    return Markup("").join(
        Markup("<code>{}</code>").format(part) if index % 2 else part
        for index, part in enumerate(parts)
    )


def render_page(template_name: str, figures: Mapping[str, FigureSpec], **context: Any) -> str:
    """Render `template_name` with `context`, embedding `figures` and plotly.js."""
    specs = {
        name: {"json": _to_script_json(drawing), "height": drawing.layout["height"]}
        for name, drawing in figures.items()
    }
    plotly_source = files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")
    return (
        _get_environment()
        .get_template(template_name)
        .render(figures=specs, plotly=Markup(plotly_source), **context)
    )


def _to_script_json(drawing: FigureSpec) -> Markup:
    """Serialize `drawing` as JSON with "<" escaped, so that it is safe in a script element."""
    encoded = msgspec.json.encode(drawing._asdict(), enc_hook=_encode_array_for_plotly).decode()
    return Markup(encoded.replace("<", "\\u003c"))  # No string may close the script element.


def _encode_array_for_plotly(value: Any) -> Any:
    """Encode a float array in plotly.js's compact binary format, and others with `tolist`."""
    if not (value.ndim and value.size and value.dtype.kind == "f"):
        return value.tolist()
    dtype = f"f{value.itemsize}"
    shape = ",".join(map(str, value.shape))
    return {"dtype": dtype, "bdata": value.astype(f"<{dtype}").tobytes(), "shape": shape}
