"""What a surveyor meets on Windows, as far as Wine behaves as Windows does."""

import signal
import socket
import time
from contextlib import closing, suppress

import pytest

from tests.platforms.emulators import PATIENCE_SECONDS, Served, Windows
from tests.platforms.flight import OPTIONS, Flight
from tests.support.pictures import decode, difference, hazy_jpeg
from tests.support.runs import frames, read_tree, write_tree
from unhaze.batch.budget import WAKE_SECONDS
from unhaze.core.options import Options
from unhaze.storage.labels import labels_by_hash

pytestmark = pytest.mark.timeout(PATIENCE_SECONDS)

LABEL_IN_THREADS = """
import sys, pathlib, concurrent.futures as futures
from unhaze.storage.labels import record_label
with futures.ThreadPoolExecutor(8) as pool:
    list(pool.map(lambda number: record_label(pathlib.Path(sys.argv[1]), str(number), {}), range(800)))
"""
DOWNLOAD = """
import sys
from unhaze.client.connection import Connection
from unhaze.client.transfers import download
from unhaze.storage import LocalStorage
try:
    download(Connection(sys.argv[1], None, 0), "job", {"film.mp4": False}, LocalStorage(sys.argv[2]), False)
except KeyboardInterrupt:
    sys.exit(130)
"""
# Some installers leave this in the registry, where Python looks for media types.
CALL_SCRIPTS_TEXT = """
import mimetypes, winreg
winreg.SetValueEx(winreg.CreateKey(winreg.HKEY_CLASSES_ROOT, ".js"), "Content Type", 0, 1, "text/plain")
mimetypes.knownfiles.clear()  # Wine would find Linux's /etc/mime.types
print(mimetypes.guess_type("main.js")[0])
import unhaze_api.http.app
print(mimetypes.guess_type("main.js")[0])
"""
HOLD_OPEN = "import sys; file = open(sys.argv[1]); print(flush=True); sys.stdin.read()"


@pytest.fixture(scope="module")
def windows():
    with closing(Windows()) as machine:
        yield machine


def test_it_is_windows_with_a_code_page(windows):
    facts = "sys.platform, sys.getwindowsversion().major, sys.stdout.encoding"
    assert windows.python("-c", f"import sys; print({facts})")[0] == "win32 10 cp1252\r\n"


def test_a_flight_stops_at_ctrl_c_and_resumes(windows, tmp_path):
    flight = Flight(windows, tmp_path)
    with flight.held_up() as (process, pipe):
        process.send_signal(signal.SIGINT)  # Wine makes a console's Ctrl-C of it
        time.sleep(2 + 2 * WAKE_SECONDS)  # nothing shows that it was heard until the run is let go
        pipe.read()
        assert (process.wait(), b"Stopped: interrupted" in process.stderr.read()) == (130, True)
    flight.finish()


def test_a_killed_flight_resumes(windows, tmp_path):
    flight = Flight(windows, tmp_path)
    with flight.held_up() as (process, _):
        process.kill()
    flight.finish()


def test_ctrl_c_ends_a_download_that_would_go_on_for_ever(windows, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with windows.start("-c", DOWNLOAD, url, tmp_path) as client, server.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            client.send_signal(signal.SIGINT)
            with suppress(ConnectionError):
                while client.poll() is None:
                    connection.sendall(b"more")
                    time.sleep(0.01)
    assert (client.returncode, read_tree(tmp_path)) == (130, {})


def test_no_label_is_lost_among_threads(windows, tmp_path):
    windows.python("-c", LABEL_IN_THREADS, tmp_path / "a.jpg")
    assert len(labels_by_hash(tmp_path / "a.jpg")) == 800


def test_a_missing_drive_is_named(windows, tmp_path):
    write_tree(tmp_path, frames(1))
    assert "there is no drive Q:" in windows.unhaze("run", tmp_path, r"Q:\out", status=2)[1]


def test_foreign_and_long_names_are_kept_and_reserved_ones_fail_alone(windows, tmp_path):
    # Long enough to be given Windows's long form. Wine itself cannot resolve a path of 260 characters.
    deep = "d" * (220 - len(windows.path(tmp_path)))
    kept = {"Łódź.MRK": b"1", "Łódź/東京.jpg": hazy_jpeg(), f"{deep}/far.jpg": hazy_jpeg()}
    write_tree(tmp_path / "card", kept | {"NUL.jpg": hazy_jpeg(), "aux/a.txt": b"2"})
    command = "run", tmp_path / "card", tmp_path / "out", *OPTIONS
    output, errors = windows.unhaze(*command, status=1)
    assert r"\u0141ód\u017a.MRK" in output
    assert "2 dehazed, 1 copied, 2 failed" in output
    assert errors.count("cannot be a file's name on Windows") == 2
    assert set(read_tree(tmp_path / "out")) == set(kept)
    assert "3 already done, 2 failed" in windows.unhaze(*command, status=1)[0]


def test_a_path_that_cannot_be_resolved_is_named(windows, tmp_path):
    write_tree(tmp_path / "card", {f"{'d' * 200}/{'e' * 100}.txt": b"1"})  # too long for Wine alone
    assert "cannot be reached" in windows.unhaze("run", tmp_path / "card", tmp_path / "out", status=2)[1]


def test_an_output_that_another_program_holds_is_named_and_kept(windows, tmp_path):
    write_tree(tmp_path / "card", {"a.jpg": hazy_jpeg()})
    old = write_tree(tmp_path / "out", {"a.jpg": b"old"})
    command = tmp_path / "card", tmp_path / "out", *OPTIONS, "--overwrite"
    with windows.start("-c", HOLD_OPEN, tmp_path / "out/a.jpg") as viewer:
        viewer.stdout.readline()
        assert "open in another program" in windows.records(*command, status=1)["a.jpg"]["message"]
        assert read_tree(tmp_path / "out") == old
    assert windows.records(*command)["a.jpg"]["status"] == "dehazed"


def test_the_registry_does_not_make_plain_text_of_the_pages_scripts(windows):
    assert windows.python("-c", CALL_SCRIPTS_TEXT)[0].split() == ["text/plain", "text/javascript"]


def test_the_gateway_serves_a_picture_and_a_job_and_stops_at_ctrl_c(windows, tmp_path, dehazer):
    picture, files = hazy_jpeg(), write_tree(tmp_path / "card", frames(2))
    with Served(windows, "serve") as gateway:
        gateway.start()
        assert "<html" in gateway.http.get("/").text
        assert "javascript" in gateway.http.get("/web/main.js").headers["Content-Type"]
        answer = gateway.http.post("/v1/dehaze?haze=always", content=picture).raise_for_status()
        native = dehazer.process_array(decode(picture), Options(haze="always"))
        assert difference(decode(answer.content), native) < difference(decode(picture), native) / 2
        with gateway.client() as client:
            job = client.wait(client.submit(tmp_path / "card", haze="always").id)
            client.download(job.id, tmp_path / "out")
            client.delete(job.id)
        outputs = read_tree(tmp_path / "out")
        assert all(difference(decode(outputs[name]), decode(files[name])) > 1 for name in files)
        status = gateway.stop_with(signal.SIGINT)
        assert (status, "Traceback" in gateway.output()) == (0, False), gateway.output()
