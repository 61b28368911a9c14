import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import discriminant_analysis
from sklearn.datasets import load_wine

from covey import LinearDiscriminantAnalysis
from tests.decomposition.reference import make_correlated_data, make_labeled_data
from tests.support import build_reference_table, load_reference_cases

R_CASES = load_reference_cases("lda")


@pytest.mark.parametrize("name", R_CASES)
def test_matches_r_lda(name):
    inputs, expected = R_CASES[name]["input"], R_CASES[name]["expected"]
    table, labels = build_reference_table(R_CASES[name])[0], inputs["labels"]
    lda = LinearDiscriminantAnalysis(priors=inputs.get("prior")).fit(table, labels)
    ddof_factor = 1 - len(lda.classes_) / len(table)  # MASS divides by n - g, not n.
    assert lda.classes_.tolist() == expected["classes"]
    assert_allclose(lda.priors_, expected["prior"])
    assert_allclose(lda.means_, expected["means"], atol=1e-12)
    assert_allclose(lda.scalings_ * ddof_factor**0.5, expected["scaling"], atol=1e-10)
    assert_allclose(lda.transform(table) * ddof_factor**0.5, expected["scores"], atol=1e-10)
    assert_allclose(lda.explained_variance_ratio_, expected["proportion_of_trace"])
    odds = (lda.predict_proba(table) / lda.priors_) ** ddof_factor * lda.priors_
    assert_allclose(odds / odds.sum(axis=1, keepdims=True), expected["posterior"], atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "shrinkage"),
    [(shape, s) for shape in [(200, 6), (9000, 19)] for s in (None, 0.3, "auto")]
    + [((30, 50), 0.3), ((30, 50), "auto")],
)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_matches_scikit_learn(shape, shrinkage, n_classes):
    X, y = make_labeled_data(*shape, n_classes)
    solver = "lsqr" if shrinkage else "svd"
    sklearn_lda = discriminant_analysis.LinearDiscriminantAnalysis(
        solver, shrinkage, store_covariance=True
    ).fit(X, y)
    lda = LinearDiscriminantAnalysis(solver=solver, shrinkage=shrinkage).fit(X, y)
    assert_allclose(lda.covariance_, sklearn_lda.covariance_, atol=1e-10)
    assert_allclose(lda.predict_proba(X), sklearn_lda.predict_proba(X), atol=1e-9)
    assert_allclose(np.exp(lda.predict_log_proba(X)), lda.predict_proba(X), atol=1e-12)
    assert_array_equal(lda.predict(X), sklearn_lda.predict(X))
    if shrinkage is None:
        assert_allclose(lda.coef_, sklearn_lda.coef_, atol=1e-9)
        assert_allclose(lda.intercept_, sklearn_lda.intercept_, atol=1e-9)
        assert_allclose(lda.decision_function(X), sklearn_lda.decision_function(X), atol=1e-9)
        assert_allclose(np.abs(lda.transform(X)), np.abs(sklearn_lda.transform(X)), atol=1e-9)


