"""A job's card, and its own view."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import button, download, locate, make_job, pick, settled, side_of
from tests.support.flights import as_files, fly, terrain
from tests.support.mosaics import read_tiff, write_tiff
from tests.support.pictures import add_haze, hazy_jpeg

FLIGHT = as_files(fly(terrain(800, 330), (320, 240), strips=2, thinning=0.2), with_exif=True)
CUT = {"cut.jpg": hazy_jpeg()[:2000]}


def review(page, gateway, job, query=""):
    page.goto(f"{gateway.url}/#/jobs/{job}{query}")
    return page.locator("#review .job")


def items_of(gateway, job):
    return gateway.http.get(f"/v1/jobs/{job}/items").json()["items"]


def answer_with(page, pattern, change):
    """Lets `change` alter the server's JSON, for states that a real job passes through too quickly."""

    def alter(route):
        document = route.fetch().json()
        change(document)
        route.fulfill(json=document)

    page.route(pattern, alter)


def test_a_flight_has_a_verdict_a_map_frames_and_a_report(page, gateway):
    job = make_job(gateway, FLIGHT | CUT | {"geo.txt": b"1"}, name="North field", strength=0.8)
    card, frame = review(page, gateway, job), page.locator("#frame")
    expect(card.locator(".verdict")).to_contain_text("12 frames: hazy")
    expect(page.locator(".file img:visible")).to_have_count(12)
    expect(page.locator("#map circle")).to_have_count(12)

    page.locator("#map circle").nth(3).click()
    expect(frame.locator(".name")).to_have_text("frame_3.jpeg")
    assert side_of(frame, "after").mean() < side_of(frame, "before").mean() - 5
    page.keyboard.press("PageDown")
    expect(frame.locator(".name")).to_have_text("frame_4.jpeg")
    page.reload()
    name, saved = download(page, button(frame, "Save picture"))
    assert name == "frame_4-dehazed.jpeg"
    assert saved.read_bytes() == gateway.http.get(f"/v1/jobs/{job}/files/frame_4.jpeg").content
    words = re.match(
        r"Haze level \d+% · confidence \d+% · steadied", frame.locator(".outcome").text_content()
    )
    page.keyboard.press("Escape")

    page.get_by_role("link", name="Report").click()
    report = page.frame_locator("#report")
    expect(report.locator("body")).to_contain_text("strength 80%")
    assert b"North field" in download(page, button(page, "Save report"))[1].read_bytes()
    report.locator("figure", has_text="frame_4.jpeg").filter(has_text=words[0]).click()
    expect(frame.locator(".name")).to_have_text("frame_4.jpeg")


def test_the_gallery_is_sorted_by_haze_doubt_or_failure(page, gateway):
    job = make_job(gateway, FLIGHT | {"z.jpg": CUT["cut.jpg"]})

    def doubt(listing):
        listing["items"][5] |= {"confidence": 0.55, "doubtful": True}

    answer_with(page, "**/items?*", doubt)
    review(page, gateway, job)
    items = items_of(gateway, job)
    names = page.locator(".file .name")
    expect(names).to_have_text([*FLIGHT, "z.jpg"])
    page.get_by_label("Sort by").select_option("haze")
    expect(names).to_have_text(
        [each["name"] for each in sorted(items, key=lambda it: -(it["haze_level"] or 0))]
    )
    page.get_by_label("Sort by").select_option("doubt")
    expect(page.locator(".file").first).to_contain_text(re.compile(rf"{items[5]['name']}\s+Doubtful"))
    page.get_by_label("Sort by").select_option("failure")
    expect(names.first).to_have_text("z.jpg")


def test_a_long_gallery_holds_few_cards_and_follows_its_job_to_the_end(page, gateway):
    files = {f"{number}.txt": b"x" for number in range(300)}
    plan = {"uploads": [{"name": name, "size": 1} for name in files]}
    job = gateway.http.post("/v1/jobs", json=plan).json()["id"]
    review(page, gateway, job)
    expect(page.locator(".file").first).to_contain_text("Queued")
    page.keyboard.press("End")
    last = page.locator(".file", has_text="299.txt")
    expect(last).to_contain_text("Queued")
    assert page.locator(".file").count() < 100
    gateway.http.put(f"/v1/jobs/{job}/files/299.txt", content=b"x")
    gateway.http.post(f"/v1/jobs/{job}/start?partial=true")
    expect(last).to_contain_text("Copied")
    expect(page.locator(".file", has_text="Queued")).to_have_count(0)


