"""HDBSCAN from its definition: connected components of the mutual reachability graph."""

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform


def compute_reachability(matrix, min_samples, weights=None, alpha=1):
    """Return the mutual reachability matrix, whose diagonal contains the core distances."""
    weights = np.ones(len(matrix)) if weights is None else weights
    order = matrix.argsort(axis=1)
    ranks = (weights[order].cumsum(axis=1) >= min_samples - 1e-9).argmax(axis=1)
    cores = np.sort(matrix, axis=1)[np.arange(len(matrix)), ranks]
    return np.maximum(matrix / alpha, np.maximum.outer(cores, cores))


def assert_is_minimum_spanning_tree(tree, reachability):
    first, second = tree.edges.T
    np.testing.assert_allclose(tree.core_distances, reachability.diagonal(), 1e-9, 1e-14)
    np.testing.assert_allclose(tree.lengths, reachability[first, second], 1e-9, 1e-14)
    expected_lengths = linkage(squareform(reachability, checks=False), "single")[:, 2]
    np.testing.assert_allclose(tree.lengths, expected_lengths, 1e-9, 1e-14)
    adjacency = np.zeros(reachability.shape, bool)
    adjacency[first, second] = True
    assert connected_components(adjacency, directed=False)[0] == 1


def compute_reference_labels(reachability, min_cluster_size):
    """Return the labels that excess of mass selects, without the root."""

    def select(rows, birth_density, is_root):
        stability, members, descendants = 0.0, rows, []
        for height in np.unique(reachability[np.ix_(rows, rows)])[::-1]:
            if height and 1 / height <= birth_density:
                continue
            graph = reachability[np.ix_(members, members)] < height
            count, components = connected_components(graph, directed=False)
            branches = [members[components == component] for component in range(count)]
            branches = [branch for branch in branches if len(branch) >= min_cluster_size]
            remaining = branches[0] if len(branches) == 1 else members[:0]
            if len(remaining) < len(members):
                density = 1 / height if height else np.inf
                stability += (len(members) - len(remaining)) * (density - birth_density)
            if len(branches) != 1:
                descendants = [select(branch, 1 / height, False) for branch in branches]
                break
            members = remaining
        descendant_stability = sum(score for score, _ in descendants)
        if is_root or descendant_stability > stability:
            return descendant_stability, [rows for _, selected in descendants for rows in selected]
        return stability, [rows]

    labels = np.full(len(reachability), -1)
    for label, rows in enumerate(select(np.arange(len(labels)), 0, True)[1]):
        labels[rows] = label
    return labels
