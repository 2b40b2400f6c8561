"""The fuzz targets still fit the code that they test, and notice when it is wrong."""

import random
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from fuzz import jpeg, png, tiff, webp
from fuzz.pictures import rewrite
from tests.support.programs import skip_unless_ci
from unhaze.formats.jpeg_file import Jpeg

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("target", [jpeg, png, webp, tiff], ids=lambda target: target.__name__)
def test_files_with_one_byte_changed_are_refused_or_come_back_sound(target):
    chance = random.Random(0)
    assert sum(not rewrite(seed) for seed in target.seeds()) == (2 if target is jpeg else 0)  # grey, thermal
    for seed in target.seeds() * 25:
        data = bytearray(seed)
        data[chance.randrange(len(data))] = chance.randrange(256)
        target.check(bytes(data))


def test_the_jpeg_target_notices_lost_metadata(monkeypatch):
    encode = Jpeg.encode
    monkeypatch.setattr(
        Jpeg, "encode", lambda *given: [each for each in encode(*given) if b"xmpmeta" not in bytes(each)]
    )
    with pytest.raises(AssertionError):
        jpeg.check(jpeg.seeds()[0])


def test_the_manifest_is_fuzzed_by_atheris(tmp_path):
    if not find_spec("atheris"):
        skip_unless_ci("atheris is not installed")
    command = [sys.executable, "-m", "fuzz", "manifest", "--seconds=1", f"--folder={tmp_path}"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stderr
    assert len(list((tmp_path / "manifest").iterdir())) > 5, "it found no new path through the reader"
