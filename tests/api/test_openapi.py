import subprocess
import sys

import pytest

from tests.support.gateway import Gateway, environment
from tests.support.pictures import hazy_jpeg

KEY = "fuzz-0123456789abcdef"


def test_every_operation_is_described_and_every_error_is_a_problem(gateway):
    document = gateway.http.get("/openapi.json").json()
    taken = document["paths"]["/v1/dehaze"]["post"]["requestBody"]["content"]
    assert {"image/jpeg", "image/jp2", "image/bmp", "application/octet-stream"} <= set(taken)
    for path, operations in document["paths"].items():
        for operation in operations.values():
            assert operation["summary"], path
            for status, response in operation["responses"].items():
                assert int(status) < 400 or list(response["content"]) == ["application/problem+json"], path


@pytest.mark.parametrize("ids", ["made up", "real"])
def test_schemathesis_finds_no_5xx_and_nothing_undocumented(ids, tmp_path):
    # The key is granted no prefix and no webhook host, so whatever is made up, the gateway calls nobody.
    with Gateway(api_keys=KEY, max_jobs=10_000) as gateway:
        gateway.http.headers["Authorization"] = f"Bearer {KEY}"
        scope = []
        if ids == "real":
            job_id = gateway.http.post("/v1/jobs", files={"files": ("a.jpg", hazy_jpeg())}).json()["id"]
            gateway.client(KEY).wait(job_id)
            (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.job_id" = "{job_id}"\n')
            scope = ["--include-path-regex", "job_id", "--exclude-method", "DELETE", "--phases", "fuzzing"]
        checks = (
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.url}/openapi.json", *scope]
        command += [
            "--checks",
            checks,
            "--max-examples",
            "25",
            "--seed",
            "1",
            "-H",
            f"Authorization: Bearer {KEY}",
        ]
        result = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        statuses = [line["status"] for line in gateway.log() if "status" in line]
        assert len(statuses) > 100
        assert max(statuses) < 500
