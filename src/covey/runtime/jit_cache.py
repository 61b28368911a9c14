"""The on-disk cache of compiled kernels. It never serves stale code, and never fails a run."""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_SOURCE_ROOT = Path(__file__).parents[2]
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_IMPORT = re.compile(
    r"^\s*(?:lazy )?(?:from|import) (covey[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE
)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Treats a damaged index or data file as a cache miss, after which Numba rewrites it.

    Catching errors would not do: damaged machine code still unpickles, and then crashes the
    process or computes a wrong result.
    """

    def _load_index(self) -> dict[Any, str]:
        return self._read(self._index_path) or {}

    def _save_index(self, overloads: dict[Any, str]) -> None:
        self._write(self._index_path, overloads)

    def _load_data(self, name: str) -> Any:
        return self._read(self._data_path(name))

    def _save_data(self, name: str, data: Any) -> None:
        self._write(self._data_path(name), data)

    def _read(self, path: str) -> Any:
        """Return the file's object, or None if the file is unreadable, damaged or stale."""
        try:
            content = Path(path).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == self._compute_checksum(path, payload) else None

    def _write(self, path: str, value: Any) -> None:
        """Pickle `value` to `path`, preceded by its checksum."""
        payload = self._dump(value)
        with self._open_for_write(path) as file:
            file.write(self._compute_checksum(path, payload) + payload)

    def _compute_checksum(self, path: str, payload: bytes) -> bytes:
        # The name is included so that an intact file of another kernel fails too.
        identity = repr((Path(path).name, self._version, self._source_stamp))
        return hashlib.sha256(identity.encode() + payload).digest()


class KernelCache(FunctionCache):
    """A Numba cache whose files are keyed by signature, CPU and all imported covey sources."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches only the kernel's own file, and so would miss a change in a callee.
        self._source_digest = compute_source_digest(function.__module__)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the cached compilation for signature `sig`, or None on a cache miss."""
        # Numba would import its whole compiler here. Finished code needs only the runtime.
        rtsys.initialize(target_context)
        self._select_files(sig, target_context.codegen())
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        """Write the compilation `data` for signature `sig` to disk, ignoring any OSError."""
        self._select_files(sig, data.codegen)
        with suppress(OSError):  # On a full disk, the next process compiles again.
            self._save_overload(sig, data)

    def _select_files(self, signature: Any, codegen: Any) -> None:
        """Give each version of the code its own files. Numba's compiler lock is held.

        In Numba's shared index, two processes that compile different signatures at once can pair
        one's entry with the other's code.
        """
        version = repr((self._source_digest, signature, codegen.magic_tuple())).encode()
        name = f"{self._impl.filename_base}.{hashlib.sha256(version).hexdigest()[:16]}"
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedCacheFile(self._cache_path, name, stamp)


@cache
def compute_source_digest(module: str) -> str:
    """Digest a module's source and that of the covey modules it imports, however indirectly."""
    visited, pending = set(), [module, "covey.runtime.jit"]
    while pending:
        name = pending.pop()
        if name not in visited:
            visited.add(name)
            pending.extend(_read_module(name)[1])
    digest = hashlib.sha256(f"boundscheck={numba.config.BOUNDSCHECK}".encode())
    for name in sorted(visited):
        digest.update(_read_module(name)[0])
    return digest.hexdigest()


@cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Return a module's source, and the names that its imports from covey could refer to."""
    stem = _SOURCE_ROOT.joinpath(*name.split("."))
    for path in (stem.with_suffix(".py"), stem / "__init__.py"):
        # The root package imports everything lazily, and defines nothing that kernels use.
        if name != "covey" and path.is_file():
            source = path.read_bytes()
            return source, [
                imported
                for parent, names in _IMPORT.findall(source.decode())
                for imported in (parent, *(f"{parent}.{n}" for n in re.findall(r"\w+", names)))
            ]
    return b"", []
