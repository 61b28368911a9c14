"""model.json. The structs here are the file format: every later release must open what they write.

They are kept apart from the classes that compute, so that those can change freely. Each field is
mapped by keyword in both directions: no name or field order of those classes reaches the file.
"""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, cast

import msgspec
import numpy as np

from covey import __version__
from covey.analysis.model.column_matching import InputLayout
from covey.analysis.model.drift import DriftHistogram
from covey.analysis.model.gaussian_format import SavedGaussianMixture
from covey.analysis.model.gaussian_predictor import decode_gaussian_mixture
from covey.analysis.model.medoid_format import SavedMedoids
from covey.analysis.model.medoid_predictor import decode_medoids
from covey.analysis.model.model import Model
from covey.analysis.model.predictor_format import (
    NonNegative,
    Positive,
    SavedCenters,
    SavedLatentClasses,
    SavedPredictor,
    SavedPrototypes,
    SavedStruct,
)
from covey.analysis.model.predictors import LatentClassPredictor, NearestCenterPredictor, Predictor
from covey.analysis.model.prototypes import decode_prototypes
from covey.analysis.model.recoding_format import DecimalMark, SavedRule, decode_rule, encode_rule
from covey.decomposition.pca.model import Projection
from covey.mixture.model import LatentClassModel
from covey.preprocessing.encoding import Encoding, Feature
from covey.runtime.arrays import FloatArray
from covey.table.questions import QuestionOption
from covey.table.recoding.rules import Recoding, SplitRule
from covey.table.schema import ColumnSchema, Kind, Schema

# Format 2 only adds optional fields, kinds and predictors, so one set of structs decodes both.
FORMAT_VERSION = 2
_MAX_FILE_BYTES = 1 << 30
_MAX_MAGNITUDE = 1e154  # No fit produces an encoded value of greater magnitude.
# Only JSON's own line breaks can match: those inside strings are escaped.
_NUMBER_LIST_PATTERN = re.compile(r"\[\n[-+.,\deE\s]+\]")

_Count = Annotated[int, msgspec.Meta(ge=0, le=10**15)]

_KINDS_BY_NAME = {
    "numeric": Kind.NUMERIC,
    "ordinal": Kind.ORDINAL,
    "nominal": Kind.NOMINAL,
    "binary": Kind.BINARY,
    "asymmetric_binary": Kind.ASYMMETRIC_BINARY,
    "multi_select": Kind.MULTI_SELECT,
}
_NAMES_BY_KIND = {kind: name for name, kind in _KINDS_BY_NAME.items()}


class _SavedCluster(SavedStruct):
    cluster: int
    name: str
    share: NonNegative


class _SavedFeature(SavedStruct):
    center: float
    scale: Positive
    level: str | None = None
    low: float | None = None
    high: float | None = None
    log_shift: Positive | None = None


class _SavedOption(SavedStruct):
    question: str
    label: str


class _SavedColumn(SavedStruct):
    name: str
    kind: str  # a key of `_KINDS_BY_NAME`
    features: Annotated[list[_SavedFeature], msgspec.Meta(min_length=1)]
    counts: tuple[_Count, ...]
    edges: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    option: _SavedOption | None = None


class _SavedLayout(SavedStruct):
    columns: tuple[str, ...]
    text: tuple[str, ...] = ()
    missing: tuple[str, ...] | None = None
    date_format: str | None = None
    decimal: DecimalMark | None = None
    header: bool = True
    weight: str | None = None
    transpose: bool = False
    recoding: tuple[SavedRule, ...] = ()


class _SavedProjection(SavedStruct):
    mean: list[float]
    scale: list[Annotated[float, msgspec.Meta(ge=1e-100)]]
    components: list[list[float]]
    variances: list[NonNegative]
    column_variances: list[NonNegative]
    total_weight: Annotated[float, msgspec.Meta(gt=1, le=1e15)]
    covariance: list[list[float]] | None = None


