"""PCA reduction of a high-dimensional sample, on which the search for centers is much cheaper.

k centers span at most k dimensions, and the optimal ones lie close to the leading principal axes
(Cohen et al., 2015). The reduction misses two things, which are checked in the full dimension:
clusters along many directions of equal variance, as with one-hot columns, and rare outliers.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from covey.dataset.array import Block
from covey.kmeans.data import KMeansData
from covey.kmeans.datasets import create_in_memory_dataset
from covey.kmeans.init import InitialCenters, compute_min_squared_distances
from covey.kmeans.predict import predict_labels
from covey.kmeans.refinement.breathing import KMeansSolution, SearchSolver
from covey.kmeans.refinement.subspace_iteration import CenteredDataset, compute_principal_scores
from covey.kmeans.update import (
    ClusterSums,
    compute_or_defer_sums,
    materialize_sums,
    merge_cluster_sums,
    update_centers,
)
from covey.runtime.arrays import FloatArray, IntArray, as_read_only

_RELATIVE_ROUNDING_ERROR = 2.0**-20  # of a sum of float32 products
_MIN_SIGNAL_TO_NOISE = 1000  # required ratio of an SSE to the rounding noise along one axis
# The reduction is rejected if refinement in the full dimension lowers the SSE by more than both of
# these fractions: of the SSE, and of the SSE that the reduced clusters explain.
_MAX_MISSED_SSE_FRACTION, _MAX_MISSED_EXPLAINED_FRACTION = 0.005, 0.15
_MAX_SQUARED_DISTANCE = 1e24  # so that products fit in float32


@dataclass(frozen=True)
class ReducedSample:
    """A sample projected onto its leading principal axes, with the original in `full_data`."""

    data: KMeansData
    full_data: KMeansData
    total_sse: float  # of a single center, on `full_data`
    residual_sse: float  # SSE of any centers on `full_data`, minus that on `data`
    min_reliable_sse: float  # below this, rounding may have affected the search

    def refine_in_full_dimension(
        self, solver: SearchSolver, reduced_solution: InitialCenters
    ) -> KMeansSolution | None:
        """Run `solver` on `full_data` from `reduced_solution`. Return None if unreliable."""
        if not self.min_reliable_sse < reduced_solution.sse < np.inf:
            return None
        expected_sse = reduced_solution.sse + self.residual_sse
        full_centers = self.compute_full_centers(reduced_solution.centers)
        best = solver.run_until_converged(full_centers, expected_sse)
        missed_decrease = (
            expected_sse - best.sse - self._estimate_chance_decrease(best, expected_sse)
        )
        max_missed_decrease = max(
            _MAX_MISSED_SSE_FRACTION * best.sse,
            _MAX_MISSED_EXPLAINED_FRACTION * (self.total_sse - expected_sse),
        )
        return best if missed_decrease <= max_missed_decrease else None

    def _estimate_chance_decrease(self, best: KMeansSolution, expected_sse: float) -> float:
        """Return the SSE decrease that arbitrary cluster means achieve on the discarded axes."""
        clusters_per_row, total_weight = (
            len(best.centers) / self.full_data.dataset.n_rows,
            best.sizes.sum(),
        )
        if not self.full_data.is_spherical:
            return self.residual_sse * clusters_per_row
        length = total_weight - expected_sse / 2  # of the cluster sums; noise adds orthogonally
        return float(2 * (np.hypot(length, total_weight * clusters_per_row**0.5) - length))

    def compute_full_centers(self, centers: FloatArray) -> FloatArray:
        """Return the full-dimensional means of the clusters of the reduced `centers`."""
        full_data, n_clusters = self.full_data, len(centers)
        labels = predict_labels(self.data.dataset, centers)
        sum_block = partial(
            _sum_block_by_labels, labels=labels, n_clusters=n_clusters, origin=full_data.origin
        )
        cluster_sums = materialize_sums(full_data.dataset.reduce(sum_block, merge_cluster_sums))
        means = np.zeros((n_clusters, full_data.dataset.n_columns))
        update_centers(
            cluster_sums,
            full_data.origin,
            full_data.is_spherical,
            means,
            means,
            np.empty(n_clusters),
        )
        return means


def _sum_block_by_labels(
    block: Block, labels: IntArray, n_clusters: int, origin: FloatArray
) -> ClusterSums:
    """Return the cluster sums of `block`, given the `labels` of the whole dataset."""
    return compute_or_defer_sums(block, labels[block.row_slice], n_clusters, origin)


def reduce_dimension(
    data: KMeansData, n_clusters: int, n_axes: int, rng: np.random.Generator
) -> ReducedSample | None:
    """Project `data` onto `n_axes` axes. Return None for missing values or if float32 fails.

    float32 fails if the range of the rows is too large or small, or their variance is below the
    rounding noise.
    """
    dataset, (total_weight, observed_weights, mean, total_sse) = data.dataset, data.feature_stats
    if not total_sse or not (
        data.is_spherical or np.allclose(observed_weights, total_weight, 1e-9, 0)
    ):
        return None
    # Cosine data is not centered.
    origin, variance = (
        (np.zeros_like(mean), 1.0) if data.is_spherical else (mean, total_sse / total_weight)
    )
    # The variance ignores zero-weight rows, and a sparse mean is subtracted after the products.
    max_squared_distance = max(
        compute_min_squared_distances(data, mean[None]).max(), abs(mean).max() * dataset.is_sparse
    )
    if not (variance > 1 / _MAX_SQUARED_DISTANCE and max_squared_distance < _MAX_SQUARED_DISTANCE):
        return None
    centered = CenteredDataset.from_dataset(dataset, origin, variance)
    noise_variance = _RELATIVE_ROUNDING_ERROR * (
        variance + float(np.square(centered.residual_mean, dtype=np.float64).sum())
    )
    if _MIN_SIGNAL_TO_NOISE * noise_variance > variance:
        return None

    weights = data.weights if len(data.weights) else None
    row_weights = np.ones(dataset.n_rows) if weights is None else weights
    scores = compute_principal_scores(
        centered, row_weights / total_weight, n_axes, noise_variance, rng
    )
    squared_norms = np.einsum("ij,ij->i", scores, scores).astype(np.float64)
    residual_sse = total_sse - row_weights @ squared_norms
    if data.is_spherical:
        # Normalize the rows and move their norms into the weights, which preserves dot products.
        lengths = np.sqrt(squared_norms)
        scores /= np.where(lengths > 0, lengths, 1)[:, None]
        weights, residual_sse = row_weights * lengths, 2 * row_weights @ ((lengths > 0) - lengths)
        total_sse = 2 * (row_weights @ (lengths > 0) - np.linalg.norm(mean * observed_weights))
    reduced = create_in_memory_dataset(Block(as_read_only(scores), weights), n_clusters)
    return ReducedSample(
        KMeansData(reduced, reduced, data.is_spherical, origin=np.zeros(n_axes)),
        data,
        float(total_sse),
        max(float(residual_sse), 0),
        _MIN_SIGNAL_TO_NOISE * noise_variance * total_weight,
    )
