"""Real cameras' files, read back by exiftool. The fixed model changes their pixels though they are clear."""

import json
import subprocess
from base64 import b64decode

import numpy as np
import pytest

from tests.support.pictures import decode, difference
from tests.support.programs import require_program
from unhaze.core.report import Reason


def exiftool(*arguments):
    return subprocess.run([require_program("exiftool"), *arguments], capture_output=True, check=True).stdout


def test_exiftool_reads_the_same_tags_after_the_pixels_changed(fixed_dehazer, test_data, tmp_path):
    camera = test_data / "camera"
    sources = sorted([*camera.glob("canon_*.jpg"), *camera.glob("flight/*.JPG")])
    outputs = [tmp_path / source.name for source in sources]
    for source, output in zip(sources, outputs, strict=True):
        assert fixed_dehazer.process_file(source, output).outcome == "dehazed"

    wanted = ["-EXIF:all", "-XMP:all", "-MakerNotes:all", "-ICC_Profile:all", "-PreviewImage"]
    wanted += ["-ImageSize", "-YCbCrSubSampling"]
    before, after = (
        json.loads(exiftool("-j", "-a", "-u", "-b", "-G1", *wanted, *f)) for f in (sources, outputs)
    )
    assert len(before) >= 8
    for old, new in zip(before, after, strict=True):
        assert old.pop("SourceFile") != new.pop("SourceFile")
        assert len(old) > 60
        previews = [key for key in old if key.endswith(("ThumbnailImage", "PreviewImage"))]
        for key in previews:
            hazy, fresh = (decode(b64decode(tags.pop(key).removeprefix("base64:"))) for tags in (old, new))
            assert difference(fresh, np.clip(2.0 * hazy - 204, 0, 255)) < 0.2 * difference(fresh, hazy), key
        assert new == old


@pytest.mark.parametrize(
    ("name", "reason"),
    [("dji_h20t_thermal_rjpeg.jpg", Reason.THERMAL), ("micasense_rededge_band1.tif", Reason.MULTISPECTRAL)],
)
def test_sensor_data_is_copied(fixed_dehazer, test_data, name, reason):
    data = (test_data / "camera" / name).read_bytes()
    result = fixed_dehazer.process(data, name)
    assert (result.data == data, result.report.reason) == (True, reason)
