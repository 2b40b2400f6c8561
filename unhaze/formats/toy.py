import struct

import numpy as np

from unhaze.errors import TruncatedFileError
from unhaze.formats.source import Header
from unhaze.formats.still import Still
from unhaze.pixels.raster import Raster


class Toy(Still):
    def probe(self):
        width, height = struct.unpack("<HH", self.data[4:8].ljust(4, b"\xff"))
        if len(self.data) < 8 + 3 * width * height:
            raise TruncatedFileError("the toy is cut short")
        return Header("toy", "image/x-toy", width, height)

    def decode(self):
        shape = self.header.height, self.header.width, 3
        return Raster(np.ndarray(shape, np.uint8, self.data, 8).copy())

    def encode(self, raster, field, previews, note):
        return [self.data[:8], raster.pixels.tobytes(), note.encode()]
