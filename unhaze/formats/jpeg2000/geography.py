"""What a JP2's GeoTIFF, GML and GDAL boxes declare, as the tags that would say the same in a TIFF."""

import io
import re
import struct
from contextlib import suppress

from unhaze.errors import PictureError
from unhaze.formats.tags import DOUBLE, SHORT, Directory, Tag, TagCode, TiffFile
from unhaze.formats.tiff.gdal_metadata import described_by

_STEP = re.compile(rb"<gml:offsetVector\b([^<>]*)>\s*([^\s<]+)\s+([^\s<]+)")
_STATISTIC = re.compile(rb'<(?:MDI key|Item name)="STATISTICS_[^<>]*>[^<]*</(?:MDI|Item)>')
_MODEL_TYPE_KEY, _PROJECTED, _GEOGRAPHIC = 1024, 1, 2


def as_tags(geotiff: bytes, xml: bytes) -> Directory:
    """`xml` is the text of all other boxes. It is only searched, so nothing that it refers to is fetched."""
    tags = Directory("<")
    with suppress(PictureError):
        tags = TiffFile(io.BytesIO(geotiff), only_exif=True).directories[0] if geotiff else tags
    tags = described_by(tags, [xml])
    if TagCode.GEO_KEYS not in tags.tags and (step := _STEP.search(xml)):
        model = _GEOGRAPHIC if b"4326" in step[1] else _PROJECTED
        keys = struct.pack(tags.order + "8H", 1, 1, 0, 1, _MODEL_TYPE_KEY, 0, 1, model)
        tags.tags[TagCode.GEO_KEYS] = Tag(SHORT, keys)
        with suppress(ValueError):
            steps = struct.pack(tags.order + "2d", float(step[2]), float(step[3]))
            tags.tags[TagCode.TRANSFORM] = Tag(DOUBLE, steps)
    return tags


def without_statistics(box: bytes) -> bytes:
    """With spaces in their place, so that no length changes."""
    return _STATISTIC.sub(lambda found: b" " * len(found[0]), box)
