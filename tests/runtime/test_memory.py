import sys
from types import SimpleNamespace

import pytest

from covey.runtime.memory import get_available_bytes
from tests.support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These limits are Linux's.")

HOST_BYTES = 10_000
V1_UNLIMITED = 9223372036854771712


def build_v1(limit, usage, page_cache=0, inherited_limit=V1_UNLIMITED):
    return {
        "memory.limit_in_bytes": limit or V1_UNLIMITED,
        "memory.usage_in_bytes": usage,
        "memory.stat": f"total_cache {usage}\ninactive_file 0\n"
        f"total_active_file {page_cache // 2}\ntotal_inactive_file {page_cache // 2}\n"
        f"hierarchical_memory_limit {inherited_limit}",
    }


def build_v2(limit, usage, page_cache=0, high="max"):
    return {
        "memory.max": limit or "max",
        "memory.high": high,
        "memory.current": usage,
        "memory.stat": f"file {usage}\nactive_file {page_cache // 2}\n"
        f"inactive_file {page_cache // 2}",
    }


@pytest.fixture
def install_cgroups(tmp_path, monkeypatch):
    """Return a function that writes a fake /proc/self and cgroup tree."""
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=HOST_BYTES))
    monkeypatch.setattr("covey.runtime.memory._PROC_SELF", tmp_path, raising=False)

    def install(build, path, cgroups, root="/"):
        for directory, files in cgroups.items():
            (tmp_path / "cgroup fs" / directory).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (tmp_path / "cgroup fs" / directory / name).write_text(f"{content}\n")
        membership, source = {
            build_v1: (f"5:cpu:/other\n4:memory:{path}\n0::/\n", "cgroup cgroup rw,memory"),
            build_v2: (f"0::{path}\n", "cgroup2 cgroup2 rw,nsdelegate"),
        }[build]
        (tmp_path / "cgroup").write_text(membership)
        (tmp_path / "mountinfo").write_text(
            "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
            f"2 1 0:2 / {tmp_path}/cpu rw - cgroup cgroup rw,cpu\n"
            f"3 1 0:3 {root} {tmp_path}/cgroup\\040fs rw shared:2 - {source}\n"
        )

    return install


@pytest.mark.parametrize("build", [build_v1, build_v2])
@pytest.mark.parametrize(
    ("path", "root", "levels", "expected"),
    [
        pytest.param("/", "/", {".": (1000, 700)}, 300, id="other_processes"),
        pytest.param("/", "/", {".": (1000, 900, 600)}, 700, id="page_cache"),
        pytest.param("/", "/", {".": (1000, 1200)}, 0, id="over_limit"),
        pytest.param("/", "/", {".": (None, 700)}, HOST_BYTES, id="no_limit"),
        pytest.param("/a/b", "/", {"a": (5000, 200), "a/b": (900, 100)}, 800, id="leaf_limit"),
        pytest.param("/a/b", "/", {"a": (5000, 4800), "a/b": (900, 100)}, 200, id="full_parent"),
        pytest.param("/a/b", "/", {"a": (900, 50), "a/c": (10, 0)}, 850, id="sibling_limit"),
        pytest.param("/pod/a", "/pod", {".": (None, 50), "a": (900, 50)}, 850, id="subtree_mount"),
    ],
)
def test_available_bytes_respects_cgroups(install_cgroups, build, path, root, levels, expected):
    install_cgroups(build, path, {name: build(*level) for name, level in levels.items()}, root)
    assert get_available_bytes() == expected


def test_v1_limit_of_invisible_ancestor_applies(install_cgroups):
    install_cgroups(build_v1, "/", {".": build_v1(None, 100, inherited_limit=500)})
    assert get_available_bytes() == 400


def test_v2_throttling_limit_applies(install_cgroups):
    install_cgroups(build_v2, "/", {".": build_v2(1000, 100, high=500)})
    assert get_available_bytes() == 400


def test_missing_proc_gives_host_memory(install_cgroups):
    assert get_available_bytes() == HOST_BYTES


@pytest.mark.parametrize(("resource", "field"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_available_bytes_respects_rlimit(resource, field):
    code = f"""
        import resource, psutil
        from covey.runtime.memory import get_available_bytes

        limit = psutil.Process().memory_info().{field} + 100_000_000
        resource.setrlimit(resource.{resource}, (limit, limit))
        print(get_available_bytes())
    """
    assert int(run_python(code)) == pytest.approx(100_000_000, rel=0.05)
