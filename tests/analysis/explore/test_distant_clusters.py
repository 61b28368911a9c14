"""Compact, distant rows form a cluster. Scattered outliers and heavy tails do not."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import covey
from covey.analysis.explore import sampling

ROW_COUNT = 3000


def make_table(group_size=20, distance=50.0, far_column_count=1, column_count=4, group_spread=1):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(ROW_COUNT, column_count))
    values[:group_size, :far_column_count] *= group_spread
    values[:group_size, :far_column_count] += distance
    return values, (np.arange(ROW_COUNT) < group_size).astype(int)


def assert_clusters(analysis, expected_labels):
    assert analysis.natural_clusters
    assert_array_equal(analysis.labels, expected_labels)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"group_size": 5},
        {"group_size": 30},
        {"distance": -50},
        {"distance": 1e9},
        {"distance": 10, "column_count": 12},
        {"far_column_count": 2, "column_count": 2},
        {"distance": 500, "group_spread": 10},
    ],
    ids=str,
)
def test_distant_cluster_is_stable(options):
    values, expected_labels = make_table(**options)
    analysis = covey.explore(pl.DataFrame(values))
    assert_clusters(analysis, expected_labels)
    assert analysis.stability.jaccard.min() > 0.85


def test_saved_model_reproduces_the_far_cluster(tmp_path):
    values, expected_labels = make_table()
    analysis = covey.explore(table := pl.DataFrame(values))
    analysis.save(tmp_path / "output")
    assert_array_equal(covey.load(tmp_path / "output").apply(table).labels, expected_labels)
    assert "far group of rows keeps its distance in: column_0" in analysis.to_html()


def test_rounded_distant_cluster_is_detected():
    values, expected_labels = make_table()
    values[:, 0] = values[:, 0].round()
    assert_clusters(covey.explore(pl.DataFrame(values)), expected_labels)


@pytest.mark.parametrize("location", [110, -110])
def test_log_transform_preserves_distant_cluster(location):
    values, expected_labels = make_table(distance=location)
    values[20:, 0] = np.exp(values[20:, 0])
    assert_clusters(covey.explore(pl.DataFrame(values)), expected_labels)


def test_distant_clusters_are_detected_with_other_clusters():
    values, _ = make_table()
    expected_labels = np.arange(ROW_COUNT) % 3
    values[:, :2] += np.array([[0, 0], [10, 0], [5, 9]])[expected_labels]
    values[:20, :2] = make_table()[0][:20, :2]
    values[20:28, 3] -= 80
    expected_labels[:20], expected_labels[20:28] = 3, 4
    analysis = covey.explore(pl.DataFrame(values))
    assert analysis.k == 5
    assert adjusted_rand_score(expected_labels, analysis.labels) == 1


def test_distant_cluster_of_low_weight_is_detected():
    values, expected_labels = make_table(group_size=60)
    table = pl.DataFrame(values).with_columns(weight=np.where(expected_labels, 0.2, 1.0))
    assert_clusters(covey.explore(table, weight="weight"), expected_labels)


def test_distant_cluster_of_zero_weight_is_clipped():
    values, is_member = make_table()
    encoded = covey.TableEncoder().fit_transform(values, sample_weight=1 - is_member)
    assert encoded.max() < 4


def test_distant_cluster_is_a_latent_class():
    values, expected_labels = make_table(column_count=2)
    rng = np.random.default_rng(1)
    answers = {name: rng.choice(["yes", "no"], ROW_COUNT) for name in "abc"}
    analysis = covey.explore(pl.DataFrame(values).with_columns(**answers), max_k=4)
    assert analysis.model.method == "latent-classes"
    assert_clusters(analysis, expected_labels)


def test_streamed_sample_includes_distant_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", 300)
    values, expected_labels = make_table(group_size=12)
    pl.DataFrame(values).write_parquet(path := tmp_path / "rows.parquet")
    analysis = covey.explore(path, memory=1000)
    assert not isinstance(analysis.rows, pl.DataFrame)
    assert_clusters(analysis, expected_labels)


def test_choose_k_distinguishes_dispersed_distant_cluster_from_outliers():
    values, expected_labels = make_table(12, 2000, far_column_count=4, group_spread=30)
    choice = covey.choose_k(values)
    assert_array_equal(choice.labels, expected_labels)
    assert not len(choice.outliers)


def test_encoding_preserves_distant_cluster_distance_and_inlier_scale():
    encoded = covey.TableEncoder().fit_transform(make_table()[0])[:, 0]
    assert_allclose([encoded[:20].mean(), encoded[20:].std()], [50, 1], rtol=0.1)


@pytest.mark.parametrize(
    "outlier_values", [np.linspace(10, 200, 20), np.full(20, 9999.0), [50, 50.1, 50.3]], ids=len
)
def test_outliers_and_sentinel_codes_form_no_cluster(outlier_values):
    values, _ = make_table(group_size=0)
    values[: len(outlier_values), 0] = outlier_values
    assert not covey.explore(pl.DataFrame(values)).natural_clusters


def round_to_one_digit(values):
    magnitudes = 10 ** np.floor(np.log10(values))
    return (values / magnitudes).round() * magnitudes


@pytest.mark.parametrize(
    "sample_values",
    [
        lambda rng, shape: rng.standard_t(2, shape),
        lambda rng, shape: rng.lognormal(0, 2, shape),
        lambda rng, shape: rng.pareto(1.2, shape),
        lambda rng, shape: round_to_one_digit(rng.lognormal(4, 1.5, shape)),
    ],
    ids=["student", "lognormal", "pareto", "heaped"],
)
def test_heavy_tails_stay_clipped(sample_values):
    values = sample_values(np.random.default_rng(0), (ROW_COUNT, 100))
    encoded = covey.TableEncoder().fit_transform(values)
    assert_allclose(encoded.std(axis=0), 1)
    assert not covey.choose_k(encoded[:, :4]).natural
