"""The traits of categorical columns, from which cluster names are generated."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from covey.profiling.cluster_names import MAX_MISSING_FRACTION, Trait
from covey.profiling.statistics import LevelSummary, compute_cohens_h
from covey.runtime.arrays import FloatArray
from covey.table.questions import QuestionOption, abbreviate_name, abbreviate_question
from covey.table.schema import KindSpec

OTHER_LEVELS = "(other)"

# A level with a higher overall frequency says little about any one cluster.
_MAX_DISTINCTIVE_FREQUENCY = 0.75
_EMPHASIS_PREFIX = "above all "


def choose_column_labels(names: Sequence[str], kinds: Mapping[str, KindSpec]) -> dict[str, str]:
    """Return each column's label in cluster names: the shortest that no other column shares."""
    options = {name: kind for name, kind in kinds.items() if isinstance(kind, QuestionOption)}
    labels = {name: name for name in names}
    for candidates in (
        {name: abbreviate_name(name) for name in names},
        {
            name: f"{option.label} ({abbreviate_question(option.question)})"
            for name, option in options.items()
        },
        {name: option.label for name, option in options.items()},
    ):
        counts = Counter(candidates.values())
        labels |= {name: label for name, label in candidates.items() if counts[label] == 1}
    return labels


def reword_rank_trait(trait: Trait, label: str, levels: list[str], summary: LevelSummary) -> Trait:
    """Name the level, or two adjacent ones, that most of a cluster chose, in place of its rank."""
    phrases = list(trait.phrases)
    frequencies = np.nan_to_num(summary.frequencies)
    for cluster, effect in enumerate(trait.effects):
        level_frequencies = frequencies[:, cluster]
        # A level that is rarer here than overall would not tell this cluster from the others.
        enriched = np.where(level_frequencies > frequencies[:, -1], level_frequencies, 0)
        pairs = enriched[1:] + enriched[:-1]
        if enriched.max() > 0.5:
            phrases[cluster] = f"{label} = {levels[enriched.argmax()]}"
        elif pairs.max() > 0.5:
            phrases[cluster] = f"{label} = {levels[pairs.argmax()]} or {levels[pairs.argmax() + 1]}"
        else:
            phrases[cluster] = trait.higher_phrase if effect > 0 else trait.lower_phrase
    return trait._replace(phrases=phrases, emphasis_prefix=_EMPHASIS_PREFIX)


def build_option_traits(
    name: str, label: str, summary: LevelSummary, missing_fractions: FloatArray
) -> list[Trait]:
    """Return the traits of selecting a multi-select option, and of not selecting it."""
    effects = mask_missing(summary.effects, missing_fractions)
    is_named = (effects > 0) & (summary.frequencies[:, :-1] > 0.5)
    omitted, selected = (
        np.where(row, f"{verb} {label}", "").tolist()
        for row, verb in zip(is_named, ("does not select", "selects"), strict=True)
    )
    contrasts = f"less often selects {label}", f"more often selects {label}"
    is_common = bool(summary.frequencies[1, -1] > _MAX_DISTINCTIVE_FREQUENCY)
    return [
        Trait(name, effects[0], omitted, "", "", _EMPHASIS_PREFIX, is_secondary=not is_common),
        Trait(name, effects[1], selected, *contrasts, _EMPHASIS_PREFIX, is_secondary=is_common),
    ]


def build_level_traits(
    name: str, label: str, levels: list[str], summary: LevelSummary, missing_fractions: FloatArray
) -> list[Trait]:
    """Return a trait per level, and one for the pair of levels that forms a cluster's majority."""
    frequencies, effects = (
        summary.frequencies[:, :-1],
        mask_missing(summary.effects, missing_fractions),
    )
    is_eligible = (effects > 0) & (np.array(levels) != OTHER_LEVELS)[:, None]
    is_majority = is_eligible & (frequencies > 0.5)
    traits = []
    are_common = (summary.frequencies[:, -1] > _MAX_DISTINCTIVE_FREQUENCY).tolist()
    for level, level_effects, has_majority, is_common in zip(
        levels, effects, is_majority, are_common, strict=True
    ):
        phrase = f"{label} = {level}"
        phrases = np.where(has_majority, phrase, "").tolist()
        contrasts = f"less often {phrase}", f"more often {phrase}"
        traits.append(Trait(name, level_effects, phrases, *contrasts, _EMPHASIS_PREFIX, is_common))
    if len(levels) < 3:
        return traits
    pairs = np.argsort(-np.where(is_eligible, frequencies, 0), axis=0, stable=True)[:2]
    eligible_counts, pair_frequencies, other_frequencies = (
        np.take_along_axis(array, pairs, axis=0).sum(axis=0)
        for array in (is_eligible, frequencies, summary.other_frequencies)
    )
    has_pair = (eligible_counts == 2) & (pair_frequencies > 0.5) & ~is_majority.any(axis=0)
    phrases = [
        f"{label} = {levels[first]} or {levels[second]}" if is_named else ""
        for first, second, is_named in zip(*np.sort(pairs, axis=0), has_pair, strict=True)
    ]
    pair_effects = np.where(has_pair, compute_cohens_h(pair_frequencies, other_frequencies), 0)
    return [
        *traits,
        Trait(name, mask_missing(pair_effects, missing_fractions), phrases, "", "", ""),
    ]


def mask_missing(effects: FloatArray, missing_fractions: FloatArray) -> FloatArray:
    """Return `effects`, with NaN where `missing_fractions` exceeds `MAX_MISSING_FRACTION`."""
    return np.where(missing_fractions > MAX_MISSING_FRACTION, np.nan, effects)
