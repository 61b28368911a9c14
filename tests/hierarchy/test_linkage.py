import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import covey
from covey.distance.base import DistanceProvider
from covey.hierarchy.agglomerative import pairwise_linkage, plan
from covey.hierarchy.linkage import METHODS
from covey.runtime import memory
from tests.hierarchy.reference import assert_same_tree
from tests.support import (
    build_reference_table,
    is_same_partition,
    load_reference_cases,
    make_column,
)

R_CASES = {
    name: case
    for name, case in load_reference_cases("tree").items()
    if not name.startswith("diana")
}
ROWS = np.random.default_rng(0).normal(size=(40, 3))

parametrize_methods = pytest.mark.parametrize("method", METHODS)


@pytest.mark.parametrize("max_matrix_rows", [1, 1000])
@pytest.mark.parametrize("name", R_CASES)
def test_linkage_matches_r(name, max_matrix_rows, monkeypatch):
    monkeypatch.setattr(plan, "MAX_SMALL_ROWS", max_matrix_rows)
    monkeypatch.setattr(plan, "MAX_PAIRWISE_MATRIX_ROWS", max_matrix_rows)
    monkeypatch.setattr(pairwise_linkage, "MIN_ACTIVE_CLUSTERS", 5)
    case_input, expected = R_CASES[name]["input"], R_CASES[name]["expected"]
    table, kinds = build_reference_table(R_CASES[name])
    Z = covey.linkage(
        table,
        case_input["method"],
        case_input["metric"],
        sample_weight=case_input.get("row_weights"),
        kinds=kinds if case_input["metric"] == "gower" else None,
    )
    np.testing.assert_allclose(Z[:, 2], expected["heights"], rtol=1e-9)
    np.testing.assert_allclose(hierarchy.cophenet(Z), expected["cophenetic"], rtol=1e-9)
    for n_clusters, labels in expected["cuts"].items():
        assert is_same_partition(hierarchy.fcluster(Z, int(n_clusters), "maxclust"), labels)


@parametrize_methods
def test_scipy_accepts_a_tree_with_duplicates_and_weights(method):
    Z = covey.linkage(np.tile(ROWS, (20, 1)), method, sample_weight=np.arange(800) % 4)
    assert hierarchy.is_valid_linkage(Z, throw=True)
    assert sorted(hierarchy.dendrogram(Z, no_plot=True)["leaves"]) == list(range(800))
    assert hierarchy.fcluster(Z, 0, "distance").max() == 30


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        pl.DataFrame,
        pdist,
        lambda X: pdist(X).tolist(),
        lambda X: pd.Series(pdist(X)),
    ],
)
def test_input_containers(convert):
    assert_same_tree(covey.linkage(convert(ROWS), "ward"), hierarchy.linkage(ROWS, "ward"))


@parametrize_methods
@pytest.mark.parametrize("is_condensed", [False, True])
def test_inputs_are_not_modified(method, is_condensed):
    X = np.random.default_rng(0).normal(1e6, size=(800, 2))
    X, weights = pdist(X) if is_condensed else X, np.arange(1.0, 801)
    originals = X.copy(), weights.copy()
    covey.linkage(X, method, sample_weight=weights)
    np.testing.assert_array_equal(X, originals[0])
    np.testing.assert_array_equal(weights, originals[1])


def test_callable_metric():
    Z = covey.linkage(ROWS, "average", lambda a, b: abs(a - b).sum())
    assert_same_tree(Z, hierarchy.linkage(ROWS, "average", "cityblock"))


def test_square_distance_matrix_requires_precomputed_metric():
    square = squareform(pdist(make_column(0, 1, 5)))
    assert covey.linkage(square, metric="precomputed")[:, 2].tolist() == [1, 4]
    with pytest.raises(ValueError, match="metric='precomputed'"):
        covey.linkage(square)


