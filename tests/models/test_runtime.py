import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.models import GAIN, OFFSET, write_model
from tests.support.pictures import hazy_jpeg, hazy_picture
from unhaze.errors import ModelError, ModelOutputError
from unhaze.models.onnx_runtime import check_single_build
from unhaze.models.repository import ModelRepository
from unhaze.models.runtime import predict, trial_thumbnail, verify
from unhaze.pipeline import Dehazer


@pytest.mark.parametrize(
    "field", [{"gain": np.nan}, {"offset": [0] * 7 + [np.inf]}, {"gain": 0, "offset": 0}]
)
def test_an_unusable_field_is_an_error_and_never_a_black_picture(tmp_path, field):
    dehazer = Dehazer(write_model(tmp_path, **field))
    with pytest.raises(ModelOutputError, match="model fast version 1"):
        dehazer.process(hazy_jpeg(), "a.jpg")
    with pytest.raises(ModelOutputError):
        dehazer.warm_up()


def test_a_runtime_that_gives_another_layout_is_refused(fixed_repository):
    outputs = dict.fromkeys(["gain", "offset"], np.ones((1, 8, 8, 3), np.float32))
    dehazer = Dehazer(fixed_repository, open_runtime=lambda model: SimpleNamespace(run=lambda batch: outputs))
    with pytest.raises(ModelOutputError, match="shape"):
        dehazer.process(hazy_jpeg(), "a.jpg")


def test_warming_up_refuses_a_model_that_drifts_from_its_reference(tmp_path):
    def store(*gains):
        gain = np.ones((2, 3, 8, 8), np.float16) * np.float16(gains)[:, None, None, None]
        thumbnail, offset = np.zeros((2, 3, 64, 64), np.uint8), np.full_like(gain, OFFSET)
        np.savez(tmp_path / "fast-field/1/reference.npz", thumbnail=thumbnail, gain=gain, offset=offset)

    dehazer = Dehazer(write_model(tmp_path))
    store(GAIN, GAIN + 0.05)
    with pytest.raises(ModelOutputError, match="from its reference"):
        dehazer.warm_up()
    store(GAIN, GAIN)
    assert dehazer.warm_up().version == 1


def giving(evidence):
    field = {
        "gain": np.full((1, 3, 8, 8), GAIN, np.float32),
        "offset": np.full((1, 3, 8, 8), OFFSET, np.float32),
    }
    outputs = field if evidence is None else field | {"evidence": np.float32([[evidence]])}
    return SimpleNamespace(run=lambda batch: outputs)


def test_evidence_is_passed_on_and_a_model_that_promises_it_must_give_it(tmp_path):
    write_model(write_model(tmp_path), version=2, format=2)
    old, new = (ModelRepository(tmp_path).resolve("fast", version) for version in (1, 2))
    assert predict(giving(None), old, trial_thumbnail(old)).evidence is None
    assert predict(giving(-1.5), new, trial_thumbnail(new)).evidence == -1.5
    for evidence in (None, np.nan, [1, 2]):
        with pytest.raises(ModelOutputError, match="evidence"):
            predict(giving(evidence), new, trial_thumbnail(new))


def test_evidence_that_drifts_from_its_reference_is_refused(tmp_path):
    model = ModelRepository(write_model(tmp_path, format=2)).resolve("fast")
    np.savez(
        model.folder / "reference.npz", thumbnail=np.zeros((1, 3, 64, 64), np.uint8), **giving(4).run(None)
    )
    assert verify(giving(4.2), model) == 0
    with pytest.raises(ModelOutputError, match=r"evidence of 3\.0"):
        verify(giving(3), model)


@pytest.mark.parametrize(("width", "added"), [(64, 10), (65, 0)])
def test_detail_is_added_only_to_a_picture_that_the_network_saw_in_full(tmp_path, width, added):
    picture = hazy_picture(width, 40)
    result = Dehazer(write_model(tmp_path, gain=1, offset=-50 / 255, detail=10 / 255)).process_array(picture)
    assert np.array_equal(result, picture - 50 + added)


def test_a_damaged_network_is_named(tmp_path):
    (write_model(tmp_path) / "fast-field/1/model.onnx").write_bytes(b"half a download")
    with pytest.raises(ModelError, match=r"model\.onnx cannot be loaded"):
        Dehazer(tmp_path).warm_up()


def test_both_builds_of_onnxruntime_is_an_error_that_says_how_to_mend_it(tmp_path):
    (tmp_path / "onnxruntime_gpu-1.20.0.dist-info").mkdir()
    check_single_build(tmp_path)
    (tmp_path / "onnxruntime-1.20.0.dist-info").mkdir()
    with pytest.raises(ModelError, match="pip uninstall -y onnxruntime onnxruntime-gpu"):
        check_single_build(tmp_path)


def test_telemetry_is_off_before_onnxruntime_is_imported(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os; print(os.environ.get('ORT_DISABLE_TELEMETRY'))")
    code = "import unhaze.pipeline, unhaze.models.onnx_runtime as runtime; runtime.import_onnxruntime()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "ORT_DISABLE_TELEMETRY": "0"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "1\n"
