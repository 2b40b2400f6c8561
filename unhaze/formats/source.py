"""What every format gives the pipeline. A source says what its pixels mean, and decides nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar, runtime_checkable

from unhaze.core.field import Field
from unhaze.core.limits import Limits
from unhaze.core.options import Options
from unhaze.core.report import Reason
from unhaze.formats.exif import Capture
from unhaze.formats.position import Position
from unhaze.pixels.levels import Levels
from unhaze.pixels.raster import Chunks
from unhaze.pixels.survey import Survey

Target = TypeVar("Target", contravariant=True)

NOTE_START = b"unhaze model="
"""How the note in every output begins."""


@dataclass(frozen=True)
class Reading:
    """How a source is to be read. `checkpoint` is called between pieces of work, and may raise to stop it.

    In a `dry_run` it is judged and not written. With a `least_side` it is only surveyed, and may decode no
    more than that many pixels along each side. `descriptions` are the texts of its sidecars.
    The source adds to `seconds`, by stage, and to `warnings`, for the file's record.
    """

    name: str
    options: Options
    limits: Limits
    threads: int = 1
    checkpoint: Callable[[], None] = lambda: None
    dry_run: bool = False
    least_side: int | None = None
    descriptions: tuple[bytes, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class BandOf:
    """What a file of one band says about its capture or scene, whose files all have the same `key`.

    `camera` and `time` are as in a Capture. `calibration` and `response` are a Calibration's method and grid.
    """

    key: str
    camera: str = ""
    time: str = ""
    calibration: str = ""
    response: tuple[float, ...] = ()


@dataclass(frozen=True)
class Header:
    """What is known without decoding. `copy_reason` is set for a file that will pass through unchanged.

    `held_pixels` is set for a file that is worked on piece by piece: see `pixels`. A `moving` source is a
    video, each of whose frames gets a field of its own. `position` is where the file says that it lies.
    `wavelengths` are those of the bands to be surveyed, if they are not colours. With one, `band` is set.
    """

    format: str
    media_type: str
    width: int = 0
    height: int = 0
    copy_reason: Reason | None = None
    held_pixels: int | None = None
    moving: bool = False
    position: Position | None = field(default=None, repr=False, compare=False)
    wavelengths: tuple[float, ...] = field(default=(), repr=False)
    band: BandOf | None = field(default=None, repr=False)

    @property
    def pixels(self) -> int:
        """How many decoded pixels' worth of memory the file takes while it is dehazed."""
        return self.width * self.height if self.held_pixels is None else self.held_pixels


class View(Protocol):
    """A picture, or one frame of a video."""

    @property
    def time(self) -> float:
        """In seconds."""

    def survey(self, size: int) -> Survey | None:
        """Reduced for a model whose thumbnails have that `size`. None if no pixel is visible."""


@runtime_checkable
class Joinable(Protocol):
    """A view that can be a tile of a mosaic."""

    def pixels_for(self, rows: int, columns: int) -> Chunks:
        """Its pixels, or those of an overview that is fine enough to be reduced to so many cells."""

    def join(self, levels: Levels, collars: tuple[float, ...]) -> None:
        """Be written with the mosaic's levels and collars, in place of its own."""


FieldFor = Callable[[View], Field | None]


class UnsuitedError(Exception):
    """The file must be copied, for a reason that its header did not show."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class Source(Protocol[Target]):
    """An opened picture. Its methods raise PictureError or UnsuitedError."""

    header: Header

    def capture(self) -> Capture:
        """When, where and how it was taken."""

    def views(self) -> Iterable[View]:
        """What to judge it by: the picture itself, or some frames along a video."""

    def write(self, target: Target, field_for: FieldFor, note: str) -> None:
        """Write itself again with each view under its field, and with `note` as a comment. Called once."""


class Unopened:
    """A file of a format that is known and is never dehazed."""

    def __init__(self, format: str, reason: Reason) -> None:
        self.header, self._reason = Header(format, "application/octet-stream", copy_reason=reason), reason

    def capture(self) -> Capture:
        return Capture()

    def views(self) -> Iterable[View]:
        raise UnsuitedError(self._reason)

    def write(self, target: object, field_for: FieldFor, note: str) -> None:
        raise UnsuitedError(self._reason)
