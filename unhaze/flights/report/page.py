"""The page itself, written piece by piece so that only one frame's thumbnails are held at a time."""

import base64
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources

from unhaze.core.file_result import FileResult, verdict_on
from unhaze.core.options import Options
from unhaze.core.text import escape
from unhaze.flights.order import name_order
from unhaze.flights.report import ndvi, plots
from unhaze.formats.exif import Capture

MOST_PREVIEWS = 3000
"""Past this many pictures, an even sample has thumbnails: at 13 KB a pair, browsers begin to struggle."""

Previews = Callable[[str], tuple[bytes, bytes] | None]
"""From a file's name to its JPEG thumbnails before and after, if it has any."""

OPENING = '<!doctype html><html lang="en" class="unhaze-report">'
"""How every report starts, by which an earlier one is known."""

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_CHUNK_CHARACTERS = 64 * 1024


@dataclass(frozen=True)
class Row:
    """One file. Without a `result` it is not done yet."""

    name: str
    result: FileResult | None
    capture: Capture


def render(title: str, options: Options, rows: Iterable[Row], previews: Previews) -> Iterator[bytes]:
    """The report, as chunks of UTF-8."""
    pieces: list[str] = []
    length = 0
    for piece in _page(title, options, sorted(rows, key=lambda row: name_order(row.name)), previews):
        pieces.append(piece)
        if (length := length + len(piece)) > _CHUNK_CHARACTERS:
            yield "".join(pieces).encode()
            pieces, length = [], 0
    yield "".join(pieces).encode()


