"""A job's flight report, from the database alone."""

from collections.abc import Iterator

import sqlalchemy as sa

from unhaze.flights.frame_estimate import FrameEstimate
from unhaze.flights.report import Row, before_and_after, render
from unhaze.flights.report.previews import tile_before_and_after
from unhaze.formats.exif import Capture
from unhaze_workers.jobs.schema import frames, items
from unhaze_workers.jobs.steadying import ITEMS_WITH_FRAMES
from unhaze_workers.jobs.store import JobStore

_PREVIEW = (
    sa.select(frames.c.sighting, frames.c.field)
    .select_from(ITEMS_WITH_FRAMES)
    .where(items.c.job_id == sa.bindparam("job"), items.c.name == sa.bindparam("file"))
)


def job_report(store: JobStore, owner: str, job_id: str) -> Iterator[bytes]:
    """Chunks of HTML about the job as it is now. Raises JobNotFoundError before it returns."""
    job = store.get(owner, job_id)
    options = job.request.options
    query = sa.select(items.c.name, frames.c.capture).select_from(ITEMS_WITH_FRAMES)
    with store.database.read() as connection:
        captures = {
            row.name: row.capture for row in connection.execute(query.where(items.c.job_id == job.id))
        }

    def previews(name: str) -> tuple[bytes, bytes] | None:
        with store.database.read() as connection:
            frame = connection.execute(_PREVIEW, {"job": job.id, "file": name}).first()
        if frame and frame.sighting and (estimate := FrameEstimate.unpack(frame.sighting)):
            return before_and_after(estimate, frame.field, options.strength)
        if frame and frame.sighting:
            return tile_before_and_after(frame.sighting, frame.field, options.strength)
        return None

    rows = [
        Row(item.name, item.result, Capture(**captures.get(item.name) or {}))
        for item in store.all_items(owner, job.id)
    ]
    return render(job.name or job.request.source or f"Job {job.id}", options, rows, previews)
