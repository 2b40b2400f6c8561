"""Choosing files and trying settings on them, before any job."""

import re
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, button, choose, download, locate, settled, side_of
from tests.support.flights import terrain
from tests.support.gateway import Gateway, with_option
from tests.support.mosaics import footprint, write_tiff
from tests.support.pictures import add_haze, decode, encode, hazy_jpeg, hazy_picture
from unhaze.pipeline import Options

HAZY = hazy_jpeg(900, 600)
LARGE = encode(add_haze(terrain(2600, 1900)))


@pytest.fixture
def stage(page, gateway):
    page.goto(gateway.url)
    return page.locator("#stage")


def zoom_of(stage):
    settled(stage)
    return int(stage.locator("output").text_content().removesuffix("%"))


def tiff(tmp_path, pixels, **options):
    return write_tiff(tmp_path / "a.tif", pixels, **options).read_bytes()


def test_a_picture_is_compared_adjusted_and_saved_under_another_name(page, stage, dehazer):
    expect(page.get_by_label("Model")).to_have_value("fast")
    choose(page, {"DJI_0001.JPG": HAZY})
    expect(stage.locator(".outcome")).to_contain_text("Haze level")
    assert side_of(stage, "after").mean() < side_of(stage, "before").mean() - 5

    with page.expect_response("**/v1/dehaze?*strength=0.5*"):
        page.get_by_label("Strength").fill("0.5")
    name, saved = download(page, button(page, "Save picture"))
    assert name == "DJI_0001-dehazed.JPG"
    assert saved.read_bytes() == dehazer.process(HAZY, "a.jpg", Options(strength=0.5)).data


def test_both_sides_show_the_same_pixels_at_full_size(page, stage, dehazer):
    choose(page, {"a.jpg": LARGE})
    truth = {"before": decode(LARGE), "after": decode(dehazer.process(LARGE, "a.jpg").data)}
    assert zoom_of(stage) < 40
    button(stage, "100%").click()
    assert zoom_of(stage) == 100
    page.mouse.move(300, 300)
    page.mouse.down()
    page.mouse.move(200, 250, steps=4)
    page.mouse.up()
    found = {side: locate(side_of(stage, side), picture) for side, picture in truth.items()}
    assert found["before"][0] == found["after"][0]
    assert found["before"][0][0] > 1300 + 90
    assert max(levels for _, levels in found.values()) < 4


def test_the_wheel_a_pinch_and_keys_all_zoom(page, stage):
    choose(page, {"a.jpg": LARGE})
    fitted = zoom_of(stage)
    page.mouse.move(300, 300)
    page.mouse.wheel(0, -120)
    assert zoom_of(stage) > fitted

    picture = stage.get_by_role("img")
    for keys, expected in (("1", 100), ("+", 150), ("-", 100), ("0", fitted)):
        picture.press(keys)
        assert zoom_of(stage) == expected

    session = page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 20), *(("touchMove", n) for n in range(30, 130, 10)), ("touchEnd", 0)):
        points = [{"x": 250, "y": 350 + way * apart, "id": way + 1} for way in (-1, 1) if apart]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert zoom_of(stage) > 3 * fitted


def test_a_tiff_is_shown_and_saved_and_its_bands_are_its_own(page, stage, tmp_path, dehazer):
    colours = hazy_picture().astype("u2") * 16
    five = tiff(tmp_path, np.dstack([colours[..., ::-1], colours[..., :2]]))
    choose(page, {"five.tif": five})
    expect(stage.locator(".outcome")).to_contain_text("Copied")
    expect(button(page, "Save picture")).to_be_hidden()
    bands = page.get_by_label("Bands")

    def enter(text):
        bands.fill(text)
        bands.blur()

    enter("3 2")
    expect(stage.locator(".message")).to_contain_text("such as 3,2,1")
    enter("3 2 1")
    expect(stage.locator(".outcome")).to_contain_text("Haze level")
    assert side_of(stage, "after").mean() < side_of(stage, "before").mean() - 2
    saved = download(page, button(page, "Save picture"))[1]
    assert saved.read_bytes() == dehazer.process(five, "a.tif", Options(bands="3,2,1")).data

    with_alpha = np.dstack([hazy_picture(), footprint() * np.uint8(255)])
    choose(page, {"alpha.tif": tiff(tmp_path, with_alpha, alpha="YES", photometric="RGB")})
    expect(bands).to_have_value("")
    enter("4,2,1")
    expect(stage.locator(".message")).to_contain_text("is its transparency")


