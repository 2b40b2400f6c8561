"""Every Python name, command and flag that the manual of 0.1.0 shows still exists."""

import inspect
import json
import pkgutil
from pathlib import Path

import pytest

import unhaze
from tests.release.examples import find_command
from tests.support.pictures import hazy_jpeg

COMMANDS = json.loads((Path(__file__).with_name("stored") / "commands.json").read_text())

# Each name, with the keywords that the manual gives it.
NAMES = {
    "unhaze:dehaze": "model strength version model_repository",
    "unhaze:dehaze_file": "strength overwrite bands version model_repository",
    "unhaze:dehaze_folder": "model strength report independent overwrite bands video model_repository",
    "unhaze:Options": "strength",
    "unhaze:Limits": "max_pixels max_mosaic_pixels",
    "unhaze:Dehazer": "limits",
    "unhaze:Dehazer.process": "field",
    "unhaze:Dehazer.probe": "data name",
    "unhaze:Dehazer.estimate": "data name options",
    "unhaze:Dehazer.process_file": "src dst options",
    "unhaze:Dehazer.probe_path": "",
    "unhaze:Dehazer.process_path": "",
    "unhaze:Dehazer.resolve": "options",
    "unhaze:Dehazer.warm_up": "options",
    "unhaze:Dehazer.estimator": "",
    "unhaze:Client": "api_key patience",
    "unhaze:Client.submit": "strength",
    "unhaze:Client.download": "overwrite",
    "unhaze.deployment:ModelSettings": "models trust copy_dir",
    "unhaze.deployment:ServiceDehazer.close": "",
    "unhaze.deployment:ServiceDehazer.process_file": "",
    "unhaze.video.smoothing:FrameSmoother": "strength",
    "unhaze.video.smoothing:FrameSmoother.process": "",
}
CLIENT = "dehaze dehaze_file models job jobs items wait cancel retry delete download_archive download_report"
NAMES |= {f"unhaze:Client.{method}": "" for method in CLIENT.split()}
ERRORS = {
    "unhaze.errors": "UnhazeError InputError PictureError TemporaryError ModelError",
    "unhaze.client": "ServerError RejectedError UnavailableError",
}


@pytest.mark.parametrize("name", NAMES)
def test_a_python_name_takes_its_keywords(name):
    inspect.signature(pkgutil.resolve_name(name)).bind_partial(**dict.fromkeys(NAMES[name].split()))


def test_the_errors_are_one_family():
    for module, names in ERRORS.items():
        for name in names.split():
            assert issubclass(pkgutil.resolve_name(f"{module}:{name}"), unhaze.UnhazeError)


def test_results_have_their_attributes(dehazer):
    picture, options = hazy_jpeg(), unhaze.Options(version=2)
    estimate = dehazer.estimate(picture, "a.jpg", options)
    result = dehazer.process(picture, "a.jpg", options, field=estimate.field)
    header, model, report = dehazer.probe(picture, "a.jpg"), dehazer.resolve(options), result.report
    assert estimate.thumbnail.size and result.data != picture
    assert (header.width, header.height, model.name, model.version) == (320, 240, "fast", 2)
    assert (report.outcome, report.reason) == ("dehazed", None)
    assert model.digest and report.haze_level > 0 and report.seconds


@pytest.mark.parametrize("words", COMMANDS)
def test_a_command_takes_its_flags(words):
    command, _ = find_command(words.split())
    flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    assert flags >= set(COMMANDS[words].split())
