import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covey import LatentClasses
from covey.mixture import sampling
from covey.mixture.fit import refine_mixture
from covey.table.column_selection import assign_roles, build_used_schema
from covey.table.partitioned import to_any_table
from tests.mixture import reference
from tests.support import TWO_PAIRS
from tests.table.partitioning import make_uneven_edges, to_dask_frame


def make_survey_frame(n_rows, n_numeric):
    X, _, _ = reference.make_survey(
        2, n_rows, 3, [3, 4, 2, 3, 3] * 2, n_numeric, missing_fraction=0.05
    )
    X[-1, 0] = 3
    frame = pd.DataFrame(X).add_prefix("q")
    for name in frame.columns[:10]:
        frame[name] = frame[name].map(dict(enumerate("abcd")))
    return frame.assign(row=np.arange(n_rows))


def assert_same_fit(fit, expected):
    assert fit.roles_ == expected.roles_
    assert (fit.n_iter_, fit.n_starts_at_best_) == (expected.n_iter_, expected.n_starts_at_best_)
    for name in "log_likelihood_", "bic_", "entropy_", "shares_":
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-9)
    for attribute in "probabilities", "means", "deviations":
        for name, values in getattr(expected.model_, attribute).items():
            assert_allclose(getattr(fit.model_, attribute)[name], values, rtol=0, atol=1e-9)
    assert isinstance(fit.labels_, da.Array)
    assert_array_equal(fit.labels_, expected.labels_)


@pytest.mark.parametrize(
    ("sample_rows", "n_numeric", "is_weighted"),
    [(4000, 0, False), (4000, 2, True), (100, 0, False), (100, 2, True)],
)
def test_dask_fit_matches_in_memory_fit(monkeypatch, sample_rows, n_numeric, is_weighted):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", sample_rows)
    monkeypatch.setattr(sampling, "_SAMPLE_ROWS_PER_CLASS", 1)
    frame = make_survey_frame(2000, n_numeric)
    lazy, weights = to_dask_frame(frame, make_uneven_edges(len(frame))), None
    if is_weighted:
        weights = np.random.default_rng(0).choice([0, 0.3, 1, 4], len(frame))
        weights[0], weights[-1] = 0, 1
    lazy_weights = da.from_array(weights, chunks=900) if is_weighted else None
    fit = LatentClasses(3).fit(lazy, sample_weight=lazy_weights)
    expected = LatentClasses(3).fit(frame, sample_weight=weights)
    assert_same_fit(fit, expected)
    assert list(fit.probabilities_["q0"]) == list("abcd")
    assert fit.bic(lazy, lazy_weights) == pytest.approx(expected.bic_, rel=1e-9)
    for method in "predict", "predict_proba", "score_samples":
        result = getattr(fit, method)(lazy)
        assert isinstance(result, da.Array)
        assert_allclose(result, getattr(expected, method)(frame), atol=1e-8)


def test_variance_floor_uses_all_rows_if_sample_is_constant(monkeypatch):
    monkeypatch.setattr(sampling, "_SAMPLE_ROWS_PER_CLASS", 20)
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 20)
    X = np.c_[reference.make_survey(0, 3000, 2, [], 2)[0], np.zeros(3000)]
    X[[5, 1500, 2999], 2] = 0.5, 1, 1.5
    fit = LatentClasses().fit(da.from_array(X, chunks=(1100, 2)))
    assert_same_fit(fit, LatentClasses().fit(X))
    assert_allclose(fit.variances_["x2"], 0.5**2 / 12)


def test_equal_priors_are_ordered_by_first_row():
    lazy = da.from_array(TWO_PAIRS[::-1], chunks=1)
    assert LatentClasses().fit_predict(lazy).compute().tolist() == [0, 0, 1, 1]


def test_refine_mixture_matches_full_fit():
    frame = make_survey_frame(3000, 1)
    frame["late"] = np.where(frame["row"] < 2500, "no", "yes")
    sample_model = LatentClasses(3).fit(frame[:400]).model_
    partitioned = to_any_table(to_dask_frame(frame, [0, 1000]))
    fit = refine_mixture(partitioned, build_used_schema(assign_roles(partitioned)), sample_model)
    expected = LatentClasses(3).fit(frame)
    assert fit.model.schema == expected.model_.schema != sample_model.schema
    assert fit.search_result.log_likelihood == pytest.approx(expected.log_likelihood_, abs=1e-4)
    assert_array_equal(fit.labels, expected.labels_)
