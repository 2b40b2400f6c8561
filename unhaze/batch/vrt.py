"""The files that a VRT names. GDAL never opens it, as it would follow it anywhere."""

import os
from pathlib import Path
from xml.etree import ElementTree

from unhaze.flights.order import MAX_FRAMES
from unhaze.formats.sidecars import is_vrt, vrt_sources
from unhaze.storage import InvalidPathError, LocalStorage, Storage
from unhaze.storage.names import is_name

LARGEST_VRT = 256 * 1024**2


def named_files(source: Storage, vrt: str) -> list[str]:
    """The VRT, its tiles, and those of any VRT in it. Raises InvalidPathError or StorageError."""
    found, waiting = {vrt}, [vrt]
    while waiting:
        new = set(_sources(source, waiting.pop())) - found
        found |= new
        waiting += filter(is_vrt, new)
        if len(found) > MAX_FRAMES + 1:
            raise InvalidPathError(f"{vrt} names more than {MAX_FRAMES:,} files")
    return sorted(found)


def is_inside(source: Storage, name: str) -> bool:
    """Whether a name stays in the folder, even through links."""
    if not is_name(name):
        return False
    if not isinstance(source, LocalStorage):
        return True
    return Path(os.path.realpath(source.root / name)).is_relative_to(os.path.realpath(source.root))


def _sources(source: Storage, vrt: str) -> list[str]:
    with source.open(vrt) as reader:
        if reader.size > LARGEST_VRT:
            raise InvalidPathError(f"{vrt} is over the limit of {LARGEST_VRT:,} bytes for a VRT")
        text = reader.read()
    names = vrt_sources(text, vrt)
    try:
        links = [each for each in ElementTree.fromstring(text).iter() if each.tag == "SourceFilename"]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InvalidPathError(f"{vrt} is not a VRT: {error}") from error
    # Passed over, such a tile would still be shown hazy by the VRT's copy.
    astray = [each.text for each in links if each.get("relativeToVRT") != "1" or ":" in (each.text or "")]
    for name in astray or [name for name in names if not is_inside(source, name)]:
        raise InvalidPathError(f"{vrt} names {name}, which is not a relative path inside its folder")
    if not names:
        raise InvalidPathError(f"{vrt} names no tiles")
    return names
