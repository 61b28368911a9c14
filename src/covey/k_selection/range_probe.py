"""A cheap test for many more clusters than the range of k covers."""

import numpy as np

from covey.evaluation.metric_space import MetricSpace
from covey.k_selection.thresholds import THRESHOLDS
from covey.k_selection.valley.embedding import draw_density_sample
from covey.k_selection.valley.partitions import sample_valley_z_scores
from covey.k_selection.valley.replicates import count_replicate_clusters
from covey.k_selection.valley.statistic import ValleyTest
from covey.kmeans.data import TooFewRowsError
from covey.kmeans.estimator import KMeans
from covey.runtime.arrays import IntArray
from covey.runtime.blas import limit_blas_threads

_PROBE_KS = (32, 128)
_MIN_MEAN_CLUSTER_SIZE = 30  # Smaller clusters show no valleys.
_N_VALLEYS = 16
_MIN_SIGNIFICANT_FRACTION = 1 / 3
_PROBE_MAX_ITER = 10


@limit_blas_threads()
def estimate_large_k(space: MetricSpace, labels: IntArray, rng: np.random.Generator) -> int:
    """Estimate the number of clusters if there are dozens, and otherwise return 0.

    At k <= 10, a hundred clusters look uniform. At a much larger k, a substantial fraction of
    neighboring pairs have a valley between them. `labels` stratifies the sample.
    """
    ks = [k for k in _PROBE_KS if k * _MIN_MEAN_CLUSTER_SIZE <= space.n_rows]
    sample, _ = draw_density_sample(space, np.arange(space.n_rows), labels, space.weights, rng)
    valley_test, estimated_k = ValleyTest(sample), count_replicate_clusters(sample)
    for k in (k for k in ks if k * _MIN_MEAN_CLUSTER_SIZE <= len(sample.points)):
        kmeans = KMeans(k, n_init=1, refine=False, max_iter=_PROBE_MAX_ITER, random_state=rng)
        try:
            probe_labels = kmeans.fit(sample.points).labels_
        except TooFewRowsError:
            break
        significant_fraction = (
            np.count_nonzero(
                sample_valley_z_scores(valley_test, probe_labels, _N_VALLEYS)
                >= THRESHOLDS.min_valley_z
            )
            / _N_VALLEYS
        )
        if significant_fraction >= _MIN_SIGNIFICANT_FRACTION:
            estimated_k = max(estimated_k, int(significant_fraction * k))
    return estimated_k
