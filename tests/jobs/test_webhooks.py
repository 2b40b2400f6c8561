"""Webhooks, sent to a receiver of the test's own on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook

from tests.support.jobs import complete, submit
from unhaze.errors import InvalidOptionError
from unhaze_workers.jobs import WebhookNotAllowedError, Webhooks, webhooks

SECRET = "whsec_" + "c2VjcmV0" * 4


@pytest.fixture
def receiver(store, monkeypatch):
    """Answers with each of its `statuses` in turn, and keeps the `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.requests.append((self.path, dict(self.headers), body))
            self.send_response(server.statuses.pop(0))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook?x=1"
        store.webhooks = Webhooks([f"127.0.0.1:{server.server_port}"], SECRET)
        monkeypatch.setattr(webhooks, "RETRY_DELAYS", (0, 0, 0))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def deliver_all(store):
    while store.webhooks.deliver_next(store.database):
        pass


def test_the_end_of_a_job_is_retried_until_taken_and_the_reference_verifier_accepts_it(
    store, queue, receiver
):
    receiver.statuses += [500, 307, 204]
    job = submit(store, 1, webhook=receiver.url, name="été")
    deliver_all(store)
    assert receiver.requests == []
    complete(queue, queue.claim())
    deliver_all(store)

    assert [path for path, _, _ in receiver.requests] == ["/hook?x=1"] * 3, (
        "and the redirect was not followed"
    )
    assert len({headers["Webhook-Id"] for _, headers, _ in receiver.requests}) == 1
    _, headers, body = receiver.requests[-1]
    event = Webhook(SECRET).verify(body, headers)
    assert (event["type"], event["data"]["id"], event["data"]["status"]) == (
        "job.finished",
        job.id,
        "succeeded",
    )


def test_a_receiver_that_never_takes_it_is_given_up_on(store, receiver):
    receiver.statuses += [500] * 9
    store.cancel("ann", submit(store, 1, webhook=receiver.url).id)
    deliver_all(store)
    assert [json.loads(body)["data"]["status"] for _, _, body in receiver.requests] == ["cancelled"] * 4


def test_a_host_that_is_no_longer_allowed_gets_nothing(store, receiver):
    store.cancel("ann", submit(store, 1, webhook=receiver.url).id)
    store.webhooks = Webhooks([], SECRET)
    deliver_all(store)
    assert receiver.requests == []


@pytest.mark.parametrize(
    "url",
    [
        "https://other.example/",
        "https://hooks.example.other.example/",
        "https://hooks.example@other.example/",
        "https://other.example#@hooks.example/",
        "https://hooks.example\\@other.example/",
        "https://hooks.example:22/",
        "https://hooks.example/a\r\nHeader: 1",
        "https://hooks.example/\n",
        "ftp://hooks.example/",
    ],
)
def test_only_the_allowed_host_and_port_pass_the_check(url):
    allowed = Webhooks(["Hooks.example"], SECRET)
    assert allowed.check("HTTPS://hooks.EXAMPLE/A") == ("https", "hooks.example", 443, "/A")
    with pytest.raises(WebhookNotAllowedError):
        allowed.check(url)


@pytest.mark.parametrize(
    ("host", "secret"), [("https://a.example", SECRET), ("a.example", "short"), ("a", "whsec_!")]
)
def test_wrong_settings_are_refused(host, secret):
    with pytest.raises(InvalidOptionError):
        Webhooks([host], secret)
