"""Gateways in front of a real Ray. The tests share one cluster, whose second node the last one removes."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from tritonclient.grpc import InferenceServerClient

from tests.support.cluster import TOKEN, Cluster, require_ray
from tests.support.crashing import endless_tiff
from tests.support.gateway import Gateway, problem
from tests.support.pictures import decode, difference, encode, hazy_jpeg, hazy_picture
from tests.support.runs import read_tree, write_tree
from tests.support.servers import wait_for
from tests.support.tensors import pixels
from tests.support.triton import Triton
from unhaze.batch.file_task import FileTask
from unhaze.core.options import Options
from unhaze.errors import UnhazeError
from unhaze.models.repository import ModelRepository
from unhaze.storage import open_storage
from unhaze_api.errors import SettingsError
from unhaze_api.gateway import open_gateway
from unhaze_api.settings import Settings
from unhaze_workers.replicas.remote import RemoteProcessor, Replicas
from unhaze_workers.replicas.wire import Signer

HAZY = hazy_jpeg()
FRAME = hazy_jpeg(2000, 1500)
FILES = 60


@pytest.fixture(scope="module")
def cluster(minio_server):
    with Cluster(**minio_server.environment) as running:
        yield running


@pytest.fixture(scope="module")
def on_ray(cluster, minio_server):
    settings = {"storage": minio_server.new_bucket(), "ray_files": 8, **minio_server.environment}
    with Gateway(ray=cluster.url, ray_token=TOKEN, **settings) as running:
        yield running


@pytest.fixture(scope="module")
def in_process():
    with Gateway() as running:
        yield running


@pytest.fixture
def flight(minio, in_process):
    """A bucket whose `in` holds a flight, and the outputs that a job on it must give."""
    bucket = minio.new_bucket()
    names = [f"DJI_{number:04}.JPG" for number in range(FILES)]
    write_tree(f"{bucket}/in", dict.fromkeys(names, FRAME))
    return bucket, dict.fromkeys(names, in_process.http.post("/v1/dehaze", content=FRAME).content)


@contextmanager
def under_load(gateway):
    """Six callers, none of whose requests may fail."""
    over = threading.Event()

    def call():
        while not over.is_set():
            gateway.http.post("/v1/dehaze", content=FRAME).raise_for_status()

    with ThreadPoolExecutor(6) as pool:
        callers = [pool.submit(call) for _ in range(6)]
        try:
            yield
        finally:
            over.set()
    for caller in callers:
        caller.result()


def finishes_whole_despite(fault, gateway, flight):
    bucket, expected = flight
    with closing(gateway.client()) as client:
        job = client.submit(f"{bucket}/in", f"{bucket}/out")
        wait_for(lambda: client.job(job.id).done >= 5, 60)
        assert client.job(job.id).done < FILES - 10, "the job ran out of files before the fault"
        fault()
        job = client.wait(job.id, timeout=120)
    assert (job.status, job.done) == ("succeeded", FILES)
    outputs = read_tree(f"{bucket}/out")
    assert outputs.keys() == expected.keys()
    assert all(
        difference(decode(data), decode(expected["DJI_0000.JPG"])) < 0.5 for data in set(outputs.values())
    )


def pictures_from(gateway, folder):
    """From each model, a request's; from the default one, gRPC's and a job's too."""
    hazy = hazy_picture(640, 480)
    png = encode(hazy, "PNG")
    files = [
        gateway.http.post("/v1/dehaze", params={"model": model}, content=png).raise_for_status().content
        for model in ModelRepository().names()
    ]
    write_tree(folder, {"a.png": png})
    with closing(gateway.client()) as client, InferenceServerClient(gateway.grpc_address) as grpc:
        job = client.wait(client.submit(folder).id, timeout=60)
        files.append(gateway.http.get(f"/v1/jobs/{job.id}/files/a.png").raise_for_status().content)
        pictures = [*map(decode, files), grpc.infer("fast", pixels(hazy)).as_numpy("dehazed")[0]]
    assert all(difference(picture, hazy) > 1 for picture in pictures)
    return np.array(pictures, int)


