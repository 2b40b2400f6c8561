"""A real `unhaze serve` process on loopback."""

import http.client
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import Server, free_port
from unhaze.client import Client

UNHAZE = [sys.executable, "-c", "from unhaze_cli.main import main; main()"]
KEYS = "ann:ann-0123456789abcdef,bob:bob-0123456789abcdef"
ANN, BOB = ({"authorization": f"Bearer {name}-0123456789abcdef"} for name in ("ann", "bob"))


def environment(**settings):
    """This process's variables, with no proxy and only the given settings (`api_keys=...`, or `AWS_...`)."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("UNHAZE_", "AWS_"))}
    # The tests' own dehazer follows this one too.
    kept["UNHAZE_MODEL_REPOSITORY"] = os.environ.get("UNHAZE_MODEL_REPOSITORY", "")
    named = {name if name.isupper() else f"UNHAZE_{name.upper()}": value for name, value in settings.items()}
    # Unless a test brings its own S3, boto3 finds no credentials, and so calls nothing.
    closed = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    closed |= {"no_proxy": "*", "AWS_EC2_METADATA_DISABLED": "true"}
    closed["UNHAZE_GRPC_PORT"] = "0"  # so that several gateways can run at once
    return kept | closed | {name: str(value) for name, value in named.items()}


def with_option(declaration):
    """Python that runs the rest of its command line with one more field in the source of `Options`."""
    return f"""
import sys
from importlib.machinery import SourceFileLoader

def get_code(loader, name, original=SourceFileLoader.get_code):
    if name != "unhaze.core.options":
        return original(loader, name)
    hook = "def __post_init__"
    source = loader.get_source(name).replace(hook, {declaration!r} + "\\n    " + hook)
    return compile(source, loader.path, "exec")

SourceFileLoader.get_code = get_code
code, sys.argv = sys.argv[3], sys.argv[3:]
exec(code)
"""


def answer(connection):
    """The response that comes on a socket, which is then closed."""
    with connection:
        response = http.client.HTTPResponse(connection)
        response.begin()
        return httpx.Response(response.status, headers=response.getheaders(), content=response.read())


def problem(response):
    """The status and code of a response, which must be a problem document."""
    assert response.headers["Content-Type"] == "application/problem+json", response
    document = response.json()
    assert document["status"] == response.status_code
    assert document["request_id"] == response.headers["X-Request-ID"]
    assert document["detail"]
    return response.status_code, document["code"]


class Gateway(Server):
    """`with Gateway(workers=1) as gateway:`. `stop()` is SIGKILL; `start()` then reuses the port and data."""

    def __init__(self, wrapper=(), **settings):
        """`wrapper` is a command that runs the rest of its line, such as prlimit."""
        super().__init__()
        self._wrapper = wrapper
        self.settings = {"grpc_port": free_port()} | settings
        self.grpc_address = f"127.0.0.1:{self.settings['grpc_port']}"
        certificate = settings.get("tls_cert")
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        self.data_dir = settings.get("data_dir", self.folder / "data")
        trust = ssl.create_default_context(cafile=certificate) if certificate else False
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=trust)

    def client(self, api_key=None):
        return Client(self.url, api_key)

    def begin(self, method, path, length, sent=b"", **headers):
        """The socket of a request that has declared `length` bytes and sent only `sent`. See `answer`."""
        headers = {"Host": "localhost", "Content-Length": length} | headers
        lines = [
            f"{method} {path} HTTP/1.1",
            *(f"{name}: {value}" for name, value in headers.items()),
            "",
            "",
        ]
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        connection.sendall("\r\n".join(lines).encode() + sent)
        return connection

    def terminate(self, number=signal.SIGTERM):
        """Asks for a graceful stop, and returns the process to wait for."""
        self._process.send_signal(number)
        return self._process

    def output(self):
        return (self.folder / "log").read_text()

    def log(self):
        return [json.loads(line) for line in re.findall(r"^\{.*\}$", self.output(), re.MULTILINE)]

    def metric(self, name, headers=None, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics", headers=headers).text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def __exit__(self, *_):
        self.http.close()
        super().__exit__()

    def _launch(self, **options):
        command = [*UNHAZE, "serve", "--port", str(self.port), "--data-dir", str(self.data_dir)]
        return subprocess.Popen([*self._wrapper, *command], env=environment(**self.settings), **options)

    def _answers(self):
        try:
            return bool(self.http.get("/readyz").raise_for_status())  # it answers only once it is ready
        except httpx.TransportError:
            return False
