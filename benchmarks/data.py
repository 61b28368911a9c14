"""Seeded synthetic tables from several distributions."""

import numpy as np

LATENT_COLUMNS = 16


def make_mixture(rng, n_rows, n_columns, n_clusters):
    """Return overlapping Gaussian clusters of unequal size, linearly mapped above 16 columns."""
    n_latent = min(n_columns, LATENT_COLUMNS)
    # Centers are about 6 standard deviations apart, or more with many clusters per dimension.
    center_std = 6 / np.sqrt(2 * n_latent) * max(1, n_clusters ** (1 / n_latent) / 2)
    centers = rng.normal(scale=center_std, size=(n_clusters, n_latent))
    labels = rng.choice(n_clusters, n_rows, p=rng.dirichlet(np.full(n_clusters, 3.0)))
    X = centers[labels] + rng.normal(size=(n_rows, n_latent))
    if n_columns > n_latent:
        X = X @ (rng.normal(size=(n_latent, n_columns)) / np.sqrt(n_latent))
        X += 0.3 * rng.standard_normal(X.shape, np.float32)
    return X


def make_uniform(rng, n_rows, n_columns, n_clusters):
    return rng.random((n_rows, n_columns))


def make_heavy_tailed(rng, n_rows, n_columns, n_clusters):
    row_scales = np.sqrt(3 / rng.chisquare(3, (n_rows, 1)))
    return make_mixture(rng, n_rows, n_columns, n_clusters) * row_scales


def make_duplicate_rows(rng, n_rows, n_columns, n_clusters):
    distinct = make_mixture(
        rng, min(n_rows, max(n_rows // 20, 20 * n_clusters)), n_columns, n_clusters
    )
    return np.round(2 * distinct)[rng.integers(len(distinct), size=n_rows)]


def make_sorted_rows(rng, n_rows, n_columns, n_clusters):
    X = make_mixture(rng, n_rows, n_columns, n_clusters)
    return X[np.argsort(X[:, 0])]


def make_pixels(rng, n_rows, n_columns, n_clusters):
    """Return runs of consecutive color values from scikit-learn's two sample images."""
    from sklearn.datasets import load_sample_images

    values = np.concatenate([image.ravel() for image in load_sample_images().images])
    starts = 3 * rng.integers((len(values) - n_columns) // 3, size=n_rows)
    return np.lib.stride_tricks.sliding_window_view(values, n_columns)[starts]


DISTRIBUTIONS = {
    "mixture": make_mixture,
    "uniform": make_uniform,
    "heavy-tails": make_heavy_tailed,
    "duplicates": make_duplicate_rows,
    "sorted": make_sorted_rows,
    "pixels": make_pixels,
}


def make_table(distribution, n_rows, n_columns, n_clusters=10, dtype=np.float64, seed=0):
    X = DISTRIBUTIONS[distribution](np.random.default_rng(seed), n_rows, n_columns, n_clusters)
    return np.ascontiguousarray(X, dtype)
