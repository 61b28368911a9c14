"""Summaries of results as builtin values and sentences, for the terminal, JSON and report."""

from dataclasses import dataclass

import numpy as np

from covey import __version__
from covey._text import format_cli_flags, format_count
from covey.analysis.explore.clustering import ClusteringResult
from covey.analysis.model.model import Model, ScoringResult
from covey.analysis.model.scoring_weights import list_weight_decisions
from covey.analysis.pca.findings import format_reduction_findings
from covey.analysis.pca.pipeline import ReductionResult
from covey.analysis.pca.supplementary import SupplementaryCategory
from covey.analysis.preprocess import MAX_KNOWN_CLASSES, PreprocessedTable
from covey.analysis.summary.decisions import Decision
from covey.analysis.summary.label_agreement import LabelAgreement, compute_agreement
from covey.analysis.summary.messages import describe_reliability, format_headline
from covey.analysis.summary.traits import (
    describe_cluster_traits,
    find_dominant_columns,
    get_fallback_cluster_name,
)
from covey.profiling.profile import Profile
from covey.table.reading import ReadResult


@dataclass(frozen=True)
class ColumnSummary:
    kind: str
    used: bool
    treatment: str  # how it was encoded, or why it was not used
    n_missing: int
    notes: tuple[str, ...]
    label: str | None = None  # the file's variable label or question text


@dataclass(frozen=True)
class ClusterSummary:
    cluster: int
    name: str
    n_rows: int
    share: float  # by weight
    stability: float | None
    verdict: str | None
    traits: list[str]
    typical_rows: list[str]


@dataclass(frozen=True, kw_only=True)
class Summary:
    covey: str = __version__
    source: str
    n_rows: int
    headline: str
    findings: list[str]
    warnings: list[str]
    decisions: list[Decision]
    notes: list[str]  # on how the file was read
    columns: dict[str, ColumnSummary]


@dataclass(frozen=True, kw_only=True)
class ClusteringSummary(Summary):
    k: int
    sizes: list[int]
    n_unplaced: int
    natural_clusters: bool  # whether the table has any
    k_is_natural: bool  # whether these clusters are all separated
    recommended_k: int
    alternative_ks: list[int]  # supported almost as well as `recommended_k`
    too_few_rows: bool  # to rule out natural clusters
    method: str
    metric: str
    clusters: list[ClusterSummary]
    agreement: LabelAgreement | None


@dataclass(frozen=True, kw_only=True)
class ReductionSummary(Summary):
    n_components: int
    explained_variance_ratio: list[float]
    leading_columns: list[list[tuple[str, float]]]  # for each component, with their loadings
    held_out_accuracy: float | None
    supplementary: list[SupplementaryCategory]


@dataclass(frozen=True, kw_only=True)
class ScoringSummary(Summary):
    k: int
    sizes: list[int]
    n_unplaced: int
    names: list[str]
    shares: list[float]
    weight: str | None
    fitted_shares: list[float]
    fitted_weight: str | None
    missing_columns: list[str]
    unseen: dict[str, dict[str, int]]
    drift: dict[str, float]


def summarize_clustering(
    source: ReadResult,
    preprocessed: PreprocessedTable | None,
    clustering: ClusteringResult,
    profile: Profile | None,
    leaf_names: list[str] | None = None,
) -> ClusteringSummary:
    """Summarize `clustering`. For a distance matrix, `leaf_names` replaces the profile."""
    method, choice, sizes = clustering.method, clustering.choice, clustering.counts
    n_unassigned = clustering.n_rows - sum(sizes)
    warnings = list(clustering.warnings)
    if n_unassigned:
        warnings.append(f"No group takes {format_count(n_unassigned, 'row')}, labelled -1.")
    if (
        profile is not None
        and clustering.k > 1
        and preprocessed
        and len(preprocessed.used_columns) > 1
    ):
        warnings += [
            f"The groups largely repeat {name}. To see what the other columns show, hold it out "
            "with --label."
            for name in find_dominant_columns(preprocessed, profile)
        ]
    agreement = None
    if preprocessed and preprocessed.known_classes is not None:
        agreement = compute_agreement(
            str(preprocessed.label),
            preprocessed.known_classes,
            clustering.labels,
            clustering.k,
            preprocessed.weights,
        )
    elif preprocessed and preprocessed.label is not None:
        warnings.append(
            f"The groups are not compared with {preprocessed.label}, since it does not hold 2 to "
            f"{MAX_KNOWN_CLASSES} classes."
        )
    findings = [*describe_reliability(clustering), *([agreement.text] if agreement else [])]
    if preprocessed and preprocessed.sampling_note:
        findings.append(preprocessed.sampling_note)
    return ClusteringSummary(
        source=source.name,
        n_rows=clustering.n_rows,
        headline=format_headline(clustering),
        findings=findings,
        warnings=warnings,
        decisions=[
            method.describe_decision(preprocessed),
            clustering.decision,
            *(preprocessed.decisions if preprocessed else ()),
        ],
        notes=[format_cli_flags(note) for note in source.notes],
        columns=_summarize_columns(preprocessed) if preprocessed else {},
        k=clustering.k,
        sizes=sizes,
        n_unplaced=n_unassigned,
        natural_clusters=choice.natural,
        k_is_natural=clustering.is_natural,
        recommended_k=choice.k,
        alternative_ks=list(choice.alternative_ks),
        too_few_rows=choice.too_few_rows,
        method=method.name,
        metric=method.metric,
        clusters=_summarize_clusters(preprocessed, clustering, profile, sizes, leaf_names or []),
        agreement=agreement,
    )


