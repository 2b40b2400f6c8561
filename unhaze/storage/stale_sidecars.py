"""GIS programs trust the files beside a picture, so those of an earlier picture must not meet a new one."""

import re
from collections.abc import Iterable
from itertools import count
from pathlib import PurePosixPath

from unhaze.errors import OutputExistsError
from unhaze.storage.base import Storage

_LARGEST_AUXILIARY = 1024**2
_GEOREFERENCING = re.compile(rb'<(SRS|GeoTransform|GCPList|NoDataValue)|domain="(RPC|GEOLOCATION|xml:ESRI)"')


def sidecar_names(picture: str) -> list[str]:
    """Where GDAL looks for a picture's position, mask and overviews. Every name's list has the same order."""
    suffix = PurePosixPath(picture).suffix
    stem, suffix = picture.removesuffix(suffix), suffix.lower()
    endings = (f".{suffix[1:2]}{suffix[-1:]}w", f".{suffix[1:]}w", ".wld", ".rpb", "_rpc.txt")
    names = [stem + spelling for ending in endings for spelling in (ending, ending.upper())]
    return names + [picture + ending for ending in (".aux.xml", ".msk", ".MSK", ".ovr", ".OVR")]


def is_overviews(name: str) -> bool:
    return name.lower().endswith(".ovr")


def refuse_misplacing(storage: Storage, sidecars: Iterable[str]) -> None:
    """Raises OutputExistsError if one of these would place or mask a new picture."""
    for name in sidecars:
        if not is_overviews(name) and not _has_only_statistics(storage, name):
            raise OutputExistsError(
                f"{name} is in the destination from another picture, and would misplace this one; "
                "choose another folder, or overwrite"
            )


def set_aside(storage: Storage, sidecar: str) -> str:
    """Rename it so that no program reads it, as it may be someone's work. Returns words for the user."""
    names = (f"{sidecar}.stale{number if number > 1 else ''}" for number in count(1))
    aside = next(name for name in names if not storage.stat(name))
    storage.rename(sidecar, aside)
    return f"{sidecar} was made for an earlier picture, and is now {aside}"


def _has_only_statistics(storage: Storage, name: str) -> bool:
    """A GIS program leaves such a file beside whatever it shows."""
    if not name.endswith(".aux.xml"):
        return False
    with storage.open(name) as reader:
        return reader.size <= _LARGEST_AUXILIARY and not _GEOREFERENCING.search(reader.read())
