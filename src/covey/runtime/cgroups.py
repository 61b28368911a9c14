"""Reads the memory that a Linux process's control groups, v1 or v2, have left."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class _MemoryController(NamedTuple):
    name: str  # in /proc/self/cgroup, where v2 has none
    limit_files: tuple[str, ...]
    usage_file: str
    # Keys of memory.stat that count towards the usage, but that the kernel frees on demand.
    # `file` and `cache` would include tmpfs, which it cannot free.
    reclaimable_keys: tuple[str, ...]


_CONTROLLERS_BY_FILESYSTEM = {
    "cgroup": _MemoryController(
        "memory",
        ("memory.limit_in_bytes",),
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
    "cgroup2": _MemoryController(
        "",
        ("memory.max", "memory.high"),  # Above memory.high, the kernel swaps and throttles.
        "memory.current",
        ("active_file", "inactive_file", "slab_reclaimable"),
    ),
}


def read_cgroup_headroom(proc_directory: Path) -> Iterator[int]:
    """Yield the bytes left under each limit on the process, counting all processes that share it.

    `proc_directory` is the process's directory in /proc.
    """
    for directory, controller in _find_cgroups(proc_directory):
        stat = dict(line.split(maxsplit=1) for line in _read_lines(directory / "memory.stat"))
        limits = [line for name in controller.limit_files for line in _read_lines(directory / name)]
        # In v1, this includes the limits of ancestors that a container cannot see.
        limits.append(stat.get("hierarchical_memory_limit", "max"))
        usage = sum(map(int, _read_lines(directory / controller.usage_file)))
        reclaimable = sum(int(stat.get(key, 0)) for key in controller.reclaimable_keys)
        yield from (int(limit) - max(0, usage - reclaimable) for limit in limits if limit != "max")


@cache
def _find_cgroups(proc_directory: Path) -> list[tuple[Path, _MemoryController]]:
    """Return the directories of the process's memory cgroup and of its visible ancestors."""
    paths: dict[str, PurePosixPath] = {}
    for line in _read_lines(proc_directory / "cgroup"):
        _, names, path = line.split(":", 2)
        paths |= dict.fromkeys(names.split(","), PurePosixPath(path))
    cgroups = []
    for line in _read_lines(proc_directory / "mountinfo"):
        mount, _, source = line.partition(" - ")  # See proc_pid_mountinfo(5).
        filesystem, *_, options = source.split(" ")
        controller = _CONTROLLERS_BY_FILESYSTEM.get(filesystem)
        if controller is None or controller.name not in {"", *options.split(",")} & paths.keys():
            continue
        # A container mounts only a subtree of the hierarchy, which starts at `root`.
        root, mount_point = map(_unescape_path, mount.split(" ")[3:5])
        if paths[controller.name].is_relative_to(root):
            leaf = paths[controller.name].relative_to(root)
            cgroups += [(Path(mount_point, level), controller) for level in (leaf, *leaf.parents)]
    return cgroups


def _unescape_path(path: str) -> str:
    """Decode the octal escapes in a mountinfo `path`."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _read_lines(path: Path) -> list[str]:
    """Return the lines of `path`, or an empty list if it cannot be read."""
    try:
        return [os.fsdecode(line) for line in path.read_bytes().splitlines()]
    except OSError:  # The root cgroup has no limit files, nor has one without the controller.
        return []
