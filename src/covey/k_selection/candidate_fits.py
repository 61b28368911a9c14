"""The first stage of `choose_k`: the fits at every k, in canonical order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from covey.evaluation.adapters.candidates import CandidateFit, CandidateFits, ClusteringProblem
from covey.evaluation.adapters.registry import get_adapter
from covey.evaluation.labels import compute_cluster_sizes, renumber_clusters_by_size
from covey.hierarchy.tree.tree import Tree
from covey.runtime.error_context import map_row_numbers


def fit_candidates(
    original: ClusteringProblem,
    canonical: ClusteringProblem,
    ks: Sequence[int],
    tree: Tree | ArrayLike | None,
    rng: np.random.Generator,
) -> CandidateFits:
    """Return an immutable mapping from each feasible k of `ks` to a fit of `canonical`.

    `tree`, if given, has the row order of `original`.
    """
    estimator = original.estimator
    adapter = get_adapter(estimator)
    if tree is not None and not adapter.traits.accepts_tree:
        raise ValueError(f"tree has no use with estimator={estimator!r}, which builds none.")
    if not adapter.traits.can_restore_order:
        return _reorder_candidates(adapter.fit_candidates(original, ks, None, rng), canonical)
    validated_tree = None if tree is None else Tree(tree)
    with map_row_numbers(canonical.order.rows):
        return adapter.fit_candidates(canonical, ks, validated_tree, rng)


def _reorder_candidates(candidates: CandidateFits, canonical: ClusteringProblem) -> CandidateFits:
    """Return `candidates`, fitted in the caller's order, with their codes in canonical order."""
    weights = canonical.space.weights

    def reorder_fit(k: int, fit: CandidateFit) -> CandidateFit:
        codes = renumber_clusters_by_size(fit.codes[canonical.order.rows], weights)
        return replace(fit, codes=codes, sizes=compute_cluster_sizes(codes, weights, k))

    return replace(
        candidates,
        problem=canonical._replace(estimator=candidates.problem.estimator),
        fits=frozendict({k: reorder_fit(k, fit) for k, fit in candidates.items()}),
        weights=weights,
    )
