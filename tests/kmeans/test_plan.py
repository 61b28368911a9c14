"""Which plan a shape selects, and that a fit follows its plan."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from covey.dataset.array import ArrayDataset
from covey.kmeans.assignment.brute_force import BruteForceAssignment
from covey.kmeans.assignment.hamerly import HamerlyAssignment
from covey.kmeans.assignment.precision import QuantizationPolicy
from covey.kmeans.assignment.yinyang import YinyangAssignment
from covey.kmeans.convergence import StopCriteria
from covey.kmeans.fit import fit_kmeans
from covey.kmeans.kernels.centers import CenterSet
from covey.kmeans.plan import AssignmentMethod, LloydPlan, Precision, select_plan
from covey.kmeans.settings import KMeansSettings
from covey.runtime.arrays import as_read_only
from tests.kmeans.reference import create_solver, generate_blobs


def select_plan_for_shape(n_rows, n_columns, n_clusters, dtype=np.float32, **settings):
    values = np.broadcast_to(dtype(0), (n_rows, n_columns))
    return select_plan(ArrayDataset(values), KMeansSettings(n_clusters, **settings))


@pytest.mark.parametrize(
    ("shape", "assignment", "use_fused_loop", "reduced_dimension", "use_grid_coreset"),
    [
        ((5000, 2, 15), AssignmentMethod.BRUTE_FORCE, True, 0, False),
        ((1_000_000, 3, 16), AssignmentMethod.BRUTE_FORCE, False, 0, True),
        ((200_000, 32, 100), AssignmentMethod.HAMERLY, False, 0, False),
        ((60_000, 784, 10), AssignmentMethod.HAMERLY, False, 32, False),
        ((100_000, 128, 1000), AssignmentMethod.YINYANG, False, 0, False),
    ],
    ids=str,
)
def test_shape_selects_plan(shape, assignment, use_fused_loop, reduced_dimension, use_grid_coreset):
    plan = select_plan_for_shape(*shape)
    assert (plan.lloyd.assignment, plan.lloyd.use_fused_loop) == (assignment, use_fused_loop)
    assert plan.search.reduced_dimension == reduced_dimension
    assert plan.search.use_grid_coreset == use_grid_coreset


def test_cosine_excludes_grid_coreset():
    assert not select_plan_for_shape(1_000_000, 3, 16, metric="cosine").search.use_grid_coreset


def test_array_init_selects_no_sample_and_no_search():
    plan = select_plan_for_shape(100_000, 3, 2, init=np.eye(2, 3), refine=False)
    assert (plan.sample_size, plan.search) == (0, None)


def test_large_uint8_input_is_neither_cached_nor_quantized():
    assert select_plan_for_shape(10_000, 100, 100, np.uint8).cache_converted_blocks
    plan = select_plan_for_shape(10_000_000, 100, 100, np.uint8)
    assert not plan.cache_converted_blocks
    assert plan.lloyd.precision is Precision.FLOAT32


def test_large_image_keeps_brute_force():
    plan = select_plan_for_shape(100_000_000, 3, 16, np.uint8)
    assert plan.lloyd.assignment is AssignmentMethod.BRUTE_FORCE


def test_only_small_sparse_sample_is_densified():
    for n_columns, expected in (100, True), (10_000, False):
        dataset = ArrayDataset(sparse.eye_array(1000, n_columns, format="csr"))
        assert select_plan(dataset, KMeansSettings(3)).search.densify_sample == expected


@pytest.mark.parametrize(
    ("path", "strategy_class"),
    [
        ("fused", BruteForceAssignment),
        ("brute force", BruteForceAssignment),
        ("Hamerly, float32", HamerlyAssignment),
        ("Yinyang, float32", YinyangAssignment),
    ],
)
def test_run_uses_strategy_of_plan(path, strategy_class):
    X, iterations = generate_blobs(300, 3, 6), []
    run = create_solver(path, X, 6).run(
        X[:6], StopCriteria(3, 0.0), lambda n_iter, _: iterations.append(n_iter)
    )
    assert {type(state.strategy) for state in run.backend._states} == {strategy_class}
    assert iterations == ([3] if path == "fused" else [1, 2, 3])


def test_block_is_quantized_once_amortized_and_until_too_ambiguous():
    X = as_read_only(generate_blobs(1000, 9, 4))
    centers = CenterSet.create_for_dataset(X[:34].copy(), ArrayDataset(X))
    policy = QuantizationPolicy(LloydPlan(precision=Precision.INT16))
    for n_ambiguous, is_quantized in (0, False), (10, True), (900, True), (0, False):
        assert bool(policy.quantize_if_amortized(X, centers, 1000)) == is_quantized
        policy.record_search(1000, n_ambiguous)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_block_cache_does_not_change_fit(metric):
    dataset = ArrayDataset(np.asfortranarray(generate_blobs(17_000, 100, 5)))
    settings, fits = KMeansSettings(5, metric=metric, max_iter=3), set()
    for should_cache in True, False:
        plan = replace(select_plan(dataset, settings), cache_converted_blocks=should_cache)
        fits.add(pickle.dumps(fit_kmeans(dataset, settings, np.random.default_rng(0), plan=plan)))
    assert len(fits) == 1


def test_cached_blocks_are_transformed_once_and_not_shared_with_views():
    starts = []
    dataset = ArrayDataset(np.ones((4, 1)), edges=[0, 1, 4])
    cached = dataset.map(lambda block: starts.append(block.start) or block).cache_blocks()
    for _ in range(2):
        assert cached.reduce(lambda block: block.values.sum(), np.add) == 4
    assert sorted(starts) == [0, 1]
    doubled = cached.map(lambda block: block._replace(values=2 * block.values))
    assert doubled.reduce(lambda block: block.values.sum(), np.add) == 8


def test_rejected_int16_copy_does_not_exclude_yinyang():
    plan = select_plan_for_shape(1_000_000, 256, 256, np.uint8)
    assert plan.lloyd.precision is Precision.FLOAT32
    assert plan.lloyd.assignment is AssignmentMethod.YINYANG


def test_sparse_reduction_does_not_depend_on_available_memory(monkeypatch):
    n_rows, n_entries = 200_000, 30
    indices = np.tile(np.arange(n_entries, dtype=np.int32), n_rows)
    indptr = np.arange(n_rows + 1, dtype=np.int32) * n_entries
    dataset = ArrayDataset(
        sparse.csr_array((np.ones(len(indices)), indices, indptr), (n_rows, 20_000))
    )
    monkeypatch.setattr("covey.kmeans.plan.get_available_bytes", lambda: 0)
    assert select_plan(dataset, KMeansSettings(210)).search.reduced_dimension > 0
