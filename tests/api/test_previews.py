import pytest

from tests.support.gateway import ANN, BOB, KEYS, Gateway, problem
from tests.support.mosaics import write_tiff
from tests.support.pictures import decode, difference, hazy_jpeg, hazy_picture
from tests.support.videos import write_video

HAZY = hazy_jpeg(700, 600)


@pytest.fixture(scope="module")
def server():
    with Gateway(api_keys=KEYS) as gateway:
        gateway.http.headers.update(ANN)
        yield gateway


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    pixels = hazy_picture(700, 600).astype("u2") * 16
    return write_tiff(tmp_path_factory.mktemp("deep") / "a.tif", pixels).read_bytes()


@pytest.fixture(scope="module")
def job(server, deep):
    tree = {"a/b #1.jpg": HAZY, "deep.tif": deep, "cut.jpg": HAZY[:2000], "geo.txt": b"1"}
    made = server.http.post("/v1/jobs?independent=true", files=[("files", file) for file in tree.items()])
    return "/v1/jobs/" + server.client(ANN["authorization"].split()[1]).wait(made.json()["id"]).id


def test_a_jobs_picture_is_shown_whole_and_in_tiles(server, job):
    name = "a/b%20%231.jpg"
    result = decode(server.http.get(f"{job}/files/{name}").content)
    for side, truth in (("before", decode(HAZY)), ("after", result)):
        small = server.http.get(f"{job}/previews/{name}?side={side}&width=70")
        assert (small.headers["Unhaze-Width"], decode(small.content).shape) == ("700", (60, 70, 3))
        assert decode(small.content).mean() == pytest.approx(truth.mean(), abs=1)
        tile = server.http.get(f"{job}/tiles/{name}?side={side}&level=0&x=1&y=1")
        assert difference(decode(tile.content), truth[512:, 512:]) < 4


def test_a_tiff_looks_the_same_in_a_job_and_sent_alone(server, job, deep):
    means = {}
    for side in ("after", "before"):
        in_job = server.http.get(f"{job}/previews/deep.tif?side={side}")
        alone = server.http.post(f"/v1/preview?side={side}", content=deep)
        assert in_job.content == alone.content
        assert ("Unhaze-Haze-Level" in alone.headers) == (side == "after")
        means[side] = decode(alone.content).mean()
    assert means["before"] == pytest.approx(decode(HAZY).mean(), rel=0.1)
    assert means["after"] < means["before"] - 10


def test_previews_need_the_owners_key_each_time(server, job):
    for path in (f"{job}/previews/deep.tif", f"{job}/tiles/deep.tif?level=0&x=0&y=0"):
        kept = {"If-None-Match": server.http.get(path).headers["ETag"]}
        assert server.http.get(path, headers=kept).status_code == 304
        assert problem(server.http.get(path, headers=kept | BOB)) == (404, "job_not_found")
        assert problem(server.http.get(path, headers=kept | {"authorization": ""})) == (401, "unauthorized")
    token = server.http.post(f"{job}/report-link").json()["token"]
    for what, status in (("report", 200), ("archive", 401)):
        assert server.http.get(f"{job}/{what}?token={token}", headers=BOB).status_code == status


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("previews/cut.jpg?side=before", (422, "truncated_file")),
        ("previews/cut.jpg", (404, "file_not_found")),
        ("previews/geo.txt", (415, "unknown_format")),
        ("previews/..%2Fout%2Fdeep.tif?side=before", (404, "file_not_found")),
        ("previews/deep.tif?width=100000", (422, "invalid_request")),
        ("tiles/deep.tif?level=0&x=2&y=0", (422, "invalid_option")),
    ],
)
def test_what_cannot_be_shown_says_why(server, job, path, expected):
    assert problem(server.http.get(f"{job}/{path}")) == expected


def test_a_video_shows_its_first_frame(server, tmp_path):
    frame = hazy_picture()
    write_video(tmp_path / "a.mp4", [frame] * 2)
    shown = server.http.post("/v1/preview?side=before", content=(tmp_path / "a.mp4").read_bytes())
    assert difference(decode(shown.content), frame) < 8
