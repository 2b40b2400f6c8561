"""An option that is only added to `Options` reaches HTTP, OpenAPI, jobs and gRPC."""

import sys

import pytest
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tests.support.gateway import Gateway, problem
from tests.support.pictures import hazy_jpeg
from tests.support.tensors import files

HAZY = hazy_jpeg()
# Runs the rest of its command line with one more field in the source of `Options`.
WITH_TOY_OPTION = """
import sys
from importlib.machinery import SourceFileLoader

def get_code(loader, name, original=SourceFileLoader.get_code):
    if name != "unhaze.core.options":
        return original(loader, name)
    toy = '    toy: int = _option(1, "A toy.", int, "a whole number", {"type": "integer"})\\n'
    hook = "    def __post_init__"
    return compile(loader.get_source(name).replace(hook, toy + hook), loader.path, "exec")

SourceFileLoader.get_code = get_code
code, sys.argv = sys.argv[3], sys.argv[3:]
exec(code)
"""


def test_a_new_option_needs_no_change_to_the_gateway():
    with Gateway([sys.executable, "-c", WITH_TOY_OPTION]) as server:
        http, document = server.http, server.http.get("/openapi.json").json()
        for path in "/v1/dehaze", "/v1/jobs":
            (toy,) = (each for each in document["paths"][path]["post"]["parameters"] if each["name"] == "toy")
            assert (toy["description"], toy["schema"]["type"], toy["schema"]["default"]) == (
                "A toy.",
                "integer",
                1,
            )
        assert all(
            "toy" in document["components"]["schemas"][name]["properties"] for name in ("JobPlan", "Job")
        )

        assert http.post("/v1/dehaze?toy=2", content=HAZY).is_success
        wrong = http.post("/v1/dehaze", data={"toy": "many"}, files={"file": HAZY})
        assert problem(wrong) == (422, "invalid_request")
        assert "a whole number" in wrong.json()["detail"]

        job = http.post("/v1/jobs", json={"toy": 3, "uploads": [{"name": "a", "size": 1}]}).json()
        assert http.get(f"/v1/jobs/{job['id']}").json()["toy"] == 3

        with InferenceServerClient(server.grpc_address) as grpc:
            assert grpc.infer("fast", files(HAZY), parameters={"toy": 2})
            with pytest.raises(InferenceServerException, match="toy must be a whole number"):
                grpc.infer("fast", files(HAZY), parameters={"toy": "many"})


def test_an_option_of_batches_is_refused_for_one_picture(gateway):
    assert problem(gateway.http.post("/v1/dehaze?video=true", content=HAZY)) == (422, "invalid_request")
    with InferenceServerClient(gateway.grpc_address) as grpc, pytest.raises(InferenceServerException):
        grpc.infer("fast", files(HAZY), parameters={"video": True})
