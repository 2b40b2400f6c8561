"""Real MinIO and PostgreSQL servers on loopback, which a test may stop and start again."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

import pytest

from tests.support.programs import require_program

ACCESS_KEY = "unhaze-tests"
SECRET_KEY = "unhaze-tests-secret"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, timeout=30.0, interval=0.02):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {timeout:g} s")
        time.sleep(interval)
    return value


class Server:
    """A process with a port and a folder, both of which outlive `stop()`. Use it as a context manager."""

    stop_signal = signal.SIGKILL
    start_seconds = 60

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"unhaze-{type(self).__name__.lower()}-"))
        self._process = None

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            self._process = self._launch(stdout=output, stderr=output, cwd=self.folder)
        wait_for(lambda: self._process.poll() is not None or self._answers(), self.start_seconds, 0.05)
        if self._process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")

    def stop(self):
        """Stops abruptly, as a crash would."""
        if self._process:
            self._process.send_signal(self.stop_signal)
            self._process.wait()
            self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Minio(Server):
    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def environment(self):
        """The variables that point boto3 at this server, and at nothing else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def client(self):
        import boto3
        from botocore.config import Config

        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name="us-east-1",
            config=Config(proxies={}),
        )

    def new_bucket(self):
        """The s3:// URL of an empty bucket."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.client().create_bucket(Bucket=name)
        return f"s3://{name}"

    def _launch(self, **options):
        command = [shutil.which("minio"), "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"]
        environment = {
            "HOME": str(self.folder),
            "PATH": os.environ["PATH"],
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        return subprocess.Popen(command, env=environment, **options)

    def _answers(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(f"{self.endpoint}/minio/health/cluster", timeout=2).close()
        except OSError:
            return False
        return True


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # "immediate": the next start goes through crash recovery

    def url(self, database):
        return f"postgresql://unhaze@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def _connect(self):
        import psycopg

        return psycopg.connect(self.url("postgres"), autocommit=True, connect_timeout=2)

    def _launch(self, **options):
        programs = Path(shutil.which("postgres")).resolve().parent
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.folder, "nobody")
            options["user"] = "nobody"
        if not (self.folder / "data").exists():
            arguments = [
                "-D",
                "data",
                "-U",
                "unhaze",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-locale",
                "--no-sync",
            ]
            subprocess.run([programs / "initdb", *arguments], check=True, **options)
        arguments = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return subprocess.Popen([programs / "postgres", *arguments], **options)

    def _answers(self):
        import psycopg

        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True


@pytest.fixture(scope="session")
def minio_server():
    require_program("minio")
    with Minio() as server:
        yield server


@pytest.fixture
def minio(minio_server, monkeypatch):
    """A shared MinIO, with this process and its children pointed at it. To stop one, make your own."""
    for name, value in minio_server.environment.items():
        monkeypatch.setenv(name, value)
    return minio_server


@pytest.fixture(scope="session")
def postgres():
    """A shared PostgreSQL. To stop one, make your own."""
    require_program("postgres")
    with Postgres() as server:
        yield server
