"""What COLMAP reconstructs from a flight under haze, after each way of treating its frames."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import dark_channel
from benchmarks.quality.camera import save_like, through_haze
from benchmarks.quality.subject import Subject, psnr
from unhaze_training.data.folders import pictures, read_rgb

FLIGHT = "flights/clear_brighton"
TRANSMISSIONS = (0.6, 0.3)


def stretch(picture: np.ndarray) -> np.ndarray:
    """Takes each channel's 0.5th and 99.5th percentile to black and white."""
    low, high = np.percentile(picture, (0.5, 99.5), axis=(0, 1))
    return np.rint(np.clip((picture - low) / np.maximum(high - low, 1), 0, 1) * 255).astype(np.uint8)


def colmap(subject: Subject, data: Path, half: str) -> Iterator[str]:
    """The largest reconstruction, and PSNR against the clear frames. Half a flight would not connect."""
    frames, rng = pictures(data / FLIGHT), np.random.default_rng(0)
    yield f"clear: {_reconstruct(data / FLIGHT)}"
    for transmission in TRANSMISSIONS:
        with TemporaryDirectory() as scratch:
            hazy = Path(scratch, "hazy")
            for frame in frames:
                save_like(frame, through_haze(read_rgb(frame), transmission, rng), hazy)
                for name, method in (("stretch", stretch), ("dark channel", dark_channel.dehaze)):
                    save_like(frame, method(read_rgb(hazy / frame.name)), Path(scratch, name))
            subject.run(hazy, Path(scratch, "ours"))
            for name in ("hazy", "stretch", "dark channel", "ours"):
                folder = Path(scratch, name)
                quality = fmean(psnr(read_rgb(folder / frame.name), read_rgb(frame)) for frame in frames)
                yield f"transmission {transmission}, {name}: {quality:.2f} dB, {_reconstruct(folder)}"


def _reconstruct(folder: Path) -> str:
    import pycolmap  # only here, so that the other scores do without it

    pycolmap.logging.minloglevel = pycolmap.logging.FATAL
    pycolmap.set_random_seed(0)
    with TemporaryDirectory() as scratch:
        database, names = Path(scratch, "database.db"), [path.name for path in pictures(folder)]
        pycolmap.extract_features(database, folder, names, camera_mode=pycolmap.CameraMode.SINGLE)
        pycolmap.match_exhaustive(database)
        options = pycolmap.IncrementalPipelineOptions(random_seed=0, min_model_size=3)
        models = pycolmap.incremental_mapping(database, folder, scratch, options).values()
    if not models:
        return "no reconstruction"
    best = max(models, key=lambda model: model.num_points3D())
    error = best.compute_mean_reprojection_error()
    return f"{best.num_reg_images()} frames, {best.num_points3D()} points, reprojection error {error:.3f} px"