class _SavedModel(SavedStruct, kw_only=True):
    format: Literal[1, 2]
    covey: str
    title: str | None = None
    method: str
    clusters: Annotated[list[_SavedCluster], msgspec.Meta(min_length=1)]
    table: _SavedLayout
    scaling: str
    columns: Annotated[list[_SavedColumn], msgspec.Meta(min_length=1)]
    rule: SavedPredictor
    projection: _SavedProjection


class _FormatHeader(msgspec.Struct):
    format: int


def to_json(result: object) -> str:
    """Return `result` as indented JSON text, with each list of numbers on one line."""
    encoded = msgspec.json.encode(result, enc_hook=lambda value: value.tolist())
    text = msgspec.json.format(encoded, indent=2).decode()
    return (
        _NUMBER_LIST_PATTERN.sub(lambda match: f"[{' '.join(match[0][1:-1].split())}]", text) + "\n"
    )


def serialize_model(model: Model) -> str:
    """Return the contents of model.json for `model`."""
    clusters = [
        _SavedCluster(cluster=index, name=name, share=share)
        for index, (name, share) in enumerate(zip(model.names, model.shares, strict=True))
    ]
    return to_json(
        _SavedModel(
            format=2,
            covey=__version__,
            title=model.title,
            method=model.method,
            clusters=clusters,
            table=_encode_layout(model.layout),
            scaling=model.encoding.scaling,
            columns=_encode_columns(model),
            rule=model.predictor.serialize(),
            projection=_encode_projection(model.projection),
        )
    )


def _encode_layout(layout: InputLayout) -> _SavedLayout:
    return _SavedLayout(
        columns=layout.columns,
        text=layout.text,
        missing=layout.missing,
        date_format=layout.date_format,
        decimal=cast(DecimalMark | None, layout.decimal),
        header=layout.header,
        weight=layout.weight,
        transpose=layout.transpose,
        recoding=tuple(map(encode_rule, layout.recoding.rules)),
    )


def _encode_columns(model: Model) -> list[_SavedColumn]:
    """Return the saved form of each column: its kind, levels, features and drift histogram."""
    features: dict[str, list[_SavedFeature]] = {name: [] for name in model.encoding.schema.names}
    for feature in model.encoding.features:
        features[feature.source].append(_encode_feature(feature))
    return [
        _SavedColumn(
            name=column.name,
            kind=_NAMES_BY_KIND[column.kind],
            features=features[column.name],
            counts=model.histograms[column.name].counts,
            edges=model.histograms[column.name].edges,
            levels=column.levels,
            option=None
            if column.option is None
            else _SavedOption(question=column.option.question, label=column.option.label),
        )
        for column in model.encoding.schema.columns
    ]


def _encode_feature(feature: Feature) -> _SavedFeature:
    return _SavedFeature(
        center=feature.center,
        scale=feature.scale,
        level=feature.level,
        low=feature.low,
        high=feature.high,
        log_shift=feature.log_shift,
    )


def _encode_projection(projection: Projection) -> _SavedProjection:
    return _SavedProjection(
        mean=projection.mean.tolist(),
        scale=projection.scale.tolist(),
        components=projection.components.tolist(),
        variances=projection.variances.tolist(),
        column_variances=projection.column_variances.tolist(),
        total_weight=projection.total_weight,
        covariance=None if projection.covariance is None else projection.covariance.tolist(),
    )


def load_model(path: str | os.PathLike[str]) -> Model:
    """Load and validate the model.json at or in `path`. No code from the file is executed."""
    path = Path(path).expanduser()
    path = path / "model.json" if path.is_dir() else path
    try:
        _require(path.stat().st_size < _MAX_FILE_BYTES, "it is over 1 GB")
        text = path.read_text(encoding="utf-8-sig")  # Windows editors add a byte order mark.
        version = msgspec.json.decode(text, type=_FormatHeader).format
        if version <= FORMAT_VERSION:
            return _decode_model(msgspec.json.decode(text, type=_SavedModel))
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a covey model: {error}. Restore it, or write it again "
            "with covey explore."
        ) from None
    raise ValueError(
        f"{path} has format {version}, and covey {__version__} reads up to {FORMAT_VERSION}. "
        "Upgrade covey."
    )


