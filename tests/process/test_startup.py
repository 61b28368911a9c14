"""What a new process imports, compiles and writes."""

import shutil
from pathlib import Path

import covey
from tests.support import run_python


def test_import_loads_no_heavy_dependencies():
    code = """
        import sys, covey
        print([name for name in ("numba", "sklearn", "polars", "numpy") if name in sys.modules])
    """
    assert run_python(code) == "[]"


def test_second_process_compiles_no_kernels(expected_hashes):
    code = """
        from covey.runtime.compile_listener import notify_on_first_compile
        from tests.process.fits import ESTIMATORS, fit_and_hash

        with notify_on_first_compile(lambda: print("compiled")):
            print(*map(fit_and_hash, ESTIMATORS))
    """
    assert run_python(code).split() == expected_hashes


def test_read_only_installation_uses_user_cache(tmp_path):
    site_packages, home = tmp_path / "site", tmp_path / "home"
    source = Path(covey.__file__).parent
    shutil.copytree(source, site_packages / "covey", ignore=shutil.ignore_patterns("__pycache__"))
    # A file named __pycache__ blocks writes even for root, which permissions do not.
    for module in site_packages.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    installed = sorted(site_packages.rglob("*"))
    code = """
        import covey
        from covey.runtime.compile_listener import notify_on_first_compile

        with notify_on_first_compile(lambda: print("compiled", end=" ")):
            print(covey.distances([[0, 0], [3, 4]]))
    """
    paths = {
        "PYTHONPATH": site_packages,
        "HOME": home,
        "XDG_CACHE_HOME": home,
        "NUMBA_CACHE_DIR": "",
    }
    environment = {name: str(path) for name, path in paths.items()}
    assert [run_python(code, **environment) for _ in range(2)] == ["compiled [5.]", "[5.]"]
    assert sorted(site_packages.rglob("*")) == installed
    assert any(home.rglob("*.nbc"))
