"""How often `choose_k` finds the true k, beside the elbow and the best silhouette.

    python -m benchmarks.choosing_k [--sets 50] [--first-seed 1000000]

The rule's thresholds were tuned on seeds below 1000.
"""

import argparse
from functools import partial
from zlib import crc32

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

COLUMN_COUNTS = (2, 2, 3, 5, 8, 13, 20)


def sample_log_uniform(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_centers(rng, k, n_columns, min_separation):
    """Return the most evenly spaced of 20 random center sets, scaled to `min_separation`."""
    candidates = rng.normal(size=(20, k, n_columns))
    centers = max(
        candidates, key=lambda candidate: pdist(candidate).min() / pdist(candidate).mean()
    )
    return centers * min_separation / pdist(centers).min()


def make_blobs(
    rng,
    separation_range=(4, 8),
    size_range=(30, 200),
    sample_noise=np.random.Generator.standard_normal,
):
    k, n_columns = rng.integers(2, 8), rng.choice(COLUMN_COUNTS)
    labels = rng.integers(k, size=k * sample_log_uniform(rng, *size_range))
    centers = sample_centers(rng, k, n_columns, rng.uniform(*separation_range))
    return centers[labels] + sample_noise(rng, (len(labels), n_columns)), k


def make_unequal_blobs(rng):
    """Cluster sizes differ by a factor of up to 30, and standard deviations by up to 4."""
    k, n_columns = rng.integers(2, 8), rng.choice(COLUMN_COUNTS)
    labels = np.arange(k).repeat([sample_log_uniform(rng, 20, 600) for _ in range(k)])
    centers = sample_centers(rng, k, n_columns, rng.uniform(6, 9))
    stds = rng.uniform(0.5, 2, (k, 1))
    return centers[labels] + stds[labels] * rng.normal(size=(len(labels), n_columns)), k


def make_elongated_blobs(rng):
    """Each cluster is 2 to 6 times as long as it is wide, in its own direction."""
    k, n_columns = rng.integers(2, 7), rng.choice(COLUMN_COUNTS)
    clusters = []
    for center in sample_centers(rng, k, n_columns, rng.uniform(7, 11)):
        rows = rng.normal(size=(sample_log_uniform(rng, 50, 250), n_columns))
        rows[:, 0] *= rng.uniform(2, 6)
        clusters.append(center + rows @ ortho_group.rvs(n_columns, random_state=rng))
    return np.vstack(clusters), k


def sample_student_t(rng, shape):
    return rng.normal(size=shape) / np.sqrt(rng.chisquare(3, (shape[0], 1)) / 3)


def make_blobs_with_outliers(rng):
    X, k = make_blobs(rng)
    outliers = rng.normal(size=(rng.integers(1, 13), X.shape[1]))
    outliers *= rng.uniform(3, 10, (len(outliers), 1)) * np.sqrt(X.var(axis=0).sum() / X.shape[1])
    return np.vstack((X, X.mean(axis=0) + outliers)), k


def make_rating_clusters(rng):
    """Return integer ratings from 1 to 5, sampled around each cluster's means, and k."""
    k, n_items = rng.integers(2, 7), rng.integers(5, 16)
    candidates = rng.uniform(1.3, 4.7, (5, k, n_items))
    means = max(candidates, key=lambda candidate: pdist(candidate).min())
    labels = rng.integers(k, size=k * sample_log_uniform(rng, 40, 300))
    ratings = rng.normal(means[labels], rng.uniform(0.6, 0.9))
    return np.clip(np.rint(ratings), 1, 5), k


def make_nested_blobs(rng):
    """Two or three distant parents of two or three clusters each. The true k counts the leaves."""
    n_columns, child_counts = rng.choice(COLUMN_COUNTS), rng.integers(2, 4, rng.integers(2, 4))
    parent_centers = sample_centers(rng, len(child_counts), n_columns, rng.uniform(18, 40))
    centers = []
    for parent_center, child_count in zip(parent_centers, child_counts, strict=True):
        child_centers = sample_centers(rng, child_count, n_columns, rng.uniform(4.5, 7))
        centers.extend(parent_center + child_centers - child_centers.mean(axis=0))
    labels = rng.integers(len(centers), size=len(centers) * sample_log_uniform(rng, 40, 200))
    return np.array(centers)[labels] + rng.normal(size=(len(labels), n_columns)), len(centers)


def make_tiny_blobs(rng):
    k, n_columns = rng.integers(2, 6), rng.choice(COLUMN_COUNTS[:5])
    labels = np.arange(k).repeat(rng.integers(7, 18, k))
    centers = sample_centers(rng, k, n_columns, rng.uniform(5, 9))
    return centers[labels] + rng.normal(size=(len(labels), n_columns)), k


def sample_one_hot_columns(rng, n_rows):
    """Return one to three independent categorical columns, encoded as by `TableEncoder`."""
    blocks = []
    for n_levels in rng.integers(2, 7, rng.integers(1, 4)):
        levels = rng.choice(n_levels, n_rows, p=rng.dirichlet(np.full(n_levels, 3.0)))
        blocks.append(np.eye(n_levels)[levels] / np.sqrt(2))
    return np.hstack(blocks)


def sample_log_normal(rng, shape):
    """Log-normal columns with a standard deviation of 1."""
    sigma = rng.uniform(0.4, 0.8)
    return rng.lognormal(0, sigma, shape) / np.sqrt(np.expm1(sigma**2) * np.exp(sigma**2))


def apply_digit_preference(rng, values):
    """Round to integers: 30% to 100% of `values` to multiples of 10, up to 25% to those of 5."""
    rounding_draws = rng.random((len(values), rng.choice([1, values.shape[1]])))
    tens_probability = rng.uniform(0.3, 1.1)
    step = np.where(
        rounding_draws < tens_probability,
        10,
        np.where(rounding_draws < tens_probability + rng.choice([0, 0.25]), 5, 1),
    )
    return np.rint(values / step) * step


def make_rounded_blobs(rng):
    X, k = make_blobs(rng, separation_range=(3.5, 6))
    return apply_digit_preference(rng, rng.uniform(8, 25) * X), k


def add_missing_values(rng, X):
    return np.where(rng.random(X.shape) < rng.uniform(0.02, 0.2), np.nan, X)


def make_blobs_with_missing(rng):
    X, k = make_blobs(rng, separation_range=(3.5, 7))
    return add_missing_values(rng, X), k


def make_blobs_with_categories(rng):
    X, k = make_blobs(rng, separation_range=(5, 8))
    return np.hstack((standardize(X), sample_one_hot_columns(rng, len(X)))), k


CLUSTERED_GENERATORS = {
    "round": make_blobs,
    "unequal": make_unequal_blobs,
    "elongated": make_elongated_blobs,
    "heavy-tailed": partial(make_blobs, separation_range=(5, 9), sample_noise=sample_student_t),
    "outliers": make_blobs_with_outliers,
    "close (3 to 4 SD)": partial(make_blobs, separation_range=(3, 4), size_range=(40, 250)),
    "ratings": make_rating_clusters,
    "nested": make_nested_blobs,
    "tiny": make_tiny_blobs,
    "with unrelated categories": make_blobs_with_categories,
    "skewed": partial(make_blobs, separation_range=(3, 6), sample_noise=sample_log_normal),
    "heaped on round numbers": make_rounded_blobs,
    "missing cells": make_blobs_with_missing,
}


def standardize(X):
    stds = np.nanstd(X, axis=0)
    return (X - np.nanmean(X, axis=0)) / np.where(stds > 0, stds, 1)


def sample_correlated_normal(rng, shape):
    """Standard normal columns with one common factor."""
    loadings = rng.uniform(0, 1, shape[1]) * rng.choice([0, 0.6, 0.9])
    factor = rng.normal(size=(shape[0], 1))
    return loadings * factor + np.sqrt(1 - loadings**2) * rng.normal(size=shape)


def sample_zero_inflated(rng, shape):
    values = np.exp(rng.uniform(0.4, 1) * rng.normal(size=shape))
    values *= rng.random(shape) > rng.uniform(0.1, 0.7, shape[1])
    return np.log(values + 0.25) if rng.random() < 0.5 else values


def sample_rounded_normal(rng, shape):
    return apply_digit_preference(
        rng, 50 + rng.uniform(8, 25) * sample_correlated_normal(rng, shape)
    )


def sample_rounded_log_normal(rng, shape):
    return apply_digit_preference(
        rng,
        rng.uniform(20, 80) * np.exp(rng.uniform(0.3, 0.8) * sample_correlated_normal(rng, shape)),
    )


UNCLUSTERED_GENERATORS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "Gaussian": sample_correlated_normal,
    "log-normal": lambda rng, shape: np.exp(
        rng.uniform(0.5, 1.2) * sample_correlated_normal(rng, shape)
    ),
    "Student's t": sample_student_t,
    "ratings": lambda rng, shape: np.clip(
        np.rint(rng.uniform(2.3, 4, shape[1]) + sample_correlated_normal(rng, shape)), 1, 5
    ),
    "binary": lambda rng, shape: 1.0 * (rng.random(shape) < rng.uniform(0.1, 0.9, shape[1])),
    "zero-inflated": sample_zero_inflated,
    "heaped on round numbers": sample_rounded_normal,
    "skewed and heaped": sample_rounded_log_normal,
    "missing cells": lambda rng, shape: add_missing_values(
        rng, sample_correlated_normal(rng, shape)
    ),
    "numbers and categories": lambda rng, shape: np.hstack(
        (sample_correlated_normal(rng, shape), sample_one_hot_columns(rng, shape[0]))
    ),
}


