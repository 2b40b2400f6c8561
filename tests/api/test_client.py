import _thread
import pickle
import resource
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import unhaze
from tests.support.gateway import Gateway
from tests.support.pictures import hazy_jpeg
from tests.support.runs import read_tree, write_tree
from tests.support.servers import free_port, wait_for
from unhaze.client import RejectedError, UnavailableError
from unhaze.client.connection import Connection
from unhaze.client.transfers import download, upload
from unhaze.core.options import DECLARED
from unhaze.errors import InputError, InvalidOptionError, OutputExistsError
from unhaze.storage import InvalidNameError, LocalStorage

HAZY = hazy_jpeg()


@pytest.fixture
def flight(tmp_path):
    folder = tmp_path / "flight"
    folder.mkdir()
    (folder / "a.jpg").write_bytes(HAZY)
    (folder / "b.jpg").write_bytes(hazy_jpeg(seed=1))
    return folder


def test_one_picture(gateway, dehazer, flight, tmp_path):
    expected = dehazer.process(HAZY, "a.jpg")
    with unhaze.Client(gateway.url) as client:
        result = client.dehaze_file(flight / "a.jpg", tmp_path / "new" / "a.jpg")
        assert (tmp_path / "new" / "a.jpg").read_bytes() == expected.data
        assert (result.outcome, result.haze_level) == ("dehazed", expected.report.haze_level)
        assert client.dehaze(HAZY, name="a_mask.jpg").reason == "mask"
        for target, overwrite in [(flight / "b.jpg", False), (flight / "a.jpg", True)]:
            with pytest.raises(OutputExistsError):
                client.dehaze_file(flight / "a.jpg", target, overwrite=overwrite)


def test_a_refusal_carries_the_servers_code(gateway):
    with pytest.raises(InputError, match=r"^cut\.jpg: ") as raised:
        gateway.client().dehaze(HAZY[:2000], name="cut.jpg")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (type(error), error.code, error.status) == (RejectedError, "truncated_file", 422)


def test_a_wrong_address_fails_at_once():
    with pytest.raises(UnavailableError, match="no answer from 127"):
        unhaze.Client(f"http://127.0.0.1:{free_port()}", patience=1000).models()
    with pytest.raises(InvalidOptionError):
        unhaze.Client("localhost:8000")


def test_downloading_again_is_harmless_and_other_files_are_never_replaced_unasked(gateway, flight, tmp_path):
    client = gateway.client()
    job = client.wait(client.submit(flight).id)
    paths = client.download(job.id, tmp_path / "out")
    assert client.download(job.id, tmp_path / "out") == paths
    with pytest.raises(OutputExistsError):
        client.download(job.id, flight)
    assert (flight / "a.jpg").read_bytes() == HAZY
    result = paths[0].read_bytes()
    paths[0].write_bytes(bytes(len(result)))
    with pytest.raises(OutputExistsError):
        client.download(job.id, tmp_path / "out")
    client.download(job.id, tmp_path / "out", overwrite=True)
    assert paths[0].read_bytes() == result


def test_the_client_waits_out_a_full_queue_and_a_restart(flight):
    with Gateway(queue_pictures=1) as gateway, ThreadPoolExecutor() as pool:
        client = gateway.client()
        with gateway.begin("POST", "/v1/dehaze", 1):
            wait_for(lambda: gateway.metric("unhaze_queue_depth", queue="pictures"))
            waiting = pool.submit(client.dehaze, HAZY)
            wait_for(lambda: gateway.metric("unhaze_failures_total", code="busy"))
        assert waiting.result().outcome == "dehazed"
        gateway.stop()
        submitting = pool.submit(client.submit, flight)
        gateway.start()
        assert client.wait(submitting.result().id).status == "succeeded"
        assert len(list(client.jobs())) == 1


def test_uploads_go_through_the_gateway_when_the_store_is_out_of_reach(gateway, flight):
    files = [{"name": path.name, "size": path.stat().st_size} for path in flight.iterdir()]
    job = gateway.http.post("/v1/jobs", json={"uploads": files}).json()
    for wanted in job["uploads"]:
        wanted |= {"presigned": True, "url": f"http://127.0.0.1:{free_port()}/bucket/key"}
    upload(Connection(gateway.url, None, 0), job, LocalStorage(flight))
    assert gateway.http.post(f"/v1/jobs/{job['id']}/start").status_code == 202


