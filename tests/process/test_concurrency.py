"""Results are bit-identical in concurrent threads, in a forked child and after pickling."""

import os
import pickle

import pytest

import covey
from tests.process.fits import ESTIMATORS, fit_estimator
from tests.support import run_python


def test_every_estimator_is_covered():
    assert set(ESTIMATORS) == {n for n in covey.__all__ if hasattr(getattr(covey, n), "fit")}


def test_threads_import_and_fit_concurrently(expected_hashes):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from threadpoolctl import threadpool_info
        import scipy.linalg
        from tests.process.fits import ESTIMATORS, fit_and_hash

        def get_blas_thread_counts():
            return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]

        before = get_blas_thread_counts()
        with ThreadPoolExecutor(2 * len(ESTIMATORS)) as pool:
            print(*pool.map(fit_and_hash, 2 * ESTIMATORS))
        assert get_blas_thread_counts() == before
    """
    assert run_python(code).split() == 2 * expected_hashes


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_fit_works_in_child_forked_after_fit(expected_hashes):
    code = """
        import multiprocessing
        from tests.process.fits import ESTIMATORS, fit_and_hash

        for name in ESTIMATORS:
            fit_and_hash(name)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map_async(fit_and_hash, ESTIMATORS).get(timeout=300))
    """
    assert run_python(code).split() == expected_hashes


def test_pickled_estimator_works_in_another_process(expected_hashes, tmp_path):
    path = tmp_path / "fits.pickle"
    path.write_bytes(pickle.dumps([fit_estimator(name) for name in ESTIMATORS]))
    code = """
        import os, pathlib, pickle
        from tests.process.fits import hash_predictions

        print(*map(hash_predictions, pickle.loads(pathlib.Path(os.environ["FITS"]).read_bytes())))
    """
    assert run_python(code, FITS=str(path)).split() == expected_hashes
