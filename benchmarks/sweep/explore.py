"""`explore`, `Analysis.save` and `Model.apply`."""

import tempfile

import numpy as np

import covey
from benchmarks.case import Case
from benchmarks.workload import require


def make_rows(spec):
    return spec.make_table(11)


def make_analysis(spec):
    X = make_rows(spec)
    return X, covey.explore(X, k=4)


def check_labels(X, analysis, _):
    require(np.array_equal(analysis.model.apply(X).labels, analysis.labels), "apply differs")


def check_applied_labels(inputs, result, _):
    require(np.array_equal(result.labels, inputs[1].labels), "the labels differ from the fit's")


def save_analysis(inputs):
    with tempfile.TemporaryDirectory() as directory:
        return [path.stat().st_size for path in inputs[1].save(directory)]


def check_saved(_, file_sizes, __):
    require(len(file_sizes) == 5 and all(file_sizes), "a file is empty")


CASES = [
    Case("explore", 30_000, make_rows, covey.explore, check_labels),
    Case("Analysis.save", 30_000, make_analysis, save_analysis, check_saved, containers=()),
    Case(
        "Model.apply",
        30_000,
        make_analysis,
        lambda inputs: inputs[1].model.apply(inputs[0]),
        check_applied_labels,
    ),
]
