"""The silhouette, choosing k, stability, confidence, profiles and the comparison of methods."""

from functools import partial

import numpy as np

import covey
from benchmarks.case import Case
from benchmarks.workload import require
from benchmarks.workloads import evaluation

K = 5
N_RESAMPLES = 10
SAMPLE_SIZE = 2000


def make_rows(spec):
    return spec.make_table(9)


def make_fitted_model(spec):
    X = make_rows(spec)
    return X, covey.KMeans(K).fit(X)


def make_labeled_rows(spec):
    X, model = make_fitted_model(spec)
    return X, model.labels_


def compute_sklearn_score(inputs, **options):
    from sklearn.metrics import silhouette_score

    return silhouette_score(*inputs, **options)


def check_score(_, result, peer_results):
    difference = abs(result - peer_results["scikit-learn"])
    require(difference < 1e-6 + 6 * result.standard_error, f"the scores differ by {difference:.1e}")


def make_silhouette_case(metric):
    return Case(
        f"silhouette_samples, {metric}",
        800,
        make_labeled_rows,
        partial(evaluation.run_covey_silhouette, metric=metric),
        evaluation.check_silhouette_values,
        {"scikit-learn": partial(evaluation.run_sklearn_silhouette, metric=metric)},
        complexity_exponent=2,
    )


def score_scipy_cuts(X):
    from scipy.cluster.hierarchy import fcluster, linkage

    tree = linkage(np.asarray(X, np.float64), "ward")
    return [
        compute_sklearn_score((X, fcluster(tree, k, "maxclust"))) for k in evaluation.K_RANGE[1:]
    ]


def check_exact_silhouette(X, choice, _):
    labels = choice.labels_at(3)
    expected = compute_sklearn_score((np.asarray(X)[labels >= 0], labels[labels >= 0]))
    require(abs(choice.scores["silhouette"][2] - expected) < 1e-6, "the silhouette differs")


def run_sklearn_bootstrap(inputs):
    from sklearn.cluster import KMeans
    from sklearn.metrics.cluster import contingency_matrix

    X, labels, rng, mean_jaccards = np.asarray(inputs[0]), inputs[1], np.random.default_rng(0), []
    for _ in range(N_RESAMPLES):
        row_indices = np.unique(rng.integers(len(X), size=len(X)))
        intersections = contingency_matrix(
            labels[row_indices], KMeans(K, random_state=0).fit_predict(X[row_indices])
        )
        unions = (
            intersections.sum(axis=0) + intersections.sum(axis=1, keepdims=True) - intersections
        )
        mean_jaccards.append((intersections / unions).max(axis=1).mean())
    return np.mean(mean_jaccards)


def run_covey_bootstrap(inputs):
    return covey.stability(covey.KMeans(K), inputs[0], labels=inputs[1], n_resamples=N_RESAMPLES)


def check_stability(_, result, peer_results):
    # A single k-means initialization can miss the optimum, which only lowers the stability.
    require(
        peer_results["scikit-learn"] - 0.15 < result.mean <= 1,
        f"a mean Jaccard of {result.mean:.2f}",
    )


def compute_sklearn_margins(inputs):
    from sklearn.metrics import euclidean_distances

    distances = np.partition(euclidean_distances(inputs[0], inputs[1].cluster_centers_), 1)
    return 1 - distances[:, 0] / distances[:, 1]


def check_margins(_, result, peer_results):
    require(np.allclose(result, peer_results["scikit-learn"], atol=1e-5), "the confidences differ")


def summarize_with_pandas(inputs):
    return evaluation.summarize_with_pandas((np.asarray(inputs[0]), inputs[1]))


def check_agreement(_, comparison, __):
    from sklearn.metrics import adjusted_rand_score

    expected = adjusted_rand_score(comparison.labels["k-means"], comparison.labels["Ward"])
    require(np.isclose(comparison.agreement["Ward"][0], expected), "the Rand index differs")


CASES = [
    make_silhouette_case("euclidean"),
    make_silhouette_case("manhattan"),
    make_silhouette_case("cosine"),
    Case(
        "silhouette_score",
        800,
        make_labeled_rows,
        lambda inputs: covey.silhouette_score(*inputs),
        check_score,
        {"scikit-learn": compute_sklearn_score},
        complexity_exponent=2,
    ),
    Case(
        "silhouette_score, sampled",
        50_000,
        make_labeled_rows,
        lambda inputs: covey.silhouette_score(*inputs, sample_size=SAMPLE_SIZE),
        check_score,
        {"scikit-learn": partial(compute_sklearn_score, sample_size=SAMPLE_SIZE, random_state=0)},
    ),
    Case(
        "choose_k, k-means",
        400,
        make_rows,
        covey.choose_k,
        lambda X, *results: evaluation.check_k_range(np.asarray(X), *results),
        {"scikit-learn": evaluation.run_sklearn_k_range},
        complexity_exponent=2,
    ),
    Case(
        "choose_k, Ward",
        400,
        make_rows,
        lambda X: covey.choose_k(X, estimator=covey.AgglomerativeClustering()),
        check_exact_silhouette,
        {"SciPy and scikit-learn": score_scipy_cuts},
        complexity_exponent=2,
    ),
    Case(
        "stability",
        5000,
        make_labeled_rows,
        run_covey_bootstrap,
        check_stability,
        {"scikit-learn": run_sklearn_bootstrap},
    ),
    Case(
        "confidence",
        50_000,
        make_fitted_model,
        lambda inputs: covey.confidence(inputs[1], inputs[0]),
        check_margins,
        {"scikit-learn": compute_sklearn_margins},
    ),
    Case(
        "profile",
        30_000,
        make_labeled_rows,
        lambda inputs: covey.profile(*inputs),
        evaluation.check_summary,
        {"pandas": summarize_with_pandas},
    ),
    Case(
        "compare",
        300,
        make_rows,
        partial(covey.compare, k=K),
        check_agreement,
        complexity_exponent=2,
        containers=(),
    ),
]
