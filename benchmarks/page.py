"""The web page in Chromium, on a real gateway. Both run on this machine."""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import click
import cv2
import psutil
from PIL import Image
from playwright.sync_api import Browser, Page

from benchmarks.mosaic import creation_options, generate
from tests.support.browser import chromium, make_job
from tests.support.flights import as_files, exif, fly
from tests.support.gateway import Gateway
from tests.support.pictures import decode, encode, hazy_picture

_ROOT = Path(__file__).parents[1]
_RUNS = 5
# Both give milliseconds by the page's own clock: since its navigation began, and between its frames.
_SHOWN = """selector => new Promise(resolve => {
  const look = () => document.querySelector(selector) ? resolve(performance.now()) : setTimeout(look, 10);
  look();
})"""
_SCROLL = """async () => {
  const times = [];
  while (times.length < 300) {
    scrollBy(0, 40);
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, n) => time - times[n]);
}"""


@click.group(context_settings={"show_default": True}, help=__doc__)
@click.option("--keep", type=Path, help="A folder that keeps the gateway's jobs for the next time.")
@click.pass_context
def main(context: click.Context, keep: Path | None) -> None:
    context.obj = context.with_resource(Gateway(**{"data_dir": keep} if keep else {}))


@main.command()
@click.option("--frames", default=2000)
@click.pass_obj
def flight(gateway: Gateway, frames: int) -> None:
    """How soon a job's view is there, with nothing in the browser's cache, and how it scrolls."""
    with _job(gateway, f"{frames} frames") as folder:
        if folder:
            pixels = hazy_picture(640, 480)
            for n in range(frames):
                tags = exif(n, 46.84 + n // 50 * 2e-4, -91.99 + n % 50 * 2e-4)
                (folder / f"DJI_{n:04}.JPG").write_bytes(encode(pixels, exif=tags))
    opened, spent = [], []
    with chromium() as browser:
        for _ in range(_RUNS):
            page, address = _tab(browser), _address(gateway, f"{frames} frames")
            before = _cpu_seconds()
            page.goto(address)
            opened.append(page.evaluate(_SHOWN, "#flight:has(circle) .file") / 1000)
            spent.append(_cpu_seconds() - before)
        page.wait_for_load_state("networkidle")
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        gaps = page.evaluate(_SCROLL)
        busy = {each["name"]: each["value"] for each in session.send("Performance.getMetrics")["metrics"]}
    print(f"map and gallery after {median(opened):.2f} s, and {median(spent):.2f} s of CPU")
    print(f"scrolling: frames {median(gaps):.0f} ms apart, 95% within {quantiles(gaps, n=20)[-1]:.0f} ms")
    print(f"each takes {1000 * busy['TaskDuration'] / len(gaps):.1f} ms of CPU on the page's thread")


@main.command()
@click.option("--side", default=32768)
@click.option("--cog", is_flag=True, help="With overviews.")
@click.pass_obj
def mosaic(gateway: Gateway, side: int, cog: bool) -> None:
    """The first look at a mosaic and a zoom to 100%, on a gateway that has just started."""
    name = f"mosaic {side} {cog}"
    with _job(gateway, name) as folder:
        if folder:
            generate(folder / "site.tif", side, creation_options("jpeg", cog))
    gateway.stop()
    gateway.start()
    process, whole = psutil.Process(gateway.pid), "#frame .viewer[data-shows=both][aria-busy=false]"
    idle, spent = process.memory_info().rss / 1e6, sum(process.cpu_times()[:2])
    with chromium() as browser:
        page = _tab(browser)
        page.goto(_address(gateway, name) + "?file=site.tif")
        print(f"fitted after {page.evaluate(_SHOWN, whole) / 1000:.1f} s")
        start = time.perf_counter()
        page.keyboard.press("1")
        page.wait_for_selector(f"{whole} output:text-is('100%')", timeout=0)
        print(f"at 100% after {time.perf_counter() - start:.1f} s more")
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    spent = sum(process.cpu_times()[:2]) - spent
    print(f"gateway: {spent:.1f} s of CPU, {idle:.0f} MB idle, {peak:.0f} MB at most")


@main.command()
@click.pass_obj
def pictures(gateway: Gateway) -> None:
    """Makes docs/review.jpg and docs/report.jpg again, from a flight that is cut from a sample."""
    scene = cv2.resize(decode((_ROOT / "samples/aero1.jpg").read_bytes()), None, fx=2, fy=2)
    frames = as_files(fly(scene, (560, 420), 0.85, strips=4, thinning=0.2), with_exif=True).values()
    job = make_job(gateway, {f"DJI_{n:04}.JPG": it for n, it in enumerate(frames, 1)}, name="North field")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 682}, locale="en-GB")
        page.goto(f"{gateway.url}/#/jobs/{job}", wait_until="networkidle")
        _photograph(page, "review")
        page.set_viewport_size({"width": 800, "height": 1240})
        page.goto(f"{gateway.url}/v1/jobs/{job}/report", wait_until="networkidle")
        _photograph(page, "report")


@contextmanager
def _job(gateway: Gateway, name: str) -> Iterator[Path | None]:
    """A folder to fill, which then becomes a job of that name. None if there is one already."""
    client = gateway.client()
    if any(job.name == name for job in client.jobs()):
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
        assert client.wait(client.submit(folder, name=name, independent=True).id).status == "succeeded"


def _tab(browser: Browser) -> Page:
    """With an empty cache, and done with starting."""
    for context in browser.contexts:
        context.close()
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.wait_for_timeout(2000)
    return page


def _address(gateway: Gateway, name: str) -> str:
    return f"{gateway.url}/#/jobs/{next(job.id for job in gateway.client().jobs() if job.name == name)}"


def _cpu_seconds() -> float:
    """Of the gateway and the browser. On a busy machine it says more than the clock."""
    children = psutil.Process().children(recursive=True)
    return sum(sum(each.cpu_times()[:4]) for each in children if "playwright" not in each.exe())


def _photograph(page: Page, name: str) -> None:
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.save(_ROOT / f"docs/{name}.jpg", quality=80, optimize=True)


if __name__ == "__main__":
    main()
