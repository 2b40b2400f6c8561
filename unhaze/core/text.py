"""Users' text, made safe to show."""

import html
import re

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With escapes in place of what could move a cursor, forge a line or reorder the text around it."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def escape(text: str) -> str:
    """`printable`, for the text or an attribute of an HTML page."""
    return html.escape(printable(text))
