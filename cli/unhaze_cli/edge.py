"""`unhaze edge`."""

import json
import os
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from unhaze.core.options import DECLARED, DEFAULT_MODEL
from unhaze.core.text import printable
from unhaze_cli.models import keep_syncing
from unhaze_cli.options import dehazing_options
from unhaze_edge.settings import AgentSettings

_POSITIVE = click.FloatRange(0, min_open=True)


class _Listed(click.types.StringParamType):
    envvar_list_splitter = ","  # as in the gateway's variables


def _option(*names: str, variable: str, **more: Any) -> Any:
    return click.option(*names, envvar=f"UNHAZE_{variable}", show_envvar=True, **more)


_data_dir = _option(
    "--data-dir",
    variable="DATA_DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default="unhaze-data",
    help="Where the device keeps its models and results.",
)


@click.group("edge")
def command() -> None:
    """Run on a drone: sync models at base, and dehaze offline."""


@command.command("sync")
@_option(
    "--from",
    "src",
    variable="MODELS",
    required=True,
    metavar="SRC",
    help="A published folder, an s3:// prefix, or a gateway's URL, with the key in UNHAZE_API_KEY.",
)
@_option(
    "--trust",
    variable="TRUST",
    type=_Listed(),
    multiple=True,
    required=True,
    metavar="KEYFILE.pub",
    help="A public key that may sign it.",
)
@_data_dir
@_option(
    "--model",
    "models",
    variable="EDGE_MODEL",
    type=_Listed(),
    multiple=True,
    metavar="NAME",
    show_default="those already here",
    help=f"A model to take beside {DEFAULT_MODEL}.",
)
@click.option("--every", type=_POSITIVE, metavar="SECONDS", help="Keep syncing, whether or not it succeeds.")
def sync(src: str, trust: list[str], data_dir: Path, models: list[str], every: float | None) -> None:
    """Fetch the newest release, verify it, and switch to it. If it is cut off, run it again."""
    from unhaze.models.releases.keys import read_trusted
    from unhaze_edge.data_folder import DataFolder
    from unhaze_edge.sync import Sync, open_any_origin

    keys = [Path(path.strip()) for path in trust]
    read_trusted(keys)  # a wrong key file is a wrong setting, which no later round would mend
    syncer = Sync(DataFolder(data_dir), open_any_origin(src, os.environ.get("UNHAZE_API_KEY")), keys, models)

    def step(is_quiet: bool) -> None:
        synced = syncer.run()
        if synced.is_new or not is_quiet:
            release = _release(synced.release.manifest.sequence, synced.release.defaults)
            click.echo(f"{data_dir} is at {release}; {synced.fetched_bytes:,} bytes fetched")

    keep_syncing(step, every)


@command.command("serve")
@_data_dir
@click.option("--host", show_default="127.0.0.1", help="Where to listen. Beyond loopback, keys are needed.")
@click.option("--port", type=click.IntRange(0, 65535), show_default="8000", help="HTTP; 0 takes a free port.")
@click.option("--grpc-port", type=click.IntRange(0, 65535), show_default="8001", help="Triton's protocol.")
@click.option("--provider", metavar="NAME", show_default="auto", help="tensorrt, cuda or cpu.")
@_option("--watch", variable="EDGE_WATCH", type=Path, metavar="DIR", help="Dehaze what a camera writes here.")
@_option("--stream", variable="EDGE_STREAM", metavar="SRC", help="Dehaze /dev/videoN, rtsp://... or a file.")
@_option(
    "--stream-option",
    "stream_options",
    variable="EDGE_STREAM_OPTIONS",
    type=_Listed(),
    multiple=True,
    metavar="NAME=VALUE",
    help="An FFmpeg option for the camera, such as video_size=1920x1080.",
)
@_option(
    "--record/--no-record", variable="EDGE_RECORD", default=AgentSettings.record, help="Record the stream."
)
@_option("--upload", variable="EDGE_UPLOAD", metavar="s3://...", help="Send results here when a link is up.")
@dehazing_options
@_option(
    "--reserve-mb",
    variable="EDGE_RESERVE_MB",
    type=click.IntRange(0),
    default=AgentSettings.reserve_mb,
    help="Disk space that results never take.",
)
@_option(
    "--settle-seconds",
    variable="EDGE_SETTLE_SECONDS",
    type=_POSITIVE,
    default=AgentSettings.settle_seconds,
    help="How long a file must be unchanged before it is taken.",
)
def serve(stream_options: list[str], **arguments: Any) -> None:
    """Serve HTTP and gRPC from the device's models, and dehaze its camera's pictures and stream.

    The server's further settings, such as keys and limits, are those of `unhaze serve`: see docs/edge.md.
    """
    from unhaze_api.gateway import read_keys
    from unhaze_api.grpc.server import GrpcServer
    from unhaze_api.http.server import Server, listen, url_of
    from unhaze_api.settings import load_settings
    from unhaze_edge.agent import open_agent
    from unhaze_edge.live.preview import keep_fresh
    from unhaze_workers import logs, tuning

    if not all("=" in option for option in stream_options):
        raise click.BadParameter("each must be NAME=VALUE", param_hint="--stream-option")
    for_server = ("data_dir", "host", "port", "grpc_port", "provider")
    settings = load_settings(**{name: arguments.pop(name) for name in for_server})
    camera = dict(option.strip().split("=", 1) for option in stream_options)
    on_board = AgentSettings(stream_options=camera, **arguments)
    logs.configure(settings.log_level)
    read_keys(settings)
    with (
        listen(settings.host, settings.port) as http_port,
        listen(settings.host, settings.grpc_port, "--grpc-port") as grpc_port,
        open_agent(settings, on_board) as agent,
        closing(GrpcServer(agent.gateway, grpc_port)) as grpc,
    ):

        def begin_stop() -> None:
            agent.begin_stop()
            grpc.begin_stop()

        server = Server(agent.gateway, begin_stop)
        for router in agent.routers:
            server.config.app.include_router(router)  # type: ignore[union-attr]
        if on_board.stream:
            keep_fresh(http_port)
        server.stop_on_signals()
        tuning.tune_process(frugal=True)
        url = url_of(http_port, agent.gateway)
        preview = f" The stream is at {url}/v1/stream" if on_board.stream else ""
        click.echo(f"The agent is at {url}, with gRPC on port {grpc.port}.{preview}")
        server.run([http_port])