def _require(condition: object, message: str) -> None:
    """Raise ValueError with `message` unless `condition` is true."""
    if not condition:
        raise ValueError(message)


def _decode_array(
    values: object, shape: tuple[int, ...], description: str, max_magnitude: float = _MAX_MAGNITUDE
) -> FloatArray:
    """Return `values` as float64. Raise ValueError on a wrong `shape` or excess magnitude."""
    _require(
        np.array(values, object).shape == shape, f"{description} should have the shape {shape}"
    )
    numbers = np.array(values, np.float64)
    _require((np.abs(numbers) <= max_magnitude).all(), f"a number in {description} is too large")
    return numbers


def _decode_model(saved: _SavedModel) -> Model:
    """Validate `saved` and convert it to a `Model`. Raise ValueError if it is inconsistent."""
    clusters = sorted(saved.clusters, key=lambda cluster: cluster.cluster)
    cluster_ids = [cluster.cluster for cluster in clusters]
    _require(cluster_ids == list(range(len(clusters))), "clusters should be numbered from 0")
    schema = Schema(columns=tuple(map(_decode_column, saved.columns)))
    _require(len(set(schema.names)) == len(schema.names), "a column is listed twice")
    layout = _decode_layout(saved.table)
    recoding = layout.recoding
    _require(set(recoding.columns) <= set(layout.columns), "a recoded column is not the table's")
    split_columns = [rule.column for rule in recoding.rules if isinstance(rule, SplitRule)]
    _require(len(set(split_columns)) == len(split_columns), "a column is split twice")
    _require(
        set(schema.names) <= set(recoding.get_output_names(layout.columns)),
        "a column is not among the table's",
    )
    _require(
        saved.table.weight in (None, *saved.table.columns),
        "the weight is not among the table's columns",
    )
    features = tuple(
        Feature(
            source=column.name,
            level=feature.level,
            low=feature.low,
            high=feature.high,
            log_shift=feature.log_shift,
            center=feature.center,
            scale=feature.scale,
        )
        for column in saved.columns
        for feature in column.features
    )
    predictor: Predictor
    if isinstance(saved.rule, SavedCenters):
        centers = _decode_array(saved.rule.positions, (len(clusters), len(features)), "the centers")
        predictor = NearestCenterPredictor(
            centers=centers,
            metric=saved.rule.metric,
            tree_agreement=saved.rule.tree_agreement,
            imputes_far_features=saved.rule.imputes_far_features,
        )
    elif isinstance(saved.rule, SavedGaussianMixture):
        predictor = decode_gaussian_mixture(saved.rule, len(clusters), len(features))
    elif isinstance(saved.rule, SavedPrototypes):
        shape = len(saved.rule.clusters), len(features)
        positions = _decode_array(saved.rule.positions, shape, "the prototypes")
        predictor = decode_prototypes(saved.rule, positions, len(clusters))
    elif isinstance(saved.rule, SavedMedoids):
        predictor = decode_medoids(saved.rule, schema, len(features), len(clusters))
    else:
        predictor = LatentClassPredictor(_decode_latent_classes(saved.rule, schema, len(clusters)))
    return Model(
        method=saved.method,
        names=tuple(cluster.name for cluster in clusters),
        shares=tuple(cluster.share for cluster in clusters),
        layout=layout,
        encoding=Encoding(scaling=saved.scaling, schema=schema, features=features),
        predictor=predictor,
        projection=_decode_projection(saved.projection, len(features)),
        histograms={
            column.name: DriftHistogram(edges=column.edges, counts=column.counts)
            for column in saved.columns
        },
        title=saved.title,
    )


