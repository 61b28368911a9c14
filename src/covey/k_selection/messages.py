"""The user-facing reasons and notes of `choose_k`."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from covey._text import format_count, format_list
from covey.evaluation.adapters.candidates import CandidateFits
from covey.evaluation.adapters.registry import get_adapter
from covey.k_selection.scores import CriterionScores
from covey.k_selection.thresholds import THRESHOLDS
from covey.k_selection.valley.decision import SelectedPartition
from covey.runtime.arrays import IntArray

ONE_CLASS_REASON = "There are no latent classes: by BIC, one class explains the table best."
SKEWED_CLASS_REASON = (
    "There are no natural clusters. More classes do lower {}, but the rows do not thin out "
    "between them, so they only trace the skew or correlation of one group."
)
CONTINUUM_NOTE = (
    "The rows do not thin out between these classes. They explain why the answers go together, "
    "but may be steps along a continuum."
)
BAND_REASON = (
    "This method finds no natural clusters. Its borders cut across continuous rings or bands, "
    "where the rows do not thin out. Only a density method can tell such shapes apart."
)
UNSORTED_NOTE = (
    "There is too little free memory for a sorted copy of the rows, so their order may change a "
    "close call."
)
_NO_CLUSTERS_PREFIX = "Most criteria pick a k even in pure noise. Here,"
_MIN_K_FOR_RANGE_NOTE = 8
_CRITERION_NAMES = {
    "elbow": "the elbow",
    "silhouette": "the silhouette",
    "calinski_harabasz": "Calinski-Harabasz",
    "bic": "BIC",
    "gap": "the gap statistic",
}


def format_no_clusters_reason(fitted_ks: list[int], *, too_few_rows: bool) -> str:
    """Explain k = 1: no other k was tried, there are too few rows, or there is no valley."""
    if fitted_ks[-1] == 1:
        return "Only one cluster could be tried."
    if too_few_rows:
        return (
            "There are too few distinct rows to tell whether there are clusters. None was found, "
            "but so few rows show only very clear ones."
        )
    return (
        f"There are no natural clusters: however the rows are split, up to k = {fitted_ks[-1]}, "
        "they do not thin out between the parts by more than chance would give."
    )


def format_valley_reason(k: int, z: float, fitted_ks: list[int]) -> str:
    """Explain `k` by its weakest valley `z`, with a caveat if that is below `min_valley_z`."""
    larger_k_clause = f", and at no larger k up to {fitted_ks[-1]}" if k < fitted_ks[-1] else ""
    depth = f"The shallowest valley between two of them is {z:.1f} standard errors deep"
    if z >= THRESHOLDS.min_valley_z:
        return (
            f"The rows thin out between all neighbouring clusters at "
            f"k = {k}{larger_k_clause}. {depth}."
        )
    return (
        f"The rows fall into clusters, and {k} is the best supported count. {depth}, which leaves "
        "doubt, so the bend in the SSE and the silhouette had a say."
    )


def format_gap_test_reason(selected: SelectedPartition) -> str:
    """Explain a k that the density gap test for small clusters selected."""
    outlier_clause = ", apart from a few stray rows" * bool(selected.partition.untested_fraction)
    return (
        f"The rows fall into {selected.partition.n_clusters} clusters{outlier_clause}. Some have "
        "few rows, but the gaps between them are far wider than chance would leave among so few."
    )


def format_close_call_note(k: int, alternative_ks: Sequence[int]) -> str:
    """State that `alternative_ks` are supported almost as well as `k`; 1 means no clusters."""
    counts = [str(other_k) for other_k in alternative_ks if other_k > 1]
    options = [f"{_join_with_or(counts)} groups"] if counts else []
    options += ["no natural groups"] * (1 in alternative_ks)
    chosen = f"{k} groups" if k > 1 else "no natural groups"
    return (
        f"This is a close call: the evidence for {', or for '.join(options)} is almost as good as "
        f"for {chosen}. Another seed or sample could change the answer."
    )


def _join_with_or(words: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def format_merged_reason(selected: SelectedPartition) -> str:
    """Explain a k that results from merging fitted clusters or from ignoring outliers."""
    k, merged_labels = selected.partition.n_clusters, selected.partition.merged_labels
    if np.count_nonzero(merged_labels >= 0) == k:
        return f"The rows thin out between {k} clusters, once a few stray rows are passed over."
    return (
        f"The rows fall into {k} groups. Cut into {selected.k} smaller parts, they thin out "
        "between those groups, but not between the parts of any one."
    )


def format_mismatch_note(k: int, selected: SelectedPartition, cluster_ids: IntArray) -> str:
    """State that the fit at `k` misses the detected clusters, and which clusters to merge."""
    members_by_label = defaultdict(list)
    for cluster, merged_label in sorted(
        zip(cluster_ids, selected.partition.merged_labels, strict=False)
    ):
        if merged_label >= 0:
            members_by_label[merged_label].append(str(cluster))
    joined = [" + ".join(members) for members in members_by_label.values() if len(members) > 1]
    merge_hint = (
        f" take k = {selected.k} and join clusters {format_list(joined)}, or" if joined else ""
    )
    return (
        f"This method's {k} clusters do not keep to those groups, which differ in size or shape. "
        f"To get the groups,{merge_hint} try another method."
    )


def format_class_count_reason(k: int, best_k: int, criterion: str) -> str:
    """Explain `k` classes as the minimum of `criterion`, or as 90% of its fall to `best_k`."""
    if k == best_k:
        return f"{criterion} is lowest with {k} classes."
    return f"{k} classes bring 90% of the fall in {criterion}, which is lowest with {best_k}."


def format_trait_reason(k: int) -> str:
    """Explain that `k` classes are steps along a latent trait."""
    return (
        "There are no natural clusters. The rows do not thin out between the classes, and by BIC a "
        "continuous trait explains the table better than any number of classes. "
        f"If a split is needed all the same, {k} classes are the most useful steps along it."
    )


def format_class_valley_reason(k: int, best_k: int, criterion: str) -> str:
    """Explain `k` classes by their valleys, noting that `criterion` is lowest at `best_k`."""
    return f"The rows thin out between {k} classes, and {criterion} is lowest with {best_k}."


def format_fallback_note(k: int, *, is_stable: bool) -> str:
    """Recommend `k` for data without clusters. Unless `is_stable`, say that no split is stable."""
    if is_stable:
        return (
            f"If a split is needed all the same, k = {k} is the most useful: each part is sizeable "
            "and comes back in resamples. Its borders are a convenience."
        )
    return (
        f"If a split is needed all the same, k = {k} is the most useful, though no split into 2 to "
        "6 parts is both sizeable and stable: another sample would be cut differently."
    )


def format_range_notes(requested_ks: list[int], fitted_ks: list[int]) -> list[str]:
    """Return a note on the `requested_ks` skipped for too few distinct rows, or []."""
    skipped = [k for k in requested_ks if k not in fitted_ks]
    if not skipped:
        return []
    skipped_text = (
        f"{skipped[0]} or more"
        if skipped[0] > fitted_ks[-1]
        else format_list(list(map(str, skipped)))
    )
    return [f"There are too few distinct rows to try k = {skipped_text}."]


def format_outlier_notes(outliers: IntArray, candidates: CandidateFits) -> list[str]:
    """Return a note that `outliers` were labeled -1 or given no weight, or [] if none."""
    if not len(outliers):
        return []
    if get_adapter(candidates.problem.estimator).traits.labels_outliers_as_noise:
        return [
            "Branches of a few stray rows would use up clusters, so their rows are labelled -1."
        ]
    rows = format_count(len(outliers), "far row")
    return [f"{rows} would use up clusters, and so had no weight in any centre or score."]


def format_criteria_notes(
    k: int,
    natural: bool,
    k_by_criterion: dict[str, int],
    fitted_ks: list[int],
    requested_ks: list[int],
) -> list[str]:
    """Return notes on a `k` at or near the edge of the range, and on criteria that disagree."""
    notes = []
    if not natural and fitted_ks[0] > 1:
        notes.append("k = 1 was not among the values to try, so the useful split is returned.")
    if natural and k == requested_ks[-1]:
        notes.append(f"{k} is the largest k tried, so there may be more clusters. Widen the range.")
    elif natural and k >= max(
        THRESHOLDS.near_max_k_fraction * requested_ks[-1], _MIN_K_FOR_RANGE_NOTE
    ):
        notes.append(f"{k} is near the largest k tried, so there may be more. Widen the range.")
    if natural and k == fitted_ks[0] > 2:
        notes.append(
            f"{k} is the smallest k tried, so there may be fewer clusters. Widen the range."
        )
    criteria_by_k = defaultdict(list)
    for name, criterion_k in k_by_criterion.items():
        # A criterion whose optimum is at the largest k is inconclusive.
        if criterion_k not in (k, fitted_ks[-1]):
            criteria_by_k[criterion_k].append(_CRITERION_NAMES[name])
    if criteria_by_k:
        prefix = "Other criteria disagree:" if natural else _NO_CLUSTERS_PREFIX
        clauses = (
            f"{format_list(names)} pick{'s' * (len(names) == 1)} {criterion_k}"
            for criterion_k, names in criteria_by_k.items()
        )
        notes.append(f"{prefix} {'; '.join(clauses)}.")
    return notes


def format_sampling_notes(
    candidates: CandidateFits, scores: CriterionScores, n_points: int
) -> list[str]:
    """Return a note on the row count of each computation that used a subset of rows, or []."""
    n_rows, n_fitted = candidates.space.n_rows, len(candidates.row_indices)
    sampled = {
        "each k was fitted and scored on": n_fitted if candidates.is_sampled else 0,
        "valleys were sought in about": n_points if n_points < n_fitted else 0,
        "silhouettes were estimated from": max(
            (score.n_scored for score in scores.silhouette.values() if score.standard_error),
            default=0,
        ),
        "the gap statistic was computed on": scores.n_gap_rows * (scores.n_gap_rows < n_rows),
    }
    exact = [score.n_scored for score in scores.silhouette.values() if not score.standard_error]
    if exact and max(exact) < candidates.count_assigned_rows():
        sampled["silhouettes leave out rows with too many missing cells, and cover"] = max(exact)
    clauses = [f"{description} {count:,}" for description, count in sampled.items() if count]
    return [f"Of the {n_rows:,} rows, {format_list(clauses)}."] if clauses else []
