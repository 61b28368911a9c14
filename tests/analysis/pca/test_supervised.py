"""`covey pca --label`: its accuracy, its baseline and its figures describe held-out rows."""

import base64
import json
import re

import numpy as np
import polars as pl
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score

from covey.analysis.inputs import read_input
from covey.analysis.pca.pipeline import run_pca_pipeline
from covey.analysis.preprocess import ColumnSettings, preprocess_table
from covey.analysis.summary.summary import summarize_reduction
from covey.report.pages import render_reduction_page


def run_reduction(table, components=None, **column_settings):
    preprocessed = preprocess_table(
        read_input(table, {}), ColumnSettings(**{"scaling": "auto"} | column_settings)
    )
    reduction = run_pca_pipeline(preprocessed, components, 0, lambda _: None)
    return reduction, summarize_reduction(reduction)


def make_table(X, y):
    return pl.from_numpy(X).with_columns(label=pl.Series([f"class {code}" for code in y]))


def make_spectra(row_count=70, class_count=7):
    """Two large factors fill the first components. The classes differ in the others."""
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % class_count
    X = 100 * rng.normal(size=(row_count, 2)) @ rng.normal(size=(2, 20))
    return X + rng.normal(size=X.shape) + 2 * rng.normal(size=(class_count, 20))[y], y


def read_traces(page, figure_name):
    pattern = rf'id="figure-{figure_name}".*?<script type="application/json">(.*?)</script>'
    return json.loads(re.search(pattern, page, re.DOTALL)[1])["data"]


def decode_array(encoded):
    return np.frombuffer(base64.b64decode(encoded["bdata"]), encoded["dtype"])


def test_accuracy_is_that_of_lda_when_components_miss_the_classes():
    X, y = make_spectra()
    expected = cross_val_score(LinearDiscriminantAnalysis(), X, y).mean()
    _, summary = run_reduction(make_table(X, y), label="label")
    assert summary.held_out_accuracy == pytest.approx(expected, abs=0.03)


def test_baseline_is_the_fraction_of_the_most_frequent_class():
    _, summary = run_reduction(make_table(*make_spectra()), label="label")
    assert "commonest class would get 14%." in " ".join(summary.findings)


def test_prediction_does_not_depend_on_the_labels_of_its_fold(monkeypatch):
    from covey.analysis.pca.cross_validation import ClassificationTask, cross_validate

    rng = np.random.default_rng(0)
    y, indices = rng.integers(3, size=60), np.arange(60)
    table = make_table(rng.normal(size=(60, 12)), y)
    preprocessed = preprocess_table(read_input(table, {}), ColumnSettings(label="label"))
    monkeypatch.setattr(ClassificationTask, "assign_folds", lambda _, rows, count: rows % count)
    result = cross_validate(ClassificationTask(preprocessed, y, 2, 0), indices)
    for fold in range(5):
        in_fold = indices % 5 == fold
        # Selection on the fold's own rows would now avoid the method that was chosen.
        relabeled = np.where(in_fold, (result.predicted + 1) % 3, y)
        changed = cross_validate(ClassificationTask(preprocessed, relabeled, 2, 0), indices)
        assert changed.methods[fold] == result.methods[fold]
        assert changed.predicted[in_fold].tolist() == result.predicted[in_fold].tolist()


def test_lda_figure_does_not_separate_random_labels():
    X = np.random.default_rng(0).normal(size=(40, 200))
    page = render_reduction_page(*run_reduction(make_table(X, np.arange(40) % 2), 2, label="label"))
    first, second = (decode_array(t["x"]) for t in read_traces(page, "lda") if t["xaxis"] == "x2")
    assert abs(first.mean() - second.mean()) < 2 * max(first.std(), second.std())


@pytest.mark.parametrize("figure_name", ["lda", "regions"])
@pytest.mark.parametrize("has_id", [False, True])
def test_hover_names_rows_of_the_drawn_class(figure_name, has_id):
    X, y = make_spectra()
    table = make_table(X, y)
    row_names = [f"sample-{index:03}" if has_id else str(index + 1) for index in range(len(y))]
    if has_id:
        table = table.with_columns(id=pl.Series(row_names))
    class_by_name = dict(zip(row_names, table["label"], strict=True))
    page = render_reduction_page(*run_reduction(table, 2, label="label"))
    traces = [trace for trace in read_traces(page, figure_name) if trace["type"] == "scatter"]
    assert {trace["name"] for trace in traces} == set(table["label"])
    for trace in traces:
        assert {class_by_name[name] for name in trace.get("text", [])} == {trace["name"]}


def test_weights_apply_to_accuracy_and_baseline():
    # Rows 0 to 3 lie in the other class, and carry 20 of the 55 units of weight.
    y = np.arange(40) % 2
    x = 10.0 * np.where(np.arange(40) < 4, 1 - y, y) + np.random.default_rng(0).normal(size=40)
    weights = np.r_[[5] * 4, 0, [1] * 35]
    table = make_table(x[:, None], y).with_columns(weight=weights)
    reduction, summary = run_reduction(table, label="label", weight="weight")
    is_correct = reduction.supervised.cross_validation.predicted == y[weights > 0]
    assert summary.held_out_accuracy == pytest.approx(weights[weights > 0] @ is_correct / 55)
    assert "would get 51% by weight. This leaves out 1 row" in summary.findings[0]


@pytest.mark.parametrize("class_sizes", [(11, 1), (2, 2, 2, 2), (6, 1, 1, 1)])
def test_every_row_of_small_classes_is_predicted(class_sizes):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    X = np.random.default_rng(0).normal(size=(len(y), 3))
    X[3:, 2] = np.nan
    table = make_table(X, y).fill_nan(None)
    _, summary = run_reduction(table, label="label", use=[0, 1, 2], kinds={2: "numeric"})
    assert f"of {len(y)} rows" in " ".join(summary.findings)


def test_sampling_is_reported():
    y = np.arange(8100) % 2
    X = np.random.default_rng(0).normal(size=(8100, 2)) + 20 * y[:, None]
    _, summary = run_reduction(make_table(X, y), 1, label="label")
    assert "random sample of the 8,100 labelled" in summary.findings[0]


def test_log_transformed_columns_are_marked_in_loadings():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"income": np.exp(2 * rng.normal(size=200)), "age": rng.normal(size=200)})
    reduction, summary = run_reduction(table, scaling="balanced")
    page = render_reduction_page(reduction, summary)
    assert "use income on a log scale" in " ".join(summary.findings)
    assert 'income (log) <span class="quiet brief">' in page
    assert sum("(log)" in name for name in read_traces(page, "loadings")[0]["y"]) == 1
    treatments = dict(reduction.build_loadings_table().select("column", "treatment").iter_rows())
    assert ("log(" in treatments["income"], "log(" in treatments["age"]) == (True, False)
