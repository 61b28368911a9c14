import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import covey
from covey.runtime.jit import kernel
from tests.support import run_python

CALLER_SOURCE = """
from covey.runtime.callee import step
from covey.runtime.jit import kernel

@kernel
def advance(x):
    return x + step()
"""
CALLEE_SOURCE = """
from covey.runtime.jit import kernel

@kernel(inner=True)
def step():
    return {}
"""
CALL_SCRIPT = """
from covey.runtime.caller import advance
print(advance(1), len(advance.stats.cache_misses))
"""


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    directory = tmp_path / "covey" / "runtime"
    directory.mkdir(parents=True)
    (directory.parent / "__init__.py").touch()
    for name in "jit.py", "jit_cache.py":
        shutil.copy(Path(covey.__file__).parent / "runtime" / name, directory)
    (directory / "caller.py").write_text(CALLER_SOURCE)
    (directory / "callee.py").write_text(CALLEE_SOURCE.format(10))
    return directory


def test_cache_is_reused_until_callee_changes(package_directory, tmp_path):
    assert run_python(CALL_SCRIPT, PYTHONPATH=str(tmp_path)) == "11 1"
    assert run_python(CALL_SCRIPT, PYTHONPATH=str(tmp_path)) == "11 0"
    (package_directory / "callee.py").write_text(CALLEE_SOURCE.format(200))
    assert run_python(CALL_SCRIPT, PYTHONPATH=str(tmp_path)) == "201 1"


def test_compiles_in_memory_without_writable_directory(package_directory, tmp_path):
    # A file at the directory's path also blocks root, which permissions do not.
    blocked = package_directory / "__pycache__"
    blocked.touch()
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    for _ in range(2):
        assert run_python(CALL_SCRIPT, PYTHONPATH=str(tmp_path), **environment) == "11 1"


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_is_rebuilt(package_directory, tmp_path, suffix):
    run_python(CALL_SCRIPT, PYTHONPATH=str(tmp_path))
    (path,) = package_directory.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    assert [run_python(CALL_SCRIPT, PYTHONPATH=str(tmp_path)) for _ in range(2)] == ["11 1", "11 0"]


DAMAGED_KERNELS = ["zeroed", "garbage", "wrong_object", "missing_module", "bit_flip", "swapped"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_damaged_cache_file_is_rebuilt(package_directory, tmp_path, suffix):
    # One kernel for each kind of damage, so that three processes cover them all.
    (package_directory / "damaged.py").write_text(
        "from covey.runtime.jit import kernel\n"
        + "".join(
            f"@kernel\ndef {name}(x):\n    return x + {index}\n"
            for index, name in enumerate(DAMAGED_KERNELS)
        )
    )
    code = f"""
        from covey.runtime import damaged
        kernels = [getattr(damaged, name) for name in {DAMAGED_KERNELS}]
        print(*(f(0) for f in kernels), "misses:", sum(len(f.stats.cache_misses) for f in kernels))
    """
    run_python(code, PYTHONPATH=str(tmp_path))
    paths = {
        name: next(package_directory.rglob(f"damaged.{name}-*.{suffix}"))
        for name in DAMAGED_KERNELS
    }
    contents = {
        "zeroed": bytes(paths["zeroed"].stat().st_size),
        "garbage": np.random.default_rng(0).bytes(500),
        "wrong_object": pickle.dumps(("not", "a", "kernel")),
        "missing_module": b"cno_such_module\nname\n.",
        # The bit is inside a string, so the file still unpickles.
        "bit_flip": paths["bit_flip"].read_bytes().replace(b"bit_flip", b"bit_fliq", 1),
        "swapped": paths["zeroed"].read_bytes(),
    }
    for name, content in contents.items():
        paths[name].write_bytes(content)
    outputs = [run_python(code, PYTHONPATH=str(tmp_path)) for _ in range(2)]
    assert outputs == ["0 1 2 3 4 5 misses: 6", "0 1 2 3 4 5 misses: 0"]


def test_kernel_runs_when_disk_is_full(package_directory, tmp_path):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    assert run_python(limit_file_size + CALL_SCRIPT, PYTHONPATH=str(tmp_path)) == "11 1"
    assert not any(package_directory.rglob("*.nb*"))


def test_signatures_use_separate_cache_files(package_directory, tmp_path):
    run_python(CALL_SCRIPT, PYTHONPATH=str(tmp_path))
    initial_files = {path: path.read_bytes() for path in package_directory.rglob("*.nb?")}
    assert run_python(CALL_SCRIPT.replace("(1)", "(0.5)"), PYTHONPATH=str(tmp_path)) == "10.5 1"
    assert len([*package_directory.rglob("*.nb?")]) == 2 * len(initial_files) > 0
    assert {path: path.read_bytes() for path in initial_files} == initial_files


@kernel(reassociate=True)
def sum_observed(values):
    total = 0.0
    for value in values:
        if not np.isnan(value):
            total += value
    return total


def test_reassociation_preserves_nan_checks():
    assert sum_observed(np.tile([1.0, np.nan], 50)) == 50
