"""TIFFs and videos in runs and jobs, with the files that GIS programs keep beside them."""

import io
import tempfile
import threading
from contextlib import closing

import av
import numpy as np
import pytest
import tifffile

from tests.support.jobs import complete, finished, results, submit
from tests.support.pictures import clear_picture, difference, hazy_picture
from tests.support.runs import read_tree, write_tree
from unhaze.batch.budget import PixelBudget
from unhaze.core.options import Options
from unhaze.storage import open_storage
from unhaze_workers.jobs import JobQueue, JobStore
from unhaze_workers.processors import LocalProcessor
from unhaze_workers.runner import Runner

AUXILIARY = (
    b'<PAMDataset><SRS>EPSG:32615</SRS><PAMRasterBand band="1"><Metadata>'
    b'<MDI key="STATISTICS_MEAN">150</MDI></Metadata></PAMRasterBand></PAMDataset>'
)


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def film():
    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", 25, width=320, height=240)
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(hazy_picture(), "rgb24")))
        container.mux(stream.encode())
    return file.getvalue()


def with_sidecars(name, data):
    return {name: data, f"{name}.ovr": tiff(hazy_picture(40, 30)), f"{name}.aux.xml": AUXILIARY}


FIVE_BANDS = np.dstack([hazy_picture(), hazy_picture(seed=1)[..., :2]])
FILES = {
    **with_sidecars("ortho.tif", tiff(hazy_picture())),
    **with_sidecars("five.tif", tiff(FIVE_BANDS, photometric="minisblack", planarconfig="contig")),
    "ortho.tfw": b"1\n0\n0\n-1\n5\n6\n",
    "lone.tif.ovr": b"of no raster here",
}


def codes(records):
    return {name: record["code"] for name, record in records.items() if not record["resumed"]}


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_mosaic_is_dehazed_and_nothing_stale_stays_beside_it(
    run, src, dst, request, monkeypatch, tmp_path, on_s3
):
    if on_s3:
        bucket = request.getfixturevalue("minio").new_bucket()
        src, dst = f"{bucket}/in", f"{bucket}/out"
    write_tree(tmp_path / "spool", {".unhaze-0123456789abcdef.part": b"a killed run's"})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spool"))
    write_tree(src, FILES)
    result = run(src, dst)
    assert result.exit_code == 0, result.output
    outputs = read_tree(dst)
    assert difference(tifffile.imread(io.BytesIO(outputs.pop("ortho.tif"))), clear_picture()) < 1
    auxiliary = outputs.pop("ortho.tif.aux.xml")
    assert b"EPSG:32615" in auxiliary and b"STATISTICS" not in auxiliary
    assert outputs == {name: data for name, data in FILES.items() if not name.startswith("ortho.tif")}
    assert not on_s3 or read_tree(tmp_path / "spool") == {}

    assert codes(run(src, dst).records) == {"ortho.tif.ovr": "stale_overviews"}
    records = run(src, dst, "--bands", "1,2,3").records
    assert (records["five.tif"]["status"], records["ortho.tfw"]["resumed"]) == ("dehazed", True)
    assert {name for name in read_tree(dst) if name.endswith(".ovr")} == {"lone.tif.ovr"}


def test_one_mosaic_takes_its_georeferencing_along_under_its_new_name(run, src, dst):
    write_tree(src, FILES)
    assert run(src / "ortho.tif", dst / "clear.tif").exit_code == 0
    outputs = read_tree(dst)
    assert outputs.keys() == {"clear.tif", "clear.tfw", "clear.tif.aux.xml"}
    assert b"STATISTICS" not in outputs["clear.tif.aux.xml"]


def test_someone_elses_mosaic_is_kept_and_a_cut_one_leaves_nothing(run, src, dst):
    write_tree(src, {"a.tif": FILES["ortho.tif"], "cut.tif": FILES["ortho.tif"][:5000]})
    theirs = write_tree(dst, {"a.tif": b"theirs"})
    records = run(src, dst).records
    assert (records["a.tif"]["code"], records["cut.tif"]["status"]) == ("output_exists", "failed")
    assert read_tree(dst) == theirs


def test_a_video_is_dehazed_when_asked_for_by_option_or_by_name(run, src, dst):
    files = write_tree(src, {"a.MP4": film(), "a.SRT": b"1"})
    assert codes(run(src, dst).records) == {"a.MP4": "video", "a.SRT": "sidecar"}
    assert codes(run(src, dst, "--video").records) == {"a.MP4": None}
    assert read_tree(dst)["a.MP4"] != files["a.MP4"]
    assert codes(run(src, dst).records) == {"a.MP4": "video"}
    assert read_tree(dst) == files
    assert run(src / "a.MP4", dst / "b.mp4").records["a.MP4"]["status"] == "dehazed"


def test_a_job_keeps_its_bands_and_does_a_raster_before_its_sidecars(run, src, dst, tmp_path, fixed_dehazer):
    files = write_tree(src, dict(sorted(FILES.items(), reverse=True)))
    run(src, dst, "--bands", "3,2,1")
    with closing(JobStore(f"sqlite:///{tmp_path}/jobs.db", open_storage(tmp_path / "files"))) as store:
        queue = JobQueue(store.database)
        submit(store, {"a.tif.ovr": b"1", "a.tif": b"2"})
        raster = queue.claim()
        assert (raster.name, queue.claim()) == ("a.tif", None)
        complete(queue, raster)
        assert complete(queue, queue.claim())

        job = submit(
            store, files | {"a.mp4": film()}, options=Options(version=1, bands=(3, 2, 1), video=True)
        )
        with Runner(store, LocalProcessor(fixed_dehazer)):
            assert finished(store, job).status == "succeeded"
        assert results(store, job)["a.mp4"].status == "dehazed"
        assert read_tree(dst).items() <= read_tree(store.outputs(job).root).items()


def test_long_work_gives_way_to_an_urgent_picture():
    budget, served = PixelBudget(slots=1), threading.Event()

    def urgent():
        with budget.hold(1, urgent=True, timeout=10):
            served.set()

    with budget.long_turn(5) as give_way:
        threading.Thread(target=urgent).start()
        assert not served.wait(0.05)
        for _ in range(1000):
            give_way()
            if served.wait(0.01):
                break
        assert (served.is_set(), budget.pixels_in_use) == (True, 5)
