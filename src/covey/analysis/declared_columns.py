"""Column settings that default to what the input declares: kinds, the label and the weight."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import polars as pl

from covey.analysis.column_selection import ColumnSettings
from covey.table.column_stats import MAX_USABLE_LEVELS
from covey.table.reading import ReadResult
from covey.table.reading.orientation import format_orientation_hint
from covey.table.schema import Kind, Kinds, resolve_kinds
from covey.table.table import TableHeader


def apply_declarations[SomeSource: ReadResult](
    source: SomeSource, settings: ColumnSettings
) -> tuple[SomeSource, ColumnSettings]:
    """Fill the options that `settings` leaves unset from `source`, and add any orientation hint.

    A column of value labels reverts to its codes if `settings` makes it numeric or ordinal.
    """
    if (hint := format_orientation_hint(source)) is not None:
        source = replace(source, notes=(hint, *source.notes))
    if not source.declarations:
        return source, settings
    settings = _resolve_names(source, settings)
    kinds = dict(settings.kinds) if isinstance(settings.kinds, Mapping) else {}
    named = {settings.label, settings.weight, settings.id_column}
    named.update(settings.use or (), settings.ignore or (), settings.profile or ())

    def find_declared(role: str) -> str | None:
        names = (name for name, declared in source.declarations.items() if declared.role == role)
        return next((name for name in names if name not in named and name not in kinds), None)

    label = find_declared("label") if settings.label is None else settings.label
    weight = find_declared("weight") if settings.weight is None else settings.weight
    columns = source.table.to_dict()
    for name, declared in source.declarations.items():
        if declared.codes and kinds.get(name) == Kind.NUMERIC:
            columns[name] = columns[name].cast(pl.String).replace_strict(declared.codes)
        elif declared.codes and kinds.get(name) == Kind.ORDINAL and columns[name].dtype != pl.Enum:
            columns[name] = columns[name].cast(pl.Enum(list(declared.codes)))
        elif (
            declared.is_nominal
            and (declared.role is None or name in (settings.use or ()))
            and name not in (*kinds, label, weight, settings.id_column)
            and (kind := _choose_code_kind(columns[name])) is not None
        ):
            kinds[name] = kind
    return (
        replace(source, table=pl.DataFrame(columns)),
        replace(settings, label=label, weight=weight, kinds=kinds or None),
    )


def _choose_code_kind(column: pl.Series) -> Kind | None:
    """Return the kind for a nominal column of numbers, or None if it needs none or is an id."""
    if not (column.dtype.is_numeric() or column.dtype == pl.String):
        return None
    values = column.drop_nulls()
    level_count = values.n_unique()
    if values.cast(pl.Float64, strict=False).has_nulls() or not (
        2 <= level_count <= min(MAX_USABLE_LEVELS, len(column) // 2)
    ):
        return None
    if level_count == 2:
        return Kind.BINARY if column.dtype == pl.String else None
    return Kind.NOMINAL


def _resolve_names(source: ReadResult, settings: ColumnSettings) -> ColumnSettings:
    """Replace column indices with names. Positions do not count an appended pandas index."""
    own_columns = TableHeader()
    own_columns.names = source.table.columns[: source.table.width - source.index_column_count]

    def resolve(key: Any, option: str) -> Any:
        return own_columns.resolve_name(key, option) if isinstance(key, Integral) else key

    def resolve_all(keys: Iterable[Any] | None, option: str) -> list[Any] | None:
        keys = [keys] if isinstance(keys, str | Integral) else keys
        return None if keys is None else [resolve(key, option) for key in keys]

    kinds: Kinds
    if isinstance(settings.kinds, Mapping):
        kinds = {resolve(key, "kinds"): kind for key, kind in settings.kinds.items()}
    else:
        kinds = resolve_kinds(own_columns, settings.kinds)
    return replace(
        settings,
        use=resolve_all(settings.use, "use"),
        ignore=resolve_all(settings.ignore, "ignore"),
        profile=resolve_all(settings.profile, "profile"),
        label=resolve(settings.label, "label"),
        weight=resolve(settings.weight, "weight"),
        id_column=resolve(settings.id_column, "id_column"),
        kinds=kinds,
    )
