"""Fits match the in-memory result when a Dask collection's row order is nondeterministic."""

import gc
import itertools
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import partd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import covey
from tests.support import is_same_partition

pytestmark = pytest.mark.xdist_group("cluster")

ROW_COUNT = 3000
FEATURES = ["a", "b", "c"]
rng = np.random.default_rng(0)
TRUE_LABELS = rng.choice(3, ROW_COUNT, p=[0.5, 0.3, 0.2])
VALUES = 12.0 * TRUE_LABELS[:, None] + rng.normal(size=(ROW_COUNT, 3))
TABLE = pd.DataFrame(VALUES, columns=FEATURES).assign(
    id=np.arange(ROW_COUNT), y=np.array(["p", "q", "r"])[TRUE_LABELS], weight=1.0 + 4 * TRUE_LABELS
)
# All three centers start in one cluster, so the fit takes several iterations.
LLOYD = covey.KMeans(3, init=VALUES[TRUE_LABELS == 0][:3], tol=0, max_iter=6)
seed_counter = itertools.count()


def permute_rows(table):
    """Return the rows of `table` in a different order on each call."""
    return table.take(np.random.default_rng(next(seed_counter)).permutation(len(table)), axis=0)


def build_merged_frame(**options):
    left = dd.from_pandas(TABLE[["id", "a", "y"]], npartitions=6)
    right = dd.from_pandas(TABLE[["id", "b", "c", "weight"]], npartitions=5)
    return left.merge(right, on="id", **options)


def build_ordered_frame():
    return dd.from_pandas(TABLE, npartitions=6)


FRAME_BUILDERS = {
    "merge": build_merged_frame,
    "shuffle": lambda: build_ordered_frame().shuffle("y"),  # Some partitions are empty.
    "split_and_filtered": lambda: build_merged_frame().repartition(npartitions=9).dropna(),
    "sort_with_ties": lambda: build_ordered_frame().sort_values("weight"),
    "permutation": lambda: (
        build_ordered_frame().map_partitions(permute_rows).reset_index(drop=True)
    ),
}


@pytest.fixture(autouse=True)
def reorder_disk_shuffles(monkeypatch):
    """A disk shuffle's order depends on thread timing. Make it differ on each computation."""
    original_get = partd.Encode._get
    monkeypatch.setattr(
        partd.Encode,
        "_get",
        lambda *args, **kwargs: [*map(permute_rows, original_get(*args, **kwargs))],
    )


@pytest.fixture(params=FRAME_BUILDERS)
def frame(request):
    return FRAME_BUILDERS[request.param]()


def join_by_id(frame, column):
    return frame.assign(result=column)[["id", "result"]].compute().sort_values("id")["result"]


