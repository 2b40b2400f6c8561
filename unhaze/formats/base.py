"""What every file format gives the pipeline."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from unhaze.core.report import Reason

if TYPE_CHECKING:
    from unhaze.pixels.raster import Raster


@dataclass(frozen=True)
class Header:
    """What is known without decoding. `copy_reason` is set for a file that will pass through unchanged.

    `held_pixels` is set for a file that is worked on piece by piece: see `pixels`.
    """

    format: str
    media_type: str
    width: int = 0
    height: int = 0
    copy_reason: Reason | None = None
    held_pixels: int | None = None

    @property
    def pixels(self) -> int:
        """How many decoded pixels' worth of memory the file takes while it is dehazed."""
        return self.width * self.height if self.held_pixels is None else self.held_pixels


class Picture(Protocol):
    """A decoded file, which remembers what it needs to be written again."""

    raster: "Raster"

    def encode(self, note: str) -> bytes:
        """The file with the raster's present pixels, its own metadata, and `note` as a comment.

        It may use the raster as scratch space, so it is called once, and last.
        """
