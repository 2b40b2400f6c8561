"""A destination that holds another flight or the user's own work, and files that change during a run."""

import io
import os
import stat
import subprocess
import sys
from contextlib import closing

import pytest
import rasterio
import tifffile

from tests.support.jobs import finished, results
from tests.support.pictures import hazy_jpeg, hazy_picture
from tests.support.runs import frames, read_tree, write_tree
from unhaze.core.options import Options
from unhaze.pipeline import Dehazer
from unhaze.storage import open_storage
from unhaze_workers.jobs import JobRequest, JobStore
from unhaze_workers.processors import LocalProcessor
from unhaze_workers.runner import Runner

MONDAY = {"DJI_0001.JPG": hazy_jpeg(seed=1), "DJI_0002.JPG": hazy_jpeg(seed=2), "notes.txt": b"Monday"}
TUESDAY = {
    "DJI_0001.JPG": hazy_jpeg(seed=3),
    "DJI_0002.JPG": hazy_jpeg(seed=4),
    "notes.txt": b"Tuesday",
    # Monday had none of these, so nothing is in their way.
    "DJI_0001.JPG.aux.xml": b"<PAMDataset/>",
    "DJI_0001.jgw": b"1\n0\n0\n-1\n5\n6\n",
    "DJI_0002_mask.png": hazy_jpeg(seed=5),
    "102_Timestamp.MRK": b"1\t392.1",
    "geo.txt": b"EPSG:4326",
}
STATISTICS = b'<PAMDataset><Metadata><MDI key="STATISTICS_MEAN">1</MDI></Metadata></PAMDataset>'


def tiff(seed):
    file = io.BytesIO()
    tifffile.imwrite(file, hazy_picture(seed=seed))
    return file.getvalue()


def placed_at(north):
    return f"<PAMDataset><GeoTransform>0,1,0,{north},0,-1</GeoTransform></PAMDataset>".encode()


def northing(path):
    with rasterio.open(path) as dataset:
        return dataset.transform.f


def codes(result):
    return {record["code"] for record in result.records.values()}


@pytest.fixture
def meanwhile(monkeypatch):
    """Has something happen once, after a picture has been read and before its output is written."""

    def arrange(action):
        actions = [action]
        for method in (Dehazer.process, Dehazer.process_path):

            def interrupted(*arguments, process=method, **keywords):
                result = process(*arguments, **keywords)
                while actions:
                    actions.pop()()
                return result

            monkeypatch.setattr(Dehazer, method.__name__, interrupted)

    return arrange


def test_a_second_card_neither_replaces_the_first_nor_lends_it_sidecars(run, tmp_path, dst):
    write_tree(tmp_path / "monday", MONDAY)
    write_tree(tmp_path / "tuesday", TUESDAY)
    run(tmp_path / "monday", dst)
    first = read_tree(dst)
    result = run(tmp_path / "tuesday", dst)
    assert (result.exit_code, codes(result), read_tree(dst)) == (1, {"output_exists"}, first)
    assert "another folder" in result.records["DJI_0001.JPG"]["message"]

    assert run(tmp_path / "tuesday", dst, "--overwrite").exit_code == 0
    assert run(tmp_path / "tuesday", tmp_path / "alone").exit_code == 0
    assert read_tree(dst) == read_tree(tmp_path / "alone")


def test_a_job_keeps_the_first_card_too(minio, tmp_path, fixed_dehazer):
    bucket, seen = minio.new_bucket(), []
    with (
        closing(JobStore(f"sqlite:///{tmp_path}/jobs.db", open_storage(tmp_path / "files"))) as store,
        Runner(store, LocalProcessor(fixed_dehazer)),
    ):
        for day, files in (("monday", MONDAY), ("tuesday", TUESDAY)):
            write_tree(f"{bucket}/{day}", files)
            request = JobRequest(Options(version=1), source=f"{bucket}/{day}", destination=f"{bucket}/out")
            job = finished(store, store.create("ann", request)[0])
            seen.append(read_tree(f"{bucket}/out"))
        assert {result.code for result in results(store, job).values()} == {"output_exists"}
    assert seen[0] == seen[1] and seen[0].keys() == MONDAY.keys()


def test_outputs_labelled_by_the_first_release_are_known_by_their_source(run, src, dst):
    write_tree(src, frames(2))
    for name, source in zip(frames(2), (open_storage(src).fingerprint("DJI_0000.JPG"), "0"), strict=True):
        label = {"format": 1, "source": source, "settings": f"1/fast/1/{'0' * 32}/1.0", "flight": None}
        open_storage(dst).write(
            name, b"old", label | {"field": None, "result": {"status": "dehazed", "size": 3}}
        )
    records = run(src, dst).records
    assert [records[name]["code"] for name in frames(2)] == [None, "output_exists"]
    assert read_tree(dst)["DJI_0000.JPG"] != b"old" == read_tree(dst)["DJI_0001.JPG"]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("output_was_deleted", [False, True])
