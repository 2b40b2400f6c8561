"""Making a job from the page, whatever interrupts its upload."""

import zipfile

import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, button, choose, choose_folder, download, pick
from tests.support.gateway import Gateway
from tests.support.pictures import hazy_jpeg
from tests.support.runs import write_tree

KEY = "survey-0123456789abcdef"
CARD = {f"100MEDIA/DJI_000{n}.JPG": hazy_jpeg(seed=n) for n in range(1, 7)}
HELD = "DJI_0006.JPG"


@pytest.fixture
def folder(tmp_path):
    write_tree(tmp_path / "DCIM", CARD)
    return tmp_path / "DCIM"


@pytest.fixture
def stuck(page, either_gateway, folder):
    """The card of a job whose last file hangs on its way. `page.sent` lists the uploads that begin."""
    page.sent = []
    page.on("request", lambda request: request.method == "PUT" and page.sent.append(request.url))
    page.route(f"**/files/*{HELD}", lambda route: None, times=1)
    page.goto(either_gateway.url)
    choose_folder(page, folder)
    page.click("#submit")
    card = page.locator(".job")
    expect(card.locator(".status")).to_have_text("Uploading")
    path = f"/v1/jobs/{next(either_gateway.client().jobs()).id}/uploads"
    while len(either_gateway.http.get(path).json()["uploads"]) > 1:
        page.wait_for_timeout(50)
    return card


def sent_twice(page):
    return [url[-len(HELD) :] for url in set(page.sent) if page.sent.count(url) > 1]


def expect_one_finished_job(page):
    expect(page.locator(".job .status:visible")).to_have_text(["Finished"])
    expect(page.locator(".job .counts:visible")).to_have_text("6 of 6 files done")


def test_a_cancelled_upload_goes_on_at_a_retry(page, stuck):
    button(stuck, "Cancel").dblclick(delay=150)
    expect(stuck.locator(".status")).to_have_text("Cancelled")
    button(stuck, "Retry").click()
    expect_one_finished_job(page)
    assert sent_twice(page) == [HELD]


def test_after_a_reload_the_job_asks_for_its_folder(page, stuck, folder, tmp_path):
    page.reload()
    expect(stuck.locator(".status")).to_have_text("Waiting for uploads")
    button(stuck, "Resume upload").click()
    dialog = page.locator("#resume-dialog")
    expect(dialog).to_contain_text(f"still needs 1 file: 100MEDIA/{HELD}")
    write_tree(tmp_path / "other/DCIM", {name: data + b"\0" for name, data in CARD.items()})
    pick(page, button(dialog, "Choose folder"), tmp_path / "other/DCIM")
    expect(dialog).to_contain_text("not the files")
    pick(page, button(dialog, "Choose folder"), folder)
    expect_one_finished_job(page)
    assert sent_twice(page) == [HELD]


def test_choosing_the_folder_again_resumes_the_same_job(page, stuck, folder):
    page.reload()
    choose_folder(page, folder)
    button(page, "Resume the upload").click()
    expect_one_finished_job(page)
    assert sent_twice(page) == [HELD]


def test_an_upload_outlasts_its_server(page, either_gateway, folder):
    def cut_off(route):
        either_gateway.stop()
        route.continue_()

    page.route(f"**/files/*{HELD}", cut_off, times=1)
    page.goto(either_gateway.url)
    choose_folder(page, folder)
    page.click("#submit")
    try:
        expect(page.locator(".job .counts")).to_contain_text("connection is lost")
    finally:
        either_gateway.start()
    expect_one_finished_job(page)


def test_a_connection_that_goes_silent_is_tried_again(page, gateway, folder):
    page.clock.install()
    page.route(f"**/files/*{HELD}", lambda route: None, times=1)
    page.goto(gateway.url)
    choose_folder(page, folder)
    with page.expect_request(f"**/files/*{HELD}"):
        page.click("#submit")
    page.clock.fast_forward(61_000)
    expect_one_finished_job(page)


def test_a_lost_start_strands_no_job_and_a_second_click_makes_none(page, either_gateway, folder):
    page.route("**/start", lambda route: route.abort())
    page.goto(either_gateway.url)
    choose_folder(page, folder)
    with page.expect_request("**/start"):
        page.dblclick("#submit")
    page.click("#submit")
    page.goto("about:blank")
    page.unroute("**/start")
    page.goto(either_gateway.url)
    expect_one_finished_job(page)