# The agent's own variables say EDGE, since one file holds them beside those of its server.
for _flag in serve.params:
    if _flag.name in DECLARED:
        _flag.envvar = str(_flag.envvar).replace("UNHAZE_", "UNHAZE_EDGE_")


@command.command("status")
@_data_dir
@click.option("--json", "as_json", is_flag=True, help="Print one object.")
def status(data_dir: Path, as_json: bool) -> None:
    """Show the models, the last sync, the agent and the outbox. Exits 1 if stored state is damaged."""
    from unhaze_edge.data_folder import DataFolder
    from unhaze_edge.status import read_status

    facts = read_status(DataFolder(data_dir))
    if as_json:
        click.echo(json.dumps(facts, indent=2))
    else:
        for label, text in _status_rows(facts):
            click.echo(f"{label:<11}{printable(text)}")
    if facts["faults"]:
        raise SystemExit(1)


def _status_rows(facts: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("models", "none synced: the packaged ones serve")] if not facts["release"] else []
    for label, held in ("models", facts["release"]), ("previous", facts["previous"]):
        if held:
            state = "verified" if held["whole"] else "damaged"
            rows.append((label, f"{_release(held['sequence'], held['models'])} ({state})"))
    if last := facts["last_sync"]:
        outcome = f"failed: {last['error']['message']}" if last["error"] else "succeeded"
        rows.append(
            ("last sync", f"from {last['source']} at {last['device_time']} (device clock), {outcome}")
        )
    if agent := facts["agent"]:
        providers = ", ".join(sorted(set(agent["providers"].values())))
        rows.append(("agent", f"serving {_release(agent['sequence'], agent['models'])}, on {providers}"))
        rows += [("held up", f"{part}: {fault}") for part, fault in agent["faults"].items()]
    else:
        rows.append(("agent", "running" if facts["running"] else "not running"))
    if outbox := facts["outbox"]:
        rows.append(("outbox", f"{outbox['files']:,} files waiting, {outbox['bytes'] / 1e6:,.1f} MB"))
    if facts["free_bytes"] is not None:
        rows.append(("disk", f"{facts['free_bytes'] / 1e6:,.0f} MB free"))
    for label, meaning in ("failed", "have no result"), ("refused", "stay here, as S3 will not take them"):
        if (listed := facts[label]) and listed["files"]:
            rows.append((label, f"{listed['files']:,} files {meaning}"))
            rows += [("", f"{name}: {message}") for name, message in listed["first"].items()]
    return rows + [("fault", fault) for fault in facts["faults"]]


def _release(sequence: int, models: dict[str, int]) -> str:
    versions = ", ".join(f"{name} version {version}" for name, version in models.items())
    return f"release {sequence}: {versions}" if sequence else f"the packaged {versions}"
