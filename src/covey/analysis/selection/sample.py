"""The rows and the continuous columns on which the candidate methods are fitted."""

from dataclasses import dataclass, replace

import numpy as np

from covey.analysis.preprocess import PreprocessedTable
from covey.analysis.selection.thresholds import THRESHOLDS
from covey.preprocessing.encoding import Encoding, Feature
from covey.runtime.arrays import FloatArray, IntArray
from covey.table.schema import Kind, Schema

_MAX_MAGNITUDE = 1e40


@dataclass(frozen=True, eq=False)
class EncodedSample:
    """The sampled rows under one encoding of the continuous columns."""

    encoding: Encoding
    values: FloatArray  # (n_sampled, n_continuous); NaN for a missing value
    weights: FloatArray | None
    row_indices: IntArray  # (n_sampled,) in the table, in an order that only its values determine


@dataclass(frozen=True, eq=False)
class SelectionSample:
    scaled: EncodedSample
    unscaled: EncodedSample | None  # if the columns may be coordinates
    continuous_fraction: float  # of the table's encoded features
    continuous_column_fraction: float  # of its clustered columns


def draw_selection_sample(
    preprocessed: PreprocessedTable, eligible_rows: IntArray, may_unscale: bool, seed: int
) -> SelectionSample | None:
    """Sample `eligible_rows`. Return None if the continuous columns are too few or too many."""
    rng, encoding = np.random.default_rng(seed), preprocessed.encoding
    size = min(len(eligible_rows), THRESHOLDS.coordinate_sample_size)
    rows = rng.choice(eligible_rows, size, replace=False)
    numeric_names = {
        column.name for column in encoding.schema.columns if column.kind == Kind.NUMERIC
    }
    pilot = preprocessed.values[rows[: THRESHOLDS.sample_size]]
    indices = [
        index
        for index, name in enumerate(encoding.sources)
        if name in numeric_names and _is_continuous(pilot[:, index])
    ]
    if not 2 <= len(indices) <= THRESHOLDS.max_column_count:
        return None
    has_few_columns = len(indices) <= THRESHOLDS.max_coordinate_count
    rows = rows if has_few_columns else rows[: THRESHOLDS.sample_size]
    values = preprocessed.values[np.ix_(rows, indices)]
    has_value = ~np.isnan(values).all(axis=1)
    rows, values = rows[has_value], values[has_value]
    if not _has_moderate_magnitude(values):
        return None
    weights = None if preprocessed.weights is None else preprocessed.weights[rows]
    if weights is not None and _has_dominant_rows(weights):
        return None
    scaled = EncodedSample(_select_features(encoding, indices), values, weights, rows)
    unscaled = None
    if may_unscale and has_few_columns:
        unscaled = _remove_scaling(scaled, preprocessed)
    return SelectionSample(
        scaled,
        unscaled,
        len(indices) / len(encoding.features),
        len(indices) / len(encoding.schema.columns),
    )


def _is_continuous(values: FloatArray) -> bool:
    """Return whether `values` has many distinct values, and no large point mass."""
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return bool(
        len(counts) >= THRESHOLDS.min_distinct_count
        and counts.max() <= THRESHOLDS.max_mode_fraction * counts.sum()
    )


def _has_dominant_rows(weights: FloatArray) -> bool:
    """Return whether so few rows hold the weight that their neighbors would decide the evidence."""
    effective_row_count = weights.sum() ** 2 / (weights @ weights)  # Kish (1965)
    return bool(effective_row_count < min(THRESHOLDS.min_effective_row_count, len(weights) / 4))


def _has_moderate_magnitude(values: FloatArray) -> bool:
    """Return whether each column's covariances and precisions stay far inside float64's range."""
    magnitudes = np.nanmax(np.abs(values), axis=0)
    return bool(magnitudes.min() > 1 / _MAX_MAGNITUDE and magnitudes.max() < _MAX_MAGNITUDE)


def _select_features(encoding: Encoding, indices: list[int]) -> Encoding:
    """Return the encoding of only the numeric features at `indices`."""
    features = tuple(encoding.features[index] for index in indices)
    names = {feature.source for feature in features}
    return replace(
        encoding,
        schema=Schema(tuple(column for column in encoding.schema.columns if column.name in names)),
        features=features,
        distant_clusters=tuple(
            cluster for cluster in encoding.distant_clusters if cluster.column in names
        ),
    )


def _remove_scaling(sample: EncodedSample, preprocessed: PreprocessedTable) -> EncodedSample | None:
    """Return `sample` in the columns' own units, or None if their spreads differ too much."""
    encoding = replace(
        sample.encoding,
        scaling="none",
        features=tuple(map(Feature, sample.encoding.sources)),
        distant_clusters=(),
    )
    values = encoding.transform(preprocessed.table.take(sample.row_indices)).values
    spreads = np.ptp(np.nanquantile(values, (0.1, 0.9), axis=0), axis=0)
    max_spread = THRESHOLDS.max_coordinate_spread_ratio * spreads.min()
    if spreads.max() > max_spread or not _has_moderate_magnitude(values):
        return None
    return replace(sample, encoding=encoding, values=values)
