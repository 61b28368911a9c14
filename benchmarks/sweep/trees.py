"""Distances, trees and the two tree estimators, against SciPy, fastcluster, scikit-learn and R."""

import warnings
from functools import partial

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score, nan_euclidean_distances
from sklearn.neighbors import KNeighborsClassifier

import covey
from benchmarks.case import Case
from benchmarks.r import time_in_r
from benchmarks.workload import require
from benchmarks.workloads.agglomerative import LINKAGES, check_heights, select_peers, verify_merges
from benchmarks.workloads.distances import check_distances, make_mixed_table
from benchmarks.workloads.divisive import (
    check_diana,
    check_leaf_order,
    compute_sse,
    make_linkage_and_distances,
    run_bisecting_kmeans,
    run_r_diana,
)
from covey.hierarchy.tree.outlier_clusters import StrayRowsWarning

N_CLUSTERS = 6
METRICS = (
    *("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"),
    *("hamming", "canberra"),
)


def make_table_factory(n_columns):
    return lambda spec: spec.make_table(n_columns)


def to_float64(X):
    return np.asarray(X, np.float64)


def make_rows_with_missing(spec):
    X = spec.make_table(12)
    X[:, 1:][np.random.default_rng(0).random((len(X), 11)) < 0.1] = np.nan
    return X


def make_boolean_rows(spec):
    X = spec.make_table(23)
    return np.median(X, axis=0) < X


def make_mixed_frame(spec):
    return make_mixed_table(spec.distribution, spec.n_rows)


def check_nan_distances(_, result, peer_results):
    expected = squareform(peer_results["scikit-learn"], checks=False)
    require(np.allclose(result, expected, 1e-6, 1e-4), "distances differ from scikit-learn's")


def iter_distance_cases():
    for metric in METRICS:
        run_covey, run_peer = (
            partial(function, metric=metric) for function in (covey.distances, pdist)
        )
        yield Case(
            f"distances {metric}",
            400,
            make_table_factory(23),
            run_covey,
            check_distances,
            {"SciPy": run_peer},
            2,
        )
    run_covey, run_peer = (
        partial(function, metric="jaccard") for function in (covey.distances, pdist)
    )
    yield Case(
        "distances jaccard",
        400,
        make_boolean_rows,
        run_covey,
        check_distances,
        {"SciPy": run_peer},
        2,
        (),
    )
    peers = {"scikit-learn": nan_euclidean_distances}
    yield Case(
        "distances with gaps",
        400,
        make_rows_with_missing,
        covey.distances,
        check_nan_distances,
        peers,
        2,
        (),
    )
    gower = partial(covey.distances, metric="gower")
    peers = {"R": partial(time_in_r, call='daisy(x, "gower")', result_expression="result")}
    yield Case("distances gower", 250, make_mixed_frame, gower, check_distances, peers, 2, ())


def run_fastcluster(X, method, metric):
    import fastcluster

    return fastcluster.linkage(X, method, metric)[:, 2]


def make_metric_case(method, metric):
    return Case(
        f"linkage {method} {metric}",
        500,
        make_table_factory(23),
        lambda X: covey.linkage(X, method, metric),
        lambda X, Z, _: verify_merges(to_float64(X), Z, method, metric),
        {"fastcluster": partial(run_fastcluster, method=method, metric=metric)},
        complexity_exponent=2,
    )


def make_method_case(method):
    return Case(
        f"linkage {method}",
        500,
        make_table_factory(11),
        lambda X: covey.linkage(X, method),
        lambda X, Z, peer_results: check_heights(to_float64(X), Z, peer_results, method),
        {
            name: lambda X, peer=peer: peer(np.ascontiguousarray(X, np.float64))
            for name, peer in select_peers(method, 500).items()
        },
        complexity_exponent=2,
    )


def make_rows_and_distances(spec):
    X = spec.make_table(7)
    return X, pdist(X)


def make_precomputed_case(method):
    return Case(
        f"linkage {method}, given distances",
        500,
        make_rows_and_distances,
        lambda inputs: covey.linkage(inputs[1], method),
        lambda inputs, Z, peer_results: check_heights(inputs[0], Z, peer_results, method),
        {"fastcluster": lambda inputs: run_fastcluster(inputs[1], method, "euclidean")},
        complexity_exponent=2,
        containers=(),
    )


def make_weighted_rows(spec):
    return spec.make_table(5), np.arange(spec.n_rows) % 4


def check_weighted_ward(inputs, Z, _):
    repeated = np.repeat(to_float64(inputs[0]), inputs[1], axis=0)
    scatter = repeated.var(axis=0).sum() * len(repeated)
    require(np.isclose(Z[:, 2] @ Z[:, 2] / 2, scatter, 1e-9), "heights do not sum to the SSE")


