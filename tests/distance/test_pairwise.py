import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from threadpoolctl import threadpool_limits

import covey
from covey.distance.dispatch import fill_row
from covey.distance.nearest_row import find_unambiguous_nearest
from covey.distance.pairwise import create_distance_provider
from covey.distance.precomputed import get_condensed_offset, unravel_condensed_index
from covey.runtime.jit import kernel
from tests.distance.reference import NATIVE_METRICS, SCIPY_NAMES, compute_cross_distances
from tests.support import TWO_PAIRS, build_reference_table, load_reference_cases, make_column

CASES = load_reference_cases("distance")


def make_table(n_rows=37, n_columns=7, missing_fraction=0.0, seed=0):
    """Return multiples of 0.5 with many zeros and ties. No row is constant, ignoring NaN."""
    rng = np.random.default_rng(seed)
    X = np.round(2 * rng.normal(size=(n_rows, n_columns))) / 2
    X[rng.random(X.shape) < missing_fraction] = np.nan
    row_indices = np.arange(n_rows)
    X[row_indices, row_indices % n_columns], X[row_indices, (row_indices + 1) % n_columns] = 5, -4
    return X


@pytest.mark.parametrize("name", CASES)
def test_distances_match_r(name):
    case_input = CASES[name]["input"]
    frame, kinds = build_reference_table(CASES[name])
    actual = covey.distances(
        frame,
        case_input["metric"],
        kinds=kinds if case_input["metric"] == "gower" else None,
        column_weights=case_input.get("column_weights"),
    )
    assert_allclose(actual, np.array(CASES[name]["expected"]["distances"], float), atol=1e-12)


@pytest.mark.parametrize("metric", NATIVE_METRICS)
@pytest.mark.parametrize("shape", [(2, 3), (37, 7), (1100, 3), (70, 300)])
def test_distances_match_scipy(metric, shape):
    X = make_table(*shape)
    assert_allclose(
        covey.distances(X, metric), pdist(X, SCIPY_NAMES.get(metric, metric)), atol=1e-14
    )


@pytest.mark.parametrize("metric", NATIVE_METRICS)
@pytest.mark.parametrize("missing_fraction", [0, 0.6])
def test_column_weights_and_missing_values(metric, missing_fraction):
    X = np.c_[make_table(21, missing_fraction=missing_fraction), np.arange(21)]
    weights = np.array([1, 0.5, 3, 1, 2, 0.1, 7, 0])
    expected = squareform(compute_cross_distances(X, X, metric, weights), checks=False)
    assert_allclose(covey.distances(X, metric, column_weights=weights), expected, atol=1e-12)


@kernel
def fill_single_row(source, row, start, stop, out):
    fill_row(source, row, source, start, stop, out)


@pytest.mark.parametrize(
    ("metric", "missing_fraction"),
    [("euclidean", 0), ("correlation", 0.2), ("gower", 0.2), ("canberra", 0)],
)
def test_tiles_and_rows_are_bitwise_equal_and_stay_in_bounds(metric, missing_fraction):
    provider = create_distance_provider(make_table(53, missing_fraction=missing_fraction), metric)
    full_matrix, rng = provider.to_square(), np.random.default_rng(0)
    assert_array_equal(full_matrix, full_matrix.T)
    assert_array_equal(squareform(full_matrix, checks=False), provider.to_condensed())
    for _ in range(100):
        (row_start, row_stop), (start, stop) = np.sort(rng.integers(54, size=(2, 2))).tolist()
        out, expected = np.full((2, 56, 56), -1.0)
        expected[1 : 1 + row_stop - row_start, : stop - start] = full_matrix[
            row_start:row_stop, start:stop
        ]
        provider.fill_distances(row_start, row_stop, start, stop, out[1:])
        assert_array_equal(out, expected)
        if row_start < row_stop:
            out[1] = -1
            fill_single_row(provider.source, row_start, start, stop, out[1])
            assert_array_equal(out, expected)


