"""Against a real Triton server."""

import shutil
import signal
from contextlib import closing, suppress

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from tritonclient.grpc import InferInput

from tests.support.pictures import clear_picture, difference, hazy_picture
from tests.support.publishing import Published, serving, version_seen, write_version
from tests.support.servers import wait_for
from tests.support.spectra import FIVE, ground, veiled
from tests.support.triton import Triton
from unhaze.core.options import Options
from unhaze.deployment import ModelSettings, ServiceDehazer
from unhaze.errors import InvalidOptionError, ModelOutputError
from unhaze.models import triton
from unhaze.models.repository import ModelRepository
from unhaze.models.runtime import predict, trial_thumbnail, verify
from unhaze.models.triton import TritonUnavailableError
from unhaze.pipeline import Dehazer
from unhaze_cli.main import main
from unhaze_training.export import triton as configs

SHIPPED = ModelRepository()
WITH_ENSEMBLES = [model.name for model in SHIPPED.models() if not model.is_spectral]


@pytest.fixture(scope="module")
def stock():
    """Pointed at the shipped repository, with no other option."""
    with Triton(SHIPPED.root) as server:
        yield server


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(triton, "RETRY_PAUSES", (0.01,))


def through_ensemble(server, name, pictures):
    tensor = InferInput("image", list(pictures.shape), "UINT8")
    tensor.set_data_from_numpy(pictures)
    with server.client() as client:
        return client.infer(name, [tensor]).as_numpy("dehazed")


@pytest.mark.parametrize("name", WITH_ENSEMBLES)
@pytest.mark.parametrize("size", [(1203, 900), (200, 120)])
def test_a_stock_triton_agrees_with_the_library(stock, dehazer, name, size):
    picture = hazy_picture(*size)
    expected = dehazer.process_array(picture, Options(name)).astype(int)
    assert np.abs(expected - picture).max() > 10
    assert np.abs(through_ensemble(stock, name, picture[None])[0] - expected).max() <= 2
    server = triton.Triton(stock.url)
    remote = Dehazer(SHIPPED, open_runtime=server.open)
    assert np.abs(remote.process_array(picture, Options(name)) - expected).max() <= 1


def test_the_spectral_model_is_served_beside_the_others(stock, dehazer):
    hazy, options = veiled(ground()), Options(bands="all", wavelengths=FIVE)
    expected = dehazer.process_array(hazy, options)
    assert np.abs(expected - hazy).max() > 0.05
    remote = Dehazer(SHIPPED, open_runtime=triton.Triton(stock.url).open)
    remote.warm_up(options)
    assert np.abs(remote.process_array(hazy, options) - expected).max() < 1e-4


def test_a_model_without_an_ensemble_is_reloaded():
    with Triton(SHIPPED.root, load=[]) as server:
        client = triton.Triton(server.url)
        assert client.reload("spectral") is None
        assert client.is_ready("spectral-field", SHIPPED.resolve("spectral").version)


def test_versions_with_and_without_evidence_are_served_side_by_side(stock):
    server = triton.Triton(stock.url)
    for version, has_evidence in ((2, False), (3, True)):
        model = SHIPPED.resolve("fast", version)
        runtime = server.open(model)
        assert verify(runtime, model) < 1.5
        assert (predict(runtime, model, trial_thumbnail(model)).evidence is not None) is has_evidence


def test_the_ensemble_judges_each_picture_of_a_batch(stock):
    pictures = np.stack([clear_picture(), hazy_picture()])
    clear, hazy = through_ensemble(stock, "fast", pictures)
    assert np.array_equal(clear, pictures[0])
    assert difference(hazy, pictures[1]) > 10


def test_every_network_is_batched_dynamically(stock):
    for name in SHIPPED.names():
        assert stock.client().get_model_config(f"{name}-field").config.HasField("dynamic_batching")


def test_a_hung_server_costs_a_deadline(stock):
    dehazer = Dehazer(SHIPPED, open_runtime=(server := triton.Triton(stock.url)).open)
    dehazer.warm_up()
    server.deadline = 0.2
    stock.signal(signal.SIGSTOP)
    try:
        with pytest.raises(TritonUnavailableError, match="Deadline"):
            serving(dehazer)
    finally:
        stock.signal(signal.SIGCONT)
    server.deadline = 30
    dehazer.warm_up()


def test_a_version_that_triton_lacks_is_waited_for_and_never_replaced(stock, tmp_path, impatient):
    settings = ModelSettings(write_version(tmp_path, 999), triton=stock.url)
    with closing(ServiceDehazer(settings)) as dehazer, pytest.raises(TritonUnavailableError, match="999"):
        serving(dehazer)


def test_a_restarted_server_is_loaded_and_checked_again(tmp_path, monkeypatch):
    ours, theirs = write_version(tmp_path / "ours", 1), write_version(tmp_path / "theirs", 1)
    with (
        Triton(theirs, load=[]) as server,
        closing(ServiceDehazer(ModelSettings(ours, triton=server.url))) as dehazer,
    ):
        assert serving(dehazer) == 1
        assert [*dehazer.loaded.providers().values()] == ["triton"]
        server.stop()
        with monkeypatch.context() as patch, pytest.raises(TritonUnavailableError):
            patch.setattr(triton, "RETRY_PAUSES", ())
            serving(dehazer)
        shutil.rmtree(theirs)
        write_version(theirs, 1, levels=30)
        server.start()
        with pytest.raises(ModelOutputError, match="from its reference"):
            serving(dehazer)


