"""Check that an operation fits in memory before it allocates any."""

import re
from collections.abc import Iterator
from pathlib import Path

import psutil
from rich import filesize

from covey.runtime.cgroups import read_cgroup_headroom

_PROC_SELF = Path("/proc/self")
# Querying the available memory takes longer than an operation this small.
_MIN_CHECKED_BYTES = 32 << 20


def get_available_bytes() -> int:
    """Return how much more memory this process can use without swapping or being killed."""
    available = int(psutil.virtual_memory().available)
    if not psutil.LINUX:
        return available
    return max(0, min([available, *read_cgroup_headroom(_PROC_SELF), *_read_rlimit_headroom()]))


def _read_rlimit_headroom() -> Iterator[int]:
    """Yield the bytes left under `ulimit -v` and `ulimit -d`, where they are set."""
    process = psutil.Process()
    for resource, field in (psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data"):
        soft_limit, _ = process.rlimit(resource)
        if soft_limit != psutil.RLIM_INFINITY:
            yield soft_limit - getattr(process.memory_info(), field)


def require_memory(n_bytes: float, description: str, hint: str) -> None:
    """Raise MemoryError unless `n_bytes` are available.

    The message starts with `description`, a noun phrase, and ends with `hint`, a sentence.
    """
    if n_bytes > _MIN_CHECKED_BYTES and n_bytes > (available := get_available_bytes()):
        raise MemoryError(
            f"{description} needs {filesize.decimal(round(n_bytes))}, but "
            f"{filesize.decimal(available)} is free. {hint}"
        )


def parse_bytes(size: float | str) -> float:
    """Return the bytes in `size`: a number, or a string with a unit, such as "2GB" or "512 MiB"."""
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) ?(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match or (isinstance(size, str) and not match[2]):
        raise ValueError(f"`memory` is {size!r}, but it must be a size such as 4GB.")
    power = 1 + "kmgt".index(match[2]) if match[2] else 0
    return float(match[1]) * (1024 if match[3] else 1000) ** power
