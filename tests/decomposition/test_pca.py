import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import decomposition
from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from covey import PCA
from covey.dataset.array import ArrayDataset
from covey.decomposition.pca.model import Projection, compute_scores
from tests.decomposition.reference import (
    make_correlated_data,
    make_data_with_spectrum,
    mask_random_values,
)
from tests.support import build_reference_table, load_reference_cases, load_uci_iris

PRCOMP, FACTOMINER = load_reference_cases("prcomp"), load_reference_cases("factominer_pca")


@pytest.mark.parametrize("name", PRCOMP)
def test_matches_prcomp(name):
    table, expected = build_reference_table(PRCOMP[name])[0], PRCOMP[name]["expected"]
    pca = PCA(standardize=PRCOMP[name]["input"]["scale"]).fit(table)
    assert_allclose(pca.mean_, expected["center"])
    assert_allclose(pca.scale_, expected.get("scale") or 1)
    assert_allclose(pca.explained_variance_, expected["eigenvalues"], rtol=1e-10)
    assert_allclose(pca.explained_variance_ratio_, expected["proportion"], rtol=1e-10)
    assert_allclose(pca.components_.T, expected["rotation"], atol=1e-10)
    assert_allclose(pca.transform(table), expected["scores"], atol=1e-9)


@pytest.mark.parametrize("name", FACTOMINER)
@pytest.mark.parametrize("n_components", [2, 5])
def test_matches_factominer(name, n_components):
    table, is_scaled = (
        build_reference_table(FACTOMINER[name])[0],
        FACTOMINER[name]["input"]["scale"],
    )
    expected = {
        key: np.array(v)[..., :n_components] for key, v in FACTOMINER[name]["expected"].items()
    }
    pca = PCA(n_components, standardize=is_scaled).fit(table)
    ddof_factor = 1 - 1 / len(table)  # FactoMineR divides by n.
    actual = {
        "eigenvalues": pca.explained_variance_ * (1 if is_scaled else ddof_factor),
        "percent": 100 * pca.explained_variance_ratio_,
        "variable_correlations": pca.loadings_,
        "variable_cos2": pca.column_cos2_,
        "variable_contributions": 100 * pca.column_contributions_,
        "row_coordinates": pca.transform(table) / (ddof_factor**0.5 if is_scaled else 1),
        "row_cos2": pca.row_cos2(table),
        "row_contributions": 100 * pca.row_contributions(table),
    }
    for key, values in actual.items():
        assert_allclose(values, expected[key], atol=1e-8, err_msg=key)


def test_iris_reference_values():
    X, _ = load_uci_iris()
    pca = PCA(standardize=True).fit(X)
    eigenvalues = [2.91081808, 0.92122093, 0.14735328, 0.02060771]
    assert_allclose(pca.explained_variance_, eigenvalues, atol=5e-9)
    assert_allclose(pca.explained_variance_ratio_[:2], [0.7277, 0.2303], atol=5e-5)
    assert_allclose(
        pca.components_[0], [0.52237162, -0.26335492, 0.58125401, 0.56561105], atol=5e-9
    )
    after_scaler = PCA().fit(StandardScaler().fit_transform(X)).explained_variance_
    assert_allclose(after_scaler, [2.93035378, 0.92740362, 0.14834223, 0.02074601], atol=5e-9)


def test_wine_reference_values():
    X, y = load_wine(return_X_y=True)
    explained_fraction = PCA(7, standardize=True).fit(X).explained_variance_ratio_.sum()
    assert explained_fraction == pytest.approx(0.89337, abs=5e-6)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.25, random_state=0)
    model = make_pipeline(PCA(2, standardize=True), SVC(kernel="linear")).fit(X_train, y_train)
    assert_allclose(model[0].explained_variance_ratio_, [0.37281068, 0.18739996], atol=5e-9)
    assert ((model.predict(X_test) == y_test).sum(), len(y_test)) == (44, 45)


