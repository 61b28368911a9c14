"""On edge-case tables, the estimators of mixed tables are correct or raise a specific error."""

import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from covey import LatentClasses, TableEncoder
from covey.preprocessing.encoding import SCALINGS
from covey.table.column_stats import MAX_USABLE_LEVELS
from covey.table.reading.limits import MAX_COLUMNS
from tests.mixture import reference
from tests.table.partitioning import make_edge_case_table

COLUMN_GENERATORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 3, n),
    "constant": lambda rng, n: np.full(n, 0.1),
    "codes": lambda rng, n: rng.integers(3, size=n),
    "offset": lambda rng, n: rng.integers(50, size=n) + 1.7e9,
    "spike": lambda rng, n: np.arange(n) == n // 2,
    "wild": lambda rng, n: np.where(np.arange(n) == 0, 1e30, rng.normal(size=n)),
    "any size": lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-30, 30, n),
}


@st.composite
def draw_edge_case_table(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    n_rows = draw(st.sampled_from([1, 2, 3, 9, 120]))
    generator_names = draw(
        st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, max_size=4)
    )
    X = np.column_stack(
        [COLUMN_GENERATORS[generator_name](rng, n_rows) for generator_name in generator_names]
    ).astype(float)
    X *= rng.choice([1, 1, 1e-30, 1e30], len(generator_names))
    X[rng.random(X.shape) < draw(st.sampled_from([0, 0, 0.3, 0.97]))] = np.nan
    X = X.repeat(draw(st.sampled_from([1, 1, 5])), axis=0)
    weights = rng.choice([0, 1e-3, 1, 1e3], len(X)) * draw(st.sampled_from([1, 1e-30, 1e30]))
    return X, weights if draw(st.booleans()) and weights.any() else None


@settings(max_examples=200)
@given(draw_edge_case_table(), st.sampled_from(SCALINGS))
def test_encoding_is_finite_monotonic_and_normalized(table, scaling):
    X, weights = table
    encoder = TableEncoder(kinds="numeric", scaling=scaling)
    values = encoder.fit_transform(X, sample_weight=weights)
    assert_array_equal(np.isfinite(values), np.isfinite(X))
    weights = np.ones(len(X)) if weights is None else weights
    for column, encoded in zip(X.T, values.T, strict=True):
        is_counted = np.isfinite(column) & (weights > 0)
        column, encoded = column[is_counted], encoded[is_counted]
        assert (np.diff(encoded[column.argsort()]) >= 0).all()
        if scaling == "none" or not len(column):
            continue
        assert (np.ptp(encoded) > 0) == (np.ptp(column) > 0)
        mean_square = np.average(encoded**2, weights=weights[is_counted])
        assert mean_square < 1 + 1e-4
        if scaling != "balanced" and np.ptp(column):
            assert mean_square == pytest.approx(1, abs=1e-4)


@settings(max_examples=150)
@given(draw_edge_case_table(), st.integers(1, 4))
def test_latent_class_likelihood_matches_reference(table, n_classes):
    X, weights = table
    estimator, error_message = LatentClasses(n_classes), None
    try:
        estimator.fit(X, sample_weight=weights)
    except ValueError as error:
        error_message = str(error)
    is_counted = np.ones(len(X), bool) if weights is None else weights > 0
    if error_message:
        assert any(
            fragment in error_message
            for fragment in ("distinct rows", "No column is left", "1 sample")
        )
        non_constant_columns = [
            column for column in X[is_counted].T if len(set(column[column == column])) > 1
        ]
        assert (
            not non_constant_columns
            or len(np.unique(np.nan_to_num(non_constant_columns, nan=-7), axis=1).T) < n_classes
        )
        return
    codes = estimator.model_.schema.encode(X[is_counted]).values
    _, log_likelihoods = reference.compute_posteriors(estimator.model_, codes)
    mean = np.average(log_likelihoods, weights=None if weights is None else weights[is_counted])
    total = len(X) if weights is None else weights.sum()
    assert estimator.log_likelihood_ / total == pytest.approx(mean, rel=1e-6, abs=1e-9)
    assert estimator.shares_.sum() == pytest.approx(1)
    assert -1e-9 <= estimator.entropy_ <= 1 + 1e-9
    assert_array_equal(estimator.labels_[is_counted] < 0, np.isnan(codes).all(axis=1))


