"""Corrects the previews that a file carries, each within its own bytes so that no offset moves.

Cameras and editors keep them in EXIF, MakerNotes, Photoshop's blocks and after a JPEG's end. So they are
found by content: any embedded JPEG that looks like the picture is one. A gain map or a depth map does not.
"""

import re
from contextlib import suppress

import numpy as np
import simplejpeg

from unhaze.core.field import Field
from unhaze.errors import PictureError
from unhaze.formats.jpeg import codec, segments
from unhaze.pixels.kernels import correct, resize

_EMBEDDED = re.compile(rb"\xff\xd8\xff[\xc0\xc4\xdb\xe0-\xef\xfe]")
_MOST_TRIED = 24
_CELLS = 8
_SAME, _ALIKE = 1.5 / 255, 12 / 255
_QUALITIES = (85, 72, 55, 35, 15, 2)


class Previews:
    """For a picture of `size` (height, width). `sketch` is a small copy of it (0..1) before `field`."""

    def __init__(self, sketch: np.ndarray, size: tuple[int, ...], field: Field) -> None:
        self._sketch, self._aspect, self._field = sketch, size[1] / size[0], field
        self._tries, self._pixels = _MOST_TRIED, 2 * size[0] * size[1] + 4_000_000

    def refreshed(self, data: bytes | memoryview) -> bytes | memoryview:
        """Bytes of the same length, with each preview in them corrected."""
        result, position = None, 0
        while self._tries and (found := _EMBEDDED.search(data, position)):
            self._tries, start, position = self._tries - 1, found.start(), found.end()
            with suppress(PictureError):
                if fresh := self._recoded(memoryview(data)[start:]):
                    result, position = result or bytearray(data), start + len(fresh)
                    result[start:position] = fresh
        return data if result is None else memoryview(result)

    def correct(self, pixels: np.ndarray) -> bool:
        """Correct uint8 RGB pixels in place if they show the picture, perhaps turned or between bars."""
        sketch = resize(self._sketch, _CELLS, _CELLS)

        def difference(part: np.ndarray) -> float:
            step = max(min(part.shape[:2]) // 64, 1)
            return float(np.abs(resize(part[::step, ::step], _CELLS, _CELLS) / 255 - sketch).mean())

        turned = [np.rot90(pixels, turns) for turns in range(4)]
        if difference(part := self._between_bars(pixels)) > _SAME:
            part = min([*map(self._between_bars, turned), *turned], key=difference)
            if difference(part) > _ALIKE:
                return False
        corrected = np.ascontiguousarray(part)
        correct(corrected, self._field)
        part[:] = corrected
        return True

    def _between_bars(self, pixels: np.ndarray) -> np.ndarray:
        height, width = pixels.shape[:2]
        top, left = (
            max(int(spare / 2), 0) for spare in (height - width / self._aspect, width - height * self._aspect)
        )
        return pixels[top : height - top, left : width - left]

    def _recoded(self, data: memoryview) -> bytes | None:
        """The JPEG at the start of `data`, corrected and of the same length. None if it is no preview."""
        parts = list(segments.walk(data))
        frame, length = segments.read_frame(parts), parts[-1].start + len(segments.END)
        if len(frame.components) != 3 or frame.width * frame.height > self._pixels:
            return None
        self._pixels -= frame.width * frame.height
        pixels = codec.decode(bytes(data[:length]), parts)
        if not self.correct(pixels):
            return None
        kept = (part.raw for part in parts if part.is_metadata and part.marker != segments.APP14)
        head = b"".join([segments.START, *map(self.refreshed, kept)])
        for quality in _QUALITIES:
            encoded = simplejpeg.encode_jpeg(pixels, quality, colorsubsampling=codec.subsampling(parts))
            whole = head + segments.without_metadata(encoded)[: -len(segments.END)]
            if len(whole) + len(segments.END) <= length:
                # Any number of 0xFF bytes may stand before a marker.
                return whole.ljust(length - len(segments.END), b"\xff") + segments.END
        return bytes(length)  # no preview is better than a hazy one
