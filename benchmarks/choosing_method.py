"""How well `explore` clusters seeded tables, with its default method alone and with selection.

    python -m benchmarks.choosing_method [--sets 10] [--first-seed 1000000] [--suite shapes]

The thresholds were tuned on seeds below 1000. "blobs" and "noise" include the tables of
`benchmarks.choosing_k`.
"""

import argparse
from functools import partial
from zlib import crc32

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks import choosing_k
from benchmarks.choosing_k import sample_centers, sample_log_uniform

COLUMN_COUNTS = (2, 2, 3, 5, 10, 20, 50)


def to_cartesian(radii, angles):
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def make_rings(rng, n_rows):
    radii = 1.0 + np.arange(rng.integers(2, 4))
    labels = rng.choice(len(radii), n_rows, p=radii / radii.sum())
    noise = rng.normal(0, rng.uniform(0.03, 0.08), n_rows)
    return to_cartesian(radii[labels] + noise, rng.uniform(0, 2 * np.pi, n_rows)), labels


def make_moons(rng, n_rows):
    labels = rng.integers(2, size=n_rows)
    points = to_cartesian(1 - 2.0 * labels, rng.uniform(0, np.pi, n_rows))
    points += labels[:, None] * [1, 0.5]
    return points + rng.normal(0, rng.uniform(0.03, 0.08), points.shape), labels


def make_spirals(rng, n_rows):
    labels, radii = rng.integers(2, size=n_rows), np.sqrt(rng.uniform(4, 70, n_rows))
    points = to_cartesian(radii, radii + np.pi * labels) / 3
    return points + rng.normal(0, rng.uniform(0.02, 0.06), points.shape), labels


def make_parallel_bands(rng, n_rows):
    labels = rng.integers(rng.integers(2, 5), size=n_rows)
    offsets = labels + rng.normal(0, rng.uniform(0.08, 0.16), n_rows)
    return np.column_stack([rng.normal(0, 3, n_rows), offsets]) / 2, labels


def embed_shape(make_shape, rng):
    """Rotate a planar shape into up to 50 columns, with noise off its plane."""
    points, labels = make_shape(rng, sample_log_uniform(rng, 600, 3000))
    n_columns = rng.choice(COLUMN_COUNTS)
    axes = np.linalg.qr(rng.normal(size=(n_columns, 2)))[0]
    return points @ axes.T + rng.normal(0, 0.02, (len(points), n_columns)), labels


def make_stretched_blobs(rng):
    """Round clusters under one random linear map."""
    k, n_columns = rng.integers(2, 6), rng.choice(COLUMN_COUNTS)
    labels = rng.integers(k, size=k * sample_log_uniform(rng, 100, 400))
    points = sample_centers(rng, k, n_columns, rng.uniform(5, 8))[labels]
    points += rng.normal(size=points.shape)
    return points @ (np.eye(n_columns) + rng.normal(size=(n_columns,) * 2) / n_columns**0.5), labels


def make_size_factor(rng):
    """Clusters that differ in shape, under a common factor that is several times as large."""
    k, n_columns = rng.integers(2, 4), rng.choice(COLUMN_COUNTS[2:])
    labels = rng.integers(k, size=k * sample_log_uniform(rng, 100, 400))
    centers = np.linalg.qr(rng.normal(size=(n_columns, n_columns)))[0][:k]
    centers -= centers.mean(axis=1, keepdims=True)
    points = rng.uniform(5, 7) * centers[labels] + rng.normal(size=(len(labels), n_columns))
    return points + rng.normal(0, rng.uniform(4, 10), (len(labels), 1)), labels


def make_coordinates(rng):
    """Round clusters along one axis, which scaling would stretch along the other."""
    labels = rng.integers(rng.integers(4, 9), size=sample_log_uniform(rng, 600, 3000))
    return labels[:, None] * [rng.uniform(6, 9), 0] + rng.normal(size=(len(labels), 2)), labels


def to_columns(X):
    return {f"x{index}": column for index, column in enumerate(X.T)}


def make_shape_table(make_points, rng):
    """Add missing values to a third of the tables, and an unrelated category to a third."""
    X, labels = make_points(rng)
    variant = rng.integers(3)
    table = to_columns(np.where(rng.random(X.shape) < 0.03 * (variant == 1), np.nan, X))
    if variant == 2:
        table["category"] = rng.choice(["a", "b", "c"], len(X))
    return table, labels


SHAPE_GENERATORS = {
    "rings": partial(embed_shape, make_rings),
    "moons": partial(embed_shape, make_moons),
    "spirals": partial(embed_shape, make_spirals),
    "parallel bands": partial(embed_shape, make_parallel_bands),
    "stretched": make_stretched_blobs,
    "size factor": make_size_factor,
    "coordinates": make_coordinates,
}


