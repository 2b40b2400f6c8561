import re
import subprocess

import pytest

from tests.support.gateway import problem
from tests.support.pictures import clear_jpeg, encode, hazy_jpeg, hazy_picture
from tests.support.programs import require_program
from unhaze.pipeline import Options

HAZY = hazy_jpeg()


@pytest.mark.parametrize(
    "request_",
    [
        {"content": HAZY},
        {"content": HAZY, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": [HAZY[:100], HAZY[100:]]},
        {"files": {"file": ("vol été.JPG", HAZY)}},
    ],
    ids=["raw", "as curl sends it", "chunked", "multipart"],
)
def test_the_answer_is_what_the_library_gives(gateway, dehazer, request_):
    expected = dehazer.process(HAZY, "a.jpg")
    response = gateway.http.post("/v1/dehaze", **request_)
    assert response.content == expected.data != HAZY
    assert response.headers["Content-Type"] == "image/jpeg"
    assert response.headers["Unhaze-Model"] == "fast"
    assert response.headers["Unhaze-Model-Version"] == str(expected.report.version)
    assert float(response.headers["Unhaze-Haze-Level"]) == pytest.approx(expected.report.haze_level, abs=1e-4)


@pytest.mark.parametrize("where", ["params", "data"])
def test_strength_comes_from_the_query_or_the_form(gateway, dehazer, where):
    response = gateway.http.post("/v1/dehaze", files={"file": HAZY}, **{where: {"strength": "0.5"}})
    assert response.content == dehazer.process(HAZY, "a.jpg", Options(strength=0.5)).data


def test_a_png_stays_a_png_whatever_it_is_called(gateway):
    response = gateway.http.post("/v1/dehaze", files={"file": ("a.jpg", encode(hazy_picture(), "PNG"))})
    assert response.headers["Content-Type"] == "image/png"
    assert response.content.startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("picture", "query", "reason"),
    [(clear_jpeg(), "", "little_haze"), (HAZY, "?strength=0", "zero_strength")],
    ids=["clear", "strength 0"],
)
def test_an_unchanged_picture_comes_back_byte_for_byte_with_the_reason(gateway, picture, query, reason):
    response = gateway.http.post(f"/v1/dehaze{query}", content=picture)
    assert response.content == picture
    assert (response.headers["Unhaze-Outcome"], response.headers["Unhaze-Reason"]) == ("copied", reason)


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"content": b""}, (422, "empty_file")),
        ({"content": b"samples/aero1.jpg"}, (415, "unknown_format")),
        ({"content": HAZY[:2000]}, (422, "truncated_file")),
        ({"content": HAZY, "params": {"strength": "1.5"}}, (422, "invalid_request")),
        ({"content": HAZY, "params": {"strength": "nan"}}, (422, "invalid_request")),
        ({"content": HAZY, "params": {"strenght": "0.5"}}, (422, "invalid_request")),
        ({"content": HAZY, "params": {"model": "../fast"}}, (422, "unknown_model")),
        ({"content": HAZY, "params": {"version": "999"}}, (422, "unknown_model")),
        ({"files": {"image": HAZY}}, (422, "invalid_request")),
        ({"files": [("file", HAZY), ("file", HAZY)]}, (422, "invalid_request")),
        (
            {"content": HAZY, "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
            (400, "bad_request"),
        ),
    ],
)
def test_bad_input_gets_a_problem_document(gateway, request_, expected):
    assert problem(gateway.http.post("/v1/dehaze", **request_)) == expected


def test_an_error_names_the_file(gateway):
    response = gateway.http.post("/v1/dehaze", files={"file": ("DJI_0007.JPG", HAZY[:2000])})
    assert response.json()["detail"].startswith("DJI_0007.JPG: ")


def test_wrong_routes_get_problem_documents_too(gateway):
    assert problem(gateway.http.get("/v2/dehaze")) == (404, "not_found")
    response = gateway.http.get("/v1/dehaze")
    assert problem(response) == (405, "method_not_allowed")
    assert response.headers["Allow"] == "POST"


def test_models_are_listed(gateway, dehazer):
    listed = gateway.client().models()
    assert {model["name"]: model.pop("provider") for model in listed}["fast"] == "cpu"
    assert listed == [model.summary() for model in dehazer.repository.models()]
    assert gateway.metric("unhaze_model_provider", model="fast", version="3", provider="cpu") == 1


def test_the_curl_line_printed_at_the_start_works(gateway, dehazer, tmp_path):
    require_program("curl")
    line = re.search(r"^ *(curl .*)$", gateway.output(), re.MULTILINE)[1]
    source = tmp_path / re.search(r"@(\S+)", line)[1]
    source.parent.mkdir(exist_ok=True)
    source.write_bytes(HAZY)
    subprocess.run(f"no_proxy='*' {line}", shell=True, cwd=tmp_path, check=True)
    assert (tmp_path / line.split()[-1]).read_bytes() == dehazer.process(HAZY, "a.jpg").data
