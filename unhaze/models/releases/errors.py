"""A repository that is refused, as against one that could not be reached, which raises a StorageError."""

from unhaze.errors import InputError, TemporaryError, UnhazeError


class KeyFileError(InputError):
    code = "bad_key"


class PublishError(InputError):
    """What was asked would not leave a sound repository. Followers have seen no change."""

    code = "not_published"


class RepositoryError(UnhazeError):
    code = "bad_repository"


class ManifestError(RepositoryError):
    """It is malformed, too large or of a newer format, or names a path outside the repository."""

    code = "bad_manifest"


class SignatureError(RepositoryError):
    code = "bad_signature"


class ReplayError(RepositoryError):
    """A manifest is well signed, but does not come after the one that is already here."""

    code = "replayed_manifest"


class AlteredFileError(RepositoryError):
    code = "altered_file"


class IncompleteFileError(RepositoryError, TemporaryError):
    """A file is absent or short: it may still be on its way, as while a repository is being copied."""

    code = "incomplete_file"