def test_the_page_follows_what_the_server_offers(page, tmp_path):
    toy = (
        """toy: str = _option("a", "A toy.", str, "a or b", {"enum": ["a", "b"]}, formats=("tiff", "jp2"))"""
    )
    no_video = "import sys; sys.modules['av'] = None\n"
    with Gateway([sys.executable, "-c", no_video + with_option(toy)], max_pixels=100_000) as gateway:
        page.goto(gateway.url)
        choose(page, {"a.jpg": HAZY, "survey.mp4": b"1", "a.dng": b"2", "geo.txt": b"3"})
        for why in ("lacks unhaze's video extra", "RAW", "not a picture"):
            expect(page.locator("#not-shown")).to_contain_text(why)
        expect(page.get_by_label("Video")).to_be_hidden()
        expect(page.get_by_label("Toy")).to_be_hidden()
        expect(page.locator("#stage .message")).to_contain_text("pixels")

        choose(page, {"a.jp2": b"1"})
        expect(page.get_by_label("Toy")).to_be_visible()
        choose(page, {"mosaic.tif": tiff(tmp_path, hazy_picture(600, 400))})
        expect(page.locator("#stage .message")).to_contain_text("a job takes it")
        page.get_by_label("Toy").select_option("b")
        button(page, "Run as a job").click()
        expect(page.locator(".job .status")).to_have_text("Finished")
        expect(page.locator(".job")).to_contain_text("toy b")


def test_a_jobs_options_are_sent_and_shown(page, stage, gateway):
    choose(page, dict.fromkeys(["options.jpg", "plot.tif", "survey.mp4"], HAZY))
    for advice in ("Recommended", "100% removes all"):
        expect(page.get_by_text(advice)).to_be_visible()
    page.get_by_label("Model").select_option("dunet")
    expect(page.locator("#settings")).to_contain_text(re.compile(r"\d times as large"))
    page.get_by_label("Model").select_option("fast")
    page.get_by_label("Bands").fill("3,2,1")
    page.get_by_label("Haze", exact=True).select_option("always")
    page.get_by_label("Steady").uncheck()
    page.get_by_label("Video").check()
    page.click("#submit")
    expect(page.locator(".job")).to_contain_text("bands 3,2,1 · video · haze always")
    job = gateway.http.get("/v1/jobs").json()["jobs"][0]
    assert [job[name] for name in ("bands", "independent", "video", "haze")] == [
        [3, 2, 1],
        True,
        True,
        "always",
    ]


def test_the_strength_that_is_shown_after_going_back_is_the_one_that_runs(page, stage, gateway):
    page.get_by_label("Strength").fill("0.3")
    page.get_by_role("link", name="API").click()
    page.wait_for_url("**/docs")
    page.go_back()
    choose(page, {"a.jpg": HAZY})
    shown = page.locator(".range .value").text_content()
    page.click("#submit")
    expect(page.locator(".job")).to_contain_text(f"strength {shown}")


def test_a_preview_that_fails_or_hangs_can_be_tried_again(page, stage):
    page.clock.install()
    page.route("**/v1/dehaze?*", lambda route: None, times=1)
    choose(page, {"a.jpg": HAZY})
    settled(stage, "before")
    expect(stage.locator(".tag.after")).to_be_hidden()
    page.clock.fast_forward(11_000)
    page.route("**/v1/dehaze?*", lambda route: route.fulfill(status=500, json={"detail": "no luck"}), times=1)
    button(stage, "Try again").click()
    expect(stage.locator(".message")).to_contain_text("no luck")
    button(stage, "Try again").click()
    expect(stage.locator(".outcome")).to_contain_text("Haze level")


@pytest.mark.parametrize("size", [(375, 740), (844, 390)], ids=str)
def test_a_long_reason_is_whole_and_save_stays_in_view_on_a_phone(page, stage, size):
    def warn(route):
        answer = route.fetch(post_data=HAZY)
        route.fulfill(response=answer, headers=answer.headers | {"Unhaze-Warnings": f'["{"odd " * 60}end"]'})

    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    page.emulate_media(color_scheme="dark")
    page.route("**/v1/dehaze?*", warn)
    choose(page, {MARKUP: HAZY})
    outcome = stage.locator(".outcome")
    expect(outcome).to_contain_text("odd end")
    expect(button(page, "Save picture")).to_be_in_viewport(ratio=1)
    assert outcome.evaluate("text => text.scrollWidth <= text.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]


def test_the_api_documentation_works_offline(page, gateway):
    page.goto(f"{gateway.url}/docs")
    page.get_by_text("Dehaze one picture").click()
    expect(page.get_by_text("Unhaze-Haze-Level")).to_be_visible()
    expect(page.locator(".errors-wrapper")).to_have_count(0)
