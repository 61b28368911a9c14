"""The interface of a candidate method's clusterings of the sample, at any k."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from sklearn.base import BaseEstimator

from covey.analysis.methods.base import ClusteringMethod
from covey.analysis.model.predictors import Predictor
from covey.analysis.selection.sample import EncodedSample
from covey.runtime.arrays import FloatArray, IntArray


class SampleFit(NamedTuple):
    labels: IntArray  # of the sampled rows
    valley_z: float | None  # of the weakest border
    bic: float | None = None


class TableFit(NamedTuple):
    """Clusters numbered by descending size."""

    labels: IntArray  # of all in-memory rows
    predictor: Predictor
    model: BaseEstimator  # fitted


class CountVerdict(NamedTuple):
    """The number of clusters that a family recommends."""

    k: int  # 1 if there are no clusters
    reason: str
    alternative_ks: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Family(ABC):
    method: ClassVar[ClusteringMethod]  # the family's name and title
    plotted_criteria: ClassVar[tuple[str, ...]]
    shape_note: ClassVar[str]

    sample: EncodedSample
    verdict: CountVerdict
    seed: int

    @abstractmethod
    def fit_sample(self, k: int) -> SampleFit | None:
        """Return the sample's `k` clusters, or None if it has too few rows or density peaks."""

    @abstractmethod
    def fit_table(self, k: int, X: FloatArray, weights: FloatArray | None) -> TableFit:
        """Extend the sample's `k` clusters to `X`, all rows under the sample's encoding."""

    @abstractmethod
    def create_estimator(self, k: int) -> BaseEstimator:
        """Return an unfitted estimator that repeats the method on a resample."""
