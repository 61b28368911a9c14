import numpy as np

import covey


def make_blob_grid(side_length):
    rng = np.random.default_rng(0)
    centers = np.indices((side_length, side_length)).reshape(2, -1).T * 12.0 + rng.normal(
        size=(side_length**2, 2)
    )
    return np.repeat(centers, 60, axis=0) + rng.normal(size=(60 * side_length**2, 2))


def test_k_range_is_extended_when_k_is_near_its_maximum():
    assert covey.explore(make_blob_grid(4)).k == 16


def test_explicit_max_k_is_not_extended():
    assert covey.explore(make_blob_grid(4), max_k=10).choice.ks == list(range(1, 11))


def test_rows_with_no_common_observed_column_are_assigned():
    rng = np.random.default_rng(0)
    is_yes = rng.random((120, 6)) < np.repeat([0.1, 0.9], 60)[:, None]
    answers = np.where(is_yes, "yes", "no").astype(object)
    answers[0, :3] = answers[1, 3:] = None
    analysis = covey.explore({f"q{index}": column for index, column in enumerate(answers.T)}, k=2)
    assert analysis.labels.min() == 0