@pytest.mark.parametrize("n_rows", [300, 20_000])
@pytest.mark.parametrize(("outlier", "n_outliers"), [(1e9, 1), (1e30, 1), (-1e90, 2), (-9999, 20)])
def test_outliers_do_not_merge_other_classes(n_rows, outlier, n_outliers):
    labels = np.arange(n_rows) % 3 == 0
    X = np.random.default_rng(0).normal(size=(n_rows, 1)) + 12 * labels[:, None]
    X[:n_outliers] = outlier
    expected = np.where(np.arange(n_rows) < n_outliers, 2, labels)
    for seed in range(3):
        assert_array_equal(LatentClasses(3, random_state=seed).fit_predict(X), expected)


def test_float64_overflow_error_names_column():
    X = np.random.default_rng(0).normal(size=(50, 1))
    X[:2] = 1.7e308
    with pytest.raises(ValueError, match="'x0' has numbers too large"):
        TableEncoder(scaling="standard").fit(X)
    X[:2] = 1e200
    with pytest.raises(ValueError, match="'x0' has numbers over 1e100 times as far apart"):
        LatentClasses().fit(X)


def test_outlier_is_clipped_with_normalized_weights():
    X = np.random.default_rng(0).normal(size=(200, 1))
    X[0] = 1e9
    encoded = TableEncoder().fit_transform(X, sample_weight=np.full(200, 1 / 200))
    assert_allclose(encoded, TableEncoder().fit_transform(X), atol=1e-12)


def test_wide_table_fits_and_exceeding_column_limit_raises():
    X = np.random.default_rng(0).normal(size=(6, 20_000)) + 9 * (np.arange(6) >= 4)[:, None]
    X -= 100  # Negative numbers are not logged, and so few rows are not clipped.
    assert_allclose(TableEncoder().fit_transform(X), (X - X.mean(0)) / X.std(0), atol=1e-9)
    assert LatentClasses(n_init=1).fit(X).labels_.tolist() == [0, 0, 0, 0, 1, 1]
    for estimator in TableEncoder(), LatentClasses():
        with pytest.raises(ValueError, match="200,001 columns"):
            estimator.fit(np.broadcast_to(0.0, (10**6, MAX_COLUMNS + 1)))


@pytest.mark.parametrize("estimator", [TableEncoder, LatentClasses])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_too_many_levels_are_excluded_or_raise_in_any_dtype(estimator, is_ordered):
    names = [f"town{n}" for n in range(MAX_USABLE_LEVELS + 1)]
    towns = pl.Series(names * 3, dtype=pl.Enum(names) if is_ordered else pl.String)
    table = pl.DataFrame({"town": towns, "x": np.random.default_rng(0).normal(size=len(towns))})
    assert estimator().fit(table).roles_[0].reason == "too many levels"
    with pytest.raises(ValueError, match="'town' has over 1,000 distinct"):
        estimator(kinds={"town": "ordinal" if is_ordered else "nominal"}).fit(table)
    assert estimator().fit(table.filter(pl.col("town").is_in(names[:3]))).roles_[0].used


@pytest.mark.parametrize("power", [18, 19, 30, 40, 300])
def test_integers_of_any_magnitude_are_numeric(power):
    table = {"a": [1, None, -(10**power), 3 * 10**power]}
    values = TableEncoder(scaling="none").fit_transform(table)
    assert_allclose(values[:, 0], [1, np.nan, -(10.0**power), 3 * 10.0**power])
    with pytest.raises(ValueError, match="infinity in row 1, column 'a'"):
        TableEncoder().fit({"a": [1, 10 ** (400 + power), 5]})


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_infinity_error_names_row_in_long_column(infinity):
    X = np.random.default_rng(0).normal(size=(30_000, 2))
    X[29_000:, 1] = infinity
    with pytest.raises(ValueError, match="infinity in row 29000, column 'x1'"):
        TableEncoder().fit(X)


def test_fitted_estimators_survive_pickling():
    frame = make_edge_case_table(200)
    for estimator, method in (TableEncoder(), "transform"), (LatentClasses(), "predict_proba"):
        expected = getattr(estimator.fit(frame), method)(frame)
        assert_array_equal(getattr(pickle.loads(pickle.dumps(estimator)), method)(frame), expected)
