"""The files that GIS programs keep beside a raster, and that describe its pixels as they were."""

import re
from xml.etree import ElementTree

_PYRAMID = re.compile(
    r"(?P<raster>.+\.(tiff?|jpe?g|png|webp))(\.ovr)+(\.aux\.xml)?", re.IGNORECASE | re.DOTALL
)
_AUXILIARY = re.compile(r"(?P<raster>.+\.(tiff?|jpe?g|png|webp))\.aux\.xml", re.IGNORECASE | re.DOTALL)


def pyramid_of(name: str) -> str | None:
    """The raster whose reduced copies this file holds. It is dropped if that raster is dehazed."""
    return found["raster"] if (found := _PYRAMID.fullmatch(name)) else None


def auxiliary_of(name: str) -> str | None:
    """The raster that this `.aux.xml` describes. If that is dehazed, see `without_statistics`."""
    return found["raster"] if (found := _AUXILIARY.fullmatch(name)) else None


def without_statistics(auxiliary: bytes) -> bytes:
    """An `.aux.xml` less its statistics and histograms. It cannot just go: it may hold the georeferencing."""
    try:
        root = ElementTree.fromstring(auxiliary)
    except (ElementTree.ParseError, ValueError, LookupError):  # GDAL will not read it either
        return auxiliary
    stale = [
        (parent, child)
        for parent in root.iter()
        for child in parent
        if child.tag == "Histograms" or child.get("key", "").startswith("STATISTICS_")
    ]
    for parent, child in stale:
        parent.remove(child)
    return ElementTree.tostring(root, "utf-8") if stale else auxiliary