def test_a_mosaic_zooms_to_its_own_pixels(page, either_gateway, tmp_path):
    before = add_haze(terrain(2600, 1900))
    job = make_job(
        either_gateway, {"site.tif": write_tiff(tmp_path / "a.tif", before, tiled=True).read_bytes()}
    )
    (tmp_path / "b.tif").write_bytes(either_gateway.http.get(f"/v1/jobs/{job}/files/site.tif").content)
    review(page, either_gateway, job, "?file=site.tif")
    frame = page.locator("#frame")
    settled(frame)
    page.keyboard.press("1")
    expect(frame.locator("output")).to_have_text("100%")
    truth = {"before": before, "after": np.ascontiguousarray(read_tiff(tmp_path / "b.tif"))}
    found = [locate(side_of(frame, side), picture) for side, picture in truth.items()]
    assert found[0][0] == found[1][0] == pytest.approx((1300, 950), abs=1)
    assert max(levels for _, levels in found) < 5


def test_a_job_is_run_again_renamed_and_told_from_its_twin(page, either_gateway):
    first = make_job(either_gateway, FLIGHT, name="DCIM")
    uploads, questions = [], []
    page.on("request", lambda request: request.method == "PUT" and uploads.append(request))
    page.on("dialog", lambda dialog: questions.append(dialog.message))
    card = review(page, either_gateway, first)
    button(card, "Run again").click()
    dialog = page.locator("#rerun-dialog")
    dialog.get_by_label("Strength").fill("0.4")
    button(dialog, "Start").click()
    expect(card).to_contain_text(re.compile("Finished.*strength 40%", re.DOTALL))
    assert not uploads

    page.get_by_role("link", name="All jobs").click()
    cards = page.locator("#job-list .job")
    expect(cards.locator(".dates")).to_contain_text(["Captured 23 Jun 2026"] * 2)
    expect(cards.locator("img:visible")).to_have_count(2)
    assert len({download(page, button(each, "Download"))[0] for each in cards.all()}) == 2
    button(cards.first, "Rename").click()
    page.get_by_label("Name", exact=True).fill("Gentle")
    page.keyboard.press("Enter")
    expect(cards.locator(".name")).to_have_text(["Gentle", "DCIM"])
    button(cards.last, "Delete").click()
    expect(cards.locator(".name")).to_have_text(["Gentle"])
    assert first[:6] in questions[0]
    assert "strength 100%" in questions[0]


def test_a_damaged_file_is_replaced_before_a_retry(page, either_gateway, tmp_path):
    job = make_job(either_gateway, {"a.jpg": hazy_jpeg()} | CUT)
    card = review(page, either_gateway, job)
    assert "incomplete-1-of-2" in download(page, button(card, "Download 1 of 2"))[0]
    page.locator(".file", has_text="cut short").click()
    (tmp_path / "mended.jpg").write_bytes(hazy_jpeg())
    pick(page, button(page, "Replace and retry"), tmp_path / "mended.jpg")
    settled(page.locator("#frame"))
    expect(card.locator(".status")).to_have_text("Finished")


def test_a_card_shows_the_survey_and_that_a_cancelled_job_is_not_whole(page, gateway):
    state = {"status": "running", "stage": "surveying", "to_survey": 40, "total": 100, "progress": 0.15}
    job = make_job(gateway, {"a.jpg": hazy_jpeg()})
    answer_with(page, f"**/v1/jobs/{job}", lambda job: job.update(state))
    card = review(page, gateway, job)
    expect(card.locator(".counts")).to_have_text("40 frames still to survey")
    expect(card.locator("progress")).to_have_js_property("value", 0.15)
    state["status"] = "cancelled"
    expect(button(card, "Download 1 of 100")).to_be_visible()


def test_an_address_of_no_job_says_so(page, gateway):
    review(page, gateway, "0" * 32)
    expect(page.get_by_text("There is no such job")).to_be_visible()
