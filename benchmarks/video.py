"""Frames a second at 1080p, with and without the codec, and how steady a still scene's brightness is.

python -m benchmarks.video [--frames 120]
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.frames import hazy_picture
from unhaze import Dehazer
from unhaze.formats.video.clip import planes_of
from unhaze.video.smoothing import FrameSmoother

RATE = 30


def still_scene() -> Iterator[np.ndarray]:
    """A hovering camera: fresh sensor noise in each frame, and a pixel or so of shake."""
    rng, scene = np.random.default_rng(0), hazy_picture(2.5)
    noise = np.rint(rng.normal(0, 3, (1200, 2040, 3))).astype(np.int16)
    while True:
        (top, left), (down, across) = rng.integers(0, 3, 2), rng.integers(0, 120, 2)
        view = scene[200 + top :, left:][:1080, :1920]
        yield cv2.add(view, noise[down:, across:][:1080, :1920], dtype=cv2.CV_8U)


def write(path: Path, frames: list[np.ndarray]) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"crf": "20", "preset": "ultrafast", "g": "30"})
        stream.width, stream.height = 1920, 1080
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def read(path: Path) -> list[av.VideoFrame]:
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def largest_step(frames: list[av.VideoFrame]) -> float:
    """Of mean brightness between neighbouring frames, in levels of 255."""
    return float(np.abs(np.diff([planes_of(frame).luma.mean() for frame in frames])).max()) * 255 / 219


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=120)
    count = parser.parse_args().frames
    dehazer = Dehazer()
    dehazer.warm_up()
    estimator, arrays = dehazer.estimator(), list(islice(still_scene(), count))
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder) / "hazy.mp4", Path(folder) / "clear.mp4"
        write(source, arrays)
        start = time.perf_counter()
        report = dehazer.process_file(source, target)
        print(f"file to file, H.264: {count / (time.perf_counter() - start):.0f} frames/s, {report.outcome}")
        frames = read(source)
        print(f"largest brightness step: {largest_step(frames):.2f} in, {largest_step(read(target)):.2f} out")

    smoother, start = FrameSmoother(estimator), time.perf_counter()
    for number, frame in enumerate(frames):
        frame.make_writable()
        planes = planes_of(frame)
        if field := smoother.field(planes.survey(estimator.size), number / RATE):
            planes.apply(field)
    print(f"decoded frames, the codec aside: {count / (time.perf_counter() - start):.0f} frames/s")

    smoother, start = FrameSmoother(estimator), time.perf_counter()
    for number, array in enumerate(arrays):
        smoother.process(array, number / RATE)
    print(f"RGB arrays: {count / (time.perf_counter() - start):.0f} frames/s")


if __name__ == "__main__":
    main()
