"""Chromium on the gateway's page, and what a user does there."""

from contextlib import contextmanager

import cv2
from playwright.sync_api import expect, sync_playwright

from tests.support.pictures import decode, difference
from tests.support.programs import require_program

MARKUP = "<img src=x onerror=alert(1)> \"&amp;' <script>alert(2) #1 50%.jpg"


@contextmanager
def chromium():
    program = require_program("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[only_loopback, "--no-proxy-server"])


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def choose(page, files):
    page.wait_for_selector("#settings select")
    page.set_input_files(
        "#files", [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
    )


def choose_folder(page, folder):
    page.wait_for_selector("#settings select")
    page.set_input_files("#folder", folder)


def pick(page, opener, path):
    """Answers the picker that a button opens."""
    with page.expect_file_chooser() as asked:
        opener.click()
    asked.value.set_files(path)


def download(page, opener):
    """The name that the browser is given for a file, and where it has put it."""
    with page.expect_download() as started:
        opener.click()
    return started.value.suggested_filename, started.value.path()


def make_job(gateway, files, **options):
    """The id of a job that has ended."""
    made = gateway.http.post("/v1/jobs", params=options, files=[("files", file) for file in files.items()])
    return gateway.client().wait(made.raise_for_status().json()["id"]).id


def settled(stage, shows="both"):
    """What a viewer shows, once it has stopped moving and has all its tiles."""
    viewer, last = stage.locator(f".viewer[data-shows={shows}][aria-busy=false]"), None
    while True:
        seen = decode(viewer.screenshot(animations="disabled"))
        if last is not None and (seen == last).all():
            return seen
        last = seen


def side_of(stage, side):
    """The viewer, with its divider moved away from that side."""
    stage.locator(".divider").press({"before": "End", "after": "Home"}[side])
    return settled(stage)


def locate(seen, picture):
    """Where in `picture` the middle of a viewer is, as (x, y), and by how many levels it differs there."""
    top, left = (side // 2 - 64 for side in seen.shape[:2])
    middle = seen[top : top + 128, left : left + 128]
    x, y = cv2.minMaxLoc(cv2.matchTemplate(picture, middle, cv2.TM_SQDIFF))[2]
    return (x + 64, y + 64), difference(middle, picture[y : y + 128, x : x + 128])