@pytest.mark.parametrize("form", ["rows", "condensed", "square", "seuclidean"])
def test_take_preserves_distances(form):
    X, rows, others = make_table(), np.array([30, 2, 17, 5]), np.array([1, 36, 2])
    full_matrix = create_distance_provider(
        X, "seuclidean" if form == "seuclidean" else "gower"
    ).to_square()
    provider = {
        "rows": lambda: create_distance_provider(X, "gower"),
        "seuclidean": lambda: create_distance_provider(X, "seuclidean"),
        "condensed": lambda: create_distance_provider(squareform(full_matrix), "precomputed"),
        "square": lambda: create_distance_provider(full_matrix, "precomputed"),
    }[form]()
    assert_array_equal(provider.take(rows).to_square(), full_matrix[np.ix_(rows, rows)])
    out = np.empty((4, 3))
    provider.take(rows).fill_distances(0, 4, 0, 3, out, provider.take(others))
    assert_array_equal(out, full_matrix[np.ix_(rows, others)])


@pytest.mark.parametrize(
    ("metric", "options"),
    [("minkowski", {"p": 3}), ("seuclidean", {}), ("mahalanobis", {}), ("braycurtis", {})],
)
def test_non_native_metrics_match_scipy_across_tiles(metric, options):
    X = make_table(700)
    assert_allclose(covey.distances(X, metric, **options), pdist(X, metric, **options))


def test_callable_metric():
    assert covey.distances(make_column(0, 1, 5), lambda a, b: abs(a - b)[0] ** 3).tolist() == [
        1,
        125,
        64,
    ]
    with pytest.raises(ValueError, match="returned -1"):
        covey.distances(make_column(0, 1, 5), lambda a, b: (a - b)[0])


@pytest.mark.parametrize(("alias", "name"), [("l2", "euclidean"), ("CityBlock", "manhattan")])
def test_metric_aliases(alias, name):
    assert_array_equal(covey.distances(make_table(), alias), covey.distances(make_table(), name))


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, np.float32, pd.DataFrame, pl.DataFrame, sparse.csr_array]
)
def test_input_containers(convert):
    assert_array_equal(covey.distances(convert(make_table())), covey.distances(make_table()))


def test_result_is_independent_of_thread_count():
    X = np.random.default_rng(0).normal(size=(900, 5))
    with threadpool_limits(1):
        single_threaded = covey.distances(X, "correlation")
    with threadpool_limits(3):
        assert_array_equal(covey.distances(X, "correlation"), single_threaded)


def test_offsets_and_extreme_scales_preserve_precision():
    expected = pdist(TWO_PAIRS)
    assert_array_equal(covey.distances(TWO_PAIRS + 1.7e9), expected)
    assert_allclose(
        covey.distances(TWO_PAIRS + 1.7e9, column_weights=[2]), expected * 2**0.5, 1e-14
    )
    for scale in (1e-200, 1e140):
        assert_allclose(covey.distances(TWO_PAIRS * scale), expected * scale, 1e-14)
        assert_allclose(
            covey.distances(make_table() * scale, "cosine"), pdist(make_table(), "cosine"), 1e-12
        )
    assert_allclose(covey.distances([[1, 0], [1, 1e-9]], "cosine"), 5e-19)


@pytest.mark.parametrize("X", [make_column(-2, -1, 0), [[1, 1], [2, np.nan], [3, 3]]])
def test_gower_divides_by_the_range(X):
    assert covey.distances(X, "gower").tolist() == [0.5, 1, 0.5]


def test_condensed_indices_exceed_int32():
    assert get_condensed_offset(70_000, 69_998) + 69_999 == 2_449_964_999
    assert unravel_condensed_index(70_000, 2_449_964_999) == (69_998, 69_999)
    assert [unravel_condensed_index(4, index) for index in range(6)] == list(
        zip(*np.triu_indices(4, 1), strict=True)
    )


def test_precomputed_matrix_tolerates_rounding_error():
    matrix = squareform(pdist(make_table()))
    perturbed = matrix + 1e-12 * np.tri(len(matrix))
    assert_array_equal(create_distance_provider(perturbed, "precomputed").to_square(), matrix)


