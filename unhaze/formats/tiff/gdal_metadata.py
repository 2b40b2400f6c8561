"""The tag in which GDAL keeps names, statistics and free metadata, as XML."""

import re
from collections.abc import Iterable
from xml.sax.saxutils import escape

from unhaze.formats.tags import ASCII, Directory, Tag, TagCode

_ITEM = re.compile(rb"<Item\s([^<>]*)>([^<]*)</Item>\s*")
_SAMPLE = re.compile(rb'\bsample="(\d{1,5})"')
# Besides statistics and an earlier note: the settings of the source's encoder.
_STALE = re.compile(rb'\bname="(STATISTICS_\w*|UNHAZE|WEBP_LEVEL|MAX_Z_ERROR\w*)"')
_NAME = re.compile(rb'\bname="([^"]*)"')
_BAND = re.compile(rb'<PAMRasterBand band="(\d{1,5})"[^<>]*>((?:[^<]|<(?!/?PAMRasterBand))*)')
_BAND_FACT = re.compile(rb"<(Description|ColorInterp|Scale|Offset)>([^<]*)<")
_ENTRY = re.compile(rb'<MDI key="([^"<>]*)"[^<>]*>([^<]*)<')
_NODATA = re.compile(rb"<(?:NoDataValue|swe:nilValue)\b[^<>]*>([^<]+)<")
_ENVI_ENTRY = re.compile(rb"^([A-Za-z ]{1,40})=[ \t]*(\{[^{}<]*\}|[^\r\n<]*)", re.MULTILINE)


def items(directory: Directory) -> dict[tuple[int | None, str], str]:
    """By the band's index, or None for the whole file's, and the item's name in lower case."""
    found: dict[tuple[int | None, str], str] = {}
    for attributes, value in _ITEM.findall(directory.text(TagCode.GDAL_METADATA)):
        if name := _NAME.search(attributes):
            sample = _SAMPLE.search(attributes)
            key = name[1].decode(errors="replace").lower()
            found[int(sample[1]) if sample else None, key] = value.decode(errors="replace").strip()
    return found


def listed(directory: Directory, name: str) -> list[str]:
    """An item of the whole file that has a value for each band, as ENVI writes them: {1, 2, 3}."""
    text = items(directory).get((None, name), "").strip("{} ")
    return [each.strip() for each in text.split(",")] if text else []


def described_by(directory: Directory, texts: Iterable[bytes]) -> Directory:
    """A copy with the tags that would say what GDAL's XML or ENVI's headers do. As in GDAL, they count first.

    They are only searched, so nothing that they refer to is fetched.
    """
    result, added = directory.copy(), [directory.text(TagCode.GDAL_METADATA)]
    for text in texts:
        is_envi = text.startswith(b"ENVI")
        entries = (
            _ENVI_ENTRY.findall(text) if is_envi else _ENTRY.findall(text.partition(b"<PAMRasterBand")[0])
        )
        added += (b'<Item name="%b">%b</Item>' % (k.strip().replace(b" ", b"_"), v) for k, v in entries)
        for number, body in _BAND.findall(text):
            start = b'<Item sample="%d" ' % (int(number) - 1)
            added += (start + b'role="%b">%b</Item>' % (k.lower(), v) for k, v in _BAND_FACT.findall(body))
            added += (start + b'name="%b">%b</Item>' % entry for entry in _ENTRY.findall(body))
        if nodata := _NODATA.search(text):
            result.tags[TagCode.NODATA] = Tag(ASCII, nodata[1] + b"\0")
    result.tags[TagCode.GDAL_METADATA] = Tag(ASCII, b"".join(added) + b"\0")
    return result


def by_band(directory: Directory, role: str) -> dict[int, str]:
    """Each band's description, colorinterp, scale or offset, by the band's index from 0."""
    return {
        int(sample[1]): value.decode(errors="replace").strip()
        for attributes, value in _ITEM.findall(directory.text(TagCode.GDAL_METADATA))
        if (sample := _SAMPLE.search(attributes)) and f'role="{role}"'.encode() in attributes
    }


def refresh(directory: Directory, note: str | None) -> None:
    """Remove what described the old pixels, and add `note` as the item UNHAZE."""
    kept = [
        item[0]
        for item in _ITEM.finditer(directory.text(TagCode.GDAL_METADATA))
        if not _STALE.search(item[1])
    ]
    if note:
        kept.append(f'<Item name="UNHAZE">{escape(note)}</Item>\n'.encode())
    directory.tags.pop(TagCode.GDAL_METADATA, None)
    if kept:
        directory.tags[TagCode.GDAL_METADATA] = Tag(
            ASCII, b"<GDALMetadata>\n%b</GDALMetadata>\0" % b"".join(kept)
        )
