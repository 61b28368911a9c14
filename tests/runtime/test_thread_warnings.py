from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from covey import AgglomerativeClustering
from covey.hierarchy.tree.outlier_clusters import StrayRowsWarning
from covey.runtime.thread_warnings import suppress_warning

X_WITH_OUTLIER = np.append(np.arange(199.0), 1e4)[:, None]


def test_suppress_warning_is_scoped_and_thread_local():
    model = AgglomerativeClustering(2, linkage="single")
    with suppress_warning(StrayRowsWarning), ThreadPoolExecutor(1) as other_thread:
        assert model.fit(X_WITH_OUTLIER).stray_rows_
        with pytest.warns(StrayRowsWarning):
            other_thread.submit(model.fit, X_WITH_OUTLIER).result()
    with pytest.warns(StrayRowsWarning) as caught:
        model.fit(X_WITH_OUTLIER)
    assert caught[0].filename == __file__
