"""The validated parameters of a k-means fit."""

from dataclasses import dataclass

from covey.runtime.arrays import FloatArray


@dataclass(frozen=True)
class KMeansSettings:
    """Validated settings, with the meanings of the `covey.KMeans` parameters."""

    n_clusters: int
    init: str | FloatArray = "k-means++"
    n_init: int = 1
    refine: bool = True
    metric: str = "euclidean"
    max_iter: int = 300
    tol: float = 1e-4
    n_sampled: int | None = None  # overrides the default sample size for initialization and search
