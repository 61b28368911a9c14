"""Short, unique cluster names, generated from the traits with the largest effects."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from covey.runtime.arrays import FloatArray

# A column that is missing in a larger fraction of a cluster does not characterize that cluster.
MAX_MISSING_FRACTION = 0.5
MIN_NOTABLE_EFFECT = 0.2
MIN_STRONG_EFFECT = 0.5
# Many moderate effects separate a cluster as far as one large effect does.
_MIN_COMBINED_EFFECT = 1.0
_MIN_CONTRAST = 0.3
_MIN_FRACTION_OF_MAX_EFFECT = 0.35
_MAX_TRAITS = 2
_MAX_CONTRASTS = 2
_MIN_STD_RATIO = 1.25
_DEFAULT_NAME = "near average"
_MISSING_VALUES_NAME = "many blanks"


class Trait(NamedTuple):
    """A column mean or level frequency on which clusters can differ, with its phrases."""

    column: str
    effects: FloatArray  # (n_clusters,); NaN where the column is mostly missing in a cluster
    phrases: Sequence[str]  # one per cluster; empty if the trait must not name that cluster
    lower_phrase: str  # phrases relative to other clusters; empty if the trait has none
    higher_phrase: str
    emphasis_prefix: str
    is_secondary: bool = False  # It names only a cluster that has no other strong trait.
    relative_stds: FloatArray | None = None  # (n_clusters,); divided by the column's, if numeric


def generate_cluster_names(traits: Sequence[Trait], labels: Sequence[object]) -> list[str]:
    """Return one name per entry of `labels`. A name that remains ambiguous gets its label added."""
    if len(labels) == 1:
        return ["all rows"]
    effects = np.array([trait.effects for trait in traits]).reshape(len(traits), len(labels))
    phrases = [
        _select_phrases(traits, cluster, cluster_effects)
        for cluster, cluster_effects in enumerate(effects.T)
    ]
    for _ in range(_MAX_CONTRASTS if traits else 0):
        clusters_by_phrases = defaultdict(list)
        for cluster, cluster_phrases in enumerate(phrases):
            clusters_by_phrases[frozenset(cluster_phrases.values())].append(cluster)
        for clusters in clusters_by_phrases.values():
            if len(clusters) > 1:
                _add_contrast_phrases(clusters, traits, effects, phrases)
    is_missing = np.isnan(effects)
    has_distinctive_missing = is_missing[~is_missing.all(axis=1)].any(axis=0)
    names = [
        ", ".join(cluster_phrases.values())
        or (_MISSING_VALUES_NAME if has_missing else _DEFAULT_NAME)
        for cluster_phrases, has_missing in zip(phrases, has_distinctive_missing, strict=True)
    ]
    central_clusters = [cluster for cluster, name in enumerate(names) if name == _DEFAULT_NAME]
    for cluster, adjective in _classify_spreads(traits, central_clusters).items():
        names[cluster] = f"{adjective} spread around the average"
    name_counts = Counter(names)
    return [
        name if name_counts[name] == 1 else f"{name} ({label})"
        for name, label in zip(names, labels, strict=True)
    ]


def _classify_spreads(traits: Sequence[Trait], clusters: list[int]) -> dict[int, str]:
    """Return an adjective for the spread of each of `clusters`, or {} if none is notable.

    A ring has the table's mean, although none of its rows is near it.
    """
    stds = [trait.relative_stds[clusters] for trait in traits if trait.relative_stds is not None]
    finite_stds = [column_stds for column_stds in stds if np.isfinite(column_stds).all()]
    if not clusters or not finite_stds:
        return {}
    spreads = np.sqrt(np.mean(np.square(finite_stds), axis=0))
    if spreads.max() <= _MIN_STD_RATIO * spreads.min():
        return dict.fromkeys(clusters, "wide") if spreads.min() > _MIN_STD_RATIO else {}
    extremes = {clusters[spreads.argmin()]: "narrow", clusters[spreads.argmax()]: "wide"}
    return dict.fromkeys(clusters, "medium") | extremes


def _select_phrases(traits: Sequence[Trait], cluster: int, effects: FloatArray) -> dict[str, str]:
    """Return a cluster's phrases by column. `effects` has one value per trait.

    Absolute phrases ("high x") are preferred. Relative phrases ("more often x = a") serve a cluster
    that differs from the rest but has no majority level and no single strong effect.
    """
    magnitudes = np.nan_to_num(np.abs(effects))
    notable = np.argsort(-magnitudes, stable=True)[
        : np.count_nonzero(magnitudes >= MIN_NOTABLE_EFFECT)
    ]
    strong = notable[magnitudes[notable] >= MIN_STRONG_EFFECT].tolist()
    absolute = [index for index in strong if traits[index].phrases[cluster]]
    if absolute:
        absolute = [index for index in absolute if not traits[index].is_secondary] or absolute
        selected = _select_strongest_traits(traits, magnitudes, absolute)
        return {traits[index].column: traits[index].phrases[cluster] for index in selected}
    relative = [index for index in notable.tolist() if traits[index].higher_phrase]
    # The levels of a column are redundant, so each column contributes its largest effect only.
    column_effects = {traits[index].column: magnitudes[index] for index in reversed(relative)}
    if not strong and np.linalg.norm([*column_effects.values()]) < _MIN_COMBINED_EFFECT:
        return {}
    return {
        traits[index].column: traits[index].higher_phrase
        if effects[index] > 0
        else traits[index].lower_phrase
        for index in _select_strongest_traits(traits, magnitudes, relative)
    }


def _select_strongest_traits(
    traits: Sequence[Trait], magnitudes: FloatArray, candidates: list[int]
) -> list[int]:
    """Return the indices of the strongest traits, one per column, in table order.

    `candidates` is sorted by descending `magnitudes`.
    """
    selected: dict[str, int] = {}
    for index in candidates:
        is_weak = magnitudes[index] < _MIN_FRACTION_OF_MAX_EFFECT * magnitudes[candidates[0]]
        if is_weak or len(selected) == _MAX_TRAITS:
            break
        selected.setdefault(traits[index].column, index)
    return sorted(selected.values())


def _add_contrast_phrases(
    clusters: list[int], traits: Sequence[Trait], effects: FloatArray, phrases: list[dict[str, str]]
) -> None:
    """Add to `phrases` the trait on which `clusters`, which have the same name, differ most."""
    cluster_effects = effects[:, clusters]
    minima, maxima = (
        np.fmin.reduce(cluster_effects, axis=1),
        np.fmax.reduce(cluster_effects, axis=1),
    )
    contrasts = np.nan_to_num(maxima - minima) * [bool(trait.higher_phrase) for trait in traits]
    index = int(contrasts.argmax())
    if contrasts[index] < _MIN_CONTRAST:
        return
    trait, midpoint = traits[index], float(minima[index] + maxima[index]) / 2
    for cluster, effect in zip(clusters, cluster_effects[index].tolist(), strict=True):
        cluster_phrases = phrases[cluster]
        if np.isnan(effect):
            continue
        if trait.column not in cluster_phrases:
            cluster_phrases[trait.column] = (
                trait.higher_phrase if effect > midpoint else trait.lower_phrase
            )
        elif (
            effect * np.sign(midpoint) > abs(midpoint)
            and cluster_phrases[trait.column] == trait.phrases[cluster]
        ):
            cluster_phrases[trait.column] = trait.emphasis_prefix + cluster_phrases[trait.column]
