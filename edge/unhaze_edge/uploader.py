"""Sends the outbox to S3, oldest first, whenever there is a link."""

import logging
import time
from collections.abc import Callable

from unhaze.errors import InputError, InvalidOptionError, TemporaryError
from unhaze.storage import StorageError, is_s3, open_storage, split_s3
from unhaze_edge.outbox import Outbox

log = logging.getLogger(__name__)

REFUSED_PAUSE_SECONDS = 300.0
"""How long refused files rest before they are offered again, in case the bucket's rules were mended."""


class Uploader:
    """Raises InputError for a destination that is not an s3:// prefix."""

    def __init__(self, outbox: Outbox, location: str, clock: Callable[[], float] = time.monotonic) -> None:
        if not is_s3(location):
            raise InvalidOptionError(f"results are uploaded to s3://BUCKET/PREFIX, not to {location}")
        split_s3(location)
        self._outbox, self._location, self._clock = outbox, location, clock
        self._last_tried, self._with_refused, self._refused_due = 0, True, 0.0

    def send_next(self) -> bool:
        """False at the end of a round through the outbox. Raises StorageError if S3 may be at fault.

        The next call goes on to the next file whatever happened, so that no file can hold up the others.
        """
        self._outbox.adopt_strays()
        waiting = self._outbox.next_waiting(self._last_tried, self._with_refused)
        if not waiting:
            if self._with_refused:
                self._refused_due = self._clock() + REFUSED_PAUSE_SECONDS
            tried, self._last_tried = self._last_tried, 0
            self._with_refused = self._clock() >= self._refused_due
            # Going straight into the next round keeps an outage from being reported as over between two.
            return bool(tried) and self.send_next()
        self._last_tried, name = waiting
        try:
            self._send(self._last_tried, name)
        except TemporaryError:
            raise
        except StorageError as error:
            self._outbox.mark_refused(self._last_tried, str(error).removeprefix(f"{name}: "))
            if not isinstance(error, InputError):  # a denial or a missing bucket may meet every file alike
                raise
            log.warning("an upload is refused", extra={"file": name, "cause": str(error)})
        return True

    def _send(self, number: int, name: str) -> None:
        if not self._outbox.storage.stat(name):  # someone took it away
            self._outbox.forget(number)
            return
        # Only now: boto3 is slow to import, and looks for credentials as it makes a client.
        with self._outbox.storage.open(name) as reader, open_storage(self._location).create(name) as writer:
            for chunk in reader:
                writer.write(chunk)
        self._outbox.mark_sent(number)
