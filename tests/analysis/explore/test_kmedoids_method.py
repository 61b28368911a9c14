import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

import covey
from covey.analysis.model.serialization import serialize_model
from tests.customers import make_customers
from tests.support import is_same_partition

CUSTOMERS = make_customers()
TABLES = {
    "gower": CUSTOMERS[:, :-1],
    "manhattan": CUSTOMERS[:, :-1],
    "cosine": CUSTOMERS[:, :-1],
    "mahalanobis": CUSTOMERS["id", "spend", "visits"],
}


@cache
def fit_analysis(metric):
    return covey.explore(TABLES[metric], 3, "kmedoids", metric=metric, max_k=4)


@pytest.mark.parametrize("metric", TABLES)
def test_saved_model_gives_the_fitted_labels_in_any_batch(metric, tmp_path):
    analysis, table = fit_analysis(metric), TABLES[metric]
    (tmp_path / "model.json").write_text(text := serialize_model(analysis.model))
    model = covey.load(tmp_path)
    assert serialize_model(model) == text
    assert model.apply(table).rows.equals(analysis.rows)
    assert_array_equal(model.apply(table[3:9]).labels, analysis.labels[3:9])
    assert (np.diff(np.bincount(analysis.labels)) <= 0).all()


def test_model_holds_only_the_clustered_columns_and_says_so():
    analysis = fit_analysis("gower")
    rule = json.loads(serialize_model(analysis.model))["rule"]
    assert np.shape(rule["positions"]) == (3, 4)
    assert any("model.json holds those rows" in item.text for item in analysis.summary.decisions)


def test_gower_counts_a_multi_select_question_as_one_column():
    tags = np.random.default_rng(0).choice(["a;b", "a", "b;c", "c;a;d", "d", "b;d", "a;c"], 240)
    table = TABLES["gower"].drop("region").with_columns(tags=pl.Series(tags))
    analysis = covey.explore(table, 3, "kmedoids", metric="gower", max_k=3)
    assert len(analysis.model.encoding.schema.names) == 7
    assert adjusted_rand_score(analysis.labels, CUSTOMERS["segment"]) > 0.9


def test_streamed_table_gives_the_chosen_k_and_the_same_labels_on_apply(tmp_path):
    CUSTOMERS.drop("segment", "region").write_csv(path := tmp_path / "customers.csv")
    analysis = covey.explore(path, method="pam", metric="gower", max_k=5, memory="1KB")
    labels = np.concatenate([batch["cluster"].to_numpy() for batch in analysis.rows])
    assert is_same_partition(labels, CUSTOMERS["segment"])
    assert_array_equal(analysis.model.apply(path).labels, labels)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "precomputed"}, "cannot have the metric"),
        ({"metric": "unknown"}, "is not known"),
        ({"positions": [[0, 0, 0, 0]]}, "should have the shape"),
        ({"positions": [[0, 0, 0, 7]] * 3}, "unknown level of column 'region'"),
        ({"positions": [[1e200, 0, 0, 0]] * 3}, "too large"),
        ({"positions": [[None] * 4] * 3}, "lacks values"),
        ({"metric_parameters": None}, "should have the shape"),
        ({"metric_parameters": [[1, 1, -1, 1]]}, "out of range"),
    ],
)
def test_damaged_medoids_are_refused(change, message, tmp_path):
    saved = json.loads(serialize_model(fit_analysis("gower").model))
    (tmp_path / "model.json").write_text(json.dumps(saved | {"rule": saved["rule"] | change}))
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        covey.load(tmp_path)
