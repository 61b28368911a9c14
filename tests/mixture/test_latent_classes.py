import json
from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn.datasets import load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from covey import LatentClasses
from covey.mixture import sampling
from covey.mixture.model import LatentClassModel
from covey.table.schema import ColumnSchema, Kind, Schema
from tests.mixture import reference
from tests.support import (
    TWO_PAIRS,
    build_reference_table,
    load_reference_cases,
    make_column,
    run_python,
)

CASES = load_reference_cases("latent_class", "gaussian_mixture")
FITS = [(name, fit["k"]) for name, case in CASES.items() for fit in case["expected"]["fits"]]


@parametrize_with_checks([LatentClasses()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("name", "k"), FITS)
def test_default_fit_matches_r(name, k):
    table, _ = build_reference_table(CASES[name])
    expected = CASES[name]["expected"]["fits"][k - 1]
    for seed in range(10):
        fit = LatentClasses(k, random_state=seed).fit(table)
        assert fit.log_likelihood_ == pytest.approx(expected["loglik"], abs=1e-6)
    assert fit.n_parameters_ == expected["npar"]
    assert [fit.bic(table), fit.bic_] == pytest.approx([expected["bic"]] * 2, abs=1e-5)
    assert fit.score(table) * len(table) == pytest.approx(expected["loglik"], abs=1e-6)
    assert_allclose(fit.shares_, expected["shares"], atol=1e-4)
    if "means" in expected:
        assert_allclose(np.transpose(list(fit.means_.values())), expected["means"], atol=1e-4)
        variances = np.transpose(list(fit.variances_.values()))
        assert_allclose(variances, expected["variances"], atol=1e-4)
    else:
        assert [fit.aic(table), fit.aic_] == pytest.approx([expected["aic"]] * 2, abs=1e-5)
        for column, column_spec in CASES[name]["input"]["kinds"].items():
            actual = [fit.probabilities_[column][level] for level in column_spec["levels"]]
            assert_allclose(np.transpose(actual), expected["probabilities"][column], atol=1e-4)
    if "posterior" in expected:
        assert_allclose(fit.predict_proba(table), expected["posterior"], atol=1e-4)
        mean_entropy = entropy(expected["posterior"], axis=1).mean()
        assert fit.entropy_ == pytest.approx(1 - mean_entropy / np.log(k), abs=1e-4)
        assert_array_equal(fit.labels_, fit.predict(table))


def test_n_starts_at_best():
    table, _ = build_reference_table(CASES["mclust_vvi"])
    hard, easy = (LatentClasses(k, n_init=60).fit(table) for k in (2, 3))
    assert hard.n_starts_ == easy.n_starts_ == 60
    assert 1 <= hard.n_starts_at_best_ < 30 < easy.n_starts_at_best_ <= 60


def test_n_parameters_counts_observed_levels_per_column():
    X = [[1, 1], [2, 2], [1, 3], [2, 1]] * 10
    fit = LatentClasses(1, kinds="nominal").fit(X)
    assert (fit.n_parameters_, fit.bic(X)) == (3, pytest.approx(149.70, abs=0.005))
    sizes = pl.Series(["S", "L", "L"], dtype=pl.Enum(["S", "M", "L"]))
    assert LatentClasses(1).fit({"size": sizes}).n_parameters_ == 1


def test_many_columns_do_not_underflow():
    X, _, classes = reference.make_survey(0, 200, 3, [5] * 1500)
    fit = LatentClasses(3).fit(pl.DataFrame(X).cast(pl.String))
    assert -np.inf < fit.log_likelihood_ / len(X) < np.log(np.finfo(float).smallest_subnormal)
    assert adjusted_rand_score(classes, fit.labels_) == 1


def test_fit_with_missing_values_is_fixed_point_of_reference_em():
    X, kinds, classes = reference.make_survey(
        1, 600, 3, [2, 3, 4], n_numeric=3, missing_fraction=0.15
    )
    fit = LatentClasses(3, kinds=kinds).fit(X)
    updated, log_likelihood = reference.run_em_step(
        fit.model_, fit.model_.schema.encode(X).values, np.ones(600)
    )
    assert fit.log_likelihood_ == pytest.approx(log_likelihood, rel=1e-12)
    assert_allclose(updated[:, 0], fit.shares_, atol=1e-6)
    assert_allclose(updated[:, -3:].T ** 2, list(fit.variances_.values()), atol=1e-5)
    assert adjusted_rand_score(classes, fit.labels_) > 0.8


@pytest.mark.parametrize("seed", range(5))
def test_many_clusters_are_recovered(seed):
    centers = [(10 * i, 10 * j) for i in range(5) for j in range(4)]
    X, true_labels = make_blobs(1000, centers=centers, random_state=seed)
    assert (
        adjusted_rand_score(true_labels, LatentClasses(20, random_state=seed).fit_predict(X))
        > 0.995
    )


@pytest.mark.parametrize("is_weighted", [False, True])
def test_sampled_search_matches_full_search(monkeypatch, is_weighted):
    X, kinds, _ = reference.make_survey(2, 30_000, 3, [3] * 8, n_numeric=1, missing_fraction=0.05)
    weights = np.random.default_rng(0).lognormal(size=len(X)) if is_weighted else None
    fits = []
    for n_sampled in 100, len(X):
        monkeypatch.setattr(sampling, "SAMPLE_ROWS", n_sampled)
        fits.append(LatentClasses(3, kinds=kinds, n_init=4).fit(X, sample_weight=weights))
    assert fits[0].log_likelihood_ == pytest.approx(fits[1].log_likelihood_, abs=1e-3)
    mean = fits[0].score(X, sample_weight=weights)
    assert fits[0].log_likelihood_ == pytest.approx(
        mean * (weights.sum() if is_weighted else len(X))
    )


def test_fit_is_independent_of_thread_count():
    X, kinds, _ = reference.make_survey(3, 20_000, 3, [2, 3, 4], n_numeric=2)
    fits = []
    for n_threads in 1, 3:
        with threadpool_limits(n_threads):
            fits.append(LatentClasses(3, kinds=kinds).fit(X))
    assert fits[0].log_likelihood_ == fits[1].log_likelihood_
    probabilities = fits[0].predict_proba(X)
    assert_array_equal(probabilities, fits[1].predict_proba(X))
    assert_array_equal(probabilities[77:78], fits[0].predict_proba(X[77:78]))


def test_weights_match_repetition_and_zero_weight_rows_are_labeled():
    X, kinds, _ = reference.make_survey(4, 200, 2, [2, 3, 3], n_numeric=1, missing_fraction=0.1)
    weights = np.random.default_rng(0).integers(4, size=len(X))
    X[weights == 0, 0] = 7
    weighted = LatentClasses(kinds=kinds).fit(X, sample_weight=weights)
    repeated = LatentClasses(kinds=kinds).fit(X.repeat(weights, axis=0)[::-1])
    assert (weighted.bic_, weighted.entropy_) == (repeated.bic_, repeated.entropy_)
    assert_array_equal(weighted.labels_.repeat(weights), repeated.labels_[::-1])
    assert set(weighted.labels_[weights == 0]) == {0, 1}
    has_weight = weights > 0
    assert weighted.bic(X[has_weight], weights[has_weight]) == pytest.approx(repeated.bic_)
    with pytest.raises(ValueError, match="rescale them"):
        weighted.bic(X[has_weight], weights[has_weight] / weights.sum())


def test_variance_floor_is_rounding_error():
    ratings = make_column(*[1] * 50, *[3, 4, 4, 5] * 10)
    fit = LatentClasses(2).fit(ratings)
    assert fit.variances_["x0"][0] == pytest.approx(1 / 12)
    assert fit.labels_.tolist() == [0] * 50 + [1] * 40


@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1e-200, 0), (1e200, 0)])
def test_fit_is_scale_and_shift_invariant(scale, offset):
    baseline, transformed = (
        LatentClasses().fit(X) for X in (TWO_PAIRS, TWO_PAIRS * scale + offset)
    )
    assert transformed.labels_.tolist() == [0, 0, 1, 1]
    assert transformed.log_likelihood_ + 4 * np.log(scale) == pytest.approx(
        baseline.log_likelihood_
    )
    assert_allclose(transformed.model_.deviations["x0"] / scale, 0.5)


