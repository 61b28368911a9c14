"""A fit takes at most twice its input plus 100 MB, plus a few copies of its result."""

import numpy as np
import pytest
from scipy import sparse

from covey import KMeans
from tests.memory import measure_peak_bytes

# Converting the integers or densifying the sparse rows all at once would exceed the limit.
INPUTS = {
    "uint8": lambda rng: rng.integers(256, size=(650_000, 100), dtype=np.uint8),
    "sparse": lambda rng: sparse.random_array((20_000, 5000), density=0.004, format="csr", rng=rng),
}


@pytest.mark.parametrize("name", INPUTS)
def test_peak_memory_is_within_limit(name):
    X, model = INPUTS[name](np.random.default_rng(0)), KMeans(4, max_iter=2)
    peak_bytes = measure_peak_bytes(lambda: model.fit(X))
    input_bytes = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
    result_bytes = model.labels_.nbytes + model.cluster_centers_.nbytes
    assert peak_bytes <= 2 * input_bytes + 100e6 + 4 * result_bytes
