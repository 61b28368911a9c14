"""Read files into polars tables, inferring their layout and dtypes.

`files` detects the format. `csv` and `excel` produce a `RawTable` of text cells, `layout` finds
its header and footer, and `inference` selects a parser for each column. The readers of formats that
store their dtypes end in `stored`. `streaming` reads a large file one partition at a time.
"""

from covey.table.reading.errors import ReadError
from covey.table.reading.read import read_source, read_table
from covey.table.reading.result import ReadResult, TableStream
from covey.table.reading.streaming import (
    cache_stream_on_disk,
    check_unstreamable_size,
    estimate_memory_bytes,
    open_stream,
)

__all__ = [
    "ReadError",
    "ReadResult",
    "TableStream",
    "cache_stream_on_disk",
    "check_unstreamable_size",
    "estimate_memory_bytes",
    "open_stream",
    "read_source",
    "read_table",
]