@pytest.fixture(scope="class")
def triton():
    with Triton(ModelRepository().root, load=["fast-field"]) as running:
        yield running


@pytest.fixture(scope="class")
def on_both(triton, minio_server):
    require_ray()
    with Gateway(ray="local", triton=triton.url, workers=1, **minio_server.environment) as running:
        yield running


class TestPrivateRayWithTriton:
    def test_in_process_on_ray_and_on_ray_with_triton_give_the_same_pictures(
        self, in_process, on_ray, on_both, triton, tmp_path
    ):
        wanted = pictures_from(in_process, tmp_path)
        for gateway, provider in (on_ray, "cpu"), (on_both, "triton"):
            assert np.abs(pictures_from(gateway, tmp_path) - wanted).max() <= 1
            assert gateway.metric("unhaze_model_provider", model="fast", provider=provider) == 1
        assert triton.client().get_inference_statistics("fast-field").model_stats[-1].inference_count >= 3

    def test_a_job_finishes_when_triton_restarts(self, on_both, triton, flight):
        finishes_whole_despite(lambda: (triton.stop(), triton.start()), on_both, flight)

    def test_ray_ends_with_a_gateway_that_is_killed(self, on_both):
        def descendants(pid):
            lists = Path(f"/proc/{pid}/task").glob("*/children")
            children = [child for listed in lists for child in listed.read_text().split()]
            return children + [below for child in children for below in descendants(child)]

        def is_running(pid):
            try:
                return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
            except OSError:
                return False

        processes = descendants(on_both.pid)
        assert len(processes) > 5
        on_both.stop()
        wait_for(lambda: not any(map(is_running, processes)), 60, 0.1)


def test_a_replicas_error_keeps_its_code(on_ray):
    assert problem(on_ray.http.post("/v1/dehaze", content=HAZY[:-2000])) == (422, "truncated_file")


def test_replicas_answer_only_the_holder_of_the_token(cluster):
    assert httpx.post(cluster.url, content=HAZY, trust_env=False).status_code == 401
    settings = Settings(ray=cluster.url, ray_token="another-token-altogether")
    with pytest.raises(SettingsError, match="UNHAZE_RAY_TOKEN"), open_gateway(settings, jobs=False):
        pass


def test_the_token_does_not_open_a_replicas_own_folders(cluster, minio, tmp_path):
    write_tree(tmp_path, {"private.txt": b"private"})
    folder, bucket = open_storage(tmp_path), open_storage(minio.new_bucket())
    with closing(Replicas(cluster.url, Signer(TOKEN))) as replicas:
        for source, destination in (folder, bucket), (bucket, folder):
            with pytest.raises(UnhazeError) as refusal:
                task = FileTask(source, destination, "private.txt", Options())
                RemoteProcessor(replicas, 1).process(task, alone=False)
            assert refusal.value.code == "location_refused"
    assert not list(bucket.list())


def test_endless_files_let_another_key_in_and_stop_on_the_replicas_with_their_job(cluster, minio, tmp_path):
    def target(link):
        with suppress(FileNotFoundError):
            return str(link.readlink())
        return ""

    def scratch_files():
        folders = (Path(f"/proc/{pid}/fd") for pid in cluster.replicas().values())
        return [link for folder in folders for link in folder.iterdir() if ".unhaze-" in target(link)]

    write_tree(tmp_path / "ann", {f"{number}.tif": endless_tiff() for number in range(5)})
    write_tree(tmp_path / "bob", {"a.jpg": HAZY})
    keys = {name: f"the-secret-of-{name}-for-this-test" for name in ("ann", "bob")}
    settings = {"storage": minio.new_bucket(), "api_keys": ",".join(map(":".join, keys.items()))}
    with (
        Gateway(ray=cluster.url, ray_token=TOKEN, ray_files=4, **settings, **minio.environment) as gateway,
        closing(gateway.client(keys["ann"])) as ann,
        closing(gateway.client(keys["bob"])) as bob,
    ):
        job = ann.submit(tmp_path / "ann")
        wait_for(lambda: len(scratch_files()) >= 4, 60, 0.2)
        assert bob.wait(bob.submit(tmp_path / "bob").id, timeout=60).status == "succeeded"
        assert scratch_files()
        ann.delete(job.id)
        wait_for(lambda: not scratch_files(), 30, 0.2)
        wait_for(lambda: not list(open_storage(f"{settings['storage']}/jobs/{job.id}").list()), 30, 0.2)