def test_a_first_start_does_not_need_triton_to_be_up(tmp_path, impatient):
    base = Published(tmp_path)
    base.publish(1)
    (copy := tmp_path / "copy/repository").mkdir(parents=True)
    with Triton(copy, load=[]) as server:
        server.stop()
        with closing(ServiceDehazer(base.settings(copy.parent, triton=server.url))) as dehazer:
            assert (dehazer.sequence, dehazer.loaded.models()) == (1, [])
            server.start()
            wait_for(lambda: with_patience(dehazer) == 1)


def with_patience(dehazer):
    with suppress(TritonUnavailableError):
        return serving(dehazer)
    return None


def test_gpu_nodes_get_the_tensorrt_accelerator_by_name(tmp_path):
    home = write_version(tmp_path, 1) / "fast-field"
    (home / "configs").mkdir()
    config = configs.tensorrt_config("fast-field", onnx.load(home / "1/model.onnx"))
    (home / "configs/tensorrt.pbtxt").write_text(config)
    with Triton(tmp_path, arguments=["--model-config-name=tensorrt"]) as server:
        optimization = server.client().get_model_config("fast-field").config.optimization
        result = CliRunner().invoke(
            main, ["models", "verify", "--triton", server.url, "--model-repository", str(tmp_path)]
        )
    [accelerator] = optimization.execution_accelerators.gpu_execution_accelerator
    assert (accelerator.name, accelerator.parameters["precision_mode"]) == ("tensorrt", "FP32")
    assert accelerator.parameters["trt_profile_max_shapes"] == "thumbnail:8x3x64x64"
    assert (result.exit_code, result.output.splitlines()[1].split()[2]) == (0, "triton")


def test_shipped_models_are_ready_for_gpu_nodes_and_for_rollbacks():
    for model in SHIPPED.models():
        network, name = onnx.load(model.network), f"{model.name}-field"
        assert network.graph.name.startswith("field_")
        assert (SHIPPED.root / name / "configs/tensorrt.pbtxt").read_text() == configs.tensorrt_config(
            name, network
        )
    for name in WITH_ENSEMBLES:
        assert "model_version: -1" not in (SHIPPED.root / name / "config.pbtxt").read_text()


def with_ensemble(root, version):
    ensemble = pytest.importorskip("unhaze_training.export.ensemble", reason="it needs the train extra")
    field = onnx.load(write_version(root, version) / f"fast-field/{version}/model.onnx")
    apply = ensemble.apply_graph(64, configs.shapes(field.graph.output))
    steps = {"fast-resize": ensemble.resize_graph(64), "fast-field": field, "fast-apply": apply}
    for name in ("fast-resize", "fast-apply", "fast"):
        (root / name / str(version)).mkdir(parents=True)
        if name in steps:
            onnx.save(steps[name], root / name / str(version) / "model.onnx")
            (root / name / "config.pbtxt").write_text(configs.step_config(name, steps[name]))
    (root / f"fast/{version}/README").write_text("An ensemble has no weights.")
    (root / "fast/config.pbtxt").write_text(configs.ensemble_config("fast", steps, version))
    return ModelRepository(root)


def test_triton_follows_a_release_and_its_rollback_from_the_verified_copy(tmp_path, impatient):
    base, copy, picture = Published(tmp_path), tmp_path / "triton", hazy_picture(80, 60)
    sync = ["models", "sync", "--from", base.location, "--trust", str(base.trust), "--to", str(copy)]

    def synced():
        result = CliRunner().invoke(main, [*sync, "--triton", server.url])
        assert result.exit_code == 0, result.output
        dehazer.updater.poll()
        return version_seen(picture, through_ensemble(server, "fast", picture[None])[0]), serving(dehazer)

    base.publisher.publish(with_ensemble(tmp_path / "one", 1))
    assert CliRunner().invoke(main, sync).exit_code == 0
    with (
        Triton(copy / "repository", load=["*"]) as server,
        closing(ServiceDehazer(base.settings(tmp_path / "gateway", triton=server.url))) as dehazer,
    ):
        base.publisher.publish(with_ensemble(tmp_path / "two", 2))
        dehazer.updater.poll()
        assert (serving(dehazer), dehazer.updater.error.code) == (1, "triton_unavailable")
        assert synced() == (2, 2)
        base.publisher.rollback()
        assert synced() == (1, 1)
        assert serving(dehazer, version=2) == 2


@pytest.mark.parametrize("url", ["localhost", "http://localhost:8000", "localhost:8001/v2"])
def test_an_address_that_is_not_grpc_is_named(url):
    with pytest.raises(InvalidOptionError, match="HOST:PORT"):
        triton.Triton(url)
