import json

import numpy as np
import onnx
import pytest
import torch

import unhaze
from tests.support.spectra import FIVE, SENTINEL_2, counts, ground, veiled, write_bands
from unhaze.core.spectrum import Kind, Spectrum
from unhaze.models import bands
from unhaze.models.repository import ModelRepository
from unhaze_training.data.folders import find_clear
from unhaze_training.export import checks
from unhaze_training.export.graph import field_graph
from unhaze_training.export.weights import load_exported
from unhaze_training.networks.spectral import Spectral
from unhaze_training.spectral import ground as grounds
from unhaze_training.spectral.cubes import read_cube
from unhaze_training.spectral.scores import measure, without_dark_object
from unhaze_training.spectral.synthesis import SLOT, synthesise
from unhaze_training.spectral.trainer import Objective
from unhaze_training.spectral.trial_haze import AIRS, under_haze


def write_site(folder, files, wavelengths=FIVE, convention="surface reflectance"):
    for name, pixels in files.items():
        write_bands(folder / name, pixels)
    scale = 1e-4 if "reflectance" in convention else ""
    rows = "".join(f"{each},{scale},{convention}\n" for each in wavelengths)
    (folder / "BANDS.csv").write_text("wavelength_nm,scale,convention\n" + rows)
    return folder


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    root, six = tmp_path_factory.mktemp("sites"), list(SENTINEL_2.values())
    write_site(root / "drone", {"a.tif": counts(ground())})
    write_site(root / "orbit", {"a.tif": counts(ground(six) + 0.05)}, six, "top-of-atmosphere reflectance")
    write_site(root / "raw", {"a.tif": counts(ground(), 50_000, 4800)}, convention="raw counts")
    write_site(root / "shown", {"a.tif": (255 * ground(FIVE[:4]) ** 0.45).astype(np.uint8)}, FIVE[:4], "")
    return root


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    files = {"clear/a.tif": counts(ground()), "hazy/a.tif": counts(veiled(ground()))}
    return write_site(tmp_path_factory.mktemp("pairs"), files)


def test_synthesis_covers_sensors_units_and_airs(sites):
    torch.manual_seed(0)
    hazy, clear, microns, kind, depth = synthesise(grounds.Ground(find_clear(sites), 32, 8), 256)
    is_clear = depth.amax((1, 2, 3)) == 0
    assert 0.15 < is_clear.float().mean() < 0.35
    assert torch.equal(hazy[is_clear], clear[is_clear])
    assert 0 <= hazy.min() < hazy.max() <= 1
    assert not hazy[microns == 0].any()
    assert kind.sum(0).min() > 40
    assert len((microns > 0).unique(dim=0)) > 10
    # Over reflectance, some haze is grey and some is blue.
    chosen = ~is_clear & (kind[:, 0] == 1) & (microns[:, [SLOT["blue"], SLOT["red"]]] > 0).all(1)
    added = (hazy - clear)[chosen, :, 0].mean((2, 3))
    blueness = added[:, SLOT["blue"]] / added[:, SLOT["red"]]
    assert blueness.min() < 1.1
    assert blueness.max() > 1.7


def test_every_parameter_gets_a_gradient(sites):
    torch.manual_seed(0)
    objective = Objective(Spectral())
    objective(synthesise(grounds.Ground(find_clear(sites), 32, 4), 16), torch.zeros(())).backward()
    assert [name for name, p in objective.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_fine_tune_export_and_use(unhaze_command, sites, pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(grounds.Ground.__init__, "__defaults__", (8,))
    monkeypatch.setattr("unhaze_training.spectral.trainer._HELD_OUT_PAIRS", 32)
    run, models = tmp_path / "run", tmp_path / "models"
    trained = unhaze_command(
        "train", "--model", "spectral", "--fine-tune", "--clear", sites, "--out", run, "--steps", 2
    )
    assert "NDVI error" in trained.output
    unhaze_command("export", run, models, "--name", "farm", "--pairs", pairs)
    assert [path.name for path in models.iterdir()] == ["farm-field"]
    assert "NDVI error" in (models / "farm-field/1/CARD.md").read_text()
    assert "ok" in unhaze_command("models", "verify", "--model-repository", models).output.split()
    options = {"bands": "all", "wavelengths": FIVE, "haze": "always", "model_repository": models}
    assert np.abs(unhaze.dehaze(veiled(ground()), "farm", **options) - ground()).mean() < 0.04
    refused = unhaze_command("train", "--model", "spectral", "--pairs", pairs, "--out", run, status=2)
    assert "takes no --pairs" in refused.output


def test_the_shipped_graph_is_the_torch_code_whatever_bands_are_asked_about():
    model = ModelRepository().resolve("spectral")
    assert list(checks.tensorrt_objections(onnx.load(model.network))) == []
    wavelengths = tuple(np.linspace(420, 1300, 40).tolist())
    thumbnail = veiled(ground(wavelengths, 128, 128), wavelengths)
    planes = np.stack(list(bands.questions(thumbnail, Spectrum(wavelengths, Kind.REFLECTANCE))))
    planes = np.ascontiguousarray(planes.transpose(0, 3, 1, 2))
    outputs = unhaze.Dehazer().loaded.runtime(model).run(planes)
    assert checks.check_against_torch(field_graph(load_exported(model.folder)[0]), planes, outputs) < 0.25
    assert np.ptp(outputs["evidence"]) < 1e-3


def test_evaluate_sets_the_model_beside_dark_object_subtraction(unhaze_command, sites, pairs):
    scores = json.loads(unhaze_command("evaluate", pairs, "--bands", "all", "--json").stdout)
    # An even veil over black shadows is the very case that dark-object subtraction is made for.
    assert max(scores[kind]["ndvi"] for kind in ("dehazed", "dark_object")) < scores["hazy"]["ndvi"] / 3
    only = ("--only-band", 3, "--only-band", 4)
    table = unhaze_command("evaluate", sites / "drone", "--bands", "all", "--synthetic", *only).stdout
    assert all(
        word in table for word in ("on 9 pairs", "psnr", "angle", "dark_object", "clear picture's NDVI")
    )


def test_the_measures(pairs):
    clear = read_cube(pairs / "clear/a.tif")
    brighter = measure(1.5 * clear.values, clear)
    assert (brighter["angle"], brighter["ndvi"]) == pytest.approx((0, 0), abs=1e-4)
    assert measure(clear.values + 0.1 * clear.values.max(), clear)["psnr"] == pytest.approx(20, abs=1e-3)
    assert measure(-clear.values, clear)["negative"] == 1
    smoke, cirrus = (under_haze(clear, AIRS[kind], "seed") for kind in ("smoke", "cirrus"))
    assert np.percentile(without_dark_object(cirrus), 0.1, axis=(0, 1)) == pytest.approx([0.01] * 5, abs=1e-4)
    blue, infrared = ([each.values[..., band].min() for each in (smoke, cirrus)] for band in (0, 3))
    assert blue[0] / infrared[0] > 2 > 1.3 > blue[1] / infrared[1]


def test_a_site_must_give_its_wavelengths(unhaze_command, tmp_path):
    write_bands(tmp_path / "a.tif", counts(ground()))
    command = ("evaluate", tmp_path, "--bands", "all", "--synthetic")
    assert "no BANDS.csv" in unhaze_command(*command, status=1).output
    write_site(tmp_path, {}, FIVE[:4])
    assert "lists 4 bands" in unhaze_command(*command, status=1).output
