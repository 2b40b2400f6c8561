"""Flights, multispectral TIFFs and the public S3 endpoint, through a gateway."""

import io

import httpx
import numpy as np
import pytest
import tifffile
from tritonclient.grpc import InferenceServerClient

from tests.support import flights
from tests.support.gateway import Gateway, problem
from tests.support.pictures import hazy_picture
from tests.support.runs import write_tree
from tests.support.spectra import FIVE, counts, ground, veiled, write_bands
from tests.support.tensors import files
from unhaze.core.options import Options


def test_all_bands_in_every_interface(gateway, dehazer, tmp_path):
    data = write_bands(tmp_path / "a.tif", counts(veiled(ground()))).read_bytes()
    options = {"bands": "all", "wavelengths": ",".join(map(str, FIVE))}
    wanted = dehazer.process(data, "a.tif", Options(**options))
    assert (wanted.report.outcome, wanted.report.model) == ("dehazed", "spectral")
    assert problem(gateway.http.post("/v1/dehaze?bands=all", content=data))[1] == "unknown_wavelengths"
    assert problem(gateway.http.post("/v1/dehaze?wavelengths=500", content=data))[0] == 422
    with gateway.client() as client, InferenceServerClient(gateway.grpc_address) as grpc:
        assert client.dehaze(data, bands="all", wavelengths=FIVE).data == wanted.data
        batch = grpc.infer("fast", files(data, data), parameters=options).as_numpy("dehazed")
        assert batch[:, 0].tolist() == [wanted.data] * 2
        job = client.wait(client.submit(tmp_path, **options).id)
        assert (job.bands, job.spectral_version) == ("all", wanted.report.version)
        assert gateway.http.get(f"/v1/jobs/{job.id}/files/a.tif").content == wanted.data
        assert [tuple(item.ndvi) for item in client.items(job.id)] == [wanted.report.ndvi]
        assert gateway.http.get(f"/v1/jobs/{job.id}/previews/a.tif?side=after").is_success
        assert 'id="ndvi"' in gateway.http.get(f"/v1/jobs/{job.id}/report").text


def test_a_multispectral_tiff_is_dehazed_only_in_the_bands_named(gateway, dehazer, tmp_path):
    picture = hazy_picture()
    bands = np.dstack([picture[..., ::-1], picture[..., :2]])
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="minisblack", planarconfig="contig")
    data = (tmp_path / "a.tif").read_bytes()
    wanted = dehazer.process(data, "a.tif", Options(bands=(3, 2, 1))).data
    assert (tifffile.imread(io.BytesIO(wanted)) != bands).any(axis=(0, 1)).tolist() == [True] * 3 + [
        False
    ] * 2
    with gateway.client() as client, InferenceServerClient(gateway.grpc_address) as grpc:
        assert client.dehaze(data).reason == "multispectral"
        assert client.dehaze(data, bands=(3, 2, 1)).data == wanted
        assert (
            grpc.infer("fast", files(data), parameters={"bands": "3,2,1"}).as_numpy("dehazed")[0, 0] == wanted
        )
        job = client.wait(client.submit(tmp_path, bands=(3, 2, 1)).id)
        assert gateway.http.get(f"/v1/jobs/{job.id}/files/a.tif").content == wanted
    for wrong, code in [
        ("3,2", "invalid_request"),
        ("1,1,2", "invalid_request"),
        ("1,2,9", "invalid_option"),
    ]:
        assert problem(gateway.http.post("/v1/dehaze", params={"bands": wrong}, content=data)) == (422, code)


@pytest.mark.parametrize("independent", [False, True])
def test_a_flight_is_steadied_unless_independent_and_has_a_report(gateway, tmp_path, independent):
    write_tree(tmp_path, flights.as_files(flights.fly(flights.terrain(1000, 360), (480, 360))))
    with gateway.client() as client:
        job = client.wait(client.submit(tmp_path, independent=independent, name="<b>North").id)
        assert (job.status, job.to_survey) == ("succeeded", 0)
        assert {item.steadied for item in client.items(job.id)} == {not independent}
    report = gateway.http.get(f"/v1/jobs/{job.id}/report")
    assert report.headers["Content-Type"] == "text/html; charset=utf-8"
    assert report.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "&lt;b&gt;North" in report.text
    assert problem(gateway.http.get("/v1/jobs/none/report")) == (404, "job_not_found")


def test_uploads_are_signed_for_the_public_endpoint(minio):
    public = f"http://localhost:{minio.port}"
    with Gateway(storage=minio.new_bucket(), s3_public_endpoint=public, **minio.environment) as gateway:
        job = gateway.http.post("/v1/jobs", json={"uploads": [{"name": "a.txt", "size": 1}]}).json()
        assert job["uploads"][0]["url"].startswith(f"{public}/")
        httpx.put(job["uploads"][0]["url"], content=b"x", trust_env=False).raise_for_status()
        assert gateway.http.post(f"/v1/jobs/{job['id']}/start").status_code == 202
