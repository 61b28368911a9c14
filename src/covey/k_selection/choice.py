"""The result of `choose_k`."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from covey.k_selection.restore_order import RestoredCandidates
from covey.runtime.arrays import IntArray


@dataclass(frozen=True, eq=False)
class Choice:
    """A recommended number of clusters, and the evidence.

    Attributes
    ----------
    k : int
        1 if there are no clusters, unless 1 was not among those tried.
    natural : bool
        Whether the rows fall into clusters at all.
    reason : str
    notes : tuple of str
        Caveats: sampling, outliers, criteria that disagree, k at the edge of the range.
    useful_k : int or None
        If there are no clusters, the recommended k for a segmentation that is needed anyway.
    scores : polars.DataFrame
        A row for each `k`: `sse`, `silhouette` and its `silhouette_error` (0 unless sampled),
        `calinski_harabasz`, `bic` (lower is better), `valley` (the z of the weakest one between
        neighboring clusters), `natural`, and on request `gap` and `gap_error`.
    picks : dict
        The k that each of "elbow", "silhouette", "calinski_harabasz", "bic" and "gap" would choose.
    outliers : ndarray
        Indices of rows that were excluded so as not to form clusters of their own. k-means labels
        them with the nearest center, and a tree with -1.
    alternative_ks : tuple of int
        Other numbers of clusters that the evidence supports almost as well, and that another seed
        or sample may give. 1 stands for no clusters. Empty unless the choice is a close call.
    too_few_rows : bool
        True if no clusters were found, but there are too few distinct rows to rule them out.
    is_continuum : bool
        True if the clusters were rejected because they only slice a continuous ring, band or trait.
    """

    k: int
    natural: bool
    reason: str
    notes: tuple[str, ...]
    useful_k: int | None
    scores: pl.DataFrame
    picks: dict[str, int]
    outliers: IntArray
    alternative_ks: tuple[int, ...]
    too_few_rows: bool
    is_continuum: bool
    _candidates: RestoredCandidates = field(repr=False)

    @property
    def is_close_call(self) -> bool:
        """Whether another k is supported almost as well."""
        return bool(self.alternative_ks)

    @property
    def ks(self) -> list[int]:
        """The values of k that were tried."""
        return self.scores["k"].to_list()

    @property
    def _is_lower_bound(self) -> bool:
        """Whether `k` is the largest that was requested, and the rows could be split further."""
        return self.k == self._candidates.candidates.ks[-1] and self.scores["sse"][-1] != 0

    @property
    def labels(self) -> IntArray:
        """Each row's cluster at the recommended k."""
        return self.labels_at(self.k)

    @property
    def model(self) -> Any:
        """The fitted estimator that gives `labels`."""
        return self.model_at(self.k)

    def labels_at(self, k: int) -> IntArray:
        """Return each row's cluster at `k`. Raise ValueError if `k` was not tried."""
        return self._candidates.get_labels(self._validate_k(k))

    def model_at(self, k: int) -> Any:
        """Return the estimator fitted with k clusters; None if only its tree was given."""
        return self._candidates.build_model(self._validate_k(k))

    def is_natural(self, k: int) -> bool:
        """Return whether the clusters at `k` are all separated from one another."""
        return bool(self.scores["natural"][self.ks.index(self._validate_k(k))])

    def _validate_k(self, k: int) -> int:
        """Return `k`, or raise ValueError if it was not tried."""
        if k not in self.ks:
            raise ValueError(f"k={k!r} was not tried. The values tried are {self.ks}.")
        return k

    def __repr__(self) -> str:
        return "\n".join([f"k = {self.k}. {self.reason}", *self.notes])
