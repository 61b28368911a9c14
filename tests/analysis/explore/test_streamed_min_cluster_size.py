"""A streamed tree applies `min_cluster_size` to the full table, regardless of the sample."""

import numpy as np
import polars as pl
import pytest

import covey


@pytest.mark.parametrize(
    "row_counts",
    [[12_000, 11_000, 3000], [5500, 5000, 3000]],
    ids=["a larger cluster could be split", "no cut has three clusters"],
)
def test_cluster_just_below_the_minimum_is_not_counted(tmp_path, row_counts):
    centers = np.repeat([[0, 0], [20, 0], [10, 60]], row_counts, axis=0)
    values = centers + np.random.default_rng(0).normal(size=centers.shape)
    pl.DataFrame(values).write_parquet(path := tmp_path / "table.parquet")
    options = {"method": "ward", "min_cluster_size": 3010, "max_k": 4, "seed": 3}
    streamed = covey.explore(path, memory="1KB", **options).summary
    in_memory = covey.explore(path, **options).summary
    assert streamed.k == streamed.recommended_k == 2
    assert streamed.sizes == in_memory.sizes
