"""What storage raises, whichever kind it is."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from unhaze.errors import InputError, OutputExistsError, TemporaryError, UnhazeError


class StorageError(UnhazeError):
    """A file cannot be read or written, and trying again will not help."""

    code = "storage_error"


class MissingFileError(StorageError):
    code = "missing_file"


class StorageDeniedError(StorageError):
    code = "storage_denied"


class InvalidNameError(StorageError, InputError):
    """A name would leave its folder, cannot be stored, or is taken by a folder."""

    code = "invalid_name"


class DoesNotFitError(StorageError):
    """One file is too large for a store that still takes others."""

    code = "does_not_fit"


class SourceChangedError(StorageError):
    """What was read may be part of one state of the file and part of another."""

    code = "source_changed"


class InvalidPathError(InputError):
    """The source and the destination cannot be used together."""

    code = "invalid_path"


class OutputAppearedError(OutputExistsError):
    def __init__(self, message: str = "another program wrote the output meanwhile, and it was kept") -> None:
        super().__init__(message)


class StorageUnavailableError(StorageError, TemporaryError):
    """The store is away, busy or full."""

    code = "storage_unavailable"


_ERRORS: dict[int | None, type[StorageError]] = {
    errno.ENOENT: MissingFileError,
    errno.EFBIG: DoesNotFitError,
    errno.EILSEQ: InvalidNameError,
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), StorageDeniedError),
    **dict.fromkeys((errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR, errno.EEXIST), InvalidNameError),
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ESTALE), StorageUnavailableError),
}


@contextmanager
def from_os_errors(name: str) -> Iterator[None]:
    """Raise a StorageError about `name` in place of an OSError."""
    try:
        yield
    except OSError as error:
        clash = error.errno in (errno.ENOTDIR, errno.EISDIR, errno.EEXIST)
        cause = "a file and a folder would have the same name" if clash else error.strerror
        raise _ERRORS.get(error.errno, StorageError)(f"{name}: {cause}") from error
