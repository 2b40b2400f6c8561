"""BMP files of 24 or 32 bits: new pixels in the place of the old, and the note after the end."""

import struct
from collections.abc import Iterable

import numpy as np

from unhaze.core.field import Field
from unhaze.core.report import Reason
from unhaze.errors import CorruptFileError, TruncatedFileError
from unhaze.formats.jpeg.previews import Previews
from unhaze.formats.source import NOTE_START, Header
from unhaze.formats.still import Piece, Still
from unhaze.pixels.raster import Raster
from unhaze.pixels.samples import Samples

_FILE_HEADER, _OS2_HEADER, _HEADER_WITH_ALPHA, _MASKS_AT = 14, 12, 56, 54
_PLAIN, _MASKED, _MASKED_WITH_ALPHA = 0, 3, 6
_BYTE_OF_MASK = {0xFF << 8 * byte: byte for byte in range(4)}
_LONGEST_NOTE = 512


class Bmp(Still):
    def probe(self) -> Header:
        try:
            self._start, length = struct.unpack_from("<II", self.data, 10)
            is_os2 = length == _OS2_HEADER
            width, height, bits = struct.unpack_from("<HH2xH" if is_os2 else "<ii2xH", self.data, 18)
            (coding,) = struct.unpack_from("<I", self.data, 30) if length >= 20 else (_PLAIN,)
            samples = self._find_samples(length, bits, coding)
        except struct.error:
            raise TruncatedFileError("the BMP is cut short within its header") from None
        if width <= 0 or not height or self._start < _FILE_HEADER + length:
            raise CorruptFileError("the BMP is damaged: its header makes no sense")
        reason = None
        if samples is None:
            entry = 3 if is_os2 else 4
            palette = self.data[_FILE_HEADER + length : self._start][: 256 * entry]
            is_grey = 0 < bits <= 8 and palette[::entry] == palette[1::entry] == palette[2::entry]
            reason = Reason.GREYSCALE if is_grey else Reason.UNSUPPORTED_FORMAT
        else:
            self._samples, self._shape, self._upward = samples, (abs(height), width, bits // 8), height > 0
            self._stride = (width * bits + 31) // 32 * 4
            end = self._start + self._stride * (abs(height) - 1) + width * bits // 8
            if end > len(self.data):
                raise TruncatedFileError("the BMP is cut short: rows are missing")
            if NOTE_START in self.data[max(end, len(self.data) - _LONGEST_NOTE) :]:
                reason = Reason.ALREADY_DEHAZED
        return Header("bmp", "image/bmp", width, abs(height), reason)

    def decode(self) -> Raster:
        return Raster(self._pixels_in(self.data).copy(), self._samples)

    def encode(self, raster: Raster, field: Field, previews: Previews, note: str) -> Iterable[Piece]:
        # Some writers leave the last row without its padding, where the note must not go.
        data = bytearray(self.data.ljust(self._start + self._stride * self._shape[0], b"\0"))
        self._pixels_in(data)[:] = raster.pixels
        data += note.encode()
        struct.pack_into("<I", data, 2, len(data))
        return [memoryview(data)]

    def _find_samples(self, length: int, bits: int, coding: int) -> Samples | None:
        """None unless each colour has a byte of its own."""
        if coding == _PLAIN and bits in (24, 32):
            return Samples((2, 1, 0))
        if coding not in (_MASKED, _MASKED_WITH_ALPHA) or bits != 32:
            return None
        count = 4 if length >= _HEADER_WITH_ALPHA or coding == _MASKED_WITH_ALPHA else 3
        masks = struct.unpack_from(f"<{count}I", self.data, _MASKS_AT)
        places = [_BYTE_OF_MASK[mask] for mask in masks if mask in _BYTE_OF_MASK]
        if not all(masks[:3]) or len(set(places)) != np.count_nonzero(masks):
            return None
        return Samples(tuple(places[:3]), places[3] if places[3:] else None)

    def _pixels_in(self, data: bytes | bytearray) -> np.ndarray:
        """A view, with the top row first."""
        rows: np.ndarray = np.ndarray(
            self._shape, np.uint8, data, self._start, (self._stride, self._shape[2], 1)
        )
        return rows[::-1] if self._upward else rows
