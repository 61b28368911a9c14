"""What a file or a dataframe states about a column, besides its name and values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# "index" is a level of a pandas index, and "position" an unnamed integer index.
type DeclaredRole = Literal["label", "weight", "metadata", "index", "position"]


@dataclass(frozen=True)
class ColumnDeclaration:
    """The declared properties of one column.

    Attributes
    ----------
    label : str or None
        A description, such as an SPSS variable label or a survey's question text.
    is_nominal : bool
        Whether the values are unordered categories, even if they are numbers.
    role : str or None
        Why the column is not a feature.
    codes : mapping
        If value labels replaced the stored codes, the code of each label, in ascending order.
    """

    label: str | None = None
    is_nominal: bool = False
    role: DeclaredRole | None = None
    codes: Mapping[str, float | str] = field(default_factory=dict)

    @property
    def is_index(self) -> bool:
        return self.role in ("index", "position")


def name_declarations(
    declarations: Mapping[int, ColumnDeclaration], indices: Mapping[str, int]
) -> dict[str, ColumnDeclaration]:
    """Key `declarations` by column name. `indices` maps each name to its column index."""
    return {name: declarations[index] for name, index in indices.items() if index in declarations}
