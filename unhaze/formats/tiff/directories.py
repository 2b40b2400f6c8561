"""What each directory of a TIFF is: the picture, an overview, a mask, a preview or another page."""

from unhaze.core.report import Reason
from unhaze.formats.source import NOTE_START
from unhaze.formats.tags import Directory, TagCode, TiffFile
from unhaze.formats.tiff.codec import COMPRESSIONS, GREY, RGB, YCBCR
from unhaze.formats.tiff.image import Image

LARGEST_PREVIEW = 1024


def is_grey(directory: Directory) -> bool:
    return directory.number(TagCode.SAMPLES, 1) < 3 and directory.number(TagCode.PHOTOMETRIC) <= GREY


def copy_reason(file: TiffFile, is_band: bool) -> Reason | None:
    """Why the tags alone rule a file out. `is_band` says that it is known to be more than a grey picture."""
    main, *others = file.directories
    if TagCode.DNG_VERSION in main.tags or (Image.is_reduced(main) and TagCode.SUB_DIRECTORIES in main.tags):
        return Reason.RAW
    if is_grey(main) and not is_band:
        return Reason.GREYSCALE
    pages = [other for other in others if not (Image.is_mask(other) or Image.is_reduced(other))]
    # Cameras add one thumbnail without saying that it is one.
    preview = min(LARGEST_PREVIEW, main.number(TagCode.WIDTH) // 2)
    has_pages = len(pages) > 1 or any(page.number(TagCode.WIDTH) > preview for page in pages)
    if has_pages or file.has_more or TagCode.PHOTOSHOP_LAYERS in main.tags:
        return Reason.LAYERED
    if NOTE_START in main.text(TagCode.GDAL_METADATA):
        return Reason.ALREADY_DEHAZED
    return None if can_decode(main) else Reason.TIFF_CODING


def can_decode(directory: Directory) -> bool:
    compression = COMPRESSIONS.get(directory.number(TagCode.COMPRESSION, 1))
    colours = (GREY, RGB, YCBCR) if compression == "JPEG" else (GREY, RGB)
    is_known = compression is not None and directory.number(TagCode.PHOTOMETRIC) in colours
    return is_known and Image(directory).dtype is not None


def is_overview(directory: Directory, main: Directory) -> bool:
    """Any other reduced image is a preview."""
    alike = all(
        directory.number(code, 1) == main.number(code, 1)
        for code in (TagCode.SAMPLES, TagCode.BITS, TagCode.SAMPLE_FORMAT)
    )
    smaller = all(directory.number(code) <= main.number(code) for code in (TagCode.WIDTH, TagCode.HEIGHT))
    reduced = Image.is_reduced(directory) and not Image.is_mask(directory)
    return alike and smaller and reduced and can_decode(directory)
