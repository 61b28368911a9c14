import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import covey
from covey.analysis.methods.registry import TREE_METHODS
from tests.customers import make_customers, make_customers_with_outliers, make_survey
from tests.support import is_same_partition

TABLE = make_customers()


def test_default_options_recover_clusters():
    analysis = covey.explore(TABLE, label="segment")
    summary = analysis.summary
    assert (analysis.k, analysis.natural_clusters, summary.method) == (3, True, "kmeans")
    assert is_same_partition(analysis.labels, TABLE["segment"])
    assert summary.sizes == sorted(TABLE["segment"].value_counts()["count"], reverse=True)
    assert [name for name, column in summary.columns.items() if not column.used] == [
        "id",
        "segment",
    ]
    assert analysis.rows[:, : TABLE.width].equals(TABLE)
    assert analysis.rows.columns[TABLE.width :][:4] == ["cluster", "confidence", "pc1", "pc2"]


def test_wine_clusters_match_cultivars():
    X, cultivars = load_wine(return_X_y=True)
    assert adjusted_rand_score(cultivars, covey.explore(X, 3).labels) > 0.87


def test_uniform_noise_is_partitioned_but_not_natural():
    analysis = covey.explore(np.random.default_rng(0).random((300, 3)))
    assert not analysis.natural_clusters
    assert analysis.summary.headline.startswith("No natural groups")
    assert len(set(analysis.labels)) == analysis.k > 1


def test_categorical_table_selects_latent_classes():
    analysis = covey.explore(make_survey(), label="side")
    assert (analysis.summary.method, analysis.k) == ("latent-classes", 2)
    assert analysis.summary.agreement.adjusted_rand > 0.9


@pytest.mark.parametrize(("table", "column"), [(TABLE, "visits"), (make_survey(), "income")])
def test_outlier_is_reported_and_forms_no_cluster(table, column):
    with_outlier = table[:, :-1].with_columns(table[column].clone().scatter(7, 9e12))
    analysis = covey.explore(with_outlier, 3)
    assert min(analysis.summary.sizes) > 3
    outlier = analysis._result.outliers[0]
    assert (outlier.row, outlier.column) == (7, column)


@pytest.mark.parametrize("method", [name for name in TREE_METHODS if name != "gini"])
def test_tree_methods_recover_separated_clusters(method):
    analysis = covey.explore(TABLE, 3, method, use=["spend", "visits"])
    assert adjusted_rand_score(TABLE["segment"], analysis.labels) > 0.9
    assert analysis.model.predictor.tree_agreement > 0.95


@pytest.mark.parametrize("options", [{"method": "gini"}, {"metric": "gower"}])
def test_trees_support_categorical_columns(options):
    analysis = covey.explore(make_survey(), 2, label="side", ignore="income", **options)
    assert analysis.summary.agreement.adjusted_rand > 0.85


@pytest.mark.parametrize("method", ["kmeans", "ward", "latent-classes"])
def test_empty_row_is_retained_as_unassigned(method):
    table = pl.concat([TABLE[:9], TABLE.clear(1), TABLE[9:]])
    analysis = covey.explore(table, 3, method, label="segment")
    assert np.flatnonzero(analysis.labels == -1).tolist() == [9]
    assert analysis.summary.n_unplaced == 1
    assert analysis.rows["confidence"].is_null().arg_true().to_list() == [9]
    assert "No group takes 1 row" in analysis.to_html()


def test_cluster_fractions_are_invariant_to_weight_scale():
    weights = np.where(TABLE["segment"] == "loyal", 4.0, 1.0)
    weights[:5] = 0
    expected = [weights[TABLE["segment"] == name].sum() for name in ("loyal", "young", "big")]
    for scale in (1e-9, 1e9):
        analysis = covey.explore(
            TABLE.with_columns(w=weights * scale), 3, weight="w", label="segment"
        )
        assert_allclose(analysis.model.shares, expected / weights.sum())
        assert analysis.labels.min() == 0


def test_colliding_input_column_is_renamed():
    rows = covey.explore(TABLE.with_columns(cluster=pl.lit("old")), 2).rows
    assert rows["cluster_input"].unique().to_list() == ["old"]
    assert sorted(rows["cluster"].unique()) == [0, 1]


