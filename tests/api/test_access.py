import subprocess

import pytest

from tests.support.gateway import UNHAZE, Gateway, answer, environment, problem
from tests.support.pictures import hazy_jpeg

HAZY = hazy_jpeg()
SURVEY, FARM = "survey-0123456789abcdef", "farm-0123456789abcdef"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def keyed():
    with Gateway(api_keys=f"survey:{SURVEY}, farm:{FARM}", log_level="debug", max_jobs=2) as running:
        yield running


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example:8000"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_without_keys_another_sites_page_is_refused(gateway, headers):
    assert problem(gateway.http.post("/v1/dehaze", content=HAZY, headers=headers)) == (403, "foreign_site")
    assert problem(gateway.http.get("/v1/jobs", headers=headers)) == (403, "foreign_site")


@pytest.mark.parametrize("host", ["localhost:9000", "127.0.0.1", "[::1]:8000"])
def test_without_keys_our_own_page_is_served_under_any_loopback_name(gateway, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert gateway.http.post("/v1/dehaze", content=HAZY, headers=headers).is_success


def test_another_site_may_link_to_the_page(gateway):
    assert gateway.http.get("/", headers={"Sec-Fetch-Site": "cross-site"}).is_success


def test_it_will_not_start_beyond_loopback_without_keys(tmp_path):
    # An address reserved for documentation: should the check ever break, no machine can bind it.
    command = [*UNHAZE, "serve", "--host", "192.0.2.1"]
    result = subprocess.run(command, env=environment(), cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "UNHAZE_API_KEYS" in result.stderr
    assert not list(tmp_path.iterdir())


def test_every_route_but_the_probes_needs_the_key(keyed):
    for path, operations in keyed.http.get("/openapi.json").json()["paths"].items():
        for method in operations:
            url = path.format(job_id="0" * 32, name="a.jpg")
            for headers in ({}, bearer("wrong-0123456789abcdef")):
                response = keyed.http.request(method, url, headers=headers)
                if path in ("/healthz", "/readyz"):
                    assert response.is_success
                else:
                    assert problem(response) == (401, "unauthorized"), (method, path)
                    assert response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("path", ["/v1/dehaze", "/v1/jobs"])
def test_the_key_is_checked_before_the_body_is_read(keyed, path):
    assert problem(answer(keyed.begin("POST", path, 1_000_000))) == (401, "unauthorized")


def test_with_a_key_any_host_name_will_do(keyed):
    assert keyed.http.get("/v1/models", headers=bearer(FARM) | {"Host": "unhaze.example"}).is_success


def test_a_key_sees_only_its_own_jobs(keyed):
    def submit(key):
        headers = bearer(key) | {"Idempotency-Key": "the same for both"}
        return keyed.http.post("/v1/jobs", files={"files": ("a.jpg", HAZY)}, headers=headers).json()["id"]

    ours, theirs = submit(SURVEY), submit(FARM)
    keyed.client(FARM).wait(theirs)
    seen = {job.id for job in keyed.client(SURVEY).jobs()}
    assert ours in seen
    assert theirs not in seen
    for path, operations in keyed.http.get("/openapi.json").json()["paths"].items():
        for method in operations if "{job_id}" in path else ():
            needed = {"params": {"name": "mine"}} if method == "patch" else {}
            needed |= {"params": {"level": 0, "x": 0, "y": 0}} if "/tiles/" in path else {}
            response = keyed.http.request(
                method, path.format(job_id=theirs, name="a.jpg"), headers=bearer(SURVEY), **needed
            )
            assert problem(response) == (404, "job_not_found"), (method, path)
    assert keyed.client(FARM).job(theirs).status == "succeeded"


def test_a_download_link_opens_one_archive_and_no_secret_is_logged(keyed):
    files = {"files": ("a.jpg", HAZY)}
    first, second = (
        keyed.http.post("/v1/jobs", files=files, headers=bearer(FARM)).json()["id"] for _ in "12"
    )
    for job_id in (first, second):
        keyed.client(FARM).wait(job_id)
    link = keyed.http.post(f"/v1/jobs/{first}/archive-link", headers=bearer(FARM)).json()
    assert keyed.http.get(link["url"]).content.startswith(b"PK")
    for path in (f"/v1/jobs/{second}/archive", f"/v1/jobs/{first}"):
        assert problem(keyed.http.get(path, params={"token": link["token"]})) == (401, "unauthorized")
    assert {"farm"} <= {line.get("caller") for line in keyed.log()}
    for secret in (FARM, SURVEY, link["token"]):
        assert secret not in keyed.output()


def test_a_key_with_too_many_unfinished_jobs_must_wait_and_others_need_not(keyed):
    def hold(key):
        return keyed.http.post("/v1/jobs", json={"uploads": [{"name": "a", "size": 1}]}, headers=bearer(key))

    for job in keyed.client(SURVEY).jobs():
        keyed.client(SURVEY).wait(job.id)
    held = [hold(SURVEY).json()["id"] for _ in range(2)]
    refused = hold(SURVEY)
    assert problem(refused) == (429, "too_many_jobs")
    assert int(refused.headers["Retry-After"]) > 0
    keyed.client(FARM).delete(hold(FARM).json()["id"])
    for job_id in held:
        keyed.client(SURVEY).delete(job_id)
    keyed.client(SURVEY).delete(hold(SURVEY).json()["id"])


def test_a_key_reaches_no_prefix_unless_granted(keyed):
    request = {"source": "s3://bucket/in", "destination": "s3://bucket/out"}
    assert problem(keyed.http.post("/v1/jobs", json=request, headers=bearer(FARM))) == (
        403,
        "prefix_forbidden",
    )
