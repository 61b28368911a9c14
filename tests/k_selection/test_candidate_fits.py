import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from covey import AgglomerativeClustering, DivisiveClustering, KMeans, LatentClasses, choose_k
from covey.evaluation.adapters.registry import get_adapter
from covey.k_selection.candidate_fits import fit_candidates
from covey.k_selection.canonical import canonicalize_problem, make_problem
from covey.k_selection.restore_order import RestoredCandidates
from tests.k_selection.datasets import BLOBS
from tests.support import is_same_partition

RATINGS = np.random.default_rng(0).integers(1, 6, (150, 4)).astype(float)


def test_excluding_outliers_returns_new_fits_whose_models_match_their_labels():
    original = make_problem(KMeans(), RATINGS, None)
    canonical = canonicalize_problem(original)
    candidates = fit_candidates(original, canonical, range(1, 6), None, np.random.default_rng(0))
    codes = candidates[4].codes.copy()
    refitted = get_adapter(KMeans()).exclude_outliers(candidates, np.arange(75), 5)
    assert not is_same_partition(refitted[4].codes, codes)
    assert_array_equal(candidates[4].codes, codes)
    assert candidates.weights is None
    restored = RestoredCandidates(original, canonical, refitted)
    assert_array_equal(restored.build_model(4).predict(RATINGS), restored.get_labels(4))


@pytest.mark.parametrize(
    "estimator",
    [KMeans(), AgglomerativeClustering(), DivisiveClustering(), LatentClasses(n_init=2)],
    ids=repr,
)
def test_model_of_an_unpickled_choice_has_the_attributes_of_a_fit(estimator):
    choice = pickle.loads(pickle.dumps(choose_k(BLOBS, range(1, 4), estimator=estimator)))
    model = choice.model_at(3)
    assert vars(model).keys() == vars(clone(model).fit(BLOBS)).keys()


def test_model_of_a_prebuilt_tree_is_in_input_order():
    fitted = AgglomerativeClustering(4).fit(BLOBS)
    model = choose_k(BLOBS, range(1, 7), estimator=fitted, tree=fitted.tree_).model
    assert_array_equal(model.tree_.matrix, fitted.tree_.matrix)
