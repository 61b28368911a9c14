import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, homogeneity_score

import covey
from benchmarks.choosing_method import fit_default, make_moons, make_table, to_columns
from covey.analysis.explore.method_selection import select_method
from tests.shapes import make_rings
from tests.support import is_same_partition


def run_selection(table, k=None):
    return select_method(*fit_default(table, k))


def get_decision(analysis, topic):
    return next(decision.text for decision in analysis.summary.decisions if decision.topic == topic)


@pytest.fixture(scope="module")
def rings():
    X, labels = make_rings()
    return X, labels, covey.explore(X)


def test_rings_are_density_clusters(rings):
    _, labels, analysis = rings
    assert analysis.model.method == analysis.summary.method == "hdbscan"
    assert analysis.summary.headline == "The rows fall into 3 groups"
    assert is_same_partition(analysis.labels, labels)
    assert analysis.summary.sizes == sorted(analysis.summary.sizes, reverse=True)
    assert analysis.stability.jaccard.min() > 0.85


def test_choice_describes_the_winner(rings):
    analysis = rings[2]
    choice = analysis.choice
    assert (choice.k, choice.natural, choice.is_natural(4)) == (3, True, False)
    assert np.array_equal(choice.labels, analysis.labels)
    assert np.array_equal(choice.model.labels_, analysis.labels)
    assert len(np.unique(choice.labels_at(2))) == 2
    encoded = analysis.model.encoding.transform(analysis._result.preprocessed.table).values
    assert np.mean(choice.model.predict(encoded) == analysis.labels) >= 0.98
    assert choice.scores["silhouette"][2] == pytest.approx(
        covey.silhouette_score(encoded, analysis.labels)
    )


def test_report_names_the_runner_up_and_qualifies_the_silhouette(rings):
    analysis = rings[2]
    winner, runner_up = analysis.summary.method_candidates
    assert (winner.method, runner_up.method, runner_up.natural) == ("hdbscan", "kmeans", False)
    assert winner.conductance < runner_up.conductance
    assert "Next best: k-means" in get_decision(analysis, "Method")
    assert "a ring or a long band scores low" in analysis.to_html()


def test_saved_model_labels_new_rows(rings, tmp_path):
    rings[2].save(tmp_path)
    X, labels = make_rings(seed=1)
    assert adjusted_rand_score(covey.load(tmp_path).apply(X).labels, labels) > 0.98


def test_result_is_independent_of_row_and_column_order():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(to_columns(make_moons(rng, 400)[0] + rng.normal(0, 0.04, (400, 2))))
    order = rng.permutation(400)
    first, second = run_selection(table), run_selection(table[order].select("x1", "x0"))
    assert first.selected.method.name == "hdbscan"
    assert first.selection == second.selection
    assert is_same_partition(first.selected.fit.labels[order], second.selected.fit.labels)


def test_round_clusters_keep_kmeans_and_its_labels():
    X = make_blobs(300, 3, centers=4, random_state=3)[0]
    preprocessed, default, settings = fit_default(X)
    result = select_method(preprocessed, default, settings)
    assert result.selected is default
    assert result.selection.candidates[0].method == "kmeans"
    assert len(result.selection.candidates) > 1


def test_category_separates_clusters_that_touch_in_the_continuous_columns():
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1, 2], [150, 70, 120])
    X = np.array([[0, 0, 0], [3.2, 0, 0], [4, -8, 8]])[classes] + rng.normal(size=(340, 3))
    table = to_columns(X) | {"kind": np.array(["a", "b", "c"])[classes].tolist()}
    preprocessed, default, settings = fit_default(table, 3)
    assert select_method(preprocessed, default, settings).selected.choice.k == default.choice.k == 3


def test_heavy_tailed_clusters_keep_kmeans():
    table, true_k, _ = make_table("blobs", "heavy-tailed", 1_000_000)
    selected = run_selection(table).selected
    assert (selected.method.name, selected.choice.k) == ("kmeans", true_k)


@pytest.mark.parametrize("k", [None, 2])
def test_clusters_under_a_size_factor_are_found(k):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 2
    X = (
        rng.normal(size=(300, 5))
        + rng.normal(0, 12, (300, 1))
        + labels[:, None] * [3, -3, 0, 2, -2]
    )
    selected = run_selection(X, k).selected
    assert (selected.fit.k, selected.assignment.is_natural) == (2, True)
    assert adjusted_rand_score(selected.fit.labels, labels) > 0.9


def test_coordinates_are_unscaled_unless_scaling_is_specified():
    rng = np.random.default_rng(0)
    labels = np.arange(420) % 7
    X = labels[:, None] * [8, 0] + rng.normal(size=(420, 2))
    analysis = covey.explore(X)
    assert (analysis.model.method, analysis.model.encoding.scaling) == ("kmeans", "none")
    assert "own units" in get_decision(analysis, "Scaling")
    assert is_same_partition(analysis.labels, labels)
    preprocessed, default, settings = fit_default(X)
    result = select_method(preprocessed, default, settings._replace(may_unscale=False))
    assert result.preprocessed.encoding.scaling == "balanced"


