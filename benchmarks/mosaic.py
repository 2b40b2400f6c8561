"""A generated mosaic, as one file or as tiles, against GDAL's copy of it on the same cores.

python -m benchmarks.mosaic [--side 32768 | --tiles 1000] [--compress deflate lzw jpeg] [--cog] [--folder DIR]

With --five-bands the one file has five bands of 16 bits, and all are dehazed.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.windows import Window

from benchmarks.frames import hazy_picture

# Each runs in a process of its own, which is timed with its imports. Both flush their output.
MEASURED = """
import json, os, sys, time
source, target, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
start = time.perf_counter()
{}
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - start, time.process_time(), int(peak.split()[1]) * 1024 / 1e6)
"""
COMMANDS = {
    "gdal": """
import rasterio.shutil
with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"):
    rasterio.shutil.copy(source, target, **options)
os.fsync(os.open(target, os.O_RDONLY))""",
    "unhaze": """
import unhaze
spectral = {"bands": "all", "wavelengths": "668,560,475,842,717", "haze": "always"}
assert unhaze.dehaze_file(source, target, **spectral if "5-bands" in source else {}).outcome == 'dehazed'""",
}
# Small files use the cores best side by side, for GDAL as for unhaze.
TILE_COMMANDS = {
    "gdal": """
import rasterio.shutil
from concurrent.futures import ThreadPoolExecutor
def copy(name):
    rasterio.shutil.copy(f"{source}/{name}", f"{target}/{name}", **options | {"num_threads": "1"})
    with open(f"{target}/{name}", "rb") as file:
        os.fsync(file.fileno())
os.mkdir(target)
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    list(pool.map(copy, os.listdir(source)))""",
    "unhaze": """
import unhaze
assert all(each.status == "dehazed" and each.steadied for each in unhaze.dehaze_folder(source, target))""",
}
TILE_SIDE = 2048


def creation_options(compress: str, cog: bool = False) -> dict[str, str]:
    options = {"compress": compress, "bigtiff": "IF_SAFER", "num_threads": "ALL_CPUS"}
    if compress in ("deflate", "lzw", "zstd"):
        options["predictor"] = "2"
    if cog:
        return options | {"driver": "COG"} | ({"quality": "90"} if compress == "jpeg" else {})
    if compress == "jpeg":
        options |= {"jpeg_quality": "90", "photometric": "YCBCR"}
    return options | {"driver": "GTiff", "tiled": "YES", "blockxsize": "512", "blockysize": "512"}


def generate(path: Path, side: int, options: dict[str, str], five_bands: bool) -> None:
    """Hazy frames side by side, less a triangle of nodata at one corner."""
    frame = hazy_picture(20)[:2048, :4096]
    if five_bands:
        noise = np.random.default_rng(0).integers(20, size=(*frame.shape[:2], 5), dtype=np.uint16)
        frame = frame[..., [0, 1, 2, 1, 1]] * np.array([10, 10, 10, 20, 15], np.uint16) + noise
    frames = np.vstack([frame, frame[::-1]])
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.03, 0, 500_000, 0, -0.03, 5_000_000)}
    shape = {"width": side, "height": side, "count": frame.shape[2], "dtype": frame.dtype, "nodata": 0}
    with rasterio.open(path, "w", **shape, **place, **options) as dataset:
        for top in range(0, side, len(frames)):
            for left in range(0, side, len(frames)):
                part = frames[: side - top, : side - left].transpose(2, 0, 1)
                rows, columns = np.ogrid[top : top + part.shape[1], left : left + part.shape[2]]
                window = Window(left, top, part.shape[2], part.shape[1])
                dataset.write(part * (columns >= side // 3 - rows), window=window)


def generate_tiles(folder: Path, count: int, options: dict[str, str]) -> None:
    """Abutting tiles, row by row, that fill most of a square."""
    frame, across = hazy_picture(20)[:TILE_SIDE, : 2 * TILE_SIDE], math.ceil(count**0.5)
    shape = {"width": TILE_SIDE, "height": TILE_SIDE, "count": 3, "dtype": "uint8", "nodata": 0}
    folder.mkdir(parents=True)
    for number in range(count):
        row, column = divmod(number, across)
        x, y = 500_000 + 0.03 * TILE_SIDE * column, 5_000_000 - 0.03 * TILE_SIDE * row
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.03, 0, x, 0, -0.03, y)}
        part = np.split(frame, 2, axis=1)[column % 2][:: (-1) ** row]
        with rasterio.open(folder / f"tile_{row}_{column}.tif", "w", **shape, **place, **options) as dataset:
            dataset.write(part.transpose(2, 0, 1))


def measure(name: str, source: Path, options: dict[str, str]) -> list[float]:
    """Seconds by the clock and of the processor, and peak memory in MB."""
    program = MEASURED.format((TILE_COMMANDS if source.is_dir() else COMMANDS)[name])
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        arguments = [program, str(source), str(Path(folder, source.name)), json.dumps(options)]
        return list(map(float, subprocess.check_output([sys.executable, "-c", *arguments]).split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32768)
    parser.add_argument("--tiles", type=int, help=f"this many files of {TILE_SIDE} pixels a side")
    parser.add_argument("--compress", nargs="+", default=["deflate"])
    parser.add_argument("--cog", action="store_true")
    parser.add_argument("--five-bands", action="store_true")
    parser.add_argument("--folder", type=Path, help="keeps the generated mosaics for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for compress in arguments.compress:
            kind = compress + "-cog" * arguments.cog + "-5-bands" * arguments.five_bands
            name = f"{arguments.tiles}-tiles-{kind}" if arguments.tiles else f"{arguments.side}-{kind}.tif"
            source, options = (
                (arguments.folder or Path(scratch)) / name,
                creation_options(compress, arguments.cog),
            )
            if not source.exists() and arguments.tiles:
                generate_tiles(source, arguments.tiles, options)
            elif not source.exists() and arguments.cog:
                generate(
                    Path(scratch) / "plain.tif",
                    arguments.side,
                    creation_options("none"),
                    arguments.five_bands,
                )
                rasterio.shutil.copy(Path(scratch) / "plain.tif", source, **options)
            elif not source.exists():
                generate(source, arguments.side, options, arguments.five_bands)
            (floor, floor_work, floor_memory), (ours, work, memory) = (
                measure(key, source, options) for key in COMMANDS
            )
            print(
                f"{name}: GDAL {floor:.1f} s in {floor_memory:.0f} MB, "
                f"unhaze {ours:.1f} s in {memory:.0f} MB, ratio {ours / floor:.2f}, "
                f"or {work / floor_work:.2f} in processor time",
                flush=True,
            )


if __name__ == "__main__":
    main()