def test_no_class_collapses_onto_few_inliers():
    X = load_wine().data
    fits = [LatentClasses(5, random_state=seed).fit(X) for seed in range(20)]
    assert min(fit.shares_[-1] for fit in fits) * len(X) > 5


def test_sentinel_value_gets_separate_class():
    X, true_labels = make_blobs(300, centers=[(0, 0), (8, 0)], random_state=0)
    X[0, 0], true_labels[0] = 1e9, 2
    assert adjusted_rand_score(true_labels, LatentClasses(3).fit_predict(X)) == 1


def test_all_missing_rows_are_unassigned():
    table, _ = build_reference_table(CASES["polca_binary"])
    padded = pl.concat([table, table.clear(2)])
    fit, baseline = LatentClasses(3).fit(padded), LatentClasses(3).fit(table)
    assert fit.labels_.tolist() == [*baseline.labels_, -1, -1]
    assert [fit.bic_, fit.bic(padded)] == pytest.approx([baseline.bic_] * 2)
    unseen_levels = table[0].with_columns(pl.lit("maybe").alias(name) for name in table.columns)
    with pytest.warns(UserWarning, match="'maybe' in column 'q1'"):
        assert_allclose(fit.predict_proba(unseen_levels), [fit.shares_])


def test_id_and_constant_columns_are_excluded():
    table, _ = build_reference_table(CASES["polca_binary"])
    fit = LatentClasses().fit(table.with_row_index().with_columns(wave=1.5))
    assert [role.name for role in fit.roles_ if not role.used] == ["index", "wave"]
    assert fit.log_likelihood_ == LatentClasses().fit(table).log_likelihood_
    assert_array_equal(fit.predict(table.select(reversed(table.columns))), fit.labels_)


