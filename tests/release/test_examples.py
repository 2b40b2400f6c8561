"""Runs the examples of each page in order, in a folder that has the files which they name.

To keep a new example green, add its files to `reader`, or its reason to NOT_RUN in examples.py.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil

from tests.release.examples import PAGES, ROOT, examples_of, parse_unhaze_line
from tests.support.gateway import Gateway, environment
from tests.support.mosaics import cut, write_tiff, write_tiles
from tests.support.pictures import hazy_jpeg, hazy_picture
from tests.support.publishing import Published, write_version
from tests.support.runs import frames, write_tree
from tests.support.servers import wait_for
from tests.support.spectra import REDEDGE, counts, ground, veiled, write_bands
from tests.support.videos import write_video

FOLDERS = "flight", "monday", "tuesday", "card"
KEEPS_RUNNING = re.compile(r"unhaze (edge )?serve|--every")
HAS_STARTED = re.compile(r" is at ")


def pages(wanted):
    found = [page for page in PAGES if any(map(wanted, examples_of(page)))]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def bucket(minio_server):
    return minio_server.new_bucket()


@pytest.fixture(scope="module")
def gateway(minio_server):
    with Gateway(**minio_server.environment) as running:
        yield running


class Reader:
    """Someone at a terminal. Their gateway and their buckets are the test's own."""

    def __init__(self, folder, gateway, minio, bucket):
        self.folder, self._gateway, self._exports = folder, gateway, []
        self.s3 = f"{bucket}/{uuid.uuid4().hex}"
        self._variables = environment(url=gateway.url, port=0, **minio.environment)
        self._variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def run(self, example):
        text = example.text.replace("s3://", f"{self.s3}/").replace("0.0.0.0", "127.0.0.1")
        text = re.sub(r"(http://)?(127\.0\.0\.1|localhost):8000", self._gateway.url, text)
        text = text.replace("Client()", f"Client({self._gateway.url!r})")
        text = text.replace(":SECRET", ":a-secret-of-some-length")
        text = text.replace("127.0.0.1:8001", self._gateway.grpc_address)
        if example.is_python:
            return self._call([sys.executable, "-c", text])
        if text.startswith("export "):
            return self._exports.append(text)
        text = re.sub(r" \[[^]]*\]", "", text)  # what a synopsis calls optional
        text = re.sub(r"(--(grpc-)?port) \d+", r"\1 0", text)
        if re.search(r"\bJOB\b", text):
            with self._gateway.client() as client:
                text = re.sub(r"\bJOB\b", client.wait(client.submit(self.folder / "flight").id).id, text)
        return self._call(["bash", "-ec", "\n".join([*self._exports, text])], KEEPS_RUNNING.search(text))

    def _call(self, command, keeps_running=False):
        log = self.folder.parent / "log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self._variables,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            wait_for(
                lambda: process.poll() is not None or (keeps_running and HAS_STARTED.search(log.read_text())),
                120,
                0.1,
            )
            assert not process.poll(), f"{command[-1]}\n{log.read_text()}"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


@pytest.fixture
def reader(page, tmp_path, gateway, minio, bucket):
    folder, text = tmp_path / "home", "\n".join(example.text for example in examples_of(page))
    reader, picture = Reader(folder, gateway, minio, bucket), hazy_picture(96, 64)
    shutil.copytree(ROOT / "samples", folder / "samples")
    for name in FOLDERS:
        write_tree(folder / name, frames(3))
    write_tree(folder, dict.fromkeys(("DJI_0001.JPG", "hazy.jpg", "photo.jpg"), hazy_jpeg()))
    write_tiff(folder / "ortho.tif", picture)
    write_tiles(folder / "tiles", picture, cut(picture.shape, 1, 2))
    rasterio.shutil.copy(folder / "tiles/tile_0_0.tif", folder / "mosaic.vrt", driver="VRT")
    write_tiff(folder / "rgbn.tif", np.dstack([picture, picture[..., 0]]), photometric="minisblack")
    write_bands(folder / "field.tif", counts(veiled(ground())), REDEDGE)
    write_video(folder / "DJI_0001.MP4", [picture] * 3)
    write_tree(f"{reader.s3}/flights/north", frames(3))
    if "release.key" in text:  # a release is out, unless the page begins by making its key
        write_version(folder / "model_repository", 1)
        if "keygen release.key" not in text:
            base = Published(tmp_path / "base", f"{reader.s3}/acme/models")
            base.publish(1)
            shutil.copy(base.key, folder / "release.key")
            shutil.copy(base.trust, folder / "release.key.pub")
        write_version(folder / "new_models", 2)
    return reader


@pages(lambda example: example.is_run)
def test_the_examples_run(page, reader):
    for example in examples_of(page):
        if example.is_run:
            reader.run(example)


@pages(bool)
def test_every_example_is_well_formed_and_is_run_or_has_a_reason(page):
    for example in examples_of(page):
        assert example.is_run or example.why_not_run, f"examples.py does not know {example.text}"
        if example.is_python:
            compile(example.text, page.name, "exec")
        else:
            parse_unhaze_line(example.text)
