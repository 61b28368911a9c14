"""The candidate clusterings of a sample, each fitted on first use, and their evidence."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from covey.analysis.selection import messages
from covey.analysis.selection.density import DensityFamily
from covey.analysis.selection.family import CountVerdict, Family
from covey.analysis.selection.gap_tree import build_gap_tree
from covey.analysis.selection.mixtures import (
    MixtureFamily,
    compute_principal_scores,
    fit_mixture,
    whiten_points,
)
from covey.analysis.selection.points import DensityPoints, draw_points
from covey.analysis.selection.sample import EncodedSample, SelectionSample
from covey.analysis.selection.thresholds import THRESHOLDS
from covey.evaluation.cluster_means import compute_cluster_means
from covey.evaluation.labels import compute_cluster_sizes, compute_contingency_table
from covey.k_selection.choose_k import Choice, choose_k
from covey.k_selection.search import INITIAL_MAX_K
from covey.k_selection.thresholds import THRESHOLDS as K_THRESHOLDS
from covey.k_selection.valley.bands import BandTest
from covey.k_selection.valley.embedding import DensitySample
from covey.kmeans.estimator import KMeans
from covey.runtime.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Candidate:
    family: Family | None  # None for the default method
    k: int
    labels: IntArray  # of the sampled rows
    is_natural: bool
    bic: float | None = None  # of a mixture


class DefaultResult(NamedTuple):
    """What k-means or latent classes found, on the sampled rows."""

    verdict: CountVerdict
    recommended: Candidate  # at the recommended k, or else at the most useful
    requested: Candidate | None  # at the requested k
    has_sharp_elbow: bool  # at the recommended k, as compact clusters have and slices do not


def compute_agreement(first: IntArray, second: IntArray, weights: FloatArray | None) -> float:
    """Return the fraction of the weight in matching clusters, under the best one-to-one match."""
    contingency = compute_contingency_table(first, second, weights)[1:, 1:]
    return float(contingency[linear_sum_assignment(-contingency)].sum() / contingency.sum())


@dataclass(frozen=True, eq=False)
class CandidatePool:
    sample: SelectionSample
    default: DefaultResult
    max_k: int | None
    seed: int

    @cached_property
    def _points(self) -> dict[EncodedSample, DensityPoints]:
        return {
            sample: draw_points(sample.values, sample.weights, self.seed)
            for sample in (self.sample.scaled, self.sample.unscaled)
            if sample is not None
        }

    @property
    def _scaled_points(self) -> DensityPoints:
        return self._points[self.sample.scaled]

    def compute_conductance(self, candidate: Candidate) -> float:
        """Return the conductance of `candidate`, under the scaling that favors it."""
        return min(points.compute_conductance(candidate.labels) for points in self._points.values())

    def rests_on_other_columns(self, candidate: Candidate) -> bool:
        """Return whether most columns are not continuous, and those separate `candidate`."""
        random_conductance = 1 - 1 / candidate.k
        return (
            self.sample.continuous_column_fraction < THRESHOLDS.min_continuous_column_fraction
            and self.compute_conductance(candidate)
            > THRESHOLDS.min_unrelated_conductance_ratio * random_conductance
        )

    def compute_agreement(self, first: Candidate, second: Candidate) -> float:
        return compute_agreement(first.labels, second.labels, self.sample.scaled.weights)

    @cached_property
    def density_families(self) -> list[DensityFamily]:
        """One family for each scaling and neighbor count, the scaled ones first."""
        has_clusters = self.default.verdict.k > 1
        min_z = THRESHOLDS.min_gap_z - THRESHOLDS.known_cluster_allowance * has_clusters
        return [
            DensityFamily.from_tree(
                sample, build_gap_tree(points, count), min_z, self.max_k, self.seed
            )
            for sample, points in self._points.items()
            for count in THRESHOLDS.neighbor_counts
            if len(points.coordinates) > max(2 * count, points.coordinates.shape[1])
        ]

    def cut_density_tree(self, family: DensityFamily, k: int) -> Candidate:
        return Candidate(family, k, family.tree.cut(k), 1 < k <= family.verdict.k)

    def refine_with_mixture(self, start: Candidate) -> Candidate | None:
        """Return the mixture that EM reaches from the default method's clusters `start`."""
        sizes = compute_cluster_sizes(start.labels[self._scaled_points.point_rows], None, start.k)
        if (
            self.sample.continuous_fraction < THRESHOLDS.min_continuous_fraction
            or sizes.min() < THRESHOLDS.min_rows_per_component
        ):
            return None
        verdict = self.default.verdict._replace(reason=messages.MIXTURE_COUNT_REASON)
        point_labels = start.labels[self._scaled_points.point_rows]
        return self._fit_mixture(point_labels, ("tied", "full"), verdict, is_whitened=False)

    def compute_shape_gain(self, start: Candidate, mixture: Candidate) -> float:
        """Return half the BIC per row that `mixture` gains over round clusters from `start`.

        Scaling stretches round clusters, so these have equal variances within the clusters instead.
        """
        values, weights = self.sample.scaled.values, self.sample.scaled.weights
        residuals = values - compute_cluster_means(values, start.labels, weights)[start.labels]
        min_scales = THRESHOLDS.min_cluster_std * np.nanstd(values, axis=0)
        scales = np.maximum(np.nanstd(residuals, axis=0), min_scales)
        points = replace(self._scaled_points, values=values / scales)
        spherical = fit_mixture(points, weights, start.labels[points.point_rows], "spherical")
        weights = np.ones(len(values)) if weights is None else weights
        log_jacobian = weights @ ~np.isnan(values) @ np.log(scales)
        assert mixture.bic is not None
        return float(((spherical.bic_ - mixture.bic) / 2 + log_jacobian) / weights.sum())

    def has_continuous_borders(self, candidate: Candidate) -> bool:
        """Return whether many clusters of `candidate` have a border as dense as their interior."""
        points = self._scaled_points
        band_test = BandTest(DensitySample(points.coordinates, None, points.point_rows, None))
        codes = candidate.labels[points.point_rows]
        min_fraction = THRESHOLDS.min_sliced_fraction
        return band_test.score_band_cut(codes, min_fraction, allows_any_shape=True) is not None

    def cuts_unscaled_band(self, candidate: Candidate) -> bool:
        """Return whether `candidate` slices bands whose density only the scaling made uneven."""
        if self.sample.unscaled is None:
            return False
        points = self._points[self.sample.unscaled]
        band_test = BandTest(DensitySample(points.coordinates, None, points.point_rows, None))
        codes = candidate.labels[points.point_rows]
        return band_test.score_band_cut(codes, K_THRESHOLDS.min_band_fraction) is not None

    @cached_property
    def whitened_choice(self) -> Choice | None:
        """The k-means search on whitened columns, if one factor dominates and hides a valley."""
        points = self._scaled_points
        variances = compute_principal_scores(points.coordinates).var(axis=0)
        if (
            not variances.sum()
            > variances[0]
            >= THRESHOLDS.min_size_factor_fraction * variances.sum()
        ):
            return None
        ks = range(1, min(self.max_k or INITIAL_MAX_K, INITIAL_MAX_K) + 1)
        choice = choose_k(whiten_points(points), ks, random_state=self.seed)
        valley_z = choice.scores["valley"][choice.ks.index(choice.k)] or 0
        return choice if choice.natural and valley_z >= THRESHOLDS.min_whitened_valley_z else None

    def fit_whitened_mixture(self, k: int | None) -> Candidate | None:
        """Return the mixture from the clusters of `whitened_choice`, by default at its own k."""
        if (choice := self.whitened_choice) is None:
            return None
        if (k := k or choice.k) not in choice.ks:
            return None
        verdict = CountVerdict(choice.k, messages.WHITENED_COUNT_REASON, choice.alternative_ks)
        return self._fit_mixture(choice.labels_at(k), ("tied",), verdict, is_whitened=True)

    def _fit_mixture(
        self,
        point_labels: IntArray,
        covariance_types: tuple[str, ...],
        verdict: CountVerdict,
        *,
        is_whitened: bool,
    ) -> Candidate | None:
        """Return the mixture of lowest BIC, or None if EM leaves a cluster empty."""
        sample, points = self.sample.scaled, self._scaled_points
        mixture = min(
            (fit_mixture(points, sample.weights, point_labels, name) for name in covariance_types),
            key=lambda mixture: mixture.bic_,
        )
        k = mixture.n_components
        if not compute_cluster_sizes(mixture.labels_, None, k).all():
            return None
        family = MixtureFamily(sample, verdict, self.seed, points, mixture, is_whitened)
        return Candidate(family, k, mixture.labels_, 1 < k == verdict.k, mixture.bic_)

    def matches_unscaled_kmeans(self, candidate: Candidate) -> bool:
        """Return whether k-means on the unscaled columns gives the clusters of `candidate`."""
        if (sample := self.sample.unscaled) is None:
            return False
        points = self._points[sample]
        labels = KMeans(candidate.k, random_state=self.seed).fit(points.coordinates).labels_
        agreement = compute_agreement(labels, candidate.labels[points.point_rows], None)
        return agreement >= THRESHOLDS.min_equivalent_agreement
