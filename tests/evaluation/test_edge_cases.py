"""Edge-case tables give a correct result or an error that identifies the problem."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import covey
from tests.support import is_same_partition

LABELS = np.arange(60) % 3


def make_three_clusters(seed, n_columns=3):
    return np.random.default_rng(seed).normal(15 * LABELS[:, None], size=(60, n_columns))


def check_silhouette(X):
    assert 0.85 < covey.silhouette_score(X, LABELS) <= 1
    assert 0.85 < covey.silhouette_score(X, LABELS, sample_size=30) <= 1
    assert (covey.silhouette_samples(X, LABELS, metric="sqeuclidean") > 0.8).all()


def check_choose_k(X):
    for estimator in covey.KMeans(), covey.AgglomerativeClustering():
        choice = covey.choose_k(X, range(1, 6), estimator=estimator)
        assert is_same_partition(choice.labels, LABELS)
        assert np.isfinite(choice.scores["sse"].to_numpy()).all()


def check_stability(X):
    assert covey.stability(covey.KMeans(3), X, n_resamples=2).mean == 1


def check_profile(X):
    first_column = covey.profile(X, LABELS).columns.filter(column="x0")
    assert_allclose(
        first_column["value"], [X[label == LABELS, 0].mean(dtype=float) for label in range(3)]
    )
    assert_allclose(first_column["effect"], [-1.83, 0, 1.83], atol=0.15)


def check_compare(X):
    result = covey.compare(X, 3, n_resamples=2)
    assert all(is_same_partition(labels, LABELS) for labels in result.labels.values())


CHECKS = check_silhouette, check_choose_k, check_stability, check_profile, check_compare
BENIGN_TRANSFORMS = {
    "one column": lambda X: X[:, :1],
    "a constant column": lambda X: np.column_stack((X, np.full(60, 0.1))),
    "an empty column": lambda X: np.column_stack((X, np.full(60, np.nan))),
    "duplicates": lambda X: X[LABELS],
    "1e-30": lambda X: X * 1e-30,
    "1e30": lambda X: X * 1e30,
    "1e30 in float32": lambda X: np.float32(X * 1e30),
    "1e30 beside 1e-30": lambda X: X * [1e30, 1, 1e-30],
    "bytes": lambda X: np.uint8(4 * X + 30),
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("transform_name", BENIGN_TRANSFORMS)
def test_separated_clusters_are_recovered_after_transform(transform_name, check):
    for seed in range(2):
        check(BENIGN_TRANSFORMS[transform_name](make_three_clusters(seed)))


def test_100_000_columns():
    X = make_three_clusters(0, 100_000)[:24]
    assert covey.silhouette_score(X, LABELS[:24]) > 0.85
    assert is_same_partition(covey.choose_k(X, range(1, 5)).labels, LABELS[:24])


def compute_choice_scores(X, _):
    return covey.choose_k(X).scores.drop("natural").fill_null(0).to_numpy()


def compute_profile_statistics(X, labels):
    return covey.profile(X, labels).columns.select("value", "sd", "effect").fill_null(0).to_numpy()


CALLS = {
    "silhouette": covey.silhouette_samples,
    "choose_k": compute_choice_scores,
    "stability": lambda X, _: covey.stability(covey.KMeans(2), X, n_resamples=4).jaccard,
    "profile": compute_profile_statistics,
    "compare": lambda X, _: covey.compare(X, 2, n_resamples=4).agreement.drop("method").to_numpy(),
}
DEGENERATE_TRANSFORMS = {
    "one row": lambda X, _: X[:1],
    "constant": lambda X, _: np.full_like(X, 0.1),
    "nearly all missing": lambda X, rng: np.where(rng.random(X.shape) < 0.9, np.nan, X),
    "all missing": lambda X, _: X * np.nan,
    "1e200": lambda X, _: X * 1e200,
    "infinity": lambda X, _: np.where(X.max() == X, np.inf, X),
}
EXPECTED_ERROR_FRAGMENTS = (
    "labels has 1",
    "Ask for fewer",
    "Decrease n_clusters",
    "nothing to compare",
    "are missing",
    "too large to square",
    "infinity",
)


@pytest.mark.filterwarnings("ignore:.*nothing to compare")
@pytest.mark.parametrize("function_name", CALLS)
@pytest.mark.parametrize("transform_name", DEGENERATE_TRANSFORMS)
def test_degenerate_table_gives_finite_result_or_expected_error(transform_name, function_name):
    for seed in range(3):
        X = DEGENERATE_TRANSFORMS[transform_name](
            make_three_clusters(seed, 6), np.random.default_rng(seed)
        )
        try:
            is_valid = np.isfinite(CALLS[function_name](X, LABELS[: len(X)])).all()
        except ValueError as error:
            if not (
                is_valid := any(fragment in str(error) for fragment in EXPECTED_ERROR_FRAGMENTS)
            ):
                raise
        assert is_valid
    if function_name == "choose_k" and transform_name in ("one row", "constant"):
        assert covey.choose_k(X).k == 1


def test_hierarchical_choose_k_raises_on_overflow():
    with pytest.raises(ValueError, match="too large to square"):
        covey.choose_k(make_three_clusters(0) * 1e200, estimator=covey.AgglomerativeClustering())


@pytest.mark.parametrize("function_name", CALLS)
def test_dask_array_raises_without_computing(function_name):
    X = da.zeros((60, 3)).map_blocks(lambda _: pytest.fail("It was read."), meta=np.empty((0, 3)))
    with pytest.raises(TypeError, match=r"Dask collection.*\.compute\(\)"):
        CALLS[function_name](X, LABELS)
