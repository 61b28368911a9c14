"""Convert figure specifications to Plotly figures."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import wraps

lazy from plotly.graph_objects import Figure  # The command line never needs it.

from covey.plot.theme import FigureSpec


def wrap_as_figure[**Options](
    build_spec: Callable[Options, FigureSpec],
) -> Callable[Options, Figure]:
    """Wrap a function that returns a `FigureSpec` as a `covey.plot` function returning a Figure."""

    @wraps(build_spec)
    def build_figure(*args: Options.args, **kwargs: Options.kwargs) -> Figure:
        return Figure(*build_spec(*args, **kwargs))

    build_figure.__module__ = "covey.plot"
    signature = inspect.signature(build_spec, annotation_format=Format.STRING)
    return_annotation = "plotly.graph_objects.Figure"
    build_figure.__dict__["__signature__"] = signature.replace(return_annotation=return_annotation)
    return build_figure
