"""The files that GIS programs keep beside a raster, and that describe its pixels as they were."""

import posixpath
import re
from contextlib import suppress
from pathlib import Path, PurePath
from xml.etree import ElementTree

from unhaze import formats
from unhaze.core.options import Options

LARGEST_DESCRIPTION = 4 * 1024**2

_PYRAMID = re.compile(r"(?P<raster>.+?)(\.ovr)+(\.aux\.xml)?", re.IGNORECASE | re.DOTALL)
_AUXILIARY = re.compile(r"(?P<raster>.+)\.(aux\.xml|aux|rrd)", re.IGNORECASE | re.DOTALL)

_ERDAS = b"EHFA_HEADER_TAG"
_ERDAS_GEOREFERENCING = re.compile(rb"(Map_Info|MapToPixelXForm|Projection|ProjectionX)\0")
_ERDAS_STALE = re.compile(rb"(Eimg_Layer_SubSample|RRDNamesList|Statistics|Descriptor_Table)\0")


def description_names(raster: str, options: Options) -> list[str]:
    """The files that may say what its numbers mean. A TIFF has tags for all of that but its wavelengths."""
    format = formats.named_as(raster)
    if not (format and format.name in (("jpeg2000", "tiff") if options.every_band else ("jpeg2000",))):
        return []
    stem = raster.removesuffix(PurePath(raster).suffix)
    return [stem + ".hdr", raster + ".hdr"] * options.every_band + [raster + ".aux.xml"]


def read_descriptions(raster: Path, options: Options) -> tuple[bytes, ...]:
    """Those that lie beside a local file."""
    texts = []
    for path in map(raster.with_name, description_names(raster.name, options)):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= LARGEST_DESCRIPTION:
                texts.append(path.read_bytes())
    return tuple(texts)


def pyramid_of(name: str) -> str | None:
    """The raster or VRT whose reduced copies this file holds. It is dropped if that is dehazed."""
    found = _PYRAMID.fullmatch(name)
    return found["raster"] if found and (_is_raster(found["raster"]) or is_vrt(found["raster"])) else None


def auxiliary_of(name: str) -> str | None:
    """The raster that this file describes. If that is dehazed, see `without_stale_parts`."""
    found = _AUXILIARY.fullmatch(name)
    return found["raster"] if found and (_is_raster(found["raster"]) or is_vrt(found["raster"])) else None


def is_vrt(name: str) -> bool:
    return name.lower().endswith(".vrt")


def is_erdas(name: str) -> bool:
    """Whether it is named as Erdas and ArcGIS name their pyramids, after a raster or only its stem."""
    return name.lower().endswith((".aux", ".rrd"))


def vrt_sources(vrt: bytes, name: str) -> list[str]:
    """The names of the files that the VRT `name` shows, of those that it gives relative to itself."""
    root = _parsed(vrt)
    paths = (
        (each.text for each in root.iter("SourceFilename") if each.get("relativeToVRT") == "1")
        if root is not None
        else ()
    )
    return list(
        dict.fromkeys(
            posixpath.normpath(posixpath.join(posixpath.dirname(name), path)) for path in paths if path
        )
    )


def without_stale_parts(sidecar: bytes) -> bytes | None:
    """A VRT or an auxiliary file less its statistics and pyramids. None if it holds nothing else of use.

    It cannot just go, as it may hold the georeferencing.
    """
    if sidecar.startswith(_ERDAS):
        # Its entries are found by name, so one that is renamed is passed over.
        is_needed = _ERDAS_GEOREFERENCING.search(sidecar)
        return _ERDAS_STALE.sub(lambda name: b"_" + name[0][1:], sidecar) if is_needed else None
    root = _parsed(sidecar)
    if root is None:
        return sidecar
    stale = [
        (parent, child)
        for parent in root.iter()
        for child in parent
        if child.tag == "Histograms" or child.get("key", "").startswith("STATISTICS_")
    ]
    for parent, child in stale:
        parent.remove(child)
    return ElementTree.tostring(root, "utf-8") if stale else sidecar


def _is_raster(name: str) -> bool:
    format = formats.named_as(name)
    return bool(format and format.source)


def _parsed(xml: bytes) -> ElementTree.Element | None:
    try:
        return ElementTree.fromstring(xml)
    except (ElementTree.ParseError, ValueError, LookupError):  # GDAL will not read it either
        return None