def test_an_earlier_pictures_sidecar_never_places_a_new_one(run, src, dst, output_was_deleted):
    files = {"north.tif": tiff(1), "north.tif.aux.xml": placed_at(200_000), "south.tif": tiff(2)}
    write_tree(
        src,
        files
        | {"south.tfw": b"1\n0\n0\n-1\n0.5\n6.5\n", "cut.tif": b"II*\0", "cut.tif.aux.xml": placed_at(1)},
    )
    run(src / "north.tif", dst / "out.tif")
    if output_was_deleted:
        (dst / "out.tif").unlink()
    before = read_tree(dst)
    assert run(src / "south.tif", dst / "out.tif").exit_code == 1
    assert read_tree(dst).items() - before.items() <= {("out.tfw", (src / "south.tfw").read_bytes())}
    if not output_was_deleted:
        assert run(src / "cut.tif", dst / "out.tif", "--overwrite").exit_code == 1
        assert read_tree(dst) == before
    assert run(src / "south.tif", dst / "out.tif", "--overwrite").exit_code == 0
    assert (northing(dst / "out.tif"), read_tree(dst).keys()) == (7, {"out.tif", "out.tfw"})


def test_georeferencing_that_the_user_made_is_kept_or_set_aside(run, src, dst):
    write_tree(src, {"a.tif": tiff(1)})
    run(src, dst)
    write_tree(dst, {"a.tif.aux.xml": placed_at(9)})
    assert run(src, dst, "--strength", 0.5).exit_code == 0
    assert northing(dst / "a.tif") == 9
    write_tree(src, {"a.tif": tiff(2)})
    assert "a.tif.aux.xml.stale" in run(src, dst, "--overwrite", as_json=False).stderr
    assert read_tree(dst).keys() == {"a.tif", "a.tif.aux.xml.stale"}


@pytest.mark.parametrize("on_s3", [False, True])
def test_overviews_that_the_user_built_are_neither_deleted_nor_left_stale(run, src, dst, request, on_s3):
    dst = request.getfixturevalue("minio").new_bucket() if on_s3 else dst
    write_tree(src, {"a.tif": tiff(1), "a.tif.ovr": b"hazy"})
    run(src, dst)
    write_tree(dst, {"a.tif.ovr": b"first"})
    assert run(src, dst, "--overwrite").exit_code == 0
    assert read_tree(dst)["a.tif.ovr"] == b"first"
    record = run(src, dst, "--strength", 0.5).records["a.tif"]
    assert (record["status"], record["code"]) == ("dehazed", "sidecar_set_aside")
    write_tree(dst, {"a.tif.ovr": b"second", "a.tif.aux.xml": STATISTICS})
    open_storage(dst).delete("a.tif")
    assert run(src, dst).exit_code == 0
    kept = {name: data for name, data in read_tree(dst).items() if name != "a.tif"}
    assert kept == {
        "a.tif.ovr.stale": b"first",
        "a.tif.ovr.stale2": b"second",
        "a.tif.aux.xml.stale": STATISTICS,
    }


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
@pytest.mark.parametrize("place", ["new", "earlier output", "s3"])
def test_a_file_written_at_an_outputs_name_during_the_work_is_kept(
    run, src, dst, meanwhile, request, name, place
):
    dst = request.getfixturevalue("minio").new_bucket() if place == "s3" else dst
    write_tree(src, {name: tiff(1) if name == "a.tif" else hazy_jpeg()})
    if place == "earlier output":
        run(src, dst, "--strength", 0.5)
    meanwhile(lambda: write_tree(dst, {name: b"theirs"}))
    assert (codes(run(src, dst)), read_tree(dst)) == ({"output_exists"}, {name: b"theirs"})


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_a_source_that_is_rewritten_during_the_work_gives_no_output(run, src, dst, meanwhile, name):
    make = tiff if name == "a.tif" else lambda seed: hazy_jpeg(seed=seed)
    write_tree(src, {name: make(1)})
    before = (src / name).stat()

    def rewrite():
        (src / name).write_bytes(make(2))
        os.utime(src / name, ns=(before.st_atime_ns, before.st_mtime_ns))

    meanwhile(rewrite)
    assert (codes(run(src, dst)), read_tree(dst)) == ({"source_changed"}, {})
    assert run(src, dst).records[name]["status"] == "dehazed"


def test_an_output_is_no_more_readable_than_its_source(run, src, dst, tmp_path):
    private = write_tree(tmp_path / "private", {"a.jpg": hazy_jpeg(), "b.tif": tiff(1), "key": b"secret"})
    write_tree(src, {"open.txt": b""})
    for name in private:
        (tmp_path / "private" / name).chmod(0o600)
        (src / name).symlink_to(tmp_path / "private" / name)
    assert run(src, dst, "--report", tmp_path / "report.html").exit_code == 0
    for path in (*(dst / name for name in private), tmp_path / "report.html"):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert (dst / "open.txt").stat().st_mode == (src / "open.txt").stat().st_mode


def test_the_summary_survives_a_code_page_that_lacks_a_names_letters(src, dst, fixed_repository):
    write_tree(src, {"Łódź.MRK": b"1"})
    command = [sys.executable, "-m", "unhaze_cli", "run", src, dst, "--model-repository", fixed_repository]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, b"\\u0141\xf3d\\u017a.MRK" in done.stdout) == (0, True)
