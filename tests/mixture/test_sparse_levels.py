"""Categorical columns with many levels neither mask clusters nor create them."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import covey

CENTERS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])


def make_table(row_count, level_count, *, separation=7, informative_fraction=0.0):
    """Return a table of 5 clusters in 3 numeric and 6 categorical columns, and the true labels."""
    rng = np.random.default_rng(0)
    true_labels = rng.integers(5, size=row_count)
    numeric = separation * CENTERS[true_labels] + rng.normal(size=(row_count, 3))
    codes = rng.integers(level_count, size=(6, row_count))
    codes = np.where(
        rng.random(codes.shape) < informative_fraction, codes // 5 * 5 + true_labels, codes
    )
    categories = {f"c{i}": np.char.add("v", row.astype(str)) for i, row in enumerate(codes)}
    return pl.DataFrame(numeric).with_columns(**categories), true_labels


def assert_recovers_clusters(analysis, true_labels):
    assert (analysis.k, analysis.natural_clusters) == (5, True)
    assert adjusted_rand_score(true_labels, analysis.labels) > 0.95


def test_unrelated_categories_do_not_mask_clusters():
    table, true_labels = make_table(600, 60)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(table))
    analysis = covey.explore(table.with_columns(weight=weights), weight="weight", max_k=6)
    assert_recovers_clusters(analysis, true_labels)
    assert analysis.model.method == "kmeans"


@pytest.mark.parametrize(("informative_fraction", "method"), [(0.9, "auto"), (0, "latent-classes")])
def test_n_classes_is_selected_despite_many_levels(informative_fraction, method):
    table, true_labels = make_table(600, 60, informative_fraction=informative_fraction)
    analysis = covey.explore(table, method=method, max_k=6)
    assert_recovers_clusters(analysis, true_labels)
    assert analysis.model.method == "latent-classes"


@pytest.mark.parametrize("memory", [None, 1000])
def test_model_with_shared_categories_reproduces_its_labels(tmp_path, memory):
    table, true_labels = make_table(600, 60)
    indicators = {f"answer{i}": np.where(true_labels == i, "yes", "no") for i in range(3)}
    table.with_columns(**indicators).write_parquet(path := tmp_path / "rows.parquet")
    analysis = covey.explore(path, max_k=6, memory=memory)
    assert_recovers_clusters(analysis, true_labels)
    analysis.save(tmp_path / "output")
    model = covey.load(tmp_path / "output")
    assert_array_equal(model.apply(path).labels, analysis.labels)
    assert not np.ptp(model.predictor.mixture.probabilities["c0"], axis=0).any()


@pytest.mark.parametrize("has_numeric_columns", [True, False])
def test_noise_has_no_classes(has_numeric_columns):
    table, _ = make_table(600, 60, separation=0)
    skewed = table.with_columns(pl.col(pl.Float64).exp())
    noise = skewed if has_numeric_columns else table.select(pl.col(pl.String))
    assert not covey.choose_k(noise, range(1, 5), estimator=covey.LatentClasses()).natural


def test_shared_column_adds_its_one_class_fit():
    table = make_table(300, 10)[0][:, :4]
    shared = covey.LatentClasses(5, shared_columns=["c0"]).fit(table)
    numeric = covey.LatentClasses(5).fit(table.drop("c0"))
    category = covey.LatentClasses(1).fit(table.select("c0"))
    assert_array_equal(shared.labels_, numeric.labels_)
    assert_allclose([shared.bic_, shared.bic(table)], numeric.bic_ + category.bic_)


@pytest.mark.parametrize(
    ("columns", "message"), [(["column_0", "c0"], "numeric column"), (["c0", "c1"], "every used")]
)
def test_invalid_shared_columns_are_rejected(columns, message):
    table = make_table(300, 10)[0].select(columns)
    with pytest.raises(ValueError, match=message):
        covey.LatentClasses(shared_columns=columns).fit(table)