def iter_linkage_cases():
    yield from map(make_method_case, LINKAGES)
    yield make_metric_case("average", "cosine")
    yield make_metric_case("complete", "correlation")
    yield make_metric_case("single", "cityblock")
    yield make_metric_case("average", "canberra")
    yield from map(make_precomputed_case, ("single", "average", "ward"))
    yield Case(
        "linkage ward, with weights",
        10_000,
        make_weighted_rows,
        lambda inputs: covey.linkage(inputs[0], "ward", sample_weight=inputs[1]),
        check_weighted_ward,
    )
    yield Case(
        "linkage diana",
        80,
        make_table_factory(11),
        lambda X: covey.linkage(X, "diana"),
        lambda X, Z, _: check_diana(to_float64(X), covey.Tree(Z), {}),
        {"R": lambda X: run_r_diana(to_float64(X))},
        complexity_exponent=2,
    )


def make_ward_linkage(spec):
    return covey.linkage(spec.make_table(3), "ward")


def make_ward_linkage_and_distances(spec):
    return make_ward_linkage(spec), pdist(spec.make_table(3))


def check_same_partition(_, labels, peer_results):
    for name, expected in peer_results.items():
        require(adjusted_rand_score(labels, expected) == 1, f"the clusters differ from {name}'s")


def check_matches_scipy(_, result, peer_results):
    require(np.allclose(result, peer_results["SciPy"], 1e-9, 0), "the result differs from SciPy's")


def check_cluster_sizes(_, labels, __):
    sizes = np.bincount(labels[labels >= 0])
    require(len(sizes) == N_CLUSTERS and sizes.min() >= 5, "the clusters are too few or too small")


def check_coefficient(Z, coefficient, _):
    leaf_merge_heights = np.repeat(Z[:, 2], (Z[:, :2] <= len(Z)).sum(axis=1))
    require(
        np.isclose(coefficient, 1 - leaf_merge_heights.mean() / Z[-1, 2]),
        "the coefficient is wrong",
    )


def check_newick(Z, text, _):
    require(text.count("(") == text.count(",") == len(Z), "the text does not hold every merge")


def check_single_outlier(_, outliers, __):
    require(outliers.stray_sizes == (1,), "the stray row was missed")


def make_tree_case(
    name,
    run_covey,
    check,
    run_scipy=None,
    base_row_count=10_000,
    make_input=make_ward_linkage,
    complexity_exponent=1,
):
    """Each call starts from the linkage matrix, as SciPy's do, so its time includes validation."""
    peers = {"SciPy": run_scipy} if run_scipy else {}
    return Case(
        f"Tree.{name}", base_row_count, make_input, run_covey, check, peers, complexity_exponent, ()
    )