@pytest.mark.parametrize("n_components", [3, 0.9, None])
@pytest.mark.parametrize("whiten", [False, True])
def test_matches_scikit_learn(n_components, whiten):
    X = make_correlated_data(80, 7)
    pca, sklearn_pca = (
        PCA(n_components, whiten=whiten).fit(X),
        decomposition.PCA(n_components, whiten=whiten).fit(X),
    )
    for name in (
        "n_components_",
        "n_samples_",
        "singular_values_",
        "noise_variance_",
        "components_",
    ):
        assert_allclose(getattr(pca, name), getattr(sklearn_pca, name), atol=1e-10)
    scores = pca.transform(X)
    assert_allclose(scores, sklearn_pca.transform(X), atol=1e-9)
    assert_allclose(pca.inverse_transform(scores), sklearn_pca.inverse_transform(scores), atol=1e-9)
    unwhitened = sklearn_pca.set_params(whiten=False)
    assert_allclose(pca.get_covariance(), unwhitened.get_covariance(), atol=1e-9)
    assert_allclose(pca.score_samples(X), unwhitened.score_samples(X))


@pytest.mark.parametrize("shape", [(80, 7), (10, 30)])
def test_standardized_model_uses_original_units(shape):
    X = make_correlated_data(*shape) * np.linspace(1, 50, shape[1])
    pca = PCA(3, standardize=True).fit(X)
    density = stats.multivariate_normal(pca.mean_, pca.get_covariance())
    assert_allclose(pca.score_samples(X), density.logpdf(X))
    assert_allclose(pca.get_precision() @ pca.get_covariance(), np.eye(shape[1]), atol=1e-9)
    full_pca = PCA(standardize=True, whiten=True).fit(X)
    assert_allclose(full_pca.inverse_transform(full_pca.transform(X)), X, atol=1e-9)


def test_hotelling_t2_and_residual_distance():
    pca = PCA(2).fit(X := make_data_with_spectrum(200, 5, [4, 2, 0.1]))
    third_axis = PCA(3).fit(X).components_[2]
    score_outlier, orthogonal_outlier = (
        20 * pca.components_[0],
        7 * third_axis + 2 * pca.components_[1],
    )
    assert_allclose(pca.hotelling_t2([score_outlier, orthogonal_outlier]), [25, 1])
    assert_allclose(pca.residual_distance([score_outlier, orthogonal_outlier]), [0, 7], atol=1e-12)
    assert_allclose(pca.residual_distance(sparse.csr_array(X)), np.abs(X @ third_axis), atol=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_row_diagnostics_with_missing_values(dtype):
    X = mask_random_values(make_correlated_data(30_000, 6), 0.01).astype(dtype)
    pca = PCA(2, standardize=True, whiten=True).fit(X)
    standardized = (pca.impute(X.astype("f8")) - pca.mean_) / pca.scale_
    scores = standardized @ pca.components_.T
    assert_allclose(pca.hotelling_t2(X), scores**2 @ (1 / pca.explained_variance_))
    assert_allclose(pca.row_cos2(X), scores**2 / (standardized**2).sum(axis=1)[:, None], atol=1e-10)
    residuals = np.linalg.norm(standardized - scores @ pca.components_, axis=1)
    assert_allclose(pca.residual_distance(X), residuals)


@pytest.mark.parametrize("shape", [(300, 12), (60, 200), (20_000, 12)])
@pytest.mark.parametrize("standardize", [False, True])
def test_parallel_analysis_counts_planted_factors(shape, standardize):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=shape)
    factors = rng.normal(size=(shape[0], 3))[:, np.arange(shape[1]) % 3]
    assert PCA("parallel", standardize=standardize).fit(noise + factors).n_components_ == 3
    assert PCA("parallel", standardize=standardize).fit(noise).n_components_ == 1


def test_varimax_matches_r():
    # varimax(pc$rotation[, 1:2] %*% diag(pc$sdev[1:2]), eps = 1e-14) on R's iris, scaled.
    X = load_iris(as_frame=True).data
    pca = PCA(2, standardize=True, whiten=True).fit(X)
    rotation = pca.varimax()
    expected = [
        [0.9594012, 0.0463457],
        [-0.1425406, 0.9851911],
        [0.9435722, -0.3056164],
        [0.9319030, -0.2585288],
    ]
    assert_allclose(rotation.loadings, expected, atol=1e-6)
    assert rotation.columns.tolist() == X.columns.tolist()
    scores = pca.transform(X) @ rotation.matrix
    assert_allclose(np.corrcoef(X.T, scores.T)[:4, 4:], rotation.loadings)


def test_varimax_escapes_stationary_start():
    first, second = make_data_with_spectrum(50, 2, [1, 1]).T
    second = second + 0.2 * first
    X = np.column_stack([first, first, second, second])
    pca = PCA(2, standardize=True).fit(X)
    assert np.abs(pca.loadings_).max() < 0.8
    assert np.abs(pca.varimax().loadings).max(axis=1).min() > 0.99


