"""Preservation of codes such as 1.1 and 1.10 as distinct values in categorical and id columns."""

from dataclasses import replace
from functools import partial

from covey.analysis.streaming_inputs import StreamedInput
from covey.table.reading import ReadResult
from covey.table.reading.carried_columns import preserve_distinct_codes
from covey.table.schema import Kind, Kinds, resolve_kinds
from covey.table.table import to_table


def preserve_code_columns[SomeSource: ReadResult](
    source: SomeSource, kinds: Kinds, **options: str | int | None
) -> SomeSource:
    """Return `source` with codes that parsing merged, such as 1.1 and 1.10, kept distinct.

    This applies to the columns that are nominal in `kinds` or named by a value of `options`.
    """
    keys = {option: key for option, key in options.items() if key is not None}
    if not source.is_parsed_from_text or (kinds is None and not keys):
        return source
    header_table = to_table(source.table)
    names = {
        name for name, kind in resolve_kinds(header_table, kinds).items() if kind == Kind.NOMINAL
    }
    names.update(header_table.resolve_name(key, option) for option, key in keys.items())
    separated = preserve_distinct_codes(source, names)
    if isinstance(separated, StreamedInput) and separated.table.schema != source.table.schema:
        return replace(
            separated,
            partitions=separated.partitions.map(partial(preserve_distinct_codes, names=names)),
        )
    return separated
