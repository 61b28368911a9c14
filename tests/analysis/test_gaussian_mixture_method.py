import msgspec
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import covey
from covey.analysis.model.gaussian_format import SavedGaussianMixture
from covey.analysis.model.gaussian_predictor import (
    GaussianMixturePredictor,
    decode_gaussian_mixture,
)
from covey.analysis.model.serialization import serialize_model
from covey.mixture.gaussian.matrices import COVARIANCE_TYPES
from tests.mixture.gaussian_reference import make_clusters, make_parallel_bands


def make_table(n_rows):
    X, labels = make_clusters(1, n_rows, 3, 3, missing_fraction=0.03)
    regions = np.random.default_rng(0).choice(["north", "south", "west"], n_rows)
    table = pl.DataFrame(X, schema=["x", "y", "z"]).fill_nan(None)
    return table.with_columns(region=pl.Series(regions)), labels


def test_choose_k_returns_model_in_input_order():
    X, labels = make_clusters(1, 300, 3, 3, missing_fraction=0.03)
    estimator = covey.GaussianMixture(2, means_init=np.zeros((2, 3)))
    choice = covey.choose_k(X, range(1, 5), estimator=estimator)
    assert (choice.k, choice.natural, choice.picks["bic"]) == (3, True, 3)
    assert adjusted_rand_score(labels, choice.labels) > 0.95
    for k in 3, 4:
        model = choice.model_at(k)
        assert_array_equal(model.predict(X), choice.labels_at(k))
        assert model.bic(X) == pytest.approx(choice.scores["bic"][k - 1])


def test_choose_k_ignores_valleys_around_overfitted_components():
    X, labels = make_parallel_bands(0, 600, 3)
    choice = covey.choose_k(X, range(1, 8), estimator=covey.GaussianMixture())
    assert (choice.k, choice.natural) == (3, True)
    assert adjusted_rand_score(labels, choice.labels) > 0.99


def test_stability_accepts_column_with_one_value():
    X, _ = make_clusters(1, 200, 3, 3)
    X = np.c_[X, np.r_[1, np.full(199, np.nan)]]
    assert covey.stability(covey.GaussianMixture(3), X, n_resamples=4).mean > 0.95


def test_explore_model_reproduces_labels(tmp_path):
    table, labels = make_table(400)
    analysis = covey.explore(table, method="gaussian-mixture", max_k=3)
    assert adjusted_rand_score(labels, analysis.labels) > 0.95
    assert (np.diff(np.bincount(analysis.labels)) <= 0).all()
    path = tmp_path / "model.json"
    path.write_text(serialize_model(analysis.model))
    assert_array_equal(covey.load(path).apply(table).labels, analysis.labels)


def test_streamed_explore_refits_on_all_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("covey.analysis.streaming_inputs._PARTITION_BYTES", 20_000)
    monkeypatch.setattr("covey.analysis.explore.sampling._MAX_SAMPLE_ROWS", 300)
    table, labels = make_table(1500)
    table.write_csv(path := tmp_path / "rows.csv")
    analysis = covey.explore(path, method="gmm", k=3, max_k=3, memory="1kB")
    assert adjusted_rand_score(labels, analysis.labels) > 0.95
    shares = np.bincount(analysis.labels) / len(table)
    assert_allclose(analysis.model.predictor.mixture.weights, shares, atol=0.003)


def test_explore_reports_no_empty_cluster():
    rng = np.random.default_rng(0)
    table = {name: rng.choice(["yes", "no"], 100) for name in "abc"}
    with pytest.raises(ValueError, match=r"k is 5, but .* only \d of its components"):
        covey.explore(table, method="gaussian-mixture", k=5, max_k=2)
    analysis = covey.explore(table, method="gaussian-mixture", max_k=2)
    assert analysis.k == len(set(analysis.labels))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_predictor_round_trip_is_exact(covariance_type):
    X, _ = make_clusters(0, 100, 3, 2, missing_fraction=0.3, spread=1)
    fit = covey.GaussianMixture(2, covariance_type=covariance_type).fit(X)
    encoded = msgspec.json.encode(GaussianMixturePredictor(fit._fit_result.model).serialize())
    predictor = decode_gaussian_mixture(
        msgspec.json.decode(encoded, type=SavedGaussianMixture), 2, 3
    )
    labels, confidence = predictor.mixture.classify(X)
    assert_array_equal(labels, fit.labels_)
    assert_allclose(confidence, covey.confidence(fit, X), rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shares": [0.5, 0.5]}, "1 shares"),
        ({"means": [[0.0]]}, "means of 2 numbers"),
        ({"factors": [1, 0, 0]}, "should have 4 numbers"),
        ({"factors": [1, 1, 0, 1]}, "lower triangular"),
        ({"factors": [1, 0, 0, -1]}, "positive diagonals"),
        ({"factors": [1e-100, 0, 1, 1e-100]}, "singular"),
    ],
)
def test_inconsistent_saved_mixture_is_rejected(changes, message):
    fields = {"shares": [1.0], "means": [[0.0, 0.0]], "factors": [1, 0, 0, 1]} | changes
    with pytest.raises(ValueError, match=message):
        decode_gaussian_mixture(SavedGaussianMixture("full", **fields), 1, 2)
