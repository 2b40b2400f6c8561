"""`unhaze models`."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unhaze.core.text import printable
from unhaze.errors import ModelError, UnhazeError
from unhaze.models.repository import ModelRepository, packaged_root

if TYPE_CHECKING:
    from unhaze.models.releases.manifest import Manifest
    from unhaze.models.releases.publish import Publisher

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_key_option = click.option("--key", type=_FILE, required=True, help="The private key to sign with.")
_earlier_keys_option = click.option(
    "--trust", type=_FILE, multiple=True, help="When changing keys: the public key of the last release."
)
_repository_option = click.option(
    "--model-repository",
    type=_FOLDER,
    envvar="UNHAZE_MODEL_REPOSITORY",
    show_envvar=True,
    help="A folder of models to use in place of the packaged ones.",
)


@click.group("models")
def command() -> None:
    """Inspect, verify and publish the models."""


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print an array with an object for each model.")
@_repository_option
def list_models(as_json: bool, model_repository: Path | None) -> None:
    """Show each model's default version, size and scores."""
    repository = ModelRepository(model_repository)
    models = [model.summary() for model in repository.models()]
    if as_json:
        click.echo(json.dumps(models, indent=2))
        return
    if not models:
        raise ModelError(f"{repository.root} holds no models")
    datasets = list(dict.fromkeys(dataset for model in models for dataset in model["scores"]))
    rows = [["name", "version", "parameters", *datasets]]
    for model in models:
        scores = [_score(model["scores"].get(dataset, {})) for dataset in datasets]
        rows.append([model["name"], str(model["version"]), f"{model['parameters']:,}", *scores])
    _print_table(rows)
    if datasets:
        click.echo("\nScores are PSNR / SSIM. A spectral model has its spectral angle instead of SSIM.")


@command.command("verify")
@click.option(
    "--provider",
    type=click.Choice(["auto", "tensorrt", "cuda", "cpu"]),
    default="auto",
    envvar="UNHAZE_PROVIDER",
    show_envvar=True,
    help="The one provider to try, which must be present. With auto, each that is present.",
)
@click.option("--triton", metavar="HOST:PORT", help="Try the models on this Triton server instead.")
@_repository_option
def verify(provider: str, triton: str | None, model_repository: Path | None) -> None:
    """Run each model on this machine's providers, and compare it with its reference outputs.

    Exits 1 if any is refused. TensorRT's engines are built and cached, which can take minutes.
    """
    from unhaze.models.providers import Providers, why_absent
    from unhaze.models.trial import try_model

    repository = ModelRepository(model_repository)
    if not (models := repository.models()):
        raise ModelError(f"{repository.root} holds no models")
    if triton:
        from unhaze.models.triton import Triton

        server = Triton(triton)
        trials = [try_model(model, "triton", lambda model, _: server.open(model)) for model in models]
    else:
        providers = Providers(provider)
        names = providers.candidates()
        for name in ("tensorrt", "cuda") if provider == "auto" else ():
            if name not in names:
                click.echo(f"{name} is not tried: {why_absent(name)}", err=True)
        trials = [try_model(model, name, providers.open_on) for model in models for name in names]
    rows = [["name", "version", "provider", "drift", "ms a thumbnail", "result"]]
    for trial in trials:
        figures = ["-" if figure is None else f"{figure:.2f}" for figure in (trial.drift, trial.milliseconds)]
        result = f"refused: {trial.refusal}" if trial.refusal else "ok"
        rows.append([trial.model.name, str(trial.model.version), trial.provider, *figures, result])
    _print_table(rows)
    click.echo("\nDrift is the largest difference from the reference outputs, in levels of 255.")
    if any(trial.refusal for trial in trials):
        raise SystemExit(1)


@command.command("keygen")
@click.argument("keyfile", type=click.Path(dir_okay=False, path_type=Path))
def keygen(keyfile: Path) -> None:
    """Make a signing key: KEYFILE, to keep secret, and KEYFILE.pub, for those who follow."""
    from unhaze.models.releases.keys import generate

    public = generate(keyfile)
    click.echo(f"Keep {keyfile} secret. Give {public} to gateways and drones.")


@command.command("publish")
@click.argument("dst")
@_key_option
@click.option(
    "--from", "folder", type=_FOLDER, show_default="the packaged ones", help="The models to publish."
)
@_earlier_keys_option
def publish(dst: str, key: Path, folder: Path | None, trust: tuple[Path, ...]) -> None:
    """Publish models to DST, a folder or an s3:// prefix. The highest version of each becomes its default."""
    _show(_publisher(dst, key, trust).publish(ModelRepository(folder or packaged_root())), dst)


@command.command("rollback")
@click.argument("dst")
@_key_option
@_earlier_keys_option
def rollback(dst: str, key: Path, trust: tuple[Path, ...]) -> None:
    """Return DST to the default versions that it had before its last release."""
    _show(_publisher(dst, key, trust).rollback(), dst)


@command.command("sync")
@click.option("--from", "src", required=True, metavar="SRC", help="A published folder or s3:// prefix.")
@click.option("--trust", type=_FILE, multiple=True, required=True, help="A public key that may sign it.")
@click.option("--to", type=Path, required=True, metavar="DIR", help="Triton's repository is DIR/repository.")
@click.option("--triton", metavar="HOST:PORT", help="A Triton to tell when there is something to load.")
@click.option(
    "--keep",
    type=click.IntRange(0),
    show_default="all",
    help="How many of each model's newest versions to hold.",
)
@click.option("--every", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="Keep following.")
def sync(src: str, to: Path, every: float | None, **choices: Any) -> None:
    """Keep a verified copy of a published repository, for Triton to load from."""
    from unhaze.models.releases.local import LocalCopy
    from unhaze.models.releases.origins import StoredOrigin
    from unhaze.models.releases.triton_copy import TritonCopy

    copy = TritonCopy(LocalCopy(to), StoredOrigin(src), **choices)

    def step(is_quiet: bool) -> None:
        if manifest := copy.refresh():
            _show(manifest, str(to))

    keep_syncing(step, every)


def keep_syncing(step: Callable[[bool], None], every: float | None) -> None:
    """Take one step or, with `every`, go on for ever. A step is told whether the one before it succeeded.

    It runs on the main thread, so that Ctrl-C ends it. An error that lasts is printed once.
    """
    complaint = None
    while True:
        try:
            step(complaint == "")
            complaint = ""
        except UnhazeError as error:
            if every is None:
                raise
            if str(error) != complaint:
                click.echo(f"Error: {printable(complaint := str(error))}", err=True)
        if every is None:
            return
        time.sleep(every)


def _publisher(dst: str, key: Path, trust: tuple[Path, ...]) -> "Publisher":
    from unhaze.models.releases import keys, publish

    return publish.Publisher(dst, keys.read_private(key), keys.read_trusted(trust))


def _show(manifest: "Manifest", place: str) -> None:
    defaults = ", ".join(f"{name} version {version}" for name, version in manifest.defaults().items())
    click.echo(f"{place} is at release {manifest.sequence}: {defaults}")


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _score(score: dict[str, float]) -> str:
    if {"psnr", "angle"} <= score.keys():
        return f"{score['psnr']:.2f} dB / {score['angle']:.2f}°"
    return f"{score['psnr']:.2f} dB / {score['ssim']:.3f}" if {"psnr", "ssim"} <= score.keys() else "-"
