"""Logs as one JSON object a line, on standard error."""

import json
import logging
import re
import secrets
from contextvars import ContextVar
from datetime import datetime, timezone

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_NOT_EXTRAS = {*vars(logging.makeLogRecord({})), "message", "color_message"}
_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")


def begin_request(offered: str | None) -> str:
    """Sets the id that this request's log lines carry: the caller's own, if it is a plain word."""
    chosen = offered if offered and _REQUEST_ID.fullmatch(offered) else secrets.token_hex(8)
    request_id.set(chosen)
    return chosen


class JsonFormatter(logging.Formatter):
    """Writes whatever was passed as `extra` as fields of their own."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        } | {key: value for key, value in vars(record).items() if key not in _NOT_EXTRAS}
        return json.dumps({key: value for key, value in line.items() if value is not None}, default=str)


def configure(level: str) -> None:
    """`level` is for our own loggers. Libraries stay at warning: below it, boto3 logs signed requests."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("unhaze", "unhaze_api", "unhaze_workers", "unhaze_edge"):
        logging.getLogger(package).setLevel(level.upper())
