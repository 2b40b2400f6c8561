import json
import zipfile

import pytest
from click.testing import CliRunner

from tests.support.pictures import hazy_jpeg
from unhaze_cli.main import main

HAZY = hazy_jpeg()


@pytest.fixture
def jobs(gateway, tmp_path, monkeypatch):
    """Runs `unhaze jobs ...` beside a folder named flight."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flight" / "100MEDIA").mkdir(parents=True)
    (tmp_path / "flight" / "100MEDIA" / "a.jpg").write_bytes(HAZY)
    (tmp_path / "flight" / "geo.txt").write_text("EPSG:4326")

    def run(*arguments, exits=0):
        result = CliRunner().invoke(
            main, ["jobs", *arguments], env={"UNHAZE_URL": gateway.url}, catch_exceptions=False
        )
        assert result.exit_code == exits, result.output
        return result

    return run


def test_a_folder_is_sent_and_comes_back(jobs, dehazer, tmp_path):
    assert "succeeded" in jobs("submit", "flight", "out").stderr
    assert (tmp_path / "out/100MEDIA/a.jpg").read_bytes() == dehazer.process(HAZY, "a.jpg").data
    assert (tmp_path / "out/geo.txt").read_text() == "EPSG:4326"


def test_options_reach_the_job_and_its_report_is_saved(jobs, tmp_path):
    options = ["--independent", "--bands", "3,2,1", "--video", "--model-version", "2"]
    job = json.loads(jobs("submit", "flight", *options, "--wait", "--json").stdout)
    assert (job["independent"], job["bands"], job["video"], job["version"]) == (True, [3, 2, 1], True, 2)
    jobs("report", job["id"], "report.html")
    assert "a.jpg" in (tmp_path / "report.html").read_text("utf-8")
    assert "exists" in jobs("report", job["id"], "report.html", exits=1).stderr
    assert "such as 3,2,1" in jobs("submit", "flight", "--bands", "red", exits=2).stderr


def test_a_job_is_followed_step_by_step(jobs, tmp_path):
    job_id = jobs("submit", "flight", "--strength", "0.5", "--name", "North field").stdout.strip()
    job = json.loads(jobs("status", job_id, "--wait", "--items", "--json").stdout)
    assert (job["status"], job["strength"]) == ("succeeded", 0.5)
    assert [item["status"] for item in job["items"]] == ["dehazed", "copied"]
    assert jobs("list").stdout.splitlines()[0].endswith("North field")
    assert json.loads(jobs("list", "--json", "--limit", "1").stdout)[0]["id"] == job_id
    assert "already ended" in jobs("cancel", job_id, exits=1).stderr
    jobs("download", job_id, "all.zip")
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        assert archive.namelist() == ["100MEDIA/a.jpg", "geo.txt"]
    assert "exists" in jobs("download", job_id, "all.zip", exits=1).stderr
    jobs("delete", job_id)
    assert "no such job" in jobs("status", job_id, exits=1).stderr


def test_a_bad_file_is_named_and_the_rest_is_downloaded(jobs, tmp_path):
    (tmp_path / "flight" / "cut.jpg").write_bytes(HAZY[:2000])
    result = jobs("submit", "flight", "out", exits=1)
    assert "cut.jpg: failed" in result.stderr
    assert (tmp_path / "out/100MEDIA/a.jpg").exists()
    assert "cut.jpg: failed" in jobs("retry", result.stdout.strip(), "--wait", exits=1).stderr


def test_one_file_is_a_job_too_and_a_repeat_is_the_same_job(jobs):
    first, again = (jobs("submit", "flight/geo.txt", "--json", "--idempotency-key", "once") for _ in "12")
    assert json.loads(first.stdout)["id"] == json.loads(again.stdout)["id"]
    assert json.loads(again.stdout)["total"] == 1


@pytest.mark.parametrize(
    "arguments",
    [["nowhere"], ["flight", "flight"], ["flight", "flight/out"], ["flight/geo.txt", "flight"]],
    ids=" ".join,
)
def test_a_wrong_call_exits_2_and_no_source_is_at_risk(jobs, arguments):
    jobs("submit", *arguments, "--overwrite", exits=2)


@pytest.mark.parametrize("link", ["100MEDIA", "100MEDIA/a.jpg"])
def test_links_to_the_originals_do_not_let_results_replace_them(jobs, tmp_path, link):
    (tmp_path / "picks" / link).parent.mkdir(parents=True)
    (tmp_path / "picks" / link).symlink_to(tmp_path / "flight" / link)
    jobs("submit", "picks", "flight", "--overwrite", exits=2)
    assert (tmp_path / "flight/100MEDIA/a.jpg").read_bytes() == HAZY
