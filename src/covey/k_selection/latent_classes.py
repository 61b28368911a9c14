"""Selection of the number of latent classes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from covey.evaluation.adapters.candidates import CandidateFits
from covey.evaluation.metric_space import GowerSpace
from covey.k_selection import messages
from covey.k_selection.icl import compute_icl
from covey.k_selection.latent_trait import MAX_FACTOR_COUNT, TraitData, compute_trait_bic
from covey.k_selection.scores import CriterionScores
from covey.k_selection.thresholds import THRESHOLDS
from covey.k_selection.valley.decision import SelectionResult
from covey.mixture.estimator import LatentClasses
from covey.mixture.fit import MixtureFit
from covey.mixture.sparse_levels import has_sparse_levels
from covey.table.schema import ColumnSchema, Kind
from covey.table.table import Table

_MIN_CATEGORICAL_COLUMNS = 3  # Fewer categorical columns cannot identify latent classes.


class ClassCount(NamedTuple):
    k: int
    reason: str
    notes: tuple[str, ...] = ()
    close_ks: frozenset[int] = frozenset()  # that the same criterion supports almost as well
    is_continuum: bool = False  # whether the `k` classes only slice a latent trait


def select_class_count(
    candidates: CandidateFits[MixtureFit],
    scores: CriterionScores,
    selection: SelectionResult,
    fitted_ks: list[int],
) -> ClassCount:
    """Select k by BIC, or by ICL if levels are sparse and ICL finds more classes.

    Both criteria mistake skew for classes, so numeric columns must also show a valley. Classes
    without a valley must also fit better than a latent trait.
    """
    assert isinstance(candidates.space, GowerSpace)
    bic = _get_bic(scores, fitted_ks)
    criterion, values = "BIC", bic
    if bic and _has_sparse_columns(candidates):
        table = candidates.space.take(candidates.row_indices)
        icl = {
            k: compute_icl(
                candidates[k].state.model, table, candidates[k].codes, candidates.weights
            )
            for k in bic
        }
        if _get_best_k(icl) > _get_best_k(bic):
            criterion, values = "ICL", icl
    best_k = _get_best_k(values)
    if best_k == 1:
        return ClassCount(1, messages.ONE_CLASS_REASON, close_ks=_find_close_counts(values))
    valley_k = selection.n_clusters
    if valley_k == 1 and not _has_categorical_classes(candidates):
        return ClassCount(1, messages.SKEWED_CLASS_REASON.format(criterion))
    k = select_k_by_bic_gain(values)
    if k < valley_k <= best_k and valley_k in fitted_ks:
        return ClassCount(
            valley_k, messages.format_class_valley_reason(valley_k, best_k, criterion)
        )
    if valley_k == 1 and criterion == "BIC" and _is_trait_better(candidates, bic):
        return ClassCount(k, messages.format_trait_reason(k), is_continuum=True)
    return ClassCount(
        k,
        messages.format_class_count_reason(k, best_k, criterion),
        () if selection.selected else (messages.CONTINUUM_NOTE,),
        _find_close_counts(values),
    )


def _is_trait_better(candidates: CandidateFits[MixtureFit], bic: dict[int, float]) -> bool:
    """Return whether a latent trait lowers the BIC of independent columns more than classes do."""
    assert isinstance(candidates.space, GowerSpace)
    table, best_k = candidates.space.take(candidates.row_indices), _get_best_k(bic)
    data = TraitData.from_table(table, _get_class_columns(candidates), candidates.weights)
    class_bic = compute_trait_bic(data, 0) - (bic[1] - bic[best_k])
    return any(
        compute_trait_bic(data, factor_count) < class_bic
        for factor_count in range(1, min(best_k - 1, MAX_FACTOR_COUNT) + 1)
    )


def _find_close_counts(values: dict[int, float]) -> frozenset[int]:
    """Return the results of `select_k_by_bic_gain` if any one value is `bic_margin` lower."""
    return frozenset(
        select_k_by_bic_gain(values | {k: values[k] - THRESHOLDS.bic_margin}) for k in values
    )


def _get_bic(scores: CriterionScores, fitted_ks: list[int]) -> dict[int, float]:
    """Return the defined BIC values at k = 1 and at `fitted_ks`."""
    return {
        k: value for k, value in scores.bic.items() if value is not None and k in {1, *fitted_ks}
    }


def _get_best_k(values: Mapping[int, float]) -> int:
    """Return the k with the lowest value, or 1 if `values` is empty."""
    return min(values, key=values.__getitem__, default=1)


def _get_class_columns(candidates: CandidateFits[MixtureFit]) -> list[ColumnSchema]:
    """Return the columns that may differ between classes."""
    model = candidates[1].state.model
    return [column for column in model.schema.columns if column.name not in model.shared_columns]


def _has_sparse_columns(candidates: CandidateFits[MixtureFit]) -> bool:
    """Return whether any class-dependent column has too few assigned rows per level."""
    row_count = candidates.count_assigned_rows()
    return any(has_sparse_levels(len(c.levels), row_count) for c in _get_class_columns(candidates))


def _has_categorical_classes(candidates: CandidateFits[MixtureFit]) -> bool:
    """Return whether the categorical columns alone support more than one class."""
    columns = _get_class_columns(candidates)
    categorical = [column for column in columns if column.kind != Kind.NUMERIC]
    if len(categorical) == len(columns):
        return True
    if len(categorical) < _MIN_CATEGORICAL_COLUMNS:
        return False
    assert isinstance(candidates.space, GowerSpace)
    table = candidates.space.take(candidates.row_indices)
    categorical_table = Table(
        {column.name: table.column_values[column.name].values for column in categorical}
    )
    fits = [
        LatentClasses(k, kinds="nominal").fit(categorical_table, sample_weight=candidates.weights)
        for k in (1, 2)
    ]
    if fits[1].bic_ < fits[0].bic_:
        return True
    if not _has_sparse_columns(candidates):
        return False
    one_class_icl, two_class_icl = (
        compute_icl(fit.model_, categorical_table, fit.labels_, candidates.weights) for fit in fits
    )
    return two_class_icl < one_class_icl


def select_k_by_bic_gain(bic: Mapping[int, float]) -> int:
    """Return the k of a sharp BIC minimum, or else the smallest k with 90% of the BIC decrease.

    On real tables BIC keeps decreasing slightly with each class, well past the meaningful ones.
    """
    ks, values = list(bic), np.array(list(bic.values()))
    best_index = int(values.argmin())
    gains = values[0] - values
    if 0 < best_index < len(ks) - 1:
        slopes = np.diff(values) / np.diff(ks)
        if -slopes[best_index - 1] > THRESHOLDS.min_bic_slope_ratio * slopes[best_index]:
            return ks[best_index]
    return ks[int((gains >= THRESHOLDS.min_bic_gain_fraction * gains[best_index]).argmax())]