def test_dominant_column_is_reported():
    (warning,) = covey.explore(TABLE, 3).summary.warnings
    assert "repeat segment" in warning


def test_labels_do_not_depend_on_input_type(tmp_path):
    TABLE.write_csv(tmp_path / "customers.csv", separator=";", decimal_comma=True)
    expected = covey.explore(TABLE, 3).labels
    for table in (TABLE.to_pandas(), TABLE.to_arrow(), tmp_path / "customers.csv"):
        assert_array_equal(covey.explore(table, 3).labels, expected)


@pytest.mark.parametrize("method", ["auto", "ward", "latent-classes"])
@pytest.mark.parametrize(
    "table",
    [
        {"x": [1.5, 2.5, 9.0]},
        {"x": [0.5, 0.5, 0.5, 7.5] * 5},
        {"c": ["a", "b", "c"] * 9},
        {"x": [1.5, None, 3.5, 9.0], "y": [0.1, 2.5, None, 7.0], "z": [0.2, 0.1, 0.7, 0.9]},
        np.random.default_rng(0).normal(size=(6, 40)),
    ],
)
def test_tiny_tables_can_be_saved(table, method, tmp_path):
    analysis = covey.explore(table, method=method)
    analysis.save(tmp_path)
    assert pl.read_csv(tmp_path / "rows.csv")["cluster"].to_list() == analysis.labels.tolist()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE[:2], {}, "2 rows.*at least 3"),
        (TABLE, {"k": 500}, "too few distinct rows"),
        (TABLE, {"k": 0}, "k=0"),
        (TABLE, {"label": "sgement"}, "Did you mean 'segment'"),
        (TABLE, {"label": "age", "use": ["age"]}, "cannot be clustered"),
        (TABLE, {"weight": "age"}, "'age' is missing in row"),
        (TABLE, {"method": "ward", "metric": "cosine"}, "cannot use the cosine"),
        (TABLE, {"method": "dbscan"}, "must be one of"),
        (TABLE[["id"]], {}, "No column is left"),
    ],
)
def test_errors_name_the_cause(table, options, message):
    with pytest.raises(ValueError, match=message):
        covey.explore(table, **options)


def test_gower_uses_the_selected_scaling():
    columns = ["age", "spend", "visits"]
    analysis = covey.explore(make_customers_with_outliers(), 3, metric="gower", use=columns)
    assert adjusted_rand_score(analysis.labels, TABLE["segment"]) > 0.95

    columns.append("region")
    unscaled = covey.explore(TABLE, 5, metric="gower", use=columns, scaling="none")
    linkage_matrix = covey.linkage(TABLE[columns], "average", "gower")
    assert is_same_partition(unscaled.labels, covey.Tree(linkage_matrix).cut(5))


def test_continuous_label_warns_and_is_not_compared():
    summary = covey.explore(TABLE, 3, label="spend", ignore="segment").summary
    assert summary.agreement is None
    assert "not compared with spend" in summary.warnings[0]


def test_infinity_is_allowed_in_ignored_column(tmp_path):
    table = TABLE.with_columns(ratio=TABLE["spend"].clone().scatter(7, np.inf))
    analysis = covey.explore(table, 3, ignore="ratio")
    assert "ratio" not in analysis.profile.columns["column"]
    with pytest.raises(ValueError, match="'ratio' cannot be profiled"):
        covey.explore(table, 3, profile="ratio")
    analysis.save(tmp_path)
    assert pl.read_csv(tmp_path / "rows.csv")["ratio"][7] == np.inf
    with pytest.raises(ValueError, match="infinity in row 7, column 'ratio'"):
        covey.explore(table, 3)


def test_k_is_not_natural_when_labels_differ_from_natural_clusters():
    options = {"metric": "gower", "scaling": "none", "ignore": "segment"}
    summary = covey.explore(make_customers_with_outliers(), **options).summary
    assert (summary.sizes, summary.natural_clusters) == ([238, 1, 1], True)
    assert not summary.k_is_natural
    assert summary.findings[0].endswith("not all of these borders follow them.")
