"""Tiles through a resumed run, a dry run, a report, a VRT and a job."""

from contextlib import closing

import pytest

from tests.support.jobs import current, finished, results, submit
from tests.support.mosaics import cut, hazier_to_the_right, write_tiles
from tests.support.pictures import clear_picture
from tests.support.runs import read_tree, write_tree
from tests.support.servers import wait_for
from unhaze.batch import estimates
from unhaze.batch.folder import dehaze_folder
from unhaze.batch.mosaics import MosaicTask
from unhaze.core.options import Options
from unhaze.errors import TemporaryError
from unhaze.storage import InvalidPathError, open_storage
from unhaze_workers.jobs import JobRequest, JobStore
from unhaze_workers.jobs.report import job_report
from unhaze_workers.messages import decode, encode
from unhaze_workers.processors import LocalProcessor
from unhaze_workers.replicas.wire import FileCall
from unhaze_workers.runner import Runner

SCENE = hazier_to_the_right(clear_picture(300, 200))
PARTS = cut(SCENE.shape, 2, 3, seed=0)


@pytest.fixture
def src(tmp_path):
    return write_tiles(tmp_path / "in", SCENE, PARTS)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiles")
    dehaze_folder(write_tiles(folder / "in", SCENE, PARTS), folder / "out")
    return read_tree(folder / "out")


def redone(src, dst, **options):
    return {result.name for result in dehaze_folder(src, dst, **options) if not result.resumed}


def vrt(*names, relative=1):
    sources = "".join(
        f'<SimpleSource><SourceFilename relativeToVRT="{relative}">{name}</SourceFilename></SimpleSource>'
        for name in names
    )
    statistics = '<Metadata><MDI key="STATISTICS_MEAN">150</MDI></Metadata>'
    return f"<VRTDataset><VRTRasterBand>{statistics}{sources}</VRTRasterBand></VRTDataset>".encode()


def test_a_resumed_run_writes_what_is_missing_and_a_finished_one_reads_no_tile(
    src, expected, tmp_path, monkeypatch
):
    dst = tmp_path / "out"
    assert redone(src, dst, independent=True) == PARTS.keys()
    assert read_tree(dst) != expected
    assert redone(src, dst) == PARTS.keys()
    (dst / "tile_1_1.tif").unlink()
    assert redone(src, dst) == {"tile_1_1.tif"}
    assert read_tree(dst) == expected
    monkeypatch.setattr(estimates, "reduce_tile", lambda *_: pytest.fail("a finished tile was read again"))
    assert redone(src, dst) == set()


def test_a_file_that_touches_no_other_comes_out_as_it_does_alone(tmp_path, dehazer):
    src = write_tiles(
        tmp_path / "in", SCENE, {name: PARTS[name] for name in ("tile_0_0.tif", "tile_0_2.tif")}
    )
    assert not any(each.steadied for each in dehaze_folder(src, tmp_path / "out"))
    dehazer.process_file(src / "tile_0_0.tif", tmp_path / "alone.tif")
    assert (tmp_path / "alone.tif").read_bytes() == (tmp_path / "out/tile_0_0.tif").read_bytes()


def test_a_dry_run_foretells_the_run_and_its_report_shows_each_tile(src, tmp_path):
    foretold = dehaze_folder(src, tmp_path / "out", dry_run=True, report=tmp_path / "report.html")
    assert not (tmp_path / "out").exists()
    assert (tmp_path / "report.html").read_text().count('<img alt="After"') == len(PARTS)
    done = dehaze_folder(src, tmp_path / "out")
    assert [(each.status, each.haze_level) for each in foretold] == [
        (each.status, each.haze_level) for each in done
    ]


