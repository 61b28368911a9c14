"""The record of which files covey wrote in an output directory, and from which input."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from covey.runtime.threads import parallel_map
from covey.table.reading.parquet_directory import OUTPUT_MARKER

MANIFEST_NAME = OUTPUT_MARKER

# Finder, Explorer, Dolphin and Synology servers create these when a directory is browsed or copied.
_SYSTEM_FILE_PATTERN = re.compile(
    r"\.DS_Store|\._.*|\.AppleDouble|\.localized|Icon\r|(?:eh)?Thumbs\.db|desktop\.ini"
    r"|.*:Zone\.Identifier|\.directory|@eaDir",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Manifest:
    file_digests: dict[str, str]
    # Empty if the input was not a file, or the manifest is from covey 0.1.0.
    input_fingerprints: list[str] = field(default_factory=list)


def read_manifest(output_directory: Path) -> Manifest:
    """Return the manifest of `output_directory`, or an empty one if it is absent or invalid."""
    try:
        decoded = json.loads((output_directory / MANIFEST_NAME).read_bytes())
        # covey 0.1.0 stored only the mapping from file names to digests.
        fields = decoded if "file_digests" in decoded else {"file_digests": decoded}
        return msgspec.convert(fields, Manifest)
    except OSError, ValueError, TypeError, msgspec.ValidationError:
        return Manifest({})  # Without a valid manifest, no file counts as covey's.


def write_manifest(directory: Path, manifest: Manifest) -> None:
    (directory / MANIFEST_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))


def compute_input_fingerprints(inputs: Iterable[Path], output_directory: Path) -> list[str]:
    """Identify `inputs` by path, so that an edited file is still the same input.

    The relative path still matches after a whole project moves, and the absolute paths after
    `output_directory` alone does. They are hashed because users share output directories.
    """
    paths: set[Path] = set()
    for path in inputs:
        paths |= {path.absolute(), path.resolve()}
        with suppress(ValueError):  # Two Windows drives have no relative path between them.
            paths.add(path.resolve().relative_to(output_directory.resolve(), walk_up=True))
    encoded_paths = (path.as_posix().encode(errors="surrogatepass") for path in paths)
    return sorted(hashlib.sha256(encoded).hexdigest() for encoded in encoded_paths)


def compute_digest(path: Path) -> str:
    """Return the SHA-256 hex digest of a file, or of a directory's entry names and digests."""
    if path.is_dir():
        entries = _list_entries(path)
        names, digests = (entry.name for entry in entries), parallel_map(compute_digest, entries)
        serialized = json.dumps(dict(zip(names, digests, strict=True)))
        return hashlib.sha256(serialized.encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_files(path: Path) -> list[Path]:
    """Return the files that make up one result: `path` itself, or those in that directory."""
    return _list_entries(path) if path.is_dir() else [path]


def _list_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without system files such as .DS_Store."""
    return sorted(
        path for path in directory.iterdir() if not _SYSTEM_FILE_PATTERN.fullmatch(path.name)
    )
