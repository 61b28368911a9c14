"""Fit a Gaussian mixture to a `Dataset`."""

import math
from dataclasses import dataclass

import numpy as np

from covey.dataset.array import Dataset
from covey.mixture.em import EMProblem
from covey.mixture.gaussian.family import GaussianFamily
from covey.mixture.gaussian.init import (
    GaussianStartGenerator,
    InitialValues,
    InitMethod,
    build_single_start,
)
from covey.mixture.gaussian.matrices import CovarianceType, SingularCovarianceError, get_width
from covey.mixture.gaussian.model import ColumnNames, GaussianModel
from covey.mixture.gaussian.regularization import (
    DataSummary,
    Regularization,
    VarianceLimits,
    compute_variance_limits,
    summarize_data,
)
from covey.mixture.sampling import build_stages, get_first_sample_size
from covey.mixture.search import (
    MixtureSearchResult,
    MixtureSettings,
    SearchPolicy,
    run_single_start,
    search_parameters,
)
from covey.runtime.arrays import FloatArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.memory import require_memory
from covey.table.array_validation import format_column_label

SEARCH_POLICY = SearchPolicy(
    n_auto_starts=4,
    min_starts_at_best=5,  # Always split and merge: k-means starts can all make the same error.
    n_split_merge_starts=4,
    max_retained_optima=2,
    short_run_tolerance=5e-4,
    sample_tolerance=3e-4,
    same_optimum_tolerance=2e-3,
    short_lookahead_cycles=10,
    final_lookahead_cycles=10,
    auto_tolerance_per_row=1e-9,
    auto_tolerance_range=(1e-6, 1e-4),
)
_COPIES_PER_START = 24  # of the parameters: EM's steps, the E step's terms, and block statistics
_SAMPLE_ROWS_PER_COLUMN = 10  # per component, so that a sample can estimate full covariances


@dataclass(frozen=True, eq=False)
class GaussianSettings:
    search: MixtureSettings
    covariance_type: CovarianceType
    regularization: Regularization
    init_method: InitMethod
    given: InitialValues


@dataclass(frozen=True, eq=False)
class GaussianFit:
    model: GaussianModel
    search_result: MixtureSearchResult  # Its parameters may be in another order than the model's.
    limits: VarianceLimits
    n_observations: float  # total weight of the rows with at least one observed value

    @property
    def bic(self) -> float:
        """The BIC of the training rows, or NaN if their weights sum to 1 or less."""
        penalty = math.log(self.n_observations) if self.n_observations > 1 + 1e-9 else math.nan
        return penalty * self.model.n_parameters - 2 * self.search_result.log_likelihood


@limit_blas_threads()
def fit_gaussian_mixture(
    dataset: Dataset,
    settings: GaussianSettings,
    rng: np.random.Generator,
    names: ColumnNames = None,
) -> GaussianFit:
    """Fit to all rows of `dataset`. Components are sorted by weight, unless a start is given."""
    _check_memory(dataset.n_columns, settings)
    summary, given = summarize_data(dataset, names), settings.given
    limits = compute_variance_limits(settings.regularization, dataset, summary)
    family = GaussianFamily(settings.covariance_type, *limits)
    if given.means is None and settings.search.n_classes > 1:
        result = _search_components(dataset, family, summary, settings, rng)
    else:  # One component has a single optimum, so it needs no search either.
        problem = EMProblem(dataset, family, summary.total_weight, summary.n_rows)
        start = build_single_start(problem, family, given, summary)
        result = run_single_start(problem, start, settings.search)

    if isinstance(settings.regularization, float) and not settings.regularization:
        _check_not_singular(family, result.parameters, names)
    parts = (part.copy() for part in family.unpack(result.parameters))
    model = GaussianModel(settings.covariance_type, *parts)
    if all(value is None for value in given):
        # Equal weights are ordered by their means, which do not depend on the row order.
        order = np.lexsort((*model.means.T[::-1], -model.weights.round(9)))
        model = model.reorder_components(order)
    return GaussianFit(model, result, limits, summary.total_weight)


@limit_blas_threads()
def refine_gaussian_mixture(
    dataset: Dataset, model: GaussianModel, limits: VarianceLimits, max_passes: int
) -> GaussianModel:
    """Run EM on all of `dataset` from `model`, which was fitted to a sample with `limits`."""
    settings = GaussianSettings(
        MixtureSettings(len(model.weights), 1, max_passes, None, SEARCH_POLICY),
        model.covariance_type,
        limits,
        "kmeans",
        InitialValues(model.weights, model.means, model.factors),
    )
    return fit_gaussian_mixture(dataset, settings, np.random.default_rng(0)).model


def _search_components(
    dataset: Dataset,
    family: GaussianFamily,
    summary: DataSummary,
    settings: GaussianSettings,
    rng: np.random.Generator,
) -> MixtureSearchResult:
    """Run the multi-start search, on nested samples if `dataset` is large."""
    k = settings.search.n_classes
    rows_per_component = _SAMPLE_ROWS_PER_COLUMN * family.width
    first_size = get_first_sample_size(k, rows_per_component)
    stages = build_stages(dataset, summary.n_rows, summary.total_weight, first_size, rng)
    stages.check_class_count("n_components", k)
    problems = [EMProblem(rows, family, weight, n) for rows, n, weight in stages.samples]
    generator = GaussianStartGenerator(
        problems[0], family, summary, k, settings.init_method, settings.given, rng
    )
    return search_parameters(problems[0], problems, generator, settings.search)


def _check_memory(n_columns: int, settings: GaussianSettings) -> None:
    """Raise MemoryError if the parameters of all starts cannot fit."""
    k, n_starts = settings.search.n_classes, settings.search.n_init or SEARCH_POLICY.n_auto_starts
    if k == 1 or settings.given.means is not None:
        n_starts = 1
    size = n_columns * (1 + get_width(settings.covariance_type, n_columns))
    require_memory(
        8 * _COPIES_PER_START * n_starts * k * size,
        f"Fitting {k:,} components with {settings.covariance_type} covariances to "
        f"{n_columns:,} columns",
        "Use covariance_type='diag', decrease n_components or n_init, or reduce the columns "
        "with PCA.",
    )


def _check_not_singular(family: GaussianFamily, parameters: FloatArray, names: ColumnNames) -> None:
    """Raise SingularCovarianceError if only rounding keeps a covariance positive definite."""
    if (is_singular := family.find_singular_columns(parameters).any(axis=0)).any():
        column = format_column_label(int(is_singular.argmax()), names)
        raise SingularCovarianceError(
            f"A covariance is singular: within a component, column {column} is constant or a "
            "linear combination of other columns. Increase reg_covar from 0, exclude the column, "
            "or decrease n_components."
        )
