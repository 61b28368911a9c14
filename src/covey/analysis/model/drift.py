"""Detection of distribution drift between the fitted rows and new rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import chi2_contingency

from covey.runtime.arrays import Array, IntArray

_MAX_SAMPLE_ROWS = 20_000
# Both are needed: a small batch differs by chance, and in a large one any effect is significant.
_MIN_TOTAL_VARIATION, _MAX_P_VALUE = 0.1, 1e-4
_DECILES = np.arange(1, 10) / 10


@dataclass(frozen=True)
class DriftHistogram:
    """Counts per bin of `edges`, or per code without edges. The last counts missing values."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]

    @classmethod
    def from_values(cls, values: Array, n_levels: int = 0) -> Self:
        """Count numeric `values` by decile or, if `n_levels` is nonzero, level codes by level."""
        values = values[sample_drift_rows(len(values))]
        edges: list[float] = []
        if not n_levels:
            observed = values[~np.isnan(values)].astype(np.float64)
            edges = np.unique(np.quantile(observed, _DECILES)).tolist() if len(observed) else [0.0]
        counts = _count_by_bin(values, tuple(edges), (n_levels or len(edges) + 1) + 1)
        return cls(tuple(edges), tuple(counts.tolist()))

    def compute_drift(self, values: Array, n_unseen: int = 0) -> float | None:
        """Return the total variation distance of `values` from the fit, or None if negligible.

        `n_unseen` of the missing values were unseen levels, which are reported separately. They are
        redistributed over the bins with a deficit, so that a renamed level is not also drift.
        """
        counts = np.array(
            [self.counts, _count_by_bin(values, self.edges, len(self.counts))], np.float64
        )
        if n_unseen:
            counts[1, -1] -= n_unseen
            deficits = np.maximum(counts[0] * (len(values) / counts[0].sum()) - counts[1], 0)
            counts[1] += deficits * (n_unseen / deficits.sum())
        frequencies = counts / counts.sum(axis=1, keepdims=True)
        total_variation = float(np.abs(frequencies[0] - frequencies[1]).sum() / 2)
        if not total_variation >= _MIN_TOTAL_VARIATION:
            return None
        # A G-test, since one row in a rare bin is enough to make Pearson's statistic significant.
        g_test = chi2_contingency(
            counts[:, counts.any(axis=0)], correction=False, lambda_="log-likelihood"
        )
        return round(total_variation, 3) if g_test.pvalue < _MAX_P_VALUE else None


def sample_drift_rows(n_rows: int) -> IntArray:
    """Return the indices of the rows that are counted in the histograms."""
    if n_rows <= _MAX_SAMPLE_ROWS:
        return np.arange(n_rows)
    return np.random.default_rng(0).integers(n_rows, size=_MAX_SAMPLE_ROWS)


def _count_by_bin(values: Array, edges: tuple[float, ...], n_bins: int) -> IntArray:
    """Count `values` per bin of `edges`, or per code without edges. NaN is in the last bin."""
    bins = np.searchsorted(edges, values) if edges else values
    return np.bincount(np.where(np.isnan(values), n_bins - 1, bins).astype(np.intp), None, n_bins)
