"""Replacing a set of files as one transaction, and recovering the transaction of a killed run.

A staging directory holds `lock`, the incoming files in `new`, and, once the commit has begun, the
outgoing files in `old`. The operating system releases the lock of a process that dies.
"""

import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from locket import LockError, lock_file

from covey.output.manifest import MANIFEST_NAME, list_files

_STAGING_PREFIX = ".covey-staging-"
_UNLOCKED_STAGING_TIMEOUT_SECONDS = 24 * 60 * 60

# The name, size and modification time of each file of one result.
type FileVersions = list[tuple[str, int, int]]


def get_file_versions(path: Path) -> FileVersions:
    """Return (name, size, mtime in ns) for the file `path`, or each entry of that directory."""
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in list_files(path)]


@dataclass(frozen=True)
class StagingDirectory:
    path: Path

    @property
    def new_directory(self) -> Path:
        return self.path / "new"

    @property
    def old_directory(self) -> Path:
        return self.path / "old"

    def commit_files(self, names: Sequence[str], outgoing: Mapping[str, FileVersions]) -> None:
        """Replace `outgoing` with `names`, unless an outgoing file's version has changed.

        All old files leave before a new one enters, so that not even a kill can mix two runs.
        The manifest must be last in `outgoing` and first in `names`: it then covers every state.
        """
        output_directory = self.path.parent
        self.old_directory.mkdir()
        try:
            for name, versions in outgoing.items():
                (output_directory / name).replace(self.old_directory / name)
                # Compared after the move, when no later edit can reach the file by its name.
                if get_file_versions(self.old_directory / name) != versions:
                    raise FileExistsError(f"{name} was edited during the save")
            for name in names:
                if (output_directory / name).exists(follow_symlinks=False):
                    raise FileExistsError(f"{name} was created during the save")
                (self.new_directory / name).replace(output_directory / name)
        except BaseException:  # Ctrl-C, or a file that a spreadsheet holds open on Windows.
            for name in reversed(names):
                if not (self.new_directory / name).exists():
                    (output_directory / name).replace(self.new_directory / name)
            raise

    def resolve_commit(self) -> None:
        """Roll an incomplete commit back or, if new files have already entered, forward."""
        if not self.old_directory.exists():
            return
        is_rollback = (self.new_directory / MANIFEST_NAME).exists()
        directory = self.old_directory if is_rollback else self.new_directory
        for path in sorted(directory.iterdir(), key=lambda path: path.name != MANIFEST_NAME):
            if not (target := self.path.parent / path.name).exists(follow_symlinks=False):
                path.replace(target)
        # Removed first, so that a partly deleted `new` is never rolled forward.
        _remove_directory(self.old_directory)


@contextmanager
def open_staging(output_directory: Path, *, is_private: bool) -> Iterator[StagingDirectory]:
    """Yield a locked staging directory. Only its owner can read one that `is_private`."""
    staging = StagingDirectory(output_directory / f"{_STAGING_PREFIX}{secrets.token_hex(8)}")
    # Not mkdtemp: on Windows its mode 0o700 replaces the inherited ACL, which moved files keep.
    staging.path.mkdir(0o700 if is_private else 0o777)
    try:
        with ExitStack() as stack:
            # Where the file system has no locks, no other run can lock and remove it either.
            with suppress(OSError):
                stack.enter_context(lock_file(staging.path / "lock"))
            staging.new_directory.mkdir()
            stack.callback(staging.resolve_commit)
            yield staging
    finally:
        # After a failed rollback, it holds the only copy of the old files.
        if not staging.old_directory.exists():
            _remove_directory(staging.path)


def recover_killed_runs(output_directory: Path) -> None:
    """Resolve and remove each staging directory whose process has died."""
    # A run creates `new` only once it holds the lock.
    for new_directory in list(output_directory.glob(f"{_STAGING_PREFIX}*/new")):
        staging = StagingDirectory(new_directory.parent)
        with suppress(LockError, OSError):  # The run is alive, or belongs to another user.
            with lock_file(staging.path / "lock", timeout=0):
                staging.resolve_commit()
            _remove_directory(staging.path)
    for rows_path in list(output_directory.glob(".covey-????????/rows.*")):
        with suppress(OSError):
            if _is_expired_unlocked_staging(rows_path.parent):
                _remove_directory(rows_path.parent)


def _is_expired_unlocked_staging(directory: Path) -> bool:
    """Return whether `directory` has been idle for a day, and has no manifest or .old backup.

    covey 0.1.0 took no lock, so only age shows that its run has died.
    """
    paths = [directory, *directory.rglob("*")]
    may_contain_only_copy = any(
        path.name == MANIFEST_NAME or path.suffix == ".old" for path in paths
    )
    idle_seconds = time.time() - max(path.stat().st_mtime for path in paths)
    return not may_contain_only_copy and idle_seconds > _UNLOCKED_STAGING_TIMEOUT_SECONDS


def _remove_directory(directory: Path) -> None:
    """Delete `directory` recursively, including read-only files, and ignore any failure."""

    def remove_read_only(_function: Callable[..., object], path: str, _: BaseException) -> None:
        with suppress(OSError):  # A later run retries.
            if Path(path).is_file(follow_symlinks=False):
                Path(path).chmod(stat.S_IWRITE)  # Windows does not delete a read-only file.
                Path(path).unlink()

    shutil.rmtree(directory, onexc=remove_read_only)
