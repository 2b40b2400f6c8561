"""A run waits for storage that is away, and stops cleanly if it stays away."""

import errno
import os
import threading

from tests.support.programs import require_program
from tests.support.runs import frames, read_tree, write_tree
from tests.support.servers import Minio
from unhaze.batch.plan import make_plan
from unhaze.batch.run import run_plan
from unhaze.core.options import Options


def test_a_run_outlasts_a_restart_of_s3(src, fixed_dehazer, monkeypatch):
    require_program("minio")
    files, results = write_tree(src, frames(10)), []
    with Minio() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        bucket, restart = server.new_bucket(), threading.Timer(3, server.start)

        def on_file(result):
            results.append(result)
            if len(results) == 2:
                server.stop()
                restart.start()

        run_plan(make_plan(str(src), bucket), fixed_dehazer, Options(), on_file)
        restart.join()
        assert [result.status for result in results] == ["dehazed"] * 10
        assert read_tree(bucket).keys() == files.keys()


def test_a_full_disk_stops_the_run_and_leaves_no_half_file(run, src, dst, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_tree(src, frames(5))
    with monkeypatch.context() as patch:
        patch.setattr("unhaze.batch.run.PATIENCE_SECONDS", 0.3)
        patch.setattr(os, "fsync", full)
        result = run(src, dst)
    assert (result.exit_code, read_tree(dst)) == (1, {})
    assert "5 not done" in result.stderr
    assert "No space left" in result.stderr
    assert run(src, dst).exit_code == 0


def test_a_missing_bucket_or_wrong_credentials_are_one_error_not_one_for_each_file(
    run, src, minio, monkeypatch
):
    write_tree(src, frames(2))
    result = run(src, "s3://no-such-bucket/out")
    assert (result.exit_code, result.records) == (2, {})
    assert "bucket does not exist" in result.stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert run(src, minio.new_bucket()).exit_code == 2
