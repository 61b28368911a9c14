"""The options of `explore` that do not concern columns."""

from typing import NamedTuple

from covey.analysis.explore.clustering import ProgressCallback
from covey.analysis.methods.base import ClusterCountOptions


class ExploreSettings(NamedTuple):
    method: str
    metric: str | None
    count_options: ClusterCountOptions
    should_compare: bool
    seed: int
    progress: ProgressCallback
    may_unscale: bool = False  # True unless the user specified the scaling
