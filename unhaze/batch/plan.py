"""Works out what a run will read and write, and refuses, before any write, one that could touch a source."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from unhaze import formats
from unhaze.batch.names import is_system_file, projection_names
from unhaze.batch.vrt import is_inside, named_files
from unhaze.formats.sidecars import is_vrt
from unhaze.storage import (
    Entry,
    InvalidNameError,
    InvalidPathError,
    LocalStorage,
    Storage,
    is_s3,
    open_storage,
    overlap,
    split_s3,
)
from unhaze.storage.guard import guard_sources, guard_spellings, guard_trees, nested
from unhaze.storage.names import is_local_name
from unhaze.storage.stale_sidecars import is_overviews, sidecar_names

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


@dataclass(frozen=True)
class Plan:
    """`folders` are those of a local source, empty ones included.

    `asked_for` is the name of a single file, and `renamed` has its output's name and those of its sidecars.
    `vrt` is the name of a VRT whose tiles the other files are.
    """

    source: Storage
    destination: Storage
    files: list[Entry]
    folders: tuple[str, ...] = ()
    asked_for: str | None = None
    renamed: dict[str, str] = field(default_factory=dict)
    vrt: str | None = None

    @property
    def is_tree(self) -> bool:
        """Whether the whole of its source is taken."""
        return not (self.asked_for or self.vrt)

    @property
    def outputs(self) -> dict[str, str]:
        """The output's name for each source that can have one."""
        names = (entry.name for entry in self.files if self.asked_for or not is_system_file(entry.name))
        return {name: self.renamed.get(name, name) for name in names}


def make_plan(src: str, dst: str) -> Plan:
    """Plan for two files, a file or a VRT into a folder, or two trees. Raises InputError or StorageError."""
    for location in (src, dst):
        if not location or (_URL.match(location) and not is_s3(location)):
            raise InvalidPathError(f"{location!r} is neither a path nor an s3:// URL")
    make = _plan_tree if not _is_file(src) else _plan_vrt if is_vrt(src) else _plan_file
    try:
        plan = make(src, dst)
        plan.destination.check()
        if isinstance(plan.destination, LocalStorage):
            _guard(plan, plan.destination.root)
    except OSError as error:  # on Windows even resolving a path can fail, as on a locked drive
        raise InvalidPathError(f"{error.filename or dst} cannot be reached: {error.strerror}") from error
    return plan


def _is_file(location: str) -> bool:
    if not is_s3(location):
        if not os.path.exists(location):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            raise InvalidPathError(f"{location} does not exist")
        return not Path(location).is_dir()
    if _names_folder(location):
        return False
    storage, name = _split(location)
    entry = storage.stat(name)
    return entry is not None and entry.size > 0  # some tools mark a folder with an empty object


def _names_folder(location: str) -> bool:
    if location.endswith(("/", os.sep)):
        return True
    return not split_s3(location)[1] if is_s3(location) else os.path.isdir(location)  # noqa: PTH112


def _split(location: str) -> tuple[Storage, str]:
    folder, name = location.rsplit("/", 1) if is_s3(location) else os.path.split(location)
    return open_storage(folder or "."), name


def _plan_file(src: str, dst: str) -> Plan:
    source, name = _split(src)
    destination, output_name = (open_storage(dst), name) if _names_folder(dst) else _split(dst)
    if (source.location, name) == (destination.location, output_name):
        raise InvalidPathError(f"the output would be {src} itself, and a source is never changed")
    before, after = formats.named_as(name), formats.named_as(output_name)
    if before and after and before != after:
        raise InvalidPathError(
            f"a picture keeps its format, so {name} cannot become a {after.name.upper()} file"
        )
    files, renamed = [source.stat(name) or Entry(name, 0)], {name: output_name}
    for sidecar, output in zip(_companions(name), _companions(output_name), strict=True):
        with suppress(InvalidNameError):  # too long to exist
            # A case-blind disk finds one file under both spellings.
            if sidecar.lower() not in map(str.lower, renamed) and (entry := source.stat(sidecar)):
                files.append(entry)
                renamed[sidecar] = output
    if source.location == destination.location:  # a.tif and a.tiff share their a.tfw
        files = [entry for entry in files if renamed[entry.name] != entry.name]
    return Plan(source, destination, files, asked_for=name, renamed=renamed)


def _plan_vrt(src: str, dst: str) -> Plan:
    (source, vrt), destination = _split(src), open_storage(dst)
    if is_vrt(dst):
        raise InvalidPathError(f"{vrt} goes along with its tiles, so its destination must be a folder")
    if source.location == destination.location:
        raise InvalidPathError(f"the output would be {src} itself, and a source is never changed")
    files = {name: source.stat(name) or Entry(name, 0) for name in named_files(source, vrt)}
    for name in list(files):
        # A case-blind disk finds one file under both spellings.
        sidecars = {entry.name.lower(): entry for entry in reversed(source.find(_companions(name)))}
        files |= {entry.name: entry for entry in sidecars.values() if is_inside(source, entry.name)}
    return Plan(source, destination, [files[name] for name in sorted(files)], vrt=vrt)


def _companions(name: str) -> list[str]:
    """The files that place, mask and describe a picture, or hold a video's telemetry."""
    stem = name.removesuffix(PurePosixPath(name).suffix)
    placing = [each for each in sidecar_names(name) if not is_overviews(each)]
    return [*placing, *projection_names(name), stem + ".hdr", name + ".hdr", stem + ".srt", stem + ".SRT"]


def _plan_tree(src: str, dst: str) -> Plan:
    source, destination = open_storage(src), open_storage(dst)
    if is_s3(src) and is_s3(dst) and overlap(src, dst):
        raise nested(src, dst)
    if not is_s3(src) and not is_s3(dst):
        guard_trees(Path(src), Path(dst))  # before a walk that could be long
    entries = list(source.walk() if isinstance(source, LocalStorage) else source.list())
    folders = tuple(entry.name[:-1] for entry in entries if entry.name.endswith("/") and not is_s3(src))
    files = [entry for entry in entries if is_s3(src) or not entry.name.endswith("/")]
    if not files:
        raise InvalidPathError(f"{src} holds no files")
    return Plan(source, destination, files, tuple(name for name in folders if not is_system_file(name)))


def _guard(plan: Plan, destination: Path) -> None:
    outputs, sources, folders = plan.outputs, [], []
    if isinstance(plan.source, LocalStorage):
        root = plan.source.root
        sources = [root / name for name in outputs]
        if plan.is_tree:
            folders = [root, *(root / name for name in plan.folders)]
            guard_trees(root, destination, sources)
    # Any other name fails by itself, later. On Windows, NUL.jpg here and NUL.jpg there would be one device.
    names = list(filter(is_local_name, outputs.values()))
    guard_sources(sources, (destination / name for name in names), folders)
    guard_spellings(destination, names)