def test_unrelated_category_and_missing_values_do_not_hide_rings():
    X, labels = make_rings()
    X[::20, 0] = np.nan
    table = to_columns(X) | {"town": np.random.default_rng(0).choice(list("abc"), len(X))}
    result = run_selection(table)
    is_complete = ~np.isnan(X[:, 0])
    assert is_same_partition(result.selected.fit.labels[is_complete], labels[is_complete])
    assert result.selected.fit.labels.min() == 0
    assert result.selection.ignored_columns == ("town",)
    assert result.preprocessed.used_columns == ["x0", "x1"]


def test_rows_of_negligible_weight_do_not_bridge_a_gap():
    X, labels = make_rings()
    bridge = np.column_stack([np.linspace(1, 5, 200), np.random.default_rng(0).normal(0, 0.1, 200)])
    table = to_columns(np.vstack([X, bridge])) | {"w": np.repeat([1, 1e-4, 0], [600, 100, 100])}
    assert is_same_partition(covey.explore(table, weight="w").labels[:600], labels)


def test_heavy_and_duplicated_rows_are_not_density_peaks():
    X = np.random.default_rng(0).normal(size=(200, 2))
    assert not run_selection(X.repeat(30, axis=0)).selection.has_clusters
    table = to_columns(X) | {"w": np.where(np.arange(200) < 10, 40.0, 1.0)}
    assert not covey.explore(table, weight="w").natural_clusters


def test_other_k_is_not_natural_but_the_table_is():
    summary = covey.explore(make_rings()[0], 5).summary
    assert (summary.k, summary.k_is_natural, summary.natural_clusters) == (5, False, True)
    assert summary.recommended_k == 3
    assert "covey would choose 3" in summary.findings[0]


def test_max_k_limits_density_clusters():
    analysis = covey.explore(make_rings()[0], max_k=2)
    assert analysis.summary.headline == "The rows fall into at least 2 groups"


def test_streamed_table_is_selected_on_a_sample_and_fully_labeled(tmp_path):
    X, labels = make_rings(12_000)
    pl.DataFrame(to_columns(X)).write_parquet(tmp_path / "rings.parquet")
    analysis = covey.explore(tmp_path / "rings.parquet", memory="100KB")
    assert not isinstance(analysis.rows, pl.DataFrame)
    assert adjusted_rand_score(analysis.labels, labels) > 0.99
    assert "compared on 10,000 rows" in get_decision(analysis, "Method")


def test_categories_that_form_classes_win_over_numeric_noise():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    answers = np.where(rng.random((300, 4)) < 0.9, labels[:, None], rng.integers(3, size=(300, 4)))
    table = to_columns(rng.normal(size=(300, 9)))
    table |= {f"q{index}": np.array(list("abc"))[answers[:, index]] for index in range(4)}
    selected = run_selection(table).selected
    assert selected.method.name == "latent-classes"
    assert adjusted_rand_score(selected.fit.labels, labels) > 0.9


@pytest.mark.parametrize("dtype", [str, int])
def test_bimodal_number_does_not_replace_the_classes_of_many_answers(dtype):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    answers = np.where(rng.random((300, 8)) < 0.9, labels[:, None], rng.integers(3, size=(300, 8)))
    levels = np.array(list("abc") if dtype is str else [1, 2, 3])
    table = to_columns(rng.normal(size=(300, 2)) + (np.arange(300) % 2)[:, None] * [8, 0])
    result = run_selection(table | {f"q{index}": levels[answers[:, index]] for index in range(8)})
    assert result.selection.ignored_columns == ()
    assert homogeneity_score(labels, result.selected.fit.labels) > 0.9
    assert all(candidate.conductance is None for candidate in result.selection.candidates)


def test_one_cluster_recommends_the_automatic_k():
    summary = covey.explore(make_rings()[0], 1).summary
    assert (summary.k, summary.natural_clusters, summary.recommended_k) == (1, True, 3)


def test_slices_of_a_dense_region_are_not_natural():
    rng = np.random.default_rng(0)
    angles, radii = rng.uniform(0, 2 * np.pi, 400), np.arange(400) % 2 * 2 + 1
    X = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    preprocessed, default, settings = fit_default(X + rng.normal(0, 0.1, X.shape), 6)
    result = select_method(preprocessed, default, settings)
    assert result.selection.recommended.k == 2
    assert not result.selected.assignment.is_natural
    assert not any(candidate.natural for candidate in result.selection.candidates)


@pytest.mark.parametrize("method", ["auto", "hdbscan"])
def test_model_reproduces_rings_with_missing_coordinates(method):
    X, _ = make_rings()
    X[::10, 0], X[1::10, 1] = np.nan, np.nan
    analysis = covey.explore(X, 3, method)
    assert analysis.model.method == "hdbscan"
    assert np.mean(analysis.model.apply(X).labels == analysis.labels) >= 0.99
    assert analysis.summary.sizes == sorted(analysis.summary.sizes, reverse=True)


def test_report_is_drawn_if_no_row_has_both_columns():
    X = np.random.default_rng(0).normal(size=(60, 2))
    X[::2, 0], X[1::2, 1] = np.nan, np.nan
    assert "rises with" in covey.explore(X, 2).to_html()
