"""Properties of an XMP packet. It is only searched, so nothing that it refers to is fetched."""

import re

_LONGEST = 64 * 1024


def texts(xmp: bytes, name: str) -> list[str]:
    """The value, or each item, of the property with this name in any namespace. There may be none."""
    word = re.escape(name.encode())
    if found := re.search(rb":%b=(?:\"([^\"<]*)\"|'([^'<]*)')" % word, xmp):
        return [(found[1] or found[2] or b"").decode(errors="replace").strip()]
    if not (found := re.search(rb"<(\w{1,40}:%b)>" % word, xmp)):
        return []
    body = xmp[found.end() : found.end() + _LONGEST].partition(b"</" + found[1])[0]
    items = re.findall(rb"<rdf:li>([^<]*)<", body) or [body]
    return [item.decode(errors="replace").strip() for item in items]


def numbers(xmp: bytes, name: str) -> list[float]:
    """The same as numbers, which may also be parted by commas. Empty if one of them is no number."""
    try:
        values = [float(part) for text in texts(xmp, name) for part in text.split(",")]
    except ValueError:
        return []
    return values if all(abs(value) < 1e30 for value in values) else []