@pytest.mark.parametrize("shape", [(80, 5), (20, 30)])
@pytest.mark.parametrize("shrinkage", [None, 0.2, "auto"])
def test_weights_match_repeated_rows(shape, shrinkage):
    X, y = make_labeled_data(*shape, 3)
    weights = np.random.default_rng(0).integers(0, 5, len(X))
    lda = LinearDiscriminantAnalysis(shrinkage=shrinkage)
    repeated = lda.fit(np.repeat(X, weights, axis=0), np.repeat(y, weights)).transform(X)
    assert_allclose(lda.fit(X, y, weights).transform(X), repeated, rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("copies", [1, 10_000])
def test_column_constant_within_classes_separates_them(dtype, copies):
    X = np.tile(np.array([[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2.1]], dtype), (copies, 1))
    y = np.tile([0, 0, 0, 1, 1, 1], copies)
    assert_array_equal(LinearDiscriminantAnalysis().fit(X, y).predict(X), y)


def test_separating_column_preserves_other_posteriors():
    X, y = make_labeled_data(20_000, 5, 3)
    X[:, 0] = y == 0
    lda = LinearDiscriminantAnalysis().fit(X.astype("f4"), y)
    is_other_class = y > 0
    reduced_posteriors = (
        LinearDiscriminantAnalysis().fit(X[:, 1:], y).predict_proba(X[is_other_class, 1:])[:, 1:]
    )
    expected = reduced_posteriors / reduced_posteriors.sum(axis=1, keepdims=True)
    assert_allclose(lda.predict_proba(X[is_other_class].astype("f4"))[:, 1:], expected, atol=1e-4)


@pytest.mark.parametrize(("n_rows", "dtype"), [(200, "f8"), (20_000, "f8"), (20_000, "f4")])
def test_invariant_to_offset_scale_and_redundant_columns(n_rows, dtype):
    X, y = make_labeled_data(n_rows, 5)
    X = np.round(X * 64) / 64
    offset = 1e9 if dtype == "f8" else 1e4
    transformed = np.column_stack([X + offset, X[:, 0] + X[:, 1], np.full(n_rows, 0.1)])
    transformed = (transformed * 2.0 ** np.array([-20, 20, 0, 0, 0, 0, 0])).astype(dtype)
    expected = LinearDiscriminantAnalysis().fit(X, y).predict_proba(X)
    posteriors = LinearDiscriminantAnalysis().fit(transformed, y).predict_proba(transformed)
    assert_allclose(posteriors, expected, atol=1e-3)


def test_wide_data_classifies_new_rows():
    rng = np.random.default_rng(0)
    y = np.arange(260) % 3
    X = rng.normal(size=(260, 5000)) + 0.2 * rng.normal(size=(3, 5000))[y]
    assert LinearDiscriminantAnalysis().fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.95


def test_priors_shift_log_odds_and_exclude_classes():
    X, y = make_labeled_data(100, 3, 2)
    uniform, skewed = (LinearDiscriminantAnalysis(priors=p).fit(X, y) for p in ([1, 1], [0.2, 0.8]))
    assert_allclose(skewed.decision_function(X) - uniform.decision_function(X), np.log(4))
    X, y = load_wine(return_X_y=True)
    assert set(LinearDiscriminantAnalysis(priors=[1, 0, 1]).fit(X, y).predict(X)) == {0, 2}


def test_near_tie_is_independent_of_batch_size():
    X, y = make_labeled_data(2000, 40, 2)
    lda = LinearDiscriminantAnalysis().fit(X, y)
    on_boundary = X - np.outer(lda.decision_function(X), np.linalg.pinv(lda.coef_))
    near_boundary = on_boundary.astype("f4")
    assert_array_equal(lda.predict(near_boundary)[:200], lda.predict(near_boundary[:200]))


def test_tie_predicts_first_class():
    lda = LinearDiscriminantAnalysis().fit([[-3], [-1], [1], [3]], ["b", "b", "a", "a"])
    assert lda.predict([[-1], [0], [1]]).tolist() == ["b", "a", "a"]


def test_auto_shrinkage_in_several_passes(monkeypatch):
    X, y = make_labeled_data(200, 6)
    expected = LinearDiscriminantAnalysis(shrinkage="auto").fit(X, y).covariance_
    monkeypatch.setattr("covey.decomposition.lda.covariance._MAX_ELEMENTS_PER_PASS", 3 * 36)
    assert_allclose(LinearDiscriminantAnalysis(shrinkage="auto").fit(X, y).covariance_, expected)


@pytest.mark.parametrize(
    "classes", [[0, 2, 5], [-1, 7, 900], np.uint8([255, 0, 1]), ["a", "b", "c"], [1.0, 2.0, 3.0]]
)
def test_supports_label_types(classes):
    X, y = load_wine(return_X_y=True)
    labels = pd.Series(np.array(classes)[y])
    assert_array_equal(LinearDiscriminantAnalysis().fit(X, labels).predict(X), labels)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"n_components": 2}, [0, 0, 1, 1], "at most 1 discriminant axes"),
        ({"priors": [1, 1, 1]}, [0, 0, 1, 1], "must be 2 numbers"),
        ({"priors": [-1, 2]}, [0, 0, 1, 1], "not negative"),
        ({"shrinkage": 2}, [0, 0, 1, 1], "from 0 to 1"),
        ({}, [0, 0, 0, 0], "one class"),
        ({}, [0, 1, 2, 3], "different class for each"),
        ({}, [0, 0, 1], "3 labels"),
        ({}, [0, 0, np.nan, 1], "nan in row 2"),
        ({}, ["a", "a", None, "b"], "None in row 2"),
        ({}, [None, "a", "a", "b"], "None in row 0"),
        ({}, np.array(["a", "a", pd.NA, "b"]), "<NA> in row 2"),
        ({}, np.array(["a", "a", 1, 1], object), "mixes text and numbers"),
    ],
)
def test_invalid_parameters_and_labels_raise(settings, y, message):
    with pytest.raises(ValueError, match=message):
        LinearDiscriminantAnalysis(**settings).fit(make_correlated_data(4, 2), y)


@pytest.mark.parametrize("shape", [(20, 3), (20, 30), (30_000, 3)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_value_error_names_row_and_column(shape, value):
    X, y = make_labeled_data(*shape)
    lda = LinearDiscriminantAnalysis().fit(X, y)
    X[7, 2] = value
    with pytest.raises(ValueError, match="row 7, column 2"):
        lda.predict(X)
    with pytest.raises(ValueError, match="row 7, column 2"):
        lda.fit(X, y)
