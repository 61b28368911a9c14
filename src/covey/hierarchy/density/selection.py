"""The selection of flat clusters from a condensed tree. Density is the reciprocal of height."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from covey.hierarchy.density.condensed_tree import ROOT, CondensedTree
from covey.hierarchy.density.core_distances import WEIGHT_TOLERANCE
from covey.numerics.labels import NOISE
from covey.runtime.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class SelectionSettings:
    method: str  # "eom" or "leaf"
    epsilon: float
    max_cluster_size: float
    allow_single_cluster: bool


class FlatClusters(NamedTuple):
    """Each field has one element per row."""

    cluster_ids: IntArray  # arbitrary non-negative numbers, or NOISE
    probabilities: FloatArray
    radii: FloatArray  # a new row joins this row's cluster only at a smaller distance from it


def select_clusters(
    tree: CondensedTree, weights: FloatArray, settings: SelectionSettings
) -> FlatClusters:
    """Return the clusters that `settings` select."""
    if settings.method == "eom":
        is_selected = _select_by_excess_of_mass(tree, weights, settings.max_cluster_size)
    else:
        is_selected = np.bincount(tree.parents[1:], minlength=len(tree.parents)) == 0
    is_selected[ROOT] &= settings.allow_single_cluster
    if settings.epsilon:
        is_selected = _merge_below_epsilon(
            tree, _find_selected_ancestors(tree, is_selected), settings
        )
    cluster_ids = _find_selected_ancestors(tree, is_selected)[tree.row_clusters]

    death_heights = np.full(len(tree.parents), np.inf)
    np.minimum.at(death_heights, tree.row_clusters[weights > 0], tree.exit_heights[weights > 0])
    np.minimum.at(death_heights, tree.parents[1:], tree.birth_heights[1:])
    # The root has no birth height, so scikit-learn takes the rows that remain until it ends.
    radii = tree.birth_heights.copy()
    radii[ROOT] = np.nextafter(settings.epsilon or death_heights[ROOT], np.inf)
    is_member = (cluster_ids != NOISE) & (tree.exit_heights < radii[cluster_ids])
    probabilities = compute_density_ratios(death_heights[cluster_ids], tree.exit_heights)
    return FlatClusters(
        np.where(is_member, cluster_ids, NOISE), probabilities * is_member, radii[cluster_ids]
    )


def compute_density_ratios(min_heights: FloatArray, heights: FloatArray) -> FloatArray:
    """Return min(1, `min_heights` / `heights`), which is 1 where both are 0."""
    return np.divide(min_heights, heights, out=np.ones(len(heights)), where=heights > min_heights)


def _compute_stabilities(tree: CondensedTree, weights: FloatArray) -> FloatArray:
    """Return each cluster's excess of mass, which is infinite if a row stays until height 0."""
    has_weight = weights > 0
    clusters = np.concatenate([tree.row_clusters[has_weight], tree.parents[1:]])
    heights = np.concatenate([tree.exit_heights[has_weight], tree.birth_heights[1:]])
    sizes = np.concatenate([weights[has_weight], tree.sizes[1:]])
    with np.errstate(divide="ignore", over="ignore"):
        excess_masses = sizes * (1 / heights - 1 / tree.birth_heights[clusters])
    return np.bincount(clusters, excess_masses, len(tree.parents))


def _select_by_excess_of_mass(
    tree: CondensedTree, weights: FloatArray, max_cluster_size: float
) -> BoolArray:
    """Return a mask of the clusters at least as stable as any selection of their descendants."""
    stabilities, parents = _compute_stabilities(tree, weights).tolist(), tree.parents.tolist()
    is_selected = (tree.sizes <= max_cluster_size * (1 + WEIGHT_TOLERANCE)).tolist()
    descendant_stabilities = [0.0] * len(parents)
    for cluster in reversed(range(len(parents))):
        is_selected[cluster] &= stabilities[cluster] >= descendant_stabilities[cluster]
        best = stabilities if is_selected[cluster] else descendant_stabilities
        descendant_stabilities[parents[cluster]] += best[cluster]
    return np.array(is_selected)


def _find_selected_ancestors(tree: CondensedTree, is_selected: BoolArray) -> IntArray:
    """Return each cluster's highest selected ancestor, itself included, or NOISE."""
    ancestors = np.where(is_selected, np.arange(len(is_selected)), NOISE).tolist()
    for cluster, parent in enumerate(tree.parents.tolist()):
        if ancestors[parent] != NOISE:
            ancestors[cluster] = ancestors[parent]
    return np.array(ancestors)


def _merge_below_epsilon(
    tree: CondensedTree, selected_ancestors: IntArray, settings: SelectionSettings
) -> BoolArray:
    """Replace each selected cluster by its nearest ancestor that is born at `epsilon` or above."""
    is_eligible = tree.birth_heights >= settings.epsilon
    if not settings.allow_single_cluster:
        is_eligible |= tree.parents == ROOT
    replacements = np.arange(len(is_eligible))
    for cluster in np.flatnonzero(~is_eligible):
        replacements[cluster] = replacements[tree.parents[cluster]]
    is_selected = np.zeros(len(is_eligible), bool)
    is_selected[replacements[selected_ancestors[selected_ancestors != NOISE]]] = True
    return is_selected
