import numpy as np

from covey.hierarchy.agglomerative.merges import MergeList, build_linkage_matrix


def test_any_member_row_identifies_its_cluster():
    merges = MergeList(np.array([3, 0, 1]), np.array([1, 2, 2]), np.array([1.0, 2, 3]))
    assert build_linkage_matrix(merges).tolist() == [[1, 3, 1, 2], [0, 2, 2, 2], [4, 5, 3, 4]]


def test_absent_rows_join_their_representatives_first():
    merges = MergeList(np.array([0]), np.array([2]), np.array([5.0]))
    matrix = build_linkage_matrix(merges, np.array([0, 2, 2, 2]))
    assert matrix.tolist() == [[1, 2, 0, 2], [3, 4, 0, 3], [0, 5, 5, 4]]


def test_sort_by_height_is_stable():
    heights = np.random.default_rng(0).choice([0.0, -0.0, 1, 1 + 2**-52, 1 + 2**-50, 7], 5000)
    merges = MergeList(np.arange(5000), np.arange(5000), heights).sort_by_height()
    assert merges.first.tolist() == np.argsort(heights, kind="stable").tolist()
    assert merges.heights.tolist() == sorted(heights)
