import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from onnx import parser

import unhaze
from tests.support.pictures import clear_picture, difference, hazy_picture
from unhaze.models import runtime
from unhaze.models.onnx_runtime import OnnxRuntime, import_onnxruntime
from unhaze.models.repository import ModelRepository
from unhaze.models.runtime import verify
from unhaze_training import runs
from unhaze_training.errors import ExportError
from unhaze_training.evaluation.scores import to_tensor
from unhaze_training.export import checks, precision, triton
from unhaze_training.export.graph import field_graph
from unhaze_training.export.weights import load_exported

SHIPPED = ModelRepository()
MODELS = ("fast", "dunet", "uavd-net")


@pytest.fixture(scope="module")
def tuned(unhaze_command, pairs_folder, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    unhaze_command("train", "--fine-tune", "--pairs", pairs_folder, "--out", run, "--steps", 2)
    return run


def test_fine_tune_export_and_use(unhaze_command, tuned, pairs_folder, tmp_path):
    unhaze_command("export", tuned, tmp_path, "--name", "ours", "--pairs", pairs_folder)
    (listed,) = json.loads(unhaze_command("models", "list", "--json", "--model-repository", tmp_path).stdout)
    assert (listed["name"], listed["version"]) == ("ours", 1)
    scores = listed["scores"][pairs_folder.name]
    assert scores["psnr"] > 15 and scores["ssim"] > 0.85  # these dark pictures come out at mid-grey
    picture = hazy_picture()
    assert difference(unhaze.dehaze(picture, "ours", model_repository=tmp_path), picture) > 10
    network, record = load_exported(tmp_path / "ours-field/1")
    assert record.started_from["recipe"]["model"] == "fast"
    for stored, trained in zip(network.parameters(), runs.load_weights(tuned)[0].parameters(), strict=True):
        assert torch.equal(stored, trained)


def test_a_version_is_never_replaced(unhaze_command, tuned, tmp_path):
    for _ in range(2):
        unhaze_command("export", tuned, tmp_path)
    assert "must be higher" in unhaze_command("export", tuned, tmp_path, "--version", 2, status=1).output
    assert "cannot name" in unhaze_command("export", tuned, tmp_path, "--name", "../up", status=1).output
    assert ModelRepository(tmp_path).versions("fast") == [1, 2]
    assert {path.name for path in tmp_path.iterdir()} == {"fast", "fast-resize", "fast-field", "fast-apply"}


@pytest.mark.parametrize("name", MODELS)
def test_shipped_weights_are_half_precision_and_still_match_the_torch_code(name):
    model = SHIPPED.resolve(name)
    assert model.network.stat().st_size < 2.25 * model.card["parameters"]
    assert list(checks.tensorrt_objections(onnx.load(model.network))) == []
    thumbnails = checks.reference_thumbnails(model.size)[:1].astype(np.float32) / 255
    outputs = OnnxRuntime(model).run(thumbnails)
    graph = field_graph(load_exported(model.folder)[0])
    assert outputs["gain"].mean() > 1.2
    assert checks.check_against_torch(graph, thumbnails, outputs) < 0.25
    for spoilt in outputs.keys() - {"detail"}:
        with pytest.raises(ExportError, match="differs"):
            checks.check_against_torch(graph, thumbnails, outputs | {spoilt: outputs[spoilt] * np.nan})


def test_the_mixed_graph_passes_the_reference_check_with_its_roundings(tmp_path):
    model = SHIPPED.resolve("fast")
    graph = onnx.shape_inference.infer_shapes(onnx.load(model.mixed_network), strict_mode=True)
    assert list(checks.tensorrt_objections(graph)) == []
    halves = {
        t.name for t in graph.graph.value_info if t.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    }
    in_half = [node for node in graph.graph.node if node.output[0] in halves and node.op_type != "Cast"]
    assert {node.op_type for node in in_half} == {"Conv", "Gemm"}
    assert {node.input[1].split(".")[1] for node in in_half} == {"encoder", "decoder", "verdict"}
    onnx.save(precision.simulated(graph), tmp_path / "rounded.onnx")
    rounded, exact = OnnxRuntime(model, network=tmp_path / "rounded.onnx"), OnnxRuntime(model)
    assert verify(rounded, model) < 1.5
    thumbnail = to_tensor(hazy_picture(256, 256)).numpy()
    assert 0 < np.abs(rounded.run(thumbnail)["gain"] - exact.run(thumbnail)["gain"]).max() < 1 / 255


def test_a_mixed_graph_that_would_drift_is_left_out(unhaze_command, tuned, tmp_path, monkeypatch):
    unhaze_command("export", tuned, tmp_path)
    monkeypatch.setattr(runtime, "MAX_EVIDENCE_DRIFT", 0)
    unhaze_command("export", tuned, tmp_path)
    assert [ModelRepository(tmp_path).resolve("fast", v).mixed_network.exists() for v in (1, 2)] == [
        True,
        False,
    ]


def test_a_version_with_evidence_joins_older_ones_without(unhaze_command, tuned, tmp_path):
    shutil.copytree(SHIPPED.resolve("fast", 2).folder, tmp_path / "fast-field/2")
    config = tmp_path / "fast-field/config.pbtxt"
    config.write_text(triton.field_config("fast-field", onnx.load(tmp_path / "fast-field/2/model.onnx")))
    assert "output " in config.read_text()
    unhaze_command("export", tuned, tmp_path)
    assert "output " not in config.read_text()
    assert [ModelRepository(tmp_path).resolve("fast", v).gives_evidence for v in (2, 3)] == [False, True]
    config.write_text(config.read_text().replace("256", "128"))
    assert "other tensor shapes" in unhaze_command("export", tuned, tmp_path, status=1).output


def test_training_can_start_from_a_version_without_a_screen(unhaze_command, pairs_folder, tmp_path):
    old = SHIPPED.resolve("fast", 2)
    options = ("--pairs", pairs_folder, "--out", tmp_path, "--steps", 1, "--batch", 4)
    unhaze_command("train", "--fine-tune", "--start-from", old.folder, *options)
    picture = hazy_picture(256, 256)
    with torch.no_grad():
        ours = runs.load_weights(tmp_path)[0](to_tensor(picture)).clamp(0, 1)
    assert (to_tensor(unhaze.dehaze(picture, version=2)) - ours).abs().mean() < 10 / 255


@pytest.mark.parametrize("name", MODELS[1:])
def test_a_small_picture_gets_the_networks_own_output(name):
    size = SHIPPED.resolve(name).size
    picture = hazy_picture(size, size)
    with torch.no_grad():
        own = load_exported(SHIPPED.resolve(name).folder)[0](to_tensor(picture)).clamp(0, 1)
    assert (to_tensor(unhaze.dehaze(picture, name)) - own).abs().max() < 1 / 255


def run(path, **inputs):
    return import_onnxruntime().InferenceSession(path).run(None, inputs)


@pytest.mark.parametrize("size", [(700, 412), (200, 90), (17, 1001)])
@pytest.mark.parametrize("name", MODELS[:2])
@pytest.mark.parametrize("make", [hazy_picture, clear_picture])
def test_the_ensembles_graphs_agree_with_the_library(make, name, size):
    model, picture = SHIPPED.resolve(name), make(*size)
    resize, apply = (
        SHIPPED.root / f"{name}-{step}/{model.version}/model.onnx" for step in ("resize", "apply")
    )
    (thumbnail,) = run(resize, image=picture[None])
    (dehazed,) = run(apply, image=picture[None], **OnnxRuntime(model).run(thumbnail))
    assert np.abs(dehazed[0].astype(int) - unhaze.dehaze(picture, name)).max() <= 2


def test_the_ensemble_applies_a_field_only_where_the_evidence_is_for_haze():
    pictures, gain = np.stack([hazy_picture(40, 30)] * 3), np.ones((3, 3, 64, 64), np.float32)
    field = {"gain": gain, "offset": gain * -10 / 255, "evidence": np.float32([[-0.1], [0], [0.1]])}
    (dehazed,) = run(
        SHIPPED.root / f"fast-apply/{SHIPPED.resolve('fast').version}/model.onnx", image=pictures, **field
    )
    assert [difference(result, pictures[0]) for result in dehazed] == [0, 0, 10]


def test_what_tensorrt_lacks_is_named():
    model = parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
        g (float[1, 3, 8, 8] x, float[3] s, float[4] k) => (uint8[1, 3, 8, 8] y) {
            a = LayerNormalization(x, s)
            b = InstanceNormalization(a, s, s)
            c = Resize<mode = "cubic">(b, , k)
            y = Cast<to = 2>(c)
        }""")
    firsts = [objection.split()[0] for objection in checks.tensorrt_objections(model)]
    assert firsts == ["opset", "LayerNormalization", "InstanceNormalization", "Resize", "uint8"]
