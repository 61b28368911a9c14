"""Resolving the column options: which columns are clustered, described, or hidden from reports."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from numbers import Integral
from os import PathLike
from typing import Any

import polars as pl

from covey._text import format_list
from covey.analysis.roles.covariance_matrix import check_not_covariance_matrix
from covey.analysis.roles.derived_columns import Derivation, find_derived_columns
from covey.analysis.roles.overrides import USE_OR_KIND, find_override_option
from covey.analysis.roles.survey_metadata import find_survey_metadata
from covey.analysis.row_names import RowNaming, choose_row_naming, find_declared_reasons
from covey.analysis.summary.decisions import Decision
from covey.table.column_selection import Reason, Role, assign_roles, find_role
from covey.table.contacts import mark_contacts
from covey.table.identifiers import find_non_numeric_tokens
from covey.table.partitioned import AnyTable
from covey.table.questions import format_column_names
from covey.table.reading import ReadResult
from covey.table.schema import Kind, Kinds, KindSpec, resolve_kinds

# The range of a phone number with its country code: 10 to 15 digits.
_MIN_INTERNATIONAL_PHONE, _MAX_INTERNATIONAL_PHONE = 1e9, 1e15
# FAMD gives a category the variance of one numeric column for each level but the first.
_MAX_DECOMPOSED_LEVELS = 10
# Each of these has a decision of its own.
_SEPARATE_REASONS = (
    Reason.ROW_NAMES,
    Reason.PROFILED,
    Reason.SURVEY_METADATA,
    Reason.DERIVED,
    Reason.SUPPLEMENTARY,
)


@dataclass(frozen=True)
class ColumnSettings:
    """The unresolved column options. A column is specified by name or by zero-based index."""

    use: Iterable[str | int] | None = None
    ignore: Iterable[str | int] | None = None
    label: str | int | None = None
    weight: str | int | None = None
    kinds: Kinds = None
    scaling: str = "balanced"  # or "auto": z-scores, and FAMD if there are categories
    profile: Iterable[str | int] | None = None
    id_column: str | int | None = None
    allows_supplementary: bool = False  # whether PCA only describes a category of many levels
    missing: Mapping[Any, Any] | None = field(default=None, kw_only=True)  # values by column
    scales: str | PathLike[str] | None = field(default=None, kw_only=True)  # a vocabulary file


@dataclass(frozen=True)
class ColumnSelection:
    roles: tuple[Role, ...]
    label: str | None
    weight: str | None
    row_naming: RowNaming
    hidden: frozenset[str]  # columns whose values may appear only in the output rows
    survey_platform: str | None
    derivations: dict[str, Derivation]
    override_options: dict[str, str]  # of each column under "Set aside"
    required_columns: frozenset[str]  # named in `use`, so that no method may omit them

    @property
    def reported_columns(self) -> list[str]:
        """The columns that profiles and figures may describe."""
        # Derived columns would displace their sources from each cluster's traits.
        omitted = self.hidden | {self.weight, *self.derivations}
        return [
            role.name
            for role in self.roles
            if role.reason == Reason.PROFILED
            or (role.reason != Reason.ROW_NAMES and role.name not in omitted)
        ]

    def list_decisions(self) -> Iterator[Decision]:
        """Yield the decisions on column roles, kinds, the label, the weight and row names."""
        yield from self._list_exclusions()
        if metadata := self._get_names(Reason.SURVEY_METADATA):
            text = f"Recorded by {self.survey_platform}, so set aside: {format_list(metadata)}."
            yield Decision("Metadata", text, USE_OR_KIND)
        if self.derivations:
            phrases = [f"{name} ({found.description})" for name, found in self.derivations.items()]
            text = (
                f"Set aside, since they only repeat other columns in steps: {format_list(phrases)}."
            )
            yield Decision("Derived", text, USE_OR_KIND)
        if supplementary := self._get_names(Reason.SUPPLEMENTARY):
            text = (
                f"Described, not decomposed, with over {_MAX_DECOMPOSED_LEVELS} levels: "
                f"{format_list(supplementary)}."
            )
            yield Decision("Supplementary", text, USE_OR_KIND)
        if profiled := self._get_names(Reason.PROFILED):
            yield Decision(
                "Profile", f"Described, not clustered: {format_list(profiled)}.", "--profile"
            )
        if code_columns := [role.name for role in self.roles if role.may_be_codes]:
            text = (
                f"A few whole numbers, taken as amounts rather than codes: "
                f"{format_column_names(code_columns)}."
            )
            yield Decision("Kinds", text, "--kind")
        if self.label is not None:
            yield Decision("Label", f"{self.label} is held out.", "--label")
        if self.weight is not None:
            text = f"Rows count by {self.weight}, rescaled to a mean of 1."
            yield Decision("Weights", text, "--weight")
        yield self.row_naming.decision

    def _get_names(self, reason: Reason) -> list[str]:
        return [role.name for role in self.roles if role.reason == reason]

    def _list_exclusions(self) -> Iterator[Decision]:
        """Yield one decision for each option that restores excluded columns."""
        names_by_option: dict[str, dict[Reason | None, list[str]]] = defaultdict(dict)
        for role in self.roles:
            if (option := self.override_options.get(role.name)) is not None:
                names_by_option[option].setdefault(role.reason, []).append(role.name)
        for option, names_by_reason in names_by_option.items():
            phrases = [
                f"{format_column_names(names)} ({reason})"
                for reason, names in names_by_reason.items()
            ]
            yield Decision("Set aside" if option else "Unusable", "; ".join(phrases) + ".", option)


def resolve_column(table: AnyTable, key: str | int | None, option: str) -> str | None:
    """Return the column name for `key`, a name or index, or None. Errors cite `option`."""
    return None if key is None else table.resolve_name(key, option)


def resolve_columns(table: AnyTable, keys: Any, option: str) -> set[str]:
    """Return the column names for `keys`: None, one name or index, or several."""
    keys = [keys] if isinstance(keys, str | Integral) else () if keys is None else keys
    return {table.resolve_name(key, option) for key in keys}


def select_columns(
    source: ReadResult, table: AnyTable, settings: ColumnSettings
) -> ColumnSelection:
    """Resolve `settings` against `table`, and assign a role to each column."""
    label = resolve_column(table, settings.label, "label")
    weight = resolve_column(table, settings.weight, "weight")
    id_column = resolve_column(table, settings.id_column, "id_column")
    use = resolve_columns(table, settings.use, "use")
    ignore = resolve_columns(table, settings.ignore, "ignore")
    profiled = resolve_columns(table, settings.profile, "profile") - {label}
    kinds = resolve_kinds(table, settings.kinds)
    _check_conflicts(use, ignore, profiled, {label, weight}, id_column)
    if not (use or kinds):
        check_not_covariance_matrix(source, table.n_rows)

    unclustered = {name for name in (label, weight, id_column, *profiled) if name is not None}
    excluded = (ignore if settings.use is None else set(table.names) - use) - unclustered
    requested = (use | profiled | kinds.keys()) - excluded
    _check_date_order(source, requested, kinds)
    # The reader has evidence on these columns that their parsed values do not show.
    reasons = dict.fromkeys(source.ambiguous_dates, Reason.DATE) | find_declared_reasons(source)
    reasons |= {} if source.row_names is None else {source.row_names: Reason.ID}
    if (metadata := find_survey_metadata(table.names)) is not None:
        reasons |= dict.fromkeys(metadata.columns, Reason.SURVEY_METADATA)
    specified = requested | unclustered | excluded
    inferred = [name for name in table.names if name not in specified]
    reasons |= dict.fromkeys(_find_parsed_phone_columns(source, table, inferred), Reason.CONTACT)

    def finalize_role(role: Role) -> Role:
        name = role.name
        if name in profiled:
            return _find_profiled_role(table, name, kinds.get(name))
        if name in excluded:
            reason = Reason.IGNORED
        elif name == id_column and name not in (label, weight):
            reason = Reason.ROW_NAMES
        elif name in reasons and name not in specified and role.reason != Reason.CONTACT:
            reason = reasons[name]
        else:
            return role
        # The levels and notes quote values.
        return replace(_exclude_role(role, reason), levels=(), option=None)

    initial_roles = assign_roles(
        table,
        use=None if settings.use is None else use,
        ignore=ignore | unclustered,
        kinds=settings.kinds,
    )
    roles = tuple(map(finalize_role, initial_roles))
    derivations = find_derived_columns(table, roles, requested)
    roles = tuple(
        _exclude_role(role, Reason.DERIVED, derivations[role.name].note)
        if role.name in derivations
        else role
        for role in roles
    )
    if settings.allows_supplementary:
        roles = _mark_supplementary(roles, requested)
    # Metadata includes the names and locations of respondents.
    private_reasons = Reason.CONTACT, Reason.SURVEY_METADATA
    hidden = frozenset(excluded | {role.name for role in roles if role.reason in private_reasons})
    row_naming = choose_row_naming(source, roles, hidden, id_column)
    platform = None if metadata is None else metadata.platform
    override_options = {
        role.name: find_override_option(
            role,
            table.column_stats[role.name],
            is_ambiguous_date=role.name in source.ambiguous_dates,
        )
        for role in roles
        if not role.used
        and role.reason not in _SEPARATE_REASONS
        and role.name not in (label, weight)
    }
    return ColumnSelection(
        roles,
        label,
        weight,
        row_naming,
        hidden,
        platform,
        derivations,
        override_options,
        frozenset(use),
    )


def _exclude_role(role: Role, reason: Reason, *notes: str) -> Role:
    """Return `role` as unused for `reason`. It keeps its kind and levels, to be described."""
    return replace(role, used=False, reason=reason, notes=notes, may_be_codes=False)


def _mark_supplementary(roles: Sequence[Role], requested: Set[str]) -> tuple[Role, ...]:
    """Make the categories of many levels supplementary, unless they are most of the table."""
    used_roles = [role for role in roles if role.used]
    names = {
        role.name
        for role in used_roles
        if role.kind == Kind.NOMINAL
        and len(role.levels) > _MAX_DECOMPOSED_LEVELS
        and role.name not in requested
    }
    if len(used_roles) - len(names) < max(2, len(names)):
        return tuple(roles)
    return tuple(
        _exclude_role(role, Reason.SUPPLEMENTARY) if role.name in names else role for role in roles
    )


def _check_conflicts(
    use: set[str],
    ignore: set[str],
    profiled: set[str],
    label_and_weight: set[str | None],
    id_column: str | None,
) -> None:
    """Raise ValueError if a column is named by incompatible options."""
    if conflicts := use.intersection(label_and_weight):
        raise ValueError(
            f"Column {min(conflicts)!r} is the label or the weight, so it cannot be clustered too. "
            "Remove it from use."
        )
    if id_column in use:
        raise ValueError(
            f"Column {id_column!r} is the id column, so it cannot be clustered too. Remove it from "
            "use."
        )
    for option, names in ("use", use), ("ignore", ignore):
        if conflicts := names & profiled:
            raise ValueError(
                f"Column {min(conflicts)!r} is in both {option} and profile. Remove it from one."
            )


def _check_date_order(source: ReadResult, requested: set[str], kinds: dict[str, KindSpec]) -> None:
    """Raise ValueError if a `requested` column, used as numeric, has ambiguous day-month order."""
    numeric_columns = {name for name in requested if kinds.get(name, Kind.NUMERIC) == Kind.NUMERIC}
    if ambiguous_columns := numeric_columns.intersection(source.ambiguous_dates):
        raise ValueError(
            f"The dates in {min(ambiguous_columns)!r} could have the day or the month first. Set "
            "`date_format`, such as '%d/%m/%Y'."
        )


def _find_parsed_phone_columns(source: ReadResult, table: AnyTable, names: list[str]) -> list[str]:
    """Return the columns of values such as +4915112000000, which the reader parsed as integers."""
    candidates = [
        name
        for name in names
        if (stats := table.column_stats[name]).is_number
        and stats.is_integer
        and _MIN_INTERNATIONAL_PHONE <= stats.value_range[1] < _MAX_INTERNATIONAL_PHONE
    ]
    if not candidates:  # `as_typed` may parse the file again.
        return []
    original = source.as_typed()
    return [
        name
        for name in candidates
        if mark_contacts(original.get_column(name).cast(pl.String)).any()
    ]


def _find_profiled_role(table: AnyTable, name: str, kind: KindSpec | None) -> Role:
    """Return the role of the profile-only column `name`. Raise if it cannot be profiled."""
    stats, positive_weight_stats = table.column_stats[name], table.positive_weight_stats[name]
    if stats.is_number and any(map(math.isinf, stats.value_range)):
        raise ValueError(f"Column {name!r} cannot be profiled: it contains infinite values.")
    inferred = find_role(stats, kind, positive_weight_stats)
    has_invalid_tokens = inferred.reason == Reason.NUMBERS_AS_TEXT and find_non_numeric_tokens(
        stats
    )
    if has_invalid_tokens or inferred.reason in (Reason.NESTED, Reason.MANY_LEVELS):
        hint = " ".join(inferred.notes) or "Remove it from profile."
        raise ValueError(f"Column {name!r} cannot be profiled: {inferred.reason}. {hint}")
    role = find_role(stats, kind, positive_weight_stats, is_requested=True)
    return replace(role, used=False, reason=role.reason or Reason.PROFILED, may_be_codes=False)
