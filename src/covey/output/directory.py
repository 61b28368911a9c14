"""Atomic writing of an output directory, without overwriting files that covey did not write."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from covey.output.manifest import (
    MANIFEST_NAME,
    Manifest,
    compute_digest,
    compute_input_fingerprints,
    read_manifest,
    write_manifest,
)
from covey.output.permissions import copy_permissions, is_world_readable
from covey.output.staging import (
    StagingDirectory,
    get_file_versions,
    open_staging,
    recover_killed_runs,
)

# The text of a file, or a function that writes a file or a directory at the given path.
type FileContent = str | Callable[[Path], None]

_MODEL_NAME = "model.json"


def check_output_directory(
    output_directory: Path,
    names: Collection[str],
    inputs: Collection[Path] = (),
    *,
    is_default: bool = False,
) -> None:
    """Raise unless covey may write the files `names` in `output_directory`.

    `is_default` means that the directory is named after the input, and two inputs can share a name.
    """
    existing_ancestor = next(
        path for path in (output_directory, *output_directory.absolute().parents) if path.exists()
    )
    if not existing_ancestor.is_dir():
        raise NotADirectoryError(f"{existing_ancestor} is a file. Choose an output directory.")
    manifest, input_ancestors = read_manifest(output_directory), _collect_input_ancestors(inputs)
    for path in (output_directory / name for name in names):
        if reason := _get_protection_reason(path, manifest.file_digests, input_ancestors):
            raise FileExistsError(
                f"{path} {reason}, so it will not be replaced. "
                "Move it, or choose another output directory."
            )
    _check_previous_run(output_directory, manifest, names, inputs, is_default)


def _check_previous_run(
    output_directory: Path,
    manifest: Manifest,
    names: Collection[str],
    inputs: Collection[Path],
    is_default: bool,
) -> None:
    """Raise FileExistsError if writing `names` conflicts with the run that `manifest` records.

    Later runs depend on a saved model, so only a refit on the same input may replace it. A default
    directory (`is_default`) also protects any other results of a different input.
    """
    existing_names = _list_existing_names(output_directory, manifest.file_digests)
    fingerprints = set(compute_input_fingerprints(inputs, output_directory))
    is_other_input = bool(manifest.input_fingerprints) and fingerprints.isdisjoint(
        manifest.input_fingerprints
    )
    model_path = output_directory / _MODEL_NAME
    if _MODEL_NAME in existing_names and _MODEL_NAME not in names:
        conflict = f"{model_path} is the model of an earlier run, and would not match the new rows"
    elif _MODEL_NAME in existing_names and is_other_input:
        conflict = f"{model_path} was fitted to a different input file, so it will not be replaced"
    elif is_default and existing_names and is_other_input:
        conflict = f"{output_directory} holds the results of a different input file"
    else:
        return
    raise FileExistsError(f"{conflict}. Move or delete it, or choose another output directory.")


def _collect_input_ancestors(inputs: Iterable[Path]) -> set[Path]:
    """Return the resolved paths of the existing `inputs`, and all their parent directories."""
    resolved_paths = [path.resolve() for path in inputs if path.exists()]
    return {ancestor for path in resolved_paths for ancestor in (path, *path.parents)}


def _get_protection_reason(
    path: Path, file_digests: Mapping[str, str], input_ancestors: set[Path]
) -> str | None:
    """Return the reason why `path` must not be replaced, or None if it may be."""
    if not (path.exists() or path.is_symlink()):
        return None
    if path.exists() and any(map(path.samefile, input_ancestors)):
        return "is the input"
    if path.name not in file_digests or path.is_symlink() or not (path.is_file() or path.is_dir()):
        return "was not written by covey"
    is_unedited = compute_digest(path) == file_digests[path.name]
    return None if is_unedited else "has been edited since covey wrote it"


def _list_existing_names(output_directory: Path, names: Collection[str]) -> list[str]:
    """Return, sorted, those of `names` that exist directly in `output_directory`."""
    # By listing the directory, so that a name in a damaged manifest cannot point outside it.
    paths = output_directory.glob("*")
    return sorted(path.name for path in paths if path.name in names and path.exists())


def write_output_directory(
    output_directory: Path, files: Mapping[str, FileContent], inputs: Collection[Path] = ()
) -> None:
    """Replace the previous run's files with `files` or, on any failure, change nothing."""
    recover_killed_runs(output_directory)
    check_output_directory(output_directory, files, inputs)
    created_directories = [
        path for path in (output_directory, *output_directory.parents) if not path.exists()
    ]
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        old_names = _list_existing_names(
            output_directory, read_manifest(output_directory).file_digests
        )
        is_private = not all(is_world_readable(output_directory / name) for name in old_names)
        with open_staging(output_directory, is_private=is_private) as staging:
            _publish_files(
                staging, output_directory, _stage_files(staging.new_directory, files), inputs
            )
    except BaseException as error:
        for path in created_directories:
            with suppress(OSError):
                path.rmdir()
        if not isinstance(error, OSError):
            raise
        # The original error has a path in the staging directory, which users never see.
        cause = error.strerror or str(error).rstrip(".")
        raise type(error)(f"Nothing was written to {output_directory}: {cause}.") from error


def _stage_files(directory: Path, files: Mapping[str, FileContent]) -> dict[str, str]:
    """Write `files` in `directory`, and return their digests."""
    for name, content in files.items():
        if isinstance(content, str):
            (directory / name).write_text(content, encoding="utf-8", newline="\n")
        else:
            content(directory / name)
    return {name: compute_digest(directory / name) for name in files}


def _publish_files(
    staging: StagingDirectory,
    output_directory: Path,
    new_digests: dict[str, str],
    inputs: Collection[Path],
) -> None:
    """Write the manifest, copy the old permissions, and commit the staged files.

    Files of the previous run that are not rewritten are removed, unless they are protected.
    """
    old_digests, input_ancestors = (
        read_manifest(output_directory).file_digests,
        _collect_input_ancestors(inputs),
    )
    old_names = _list_existing_names(output_directory, old_digests)
    old_names += _list_existing_names(output_directory, [MANIFEST_NAME])
    outgoing = {name: get_file_versions(output_directory / name) for name in old_names}
    # Staging can take hours. This check finds edits until now, and the versions find later ones.
    check_output_directory(output_directory, new_digests, inputs)
    # Old files that this run does not rewrite are stale, unless they are edited or are the input.
    retained_digests = {
        name: old_digests[name]
        for name in old_names
        if name not in (*new_digests, MANIFEST_NAME)
        and _get_protection_reason(output_directory / name, old_digests, input_ancestors)
    }
    for name in retained_digests:
        del outgoing[name]
    fingerprints = compute_input_fingerprints(inputs, output_directory)
    write_manifest(staging.new_directory, Manifest(retained_digests | new_digests, fingerprints))

    new_names = [MANIFEST_NAME, *new_digests]
    old_name_by_stem = {Path(name).stem: name for name in old_names}  # rows.xlsx follows rows.csv.
    for name in new_names:
        if old_name := name if name in old_names else old_name_by_stem.get(Path(name).stem):
            copy_permissions(output_directory / old_name, staging.new_directory / name)
    staging.commit_files(new_names, outgoing)
