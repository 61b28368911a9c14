"""`covey pca` decomposes a correlation or covariance matrix as one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import covey
from covey.analysis.column_selection import ColumnSettings
from covey.analysis.inputs import read_input
from covey.analysis.pca.matrix_summary import summarize_matrix_reduction
from covey.analysis.pca.pipeline import reduce_table
from covey.analysis.roles.covariance_matrix import read_covariance_matrix
from covey.report.pages import render_reduction_page

rng = np.random.default_rng(0)
X = (rng.normal(size=(80, 2)) @ rng.normal(size=(2, 6)) + rng.normal(size=(80, 6))) * range(1, 7)
CORRELATIONS, NAMES = np.corrcoef(X.T), list("abcdef")


def make_frame(matrix):
    return pl.from_numpy(matrix, NAMES, orient="row").insert_column(0, pl.Series("name", NAMES))


def run_reduction(table, components=None, **settings):
    settings = ColumnSettings(**{"scaling": "auto"} | settings)
    return reduce_table(read_input(table, {}), settings, components, 0, lambda _: None)


@pytest.mark.parametrize(
    ("matrix", "scaling", "standardize"),
    [(CORRELATIONS, "auto", True), (np.cov(X.T), "auto", False), (np.cov(X.T), "standard", True)],
)
def test_results_are_those_of_the_observations(matrix, scaling, standardize):
    expected = covey.PCA(3, standardize=standardize).fit(X)
    reduction = run_reduction(make_frame(matrix), 3, scaling=scaling)
    assert_allclose(reduction.variance_ratios, expected.explained_variance_ratio_)
    assert_allclose(reduction.build_loadings_table()["coefficient"], expected.components_.ravel())
    assert_allclose(reduction.build_output_rows().drop("name"), expected.loadings_)


@pytest.mark.parametrize(
    "format_cell",
    [
        pytest.param(lambda row, column, r: f"{r:.2f}", id="rounded"),
        pytest.param(lambda row, column, r: f"{r:.2f}" * (row >= column), id="lower"),
        pytest.param(lambda row, column, r: f"{r:.2f}" * (row <= column), id="upper"),
        pytest.param(lambda row, column, r: f"{r * (row >= column):.2f}", id="zeros"),
        pytest.param(
            lambda row, column, r: "-" if row == column else f"{r:.2f}**" * (row > column),
            id="stars and dashes",
        ),
    ],
)
def test_file_layouts(tmp_path, format_cell):
    lines = [",".join(["", *NAMES])] + [
        ",".join([name, *(format_cell(row, column, r) for column, r in enumerate(values))])
        for row, (name, values) in enumerate(zip(NAMES, CORRELATIONS, strict=True))
    ]
    (path := tmp_path / "matrix.csv").write_text("\n".join(lines) + "\n")
    expected = np.linalg.eigvalsh(CORRELATIONS.round(2))[::-1] / 6
    assert_allclose(run_reduction(path, 6).variance_ratios, expected)


@pytest.mark.parametrize(
    "matrix",
    [
        pytest.param(X[:6], id="observations"),
        pytest.param(np.abs(X[:6]) + 50 * np.eye(6), id="confusion matrix"),
        pytest.param(np.eye(6), id="indicators"),
        pytest.param(1 - np.abs(CORRELATIONS), id="distances"),
    ],
)
def test_other_square_tables_are_not_matrices(matrix):
    assert read_covariance_matrix(read_input(make_frame(matrix), {})) is None


def test_use_and_ignore_select_variables():
    expected = covey.PCA(2, standardize=True).fit(X[:, 1:]).explained_variance_ratio_
    for settings in {"ignore": ["a"]}, {"use": NAMES[1:]}:
        reduction = run_reduction(make_frame(CORRELATIONS), 2, **settings)
        assert_allclose(reduction.variance_ratios, expected)
        assert reduction.build_output_rows().row(0) == ("a", None, None)


def test_component_counts():
    eigenvalues, frame = np.linalg.eigvalsh(CORRELATIONS)[::-1], make_frame(CORRELATIONS)
    assert run_reduction(frame).n_components == max(2, (eigenvalues > 1).sum())
    assert run_reduction(frame, 0.9).n_components == (eigenvalues.cumsum() < 5.4).sum() + 1
    with pytest.raises(ValueError, match="has 1 to 6"):
        run_reduction(frame, 7)


def test_report_names_negative_eigenvalues_and_draws_no_rows():
    reduction = run_reduction(np.array([[1, 0.9, 0.9], [0.9, 1, 0.5], [0.9, 0.5, 1]]))
    page = render_reduction_page(reduction, summarize_matrix_reduction(reduction))
    assert "1 negative eigenvalue, down to -0.047" in page
    assert "figure-circle" in page
    assert "figure-biplot" not in page
    assert "figure-histograms" not in page


def test_blank_diagonal_without_negative_values_is_ambiguous():
    with pytest.raises(ValueError, match="correlations or distances"):
        run_reduction(make_frame(np.where(np.eye(6), np.nan, np.abs(CORRELATIONS))))


@pytest.mark.parametrize(
    ("table", "positions"),
    [(make_frame(CORRELATIONS), "2-7"), (pd.DataFrame(X, columns=NAMES).corr(), "1-6")],
)
def test_explore_refuses_a_matrix(table, positions):
    with pytest.raises(ValueError, match=f"like a correlation matrix.* --kind {positions}=numeric"):
        covey.explore(table)