def test_a_provider_that_the_replicas_do_not_use_stops_the_start(cluster):
    settings = Settings(ray=cluster.url, ray_token=TOKEN, provider="cuda")
    with pytest.raises(SettingsError, match="run on cpu"), open_gateway(settings, jobs=False):
        pass


@pytest.fixture(scope="class")
def fragile(cluster, tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("storage"))
    cluster.ask("deploy_fragile", folder)
    with Gateway(ray=f"{cluster.url}/fragile", ray_token=TOKEN, ray_files=1, storage=folder) as running:
        yield running


class TestOneFragileReplica:
    def test_load_past_the_queue_is_shed(self, fragile):
        with ThreadPoolExecutor(12) as pool:
            answers = list(pool.map(lambda _: fragile.http.post("/v1/dehaze", content=FRAME), range(12)))
        assert any(answer.is_success for answer in answers)
        assert {problem(answer) for answer in answers if not answer.is_success} == {(503, "busy")}

    def test_one_whose_network_drifts_is_replaced(self, cluster, fragile):
        [sick] = cluster.replicas("fragile").values()
        cluster.spoil(sick)
        wait_for(lambda: set(cluster.replicas("fragile").values()) - {sick}, 60, 0.2)

    def test_a_file_that_kills_replicas_fails_alone(self, fragile, tmp_path):
        write_tree(tmp_path, {"a.jpg": HAZY, "poison.jpg": HAZY, "z.jpg": HAZY})
        with closing(fragile.client()) as client:
            job = client.wait(client.submit(tmp_path).id, timeout=120)
            assert [item.code or item.status for item in client.items(job.id)] == [
                "dehazed",
                "crashed",
                "dehazed",
            ]


def test_replicas_scale_up_under_load_and_back_down(cluster, on_ray):
    wait_for(lambda: len(cluster.replicas()) == 1, 60, 0.2)
    with under_load(on_ray):
        wait_for(lambda: len(cluster.replicas()) == 2, 60, 0.2)
    wait_for(lambda: len(cluster.replicas()) == 1, 60, 0.2)


def losses(gateway):
    return sum(line["message"] == "a replica was lost" for line in gateway.log())


def test_a_job_finishes_when_a_replica_is_killed(cluster, on_ray, flight):
    def kill():
        os.kill(next(iter(cluster.replicas().values())), signal.SIGKILL)

    before = losses(on_ray)
    finishes_whole_despite(kill, on_ray, flight)
    assert losses(on_ray) > before


def test_a_job_finishes_when_a_node_is_removed(cluster, on_ray, flight):
    with under_load(on_ray):
        before, replica = losses(on_ray), wait_for(lambda: cluster.replicas().get("second"), 60, 0.2)

    def cut_the_power():
        os.kill(replica, signal.SIGSTOP)  # or it would outlive its node for long enough to finish its files
        cluster.ask("remove_second_node")
        with suppress(ProcessLookupError):
            os.kill(replica, signal.SIGKILL)

    finishes_whole_despite(cut_the_power, on_ray, flight)
    assert losses(on_ray) > before
    wait_for(lambda: list(cluster.replicas()) == ["head"], 60, 0.2)
