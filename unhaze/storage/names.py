"""Rules for file names and S3 URLs. A name is a relative path with forward slashes."""

import re
import sys

from unhaze.storage.errors import InvalidNameError

_S3_URL = re.compile(r"s3://([A-Za-z0-9][A-Za-z0-9._-]{1,254})(?:/(.*))?", re.DOTALL)
_UNPORTABLE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]|^[A-Za-z]:")
_NOT_ON_WINDOWS = re.compile(
    r'[\x00-\x1f\\:*?"<>|]|[. ](/|$)|(^|/)(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[1-9¹²³]) *([./]|$)',
    re.IGNORECASE,
)
# S3 allows a key 1,024 bytes, some of which the job's own prefix takes.
MAX_NAME_BYTES = 768
MAX_PART_BYTES = 255


def is_name(name: str) -> bool:
    """Whether it stays inside its folder."""
    return "\0" not in name and not any(part in ("", ".", "..") for part in name.split("/"))


def check_name(name: str) -> str:
    """Return `name` if it stays inside its folder. Raises InvalidNameError."""
    if not is_name(name):
        raise InvalidNameError(f"{name!r} is not a relative path without empty, '.' or '..' parts")
    return name


def check_portable_name(name: str) -> str:
    """`check_name` for names from the network, which must also be safe in S3, a zip and on Windows."""
    check_name(name)
    if _UNPORTABLE.search(name):
        raise InvalidNameError(f"{name!r} has a backslash, a drive, a control character or invalid Unicode")
    encoded = name.encode()
    if len(encoded) > MAX_NAME_BYTES or max(map(len, encoded.split(b"/"))) > MAX_PART_BYTES:
        raise InvalidNameError(
            f"{name[:40]!r}... is longer than {MAX_NAME_BYTES} bytes, or has a part over {MAX_PART_BYTES}"
        )
    return name


def check_windows_name(name: str) -> str:
    """Windows would take these for a device, a hidden stream or another file. Raises InvalidNameError."""
    if _NOT_ON_WINDOWS.search(name):
        raise InvalidNameError(f"{name!r} cannot be a file's name on Windows")
    return name


def is_local_name(name: str) -> bool:
    """Whether a file in a folder on this system can have it."""
    return is_name(name) and not (sys.platform == "win32" and _NOT_ON_WINDOWS.search(name))


def long_windows_path(path: str) -> str:
    """The form of an absolute path that Windows takes beyond 260 characters."""
    if path.startswith("\\\\?\\"):
        return path
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def split_s3(url: str) -> tuple[str, str]:
    """The bucket, and the prefix without a final slash. Raises InvalidNameError.

    As in the AWS command line, the prefix is taken literally: `%`, `?` and `#` mean nothing.
    """
    match = _S3_URL.fullmatch(url)
    if not match:
        raise InvalidNameError(f"{url!r} is not of the form s3://bucket/prefix")
    return match[1], check_name(match[2].removesuffix("/")) if match[2] else ""


def is_within(url: str, outer: str) -> bool:
    """Whether one S3 URL is another or lies under it. `s3://b/ab` is not under `s3://b/a`."""
    (bucket, prefix), (outer_bucket, outer_prefix) = split_s3(url), split_s3(outer)
    return bucket == outer_bucket and (not outer_prefix or f"{prefix}/".startswith(f"{outer_prefix}/"))


def overlap(first: str, second: str) -> bool:
    """Whether two S3 URLs could share an object."""
    return is_within(first, second) or is_within(second, first)
