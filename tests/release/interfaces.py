"""Sends one set of generated pictures through each interface, and returns what came out.

It uses only what the manual of 0.1.0 shows, so that the same code runs against that release and today's.
Outputs are reduced to the means of 8 × 8 pixels, in levels of 255.
"""

import shutil
import subprocess

import cv2
import numpy as np
import tritonclient.grpc as triton
from PIL import Image

import unhaze
from tests.support.edge import Agent
from tests.support.gateway import UNHAZE, environment
from tests.support.mosaics import read_tiff, write_tiff
from tests.support.pictures import clear_picture, encode, hazy_picture
from tests.support.servers import wait_for
from tests.support.videos import read_video, rgb, write_video
from unhaze.models.repository import packaged_root

SIZE = 192, 128
VIDEO = "video.mp4"


def only_fast_2(folder):
    """A model repository in which the model that 0.1.0 shipped is still the default."""
    shutil.copytree(packaged_root() / "fast-field/2", folder / "fast-field/2")
    return folder


def write_inputs(folder):
    folder.mkdir()
    hazy = [hazy_picture(*SIZE, seed) for seed in range(7)]
    (folder / "photo.jpg").write_bytes(encode(hazy[0]))
    (folder / "clear.jpg").write_bytes(encode(clear_picture(*SIZE)))
    (folder / "8-bit.png").write_bytes(encode(hazy[1], "PNG"))
    cv2.imwrite(str(folder / "16-bit.png"), hazy[2][..., ::-1] * np.uint16(257))
    (folder / "lossless.webp").write_bytes(encode(hazy[3], "WEBP", lossless=True))
    (folder / "plain.tif").write_bytes(encode(hazy[4], "TIFF"))
    write_tiff(folder / "geo.tif", hazy[5], tiled=True, compress="deflate")
    write_video(folder / VIDEO, [np.roll(hazy[6], 2 * step, axis=1) for step in range(6)])
    return folder


def reduced(pixels):
    scale = {"uint16": 1 / 257, "float32": 255}.get(pixels.dtype.name, 1)
    return cv2.resize(np.float32(pixels) * np.float32(scale), None, None, 1 / 8, 1 / 8, cv2.INTER_AREA)


def read_reduced(path):
    if path.name == VIDEO:
        return reduced(rgb(read_video(path)[-1]))
    if path.name == "geo.tif":
        return reduced(read_tiff(path))
    if path.name == "16-bit.png":
        return reduced(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[..., ::-1])
    with Image.open(path) as image:
        return reduced(np.asarray(image))


def _stills(inputs):
    return [path for path in sorted(inputs.iterdir()) if path.name != VIDEO]


def _read_all(folder):
    return {path.name: read_reduced(path) for path in folder.glob("[!.]*")}


def library(inputs, out, models, gateway):
    for path in inputs.iterdir():
        unhaze.dehaze_file(path, out / path.name, version=2)
    hazy = hazy_picture(*SIZE, seed=7)
    arrays = hazy, hazy * np.uint16(257), hazy / np.float32(255)
    found = {f"{array.dtype} array": reduced(unhaze.dehaze(array, version=2)) for array in arrays}
    return found | {"half strength": reduced(unhaze.dehaze(hazy, strength=0.5, version=2))} | _read_all(out)


def command(inputs, out, models, gateway):
    arguments = "run", inputs, out, "--independent", "--video"
    subprocess.run([*UNHAZE, *arguments], env=environment(model_repository=models), check=True)
    return _read_all(out)


def http(inputs, out, models, gateway):
    for path in _stills(inputs):
        response = gateway.http.post("/v1/dehaze", content=path.read_bytes()).raise_for_status()
        (out / path.name).write_bytes(response.content)
    return _read_all(out)


def grpc(inputs, out, models, gateway):
    def infer(array, kind):
        image = triton.InferInput("image", array.shape, kind)
        image.set_data_from_numpy(array)
        with triton.InferenceServerClient(gateway.grpc_address) as client:
            return client.infer("fast", [image]).as_numpy("dehazed")[0]

    for path in _stills(inputs):
        (out / path.name).write_bytes(infer(np.array([[path.read_bytes()]], dtype=object), "BYTES")[0])
    return {"array": reduced(infer(hazy_picture(*SIZE, seed=7)[np.newaxis], "UINT8"))} | _read_all(out)


def job(inputs, out, models, gateway):
    with gateway.client() as client:
        client.download(client.wait(client.submit(inputs, independent=True, video=True).id, 120).id, out)
    return _read_all(out)


def drone(inputs, out, models, gateway):
    with Agent(model_repository=models) as agent:
        shutil.copytree(inputs, agent.camera, ignore=shutil.ignore_patterns(VIDEO))
        agent.settings["edge_watch"] = agent.camera
        agent.start()
        results = agent.data_dir / "results/frames"
        wait_for(lambda: len(list(results.glob("*/[!.]*"))) == len(_stills(inputs)), 120, 0.2)
        return _read_all(next(results.iterdir()))


INTERFACES = library, command, http, grpc, job, drone