def _summarize_clusters(
    preprocessed: PreprocessedTable | None,
    clustering: ClusteringResult,
    profile: Profile | None,
    sizes: list[int],
    leaf_names: list[str],
) -> list[ClusterSummary]:
    """Summarize each cluster. Without a `profile`, a cluster is named after its first leaves."""
    stability_by_cluster, typical_rows = {}, {}
    if clustering.stability is not None:
        rows = clustering.stability.clusters.select("cluster", "jaccard", "verdict").iter_rows()
        stability_by_cluster = {
            cluster: (round(jaccard, 3), verdict) for cluster, jaccard, verdict in rows
        }
    if profile is not None and preprocessed is not None:
        names, traits = profile.names, describe_cluster_traits(profile)
        for cluster, members in profile.clusters.select("cluster", "typical_rows").iter_rows():
            typical_rows[cluster] = preprocessed.get_row_names(np.array(members, int))
    else:
        names, traits = {}, {}
        for name, cluster in zip(leaf_names, clustering.labels.tolist(), strict=True):
            typical_rows.setdefault(cluster, []).append(name)
        names = {
            label: ", ".join(members[:3]) + ", ..." * (len(members) > 3)
            for label, members in typical_rows.items()
        }
        typical_rows = {}
    fractions = clustering.sizes / clustering.sizes.sum()
    return [
        ClusterSummary(
            cluster,
            names.get(cluster, get_fallback_cluster_name(n_rows)),
            n_rows,
            float(fractions[cluster]),
            *stability_by_cluster.get(cluster, (None, None)),
            traits.get(cluster, []),
            typical_rows.get(cluster, []),
        )
        for cluster, n_rows in enumerate(sizes)
    ]


def _summarize_columns(preprocessed: PreprocessedTable) -> dict[str, ColumnSummary]:
    """Summarize each column's kind and its encoding, or the reason that it is unused."""
    special_roles = {preprocessed.label: "the label", preprocessed.weight: "the weight"}
    treatments = preprocessed.encoding.describe(preprocessed.clipped)
    labels = preprocessed.source.column_labels
    return {
        role.name: ColumnSummary(
            str(role.kind),
            role.used,
            treatments[role.name] if role.used else special_roles.get(role.name, str(role.reason)),
            role.n_missing,
            role.notes,
            labels.get(role.name),
        )
        for role in preprocessed.roles
    }


def summarize_reduction(reduction: ReductionResult) -> ReductionSummary:
    """Summarize a PCA: its explained variance, top three loadings per component and accuracy."""
    preprocessed, supervised = reduction.preprocessed, reduction.supervised
    return ReductionSummary(
        source=preprocessed.source.name,
        n_rows=preprocessed.table.n_rows,
        headline=reduction.format_headline(format_count(len(preprocessed.used_columns), "column")),
        findings=format_reduction_findings(reduction),
        warnings=[],
        decisions=[reduction.decision, *preprocessed.decisions],
        notes=[format_cli_flags(note) for note in preprocessed.source.notes],
        columns=_summarize_columns(preprocessed),
        n_components=reduction.n_components,
        explained_variance_ratio=reduction.variance_ratios,
        leading_columns=reduction.list_leading_features(),
        supplementary=reduction.supplementary,
        held_out_accuracy=None if supervised is None else supervised.cross_validation.accuracy,
    )


def summarize_scoring(model: Model, result: ScoringResult) -> ScoringSummary:
    """Summarize `result`: its cluster sizes and shares beside those of `model`, and any drift."""
    n_rows, n_assigned = result.n_rows, sum(result.sizes)
    return ScoringSummary(
        source=result.source.name,
        n_rows=n_rows,
        headline=f"Placed {n_assigned:,} of {format_count(n_rows, 'row')} in the model's groups",
        findings=[] if result.warnings else ["No missing column, new category or drift was found."],
        warnings=list(result.warnings),
        decisions=list_weight_decisions(result.weight, model.weight),
        notes=[format_cli_flags(note) for note in result.notes],
        columns={},
        k=len(model.names),
        sizes=result.sizes,
        n_unplaced=n_rows - n_assigned,
        names=list(model.names),
        shares=result.shares,
        weight=result.weight,
        fitted_shares=list(model.shares),
        fitted_weight=model.weight,
        missing_columns=list(result.missing_columns),
        unseen=result.unseen,
        drift=result.drift,
    )
