"""What a file's name alone says about its part in a batch."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from unhaze import formats
from unhaze.flights.order import MAX_FRAMES, name_order
from unhaze.formats import sidecars
from unhaze.storage.labels import JOURNAL_NAME
from unhaze.storage.scratch import is_partial
from unhaze.storage.stale_sidecars import sidecar_names

_SYSTEM_NAMES = frozenset(
    {JOURNAL_NAME, ".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir", "lost+found", ".trashes"}
    | {".spotlight-v100", ".fseventsd", ".temporaryitems", "$recycle.bin", "system volume information"}
)
_FLIGHT_LOGS = (".mrk", ".obs", ".nav", ".rtk", "/geo.txt", "/gcp_list.txt")


def is_system_file(name: str) -> bool:
    """Whether an operating system or an earlier run, not the user, put this file in the tree."""
    parts = name.lower().split("/")
    return any(part in _SYSTEM_NAMES or part.startswith("._") or is_partial(part) for part in parts)


def promises_picture(name: str) -> bool:
    """Whether the file is damaged if it is not a picture."""
    format = formats.named_as(name)
    return bool(format and format.source and not format.streamed)


def may_be_frame(name: str) -> bool:
    format = formats.named_as(name)
    is_picture = bool(format and format.source and format.name != "video")
    return is_picture and not formats.is_mask_name(name) and not is_system_file(name)


def described_raster(name: str) -> str | None:
    """The raster whose overviews or statistics this file holds, and which must therefore be done first."""
    return sidecars.pyramid_of(name) or sidecars.auxiliary_of(name)


def is_sidecar(name: str) -> bool:
    """Whether it is no picture or video by its name. Such files are written after those that are."""
    return not formats.named_as(name) or formats.is_mask_name(name)


def pictures_of(sidecar: str) -> list[str]:
    """The names that the picture or video could have which this file goes with."""
    if raster := described_raster(sidecar):
        return [raster]
    if is_gis_sidecar(sidecar) and not sidecars.is_erdas(sidecar):
        return [sidecar[:-4]]
    stem = sidecar.removesuffix(PurePosixPath(sidecar).suffix)
    for ending in ("_mask", "_rpc"):
        stem = stem[: -len(ending)] if stem.lower().endswith(ending) else stem
    suffixes = " ".join(format.suffixes for format in formats.FORMATS if format.source).split()
    names = (stem + spelling for suffix in suffixes for spelling in (suffix, suffix.upper()))
    return [name for name in names if name.lower() != sidecar.lower()]


def world_file_names(picture: str) -> list[str]:
    return [name for name in sidecar_names(picture) if name.lower().endswith(("w", ".wld"))]


def projection_names(picture: str) -> list[str]:
    return [picture.removesuffix(PurePosixPath(picture).suffix) + ending for ending in (".prj", ".PRJ")]


def is_flight_log(name: str) -> bool:
    """Whether it gives the positions of all the frames in its folder."""
    return f"/{name}".lower().endswith(_FLIGHT_LOGS)


def is_gis_sidecar(name: str) -> bool:
    """Whether it holds a raster's overviews or mask: a raster inside, but no picture of its own."""
    return name.lower().endswith((".ovr", ".msk", ".aux", ".rrd"))


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def flights_of(frames: Iterable[str]) -> list[list[str]]:
    """The names that are steadied together: those of each folder, in parts if there are too many."""
    folders: dict[str, list[str]] = {}
    for name in sorted(frames, key=name_order):
        folders.setdefault(folder_of(name), []).append(name)
    return [
        names[start : start + MAX_FRAMES]
        for names in folders.values()
        for start in range(0, len(names), MAX_FRAMES)
    ]
