import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from covey.dataset.array import ArrayDataset
from covey.mixture.em import EMProblem, run_em, run_em_step
from covey.mixture.latent_family import LatentClassFamily
from covey.mixture.model import LatentClassModel
from covey.mixture.parameter_layout import ParameterLayout
from covey.runtime.jit import kernel
from covey.runtime.simd.math import exp, log
from covey.runtime.simd.vector import LANES, load, store
from covey.table.schema import Schema
from covey.table.table import Table
from tests.mixture import reference


@kernel
def compute_exp_and_log(values, exponentials, logarithms):
    for offset in range(0, len(values), LANES):
        store(exponentials, offset, exp(load(values, offset)))
        store(logarithms, offset, log(load(exponentials, offset)))


def test_vector_exp_and_log_are_accurate():
    values = np.r_[np.linspace(-700, 700, 100 * LANES), np.linspace(-1, 1, 100 * LANES)]
    exponentials, logarithms = np.empty((2, len(values)))
    compute_exp_and_log(values, exponentials, logarithms)
    assert (np.abs(exponentials / np.exp(values) - 1) <= 1e-15 + 1e-16 * np.abs(values)).all()
    assert_allclose(logarithms, np.log(exponentials), rtol=1e-15)


def make_problem(X, kinds, weights, max_entries=32, edges=None):
    schema = Schema.infer(X, kinds)
    layout = ParameterLayout.from_schema(schema, np.isnan(X).any(axis=0).tolist(), max_entries)
    dataset = ArrayDataset(layout.pack_rows(Table(X))[0], weights, edges=edges)
    total = len(X) if weights is None else weights.sum()
    return EMProblem(
        dataset, LatentClassFamily(layout, np.full(layout.n_numeric, 1e-9)), total, len(X)
    )


def draw_parameters(layout, n_starts, n_classes, rng):
    def draw_probabilities(count, *shape):
        return rng.dirichlet(np.full(count, 3.0), shape)

    numeric_shape = (n_starts, n_classes, layout.n_numeric)
    levels = [
        draw_probabilities(count, n_starts, n_classes) for count in np.diff(layout.level_edges)
    ]
    parts = [*levels, rng.normal(size=numeric_shape), rng.uniform(2, 4, numeric_shape)]
    return np.concatenate([draw_probabilities(n_classes, n_starts)[..., None], *parts], axis=2)


@given(
    st.integers(0, 1000),
    st.sampled_from([1, 2, 3, 7, 16, 21]),
    st.sampled_from([1, 2, 3, 5, 9, 17, 35]),
    st.lists(st.sampled_from([2, 3, 5, 40]), max_size=6),
    st.integers(0, 3),
    st.sampled_from([0, 0.2]),
    st.sampled_from([1, 32, 256]),
    st.booleans(),
)
def test_em_step_matches_reference(
    seed, n_starts, n_classes, levels, n_numeric, missing_fraction, max_entries, is_weighted
):
    rng = np.random.default_rng(seed)
    X, kinds, _ = reference.make_survey(
        seed, 150, 3, levels, n_numeric if levels else 2, missing_fraction
    )
    weights = rng.choice([0.5, 1, 3], len(X)) if is_weighted else np.ones(len(X))
    problem = make_problem(
        X, kinds, weights if is_weighted else None, max_entries, [0, 1, 131, 150]
    )
    parameters = draw_parameters(problem.family.layout, n_starts, n_classes, rng)
    codes = problem.family.layout.schema.encode(X).values
    for start, updated, log_likelihood in zip(
        parameters, *run_em_step(problem, parameters), strict=True
    ):
        model = LatentClassModel.from_parameters(problem.family.layout, start)
        expected, expected_log_likelihood = reference.run_em_step(model, codes, weights)
        assert_allclose(log_likelihood, expected_log_likelihood, rtol=1e-12)
        assert_allclose(updated, expected, rtol=1e-9, atol=2e-12)
    scores = model.score(X)
    probabilities, log_likelihoods = reference.compute_posteriors(model, codes)
    assert_allclose(scores.probabilities, probabilities, atol=1e-12)
    assert_allclose(scores.log_likelihoods, log_likelihoods, atol=1e-11)
    labels = np.where(np.isnan(codes).all(axis=1), -1, probabilities.argmax(axis=1))
    assert_array_equal([scores.labels, model.classify(X)[0]], [labels, labels])


def test_squarem_is_monotonic_and_faster_than_unaccelerated_em():
    X, kinds, _ = reference.make_survey(3, 2000, 4, [2] * 9, missing_fraction=0.1)
    problem = make_problem(X, kinds, None)
    starts = draw_parameters(problem.family.layout, 8, 4, np.random.default_rng(0))
    results = [run_em(problem, starts, 0, n_passes) for n_passes in range(1, 92, 3)]
    log_likelihoods = np.array([result.log_likelihoods for result in results])
    assert (np.diff(log_likelihoods, axis=0) > -1e-8).all()
    assert_allclose(
        run_em_step(problem, results[-1].parameters)[1], log_likelihoods[-1], rtol=1e-13
    )
    for _ in range(2 * 91):
        starts, unaccelerated = run_em_step(problem, starts)
    assert np.median(log_likelihoods[-1]) > np.median(unaccelerated)