def test_column_summary_has_names():
    pca = PCA(2).fit(pd.DataFrame(make_correlated_data(30, 3), columns=["a", "b", "c"]))
    record = pca.column_summary().row(3, named=True)
    assert (record["component"], record["column"]) == ("pca1", "a")
    assert record["loading"] == pca.loadings_[0, 1]


@pytest.mark.parametrize("n_components", [3, 0.9, None])
def test_partial_fit_matches_fit(n_components):
    X, weights = make_correlated_data(90, 6) + 1e6, np.arange(90) % 3 + 1
    full_pca, pca = PCA(n_components, standardize=True), PCA(n_components, standardize=True)
    full_pca.fit(X, sample_weight=weights)
    for batch in np.split(np.arange(90), [1, 2, 40]):
        pca.partial_fit(X[batch], sample_weight=weights[batch])
    assert_allclose(pca.transform(X), full_pca.transform(X), atol=1e-7)
    resumed = PCA(n_components, standardize=True).fit(X[:50], sample_weight=weights[:50])
    resumed.partial_fit(X[50:], sample_weight=weights[50:])
    assert_allclose(resumed.explained_variance_, full_pca.explained_variance_)


@pytest.mark.parametrize("n_columns", [5, 150])
def test_projection_json_round_trip(n_columns):
    X = mask_random_values(make_correlated_data(40, n_columns), 0.1)
    pca = PCA(2, standardize=True).fit(X)
    saved = json.loads(json.dumps(dataclasses.asdict(pca.projection_), default=np.ndarray.tolist))
    loaded = Projection(**{k: np.array(v) if isinstance(v, list) else v for k, v in saved.items()})
    assert_array_equal(compute_scores(loaded, ArrayDataset(X)), pca.transform(X))


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "?"])
def test_supports_dtypes_in_fortran_order(dtype):
    X = np.asfortranarray(
        np.random.default_rng(0).integers(0, 2 + np.arange(5), (20_000, 5)), dtype
    )
    assert_allclose(PCA(2).fit_transform(X), PCA(2).fit_transform(X.astype("f8")), atol=1e-4)


@pytest.mark.parametrize("shape", [(20, 4), (20, 200), (30_000, 4)])
def test_invalid_data_raises(shape):
    X = pd.DataFrame(make_correlated_data(*shape)).add_prefix("c")
    fitted = PCA(2).fit(X)
    with pytest.raises(ValueError, match=f"n_components=300, .* at most {min(shape)}"):
        PCA(300).fit(X)
    with pytest.raises(ValueError, match="at least 2 rows"):
        PCA().fit(X[:1])
    with pytest.raises(ValueError, match="All values of column 'c1' are missing"):
        PCA().fit(X.assign(c1=np.nan))
    with pytest.raises(ValueError, match="Weights are frequencies"):
        PCA().fit(X, sample_weight=np.full(len(X), 1 / len(X)))
    X.iloc[3, 0] = np.nan
    for method in (PCA().partial_fit, lambda X: PCA(2).fit(sparse.csr_array(X.to_numpy()))):
        with pytest.raises(ValueError, match=r"missing value .* row 3"):
            method(X)
    X.iloc[7, 2] = -np.inf
    for method in (PCA().fit, fitted.transform, fitted.hotelling_t2):
        with pytest.raises(ValueError, match="infinity in row 7, column 'c2'"):
            method(X)
    X.iloc[7, 2] = 1e200
    with pytest.raises(ValueError, match="too large to square"):
        PCA().fit(X)


@pytest.mark.parametrize("n_components", [0, -1, 1.0, 2.5, True, "mle"])
def test_invalid_n_components_raises(n_components):
    with pytest.raises(ValueError, match="n_components="):
        PCA(n_components).fit(make_correlated_data(9, 3))


def test_insufficient_memory_raises():
    X = sparse.eye_array(500_000, format="csr")
    with pytest.raises(MemoryError, match=r"needs .* TB"):
        PCA().fit(X)


@pytest.mark.parametrize("seed", [-1, 0.5, "0"])
def test_invalid_seed_raises_even_if_unused(seed):
    with pytest.raises(ValueError, match="random_state="):
        PCA(random_state=seed).fit(make_correlated_data(20, 3))