def iter_tree_cases():
    Tree, fcluster = covey.Tree, hierarchy.fcluster
    yield make_tree_case(
        "cut by count",
        lambda Z: Tree(Z).cut(N_CLUSTERS),
        check_same_partition,
        lambda Z: fcluster(Z, N_CLUSTERS, "maxclust"),
    )
    yield make_tree_case(
        "cut by height",
        lambda Z: Tree(Z).cut(height=Z[-40, 2]),
        check_same_partition,
        lambda Z: fcluster(Z, Z[-40, 2], "distance"),
    )
    yield make_tree_case(
        "cut with noise", lambda Z: Tree(Z).cut(N_CLUSTERS, min_cluster_size=5), check_cluster_sizes
    )
    yield make_tree_case(
        "stray_rows",
        lambda Z: Tree(Z).stray_rows(np.arange(len(Z) + 1) // len(Z)),
        check_single_outlier,
    )
    yield make_tree_case("coefficient", lambda Z: Tree(Z).coefficient(), check_coefficient)
    yield make_tree_case("to_newick", lambda Z: Tree(Z).to_newick(), check_newick)
    yield make_tree_case(
        "leaf_order", lambda Z: Tree(Z).leaf_order(), check_matches_scipy, hierarchy.leaves_list
    )
    yield make_tree_case(
        "cophenetic",
        lambda Z: Tree(Z).cophenetic(),
        check_matches_scipy,
        hierarchy.cophenet,
        500,
        complexity_exponent=2,
    )
    yield make_tree_case(
        "cophenetic_correlation",
        lambda inputs: Tree(inputs[0]).cophenetic_correlation(inputs[1]),
        check_matches_scipy,
        lambda inputs: hierarchy.cophenet(*inputs)[0],
        500,
        make_ward_linkage_and_distances,
        complexity_exponent=2,
    )
    yield make_tree_case(
        "optimally_ordered",
        lambda inputs: Tree(inputs[0]).optimally_ordered(inputs[1]).leaf_order(),
        check_leaf_order,
        lambda inputs: hierarchy.leaves_list(hierarchy.optimal_leaf_ordering(*inputs)),
        100,
        lambda spec: make_linkage_and_distances(spec.distribution, spec.n_rows, 11),
        complexity_exponent=3,
    )


def fit_without_warning(estimator, X):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", StrayRowsWarning)
        return estimator.fit(X)


def fit_divisive(X, method):
    return fit_without_warning(covey.DivisiveClustering(N_CLUSTERS, method=method), X)


def fit_agglomerative(X):
    return fit_without_warning(covey.AgglomerativeClustering(N_CLUSTERS), X)


def check_agglomerative(X, model, _):
    verify_merges(to_float64(X), model.tree_.matrix, "ward")
    expected = hierarchy.fcluster(model.tree_, N_CLUSTERS, "maxclust")
    check_same_partition(X, model.labels_, {"fcluster": expected})


def check_sse_heights(X, model, _):
    """Check that the heights of the clusters below the highest splits sum to their SSE."""
    Z, n_rows = model.tree_.matrix, len(X)
    nodes = Z[1 - N_CLUSTERS :, :2].astype(int).ravel()
    cluster_nodes = nodes[(nodes >= n_rows) & (nodes < 2 * n_rows - N_CLUSTERS)]
    total_sse = compute_sse(to_float64(X), model.labels_)
    require(
        np.isclose(Z[cluster_nodes - n_rows, 2].sum(), total_sse),
        "heights are not the clusters' errors",
    )


def fit_full_tree(X):
    model = fit_divisive(X, "sse")
    return model, model.tree_


def make_category_codes(spec):
    return np.unique(spec.make_table(9).round() % 5, return_inverse=True)[1].reshape(-1, 9)


def check_impurities(codes, model, _):
    check_sse_heights(np.eye(5)[codes].reshape(len(codes), -1), model, _)


def make_predict_case(name, fit, n_columns, base_row_count):
    def make_input(spec):
        X = spec.make_table(n_columns)
        model, X_new = fit(X), spec._replace(n_rows=spec.n_rows + 1).make_table(n_columns)
        return model, KNeighborsClassifier(1).fit(X, model.labels_), X, X_new

    def check(inputs, labels, _):
        model, _, X, X_new = inputs
        distances = cdist(to_float64(X_new)[:100], to_float64(X))
        assigned_distances = np.where(model.labels_ == labels[:100, None], distances, np.inf).min(
            axis=1
        )
        require(
            np.allclose(assigned_distances, distances.min(axis=1)),
            "a label is not that of the nearest row",
        )

    peers = {"scikit-learn": lambda inputs: inputs[1].predict(inputs[3])}
    return Case(
        name,
        base_row_count,
        make_input,
        lambda inputs: inputs[0].predict(inputs[3]),
        check,
        peers,
        2,
    )


def iter_estimator_cases():
    peers = {"scikit-learn": lambda X: AgglomerativeClustering(N_CLUSTERS).fit(X)}
    yield Case(
        "AgglomerativeClustering.fit",
        500,
        make_table_factory(11),
        fit_agglomerative,
        check_agglomerative,
        peers,
        2,
    )
    yield make_predict_case("AgglomerativeClustering.predict, narrow", fit_agglomerative, 5, 5000)
    yield make_predict_case("AgglomerativeClustering.predict, wide", fit_agglomerative, 90, 1000)
    yield Case(
        "DivisiveClustering.fit diana",
        1000,
        make_table_factory(11),
        partial(fit_divisive, method="diana"),
        lambda X, model, _: check_diana(to_float64(X), model.tree_, {}),
        complexity_exponent=2,
    )
    fit_sse = partial(fit_divisive, method="sse")
    peers = {"scikit-learn": partial(run_bisecting_kmeans, n_clusters=N_CLUSTERS)}
    yield Case(
        "DivisiveClustering.fit sse",
        20_000,
        make_table_factory(11),
        fit_sse,
        check_sse_heights,
        peers,
    )
    yield Case(
        "DivisiveClustering.tree_ sse",
        5000,
        make_table_factory(11),
        fit_full_tree,
        lambda X, result, _: check_sse_heights(X, result[0], _),
    )
    fit_gini = partial(fit_divisive, method="gini")
    yield Case(
        "DivisiveClustering.fit gini",
        5000,
        make_category_codes,
        fit_gini,
        check_impurities,
        containers=(),
    )
    yield make_predict_case("DivisiveClustering.predict", fit_sse, 11, 2000)


CASES = [*iter_distance_cases(), *iter_linkage_cases(), *iter_tree_cases(), *iter_estimator_cases()]
