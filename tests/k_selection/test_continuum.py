import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import covey
from benchmarks.choosing_method import sample_trait_answers, to_cartesian, to_columns
from covey.k_selection.latent_trait import TraitData, _build_quadrature, compute_loss
from covey.table.schema import Schema
from covey.table.table import to_table
from tests.shapes import make_rings


def make_arc(turns):
    rng = np.random.default_rng(0)
    return to_cartesian(rng.normal(1, 0.05, 1500), rng.uniform(0, 2 * np.pi * turns, 1500))


@pytest.mark.parametrize("turns", [0.75, 1])
def test_cuts_through_one_ring_are_not_natural(turns):
    choice = covey.choose_k(make_arc(turns))
    assert (choice.k, choice.is_continuum, choice.scores["natural"].any()) == (1, True, False)


def test_kmeans_does_not_call_slices_of_rings_natural():
    summary = covey.explore(make_rings(1500)[0], method="kmeans").summary
    assert not summary.natural_clusters
    assert "slices of a continuum" in summary.findings[0]


def test_two_separate_rings_are_two_clusters():
    ring = make_arc(1)
    analysis = covey.explore(ring + np.arange(len(ring))[:, None] % 2 * [6, 0])
    assert (analysis.k, analysis.summary.sizes) == (2, [750, 750])


def test_blobs_on_a_circle_are_natural():
    rng = np.random.default_rng(0)
    angles = np.arange(900) % 6 * np.pi / 3 + rng.normal(0, 0.17, 900)
    assert covey.choose_k(to_cartesian(rng.normal(1, 0.05, 900), angles)).k == 6


def choose_class_count(answers):
    return covey.choose_k(to_columns(answers), range(1, 5), estimator=covey.LatentClasses())


def test_classes_that_slice_one_trait_are_not_natural():
    choice = choose_class_count(sample_trait_answers(np.random.default_rng(0), (1000, 0)))
    assert (choice.natural, choice.is_continuum) == (False, True)
    assert choice.useful_k > 1


def test_two_ordered_classes_without_a_valley_are_natural():
    rng = np.random.default_rng(0)
    is_yes = rng.random((2000, 6)) < np.where(np.arange(2000) % 2, 0.25, 0.75)[:, None]
    assert choose_class_count(np.where(is_yes, "yes", "no")).k == 2


def test_trait_loss_and_gradient_match_reference():
    rng = np.random.default_rng(0)
    codes, numbers, weights = rng.integers(3, size=20), rng.normal(size=20), rng.random(20)
    numbers[0] = np.nan
    table = to_table({"answer": np.array(list("abc"))[codes], "number": numbers})
    data = TraitData.from_table(table, Schema.infer(table, None).columns, weights)
    design, log_priors = _build_quadrature(2)
    parameters = rng.normal(0, 0.5, 13)
    linear = design @ parameters[:12].reshape(3, 4)
    standardized = (numbers - np.nanmean(numbers)) / np.nanstd(numbers)
    log_densities = norm.logpdf(standardized, linear[:, 3:], np.exp(parameters[12]))
    joint = np.log(softmax(linear[:, :3], axis=1))[:, codes] + log_priors[:, None]
    joint += np.nan_to_num(log_densities + np.log(2 * np.pi) / 2)

    loss, gradient = compute_loss(parameters, data, design, log_priors)
    assert loss == pytest.approx(-np.average(logsumexp(joint, axis=0), weights=weights))
    expected = approx_fprime(parameters, lambda x: compute_loss(x, data, design, log_priors)[0])
    np.testing.assert_allclose(gradient, expected, atol=1e-5)
