"""What a second run redoes, keeps and refuses: in folders and on a real MinIO."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.models import write_model
from tests.support.pictures import hazy_jpeg
from tests.support.runs import frames, read_tree, write_tree
from unhaze.storage.labels import JOURNAL_NAME

# Runs the command, which sends itself a signal as its fifth picture gets its name.
DYING_RUN = """
import itertools, os, signal, sys
moment, signal_name = sys.argv.pop(1), sys.argv.pop(1)
from unhaze.storage.scratch import PartialFile
renames, rename = itertools.count(1), PartialFile.place
def place(self, target, overwrite):
    fatal = target.suffix == ".JPG" and next(renames) == 5
    if fatal and moment == "before":
        os.kill(os.getpid(), signal.Signals[signal_name])
    rename(self, target, overwrite)
    if fatal and moment == "after":
        os.kill(os.getpid(), signal.Signals[signal_name])
PartialFile.place = place
from unhaze_cli.main import main
main()
"""


@pytest.fixture(params=["folder to folder", "folder to s3", "s3 to folder", "s3 to s3"])
def trees(request, src, dst):
    first, _, second = request.param.split()
    bucket = "s3" in request.param and request.getfixturevalue("minio").new_bucket()
    return f"{bucket}/flight" if first == "s3" else src, f"{bucket}/flight-out/" if second == "s3" else dst


def redone(result):
    assert result.exit_code == 0, result.stderr
    return {name for name, record in result.records.items() if not record["resumed"]}


def test_only_what_has_changed_is_redone(run, trees):
    src, dst = trees
    files = write_tree(src, frames(3) | {"logs/geo.txt": b"one"})
    first = run(src, dst)
    assert redone(first) == files.keys() == read_tree(dst).keys()
    second = run(src, dst)
    assert redone(second) == redone(run(src, dst, "--overwrite")) == set()
    for record in (first.records, second.records):
        assert record["DJI_0001.JPG"]["haze_level"] == pytest.approx(0.4)

    write_tree(src, {"DJI_0001.JPG": hazy_jpeg(seed=9), "logs/geo.txt": b"two"})
    assert redone(run(src, dst, "--overwrite")) == {"DJI_0001.JPG", "logs/geo.txt"}
    full_strength = read_tree(dst)
    assert redone(run(src, dst, "--strength", 0.5)) == frames(3).keys() == redone(run(src, dst))
    assert read_tree(dst) == full_strength


def test_other_peoples_files_and_edited_outputs_are_kept_unless_told_otherwise(run, trees):
    src, dst = trees
    write_tree(src, frames(3))
    write_tree(dst, {"DJI_0000.JPG": b"someone else's", "unrelated.txt": b"stays"})
    run(src, dst)
    retouched = bytearray(read_tree(dst)["DJI_0001.JPG"])
    retouched[-10] ^= 1
    write_tree(dst, {"DJI_0001.JPG": bytes(retouched)})

    for settings in ([], ["--strength", 0.5]):
        result = run(src, dst, *settings)
        assert result.exit_code == 1
        assert [result.records[name]["code"] for name in frames(3)] == [
            "output_exists",
            "output_exists",
            None,
        ]
        assert "--overwrite" in result.stderr
        assert (read_tree(dst)["DJI_0000.JPG"], read_tree(dst)["DJI_0001.JPG"]) == (
            b"someone else's",
            retouched,
        )
    assert redone(run(src, dst, "--overwrite")) == frames(3).keys()
    assert read_tree(dst)["unrelated.txt"] == b"stays"


def test_one_picture_resumes_too_and_another_source_needs_overwrite(run, trees):
    src, dst = (str(tree).rstrip("/") for tree in trees)
    write_tree(src, frames(2))
    assert redone(run(f"{src}/DJI_0000.JPG", f"{dst}/out.jpg")) == {"DJI_0000.JPG"}
    assert redone(run(f"{src}/DJI_0000.JPG", f"{dst}/out.jpg")) == set()
    assert run(f"{src}/DJI_0001.JPG", f"{dst}/out.jpg").exit_code == 1
    assert redone(run(f"{src}/DJI_0001.JPG", f"{dst}/out.jpg", "--overwrite")) == {"DJI_0001.JPG"}
    assert list(read_tree(dst)) == ["out.jpg"]


def test_a_source_replaced_under_the_same_size_and_time_is_noticed(run, src, dst):
    one, two = hazy_jpeg(seed=1), hazy_jpeg(seed=2)
    size = max(len(one), len(two))
    write_tree(src, {"a.jpg": one.ljust(size, b"\0")})
    run(src, dst)
    before = (src / "a.jpg").stat()
    (src / "a.jpg").write_bytes(two.ljust(size, b"\0"))
    os.utime(src / "a.jpg", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(src, dst).records["a.jpg"]["code"] == "output_exists"
    assert redone(run(src, dst, "--overwrite")) == {"a.jpg"}


def test_other_weights_under_the_same_version_are_other_settings(run, src, dst, tmp_path):
    write_tree(src, frames(1))
    run(src, dst)
    assert redone(run(src, dst, repository=write_model(tmp_path / "retrained", gain=1.9))) == {"DJI_0000.JPG"}


def test_both_trees_may_be_moved_and_a_deleted_output_comes_back(run, src, dst, tmp_path):
    write_tree(src, frames(3))
    run(src, dst)
    (dst / "DJI_0001.JPG").unlink()
    assert redone(run(src.rename(tmp_path / "a"), dst.rename(tmp_path / "b"))) == {"DJI_0001.JPG"}


def test_without_its_record_a_right_output_is_accepted_but_never_claimed(run, src, dst):
    write_tree(src, frames(1))
    run(src, dst)
    (dst / JOURNAL_NAME).unlink()
    assert redone(run(src, dst)) == set()
    assert run(src, dst, "--strength", 0.5).records["DJI_0000.JPG"]["code"] == "output_exists"


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_killed_run_is_finished_by_the_next(run, src, dst, tmp_path, fixed_repository, moment):
    files = write_tree(src, frames(12))
    run(src, tmp_path / "undisturbed")
    command = [sys.executable, "-c", DYING_RUN, moment, "SIGKILL", "run", src, dst, "--workers", "1"]
    assert subprocess.run([*command, "--model-repository", fixed_repository]).returncode == -signal.SIGKILL
    left = read_tree(dst).keys()
    assert moment == "after" or any(name.endswith(".part") for name in left)

    assert 0 < len(rest := redone(run(src, dst))) < 12
    assert rest == files.keys() - left
    assert read_tree(dst) == read_tree(tmp_path / "undisturbed")


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_while_replacing_outputs_leaves_old_and_new_known_for_what_they_are(
    run, src, dst, fixed_repository, moment
):
    write_tree(src, frames(12))
    run(src, dst)
    expected = read_tree(dst)
    command = [sys.executable, "-c", DYING_RUN, moment, "SIGKILL", "run", src, dst, "--strength", "0.5"]
    subprocess.run([*command, "--model-repository", fixed_repository])
    replaced = {name for name in expected if read_tree(dst)[name] != expected[name]}
    assert redone(run(src, dst)) == replaced != set()
    assert read_tree(dst) == expected


def test_ctrl_c_finishes_the_files_in_hand_and_says_what_is_left(src, dst, fixed_repository):
    write_tree(src, frames(100))
    command = [sys.executable, "-c", DYING_RUN, "before", "SIGINT", "run", src, dst, "--workers", "1"]
    done = subprocess.run([*command, "--model-repository", fixed_repository], capture_output=True, text=True)
    count = len(read_tree(dst))
    assert done.returncode == 130
    assert f"{count} dehazed, {100 - count} not done" in done.stdout
