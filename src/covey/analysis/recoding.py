"""The recoding stage of an analysis: its options, and the decisions that it reports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

from covey.analysis.column_selection import ColumnSettings
from covey.analysis.roles.survey_metadata import find_survey_metadata
from covey.analysis.row_names import find_declared_reasons
from covey.analysis.summary.decisions import Decision
from covey.table.column_selection import Reason, Role
from covey.table.levels import format_level
from covey.table.questions import format_column_names
from covey.table.reading import ReadResult
from covey.table.recoding.inference import Finding, InferredRecoding, RecodingSettings, Topic
from covey.table.recoding.rules import Recoding
from covey.table.recoding.vocabulary import load_vocabulary
from covey.table.schema import resolve_kinds
from covey.table.table import TableHeader

_MAX_PHRASES = 6


class _TopicWording(NamedTuple):
    title: str
    template: str  # with the fields `columns` and `detail`
    note: str  # for one column, with the field `detail`
    option: str


_WORDINGS = {
    Topic.MISSING: _TopicWording(
        "Missing values",
        "{detail} in {columns}",
        "Taken as missing: {detail}.",
        "--missing COLUMNS=",
    ),
    Topic.ORDER: _TopicWording(
        "Ordered answers", "{columns}: {detail}", "Ordered as {detail}.", "--kind COLUMNS=nominal"
    ),
    Topic.NUMBERS: _TopicWording(
        "Read as numbers",
        "{columns}: {detail}",
        "Read as numbers: {detail}.",
        "--kind COLUMNS=nominal",
    ),
    Topic.CHECKBOX: _TopicWording(
        "Checkboxes",
        "{columns}: {detail}",
        "A checkbox: {detail}.",
        "--kind COLUMNS=binary, --ignore",
    ),
    Topic.OPTION_LIST: _TopicWording(
        "Multi-select", "{columns}: {detail}", "An option of {detail}.", "--kind COLUMNS=nominal"
    ),
}


def split_missing_option(read_options: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """Return `read_options` without a per-column `missing`, and that mapping or None."""
    options = dict(read_options)
    is_per_column = isinstance(options.get("missing"), Mapping)
    return options, options.pop("missing") if is_per_column else None


def resolve_missing_values(
    header: TableHeader, missing: Mapping[Any, Any] | None
) -> dict[str, tuple[str, ...]]:
    """Return `missing`, which maps columns to one value or several, as text by column name."""
    return {
        header.resolve_name(key, "missing"): tuple(
            filter(None, map(format_level, _to_list(values)))
        )
        for key, values in (missing or {}).items()
    }


def resolve_recoding_settings(
    source: ReadResult, header: TableHeader, settings: ColumnSettings
) -> RecodingSettings:
    """Resolve the options in `settings` that constrain the recoding of the columns of `header`."""
    fixed_keys = {
        "label": settings.label,
        "weight": settings.weight,
        "id_column": settings.id_column,
    }
    fixed = {
        header.resolve_name(key, option) for option, key in fixed_keys.items() if key is not None
    }
    kinds = resolve_kinds(header, settings.kinds)
    use, ignore, profile = (
        set(_resolve_names(header, getattr(settings, option), option))
        for option in ("use", "ignore", "profile")
    )
    if source.row_names is not None and source.row_names not in use | kinds.keys():
        fixed.add(source.row_names)
    # As an option of a question, such a column would get a kind, and so be used.
    metadata = find_survey_metadata(header.names)
    excluded = {*find_declared_reasons(source), *(metadata.columns if metadata else ())}
    fixed |= excluded - use - profile - kinds.keys()
    return RecodingSettings(
        load_vocabulary(settings.scales),
        kinds,
        resolve_missing_values(header, settings.missing),
        ignore if settings.use is None else set(header.names) - use - profile - fixed,
        fixed,
        source.options.text,
        source.options.decimal or source.decimal,
    )


def materialize_column_lists(settings: ColumnSettings) -> ColumnSettings:
    """Return `settings` with lists for its column options, since an iterator is read only once."""
    use, ignore, profile = (
        None if keys is None else _to_list(keys)
        for keys in (settings.use, settings.ignore, settings.profile)
    )
    return replace(settings, use=use, ignore=ignore, profile=profile)


def translate_settings(
    settings: ColumnSettings, header: TableHeader, inferred: InferredRecoding
) -> ColumnSettings:
    """Return `settings` for the recoded table, in which options have replaced their question."""
    if not inferred.options:
        return settings
    recoding = Recoding(tuple(inferred.rules))

    def translate_list(keys: Any, option: str) -> list[str] | None:
        names = _resolve_names(header, keys, option)
        return None if keys is None else recoding.get_output_names(names)

    def translate_key(key: str | int | None, option: str) -> str | None:
        return None if key is None else header.resolve_name(key, option)

    outputs = set(recoding.get_output_names(header.names))
    kinds = {
        name: kind
        for name, kind in resolve_kinds(header, settings.kinds).items()
        if name in outputs
    }
    return replace(
        settings,
        use=translate_list(settings.use, "use"),
        ignore=translate_list(settings.ignore, "ignore"),
        profile=translate_list(settings.profile, "profile"),
        label=translate_key(settings.label, "label"),
        weight=translate_key(settings.weight, "weight"),
        id_column=translate_key(settings.id_column, "id_column"),
        kinds=kinds | inferred.options,
    )


def select_reported_findings(
    findings: Sequence[Finding], recoding: Recoding, roles: Iterable[Role]
) -> tuple[Finding, ...]:
    """Return the findings on columns that are used or profiled, or that recoding left constant."""
    shown_reasons = (None, Reason.PROFILED, Reason.CONSTANT, Reason.EMPTY)
    names = [role.name for role in roles if role.reason in shown_reasons]
    inputs = set(recoding.get_input_names(names))
    return tuple(finding for finding in findings if finding.column in inputs)


def add_recoding_notes(
    roles: Iterable[Role], findings: Sequence[Finding], recoding: Recoding
) -> tuple[Role, ...]:
    """Return `roles` with a note for each of `findings`, which the decisions may abridge."""
    notes = defaultdict(list)
    for topic, column, detail, _ in findings:
        for name in recoding.get_output_names([column]):
            notes[name].append(_WORDINGS[topic].note.format(detail=detail))
    return tuple(
        replace(role, notes=(*notes[role.name], *role.notes)) if role.name in notes else role
        for role in roles
    )


def list_recoding_decisions(findings: Sequence[Finding]) -> Iterator[Decision]:
    """Yield one decision for each topic of `findings`, with the columns grouped by detail."""
    for topic, wording in _WORDINGS.items():
        columns_by_detail = defaultdict(list)
        for finding in findings:
            if finding.topic == topic:
                columns_by_detail[finding.detail, finding.block].append(finding.column)
        phrases = [
            wording.template.format(columns=format_column_names(columns), detail=detail)
            for (detail, _), columns in columns_by_detail.items()
        ]
        if len(phrases) > _MAX_PHRASES + 1:
            phrases[_MAX_PHRASES:] = [
                f"and {len(phrases) - _MAX_PHRASES} more, in the column notes"
            ]
        if phrases:
            text = "; ".join(phrases)
            yield Decision(wording.title, text if text[-1] in ".?" else text + ".", wording.option)


def _to_list(values: Any) -> list[Any]:
    """Return one value, several or None as a list."""
    if isinstance(values, str | Integral) or not isinstance(values, Iterable):
        return [] if values is None else [values]
    return list(values)


def _resolve_names(header: TableHeader, keys: Any, option: str) -> list[str]:
    return [header.resolve_name(key, option) for key in _to_list(keys)]