def make_dataset(is_clustered, kind, seed):
    """Return a table and its true number of clusters."""
    rng = np.random.default_rng([is_clustered, crc32(kind.encode()), seed])
    if is_clustered:
        return CLUSTERED_GENERATORS[kind](rng)
    X = UNCLUSTERED_GENERATORS[kind](
        rng, (sample_log_uniform(rng, 30, 5000), rng.choice((1, *COLUMN_COUNTS)))
    )
    return X if kind == "numbers and categories" else standardize(X), 1


def evaluate_selectors(is_clustered, kind, seed):
    """Return whether `choose_k`, the elbow and the silhouette each select the true k."""
    from covey import choose_k

    X, true_k = make_dataset(is_clustered, kind, seed)
    choice = choose_k(X)
    return [
        k == true_k for k in (choice.k, choice.picks.get("elbow"), choice.picks.get("silhouette"))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=50, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.sets)

    def print_accuracy(name, is_correct):
        accuracies = " | ".join(f"{accuracy:.1%}" for accuracy in np.mean(is_correct, axis=0))
        print(f"| {name} | {len(is_correct)} | {accuracies} |", flush=True)

    print("| Data | Sets | `choose_k` | Elbow | Silhouette |\n|---|---|---|---|---|")
    for title, generators in (
        ("Clustered", CLUSTERED_GENERATORS),
        ("No clusters", UNCLUSTERED_GENERATORS),
    ):
        all_outcomes = []
        for kind in generators:
            is_correct = [
                evaluate_selectors(generators is CLUSTERED_GENERATORS, kind, seed) for seed in seeds
            ]
            print_accuracy(f"{title}: {kind}", is_correct)
            all_outcomes += is_correct
        print_accuracy(f"**{title}, all**", all_outcomes)


if __name__ == "__main__":
    main()
