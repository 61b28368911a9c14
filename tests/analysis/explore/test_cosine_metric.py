import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

import covey
from tests.customers import make_customers


@pytest.mark.parametrize("memory", [None, "1kB"], ids=["whole", "streamed"])
@pytest.mark.parametrize("method", ["kmeans", "average"])
def test_rows_with_missing_values_are_assigned_under_cosine(method, memory, tmp_path):
    table = make_customers().drop("region")
    assert table["age"].has_nulls()
    table.write_csv(tmp_path / "customers.csv")
    options = {"metric": "cosine", "label": "segment", "memory": memory}
    analysis = covey.explore(tmp_path / "customers.csv", 3, method, **options)
    assert adjusted_rand_score(analysis.labels, table["segment"]) > 0.95
    applied_labels = analysis.model.apply(table).labels
    assert applied_labels.min() == 0
    if method == "kmeans":
        assert_array_equal(applied_labels, analysis.labels)
    with_empty_row = table.with_columns(pl.col("age", "spend", "visits").shift())
    assert analysis.model.apply(with_empty_row).labels[0] == -1
