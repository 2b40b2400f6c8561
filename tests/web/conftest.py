"""Set UNHAZE_SCREENSHOTS to a folder to keep a picture of how each test left the page."""

import os
import re
from pathlib import Path

import pytest

from tests.support.browser import chromium
from tests.support.gateway import Gateway


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, request):
    """A page that fails its test if a script throws, an alert opens, or anything is loaded from outside."""
    page = browser.new_page(viewport={"width": 1280, "height": 900}, locale="en-GB", has_touch=True)
    faults, urls = [], []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
    page.on("dialog", lambda dialog: (dialog.type == "alert" and faults.append(dialog), dialog.accept()))
    yield page
    if folder := os.environ.get("UNHAZE_SCREENSHOTS"):
        page.screenshot(path=Path(folder, re.sub(r"\W", "_", request.node.name) + ".png"))
    page.close()
    assert not faults
    assert not [url for url in urls if not url.startswith(("http://127.0.0.1:", "data:"))]


@pytest.fixture(scope="package")
def local_gateway():
    with Gateway() as running:
        yield running


@pytest.fixture(scope="package")
def s3_gateway(minio_server):
    with Gateway(**minio_server.environment, storage=f"{minio_server.new_bucket()}/gateway") as running:
        yield running


def _without_jobs(gateway):
    for job in list(gateway.client().jobs()):
        gateway.client().delete(job.id)
    return gateway


@pytest.fixture
def gateway(local_gateway):
    return _without_jobs(local_gateway)


@pytest.fixture(params=["local", "s3"])
def either_gateway(request):
    return _without_jobs(request.getfixturevalue(f"{request.param}_gateway"))
