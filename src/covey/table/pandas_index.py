"""The index of a pandas DataFrame, as columns that can be carried to the output."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from covey.table.reading.declarations import DeclaredRole
from covey.table.reading.layout.names import ROW_NAME_COLUMN


class IndexLevel(NamedTuple):
    name: str
    values: Any  # A pandas Series, or None if the frame also has the level as this column.
    role: DeclaredRole


def extract_index_levels(frame: Any, *, is_partition: bool = False) -> list[IndexLevel]:
    """Return the levels of the index of `frame`, or none if it is not pandas or is 0, 1, 2...

    A partition omits an unnamed integer index, which may be the default in only some partitions.
    """
    if not nw.dependencies.is_pandas_dataframe(frame):
        return []
    index, role = frame.index, "index"
    if index.nlevels == 1 and index.name is None and index.dtype.kind in "iu":
        if is_partition or np.array_equal(index, np.arange(len(index))):
            return []
        role = "position"
    columns = {str(label): column for label, column in frame.items()}
    levels: dict[str, IndexLevel] = {}
    for level, label in enumerate(index.names):
        values = index.get_level_values(level).to_series().reset_index(drop=True)
        default_name = ROW_NAME_COLUMN if index.nlevels == 1 else f"level_{level}"
        name = default_name if label is None else str(label)
        # set_index(drop=False) leaves a copy, which stays a feature unless it is an id.
        if name in columns and values.equals(columns[name].reset_index(drop=True)):
            if not is_partition and index.is_unique and index.nlevels == 1:
                levels[name] = IndexLevel(name, None, "index")
            continue
        while name in columns or name in levels:
            name += "_index"
        levels[name] = IndexLevel(name, values, "position" if role == "position" else "index")
    return list(levels.values())
