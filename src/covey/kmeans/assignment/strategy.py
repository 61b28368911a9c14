"""The interface that the assignment strategies share."""

from typing import NamedTuple, Protocol

from covey.dataset.array import Matrix
from covey.kmeans.assignment.yinyang_candidates import GroupedCenters
from covey.kmeans.kernels.centers import CenterSet
from covey.runtime.arrays import FloatArray, IntArray


class CenterUpdate(NamedTuple):
    """The centers of a pass, and their movement since the previous pass."""

    centers: CenterSet
    shifts: FloatArray  # (n_clusters,) distances
    grouped: GroupedCenters | None = None  # only for Yinyang


class AssignmentStrategy(Protocol):
    """The labels of one block, with the state that speeds up the next pass over it."""

    @property
    def labels(self) -> IntArray:
        """(n_rows,) int32; -1 before the first pass, or if a row has no observed value."""

    def assign(self, values: Matrix, update: CenterUpdate) -> tuple[IntArray, IntArray]:
        """Update `labels` for `update.centers`. Return the changed rows and their old labels."""

    def get_ambiguous_rows(self) -> IntArray:
        """Return a superset of the rows with a tie for the nearest center."""
