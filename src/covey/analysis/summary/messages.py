"""The summary's sentences on the number of clusters, their separation and their stability."""

from covey._text import format_count, format_list
from covey.analysis.explore.clustering import ClusteringResult
from covey.k_selection.messages import format_close_call_note
from covey.k_selection.thresholds import THRESHOLDS


def format_headline(clustering: ClusteringResult) -> str:
    """State the number of clusters, and whether they are natural, requested or only useful."""
    k, choice = clustering.k, clustering.choice
    if clustering.is_k_specified:
        return f"{format_count(k, 'natural group' if clustering.is_natural else 'group')}, as asked"
    if choice.natural:
        is_lower_bound = k == choice.k and choice._is_lower_bound
        caveat = ", but it is a close call" * choice.is_close_call
        return f"The rows fall into {'at least ' * is_lower_bound}{k} groups{caveat}"
    answer = (
        "Too few rows to tell if there are groups" if choice.too_few_rows else "No natural groups"
    )
    return answer + f", but a split into {k} may be useful" * (k > 1)


def describe_reliability(clustering: ClusteringResult) -> list[str]:
    """Return the sentences on the clusters' separation, any close call, and their stability."""
    return [
        _describe_separation(clustering),
        *_describe_close_call(clustering),
        *_describe_stability(clustering),
    ]


def _describe_close_call(clustering: ClusteringResult) -> list[str]:
    """Return a sentence on the alternative values of k, or [] if there are none."""
    choice = clustering.choice
    return [format_close_call_note(choice.k, choice.alternative_ks)] if choice.is_close_call else []


def _describe_separation(clustering: ClusteringResult) -> str:
    """State whether the table has natural clusters, and whether these clusters match them."""
    choice = clustering.choice
    if not clustering.has_natural_clusters:
        if choice.is_continuum:
            return "The rows vary continuously where this method would put its borders." + (
                " These groups are slices of a continuum." * (clustering.k > 1)
            )
        if choice.too_few_rows:
            finding = (
                "There are too few distinct rows to tell whether they form groups: only very wide "
                "gaps would show, and none does."
            )
            return finding + " The borders between these groups may be chance." * (clustering.k > 1)
        unimodal_note = "The rows form one cloud, with no clear gaps in it."
        if choice.is_close_call:
            unimodal_note = "The rows have no gap that is clear enough to count."
        return unimodal_note + " The borders between these groups are a convenience." * (
            clustering.k > 1
        )
    recommendation = _format_recommendation(clustering)
    if clustering.k == 1:
        return f"The table has natural groups.{recommendation}"
    if clustering.is_natural:
        return _describe_boundaries(clustering) + recommendation
    mismatch_note = "The table has natural groups, but not all of these borders follow them."
    return mismatch_note + recommendation


def _format_recommendation(clustering: ClusteringResult) -> str:
    """Return a sentence, after a space, on the automatic k and its method, unless k is that."""
    if clustering.k == clustering.recommended_k:
        return ""
    selection, method_phrase = clustering.selection, ""
    if selection is not None and selection.recommended.method != clustering.method.name:
        method_phrase = f", by {selection.recommended.title}"
    return f" Left to itself, covey would choose {clustering.recommended_k}{method_phrase}."


def _describe_boundaries(clustering: ClusteringResult) -> str:
    """Describe the boundaries of natural clusters, from the valley test and their stability."""
    choice = clustering.choice
    if (choice.scores["valley"][choice.ks.index(clustering.k)] or 0) >= THRESHOLDS.min_valley_z:
        is_unstable = (
            clustering.stability and "unstable" in clustering.stability.clusters["verdict"]
        )
        if is_unstable or choice.is_close_call:
            return "The rows thin out between the groups, but this is not the only way to cut them."
        return "The groups are distinct: the rows thin out between them."
    return clustering.method.overlap_note


def _describe_stability(clustering: ClusteringResult) -> list[str]:
    """Return a sentence on the bootstrap stability verdicts, or none if they were not computed."""
    if clustering.stability is None:
        return []
    verdicts = clustering.stability.clusters.select("cluster", "verdict").rows()
    doubtful, unstable = (
        [str(cluster) for cluster, verdict in verdicts if verdict in matching_verdicts]
        for matching_verdicts in (("doubtful",), ("unstable", "never drawn"))
    )
    if not doubtful and not unstable:
        if not clustering.has_natural_clusters:  # Noise passes this test too.
            return ["The split repeats when the rows are resampled, so it is fit to work with."]
        return ["Every group comes back when the rows are resampled and clustered again."]
    if len(unstable) == len(verdicts):
        return ["No group comes back when the rows are resampled, so do not rely on them."]
    if len(doubtful) == len(verdicts):
        return ["Every group shifts somewhat when the rows are resampled and clustered again."]
    clauses = [
        f"{'groups' if clusters[1:] else 'group'} {format_list(clusters)} "
        f"{verb}{'' if clusters[1:] else 's'}{suffix}"
        for clusters, verb, suffix in ((doubtful, "shift", " somewhat"), (unstable, "break", " up"))
        if clusters
    ]
    n_stable = len(verdicts) - len(doubtful) - len(unstable)
    stable_note = ("", " The other comes back.", " The others come back.")[min(n_stable, 2)]
    return [
        f"When the rows are resampled and clustered again, {', and '.join(clauses)}.{stable_note}"
    ]
