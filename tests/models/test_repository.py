import json

import pytest
from click.testing import CliRunner

from tests.support.models import write_model
from unhaze.errors import ModelError, UnknownModelError
from unhaze.models.repository import ModelRepository
from unhaze_cli.main import main


def test_the_highest_whole_version_is_the_default_and_others_can_be_pinned(tmp_path):
    for version in (9, 10):
        write_model(tmp_path, version=version, gain=version)
    (tmp_path / "fast-field/11").mkdir()
    (tmp_path / "fast-resize/1").mkdir(parents=True)
    repository = ModelRepository(tmp_path)
    assert [(model.name, model.version) for model in repository.models()] == [("fast", 10)]
    assert repository.resolve("fast", 9).digest != repository.resolve("fast").digest
    with pytest.raises(UnknownModelError, match="no version 11"):
        repository.resolve("fast", 11)


@pytest.mark.parametrize("name", ["slow", "", "*", "../outside/fast", "fast-field", "fast\0"])
def test_an_unknown_name_lists_the_choices(tmp_path, name):
    write_model(tmp_path / "outside")
    with pytest.raises(UnknownModelError, match="choose from fast"):
        ModelRepository(write_model(tmp_path / "models")).resolve(name)


def test_an_empty_repository_or_a_newer_card_is_not_the_callers_fault(tmp_path):
    with pytest.raises(ModelError, match="holds no models"):
        ModelRepository(tmp_path).resolve("fast")
    with pytest.raises(ModelError, match="newer unhaze"):
        ModelRepository(write_model(tmp_path, format=4)).resolve("fast")


def test_the_command_lists_models(tmp_path):
    scores = {"rice1": {"psnr": 22.5, "ssim": 0.9}}
    write_model(write_model(tmp_path, "dunet", 3, parameters=4_190_000), scores=scores)
    command = ["models", "list", "--model-repository", str(tmp_path)]
    listed = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    facts = [(model["name"], model["version"], model["parameters"], model["scores"]) for model in listed]
    assert facts == [("dunet", 3, 4_190_000, {}), ("fast", 1, 384, scores)]
    table = CliRunner().invoke(main, command).stdout
    assert "4,190,000" in table
    assert "22.50 dB / 0.900" in table
