"""The flight report of a run and of a job, as Chromium shows it."""

import base64
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from tests.support.flights import as_files, fly
from tests.support.jobs import finished, submit
from tests.support.pictures import decode, hazy_jpeg
from tests.support.programs import require_program
from tests.support.runs import read_tree, write_tree
from unhaze.core.options import Options
from unhaze.flights.report import render
from unhaze.storage import open_storage
from unhaze_cli.main import main
from unhaze_workers.jobs import JobNotFoundError, JobStore
from unhaze_workers.jobs.report import job_report
from unhaze_workers.processors import LocalProcessor
from unhaze_workers.runner import Runner

HOSTILE = "<img src=x onerror=alert(1)>&\"'.jpg"
OTHERS = {HOSTILE: hazy_jpeg(), "cut.jpg": hazy_jpeg()[:-500], "geo.txt": b"1", ".DS_Store": b"2"}


@pytest.fixture(scope="module")
def files(scene):
    return as_files(fly(scene, (320, 240), strips=2), with_exif=True) | OTHERS


def run(*arguments):
    return CliRunner().invoke(main, ["run", *map(str, arguments)], catch_exceptions=False)


def test_the_report_maps_shows_and_explains_and_fetches_nothing(files, tmp_path):
    write_tree(tmp_path / "in", files)
    report = tmp_path / "new/report.html"
    assert run(tmp_path / "in", tmp_path / "out", "--report", report).exit_code == 1
    first = report.read_bytes()
    assert run(tmp_path / "in", tmp_path / "out", "--report", report).exit_code == 1
    assert report.read_bytes() == first, "a resumed run reports as much, over the earlier report"

    with sync_playwright() as driver:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        page = driver.chromium.launch(executable_path=require_program("chromium"), args=offline).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]

        dots = page.locator("#map circle")
        places = np.array(dots.evaluate_all("all => all.map(c => [c.cx.baseVal.value, c.cy.baseVal.value])"))
        assert len(places) == 14
        assert places[6, 0] > places[0, 0] == places[13, 0], "east is right, and the second strip comes back"
        assert places[13, 1] > places[0, 1], "south is down"
        dots.nth(3).click()
        assert "frame_3.jpeg" in page.locator("figure:target").text_content()
        sources = page.locator("figure:target img").evaluate_all(
            "all => all.map(i => i.naturalWidth && i.src)"
        )
        before, after = (decode(base64.b64decode(source.partition(",")[2])) for source in sources)
        assert after.mean() == pytest.approx(
            decode(read_tree(tmp_path / "out")["frame_3.jpeg"]).mean(), abs=2
        )
        assert after.std() > 1.5 * before.std()

        assert page.locator("img").count() == 2 * 15
        text = page.locator("body").text_content()
        for expected in (HOSTILE, "Without a GPS position: 1 of 15", "geo.txt", "skipped: a system file"):
            assert expected in text
        assert "cut.jpgthe JPEG is cut short" in page.locator("#failed").text_content()


def test_the_report_names_every_setting_that_was_chosen():
    page = b"".join(render("a", Options(version=3, bands="3,2,1", video=True, haze="always"), [], {}.get))
    assert b"Model fast, version 3, strength 100%, bands 3,2,1, video, haze always." in page


@pytest.mark.parametrize("independent", [False, True])
def test_a_jobs_report_is_a_runs_and_is_there_from_the_start(files, dehaze, dehazer, tmp_path, independent):
    dehaze(files, report=tmp_path / "run.html", independent=independent)
    with closing(JobStore(f"sqlite:///{tmp_path}/jobs.db", open_storage(tmp_path / "files"))) as store:
        job = submit(store, files, options=dehazer.pin(Options()), name="in", independent=independent)
        assert b"18 not done" in b"".join(job_report(store, "ann", job.id))
        with Runner(store, LocalProcessor(dehazer)):
            finished(store, job)
        assert b"".join(job_report(store, "ann", job.id)) == (tmp_path / "run.html").read_bytes()
        with pytest.raises(JobNotFoundError):
            job_report(store, "bob", job.id)


@pytest.mark.parametrize(
    "place", ["in/a.jpg", "in/report.html", "out/a.jpg", "notes.txt", "in", "s3://b/r.html"]
)
def test_a_report_that_would_replace_something_is_a_wrong_call(tmp_path, monkeypatch, place):
    files = write_tree(tmp_path, {"in/a.jpg": hazy_jpeg(), "notes.txt": b"mine"})
    monkeypatch.chdir(tmp_path)
    assert (run("in", "out", "--report", place).exit_code, read_tree(tmp_path)) == (2, files)
