"""`unhaze serve`: the gateway, with its job runner."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Any

import click

SAMPLE = Path("samples/aero1.jpg")


@click.command("serve")
@click.option(
    "--host", show_default="127.0.0.1", help="The address to listen on. Beyond loopback, keys are needed."
)
@click.option("--port", type=click.IntRange(0, 65535), show_default="8000", help="0 takes any free port.")
@click.option(
    "--grpc-port", type=click.IntRange(0, 65535), show_default="8001", help="Triton's gRPC protocol."
)
@click.option("--tls-cert", type=Path, metavar="FILE", help="Serve both ports over TLS, with this PEM chain.")
@click.option("--tls-key", type=Path, metavar="FILE", help="The certificate's private key, in PEM.")
@click.option("--data-dir", type=Path, metavar="DIR", show_default="unhaze-data", help="Where jobs are kept.")
@click.option(
    "--workers", type=click.IntRange(1), show_default="one a core", help="Pictures worked on at once."
)
@click.option(
    "--model-repository", type=Path, metavar="DIR", help="Models to use in place of the packaged ones."
)
@click.option("--models", metavar="SRC", help="Follow a published repository: a folder or an s3:// URL.")
@click.option("--trust", type=Path, multiple=True, metavar="KEYFILE.pub", help="A key that may sign it.")
@click.option(
    "--provider", metavar="NAME", show_default="auto", help="Run networks on tensorrt, cuda or cpu."
)
@click.option("--triton", metavar="HOST:PORT", help="Run networks on a Triton server, over gRPC.")
@click.option(
    "--ray", metavar="URL|local", help="Process pictures on Ray Serve: a cluster's, or a private one."
)
def command(trust: tuple[Path, ...], **arguments: Any) -> None:
    """Serve the HTTP API, the web page and gRPC.

    These and further settings, such as keys, S3 and PostgreSQL, also come from UNHAZE_* variables: see
    docs/serving.md.
    """
    # `unhaze --help` imports this module, and should not wait for a web framework.
    from unhaze_api.gateway import open_gateway, read_keys
    from unhaze_api.grpc.server import GrpcServer
    from unhaze_api.http.server import Server, listen, url_of
    from unhaze_api.settings import load_settings
    from unhaze_workers import logs, tuning

    tuning.limit_arenas()
    settings = load_settings(trust=trust or None, **arguments)
    logs.configure(settings.log_level)
    read_keys(settings)  # nothing listens until the keys are known to suit the address
    # The ports are taken first, so that a second server started by mistake touches no job.
    with (
        listen(settings.host, settings.port) as listener,
        listen(settings.host, settings.grpc_port, "--grpc-port") as grpc_listener,
        open_gateway(settings) as gateway,
        closing(GrpcServer(gateway, grpc_listener)) as grpc,
    ):
        server = Server(gateway, on_stop=grpc.begin_stop)
        server.stop_on_signals()
        tuning.tune_process()
        click.echo(_greeting(url_of(listener, gateway), grpc.port, gateway.keys.required))
        server.run([listener])


def _greeting(url: str, grpc_port: int, needs_key: bool) -> str:
    key = ' -H "Authorization: Bearer $UNHAZE_API_KEY"' if needs_key else ""
    picture = SAMPLE.as_posix() if SAMPLE.exists() else "photo.jpg"
    return (
        f"unhaze is at {url} (web page) and {url}/docs (API), with gRPC on port {grpc_port}. Try:\n\n"
        f"  curl -f{key} --data-binary @{picture} {shlex.quote(f'{url}/v1/dehaze')} -o dehazed.jpg\n"
    )
