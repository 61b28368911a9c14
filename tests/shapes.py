"""Seeded tables of non-convex clusters, with their labels."""

import numpy as np


def make_rings(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    labels, angles = (
        rng.choice(3, n_rows, p=[1 / 6, 2 / 6, 3 / 6]),
        rng.uniform(0, 2 * np.pi, n_rows),
    )
    radii = 1 + 2 * labels + rng.normal(0, 0.1, n_rows)
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]), labels


def make_spirals(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    labels, radii = np.arange(n_rows) % 2, np.sqrt(np.linspace(2, 100, n_rows))
    angles = radii + np.pi * labels
    points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return points + rng.normal(0, 0.1, points.shape), labels
