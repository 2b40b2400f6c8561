"""How large a picture may be."""

from dataclasses import dataclass

from unhaze.errors import TooLargeError


@dataclass(frozen=True)
class Limits:
    """The largest file that is decoded. The defaults admit a 16-bit PNG from a 150 MP camera.

    A TIFF or video on disk is never held whole, so it may have any number of bytes, and a TIFF may have
    `max_mosaic_pixels`. `max_pixels` then bounds one of its strips, tiles or frames.
    """

    max_bytes: int = 1024**3
    max_pixels: int = 250_000_000
    max_mosaic_pixels: int = 50_000_000_000

    def check_bytes(self, count: int) -> None:
        """Raises TooLargeError past `max_bytes`."""
        if count > self.max_bytes:
            raise TooLargeError(f"{count:,} bytes is over the limit of {self.max_bytes:,}")

    def check_pixels(self, width: int, height: int) -> None:
        """Raises TooLargeError past `max_pixels`."""
        if width * height > self.max_pixels:
            raise TooLargeError(f"{width}×{height} pixels is over the limit of {self.max_pixels:,}")