def test_a_refused_file_says_why_and_the_upload_carries_on(page, gateway, folder):
    page.route(f"**/*{HELD}", lambda route: route.fulfill(status=500, json={"detail": "no luck"}), times=1)
    page.goto(gateway.url)
    choose_folder(page, folder)
    page.click("#submit")
    expect(page.locator(".job .error")).to_have_text("no luck")
    button(page, "Resume upload").click()
    expect_one_finished_job(page)


@pytest.mark.parametrize("fate", ["changed", "vanished"])
def test_a_file_that_changed_or_vanished_is_named_and_blocks_nothing(page, gateway, folder, fate):
    page.goto(gateway.url)
    choose_folder(page, folder)
    expect(page.locator("#chosen")).to_contain_text("6 files")
    path = folder / "100MEDIA" / HELD
    path.write_bytes(hazy_jpeg(400, 300)) if fate == "changed" else path.unlink()
    page.click("#submit")
    expect(page.locator(".job .error")).to_contain_text(
        f"on this computer after being chosen: 100MEDIA/{HELD}"
    )
    button(page, "Resume upload").click()
    if fate == "changed":
        pick(page, button(page.locator("#resume-dialog"), "Choose folder"), folder)
        expect_one_finished_job(page)
    else:
        button(page, "Start without them").click()
        expect(page.locator(".job .counts")).to_have_text("5 of 6 files done, 1 failed")


def test_a_name_full_of_markup_stays_text(page, gateway):
    page.goto(gateway.url)
    choose(page, {MARKUP: hazy_jpeg()[:2000]})
    expect(page.locator("#stage .name")).to_have_text(MARKUP)
    expect(page.locator("#stage .message")).to_contain_text(MARKUP)
    page.click("#submit")
    page.locator(".job").get_by_role("link", name=MARKUP).click()
    page.locator(".file", has_text="Failed").click()
    expect(page.locator("#frame .name")).to_have_text(MARKUP)
    expect(page.locator("#frame .message")).to_contain_text(MARKUP)
    expect(page.locator("img[src=x], body script")).to_have_count(0)


def test_a_dropped_folder_becomes_a_job_to_follow_download_and_delete(page, tmp_path):
    # More files than Chromium lists of a folder at once.
    files = {f"notes/{number}.txt": b"x" for number in range(120)}
    files |= {"100MEDIA/DJI_0001.JPG": hazy_jpeg(), f"100MEDIA/{MARKUP}": hazy_jpeg(), "empty.txt": b""}
    write_tree(tmp_path / "North field", files | {"cut.jpg": hazy_jpeg()[:2000]})
    for odd in ("Icon\r", "a\\b.txt"):
        (tmp_path / "North field" / odd).touch()

    with Gateway(api_keys=f"survey:{KEY}") as gateway:
        page.goto(gateway.url)
        for key, note in [("wrong", "until you close"), (KEY, "not accepted")]:
            expect(page.locator("#key-note")).to_contain_text(note)
            page.get_by_label("API key").fill(key)
            button(page, "Continue").click()
        expect(page.locator("#no-jobs")).to_be_visible()
        drag = {"items": [], "files": [str(tmp_path / "North field")], "dragOperationsMask": 1}
        session = page.context.new_cdp_session(page)
        for step in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": step, "x": 400, "y": 300, "data": drag})
        expect(page.locator("#stage .position")).to_have_text("1 / 3")
        expect(page.locator("#not-shown")).to_contain_text(
            "121 files will be copied unchanged: not a picture"
        )
        button(page, "Dehaze all 124 files").click()

        job = page.locator(".job:visible", has_text="North field")
        expect(job.locator(".status")).to_have_text("Finished with errors")
        expect(job.locator("img")).to_be_visible()
        job.get_by_role("link", name="North field").click()
        page.get_by_role("link", name="Report").click()
        expect(page.frame_locator("#report").locator("#failed")).to_contain_text("cut.jpg")
        with zipfile.ZipFile(download(page, button(job, "Download 123 of 124"))[1]) as archive:
            assert set(archive.namelist()) == set(files)
        button(job, "Delete").click()
        expect(page.locator("#no-jobs")).to_be_visible()
        assert not list(gateway.client(KEY).jobs())
