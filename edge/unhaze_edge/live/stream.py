"""Dehazes the newest frame of a camera. Those that come while it is busy are dropped."""

import threading
import time
from collections.abc import Callable
from functools import cached_property, partial

import simplejpeg
from av.video.frame import VideoFrame
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from unhaze.errors import ModelOutputError
from unhaze.formats.video.clip import planes_of
from unhaze.models.estimator import Estimator
from unhaze.pixels.planes import BT601
from unhaze.video.smoothing import FrameSmoother
from unhaze_edge.live.camera import Camera, Shot
from unhaze_edge.live.latest import Latest
from unhaze_edge.live.recorder import Recorder

PREVIEW_WIDTH = 1280
_PREVIEW_QUALITY = 80
_MODEL_SECONDS = 1.0
_IDLE_SECONDS = 2.0


class Stream:
    """`read` and `dehaze` each need a thread. `estimator` gives the model that is in force.

    `count` is told of each frame: shown, dropped or failed. `show` is given a way to get the newest as JPEG.
    """

    def __init__(
        self,
        camera: Camera,
        estimator: Callable[[], Estimator],
        strength: float,
        recorder: Recorder | None,
        show: Callable[[Callable[[], bytes]], None],
        count: Callable[[str], None],
        stopping: threading.Event,
    ) -> None:
        self._camera, self._estimator, self._recorder = camera, estimator, recorder
        self._show, self._count, self._stopping = show, count, stopping
        self._strength = strength
        self._latest: Latest[Shot] = Latest()
        self._to_planes, self._to_preview = VideoReformatter(), VideoReformatter()
        self._asked_for_model = float("-inf")

    @cached_property
    def _smoother(self) -> FrameSmoother:
        return FrameSmoother(self._estimator(), self._strength)

    def read(self) -> None:
        """Raises CameraError, and can then be called again. A file is played once."""
        drop = partial(self._count, "dropped")
        self._camera.play(lambda shot: self._latest.put(shot) and drop(), drop, self._stopping)
        self._stopping.wait()

    def dehaze(self) -> None:
        """Until the camera falls silent or the agent stops, either of which ends the recording's file."""
        try:
            heard = time.monotonic()
            while not self._stopping.is_set() and time.monotonic() - heard < _IDLE_SECONDS:
                if shot := self._latest.take(0.1):
                    self._dehaze(shot)
                    heard = time.monotonic()
        finally:
            if self._recorder:
                self._recorder.close()

    def _dehaze(self, shot: Shot) -> None:
        smoother = self._smoother
        if shot.time > self._asked_for_model + _MODEL_SECONDS:
            smoother.estimator, self._asked_for_model = self._estimator(), shot.time
        frame = self._as_planes(shot.frame)
        planes = planes_of(frame)
        try:
            field = smoother.field(planes.survey(smoother.estimator.size), shot.time)
        except ModelOutputError:
            self._count("failed")  # a pilot is better served by a hazy frame than by none
        else:
            if field:
                planes.apply(field)
            self._count("shown")
        if self._recorder:
            model = smoother.estimator.model
            self._recorder.note = (
                f"unhaze model={model.name} version={model.version} strength={smoother.strength:g}"
            )
            self._recorder.write(frame, shot.time)
        self._show(partial(self._jpeg, frame))

    def _as_planes(self, frame: VideoFrame) -> VideoFrame:
        """Writable 8-bit 4:2:0, whatever the camera gives."""
        width, height = frame.width & ~1, frame.height & ~1
        if frame.format.name in ("yuv420p", "yuvj420p") and (width, height) == (frame.width, frame.height):
            frame.make_writable()  # the decoder still needs it as it was, to predict others from
            return frame
        is_full = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        levels = ColorRange.JPEG if is_full and not frame.format.is_rgb else ColorRange.MPEG
        planar = self._to_planes.reformat(
            frame,
            width,
            height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709 if frame.format.is_rgb else None,
            src_color_range=ColorRange.JPEG if is_full else ColorRange.MPEG,
            dst_color_range=levels,
        )
        planar.color_range, planar.colorspace = levels, 1 if frame.format.is_rgb else frame.colorspace
        return planar

    def _jpeg(self, frame: VideoFrame) -> bytes:
        width, coding = min(frame.width, PREVIEW_WIDTH), planes_of(frame).coding
        rgb = self._to_preview.reformat(
            frame,
            width,
            max(frame.height * width // frame.width, 1),
            "rgb24",
            src_colorspace=Colorspace.ITU601 if coding.weights == BT601 else Colorspace.ITU709,
            src_color_range=ColorRange.JPEG if coding.full_range else ColorRange.MPEG,
            dst_color_range=ColorRange.JPEG,
        )
        return simplejpeg.encode_jpeg(rgb.to_ndarray(), _PREVIEW_QUALITY, "RGB", "420")
