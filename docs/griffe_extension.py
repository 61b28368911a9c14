"""Add the functions of covey.plot to the API reference.

They are created at import time, so static analysis sees them as undocumented attributes.
"""

import inspect
from annotationlib import Format

import griffe

import covey


def build_parameter(parameter: inspect.Parameter) -> griffe.Parameter:
    return griffe.Parameter(
        parameter.name,
        kind=griffe.ParameterKind[parameter.kind.name.lower()],
        default=None if parameter.default is parameter.empty else repr(parameter.default),
    )


class PlotFunctions(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **kwargs: object) -> None:
        if pkg.name != "covey":
            return
        for name in covey.plot.__all__:
            plot_function = getattr(covey.plot, name)
            signature = inspect.signature(plot_function, annotation_format=Format.STRING)
            parameters = griffe.Parameters(*map(build_parameter, signature.parameters.values()))
            function = griffe.Function(name, parameters=parameters)
            function.docstring = griffe.Docstring(
                plot_function.__doc__, parent=function, parser="numpy"
            )
            pkg["plot"].set_member(name, function)