def test_model_json_round_trip():
    X, kinds, _ = reference.make_survey(5, 100, 2, [2, 3], n_numeric=2)
    fit = LatentClasses(kinds=kinds).fit(X)
    saved = json.loads(json.dumps(asdict(fit.model_), default=np.ndarray.tolist, allow_nan=False))
    columns = saved.pop("schema")["columns"]
    schema = Schema(
        tuple(ColumnSchema(c["name"], Kind(c["kind"]), tuple(c["levels"])) for c in columns)
    )
    model = LatentClassModel(schema, **saved)
    assert_array_equal(model.score(X).probabilities, fit.predict_proba(X))
    del saved["means"]["x2"]
    with pytest.raises(ValueError, match="does not match its schema"):
        model.score(X)


def test_max_iter_emits_convergence_warning():
    table, _ = build_reference_table(CASES["polca_binary"])
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        fit = LatentClasses(3, max_iter=4).fit(table)
    assert (fit.converged_, fit.n_iter_) == (False, 4)
    assert fit.log_likelihood_ == pytest.approx(fit.score(table) * len(table))


def test_invalid_input_raises():
    for fit, X, message in [
        (LatentClasses(3).fit, make_column(0, 0, 0, 7, 7, 7), "only 2 distinct rows"),
        (LatentClasses(0).fit, TWO_PAIRS, "n_classes=0"),
        (LatentClasses(n_init="many").fit, TWO_PAIRS, "n_init='many'"),
        (LatentClasses().fit, make_column(0, 1, np.inf, 2), "infinity in row 2"),
        (LatentClasses().fit, make_column(-1.5e308, 0, 1.5e308), "'x0' spans too wide a range"),
        (LatentClasses().fit, np.ones((5, 2)), "'x0': constant"),
        (LatentClasses(kinds="nominal").fit, make_column(*range(1001)), "over 1,000 distinct"),
        (
            LatentClasses().fit(TWO_PAIRS).predict,
            make_column(1, 1e300),
            "Row 1 holds a number too far",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(X)


def test_fit_in_forked_process():
    stdout = run_python("""
        import os, warnings
        from covey import LatentClasses
        from tests.mixture.reference import make_survey
        X, kinds, _ = make_survey(0, 10_000, 2, [3, 3], n_numeric=1)
        height = LatentClasses(kinds=kinds).fit(X).log_likelihood_
        if not os.fork():
            os._exit(int(LatentClasses(kinds=kinds).fit(X).log_likelihood_ != height))
        print(os.wait()[1])
    """)
    assert stdout == "0"
