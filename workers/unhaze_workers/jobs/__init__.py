"""Durable jobs in SQLite or PostgreSQL: `JobStore` is for those who ask, `JobQueue` for those who work."""

from unhaze_workers.jobs.errors import (
    DatabaseError,
    DatabaseUnavailableError,
    IdempotencyError,
    JobNotFoundError,
    JobStateError,
    NoRoomError,
    TooManyFilesError,
    WebhookNotAllowedError,
)
from unhaze_workers.jobs.leases import Lease
from unhaze_workers.jobs.queue import JobQueue
from unhaze_workers.jobs.records import ITEM_STATUSES, Item, Job, JobRequest, Page, QueueStats, Stage, Status
from unhaze_workers.jobs.room import RoomLimits
from unhaze_workers.jobs.store import JobStore
from unhaze_workers.jobs.webhooks import Webhooks

__all__ = [
    "ITEM_STATUSES",
    "DatabaseError",
    "DatabaseUnavailableError",
    "IdempotencyError",
    "Item",
    "Job",
    "JobNotFoundError",
    "JobQueue",
    "JobRequest",
    "JobStateError",
    "JobStore",
    "Lease",
    "NoRoomError",
    "Page",
    "QueueStats",
    "RoomLimits",
    "Stage",
    "Status",
    "TooManyFilesError",
    "WebhookNotAllowedError",
    "Webhooks",
]