@pytest.mark.parametrize(
    ("X", "metric", "options", "message"),
    [
        ([[1, 2, 3], [2, 4, 7], [5, 5, 5]], "correlation", {}, "Row 2 is constant"),
        ([[1, 2], [0, 0], [3, 1]], "cosine", {}, "Row 1 is all zeros"),
        (squareform([1.0, 5, 4]), "euclidean", {}, "metric='precomputed'.*contains observations"),
        (make_column(0, np.inf), "euclidean", {}, "infinity in row 1"),
        (make_column(0, 1e200), "sqeuclidean", {}, "too large to square"),
        (make_column(0, np.nan), "canberra", {}, "missing value"),
        (make_column(0, 1), "euclidian", {}, "Did you mean 'euclidean'"),
        (make_column(0, 1), "cosine", {"kinds": "nominal"}, "metric='gower'"),
        (make_column(0, 1), "gower", {"column_weights": {"age": 2}}, "'age'"),
        (make_column(0, 1), "gower", {"column_weights": [-1]}, "not negative"),
        (make_column(0, 1), "gower", {"column_weights": [1, 1]}, "1 columns"),
        ([[1, 2], [2, 4], [3, 6]], "mahalanobis", {}, "linearly dependent"),
        (pd.DataFrame({"town": ["a", "b"]}), "euclidean", {}, "'town'"),
        ([1.0, 2], "precomputed", {}, "X has 2"),
        ([1.0, 2, -3], "precomputed", {}, "rows 1 and 2 is -3"),
        ([[0, 1], [2, 0]], "precomputed", {}, "the reverse is 2"),
        ([[1, 0.5], [0.5, 1]], "precomputed", {}, "similarities"),
        (np.zeros((2, 3)), "precomputed", {}, "square or condensed"),
    ],
)
def test_invalid_input_raises(X, metric, options, message):
    with pytest.raises(ValueError, match=message):
        covey.distances(X, metric, **options)


def test_oversized_matrix_raises_before_allocation():
    with pytest.raises(MemoryError, match=r"2,000,000 rows needs 16\.0 TB"):
        covey.distances(np.zeros((2_000_000, 1)))


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "jaccard", "gower"])
def test_incomparable_rows_error_names_rows(metric):
    X = np.array([[1, 2], [3, np.nan], [2, 2.5], [np.nan, 4]])
    create_distance_provider(X[:3], metric).require_comparable()
    with pytest.raises(ValueError, match="Rows 1 and 3"):
        create_distance_provider(X, metric).require_comparable()


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_nearest_row_with_and_without_missing_values(metric):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(40, 6)), rng.normal(size=(20, 6))
    queries[::3, 1], queries[-1] = np.nan, np.nan
    expected = [*compute_cross_distances(queries[:-1], X, metric).argmin(axis=1), -1]
    assert (
        pickle.loads(pickle.dumps(create_distance_provider(X, metric)))
        .find_nearest_rows(queries, np.arange(40))
        .tolist()
        == expected
    )


@pytest.mark.parametrize("metric", ["cityblock", "canberra", "precomputed"])
def test_nearest_row_tie_selects_first_candidate(metric):
    X, queries, candidate_rows = (
        make_table(2500, 3),
        make_table(150, 3, seed=1),
        np.arange(0, 2500, 2),
    )
    query_distances = cdist(queries, X, "cityblock" if metric == "precomputed" else metric)
    if metric == "precomputed":
        X, queries = pdist(X, "cityblock"), query_distances
    actual = create_distance_provider(X, metric).find_nearest_rows(queries, candidate_rows)
    assert_array_equal(actual, candidate_rows[query_distances[:, candidate_rows].argmin(axis=1)])


@pytest.mark.parametrize(
    ("metric", "missing_fraction"), [("euclidean", 0), ("gower", 0.2), ("cosine", 0.2)]
)
def test_pair_distances_are_bitwise_equal_to_tiles(metric, missing_fraction):
    provider = create_distance_provider(make_table(missing_fraction=missing_fraction), metric)
    first, second = np.random.default_rng(0).integers(37, size=(2, 20_003))
    assert_array_equal(
        provider.compute_pair_distances(first, second), provider.to_square()[first, second]
    )


def test_kdtree_lookup_matches_brute_force():
    rng = np.random.default_rng(0)
    X, queries = rng.integers(60, size=(5000, 2)), rng.integers(-8, 250, size=(1200, 2)) / 4
    candidate_rows = np.arange(1, 5000, 2)
    assert 0.2 < np.mean(find_unambiguous_nearest(X[candidate_rows], queries) >= 0) < 0.95
    assert_array_equal(
        create_distance_provider(X).find_nearest_rows(queries, candidate_rows),
        candidate_rows[cdist(queries, X[candidate_rows]).argmin(axis=1)],
    )
