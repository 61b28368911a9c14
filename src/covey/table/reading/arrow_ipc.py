"""Read Arrow IPC files and streams, and Feather files."""

from dataclasses import replace
from pathlib import Path

import polars as pl
lazy import pyarrow as pa
lazy from pyarrow import feather
lazy from pyarrow.dataset import IpcFileFormat

from covey.table.arrow_types import is_read_as_text
from covey.table.reading import limits
from covey.table.reading.errors import ReadError, format_cause
from covey.table.reading.files import ARROW_STREAM_MAGIC
from covey.table.reading.layout.names import build_column_names
from covey.table.reading.options import ReadOptions
from covey.table.reading.result import ReadResult
from covey.table.reading.stored import build_stored_result

# These modules import this package.
lazy from covey.table.dataframes import convert_column
lazy from covey.table.originals import restore_original


def count_cells(file: Path | bytes) -> int:
    """Return the cell count in the footer of an IPC file, or 0 if it has no readable footer."""
    try:
        with pa.BufferReader(file) if isinstance(file, bytes) else pa.OSFile(str(file)) as source:
            fragment = IpcFileFormat().make_fragment(source)
            return int(fragment.count_rows() * len(fragment.physical_schema))
    except pa.ArrowException, OSError:
        return 0


def read_arrow(data: bytes, name: str, options: ReadOptions) -> ReadResult:
    """Read `data`, and convert its columns as those of an Arrow table in memory."""
    limits.check_read_memory(8 * count_cells(data))  # Compression hides the size.
    try:
        if data.startswith(ARROW_STREAM_MAGIC):
            table = pa.ipc.open_stream(data).read_all()
        else:
            table = feather.read_table(pa.BufferReader(data))
        limits.check_column_count(table.num_columns)
        table.validate(full=True)  # The readers trust the offsets in the file.
        names, notes = table.column_names, list[str]()
        if len(set(names)) < len(names):
            names, notes = build_column_names(names, None)
        arrays = dict(zip(names, table.columns, strict=True))
        stored = pl.DataFrame(
            {
                column_name: restore_original(array, pl.Series(convert_column(array)))
                for column_name, array in arrays.items()
            }
        )
    except (
        pa.ArrowException,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        UnicodeDecodeError,
    ) as error:
        raise ReadError(f"The Arrow file is broken or cut short ({format_cause(error)}).") from None
    arrow_types = {
        column_name: array.type
        for column_name, array in arrays.items()
        if is_read_as_text(array.type)
    }
    result = build_stored_result(stored, name, options, has_header=True, arrow_types=arrow_types)
    return replace(result, notes=(*notes, *result.notes))
