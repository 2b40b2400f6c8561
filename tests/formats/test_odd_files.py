"""Files that come back, hold previews, go all round, end oddly, or list more than they hold."""

import io
import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.support.models import write_model
from tests.support.pictures import clear_picture, decode, difference, encode, hazy_jpeg, hazy_picture
from tests.support.videos import write_video
from unhaze import Dehazer, Reason, errors
from unhaze.formats.jpeg.segments import END, pack, walk

HAZY = hazy_picture()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "MP4"])
def test_an_output_that_is_fed_back_is_copied(fixed_dehazer, tmp_path, format):
    first, second, third = (tmp_path / f"{number}.{format}" for number in range(3))
    write_video(first, [HAZY] * 2) if format == "MP4" else first.write_bytes(encode(HAZY, format))
    assert fixed_dehazer.process_file(first, second).outcome == "dehazed"
    assert fixed_dehazer.process_file(second, third).reason is Reason.ALREADY_DEHAZED
    assert third.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(("pages", "flag"), [(3, 0), (300, 0), (300, 1)])
def test_no_page_of_a_tiff_is_lost_however_many_and_narrow_they_are(fixed_dehazer, pages, flag):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(HAZY, metadata=None)
        for _ in range(pages - 1):
            writer.write(HAZY[:8, ::2], metadata=None, subfiletype=flag)
    result = fixed_dehazer.process(file.getvalue(), "a.tif")
    assert (result.report.reason, result.data) == (Reason.LAYERED, file.getvalue())


def with_second_directory(entries, payload):
    """A small TIFF, then `payload`, then a directory of what `entries` makes of the payload's place."""
    data = bytearray(encode(HAZY, "TIFF"))
    (first,) = struct.unpack_from("<I", data, 4)
    link = first + 2 + 12 * struct.unpack_from("<H", data, first)[0]
    struct.pack_into("<I", data, link, len(data) + len(payload(0)))
    table = [struct.pack("<HHII", *entry) for entry in entries(len(data))]
    return bytes(data) + payload(len(data)) + struct.pack("<H", len(table)) + b"".join(table) + bytes(4)


def test_a_tiff_that_lists_its_bytes_over_and_over_is_refused(fixed_dehazer):
    strips = with_second_directory(
        lambda at: [(254, 4, 1, 1), (256, 4, 1, 8), (273, 4, 2000, at), (279, 4, 2000, at + 8000)],
        lambda at: struct.pack("<4000I", *[8] * 2000, *[200_000] * 2000),
    )
    tags = with_second_directory(lambda at: [(50000 + n, 7, 200_000, 8) for n in range(500)], lambda at: b"")
    for data in (strips, tags):
        with pytest.raises(errors.CorruptFileError, match="over and over"):
            fixed_dehazer.process(data, "a.tif")


def test_a_tiffs_preview_of_another_depth_is_corrected_or_left_out(fixed_dehazer):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(HAZY * np.uint16(257), metadata=None)
        writer.write(HAZY[::4, ::4], metadata=None, subfiletype=1)
        writer.write(HAZY[::4, ::4, 0], metadata=None, subfiletype=1)
    result = fixed_dehazer.process(file.getvalue(), "a.tif")
    _, preview = tifffile.TiffFile(io.BytesIO(result.data)).pages
    assert difference(preview.asarray(), clear_picture()[::4, ::4]) < 1
    assert "preview" in result.report.warnings[0]


THUMBNAILS = {
    "plain": lambda small: small,
    "barred": lambda small: np.pad(small, [(20, 20), (0, 0), (0, 0)]),
    "turned": np.rot90,
}


@pytest.mark.parametrize("shape", THUMBNAILS)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_an_exif_thumbnail_is_corrected_within_its_own_bytes(fixed_dehazer, format, shape):
    def thumbnail(picture):
        return np.ascontiguousarray(THUMBNAILS[shape](np.asarray(Image.fromarray(picture).reduce(2))))

    before, after = b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0", b"what follows"
    small = encode(thumbnail(HAZY))
    output = fixed_dehazer.process(encode(HAZY, format, exif=before + small + after), "a").data
    exif = Image.open(io.BytesIO(output)).info["exif"].removeprefix(b"Exif\0\0")
    assert exif.startswith(before[6:]) and exif.endswith(END + after)
    assert len(exif) == len(before[6:] + small + after)
    found, right = (
        cv2.blur(each, (5, 5)) for each in (decode(exif[len(before[6:]) :]), thumbnail(clear_picture()))
    )
    assert difference(found, right) < 4


def test_a_gain_map_is_no_preview(fixed_dehazer):
    gain_map = encode(255 - HAZY[::2, ::2] // 2)
    assert fixed_dehazer.process(hazy_jpeg() + gain_map, "a.jpg").data.endswith(gain_map)


@pytest.mark.parametrize("ending", [bytes(range(1, 25)) + END, b"\xff\x00" * 12 + END, b""])
def test_a_jpeg_with_every_row_is_dehazed_with_a_warning_whatever_its_end(fixed_dehazer, ending):
    result, plain = (fixed_dehazer.process(data, "a") for data in (hazy_jpeg()[:-2] + ending, hazy_jpeg()))
    assert result.data == plain.data
    assert (len(result.report.warnings), plain.report.warnings) == (1, ())


def test_a_progressive_jpeg_without_its_last_scan_is_cut(fixed_dehazer):
    data = encode(HAZY, progressive=True)
    with pytest.raises(errors.TruncatedFileError):
        fixed_dehazer.process(data[: list(walk(data))[-3].start], "a")


@pytest.mark.parametrize(("cropped", "meets"), [(320, True), (200, False)])
def test_the_edges_of_a_full_panorama_still_meet(tmp_path, cropped, meets):
    dehazer = Dehazer(write_model(tmp_path, gain=2, offset=np.linspace(-0.7, -0.8, 8)))
    xmp = b'GPano:ProjectionType="equirectangular" GPano:FullPanoWidthPixels="320"'
    xmp += b"<GPano:CroppedAreaImageWidthPixels>%d<" % cropped
    data = encode(np.hstack([HAZY[:, :160], HAZY[:, 159::-1]]), quality=100, subsampling=0)
    output = decode(
        dehazer.process(data[:2] + pack(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + xmp) + data[2:], "a").data
    )
    assert (difference(output[:, 0], output[:, -1]) < 1) == meets
