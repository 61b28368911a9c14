"""A k-medoids fit: the choice of rows and search, and the numbering of the clusters."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from covey.distance.base import DistanceProvider
from covey.kmedoids.assignment import assign_rows, sum_by_cluster
from covey.kmedoids.problem import MedoidProblem, create_problem, draw_sample, find_distinct_rows
from covey.kmedoids.search import Subsample, search_in_memory, search_on_demand, select_best_medoids
from covey.numerics.cluster_order import sort_clusters_by_size
from covey.runtime.arrays import FloatArray, IntArray

MAX_IN_MEMORY_ROWS = 1500  # 18 MB of distances
_MIN_ROWS_PER_MEDOID = 2
_MIN_START_COUNT, _MAX_START_COUNT = 2, 10
_START_PAIR_BUDGET = 1_000_000


class TooFewDistinctRowsError(ValueError):
    """`args` contains `n_clusters`, and the smaller number of rows that the metric tells apart."""

    def __str__(self) -> str:
        n_clusters, distinct_count = self.args
        return (
            f"n_clusters={n_clusters}, but X has only {distinct_count} distinct "
            f"{'row' if distinct_count == 1 else 'rows'}, at a distance above 0 and with a "
            "positive weight. Decrease n_clusters."
        )


class KMedoidsSettings(NamedTuple):
    start_count: int | None  # None to choose it from the number of rows
    max_samples: int | None
    max_in_memory_rows: int = MAX_IN_MEMORY_ROWS


@dataclass(frozen=True, eq=False)
class KMedoidsFit:
    medoid_indices: IntArray  # (k,) rows of the table
    labels: IntArray
    sizes: FloatArray  # (k,) total weight per cluster
    cluster_inertia: FloatArray  # (k,) weighted sum of distances
    sample_size: int | None  # None if all rows were searched


@dataclass(frozen=True, eq=False)
class MedoidSearch:
    """The rows that a search uses. Searches at several k share them, and their distances."""

    problem: MedoidProblem
    subsample: Subsample | None  # None if the distances of `problem` fit in memory
    start_count: int
    sample_size: int | None

    @classmethod
    def from_distances(
        cls,
        distances: DistanceProvider,
        weights: FloatArray | None,
        max_k: int,
        settings: KMedoidsSettings,
        rng: np.random.Generator,
    ) -> Self:
        """Deduplicate and sample the rows, for searches of up to `max_k` medoids."""
        row_indices, weights = find_distinct_rows(distances, weights)
        sample_size = None
        if settings.max_samples is not None and len(row_indices) > settings.max_samples:
            sample_size = settings.max_samples
            indices, weights = draw_sample(distances, row_indices, weights, sample_size, rng)
            row_indices = row_indices[indices]
        problem, subsample = create_problem(distances, row_indices, weights), None
        in_memory_count = max(settings.max_in_memory_rows, _MIN_ROWS_PER_MEDOID * max_k)
        if problem.n_rows > in_memory_count:
            indices, weights = draw_sample(
                problem.distances, np.arange(problem.n_rows), problem.weights, in_memory_count, rng
            )
            subsample = Subsample(indices, problem.take(indices, weights))
        pair_budget = max(_START_PAIR_BUDGET, problem.n_rows**2 // 16)
        start_count = pair_budget // min(problem.n_rows, in_memory_count) ** 2
        start_count = min(max(start_count, _MIN_START_COUNT), _MAX_START_COUNT)
        return cls(problem, subsample, settings.start_count or start_count, sample_size)

    def find_medoids(self, k: int, rng: np.random.Generator) -> IntArray:
        """Return the table's indices of `k` medoids, or raise `TooFewDistinctRowsError`."""
        problem, subsample = self.problem, self.subsample
        if k > problem.n_rows:
            raise TooFewDistinctRowsError(k, problem.n_rows)
        if subsample is None:
            runs = search_in_memory(problem, k, self.start_count, rng)
            medoids = select_best_medoids(problem, runs)
        else:
            runs = search_in_memory(subsample.problem, k, self.start_count, rng)
            medoids = select_best_medoids(problem, [subsample.indices[run] for run in runs])
            medoids = search_on_demand(problem, subsample, medoids, k, rng)
        if len(medoids) == k:
            return problem.row_indices[np.sort(medoids)]
        if problem.is_candidate.all():
            raise TooFewDistinctRowsError(k, len(medoids))
        unrestricted = replace(problem, is_candidate=np.ones(problem.n_rows, bool))
        return replace(self, problem=unrestricted).find_medoids(k, rng)


def evaluate_medoids(
    distances: DistanceProvider,
    weights: FloatArray | None,
    medoid_indices: IntArray,
    sample_size: int | None,
) -> KMedoidsFit:
    """Assign all rows to `medoid_indices`, and sum each cluster's weights and distances."""
    assignment = assign_rows(distances, medoid_indices)
    sizes, inertia = sum_by_cluster(assignment, weights, len(medoid_indices))
    return KMedoidsFit(medoid_indices, assignment.labels, sizes, inertia, sample_size)


def build_fit(
    distances: DistanceProvider,
    weights: FloatArray | None,
    medoid_indices: IntArray,
    sample_size: int | None,
) -> KMedoidsFit:
    """Return the fit of `medoid_indices`, with the clusters numbered by descending size."""
    fit = sort_clusters_by_size(
        evaluate_medoids(distances, weights, medoid_indices, sample_size),
        lambda fit: fit.sizes,
        lambda fit, order: evaluate_medoids(
            distances, weights, fit.medoid_indices[order], sample_size
        ),
    )
    if not fit.sizes.all():
        raise TooFewDistinctRowsError(len(medoid_indices), int(np.count_nonzero(fit.sizes)))
    return fit


def fit_kmedoids(
    distances: DistanceProvider,
    weights: FloatArray | None,
    k: int,
    settings: KMedoidsSettings,
    rng: np.random.Generator,
) -> KMedoidsFit:
    """Fit `k` medoids to the rows of `distances`."""
    search = MedoidSearch.from_distances(distances, weights, k, settings, rng)
    return build_fit(distances, weights, search.find_medoids(k, rng), search.sample_size)
