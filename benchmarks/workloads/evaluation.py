"""Cluster evaluation: the silhouette, k selection and profiles."""

from functools import partial

import numpy as np

import covey
from benchmarks.data import make_table
from benchmarks.workload import Workload, require

K_RANGE = range(1, 11)
SAMPLE_SIZE = 10_000


def make_labeled_rows(n_rows, n_columns, k, distribution):
    X = make_table(distribution, n_rows, n_columns, k)
    return X, covey.KMeans(k).fit(X).labels_


def run_covey_silhouette(inputs, metric):
    return covey.silhouette_samples(*inputs, metric=metric)


def run_sklearn_silhouette(inputs, metric):
    from sklearn.metrics import silhouette_samples

    return silhouette_samples(*inputs, metric=metric)


def check_silhouette_values(inputs, result, peer_results):
    difference = np.abs(result - peer_results["scikit-learn"]).max()
    require(difference < 1e-6, f"widths differ by {difference:.1e}")
    return f"widths within {difference:.0e}"


def make_silhouette_workload(name, shape, k, metric, target):
    return Workload(
        f"exact silhouette, {name}",
        partial(make_labeled_rows, *shape, k),
        partial(run_covey_silhouette, metric=metric),
        check_silhouette_values,
        {"scikit-learn": partial(run_sklearn_silhouette, metric=metric)},
        target,
    )


def estimate_sklearn_silhouette(inputs):
    from sklearn.metrics import silhouette_score

    return silhouette_score(*inputs, sample_size=SAMPLE_SIZE, random_state=0)


def check_estimate(inputs, result, peer_results):
    z_score = abs(result - peer_results["scikit-learn"]) / result.standard_error
    require(z_score < 6, f"the estimates are {z_score:.1f} standard errors apart")
    return f"{z_score:.1f} standard errors apart"


def run_sklearn_k_range(X):
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    fits = [KMeans(k, random_state=0).fit(X) for k in K_RANGE]
    return [fit.inertia_ for fit in fits], [silhouette_score(X, fit.labels_) for fit in fits[1:]]


def check_k_range(X, choice, peer_results):
    from sklearn.metrics import silhouette_score

    excess = (choice.scores["sse"].to_numpy() / peer_results["scikit-learn"][0]).max() - 1
    require(excess < 0.01, f"an SSE is {excess:.1%} higher")
    k = max(choice.k, 2)
    inliers = np.setdiff1d(np.arange(len(X)), choice.outliers)
    difference = abs(
        choice.scores["silhouette"][k - 1]
        - silhouette_score(X[inliers], choice.labels_at(k)[inliers])
    )
    require(difference < 1e-6, f"the silhouette is off by {difference:.1e}")
    return f"k={choice.k}; SSE at worst {excess:+.2%}; exact silhouette"


def make_choose_k_workload(name, shape, k, target):
    return Workload(
        f"choose_k, k=1..10, {name}",
        lambda distribution: make_table(distribution, *shape, k),
        lambda X: covey.choose_k(X, K_RANGE),
        check_k_range,
        {"scikit-learn": run_sklearn_k_range},
        target,
    )


def summarize_with_pandas(inputs):
    import pandas as pd

    frame = pd.DataFrame(inputs[0])
    return frame.groupby(inputs[1]).agg(["mean", "std", "median"]), frame.agg(["mean", "median"])


def check_summary(inputs, result, peer_results):
    actual = result.columns.select("value", "sd", "median").to_numpy()
    expected = peer_results["pandas"][0].to_numpy().reshape(-1, 3)
    require(np.allclose(actual, expected, equal_nan=True), "the figures differ")
    return "same means, deviations and medians"


WORKLOADS = [
    make_silhouette_workload("20k x 16", (20_000, 16), 10, "euclidean", 15),
    make_silhouette_workload("150 x 4", (150, 4), 3, "euclidean", 1),
    make_silhouette_workload("5k x 300", (5000, 300), 10, "euclidean", 2),
    make_silhouette_workload("10k x 8, k=500", (10_000, 8), 500, "euclidean", 2),
    make_silhouette_workload("10k x 16, Manhattan", (10_000, 16), 10, "manhattan", 2),
    make_silhouette_workload("10k x 384, cosine", (10_000, 384), 20, "cosine", 2),
    Workload(
        "sampled silhouette, 10k of 1M x 16",
        partial(make_labeled_rows, 1_000_000, 16, 10),
        lambda inputs: covey.silhouette_score(*inputs, sample_size=SAMPLE_SIZE),
        check_estimate,
        {"scikit-learn": estimate_sklearn_silhouette},
        2,
    ),
    make_choose_k_workload("20k x 16", (20_000, 16), 6, 20),
    make_choose_k_workload("150 x 4", (150, 4), 3, 1),
    Workload(
        "profile, 1M x 20",
        partial(make_labeled_rows, 1_000_000, 20, 8),
        lambda inputs: covey.profile(*inputs),
        check_summary,
        {"pandas": summarize_with_pandas},
        2,
    ),
]
