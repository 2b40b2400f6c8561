"""An option that is only added to `Options` reaches HTTP, OpenAPI, jobs and gRPC."""

import sys

import pytest
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tests.support.gateway import Gateway, problem, with_option
from tests.support.pictures import hazy_jpeg
from tests.support.tensors import files

HAZY = hazy_jpeg()
TOY = 'toy: int = _option(1, "A toy.", int, "a whole number", {"type": "integer"})'


def test_a_new_option_needs_no_change_to_the_gateway():
    with Gateway([sys.executable, "-c", with_option(TOY)]) as server:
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