def test_the_key_is_not_sent_to_a_presigned_url(flight):
    seen = []

    class Store(BaseHTTPRequestHandler):
        def do_PUT(self):
            seen.append((self.headers["Authorization"], self.rfile.read(len(HAZY))))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as store:
        threading.Thread(target=store.handle_request).start()
        url = f"http://127.0.0.1:{store.server_port}"
        job = {"id": "x", "uploads": [{"name": "a.jpg", "size": len(HAZY), "presigned": True, "url": url}]}
        upload(Connection(url, "a-secret", 0), job, LocalStorage(flight))
    assert seen == [(None, HAZY)]


def test_a_name_from_the_server_cannot_leave_the_folder(gateway, tmp_path):
    with pytest.raises(InvalidNameError):
        download(
            Connection(gateway.url, None, 0), "x", {"../escaped": False}, LocalStorage(tmp_path / "out"), True
        )


def test_a_flight_of_2000_files_in_one_form_needs_few_open_files(tmp_path):
    names = [f"{number // 500}/DJI_{number:04}.MRK" for number in range(2000)]
    with Gateway() as gateway:
        resource.prlimit(gateway.pid, resource.RLIMIT_NOFILE, (128, 128))
        reply = gateway.http.post("/v1/jobs", files=[("files", (name, name.encode())) for name in names])
        client = gateway.client()
        assert client.wait(reply.json()["id"]).done == 2000
        client.download_archive(reply.json()["id"], tmp_path / "all.zip")
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        assert [archive.read(name).decode() for name in archive.namelist()] == names


def test_every_option_is_taken_and_only_those_chosen_are_sent(gateway, flight, monkeypatch):
    client, sent, call = gateway.client(), [], Connection.call
    monkeypatch.setattr(
        Connection, "call", lambda *at, **request: sent.append(request) or call(*at, **request)
    )
    assert client.dehaze(HAZY, version=2, strength=1, bands=[3, 2, 1]).version == 2
    assert sent[0]["params"] == {"name": "the picture", "version": 2, "bands": "3,2,1"}
    assert client.submit(flight, version=2).version == 2
    assert sent[1]["json"].keys() & DECLARED.keys() == {"version"}
    with pytest.raises(InvalidOptionError, match="strenght"):
        client.dehaze(HAZY, strenght=0.5)


def test_a_download_never_replaces_what_was_uploaded(gateway, flight, tmp_path):
    (tmp_path / "picks").mkdir()
    (tmp_path / "picks/a.jpg").symlink_to(flight / "a.jpg")
    (flight / "a.jpg").chmod(0o600)
    client = gateway.client()
    job = client.wait(client.submit(tmp_path / "picks").id)
    for save, target in [(client.download, flight), (client.download_archive, flight / "a.jpg")]:
        with pytest.raises(OutputExistsError, match="source"):
            save(job.id, target, overwrite=True)
    assert (flight / "a.jpg").read_bytes() == HAZY
    assert client.download(job.id, tmp_path / "out")[0].stat().st_mode & 0o777 == 0o600


def test_a_download_mixes_no_flights_and_leaves_no_stale_sidecar(gateway, flight, tmp_path):
    write_tree(flight, {"0.MRK": b"Tuesday"})
    client, out = gateway.client(), tmp_path / "out"
    job = client.wait(client.submit(flight).id)
    for monday in ({"b.jpg": b"Monday"}, {"a.jgw": b"far away"}):
        write_tree(out, monday)
        with pytest.raises(OutputExistsError, match="another folder"):
            client.download(job.id, out)
        assert read_tree(out) == monday
        (out / "b.jpg").unlink(missing_ok=True)
    client.download(job.id, out, overwrite=True)
    assert read_tree(out).keys() == {"0.MRK", "a.jpg", "b.jpg", "a.jgw.stale"}


def test_ctrl_c_ends_a_download_that_would_go_on_for_ever(tmp_path):
    class Endless(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            _thread.interrupt_main()  # as on Windows, it does not wake a thread that waits
            with suppress(OSError):
                for _ in range(3000):
                    self.wfile.write(b"more")
                    time.sleep(0.01)

    with ThreadingHTTPServer(("127.0.0.1", 0), Endless) as server:
        threading.Thread(target=server.handle_request).start()
        connection = Connection(f"http://127.0.0.1:{server.server_port}", None, 0)
        with pytest.raises(KeyboardInterrupt):
            download(connection, "x", {"film.mp4": False}, LocalStorage(tmp_path), False)
    assert read_tree(tmp_path) == {}
