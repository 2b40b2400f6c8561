import random

import pytest

from tests.support.cluster import TOKEN
from tests.support.gateway import Gateway, problem
from tests.support.pictures import hazy_jpeg
from tests.support.servers import free_port, wait_for
from unhaze.storage import open_storage
from unhaze_workers.replicas.locations import AllowedLocations, LocationRefusedError
from unhaze_workers.replicas.wire import SignatureError, Signer
from unhaze_workers.settings import WorkerSettings

SIGNER = Signer(TOKEN)


def flips(data):
    chance = random.Random(0)
    for place in range(len(data)):
        yield data[:place] + bytes([data[place] ^ chance.randrange(1, 256)]) + data[place + 1 :]


def test_only_a_call_that_was_signed_is_accepted():
    body = b"a call"
    header = SIGNER.sign_call([body[:2], body[2:]])
    SIGNER.check_header(header, len(body))
    SIGNER.check_call(header, body)
    assert TOKEN not in header + repr(SIGNER)
    headers = ["", "é", Signer("another").sign_call([body])]
    for wrong, length in [*((each, len(body)) for each in headers), (header, len(body) + 1)]:
        with pytest.raises(SignatureError):
            SIGNER.check_header(wrong, length)
    for wrong in body + b".", *flips(body):
        with pytest.raises(SignatureError):
            SIGNER.check_call(header, wrong)


def test_a_reply_must_be_whole_and_for_its_own_call():
    reply = b"a reply" + SIGNER.sign_reply("call", [b"a reply"])
    SIGNER.check_reply("call", reply)
    for call, wrong in [("other", reply), *(("call", each) for each in (b"", reply[:-1], *flips(reply)))]:
        with pytest.raises(SignatureError):
            SIGNER.check_reply(call, wrong)


def test_a_replica_uses_only_the_jobs_folder_and_the_prefixes_that_it_was_given(tmp_path):
    def allowed(location, **settings):
        try:
            AllowedLocations.of(WorkerSettings(data_dir=tmp_path, **settings)).check(location)
        except LocationRefusedError:
            return False
        return True

    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/link").symlink_to(tmp_path / "models")
    names = ["jobs/1/in", "", "jobs", "models", "jobs-old/1", "jobs/../models", "jobs/link"]
    assert [name for name in names if allowed(open_storage(tmp_path / name).location)] == ["jobs/1/in"]
    assert allowed("s3://any/where")

    settings = {"storage": "s3://ours/gateway", "s3_prefixes": ["ann:s3://theirs/ann/"]}
    good = ["s3://ours/gateway/jobs/1/in", "s3://theirs/ann", "s3://theirs/ann/out"]
    bad = ["s3://ours/models", "s3://theirs/anne", str(tmp_path / "jobs/1/in")]
    assert [each for each in good + bad if allowed(each, **settings)] == good


def test_while_the_replicas_are_away_pictures_are_refused_and_jobs_wait():
    with Gateway(ray=f"http://127.0.0.1:{free_port()}", ray_token=TOKEN) as gateway:
        assert problem(gateway.http.post("/v1/dehaze", content=hazy_jpeg())) == (503, "replicas_unavailable")
        assert gateway.http.get("/v1/models").json()["models"][0]["provider"] is None
        job = gateway.http.post("/v1/jobs", files={"files": ("a.jpg", hazy_jpeg())}).json()
        job = wait_for(lambda: (now := gateway.http.get(f"/v1/jobs/{job['id']}").json())["code"] and now)
        assert (job["code"], job["failed"]) == ("replicas_unavailable", 0)
