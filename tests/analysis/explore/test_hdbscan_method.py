import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import covey
from covey.analysis.model.serialization import serialize_model
from tests.shapes import make_rings
from tests.support import is_same_partition

X, LABELS = make_rings(500)
TABLE = pl.DataFrame(np.vstack([X, [[6.5, 6.5]]]), ["x", "y"])


@pytest.fixture(scope="module")
def analysis():
    return covey.explore(TABLE, method="hdbscan")


def test_rings_are_found_and_every_row_is_labeled(analysis):
    assert is_same_partition(analysis.labels[:-1], LABELS)
    assert analysis.labels[-1] == 0
    assert analysis.summary.k_is_natural
    assert any("0.2% of the fitted rows" in warning for warning in analysis.summary.warnings)


def test_noise_has_no_natural_clusters():
    table = np.random.default_rng(0).normal(size=(200, 2))
    assert not covey.explore(table, method="hdbscan").natural_clusters


def test_minimum_cluster_size_limits_k():
    with pytest.raises(ValueError, match="k is 3, but HDBSCAN separates at most 2"):
        covey.explore(TABLE, 3, "hdbscan", min_cluster_size=150)


def test_streamed_table_is_labeled_by_the_prototypes_of_a_sample(tmp_path):
    values, expected = make_rings(12_000)
    pl.DataFrame(values, ["x", "y"]).write_csv(tmp_path / "rings.csv")
    streamed = covey.explore(tmp_path / "rings.csv", 3, "hdbscan", memory="100KB")
    assert not isinstance(streamed.rows, pl.DataFrame)
    assert is_same_partition(streamed.labels, expected)
    assert_array_equal(streamed.model.apply(tmp_path / "rings.csv").labels, streamed.labels)


def test_saved_model_reproduces_labels(analysis, tmp_path):
    analysis.save(tmp_path)
    assert_array_equal(covey.load(tmp_path / "model.json").apply(TABLE).labels, analysis.labels)


@pytest.mark.parametrize(
    ("field", "value"),
    [("clusters", [0]), ("clusters", None), ("positions", [[0.0]]), ("agreement", 2)],
)
def test_damaged_prototypes_are_refused(analysis, tmp_path, field, value):
    path = tmp_path / "model.json"
    saved = json.loads(serialize_model(analysis.model))
    saved["rule"][field] = value or [3] * len(saved["rule"]["clusters"])
    path.write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="damaged"):
        covey.load(path)
