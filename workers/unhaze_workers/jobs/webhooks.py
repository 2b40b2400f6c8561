"""Tells a job's owner that it ended, signed as Standard Webhooks describes, at least once."""

import base64
import binascii
import hmac
import http.client
import logging
import re
import time
from collections.abc import Iterable
from contextlib import closing

import sqlalchemy as sa

from unhaze.errors import InvalidOptionError
from unhaze_workers.jobs.database import Database
from unhaze_workers.jobs.errors import WebhookNotAllowedError
from unhaze_workers.jobs.schema import NOW, deliveries

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10.0
RETRY_DELAYS = (5, 30, 120, 600, 1800, 3600, 4 * 3600, 18 * 3600)
MIN_SECRET_BYTES = 16

# One strict grammar both checks and connects, so no two parsers can disagree on which host is meant.
_HOST = r"(?P<host>[a-z0-9._-]+|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{1,5}))?"
_URL = re.compile(rf"(?P<scheme>https?)://{_HOST}(?P<path>/[!\"$-~]*)?", re.IGNORECASE | re.ASCII)
_PORTS = {"http": 80, "https": 443}


class Webhooks:
    """Sends only to `hosts`: each is `host:port`, or `host` for the usual port of HTTP or HTTPS.

    `secret` is `whsec_` and base64, or any other text, whose UTF-8 bytes are then the key.
    """

    def __init__(self, hosts: Iterable[str], secret: str) -> None:
        self._hosts = {host.lower() for host in hosts}
        for host in self._hosts:
            if not re.fullmatch(_HOST, host):
                raise InvalidOptionError(f"a webhook host is a name with an optional port, not {host!r}")
        try:
            encoded = secret.startswith("whsec_")
            self._key = (
                base64.b64decode(secret.removeprefix("whsec_"), validate=True) if encoded else secret.encode()
            )
        except binascii.Error as error:
            raise InvalidOptionError(
                "a webhook secret that starts with whsec_ must go on in base64"
            ) from error
        if len(self._key) < MIN_SECRET_BYTES:
            raise InvalidOptionError(f"the webhook secret must have at least {MIN_SECRET_BYTES} bytes")

    def check(self, url: str) -> tuple[str, str, int, str]:
        """The scheme, host, port and path of an allowed URL. Raises WebhookNotAllowedError."""
        match = _URL.fullmatch(url)
        if not match:
            raise WebhookNotAllowedError(
                "a webhook is http(s)://host[:port]/path in ASCII, without credentials"
            )
        scheme, host = match["scheme"].lower(), match["host"].lower()
        port = int(match["port"] or _PORTS[scheme])
        if f"{host}:{port}" not in self._hosts and not (host in self._hosts and port == _PORTS[scheme]):
            raise WebhookNotAllowedError(f"the operator has not allowed webhooks to {host}:{port}")
        return scheme, host.strip("[]"), port, match["path"] or "/"

    def signature(self, message_id: str, timestamp: int, body: str) -> str:
        digest = hmac.digest(self._key, f"{message_id}.{timestamp}.{body}".encode(), "sha256")
        return f"v1,{base64.b64encode(digest).decode()}"

    def deliver_next(self, database: Database) -> bool:
        """Try the delivery that has waited longest. False if none is due."""
        with database.read() as connection:
            due = deliveries.select().where(deliveries.c.due <= NOW).order_by(deliveries.c.due).limit(1)
            row = connection.execute(due).first()
        if row is None:
            return False
        this = deliveries.c.id == row.id
        with database.write() as connection:
            lease = deliveries.update().where(this, deliveries.c.attempts == row.attempts)
            terms = {"attempts": row.attempts + 1, "due": NOW + 3 * TIMEOUT_SECONDS}
            if not connection.execute(lease.values(terms)).rowcount:
                return True

        failure = self._post(row.url, row.id, row.body)
        again = failure and row.attempts < len(RETRY_DELAYS)
        if failure:  # the URL's path may be a secret, so it is not logged
            log.warning("webhook failed", extra={"delivery": row.id, "cause": failure, "again": bool(again)})
        with database.write() as connection:
            if again:
                connection.execute(
                    deliveries.update().where(this).values(due=NOW + RETRY_DELAYS[row.attempts])
                )
            else:
                connection.execute(sa.delete(deliveries).where(this))
        return True

    def _post(self, url: str, message_id: str, body: str) -> str | None:
        """Why it failed, if it did. http.client follows no redirect, and the reply's body is never read."""
        timestamp = int(time.time())
        headers = {
            "Content-Type": "application/json",
            "Webhook-Id": message_id,
            "Webhook-Timestamp": str(timestamp),
            "Webhook-Signature": self.signature(message_id, timestamp, body),
        }
        try:
            scheme, host, port, path = self.check(url)  # the operator may have changed the list since
            connect = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
            with closing(connect(host, port, timeout=TIMEOUT_SECONDS)) as connection:
                connection.request("POST", path, body.encode(), headers)
                status = connection.getresponse().status
        except (OSError, http.client.HTTPException, WebhookNotAllowedError) as error:
            return f"{type(error).__name__}: {error}"
        return None if 200 <= status < 300 else f"status {status}"
