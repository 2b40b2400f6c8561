"""The tag in which GDAL keeps names, statistics and free metadata, as XML."""

import re
from xml.sax.saxutils import escape

from unhaze.formats.tiff.tags import ASCII, Code, Directory, Tag

_ITEM = re.compile(rb"<Item\s([^<>]*)>([^<]*)</Item>\s*")
_SAMPLE = re.compile(rb'\bsample="(\d{1,5})"')
_NAMES_A_BAND = re.compile(rb'\brole="(colorinterp|description)"')
# Besides statistics and an earlier note: the settings of the source's encoder.
_STALE = re.compile(rb'\bname="(STATISTICS_\w*|UNHAZE|WEBP_LEVEL|MAX_Z_ERROR\w*)"')


def band_names(directory: Directory) -> dict[int, str]:
    """What the file calls its bands, in lower case, by their index from 0."""
    return {
        int(sample[1]): value.decode(errors="replace").strip().lower()
        for attributes, value in _ITEM.findall(directory.text(Code.GDAL_METADATA))
        if (sample := _SAMPLE.search(attributes))
        and _NAMES_A_BAND.search(attributes)
        and value != b"Undefined"
    }


def refresh(directory: Directory, note: str | None) -> None:
    """Remove what described the old pixels, and add `note` as the item UNHAZE."""
    items = [
        item[0] for item in _ITEM.finditer(directory.text(Code.GDAL_METADATA)) if not _STALE.search(item[1])
    ]
    if note:
        items.append(f'<Item name="UNHAZE">{escape(note)}</Item>\n'.encode())
    directory.tags.pop(Code.GDAL_METADATA, None)
    if items:
        directory.tags[Code.GDAL_METADATA] = Tag(
            ASCII, b"<GDALMetadata>\n%b</GDALMetadata>\0" % b"".join(items)
        )
