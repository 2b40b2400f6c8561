"""The error family. Each class has a stable `code`, which reports, exit statuses and HTTP problems carry.

Catch by kind: `InputError` will fail again however often it is tried, `TemporaryError` may not, and any
other `UnhazeError` is a fault of the installation or the model.
"""


class UnhazeError(Exception):
    """Base of every error that unhaze raises on purpose. Its message is written for the user."""

    code = "error"


class InputError(UnhazeError):
    """The caller's file or request is at fault."""

    code = "bad_input"


class TemporaryError(UnhazeError):
    """Something that we depend on is away or busy: the same call may succeed later."""

    code = "unavailable"
    retry_after: float = 0
    """The seconds that it asked us to wait, if it did."""


class InvalidOptionError(InputError, ValueError):
    """An option, or an array's shape or type, is out of range."""

    code = "invalid_option"


class UnknownModelError(InputError):
    """The repository has no such model, or no such version of it."""

    code = "unknown_model"


class PictureError(InputError):
    """A file cannot be read as a picture. The message starts with the file's name."""

    code = "bad_picture"


class EmptyFileError(PictureError):
    code = "empty_file"


class UnknownFormatError(PictureError):
    code = "unknown_format"


class TruncatedFileError(PictureError):
    code = "truncated_file"


class CorruptFileError(PictureError):
    code = "corrupt_file"


class TooLargeError(PictureError):
    """Past the limit on bytes or pixels."""

    code = "too_large"


class UnknownWavelengthsError(PictureError):
    """All its bands were asked for, and neither it nor the caller says what they are."""

    code = "unknown_wavelengths"


class OutputExistsError(InputError):
    """Writing would replace a source, or a file that the caller did not ask to overwrite."""

    code = "output_exists"


class MissingExtraError(UnhazeError):
    """The file needs an optional part of unhaze that is not installed."""

    code = "missing_extra"


class ModelError(UnhazeError):
    """A model's files, or the runtime that loads them, cannot be used."""

    code = "model_unusable"


class ModelOutputError(ModelError):
    """The network gave NaN, infinity or the wrong shape, or strayed from its reference outputs."""

    code = "model_output_invalid"


def is_fault_of_file(error: BaseException) -> bool:
    """Whether only the file in hand should fail. Any other error would meet every file alike."""
    stops_all = isinstance(error, TemporaryError | UnknownModelError | ModelError)
    return not stops_all or isinstance(error, ModelOutputError)
