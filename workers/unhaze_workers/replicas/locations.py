"""Where a call may have a replica read and write. Its own settings decide that, never the call."""

from dataclasses import dataclass
from pathlib import Path

from unhaze.errors import UnhazeError
from unhaze.storage import is_s3, is_within
from unhaze_workers.settings import WorkerSettings


class LocationRefusedError(UnhazeError):
    code = "location_refused"


@dataclass(frozen=True)
class AllowedLocations:
    """The folder of jobs in the gateway's storage, and some S3 prefixes.

    With the bare prefix `s3://`, only the replica's credentials limit it in S3.
    """

    folder: Path | None
    prefixes: tuple[str, ...]

    @classmethod
    def of(cls, settings: WorkerSettings) -> "AllowedLocations":
        jobs = f"{str(settings.storage or settings.data_dir).removesuffix('/')}/jobs"
        granted = tuple(grant[max(grant.find("s3://"), 0) :] for grant in settings.s3_prefixes)
        return (
            cls(None, (jobs, *granted)) if is_s3(jobs) else cls(Path(jobs).resolve(), granted or ("s3://",))
        )

    def check(self, location: str) -> None:
        """Takes a storage's `location`, in which links are resolved. Raises LocationRefusedError."""
        if is_s3(location):
            is_allowed = any(each == "s3://" or is_within(location, each) for each in self.prefixes)
        else:
            is_allowed = self.folder is not None and self.folder in Path(location).parents
        if not is_allowed:
            raise LocationRefusedError(
                "the replicas may not use this job's files: give them the gateway's UNHAZE_S3_PREFIXES, "
                "and its UNHAZE_STORAGE or UNHAZE_DATA_DIR"
            )
