"""The definition of one benchmark case in the parameter sweep."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from benchmarks.data import make_table


def _make_frame_converter(library):
    return lambda X: __import__(library).DataFrame(
        {f"c{index}": column for index, column in enumerate(X.T)}
    )


CONTAINERS = {
    "Fortran": np.asfortranarray,
    "integers": lambda X: np.round(X * (100 / X.std())).astype(np.int64),
    "pandas": _make_frame_converter("pandas"),
    "polars": _make_frame_converter("polars"),
}


class InputSpec(NamedTuple):
    """The size, distribution and container of a case's input at one point of the sweep."""

    n_rows: int
    distribution: str
    container: str | None = None

    def make_table(self, n_columns, n_clusters=7, dtype=np.float64):
        """Return an (n_rows, n_columns) table from this distribution, in this container."""
        X = make_table(
            self.distribution, self.n_rows, n_columns, n_clusters, dtype, seed=self.n_rows
        )
        return X if self.container is None else CONTAINERS[self.container](X)


@dataclass(frozen=True)
class Case:
    """One public call. `make_input` is not timed, so it may fit the model that a method needs.

    The other fields are as in `Workload`. Each implementation should take at most about two seconds
    on 10 * `base_row_count` rows.
    """

    name: str
    base_row_count: int
    make_input: Callable[[InputSpec], Any]
    run_covey: Callable[[Any], Any]
    check: Callable[[Any, Any, Mapping[str, Any]], Any]
    peers: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    complexity_exponent: float = 1  # expected time: O(n_rows ** complexity_exponent)
    containers: tuple[str, ...] = tuple(CONTAINERS)  # the input types that the call accepts
