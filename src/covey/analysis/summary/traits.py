"""Phrases that describe each cluster, derived from its profile."""

from collections import defaultdict
from typing import Any

import polars as pl

from covey._text import format_count, format_number, format_percent
from covey.analysis.preprocess import PreprocessedTable
from covey.profiling.cluster_names import MAX_MISSING_FRACTION, MIN_NOTABLE_EFFECT
from covey.profiling.profile import Profile
from covey.table.questions import OPTION_LEVELS, move_option_first

_MAX_TRAITS = 4
_MIN_STATED_MISSING_FRACTION = 0.01
_MIN_QUANTIFIED_MISSING_FRACTION = 0.05
_MIN_EXCESS_MISSING_FRACTION = 0.2
_MIN_DOMINANT_VARIANCE_FRACTION = 0.9  # of a column's variance, explained by the clusters
_MAX_DOMINANT_LEVELS = 10


def describe_cluster_traits(profile: Profile) -> dict[int, list[str]]:
    """Return, by cluster, phrases for the columns that differ most from the full table."""
    fractions = dict(profile.clusters.select("cluster", "share").iter_rows())
    records = profile.columns.filter(pl.col("missing") > 0).unique(["cluster", "column"])
    overall_missing: dict[str, float] = defaultdict(float)
    for cluster, column, missing in (
        records.sort("cluster").select("cluster", "column", "missing").rows()
    ):
        overall_missing[column] += fractions[cluster] * missing

    traits = defaultdict(list)
    trait_records = profile.distinguishing(_MAX_TRAITS).to_dicts()
    for record in sorted(trait_records, key=lambda record: not record["used"]):
        if abs(record["robust_effect"] or record["effect"]) >= MIN_NOTABLE_EFFECT:
            phrase = _format_trait(record, fractions[record["cluster"]])
            traits[record["cluster"]].append(
                phrase + _format_missing_caveat(record, overall_missing)
            )
    for cluster, phrase in _describe_missing_columns(profile, overall_missing).items():
        traits[cluster] = [*traits[cluster][: _MAX_TRAITS - 1], phrase]
    return dict(traits)


def _format_missing_caveat(record: dict[str, Any], overall_missing: dict[str, float]) -> str:
    """State the base of a statistic, if it excludes a notable fraction of missing values."""
    missing, overall = record["missing"], overall_missing[record["column"]]
    if max(missing, overall) < _MIN_STATED_MISSING_FRACTION:
        return ""
    if missing < _MIN_QUANTIFIED_MISSING_FRACTION:
        return " (without blanks)"
    return f" (base: the {format_percent(1 - missing)} of this group with a value)"


def _describe_missing_columns(
    profile: Profile, overall_missing: dict[str, float]
) -> dict[int, str]:
    """Return a phrase for each cluster in which used columns are mostly, and unusually, missing."""
    records = profile.columns.filter("used", pl.col("missing") > MAX_MISSING_FRACTION)
    missing_by_cluster: dict[int, dict[str, float]] = defaultdict(dict)
    for cluster, column, missing in records.select("cluster", "column", "missing").rows():
        if missing - overall_missing[column] >= _MIN_EXCESS_MISSING_FRACTION:
            missing_by_cluster[cluster][column] = missing
    phrases = {}
    for cluster, fractions in missing_by_cluster.items():
        column = max(fractions, key=lambda name: fractions[name] - overall_missing[name])
        phrases[cluster] = (
            f"{column} is blank for {format_percent(fractions[column])}, against "
            f"{format_percent(overall_missing[column])} overall"
        )
        if other_count := len(fractions) - 1:
            others = format_count(other_count, "other column is", "other columns are")
            phrases[cluster] += f", and {others} mostly blank too"
    return phrases


def _format_trait(record: dict[str, Any], row_fraction: float) -> str:
    """Compare one profile `record` with the full table. `row_fraction` is the cluster's size."""
    name = move_option_first(record["column"]) + ("" if record["used"] else " (not clustered)")
    cluster_value, overall = record["value"], record["overall"]
    if record["kind"] == "multi_select":
        if record["level"] == OPTION_LEVELS[0]:
            cluster_value, overall = 1 - cluster_value, 1 - overall
        return (
            f"{name} is selected by {format_percent(cluster_value)}, "
            f"against {format_percent(overall)} overall"
        )
    if record["level"] is not None:
        return (
            f"{name} is {record['level']} for {format_percent(cluster_value)}, "
            f"against {format_percent(overall)} overall"
        )
    if record["date"] is not None:
        is_later = (record["robust_effect"] or record["effect"]) > 0
        return f"{name} is {'later' if is_later else 'earlier'}, around {record['date']}"
    verb = "averages rank" if record["kind"] == "ordinal" else "averages"
    if record["robust_effect"] is not None and record["median"] != record["overall_median"]:
        verb, cluster_value, overall = "has a median of", record["median"], record["overall_median"]
    formatted = format_number(cluster_value), format_number(overall)
    if formatted[0] == formatted[1]:  # Such as a density of 0.9968 against 0.9974.
        formatted = f"{cluster_value:.6g}", f"{overall:.6g}"
    phrase = f"{name} {verb} {formatted[0]}, against {formatted[1]} overall"
    if (total_fraction := record["share_of_total"]) is not None and total_fraction > row_fraction:
        phrase += f" ({format_percent(total_fraction)} of the total)"
    return phrase


def rank_discriminative_columns(profile: Profile) -> list[str]:
    """Return the used columns, with those that differ most between the clusters first."""
    effects = profile.columns.filter("used").group_by("column", maintain_order=True)
    ranked = effects.agg(pl.col("effect").abs().mean().fill_null(0))
    return ranked.sort("effect", descending=True, maintain_order=True)["column"].to_list()


def format_typical_value(profile: Profile, cluster: int, column: str, value: str) -> str:
    """Format the baseline for `value`: its level's frequency or the median in `cluster`."""
    records = profile.columns.filter(cluster=cluster, column=column).to_dicts()
    for record in records:
        if record["level"] == value and record["value"] is not None:
            base = "its group" if not record["missing"] else "those in its group with a value"
            return f"({format_percent(record['value'])} of {base})"
    if len(records) != 1 or records[0]["median"] is None:
        return ""
    return f"(group median {records[0]['date'] or format_number(records[0]['median'])})"


def find_dominant_columns(preprocessed: PreprocessedTable, profile: Profile) -> list[str]:
    """Return the used low-cardinality columns that the clusters almost entirely explain."""
    fractions = profile.clusters.select("cluster", "share")
    deviation, overall, fraction = (
        pl.col("value") - pl.col("overall"),
        pl.col("overall"),
        pl.col("share"),
    )
    within = pl.coalesce(pl.col("sd") ** 2, pl.col("value") * (1 - pl.col("value")))
    records = profile.columns.filter("used", overall.is_not_null()).join(fractions, on="cluster")
    variances = records.group_by("column").agg(
        between=(fraction * deviation**2).sum(), total=(fraction * (deviation**2 + within)).sum()
    )
    explained = {
        name
        for name, between, total in variances.rows()
        if between > _MIN_DOMINANT_VARIANCE_FRACTION * total
    }
    return [
        role.name
        for role in preprocessed.roles
        if role.name in explained
        and (role.may_be_codes or 0 < len(role.levels) <= _MAX_DOMINANT_LEVELS)
    ]


def get_fallback_cluster_name(n_rows: int) -> str:
    """Name a cluster that has no profiled row, as can happen in the sample of a streamed table."""
    return "too rare to describe" if n_rows else "empty"