def test_a_vrt_takes_its_tiles_along_from_any_folder_below_it(src, expected):
    names = {name: f"{'north' if '_0_' in name else 'south'}/{name}" for name in PARTS}
    files = {names[name]: (src / name).read_bytes() for name in PARTS} | {"north/tile_0_0.prj": b"x"}
    write_tree(src, files | {"mosaic.vrt": vrt(*names.values())})
    assert redone(src / "mosaic.vrt", src / "out") == {*files, "mosaic.vrt"}
    outputs = read_tree(src / "out")
    assert {name: outputs[names[name]] for name in PARTS} == expected
    assert b"STATISTICS" not in outputs["mosaic.vrt"] and b"north/tile_0_0.tif" in outputs["mosaic.vrt"]
    assert redone(src / "mosaic.vrt", src / "out") == set()


def test_a_tile_that_a_vrt_lacks_fails_by_name_and_parts_nothing(src, tmp_path):
    (src / "row.vrt").write_bytes(vrt("tile_0_0.tif", "gone.tif", "tile_0_2.tif"))
    found = {each.name: each for each in dehaze_folder(src / "row.vrt", tmp_path / "out")}
    assert found["gone.tif"].status == "failed"
    assert found["tile_0_0.tif"].steadied and found["tile_0_2.tif"].steadied


@pytest.mark.parametrize(
    ("name", "relative"),
    [("../secret.tif", 1), ("link.tif", 1), ("{}/secret.tif", 0), ("{}/secret.tif", 1), ("s3://b/a.tif", 1)],
)
def test_a_vrt_is_not_followed_out_of_its_folder(src, tmp_path, name, relative):
    (tmp_path / "secret.tif").write_bytes((src / "tile_0_1.tif").read_bytes())
    (src / "link.tif").symlink_to(tmp_path / "secret.tif")
    (src / "inner.vrt").write_bytes(vrt(name.format(tmp_path), relative=relative))
    (src / "mosaic.vrt").write_bytes(vrt("tile_0_0.tif", "inner.vrt", "mosaic.vrt"))
    with pytest.raises(InvalidPathError, match="not a relative path inside its folder"):
        dehaze_folder(src / "mosaic.vrt", tmp_path / "out")
    assert not (tmp_path / "out").exists()


class Distant(LocalProcessor):
    """Takes its tasks as a replica does, and is away when it is first asked about a mosaic."""

    was_away = False

    def process(self, task, **how):
        if isinstance(task, MosaicTask) and not self.was_away:
            self.was_away = True
            raise TemporaryError("away")
        result = super().process(decode(b"".join(encode(FileCall(task, False, ""))), FileCall).task, **how)
        return decode(b"".join(encode(result)), type(result))


def test_an_uploaded_mosaic_outlasts_an_outage_and_its_vrt_is_only_copied(src, expected, dehazer, tmp_path):
    files = read_tree(src) | {"mosaic.vrt": vrt(src / "tile_0_0.tif", relative=0)}
    with closing(JobStore(f"sqlite:///{tmp_path}/jobs.db", open_storage(tmp_path / "files"))) as store:
        job = submit(store, files, options=dehazer.pin(Options()))
        with Runner(store, Distant(dehazer), lease_seconds=2):
            wait_for(lambda: current(store, job).error_message == "away", 60)
            assert finished(store, job).status == "succeeded"
        assert read_tree(store.outputs(job).root) == expected | {"mosaic.vrt": files["mosaic.vrt"]}
        assert b"".join(job_report(store, "ann", job.id)).count(b'<img alt="After"') == len(PARTS)


def test_a_job_on_s3_and_postgresql_gives_what_a_run_gives(src, expected, dehazer, minio, postgres):
    bucket = minio.new_bucket()
    write_tree(f"{bucket}/in", read_tree(src))
    request = JobRequest(dehazer.pin(Options()), source=f"{bucket}/in", destination=f"{bucket}/out")
    with (
        closing(JobStore(postgres.new_database(), open_storage(f"{bucket}/service"))) as store,
        Runner(store, LocalProcessor(dehazer)),
    ):
        job, _ = store.create("ann", request)
        assert finished(store, job).status == "succeeded"
        assert all(each.steadied for each in results(store, job).values())
    assert read_tree(f"{bucket}/out") == expected