def test_inversion_preserves_merge_order():
    Z = covey.linkage([[0, 0], [2, 0], [1, 1.8]], "centroid")
    np.testing.assert_allclose(Z, [[0, 1, 2, 2], [2, 3, 1.8, 3]])


def test_diana():
    assert covey.linkage(make_column(0, 1, 3, 10, 14), "diana")[:, 2].tolist() == [1, 3, 4, 14]


def test_optimal_ordering():
    Z = covey.linkage([[5, 8], [4, 9], [4, 6], [9, 7]], "complete", optimal_ordering=True)
    assert hierarchy.leaves_list(Z).tolist() in ([2, 1, 0, 3], [3, 0, 1, 2])


@parametrize_methods
@pytest.mark.parametrize("n_rows", [1, 2, 1500])
def test_identical_rows(method, n_rows):
    Z = covey.linkage(np.zeros((n_rows, 1)), method)
    assert Z.shape == (n_rows - 1, 4)
    assert not Z[:, 2].any()
    assert Z[:, 3].max(initial=1) == n_rows


@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
def test_geometric_linkages_reject_non_euclidean_metrics(method):
    with pytest.raises(ValueError, match=r"Euclidean distances only.*manhattan"):
        covey.linkage(ROWS, method, "manhattan")


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (ROWS, {"method": "wards"}, "method='wards'.*'diana'"),
        (ROWS, {"sample_weight": [1, 2]}, "40 rows"),
        (ROWS, {"sample_weight": np.full(40, 1e-200)}, "1e-200 in row 0"),
        (ROWS, {"sample_weight": np.full(40, 1e200)}, "1e.200 in row 0"),
        ([[1, 2], [3, np.inf]], {}, "infinity in row 1"),
        ([[1, 2], [1, np.nan], [np.nan, 2]], {}, "Rows 1 and 2"),
        ([[1, 2], [1, np.nan], [np.nan, 2]], {"sample_weight": [0, 0, 1]}, "Rows 1 and 2"),
        ([1, np.nan, 2], {}, "Rows 0 and 2"),
        ([1, -1, 2], {}, "rows 0 and 2"),
        (ROWS, {"method": "diana", "sample_weight": np.full(40, 1e200)}, "1e.200 in row 0"),
        ([1e250, 1, 1, 1e250, 1e250, 1], {"method": "ward"}, "too large"),
        ([1, 1.7e308, 1.7e308], {"method": "diana"}, "too large"),
        (np.full(600 * 599 // 2, 1e306), {"method": "diana"}, "too large"),
        ([[1, 2, 3], [2, 4, 7], [5, 5, 5]], {"metric": "correlation"}, "Row 2 is constant"),
    ],
)
def test_invalid_input_raises(X, options, message):
    with pytest.raises(ValueError, match=message):
        covey.linkage(X, **options)


@pytest.mark.parametrize(("method", "metric"), [("ward", "euclidean"), ("average", "canberra")])
def test_oversized_matrix_raises_before_computing_distances(method, metric, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 10**9)
    monkeypatch.setattr(DistanceProvider, "require_comparable", None)
    X = np.random.default_rng(0).normal(size=(100_000, 2))
    X[0, 0] = np.nan if method == "ward" else 0
    with pytest.raises(MemoryError, match=r"needs 40\.0 GB.*Single linkage needs no matrix"):
        covey.linkage(X, method, metric)


@pytest.mark.parametrize(
    ("method", "metric"),
    [
        *((method, "euclidean") for method in METHODS),
        ("single", "manhattan"),
        ("average", "cosine"),
        ("average", "correlation"),
    ],
)
def test_full_distance_matrix_is_not_allocated(method, metric, monkeypatch):
    monkeypatch.setattr(
        memory, "get_available_bytes", lambda: 80e6
    )  # The full matrix needs 256 MB.
    X = np.random.default_rng(0).normal(size=(8000, 3))
    assert covey.linkage(X, method, metric)[-1, 3] == 8000
