"""The number of HDBSCAN's clusters, by the test for density gaps that method selection uses.

`choose_k` looks for a valley on the line between two centers, which rings and bands do not have.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from covey.analysis.selection.gap_tree import build_gap_tree
from covey.analysis.selection.points import draw_points
from covey.analysis.selection.thresholds import THRESHOLDS
from covey.dataset.array import ArrayDataset
from covey.evaluation.cluster_means import compute_cluster_means
from covey.evaluation.labels import compute_cluster_sizes, compute_min_jaccard
from covey.hierarchy.density.estimator import HDBSCAN
from covey.k_selection.choice import Choice
from covey.kmeans.predict import predict_labels
from covey.runtime.arrays import FloatArray, IntArray

_MIN_CONVEX_AGREEMENT = 0.9  # of the rows, with their nearest cluster mean
_MIN_NATURAL_JACCARD = 0.75  # of each dense region with a cluster of the cut


class DenseRegions(NamedTuple):
    region_count: int  # of those with `min_cluster_size`
    labels: IntArray  # of the fitted rows; -1 in smaller regions
    z: FloatArray  # of each gap, descending


def get_density_model(choice: Choice) -> HDBSCAN:
    """Return the estimator that the cuts of `choice` share. It has HDBSCAN's own labels."""
    model: HDBSCAN = choice._candidates.candidates[1].state.model
    return model


def find_dense_regions(choice: Choice, min_size: float, seed: int) -> DenseRegions:
    """Return the regions between significant gaps, at the neighbor count that yields the most."""
    candidates = choice._candidates.candidates
    coordinates = candidates.space.compute_coordinates(candidates.row_indices)
    points = draw_points(coordinates, candidates.weights, seed)
    regions = [DenseRegions(1, np.zeros(len(coordinates), np.intp), np.empty(0))]
    for neighbor_count in THRESHOLDS.neighbor_counts:
        if len(points.coordinates) > max(2 * neighbor_count, points.coordinates.shape[1]):
            tree = build_gap_tree(points, neighbor_count)
            labels = tree.cut(tree.count_clusters(THRESHOLDS.min_gap_z))
            is_large = compute_cluster_sizes(labels, candidates.weights) >= min_size
            region_ids = np.append(np.where(is_large, is_large.cumsum() - 1, -1), -1)
            regions.append(DenseRegions(int(is_large.sum()), region_ids[labels], tree.z))
    return max(regions, key=lambda region: region.region_count)


def has_convex_clusters(choice: Choice) -> bool:
    """Return whether means describe the clusters at `choice.k`, as the valley test assumes."""
    candidates = choice._candidates.candidates
    coordinates = candidates.space.compute_coordinates(candidates.row_indices)
    codes = candidates[choice.k].codes
    means = compute_cluster_means(coordinates, codes, candidates.weights)
    agrees = predict_labels(ArrayDataset(coordinates), means) == codes
    return bool(np.average(agrees, weights=candidates.weights) >= _MIN_CONVEX_AGREEMENT)


def apply_dense_regions(choice: Choice, regions: DenseRegions) -> Choice:
    """Return `choice` with one cluster for each of `regions`, as far as its range of k allows."""
    ks = choice.ks
    k = max(k for k in ks if k <= regions.region_count)
    finest_codes = get_density_model(choice)._cut_tree(regions.region_count)
    has_region = regions.labels >= 0
    is_natural = (
        compute_min_jaccard(finest_codes[has_region], regions.labels[has_region])
        >= _MIN_NATURAL_JACCARD
    )
    z_by_k = dict(enumerate(regions.z.tolist(), 2))
    return replace(
        choice,
        k=k,
        natural=True,
        reason=f"The rows form {regions.region_count} dense regions, with clear gaps between them.",
        notes=(),
        useful_k=None,
        scores=choice.scores.with_columns(
            pl.Series("valley", [z_by_k.get(n) for n in ks], pl.Float64),
            pl.Series("natural", [is_natural and 1 < n <= k for n in ks]),
        ),
        alternative_ks=(),
        too_few_rows=False,
        is_continuum=False,
    )
