"""The fields of each predictor in model.json."""

from typing import Annotated, Literal

import msgspec

from covey.analysis.model.gaussian_format import SavedGaussianMixture
from covey.analysis.model.medoid_format import SavedMedoids

Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
MetricName = Literal["euclidean", "cosine"]


class SavedStruct(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class SavedCenters(SavedStruct, tag="centers"):
    metric: MetricName
    positions: list[list[float]]
    tree_agreement: NonNegative | None = None
    imputes_far_features: bool = False


class SavedLatentClasses(SavedStruct, tag="latent_classes"):
    shares: list[Positive]
    levels: dict[str, tuple[str, ...]]
    probabilities: dict[str, list[list[Positive]]]
    means: dict[str, list[float]]
    deviations: dict[str, list[Positive]]


class SavedPrototypes(SavedStruct, tag="prototypes"):
    metric: MetricName
    positions: list[list[float]]
    clusters: Annotated[list[Annotated[int, msgspec.Meta(ge=0)]], msgspec.Meta(min_length=1)]
    agreement: Annotated[float, msgspec.Meta(ge=0, le=1)]


SavedPredictor = (
    SavedCenters | SavedLatentClasses | SavedGaussianMixture | SavedPrototypes | SavedMedoids
)
