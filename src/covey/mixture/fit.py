"""Fit a latent class model to an in-memory or partitioned table."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from covey.dataset.array import ArrayDataset, Block, Dataset
from covey.mixture.em import EMProblem, run_em_step
from covey.mixture.family import MIN_PROBABILITY, RowPosteriors
from covey.mixture.init import LatentClassStartGenerator, smooth_probabilities
from covey.mixture.latent_family import LatentClassFamily
from covey.mixture.model import (
    LatentClassModel,
    LikelihoodTotals,
    compute_likelihood_totals,
    score_packed_rows,
)
from covey.mixture.parameter_layout import ParameterLayout
from covey.mixture.sampling import build_stages, get_first_sample_size
from covey.mixture.search import (
    MixtureSearchResult,
    MixtureSettings,
    SearchPolicy,
    run_single_start,
    search_parameters,
)
from covey.mixture.sparse_levels import has_sparse_levels
from covey.mixture.variance_floor import estimate_numeric_scales
from covey.preprocessing.column_moments import summarize_columns
from covey.runtime.arrays import FloatArray, IntArray
from covey.runtime.blas import limit_blas_threads
from covey.runtime.memory import require_memory
from covey.table.levels import find_level_codes
from covey.table.partitioned import AnyTable, convert_to_dataset
from covey.table.schema import Kind, Schema, count_levels
from covey.table.table import Table

# Memory estimate: parameter copies per start, and vectors for a few hundred candidate rows.
_COPIES_PER_START, _CANDIDATE_VECTORS = 12, 1500
_WARM_START_SMOOTHING = 1e-3
_MIN_ROWS_PER_PROBABILITY = 5
_PSEUDO_ROWS_PER_LEVEL = 0.5

SEARCH_POLICY = SearchPolicy(
    n_auto_starts=32,
    min_starts_at_best=8,
    n_split_merge_starts=16,
    max_retained_optima=4,
    short_run_tolerance=5e-5,
    sample_tolerance=1e-6,
    same_optimum_tolerance=1e-4,
    short_lookahead_cycles=15,
    final_lookahead_cycles=300,
    auto_tolerance_per_row=1e-13,
    auto_tolerance_range=(1e-11, 1e-7),
)


@dataclass(frozen=True)
class MixtureFit:
    model: LatentClassModel
    search_result: MixtureSearchResult
    labels: Any  # (n_rows,) lazy if the table is
    entropy: float
    n_observations: float  # total weight of the rows with at least one observed value


class _MixtureInputs(NamedTuple):
    family: LatentClassFamily
    stages: list[EMProblem]  # samples of ascending size, then the full data
    robust_parameters: FloatArray  # one class, from medians and interquartile ranges
    pooled_parameters: FloatArray  # the one-class maximum likelihood fit
    unique_rows: Dataset  # deduplicated only if the table is in memory
    inverse: IntArray | None  # each row's index into `unique_rows`, if deduplicated


@limit_blas_threads()
def fit_mixture(
    table: AnyTable,
    schema: Schema,
    settings: MixtureSettings,
    rng: np.random.Generator,
    shared_columns: tuple[str, ...] = (),
) -> MixtureFit:
    """Fit to all weighted rows of `table`. No column of `schema` may be constant."""
    inputs = _prepare_inputs(table, _drop_columns(schema, shared_columns), settings, rng)
    fit = _build_fit(table, inputs, _search_classes(inputs, settings, rng))
    return _add_shared_columns(fit, table, schema, shared_columns)


@limit_blas_threads()
def refine_mixture(
    table: AnyTable, schema: Schema, model: LatentClassModel, max_iter: int = 10_000
) -> MixtureFit:
    """Run EM on all of `table`, starting from a `model` fitted to a sample.

    `schema` describes the full table, so it may have columns and levels that `model` lacks.
    """
    settings, shared_columns = (
        MixtureSettings(len(model.shares), 1, max_iter, None, SEARCH_POLICY),
        model.shared_columns,
    )
    inputs = _prepare_inputs(
        table, _drop_columns(schema, shared_columns), settings, np.random.default_rng(0)
    )
    start = _build_warm_start(model, inputs.family, inputs.pooled_parameters)
    fit = _build_fit(table, inputs, run_single_start(inputs.stages[-1], start, settings))
    return _add_shared_columns(fit, table, schema, shared_columns)


def _search_classes(
    inputs: _MixtureInputs, settings: MixtureSettings, rng: np.random.Generator
) -> MixtureSearchResult:
    """Return the best fit of a multi-start search, or the pooled fit for one class."""
    family, stages, robust_parameters, pooled_parameters, *_ = inputs
    if settings.n_classes == 1:
        log_likelihood = float(run_em_step(stages[-1], pooled_parameters[None, None])[1][0])
        return MixtureSearchResult(pooled_parameters[None], log_likelihood, 2, True, 1, 1)
    pseudo_counts = _make_pseudo_counts(inputs, settings.n_classes)
    search_stage = stages[0]._replace(family=replace(family, pseudo_counts=pseudo_counts))
    sample = search_stage.dataset.take_all()
    generator = LatentClassStartGenerator(
        family.layout, robust_parameters, pooled_parameters, sample, settings.n_classes, rng
    )
    return search_parameters(search_stage, stages, generator, settings)


def _make_pseudo_counts(inputs: _MixtureInputs, n_classes: int) -> FloatArray | None:
    """Return Dirichlet pseudo-counts (n_levels,), or None if no column has sparse levels.

    Without them, a row inflates the probability of its own rare level, so EM never reassigns it.
    """
    stage, layout = inputs.stages[0], inputs.family.layout
    level_counts = np.diff(layout.level_edges)
    is_smoothed = np.array(
        [has_sparse_levels(count, stage.n_rows) for count in level_counts.tolist()], bool
    )
    is_smoothed &= level_counts * n_classes * _MIN_ROWS_PER_PROBABILITY > stage.n_rows
    if not is_smoothed.any():
        return None
    strengths = _PSEUDO_ROWS_PER_LEVEL * stage.total_weight / stage.n_rows * level_counts
    return (
        np.repeat(strengths * is_smoothed, level_counts)
        * inputs.pooled_parameters[layout.level_slice]
    )


def _drop_columns(schema: Schema, names: tuple[str, ...]) -> Schema:
    return Schema(tuple(column for column in schema.columns if column.name not in names))


def _add_shared_columns(
    fit: MixtureFit, table: AnyTable, schema: Schema, names: tuple[str, ...]
) -> MixtureFit:
    """Add the columns in `names` to `fit`, with their marginal probabilities in every class."""
    if not names:
        return fit
    schema, probabilities = _build_layout(table, schema).schema, dict(fit.model.probabilities)
    shared = Schema(tuple(column for column in schema.columns if column.name in names))
    level_weights = summarize_columns(table, Schema(()), [], shared).level_weights
    for name, weights in zip(shared.names, level_weights, strict=True):
        frequencies = np.maximum(weights / weights.sum(), MIN_PROBABILITY)
        probabilities[name] = np.tile(frequencies, (len(fit.model.shares), 1))
    probabilities = {name: probabilities[name] for name in schema.names if name in probabilities}
    model = replace(fit.model, schema=schema, probabilities=probabilities, shared_columns=names)
    totals = table.reduce(partial(_compute_totals, model), LikelihoodTotals.merge)
    return replace(
        fit,
        model=model,
        search_result=fit.search_result._replace(log_likelihood=totals.log_likelihood),
        labels=table.map_rows(partial(_predict_labels, model), np.intp),
        n_observations=totals.n_observations,
    )


def _compute_totals(model: LatentClassModel, table: Table) -> LikelihoodTotals:
    """Score `table` with `model`, and return its weight and log-likelihood totals."""
    return compute_likelihood_totals(model.score(table), table.weights)


def _prepare_inputs(
    table: AnyTable, schema: Schema, settings: MixtureSettings, rng: np.random.Generator
) -> _MixtureInputs:
    """Pack the rows, draw the nested samples, and fit the one-class model."""
    layout, n_classes = _build_layout(table, schema), settings.n_classes
    n_positive_weight = table.positive_weight_stats[table.names[0]].n_rows
    n_vectors = _COPIES_PER_START * n_classes * (settings.n_init or 64) + _CANDIDATE_VECTORS
    n_in_memory = table.n_rows if isinstance(table, Table) else 0
    require_memory(
        8 * (n_vectors * layout.size + n_in_memory * (n_classes + len(schema.columns))),
        f"Fitting {n_classes:,} classes to {table.n_rows:,} rows",
        "Decrease n_classes or n_init, or exclude the columns with the most levels.",
    )
    dataset = convert_to_dataset(table, partial(_pack_table, layout), layout.n_packed_columns)
    total_weight = None if table.is_weighted else float(n_positive_weight)
    stages = build_stages(
        dataset, n_positive_weight, total_weight, get_first_sample_size(n_classes), rng
    )
    stages.check_class_count("n_classes", n_classes)
    robust_parameters, min_stds = estimate_numeric_scales(
        layout, stages.first_sample, stages.samples[-1].dataset
    )
    family = LatentClassFamily(layout, min_stds)
    problems = [EMProblem(rows, family, weight, n) for rows, n, weight in stages.samples]
    pooled_parameters = run_em_step(problems[-1], robust_parameters[None, None])[0][0, 0]
    _check_dynamic_range(layout, pooled_parameters, min_stds)
    return _MixtureInputs(
        family, problems, robust_parameters, pooled_parameters, stages.unique_rows, stages.inverse
    )


def _build_layout(table: AnyTable, schema: Schema) -> ParameterLayout:
    """Return the layout for `schema`, without ordinal levels that have no weight in `table`.

    A categorical column gets a missing code only if its level counts do not cover every row.
    """
    columns, allows_missing = [], []
    for column in schema.columns:
        counts = (
            count_levels(table.positive_weight_stats[column.name], column) if column.levels else []
        )
        if column.kind == Kind.ORDINAL:  # Unobserved levels are not parameters.
            observed_levels = (
                level for level, count in zip(column.levels, counts, strict=True) if count
            )
            column = replace(column, levels=tuple(observed_levels))
        columns.append(column)
        allows_missing.append(sum(counts) < table.n_rows)
    return ParameterLayout.from_schema(Schema(tuple(columns)), allows_missing)


def _pack_table(layout: ParameterLayout, table: Table) -> FloatArray:
    """Return the packed rows of `table`, with NaN for the numeric values of zero-weight rows."""
    values, _ = layout.pack_rows(table)
    if table.weights is not None and not table.weights.all():
        values = values.copy()  # An extreme value can overflow, and inf * 0 is NaN.
        values[table.weights == 0, : layout.n_numeric] = np.nan
    return values


def _check_dynamic_range(
    layout: ParameterLayout, pooled_parameters: FloatArray, min_stds: FloatArray
) -> None:
    """Raise if a column has values so extreme that the minimum posterior would shift a class."""
    if not (is_valid := pooled_parameters[layout.std_slice] * 1e-100 < min_stds).all():
        name = layout.schema.columns[layout.numeric_indices[is_valid.argmin()]].name
        raise ValueError(
            f"Column {name!r} has numbers over 1e100 times as far apart as its others. Correct "
            "them, or mark them as missing."
        )


def _build_warm_start(
    model: LatentClassModel, family: LatentClassFamily, pooled_parameters: FloatArray
) -> FloatArray:
    """Convert `model` to the layout of `family`, filling new terms from the pooled fit."""
    layout = family.layout
    start = LatentClassModel.from_parameters(
        layout, np.tile(pooled_parameters, (len(model.shares), 1))
    )
    start.shares[:] = model.shares
    for name in start.means.keys() & model.means.keys():
        start.means[name][:], start.deviations[name][:] = model.means[name], model.deviations[name]
    levels = {column.name: column.levels for column in layout.schema.columns}
    for column in model.schema.columns:
        if column.levels and levels.get(column.name):
            probabilities = start.probabilities[column.name]
            for old_code, new_code in enumerate(
                find_level_codes(column.levels, levels[column.name])
            ):
                if new_code is not None:
                    probabilities[:, new_code] = model.probabilities[column.name][:, old_code]
            probabilities /= probabilities.sum(axis=1, keepdims=True)
    parameters = start.to_parameters(layout)
    stds = parameters[:, layout.std_slice]
    np.maximum(stds, family.min_stds, out=stds)
    return smooth_probabilities(parameters, layout, pooled_parameters, _WARM_START_SMOOTHING)


def _build_fit(
    table: AnyTable, inputs: _MixtureInputs, search_result: MixtureSearchResult
) -> MixtureFit:
    """Return the fit of `search_result`: classes sorted by prior, row labels and entropy."""
    problem, n_classes = inputs.stages[-1], len(search_result.parameters)
    layout = inputs.family.layout
    parameters = _sort_classes_by_prior(search_result.parameters, layout, table)
    model = LatentClassModel.from_parameters(layout, parameters)
    if inputs.inverse is not None and table.positive_weight_stats is table.column_stats:
        assert isinstance(inputs.unique_rows, ArrayDataset)
        posteriors = score_packed_rows(inputs.unique_rows.values, layout, parameters, n_classes)
        labels, totals = (
            posteriors.labels[inputs.inverse],
            _sum_entropy(posteriors, inputs.unique_rows.weights),
        )
    else:
        labels = table.map_rows(partial(_predict_labels, model), np.intp)
        totals = problem.dataset.reduce(partial(_sum_block_entropy, layout, parameters), np.add)
    entropy_sum, n_observations = totals.tolist()
    entropy = 1 - entropy_sum / n_observations / math.log(n_classes) if n_classes > 1 else 1.0
    return MixtureFit(model, search_result, labels, entropy, n_observations)


def _predict_labels(model: LatentClassModel, table: Table) -> IntArray:
    return model.classify(table)[0]


def _sum_block_entropy(layout: ParameterLayout, parameters: FloatArray, block: Block) -> FloatArray:
    """Score the packed `block`, and return its weighted entropy sum and observed weight."""
    posteriors = score_packed_rows(block.values, layout, parameters, len(parameters), block.start)
    return _sum_entropy(posteriors, block.weights)


def _sum_entropy(posteriors: RowPosteriors, weights: FloatArray | None) -> FloatArray:
    """Return the weighted entropy sum and total weight, excluding all-missing rows."""
    observed_weights = (posteriors.labels >= 0) * (1.0 if weights is None else weights)
    entropies = -np.einsum("ij,ij->i", posteriors.probabilities, np.log(posteriors.probabilities))
    return np.array([observed_weights @ entropies, observed_weights.sum()])


def _sort_classes_by_prior(
    parameters: FloatArray, layout: ParameterLayout, table: AnyTable
) -> FloatArray:
    """Sort classes by descending prior, breaking ties by the index of their first row."""
    priors, first_rows = parameters[:, 0].round(9), np.zeros(len(parameters))
    if len(set(priors.tolist())) < len(priors):
        model = LatentClassModel.from_parameters(layout, parameters)
        first_rows = table.reduce(partial(_find_first_rows, model), np.minimum)
    return parameters[np.lexsort((first_rows, -priors))]


def _find_first_rows(model: LatentClassModel, table: Table) -> Any:
    """Return the index of each class's first row of positive weight, or infinity if none."""
    labels, first_rows = _predict_labels(model, table), np.full(len(model.shares) + 1, np.inf)
    if table.weights is not None:
        labels[table.weights == 0] = -1
    np.minimum.at(first_rows, labels, table.start + np.arange(float(len(labels))))
    return first_rows[:-1]
