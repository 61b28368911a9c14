"""Datasets shared by the tests of `choose_k`."""

import numpy as np
import polars as pl
from sklearn.datasets import load_wine, make_blobs

from benchmarks.choosing_k import standardize

BLOBS, TRUE_LABELS = make_blobs(300, centers=4, cluster_std=0.6, random_state=0)
WINE = standardize(load_wine().data)
UNIFORM_NOISE = np.random.default_rng(0).random((200, 2))


def join_notes(choice):
    return " ".join(choice.notes)


def make_binary_survey(n_rows, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    classes = rng.integers(n_classes, size=n_rows)
    probabilities = np.where(np.arange(12) % 3 == classes[:, None], 0.9, 0.1)
    answers = np.where(rng.random(probabilities.shape) < probabilities, "yes", "no")
    return pl.DataFrame(answers, [f"q{item}" for item in range(12)], orient="row"), classes
