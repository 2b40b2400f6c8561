"""The tag in which GDAL keeps names, statistics and free metadata, as XML."""

import re
from xml.sax.saxutils import escape

from unhaze.formats.tags import ASCII, Directory, Tag, TagCode

_ITEM = re.compile(rb"<Item\s([^<>]*)>([^<]*)</Item>\s*")
_SAMPLE = re.compile(rb'\bsample="(\d{1,5})"')
# Besides statistics and an earlier note: the settings of the source's encoder.
_STALE = re.compile(rb'\bname="(STATISTICS_\w*|UNHAZE|WEBP_LEVEL|MAX_Z_ERROR\w*)"')


def by_band(directory: Directory, role: str) -> dict[int, str]:
    """Each band's description, colorinterp, scale or offset, by the band's index from 0."""
    return {
        int(sample[1]): value.decode(errors="replace").strip()
        for attributes, value in _ITEM.findall(directory.text(TagCode.GDAL_METADATA))
        if (sample := _SAMPLE.search(attributes)) and f'role="{role}"'.encode() in attributes
    }


def refresh(directory: Directory, note: str | None) -> None:
    """Remove what described the old pixels, and add `note` as the item UNHAZE."""
    items = [
        item[0]
        for item in _ITEM.finditer(directory.text(TagCode.GDAL_METADATA))
        if not _STALE.search(item[1])
    ]
    if note:
        items.append(f'<Item name="UNHAZE">{escape(note)}</Item>\n'.encode())
    directory.tags.pop(TagCode.GDAL_METADATA, None)
    if items:
        directory.tags[TagCode.GDAL_METADATA] = Tag(
            ASCII, b"<GDALMetadata>\n%b</GDALMetadata>\0" % b"".join(items)
        )
