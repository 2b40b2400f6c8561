"""Makes the archives in stored/, which hold what release 0.1.0 (commit a6e2e51) stores and puts out.

They are a record, so make them again only to add to them. Run this in a checkout of that commit:

    PYTHONPATH=.:api:workers:edge:training:cli:TODAYS_CHECKOUT python -m tests.release.make_fixtures
"""

import json
import os
import re
import sqlite3
import subprocess
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path
from shutil import copytree

import click
import numpy as np

import unhaze
from tests.release import interfaces
from tests.support.edge import Agent, frame, status
from tests.support.flights import as_files, fly, terrain
from tests.support.gateway import UNHAZE, Gateway, environment
from tests.support.pictures import clear_jpeg
from tests.support.publishing import write_version
from tests.support.runs import write_tree
from tests.support.servers import wait_for
from unhaze_cli.main import main

STORED = Path(__file__).resolve().with_name("stored")
RELEASE = Path(unhaze.__file__).resolve().parents[1]


def run(*arguments):
    subprocess.run([*UNHAZE, *arguments], env=environment(), check=True)


def write_flights(folder):
    for seed, name in enumerate(("north", "south")):
        crops = fly(terrain(420, 160, seed), (220, 160), stops=0.3, thinning=0.2, seed=seed)
        write_tree(folder / name, as_files(crops, with_exif=True) | {"marks.MRK": b"1\t46.84\t-91.99\n"})
    write_tree(folder, {"clear.jpg": clear_jpeg(96, 64)})


def jobs():
    """Three jobs on the same files, and a gateway that was killed: two of them are unfinished."""
    write_flights(Path("flight"))
    with Gateway(workers=1) as gateway, gateway.client() as client:
        with closing(sqlite3.connect(gateway.data_dir / "jobs.sqlite", isolation_level=None)) as database:

            def stop_at(name, column, condition, reached):
                """Submit a job that gets no further than a write which the database refuses."""
                database.execute(
                    f"CREATE TRIGGER {name} BEFORE UPDATE OF {column} ON frames "
                    f"WHEN NEW.{column} IS NOT NULL AND {condition} BEGIN SELECT RAISE(ABORT, 'held'); END"
                )
                job = client.submit("flight", strength=0.9, name=name)
                count = f"SELECT count({column}) FROM frames WHERE job_id = ?"
                wait_for(lambda: database.execute(count, [job.id]).fetchone()[0] >= reached, 120)

            client.wait(client.submit("flight", strength=0.9, name="finished").id)
            stop_at("steadying", "field", "NEW.folder = 'south'", 4)
            stop_at("estimating", "sighting", "NEW.position > 3", 3)
            gateway.stop()
            database.executescript("DROP TRIGGER steadying; DROP TRIGGER estimating")
        copytree(gateway.data_dir, "data")


def folder():
    write_flights(Path("flight"))
    run("run", "flight", "dehazed")


def publish(copy):
    """Two releases of a stand-in network, each taken up by the command `copy`. Its private key is deleted."""
    with tempfile.TemporaryDirectory() as made:
        run("models", "keygen", "signing")
        for version in 1, 2:
            write_version(Path(made), version)
            run("models", "publish", "published", "--key", "signing", "--from", made)
            run(*copy, "--from", "published", "--trust", "signing.pub")
    Path("signing").unlink()


def published():
    publish(["models", "sync", "--to", "copy"])


def drone():
    """A drone that has synced twice and flown twice, with its card emptied between. Nothing is uploaded."""
    publish(["edge", "sync", "--data-dir", "data"])
    card = Path("card").resolve()
    with Agent(edge_watch=card) as agent:
        agent.data_dir = Path("data").resolve()
        agent.start()
        for seed in 0, 1:
            write_tree(card, {"DCIM/DJI_0001.PNG": frame(seed)})
            wait_for(lambda: status("data")["outbox"]["files"] == seed + 1, 120)  # noqa: B023
            if not seed:
                (card / "DCIM/DJI_0001.PNG").unlink()
        write_tree(card, {"DCIM/marks.MRK": b"1\t46.84\t-91.99\n"})
        wait_for(lambda: status("data")["outbox"]["files"] == 3, 120)
        agent.terminate().wait()


def outputs():
    with tempfile.TemporaryDirectory() as scratch:
        inputs, models = interfaces.write_inputs(Path("inputs").resolve()), Path(scratch, "models")
        with Gateway(model_repository=interfaces.only_fast_2(models)) as gateway:
            for interface in interfaces.INTERFACES:
                out = Path(tempfile.mkdtemp(dir=scratch))
                np.savez(interface.__name__, **interface(inputs, out, models, gateway))


def commands():
    """Each command, with those of its flags that the manual shows."""
    manual = "".join(page.read_text("utf-8") for page in [RELEASE / "README.md", *RELEASE.glob("docs/*.md")])
    shown, found = set(re.findall(r"--[\w-]+", manual)), {}

    def visit(command, words):
        if isinstance(command, click.Group):
            for name in command.list_commands(None):
                visit(command.get_command(None, name), [*words, name])
        else:
            flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
            found[" ".join(words)] = " ".join(sorted(flags & shown))

    visit(main, [])
    (STORED / "commands.json").write_text(json.dumps(found, indent=2) + "\n")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    commands()
    for make in jobs, folder, published, drone, outputs:
        with tempfile.TemporaryDirectory() as made:
            os.chdir(made)
            make()
            for path in filter(Path.is_file, Path().rglob("*")):
                for place in tempfile.gettempdir(), RELEASE:
                    assert f"{place}/".encode() not in path.read_bytes(), f"{path} names {place}"
            with tarfile.open(STORED / f"{make.__name__}.tar.xz", "w:xz") as archive:
                archive.add(".", filter=anonymous)
            os.chdir(RELEASE)
