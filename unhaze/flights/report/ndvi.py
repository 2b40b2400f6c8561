"""The report's panel of NDVI before and after, for the pictures that have one."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from unhaze.core.file_result import FileResult
from unhaze.core.text import escape

_WIDTH = 200


def panel(results: Sequence[FileResult]) -> Iterator[str]:
    """The files of one capture or mosaic share a mean, and so a row."""
    having = [(result.ndvi, result.name) for result in results if result.ndvi]
    if not having:
        return
    yield "<h2>NDVI</h2><p>The mean of each picture, capture or mosaic. Haze pulls it toward zero.</p>"
    yield '<table id="ndvi"><tr><th>File<th>Before<th>After<th>Change<th>From −1 to 1'
    for (before, after), group in groupby(having, key=lambda each: each[0]):
        first, *others = (name for _, name in group)
        label = escape(first) + f" and {len(others):,} more" * bool(others)
        cells = label, f"{before:.3f}", f"{after:.3f}", f"{after - before:+.3f}", _move(before, after)
        yield "<tr><td>" + "<td>".join(cells)
    yield "</table>"


def _move(before: float, after: float) -> str:
    start, end = (round((value + 1) * _WIDTH / 2) for value in (before, after))
    return (
        f'<svg viewBox="-5 -5 {_WIDTH + 10} 10" style="width:{_WIDTH}px" aria-hidden="true">'
        f'<path d="M0 0H{_WIDTH}M{_WIDTH // 2} -4v8" stroke="#999"/>'
        f'<path d="M{start} 0H{end}" stroke="#2e7d32" stroke-width="3"/>'
        f'<circle cx="{end}" r="4" fill="#2e7d32"/></svg>'
    )
