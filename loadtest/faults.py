"""Jobs and requests on two gateways and a Ray cluster, while each of them, S3 and the database fail in turn.

Every result is compared, byte for byte, with that of a quiet run. Needs minio and postgres on PATH.
"""

import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import httpx

import unhaze
from loadtest.driving import judge
from loadtest.offline import go_offline
from tests.support.cluster import TOKEN, Cluster
from tests.support.flights import as_files, fly, terrain
from tests.support.gateway import Gateway
from tests.support.runs import read_tree, write_tree
from tests.support.servers import Minio, Postgres, Server, wait_for
from unhaze.client import Client, Job

JOBS_AT_ONCE = 4
PATIENCE = 600


@dataclass
class Flight:
    """Even ones are prefixes, and odd ones are uploaded. Every third is not steadied."""

    number: int
    folder: Path
    bucket: str
    job: Job | None = field(default=None, init=False)

    @property
    def is_prefix(self) -> bool:
        return self.number % 2 == 0

    @property
    def independent(self) -> bool:
        return self.number % 3 == 2

    def place(self, part: str) -> Path:
        return self.folder / str(self.number) / part

    def prefix(self, part: str) -> str:
        return f"{self.bucket}/{self.number}/{part}"

    def prepare(self, frames: int, size: tuple[int, int]) -> None:
        """No two frames are alike, so a result under the wrong name is seen."""
        step = round(size[0] * 0.3)
        scene = terrain(size[0] + step * (frames - 1), size[1], self.number)
        files = write_tree(self.place("in"), as_files(fly(scene, size, seed=self.number), with_exif=True))
        unhaze.dehaze_folder(self.place("in"), self.place("expected"), independent=self.independent)
        if self.is_prefix:
            write_tree(self.prefix("in"), files)

    def fly(self, client: Client) -> None:
        places = (self.prefix("in"), self.prefix("out")) if self.is_prefix else (self.place("in"),)
        job = client.submit(*places, independent=self.independent)
        client.wait(job.id, PATIENCE, watch=lambda now: setattr(self, "job", now))
        if not self.is_prefix:
            client.download(job.id, self.place("out"))

    def verdicts(self) -> Counter[str]:
        sources, expected = read_tree(self.place("in")), read_tree(self.place("expected"))
        results = read_tree(self.prefix("out") if self.is_prefix else self.place("out"))
        verdicts = Counter(
            "lost" if name not in results else "right" if results[name] == data else "corrupt"
            for name, data in expected.items()
        )
        verdicts["dehazed"] = sum(data != sources[name] for name, data in expected.items())
        verdicts["stray"] = len(results.keys() - expected.keys())
        verdicts["changed sources"] = self.is_prefix and read_tree(self.prefix("in")) != sources
        verdicts["miscounted jobs"] = not self.job or (self.job.status, self.job.done) != (
            "succeeded",
            len(sources),
        )
        return verdicts


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.option("--jobs", default=20)
@click.option("--frames", default=100, help="In each job.")
@click.option("--size", default=(640, 480), type=(int, int), help="Of a frame.")
@click.option("--faults", default=15, help="Spread evenly over the files.")
@click.option("--outage", default=5.0, help="The seconds for which a server stays away.")
@click.option("--ray/--no-ray", default=True, help="Without Ray, the gateways process the pictures.")
def main(jobs: int, frames: int, size: tuple[int, int], faults: int, outage: float, ray: bool) -> None:
    go_offline()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        s3, database = stack.enter_context(Minio()), stack.enter_context(Postgres())
        # Ray gives its workers a low priority, which starves them where everything shares the cores.
        os.environ.update(s3.environment, RAY_worker_niceness="0")
        bucket = s3.new_bucket()
        flights = [Flight(number, folder, bucket) for number in range(jobs)]
        for flight in flights:
            flight.prepare(frames, size)
        cluster = stack.enter_context(Cluster(**s3.environment)) if ray else None
        settings = {"storage": f"{bucket}/own", "database_url": database.new_database(), **s3.environment}
        if cluster:
            settings |= {"ray": cluster.url, "ray_token": TOKEN, "ray_files": 4}
        gateways = [stack.enter_context(Gateway(**settings)) for _ in range(2)]
        clients = [stack.enter_context(Client(gateway.url, patience=PATIENCE)) for gateway in gateways]
        for client in clients:
            client.models()  # a client is patient only with a gateway that has answered once
        menu = [
            ("a gateway killed", partial(_interrupt, gateways[0], outage)),
            *([("a replica killed", partial(_kill_replica, cluster))] if cluster else []),
            ("S3 killed", partial(_interrupt, s3, outage)),
            ("a gateway killed", partial(_interrupt, gateways[1], outage)),
            ("the database killed", partial(_interrupt, database, outage)),
        ]
        start = time.monotonic()
        pool = ThreadPoolExecutor(JOBS_AT_ONCE)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        with _requests(gateways, flights[0].place("in") / "frame_0.jpeg") as answers:
            # Each gateway gets both kinds of job.
            flying = [pool.submit(flight.fly, clients[flight.number // 2 % 2]) for flight in flights]
            struck = _strike(list(islice(cycle(menu), faults)), flights, flying, jobs * frames)
            for error in filter(None, (flown.exception() for flown in flying)):
                click.echo(f"A caller gave up: {error!r}")
        click.echo(f"The jobs took {time.monotonic() - start:.0f} s")
        verdicts = sum((flight.verdicts() for flight in flights), Counter())
        for item in (item for job in clients[0].jobs() for item in clients[0].items(job.id, "failed")):
            click.echo(f"{item.name} failed: {item.code}, {item.message}")
        made = len(list(clients[0].jobs()))
    judge(
        {
            f"faults with files unfinished: {dict(struck)}": struck.total() == faults,
            f"of {jobs * frames:,} files: {dict(verdicts)}": verdicts["right"] == jobs * frames
            and verdicts.keys() == {"right", "dehazed"},
            f"{made} jobs were made, for {jobs} submitted": made == jobs,
            f"requests meanwhile: {dict(answers)}": answers.keys() <= {"right", "status 503", "no answer"},
        }
    )


def _strike(
    faults: list[tuple[str, Callable[[], None]]],
    flights: list[Flight],
    flying: list["Future[None]"],
    total: int,
) -> Counter[str]:
    """Each fault waits for more files to be done than at the last, so that it meets a system at work."""

    def done() -> int:
        return sum(flight.job.done for flight in flights if flight.job)

    struck: Counter[str] = Counter()
    for number, (name, fault) in enumerate(faults):
        goal = max(0.8 * total * number / len(faults), done() + 1)
        wait_for(lambda goal=goal: done() >= goal or all(each.done() for each in flying), PATIENCE, 0.1)
        if done() == total or all(each.done() for each in flying):
            break
        click.echo(f"{done():>6,} files done: {name}")
        fault()
        struck[name] += 1
    return struck


def _interrupt(server: Server, seconds: float) -> None:
    server.stop()
    time.sleep(seconds)
    server.start()


def _kill_replica(cluster: Cluster) -> None:
    os.kill(min(wait_for(cluster.replicas, PATIENCE, 0.5).values()), signal.SIGKILL)


@contextmanager
def _requests(gateways: list[Gateway], picture: Path) -> Iterator[Counter[str]]:
    """Sends the picture to each gateway in turn, and counts what comes back."""
    data, answers, over = picture.read_bytes(), Counter[str](), threading.Event()
    expected = unhaze.Dehazer().process(data, picture.name).data

    def ask(gateway: Gateway) -> str:
        try:
            response = gateway.http.post("/v1/dehaze", content=data)
        except httpx.TransportError:
            return "no answer"
        if response.status_code != httpx.codes.OK:
            return f"status {response.status_code}"
        return "right" if response.content == expected else "wrong"

    def keep_asking() -> None:
        for gateway in cycle(gateways):
            if over.wait(0.2):
                return
            answers[ask(gateway)] += 1

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(keep_asking)
        try:
            yield answers
        finally:
            over.set()
    asking.result()


if __name__ == "__main__":
    main()
