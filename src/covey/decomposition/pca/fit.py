"""Fit a PCA: compute column statistics, select a solver and select the number of components."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from covey.dataset.array import Dataset
from covey.dataset.parameter_validation import get_rng
from covey.decomposition.linear_map import get_largest_entry_signs
from covey.decomposition.pca.column_stats import PCAColumnStats
from covey.decomposition.pca.imputation import MAX_NARROW_COLUMNS, MAX_WIDE_FACTORS
from covey.decomposition.pca.missing_em import estimate_complete_moments, impute_wide_dataset
from covey.decomposition.pca.model import Projection
from covey.decomposition.pca.parallel_analysis import ParallelAnalysis
from covey.decomposition.pca.solvers import (
    EPSILON,
    SolverRequest,
    Spectrum,
    select_solver,
    solve_covariance,
    solve_gram,
    solve_lanczos,
    solve_svd,
)
from covey.decomposition.underflow import check_underflow
from covey.numerics.moments import ColumnMoments, Moments, compute_column_moments, compute_moments
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.memory import require_memory
from covey.table.array_validation import (
    check_total_weight,
    format_column_label,
    raise_invalid_value_error,
)

# Above this min(n_rows, n_columns), an unknown number of components is computed in batches.
_MAX_FULL_SPECTRUM_SIZE = 4000
_INITIAL_COMPONENT_COUNT = 32


@dataclass(frozen=True)
class PCASettings:
    n_components: int | float | str | None = None  # count, variance fraction, "parallel" or all
    standardize: bool = False
    whiten: bool = False
    solver: str = "auto"  # or "covariance", "gram", "krylov", "svd"
    random_state: Any = 0


@dataclass(frozen=True)
class PCAFitResult:
    projection: Projection
    solver: str
    moments: Moments | None  # if computed; `partial_fit` adds rows to them
    n_iter: int = 1  # EM iterations


@limit_blas_threads()
def fit_pca(
    dataset: Dataset, settings: PCASettings, column_names: Sequence[Any] | None = None
) -> PCAFitResult:
    """Fit a PCA to `dataset`. Missing values are estimated by expectation-maximization."""
    n_rows, n_columns = dataset.n_rows, dataset.n_columns
    if n_rows == 1:
        raise ValueError("PCA needs at least 2 rows to measure variance, but X has 1 sample.")
    max_components = min(n_rows, n_columns)
    n_components = _get_initial_component_count(
        settings, max_components, f"X has {n_rows} rows and {n_columns} columns"
    )
    solver = select_solver(dataset, n_components) if settings.solver == "auto" else settings.solver

    data_moments = None
    if solver == "covariance" or n_columns <= MAX_NARROW_COLUMNS:
        data_moments = compute_moments_within_memory(dataset)
        total_weight, is_finite = (
            float(data_moments.weights[0]),
            np.isfinite(data_moments.scatter.diagonal()).all(),
        )
        check_total_weight(total_weight, "PCA")
        if is_finite:
            variances = data_moments.scatter.diagonal() / total_weight
            check_underflow(
                dataset, data_moments.means, variances, column_names, is_scaled=settings.standardize
            )
            column_stats = PCAColumnStats.from_moments(data_moments, settings.standardize)
            return PCAFitResult(
                *_compute_projection(
                    dataset, column_stats, settings, solver, n_components, data_moments.epsilon
                ),
                data_moments,
            )

    observed = compute_column_moments(dataset)
    total_weight = observed.total_weight
    check_total_weight(total_weight, "PCA")
    _check_observed_moments(dataset, observed, column_names)
    variances = observed.sum_of_squares / (total_weight - 1)
    check_underflow(
        dataset, observed.means[None], variances, column_names, is_scaled=settings.standardize
    )
    if not observed.n_missing:
        column_stats = PCAColumnStats.from_variances(
            total_weight, observed.means, variances, settings.standardize
        )
        return PCAFitResult(
            *_compute_projection(dataset, column_stats, settings, solver, n_components), None
        )

    if n_columns <= MAX_NARROW_COLUMNS:
        data_moments, n_iter = estimate_complete_moments(dataset, observed)
        column_stats = PCAColumnStats.from_moments(data_moments, settings.standardize)
        return PCAFitResult(
            *_compute_projection(None, column_stats, settings, "covariance", n_components),
            data_moments,
            n_iter,
        )
    n_factors, rng = min(n_components, MAX_WIDE_FACTORS), get_rng(settings.random_state)
    imputed, column_stats, n_iter = impute_wide_dataset(
        dataset, observed, n_factors, settings.standardize, rng
    )
    return PCAFitResult(
        *_compute_projection(imputed, column_stats, settings, solver, n_components), None, n_iter
    )


@limit_blas_threads()
def fit_pca_from_moments(data_moments: Moments, settings: PCASettings) -> PCAFitResult:
    """Fit from `data_moments` alone, for `partial_fit`, which stores no rows."""
    n_columns = len(data_moments.scatter)
    _get_initial_component_count(settings, n_columns, f"X has {n_columns} columns")
    n_components = settings.n_components if isinstance(settings.n_components, int) else n_columns
    column_stats = PCAColumnStats.from_moments(data_moments, settings.standardize)
    return PCAFitResult(
        *_compute_projection(
            None, column_stats, settings, "covariance", n_components, data_moments.epsilon
        ),
        data_moments,
    )


def compute_moments_within_memory(dataset: Dataset, *, float64: bool = False) -> Moments:
    """Return the moments of `dataset`, or raise MemoryError if the covariance does not fit."""
    description = f"The covariance of {dataset.n_columns:,} columns"
    require_memory(
        8 * 6 * dataset.n_columns**2, description, "Call `fit` with a small n_components."
    )
    return compute_moments(dataset, float64=float64)


def _get_initial_component_count(
    settings: PCASettings, max_components: int, shape_description: str
) -> int:
    """Validate `settings.n_components`, and return how many components to compute first."""
    requested = settings.n_components
    if isinstance(requested, int):
        if requested > max_components:
            raise ValueError(
                f"n_components={requested}, but {shape_description}. Set it to at most "
                f"{max_components}."
            )
        return requested
    return (
        max_components
        if requested is None or max_components <= _MAX_FULL_SPECTRUM_SIZE
        else _INITIAL_COMPONENT_COUNT
    )


def _check_observed_moments(
    dataset: Dataset, observed: ColumnMoments, column_names: Sequence[Any] | None
) -> None:
    """Raise ValueError if a sum of squares in `observed` is not finite, or a column is empty."""
    if not np.isfinite(observed.sum_of_squares).all():
        raise_invalid_value_error(dataset, column_names, allow_missing=not dataset.is_sparse)
    if not observed.weights.all():
        name = format_column_label(int(observed.weights.argmin()), column_names)
        raise ValueError(f"All values of column {name} are missing. Remove the column.")


def _compute_projection(
    dataset: Dataset | None,
    column_stats: PCAColumnStats,
    settings: PCASettings,
    solver: str,
    n_components: int,
    epsilon: float = EPSILON,
) -> tuple[Projection, str]:
    """Return the projection and the name of the solver used.

    Unless `settings.n_components` is an integer, `n_components` is tripled while every computed
    component is selected. With `dataset=None`, only `column_stats.covariance` is used.
    """
    count_selected = _create_component_counter(settings, column_stats, n_components)
    max_components = (
        len(column_stats.mean) if dataset is None else min(dataset.n_rows, dataset.n_columns)
    )
    while True:
        request = SolverRequest(n_components, count_selected, settings.random_state)
        variances, axes = _run_solver(dataset, column_stats, solver, request, epsilon)
        n_selected = min(count_selected(variances), max_components)
        if (
            isinstance(settings.n_components, int)
            or n_selected < n_components
            or n_components == max_components
        ):
            break
        n_components = min(3 * n_components, max_components)
        if settings.solver == "auto" and dataset is not None:
            solver = select_solver(dataset, n_components)
    projection = Projection(
        column_stats.mean,
        column_stats.scale,
        np.multiply(
            axes[:n_selected], get_largest_entry_signs(axes[:n_selected])[:, None], order="C"
        ),
        variances[:n_selected],
        column_stats.variances,
        column_stats.total_weight,
        column_stats.covariance if len(column_stats.mean) <= MAX_NARROW_COLUMNS else None,
        settings.whiten,
    )
    return projection, solver


def _run_solver(
    dataset: Dataset | None,
    column_stats: PCAColumnStats,
    solver: str,
    request: SolverRequest,
    epsilon: float = EPSILON,
) -> Spectrum:
    """Call the named `solver`, first computing the covariance if it needs one."""
    if dataset is None:
        return solve_covariance(None, column_stats, request, epsilon)
    if solver == "covariance":
        if column_stats.covariance is None:
            data_moments = compute_moments_within_memory(dataset)
            column_stats, epsilon = (
                column_stats.with_covariance_from_scatter(data_moments.scatter),
                data_moments.epsilon,
            )
        return solve_covariance(dataset, column_stats, request, epsilon)
    if solver == "svd":
        return solve_svd(dataset, column_stats)
    return (solve_gram if solver == "gram" else solve_lanczos)(dataset, column_stats, request)


def _create_component_counter(
    settings: PCASettings, column_stats: PCAColumnStats, n_components: int
) -> Callable[[FloatArray], int]:
    """Return a function from descending variances to the number of components to select."""
    requested = settings.n_components
    if requested == "parallel":
        rng = get_rng(settings.random_state)
        analysis = ParallelAnalysis(
            column_stats.variances, column_stats.total_weight, rng, standardize=settings.standardize
        )
        return analysis.count_components
    if isinstance(requested, float):
        return partial(
            _count_components_for_variance,
            target_variance=requested * float(column_stats.variances.sum()),
        )
    return partial(_count_up_to_limit, n_components=n_components)


def _count_up_to_limit(variances: FloatArray, n_components: int) -> int:
    """Return the smaller of `len(variances)` and `n_components`."""
    return min(len(variances), n_components)


def _count_components_for_variance(variances: FloatArray, target_variance: float) -> int:
    """Return the minimum number of components that reach `target_variance`, up to rounding."""
    n_below_target = int((variances.cumsum() < target_variance * (1 - 1e-12)).sum())
    return min(n_below_target + 1, len(variances))