def _page(title: str, options: Options, rows: Sequence[Row], previews: Previews) -> Iterator[str]:
    results = [row.result for row in rows if row.result]
    pictures = [(row, row.result) for row in rows if row.result and row.result.haze_level is not None]
    pictures.sort(key=lambda each: (each[0].capture.camera, each[0].capture.time))
    dots = [
        plots.Dot(row.name, f"frame-{n}", result.haze_level or 0, row.capture.latitude, row.capture.longitude)
        for n, (row, result) in enumerate(pictures)
    ]
    style = resources.files(__package__).joinpath("style.css").read_text()
    yield (
        f'{OPENING}<meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}: flight report</title><style>{style}</style>"
        f"<h1>{escape(title)}</h1><p>Flight report by unhaze. {escape(_settings(options))}.</p>"
    )
    if verdict := verdict_on(results):
        yield f'<p id="verdict"><strong>{verdict}.</strong></p>'
    yield from _totals(results, len(rows), dots)
    yield from _failures([result for result in results if result.status == "failed"])
    yield from _doubts(
        [(result, dot) for (_, result), dot in zip(pictures, dots, strict=True) if result.is_doubtful]
    )
    if dots:
        yield from _plots(dots)
    yield from ndvi.panel(results)
    yield from _unchanged(rows)
    if pictures:
        every = -(-len(pictures) // MOST_PREVIEWS)
        sample = f" One picture in {every} has thumbnails." if every > 1 else ""
        yield f"<h2>Before and after</h2><p>As stored, before any EXIF rotation.{sample}</p>"
        yield '<div class="cards">'
        for number, ((row, result), dot) in enumerate(zip(pictures, dots, strict=True)):
            yield _card(row, result, dot, None if number % every else previews(row.name))
        yield "</div>"
    yield "</html>\n"


def _settings(options: Options) -> str:
    """In the words of the web page."""
    words = [f"Model {options.model}", f"version {options.version}", f"strength {options.strength:.0%}"]
    for name, value in options.chosen().items():
        if name not in ("model", "version", "strength"):
            text = ",".join(f"{number:g}" for number in value) if isinstance(value, tuple) else value
            words.append(name if value is True else f"{name} {text}")
    return ", ".join(words)


def _totals(results: Sequence[FileResult], total: int, dots: Sequence[plots.Dot]) -> Iterator[str]:
    counts: Counter[str] = Counter(result.status for result in results)
    counts["steadied"] = sum(result.steadied and result.status == "dehazed" for result in results)
    counts["not done"] = total - len(results)
    yield "<dl>"
    for kind in ("dehazed", "steadied", "copied", "skipped", "failed", "not done"):
        if counts[kind]:
            yield f'<div class="{kind}"><dt>{kind.capitalize()}</dt><dd>{counts[kind]:,}</dd></div>'
    if dots:
        yield f"<div><dt>Mean haze level</dt><dd>{sum(dot.level for dot in dots) / len(dots):.0%}</dd></div>"
    yield "</dl>"


def _failures(failed: Sequence[FileResult]) -> Iterator[str]:
    if failed:
        yield '<h2 class="failed">Failed</h2><table id="failed"><tr><th>File<th>Why<th>Code'
        for result in failed:
            cells = (result.name, result.message or "", result.code or "")
            yield "<tr>" + "".join(f"<td>{escape(cell)}" for cell in cells)
        yield "</table>"


def _doubts(doubtful: Sequence[tuple[FileResult, plots.Dot]]) -> Iterator[str]:
    if doubtful:
        yield "<h2>Doubtful</h2><p>The verdict on these may be wrong, so they are worth a look.</p>"
        yield '<table id="doubtful"><tr><th>File<th>Taken for<th>Confidence'
        for result, dot in doubtful:
            verdict = "hazy" if result.status == "dehazed" else "clear"
            link = f'<a href="#{dot.anchor}">{escape(result.name)}</a>'
            yield f"<tr><td>{link}<td>{verdict}<td>{result.confidence:.0%}"
        yield "</table>"


def _plots(dots: Sequence[plots.Dot]) -> Iterator[str]:
    top, placed = plots.top_level(dots), [dot for dot in dots if dot.latitude is not None]
    yield "<h2>Haze level</h2>"
    yield "<p>The mean veil that was found, as a share of full brightness. A dot leads to its frame.</p>"
    yield plots.legend(top)
    if placed:
        yield from plots.by_position(placed, top)
    if len(placed) < len(dots):
        yield f"<p>Without a GPS position: {len(dots) - len(placed):,} of {len(dots):,} pictures.</p>"
    yield "<p>In order of capture:</p>"
    yield from plots.by_order(dots, top)


def _unchanged(rows: Sequence[Row]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for row in rows:
        if row.result is None:
            groups.setdefault("not done", []).append(row.name)
        elif row.result.status in ("copied", "skipped"):
            what = "copied, and still as hazy as before" if row.result.may_be_hazy else row.result.status
            groups.setdefault(f"{what}: {row.result.message}", []).append(row.name)
    if groups:
        yield "<h2>Not dehazed</h2>"
    for why, names in sorted(groups.items()):
        yield f"<details{' open' * (len(names) <= 5)}><summary>{len(names):,} {escape(why)}</summary><ul>"
        yield from (f"<li>{escape(name)}" for name in names)
        yield "</ul></details>"


def _card(row: Row, result: FileResult, dot: plots.Dot, thumbnails: tuple[bytes, bytes] | None) -> str:
    images = ""
    if thumbnails:
        before, after = thumbnails
        for moment, jpeg in (("Before", before), ("After", after if result.status == "dehazed" else before)):
            images += f'<img alt="{moment}" src="data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}">'
    outcome = result.message or ("steadied" if result.steadied else "on its own")
    sure = f"confidence {result.confidence:.0%}" if result.confidence else None
    taken = row.capture.time.partition(".")[0].replace(":", "-", 2)
    facts = " · ".join(filter(None, (f"haze level {dot.level:.0%}", sure, outcome, *result.warnings, taken)))
    return (
        f'<figure id="{dot.anchor}" data-name="{escape(row.name)}"><div>{images}</div>'
        f"<figcaption>{escape(row.name)}<small>{escape(facts)}</small></figcaption></figure>"
    )
