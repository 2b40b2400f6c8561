"""What the job store raises."""

from unhaze.errors import InputError, TemporaryError, UnhazeError


class JobNotFoundError(InputError):
    """There is no such job, or it is someone else's: the two cannot be told apart."""

    code = "job_not_found"


class JobStateError(InputError):
    """The job is not at a point where that can be done."""

    code = "job_state"


class IdempotencyError(InputError):
    """The key was used before, for another request."""

    code = "idempotency_mismatch"


class NoFilesError(InputError):
    code = "no_files"


class TooManyFilesError(InputError):
    code = "too_many_files"


class NoRoomError(InputError):
    """The server's disk cannot hold that. Waiting will not help, but deleting jobs may."""

    code = "no_room"


class OverQuotaError(NoRoomError):
    code = "over_quota"


class WebhookNotAllowedError(InputError):
    code = "webhook_not_allowed"


class DatabaseError(UnhazeError):
    """The database's URL, driver or schema is not one that this release can use."""

    code = "database_unusable"


class DatabaseUnavailableError(TemporaryError):
    code = "database_unavailable"


class DiskFullError(DatabaseUnavailableError):
    """SQLite has no room to record anything."""

    code = "disk_full"