def sample_factor_normal(rng, shape):
    """Gaussian columns that one to three common factors dominate."""
    factors = rng.normal(size=(shape[0], rng.integers(1, 4)))
    loadings = rng.normal(size=(factors.shape[1], shape[1]))
    return factors @ loadings + rng.uniform(0.1, 1) * rng.normal(size=shape)


def sample_correlated_t(rng, shape):
    return sample_factor_normal(rng, shape) / np.sqrt(rng.chisquare(3, (shape[0], 1)) / 3)


def sample_arc(rng, shape):
    """One ring, or part of one."""
    angles = rng.uniform(0, rng.choice([1, 1.5, 2]) * np.pi, shape[0])
    return to_cartesian(rng.normal(1, rng.uniform(0.03, 0.1), shape[0]), angles)


def sample_trait_answers(rng, shape):
    """Binary answers that depend on one Gaussian trait."""
    n_items = rng.integers(5, 16)
    logits = rng.uniform(1, 2, n_items) * rng.normal(size=(shape[0], 1)) + rng.normal(size=n_items)
    return np.where(logits > rng.logistic(size=logits.shape), "yes", "no")


NOISE_GENERATORS = {
    "Gaussian factors": sample_factor_normal,
    "correlated Student's t": sample_correlated_t,
    "one ring or arc": sample_arc,
    "one latent trait": sample_trait_answers,
}
SUITES = {
    "shapes": list(SHAPE_GENERATORS),
    "blobs": list(choosing_k.CLUSTERED_GENERATORS),
    "noise": [*choosing_k.UNCLUSTERED_GENERATORS, *NOISE_GENERATORS],
}


def make_table(suite, kind, seed):
    """Return a table, its true k, and its true labels if the generator records them."""
    rng = np.random.default_rng([crc32(kind.encode()), seed])
    if suite == "shapes":
        table, labels = make_shape_table(SHAPE_GENERATORS[kind], rng)
        return table, len(np.unique(labels)), labels
    if kind in NOISE_GENERATORS:
        shape = sample_log_uniform(rng, 200, 3000), rng.choice(COLUMN_COUNTS)
        return to_columns(NOISE_GENERATORS[kind](rng, shape)), 1, None
    X, k = choosing_k.make_dataset(suite == "blobs", kind, seed)
    return to_columns(X), k, None


def fit_default(table, k=None):
    """Run `explore` up to its default method's clusters. Return the inputs of `select_method`."""
    from covey.analysis.column_selection import ColumnSettings
    from covey.analysis.explore.clustering import select_clustering
    from covey.analysis.explore.settings import ExploreSettings
    from covey.analysis.methods.base import ClusterCountOptions
    from covey.analysis.methods.registry import resolve_method
    from covey.analysis.preprocess import preprocess_table
    from covey.analysis.streaming_inputs import open_table

    preprocessed = preprocess_table(open_table(table, {}, None, None), ColumnSettings())
    method, options = resolve_method("auto", None, preprocessed), ClusterCountOptions(k)
    default = select_clustering(method, method.create_task(preprocessed, options, 0), options, 0)
    settings = ExploreSettings("auto", None, options, False, 0, print, may_unscale=True)
    return preprocessed, default, settings


def evaluate_selection(suite, kind, seed):
    """Return whether k is right, and the adjusted Rand index, without and with selection."""
    from covey.analysis.explore.method_selection import select_method

    table, true_k, labels = make_table(suite, kind, seed)
    preprocessed, default, settings = fit_default(table)
    results = default, select_method(preprocessed, default, settings).selected
    return [
        *(result.choice.k == true_k for result in results),
        *(
            np.nan if labels is None else adjusted_rand_score(labels, result.assignment.labels)
            for result in results
        ),
    ]


def print_row(name, outcomes):
    means = np.mean(outcomes, axis=0)
    cells = [f"{value:.1%}" for value in means[:2]] + [f"{value:.2f}" for value in means[2:]]
    print(f"| {name} | {len(outcomes)} | {' | '.join(cells).replace('nan', '')} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=10, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    parser.add_argument("--suite", choices=SUITES, action="append", help="by default, all")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.sets)
    print("| Data | Sets | Right k: default | Selection | Adjusted Rand: default | Selection |")
    print("|---|---|---|---|---|---|")
    for suite in options.suite or SUITES:
        all_outcomes = []
        for kind in SUITES[suite]:
            outcomes = [evaluate_selection(suite, kind, seed) for seed in seeds]
            print_row(f"{suite}: {kind}", outcomes)
            all_outcomes += outcomes
        print_row(f"**{suite}, all**", all_outcomes)


if __name__ == "__main__":
    main()
