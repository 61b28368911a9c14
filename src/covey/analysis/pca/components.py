"""The selected principal components, whether of observations or of a covariance matrix."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from covey._text import format_count, format_percent
from covey.analysis.summary.decisions import Decision
from covey.decomposition.pca.estimator import PCA
from covey.table.reading import ReadResult

SCREE_COMPONENT_COUNT = 30
_MIN_MAP_COMPONENTS = 2


@dataclass(frozen=True, eq=False)
class Components(ABC):
    source: ReadResult
    pca: PCA  # has at least `n_components` components; the extra ones are for the scree plot
    n_components: int
    count_reason: str
    feature_names: Sequence[str]
    treatments: Sequence[str]  # how each feature was computed from its column

    @property
    @abstractmethod
    def passthrough_columns(self) -> list[str]:
        """The input columns that are written to the output rows."""

    @abstractmethod
    def build_output_rows(self) -> pl.DataFrame:
        """Return the passthrough columns of the input, followed by the result columns."""

    @property
    def variance_ratios(self) -> list[float]:
        return self.pca.explained_variance_ratio_[: self.n_components].tolist()

    @property
    def decision(self) -> Decision:
        percent = format_percent(sum(self.variance_ratios))
        text = f"{self.n_components}, {self.count_reason}, with {percent} of the variance."
        return Decision("Components", text, "--components")

    def format_headline(self, subject: str) -> str:
        """State the fraction of the variance of `subject` that the components keep."""
        return (
            f"{format_count(self.n_components, 'component keeps', 'components keep')} "
            f"{format_percent(sum(self.variance_ratios))} of the variance of {subject}"
        )

    def list_leading_features(self) -> list[list[tuple[str, float]]]:
        """Return each component's three most correlated features, with their loadings."""
        return [
            [
                (self.feature_names[index], round(float(axis[index]), 3))
                for index in np.argsort(-abs(axis).round(9), stable=True)[:3]
            ]
            for axis in self.pca.loadings_.T[: self.n_components]
        ]

    def build_loadings_table(self) -> pl.DataFrame:
        """Return the table of loadings.csv, with one row per component and feature."""
        names, n_components = self.feature_names, self.n_components
        return pl.DataFrame(
            {
                "component": [f"pc{axis + 1}" for axis in range(n_components) for _ in names],
                "column": [*names] * n_components,
                "coefficient": self.pca.components_[:n_components].ravel(),
                "loading": self.pca.loadings_.T[:n_components].ravel(),
                "cos2": self.pca.column_cos2_.T[:n_components].ravel(),
                "contribution": self.pca.column_contributions_.T[:n_components].ravel(),
                "treatment": [*self.treatments] * n_components,
            }
        )


def check_component_count(requested: int, max_count: int) -> None:
    """Raise ValueError unless `requested` is from 1 to `max_count`."""
    if not 1 <= requested <= max_count:
        raise ValueError(
            f"Cannot compute {format_count(requested, 'component')}: this table has 1 to "
            f"{max_count}."
        )


def format_fraction_reason(fraction: float) -> str:
    return f"the fewest that reach {format_percent(fraction)}"


def ensure_map_components(count: int, criterion: str, source: str) -> tuple[int, str]:
    """Return `count`, or enough for a map, and the reason. `source` names the `criterion`."""
    if count < _MIN_MAP_COMPONENTS:
        return _MIN_MAP_COMPONENTS, f"enough for a map, though fewer {criterion}"
    return count, f"as many as {criterion} ({source})"
