"""Copying of the file mode and group from a replaced result to its replacement."""

import operator
import shutil
import stat
from collections.abc import Iterable
from functools import reduce
from pathlib import Path

from covey.output.manifest import list_files


def is_world_readable(path: Path) -> bool:
    """Return whether `path`, and each entry if it is a directory, is readable by other users."""
    return bool(_intersect_modes([path, *list_files(path)]) & stat.S_IROTH)


def copy_permissions(old_path: Path, new_path: Path) -> None:
    """Give `new_path` the mode and group of `old_path`. Each is a file or a directory of files.

    A new file gets the intersection of the old files' modes.
    """
    old_files = list_files(old_path) or [old_path]
    file_mode = _intersect_modes(old_files)
    if old_path.is_dir() and new_path.is_dir():
        # Renaming a directory requires write permission on it.
        _set_permissions(new_path, _intersect_modes([old_path]) | stat.S_IRWXU, old_path)
    else:
        file_mode &= _intersect_modes([old_path])
    for new_file in list_files(new_path):
        _set_permissions(new_file, file_mode, old_files[0])


def _intersect_modes(paths: Iterable[Path]) -> int:
    """Return the permission bits that all of `paths` share."""
    return reduce(operator.and_, (stat.S_IMODE(path.stat().st_mode) for path in paths))


def _set_permissions(path: Path, mode: int, group_source: Path) -> None:
    """Set the `mode` of `path`, and its group to that of `group_source`.

    If the group cannot be changed, the group bits are limited to those of other users.
    """
    # FAT and SMB mounts reject chown and chmod, even to the current value.
    if path.stat().st_gid != (group_id := group_source.stat().st_gid):
        try:
            shutil.chown(path, group=group_id)
        except OSError:
            # The user is not in that group. Their own group gets no more access than it had.
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if stat.S_IMODE(path.stat().st_mode) != mode:
        path.chmod(mode)
