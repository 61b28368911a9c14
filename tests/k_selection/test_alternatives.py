"""A k that depends on the seed is reported as a close call."""

import json

import numpy as np
from sklearn.datasets import load_digits

import covey
from covey.k_selection import latent_classes
from tests.k_selection.datasets import BLOBS, UNIFORM_NOISE, join_notes
from tests.mixture.test_sparse_levels import make_table


def test_digits_are_close_call_for_every_seed():
    X = covey.TableEncoder().fit_transform(load_digits().data)
    for seed in 0, 6, 9, 21:  # k differs among these, and only a rerun flags the last.
        choice = covey.choose_k(X, random_state=seed)
        assert "close call" in join_notes(choice)
        assert choice.is_close_call
        assert choice.k not in choice.alternative_ks


def test_close_call_is_reported_in_summary_json(tmp_path):
    analysis = covey.explore(load_digits().data)
    analysis.save(tmp_path / "out")
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    findings = " ".join(summary["findings"])
    assert "close call" in summary["headline"]
    assert "close call" in findings
    assert "distinct" not in findings
    assert summary["alternative_ks"] == list(analysis.choice.alternative_ks) != []


def test_unambiguous_data_is_not_close_call():
    assert not covey.choose_k(BLOBS).is_close_call
    assert not covey.choose_k(UNIFORM_NOISE).is_close_call


def test_a_far_group_does_not_hide_a_close_call_among_the_other_rows():
    for distance in 3.2, 3.4:  # The other rows alone give 1 and 2 groups, each as a close call.
        X = np.random.default_rng(0).normal(size=(406, 2))
        X[:200, 0] += distance
        X[400:, 1] += 100
        choice = covey.choose_k(X)
        assert {choice.k, *choice.alternative_ks} == {2, 3}


def test_a_close_call_between_class_counts_uses_icl_where_it_decides(monkeypatch):
    icl_by_count = {1: 1000.0, 2: 500.0, 3: 193.0, 4: 100.0, 5: 500.0}
    monkeypatch.setattr(
        latent_classes, "compute_icl", lambda model, *_: icl_by_count[len(model.shares)]
    )
    table = make_table(300, 40, informative_fraction=0.7)[0].drop("^column.*$")
    choice = covey.choose_k(table, range(1, 6), estimator=covey.LatentClasses(n_init=1))
    assert (choice.k, choice.alternative_ks) == (4, (3,))
