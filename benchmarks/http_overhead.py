"""POST /v1/dehaze beside the same picture from file to file, with client and server sharing one core.

Both read the source from a file, and write and flush the result. Linux only.
"""

import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import click
import httpx

from benchmarks.frames import hazy_jpeg, seconds
from tests.support.gateway import Gateway
from unhaze import dehaze_file
from unhaze.storage.atomic import write_atomic


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.option("--megapixels", "-m", type=float, multiple=True, default=(1, 9, 20, 50))
@click.option("--repeats", default=7, help="Runs of each size; medians are reported.")
def main(megapixels: tuple[float, ...], repeats: int) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder, Gateway() as gateway, gateway.client() as client:
        src, dst = Path(folder, "hazy.jpg"), Path(folder, "dehazed.jpg")
        ways = [partial(dehaze_file, src, dst), partial(client.dehaze_file, src, dst)]
        ways.append(partial(_as_form, gateway.http, src, dst))
        click.echo("| MP | File to file ms | Raw body ms | Adds | Multipart ms | Adds |\n" + "|---" * 6 + "|")
        for size in megapixels:
            src.write_bytes(hazy_jpeg(size))
            times: list[list[float]] = [[] for _ in ways]
            for _ in range(repeats + 1):  # in turn, so that a busy moment slows all alike
                for way, taken in zip(ways, times, strict=True):
                    taken.append(seconds(way))
                    if dst.read_bytes() == src.read_bytes():
                        raise click.ClickException(f"the {size:g} MP frame was copied: nothing to time")
                    dst.unlink()
            direct, *served = (median(taken[1:]) for taken in times)
            cells = "".join(f" {time * 1e3:.0f} | {time / direct - 1:.1%} |" for time in served)
            click.echo(f"| {size:g} | {direct * 1e3:.0f} |{cells}")


def _as_form(http: httpx.Client, src: Path, dst: Path) -> None:
    write_atomic(dst, http.post("/v1/dehaze", files={"file": src.read_bytes()}).raise_for_status().content)


if __name__ == "__main__":
    main()