def test_weighted_kmeans_matches_in_memory_and_labels_join_to_rows(frame):
    fitted = clone(LLOYD).fit(frame[FEATURES], sample_weight=frame["weight"])
    expected = clone(LLOYD).fit(TABLE[FEATURES], sample_weight=TABLE["weight"])
    assert_allclose(fitted.inertia_, expected.inertia_)
    assert_allclose(fitted.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    assert_array_equal(join_by_id(frame, fitted.labels_), expected.labels_)


@pytest.mark.parametrize("builder_name", ["merge", "permutation"])
def test_jointly_computed_predictions_and_rows_are_aligned(builder_name):
    frame, fitted = FRAME_BUILDERS[builder_name](), clone(LLOYD).fit(TABLE[FEATURES])
    rows, labels = dask.compute(frame, fitted.predict(frame[FEATURES]))
    assert_array_equal(labels, fitted.predict(rows[FEATURES]))


def test_lda_matches_in_memory(frame):
    lda = covey.LinearDiscriminantAnalysis()
    fitted = clone(lda).fit(frame[FEATURES], frame["y"], frame["weight"])
    expected = lda.fit(TABLE[FEATURES], TABLE["y"], TABLE["weight"])
    assert_allclose(fitted.means_, expected.means_, atol=1e-9)
    assert_allclose(fitted.priors_, expected.priors_)
    assert_array_equal(join_by_id(frame, fitted.predict(frame[FEATURES])), TABLE["y"])


def test_pca_scores_join_to_rows_and_work_in_pipeline():
    frame = build_merged_frame()
    pca = covey.PCA(2).fit(frame[FEATURES], sample_weight=frame["weight"])
    expected = covey.PCA(2).fit(TABLE[FEATURES], sample_weight=TABLE["weight"])
    scores = join_by_id(frame, pca.transform(frame[FEATURES])[1])
    assert_allclose(scores, expected.transform(TABLE[FEATURES])[:, 1], atol=1e-9)
    assert_allclose(
        pca.score(frame[FEATURES], sample_weight=frame["weight"]),
        expected.score(TABLE[FEATURES], sample_weight=TABLE["weight"]),
    )
    pipeline = make_pipeline(covey.PCA(2), covey.LinearDiscriminantAnalysis())
    predicted = pipeline.fit(frame[FEATURES], frame["y"]).predict(frame[FEATURES])
    assert_array_equal(join_by_id(frame, predicted), TABLE["y"])


def test_encoder_matches_in_memory():
    frame, columns = build_merged_frame(), [*FEATURES, "y"]
    encoded = covey.TableEncoder().fit_transform(frame[columns], sample_weight=frame["weight"])
    expected = covey.TableEncoder().fit_transform(TABLE[columns], sample_weight=TABLE["weight"])
    assert_allclose(join_by_id(frame, encoded[0]), expected[:, 0], atol=1e-9)


def test_latent_classes_match_in_memory():
    frame = build_merged_frame()
    fitted = covey.LatentClasses(3).fit(frame[FEATURES], sample_weight=frame["weight"])
    expected = covey.LatentClasses(3).fit(TABLE[FEATURES], sample_weight=TABLE["weight"])
    assert_allclose(fitted.shares_, expected.shares_)
    assert_allclose(fitted.bic(frame[FEATURES], frame["weight"]), expected.bic_)
    assert_array_equal(join_by_id(frame, fitted.labels_), expected.labels_)


@pytest.mark.parametrize("estimator", [covey.AgglomerativeClustering, covey.DivisiveClustering])
def test_tree_labels_join_to_rows(estimator):
    frame = build_merged_frame()
    fitted = estimator(3, n_micro_clusters=20).fit(frame[FEATURES])
    assert_array_equal(join_by_id(frame, fitted.labels_), TRUE_LABELS)


def test_explore_and_apply_return_aligned_columns():
    frame = FRAME_BUILDERS["permutation"]()
    analysis = covey.explore(frame, 3, use=FEATURES)
    assert is_same_partition(analysis.labels, TRUE_LABELS[analysis.rows["id"]])
    rows = analysis.model.apply(build_merged_frame()).rows
    assert_array_equal(rows["id"], pl.concat(rows)["id"])
    assert is_same_partition(rows["cluster"], TRUE_LABELS[rows["id"]])


def test_seeded_fit_is_reproducible():
    X = FRAME_BUILDERS["permutation"]()[FEATURES]
    first, second = (covey.KMeans(12, max_iter=2, refine=False).fit(X) for _ in range(2))
    assert_array_equal(first.cluster_centers_, second.cluster_centers_)


def test_array_with_reordering_task_matches_in_memory():
    stacked = da.from_array(np.column_stack([VALUES, TRUE_LABELS]), (500, -1)).map_blocks(
        permute_rows
    )
    assert_allclose(clone(LLOYD).fit(stacked[:, :3]).inertia_, clone(LLOYD).fit(VALUES).inertia_)
    lda = covey.LinearDiscriminantAnalysis()
    assert_allclose(
        clone(lda).fit(stacked[:, :3], stacked[:, 3]).means_, lda.fit(VALUES, TRUE_LABELS).means_
    )


def test_array_from_merge_matches_in_memory():
    stacked = build_merged_frame()[[*FEATURES, "weight"]].to_dask_array(lengths=True)
    X = stacked[:, :3]
    fitted = clone(LLOYD).fit(X, sample_weight=stacked[:, 3])
    expected = clone(LLOYD).fit(VALUES, sample_weight=TABLE["weight"])
    assert_allclose(fitted.inertia_, expected.inertia_)
    rows, labels = dask.compute(X, fitted.labels_)
    assert_array_equal(labels, expected.predict(rows))


@pytest.mark.parametrize("builder_name", ["merge", "permutation"])
@pytest.mark.parametrize(
    "select_inputs",
    [
        lambda frame: (frame[FEATURES], TRUE_LABELS),
        lambda frame: (frame[FEATURES], build_ordered_frame().repartition(npartitions=6)["weight"]),
        lambda frame: (frame[FEATURES].values, frame["weight"].values),
    ],
    ids=["in_memory", "other_dataframe", "separate_arrays"],
)
def test_unalignable_y_is_rejected(builder_name, select_inputs):
    with pytest.raises(ValueError, match=r"y cannot be matched.*persist"):
        covey.LinearDiscriminantAnalysis().fit(*select_inputs(FRAME_BUILDERS[builder_name]()))


def test_unordered_weights_are_rejected_for_in_memory_rows():
    with pytest.raises(ValueError, match="sample_weight cannot be matched"):
        covey.PCA(2).fit(VALUES, sample_weight=build_merged_frame()["weight"])


def test_scalar_weight_needs_no_order():
    fitted = clone(LLOYD).fit(build_merged_frame()[FEATURES], sample_weight=2)
    assert_allclose(fitted.inertia_, 2 * clone(LLOYD).fit(VALUES).inertia_)
    assert len(fitted.labels_.compute()) == ROW_COUNT


@pytest.mark.parametrize(
    "fix_order",
    [
        lambda frame: frame.persist(),
        lambda frame: frame.set_index("id"),
        lambda frame: frame.sort_values(["weight", "id"]),
    ],
    ids=["persist", "set_index", "sort_values"],
)
def test_fixed_order_accepts_in_memory_y_and_returns_arrays(fix_order):
    frame = fix_order(build_merged_frame())
    y = frame.compute()["y"]
    predicted = covey.LinearDiscriminantAnalysis().fit(frame[FEATURES], y).predict(frame[FEATURES])
    assert isinstance(predicted, da.Array)
    assert_array_equal(predicted.compute(), y)


@pytest.mark.parametrize("method", ["p2p", "disk"])
def test_merge_on_dask_cluster_preserves_alignment(client, method):
    frame = build_merged_frame(shuffle_method=method)
    fitted = covey.LinearDiscriminantAnalysis().fit(frame[FEATURES], frame["y"])
    assert_array_equal(join_by_id(frame, fitted.predict(frame[FEATURES])), TABLE["y"])


def test_peer_to_peer_merge_accepts_in_memory_y(client):
    frame = build_merged_frame()
    fitted = covey.LinearDiscriminantAnalysis().fit(frame[FEATURES], frame.compute()["y"])
    assert_allclose(fitted.means_, TABLE.groupby("y")[FEATURES].mean(), atol=1e-9)


def test_reordering_task_on_dask_cluster_preserves_alignment(client):
    frame = build_ordered_frame().map_partitions(
        pd.DataFrame.sample, frac=1, ignore_index=True, meta=TABLE
    )
    fitted = covey.LinearDiscriminantAnalysis().fit(frame[FEATURES], frame["y"])
    assert_array_equal(join_by_id(frame, fitted.predict(frame[FEATURES])), TABLE["y"])


def test_snapshot_has_bounded_memory_and_is_deleted(tmp_path):
    partition_count, shape = 40, (20_000, 4)

    def build_partition(seed):
        return permute_rows(pd.DataFrame(np.random.default_rng(seed).normal(size=shape)))

    frame = dd.from_map(build_partition, range(partition_count))
    covey.PCA(2).fit(frame.partitions[:2])  # Loads the kernels.
    with dask.config.set(scheduler="synchronous", temporary_directory=str(tmp_path)):
        tracemalloc.start()
        scores = covey.PCA(2).fit_transform(frame)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < partition_count * np.prod(shape) * 8 / 4
    gc.collect()
    assert not any(tmp_path.iterdir())
    assert scores.compute().shape == (partition_count * shape[0], 2)
