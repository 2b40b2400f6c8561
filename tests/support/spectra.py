"""Pictures of many bands, the files that cameras make of them, and a spectral model with a known field."""

import json
import struct

import numpy as np
import onnx.parser

from tests.support.mosaics import write_tiff
from tests.support.pictures import clear_picture
from unhaze.core.spectrum import LONGEST
from unhaze.formats.tags import ASCII, SHORT, Directory, Tag, TagCode
from unhaze.formats.tiff.writer import TiffWriter
from unhaze.models import bands

REDEDGE = {"Blue": 475, "Green": 560, "Red": 668, "NIR": 842, "Red edge": 717}
FIVE = tuple(REDEDGE.values())
SENTINEL_2 = {"B02": 492, "B03": 560, "B04": 665, "B08": 833, "B10": 1374, "B11": 1614}


def ground(wavelengths=FIVE, width=200, height=160, seed=0):
    """H × W × bands of reflectance: soil and leaves in any mixture, with shadows."""
    picture = clear_picture(width, height, seed) / np.float32(255)
    light, leaves = (
        picture.max(axis=2),
        (2.5 * picture[..., 1] / (picture.sum(axis=2) + 1e-3) - 0.5).clip(0, 1),
    )
    knots = (450, 560, 665, 760, 900, 1650, 2200)
    soil, leaf = (
        np.interp(wavelengths, knots, each)
        for each in ((0.1, 0.17, 0.24, 0.29, 0.32, 0.4, 0.33), (0.04, 0.1, 0.04, 0.55, 0.6, 0.28, 0.12))
    )
    return (0.004 + light[..., None] * (soil + leaves[..., None] * (leaf - soil))).astype(np.float32)


def veiled(reflectance, wavelengths=FIVE):
    """Under the haze that `write_spectral_model` removes exactly."""
    depth = 200 / np.maximum(wavelengths, 1)
    return ((reflectance + 0.4 * depth) / (1 + depth)).astype(np.float32)


def counts(reflectance, white=10_000, black=0):
    return np.rint(reflectance * white + black).astype(np.uint16)


def write_bands(path, pixels, names=(), **options):
    def describe(dataset):
        for number, name in enumerate(names, 1):
            dataset.set_band_description(number, name)

    return write_tiff(path, pixels, **{"finish": describe, "photometric": "MINISBLACK"} | options)


def write_spectral_model(root, version=1, evidence=5):
    planes = [4 * (len(bands.ANCHORS) + n) + 3 for n in range(bands.ASKED)]
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 16]>
        field (float[N, {bands.PLANES}, 32, 32] thumbnail)
            => (float[N, 16, 32, 32] gain, float[N, 16, 32, 32] offset, float[N, 1] evidence)
        <int64[16] planes = {{{", ".join(map(str, planes))}}}, float least = {{0.01}}, float one = {{1}},
         float amount = {{{200 / LONGEST}}}, float light = {{-0.4}}, float[1, 1] odds = {{{evidence}}}>
        {{
            asked = Gather<axis = 1>(thumbnail, planes)
            wavelength = Max(asked, least)
            depth = Div(amount, wavelength)
            gain = Add(one, depth)
            offset = Mul(light, depth)
            evidence = Identity(odds)
        }}""")
    folder = root / "spectral-field" / str(version)
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "card.json").write_text(json.dumps({"format": 3, "size": 128}))
    return root


def write_camera_band(path, pixels, properties, black=0, shutter=0.001, time="2024:06:01 12:00:00"):
    """H × W uint16 with EXIF and XMP, as a multispectral camera writes it."""

    def element(name, value):
        items = "".join(f"<rdf:li>{each}</rdf:li>" for each in value) if isinstance(value, list) else None
        return f"<Camera:{name}>{f'<rdf:Seq>{items}</rdf:Seq>' if items else value}</Camera:{name}>"

    packet = f"<rdf:RDF>{''.join(element(*each) for each in properties.items())}</rdf:RDF>"
    exif = {
        0x829A: Tag(5, struct.pack("<2I", round(shutter * 1e7), 10**7)),
        0x9003: Tag(ASCII, time.encode() + b"\0"),
    }
    tags = {0x0110: Tag(ASCII, b"Camera\0"), TagCode.XMP: Tag(1, packet.encode())}
    directory = Directory("<", tags, {TagCode.EXIF: Directory("<", exif)})
    height, width = pixels.shape
    for code, value in {
        256: width,
        257: height,
        258: 16,
        259: 1,
        262: 1,
        277: 1,
        278: height,
        50714: black,
    }.items():
        directory.set(code, value, SHORT)
    directory.set(TagCode.STRIP_OFFSETS, 0)
    directory.set(TagCode.STRIP_SIZES, pixels.nbytes)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = TiffWriter(file, [directory], big=False)
        writer.add(directory, 0, pixels.tobytes())
        writer.finish()
    return path