def _decode_layout(saved: _SavedLayout) -> InputLayout:
    return InputLayout(
        columns=saved.columns,
        text=saved.text,
        missing=saved.missing,
        date_format=saved.date_format,
        decimal=saved.decimal,
        header=saved.header,
        weight=saved.weight,
        transpose=saved.transpose,
        recoding=Recoding(rules=tuple(map(decode_rule, saved.recoding))),
    )


def _decode_column(saved: _SavedColumn) -> ColumnSchema:
    """Validate the levels, histogram and features of `saved`, and return its schema column."""
    location, is_numeric = f"column {saved.name!r}", saved.kind == "numeric"
    _require(saved.kind in _KINDS_BY_NAME, f"{location} has the unknown kind {saved.kind!r}")
    _require(
        is_numeric == bool(saved.edges) != bool(saved.levels), f"{location} has the wrong kind"
    )
    _require(len(set(saved.levels)) == len(saved.levels), f"{location} repeats a level")
    _require(list(saved.edges) == sorted(saved.edges), f"{location} has edges out of order")
    n_bins = (len(saved.levels) or len(saved.edges) + 1) + 1
    _require(len(saved.counts) == n_bins and any(saved.counts), f"{location} has invalid counts")
    for feature in saved.features:
        _require(
            feature.level in (None, *saved.levels), f"{location} has no level {feature.level!r}"
        )
        _require(
            feature.low is None or feature.high is None or feature.low <= feature.high,
            f"{location} has low > high",
        )
        is_log_defined = feature.log_shift is None or (
            feature.low is not None and feature.low + feature.log_shift > 0
        )
        _require(
            abs(feature.center) <= _MAX_MAGNITUDE * feature.scale,
            f"{location} is scaled out of range",
        )
        _require(is_log_defined, f"{location} would take the log of a negative number")
    return ColumnSchema(
        name=saved.name,
        kind=_KINDS_BY_NAME[saved.kind],
        levels=saved.levels,
        option=None
        if saved.option is None
        else QuestionOption(question=saved.option.question, label=saved.option.label),
    )


def _decode_latent_classes(saved: SavedLatentClasses, schema: Schema, k: int) -> LatentClassModel:
    """Build the mixture of `k` classes. Raise ValueError if `saved` does not fit `schema`."""
    columns = [
        ColumnSchema(name=column.name, kind=column.kind, levels=saved.levels.get(column.name, ()))
        for column in schema.columns
    ]
    numeric = [column.name for column in columns if column.kind == Kind.NUMERIC]
    return LatentClassModel(
        schema=Schema(columns=tuple(columns)),
        shares=_decode_array(saved.shares, (k,), "the class shares"),
        probabilities={
            column.name: _decode_array(
                saved.probabilities.get(column.name), (k, len(column.levels)), repr(column.name)
            )
            for column in columns
            if column.kind != Kind.NUMERIC
        },
        means={name: _decode_array(saved.means.get(name), (k,), repr(name)) for name in numeric},
        deviations={
            name: _decode_array(saved.deviations.get(name), (k,), repr(name)) for name in numeric
        },
    )


def _decode_projection(saved: _SavedProjection, n_features: int) -> Projection:
    """Build the `Projection`. Raise ValueError on an invalid shape or magnitude in `saved`."""
    n_components, covariance = len(saved.variances), None
    _require(n_components, "the projection has no axes")
    if saved.covariance is not None:
        max_covariance = 1.001 * max(saved.column_variances, default=0)
        covariance = _decode_array(
            saved.covariance, (n_features, n_features), "the covariance", max_covariance
        )
    return Projection(
        mean=_decode_array(saved.mean, (n_features,), "the mean"),
        scale=_decode_array(saved.scale, (n_features,), "the scale"),
        components=_decode_array(
            saved.components, (n_components, n_features), "the components", max_magnitude=1.001
        ),
        variances=np.array(saved.variances),
        column_variances=_decode_array(
            saved.column_variances, (n_features,), "the variances", max_magnitude=np.inf
        ),
        total_weight=saved.total_weight,
        covariance=covariance,
    )
