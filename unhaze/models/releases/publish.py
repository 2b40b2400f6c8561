"""Writes releases to a folder or to S3. There must be one publisher at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from unhaze.models.providers import verify_on_cpu
from unhaze.models.releases.blobs import measure
from unhaze.models.releases.errors import PublishError, SignatureError
from unhaze.models.releases.manifest import (
    MANIFEST_NAME,
    Blob,
    Default,
    Files,
    Manifest,
    is_triton_file,
    sign,
)
from unhaze.models.releases.origins import StoredOrigin, read_manifest
from unhaze.models.repository import ModelRepository
from unhaze.storage import LocalStorage, MissingFileError, Storage, is_s3, open_storage

MAX_RELEASES = 20


class Publisher:
    """Each release builds on the one before, which must be signed by `key` or by one of `earlier_keys`.

    Otherwise whoever can write to the bucket could have their own files signed with the next release.
    Both methods return the manifest now in force, and raise PublishError, RepositoryError or StorageError.
    """

    def __init__(
        self, location: str, key: Ed25519PrivateKey, earlier_keys: Sequence[Ed25519PublicKey] = ()
    ) -> None:
        self._origin = StoredOrigin(location)
        self._storage: Storage = (
            open_storage(location) if is_s3(location) else LocalStorage(location, durable=True)
        )
        self._key = key
        self._trusted = [key.public_key(), *earlier_keys]

    def publish(self, repository: ModelRepository) -> Manifest:
        """Add every version in `repository`, and make each model's highest the default.

        Models that it lacks stay as they are. Raises ModelError for one that fails its reference check.
        """
        if not (models := repository.models()):
            raise PublishError(f"{repository.root} holds no models")
        old = self._published()
        base = old or Manifest(0, {}, [{}])
        versions = {name: dict(numbers) for name, numbers in base.versions.items()}
        release = dict(base.releases[-1])
        uploads: dict[Blob, Path] = {}
        for default in models:
            name = default.name
            for number in repository.versions(name):
                model = repository.resolve(name, number)
                files = _scan(model.folder, model.folder.rglob("*"), uploads)
                if versions.setdefault(name, {}).setdefault(number, files) != files:
                    raise PublishError(
                        f"version {number} of {name} is published with other files: export it as a new one"
                    )
                if not base.files(name, number):
                    verify_on_cpu(model)
            near = repository.root.glob(f"{name}*/**/*")
            paths = (p for p in near if is_triton_file(name, p.relative_to(repository.root).as_posix()))
            release[name] = Default(default.version, _scan(repository.root, paths, uploads))
        releases = base.releases if release == base.releases[-1] else [*filter(None, base.releases), release]
        # Read back as a follower will read it, so that a name which it would refuse is refused here.
        new = Manifest.from_json(Manifest(base.sequence, versions, releases[-MAX_RELEASES:]).to_json())
        for blob, path in uploads.items():
            self._upload(blob, path)
        if new == old and self._is_signed_by_our_key():
            return new
        return self._commit(new, old)

    def rollback(self) -> Manifest:
        """Publish the defaults from before the last release, under a higher sequence number."""
        old = self._published()
        if not old or len(old.releases) < 2:
            raise PublishError(f"{self._origin.location} has no earlier release to return to")
        new = replace(old, releases=old.releases[:-1])
        for name, default in new.releases[-1].items():
            blobs = [*new.versions[name][default.version].values(), *default.triton.values()]
            if not all(map(self._has, blobs)):
                raise PublishError(
                    f"files of {name} version {default.version} are missing or altered: publish it again"
                )
        return self._commit(new, old)

    def _published(self) -> Manifest | None:
        try:
            return read_manifest(self._origin, self._trusted)
        except MissingFileError:
            return None
        except SignatureError as error:
            raise SignatureError(f"{error}. To change keys, give the earlier one with --trust") from error

    def _is_signed_by_our_key(self) -> bool:
        try:
            return bool(read_manifest(self._origin, self._trusted[:1]))
        except SignatureError:
            return False

    def _has(self, blob: Blob) -> bool:
        try:
            return measure(self._origin.read(blob.name)) == blob
        except MissingFileError:
            return False

    def _upload(self, blob: Blob, path: Path) -> None:
        if not self._has(blob):
            data = path.read_bytes()
            if measure([data]) != blob:
                raise PublishError(f"{path} changed while it was being published")
            self._storage.write(blob.name, data)

    def _commit(self, new: Manifest, old: Manifest | None) -> Manifest:
        # Not every S3 has conditional writes. This narrows a race from a whole upload to one request.
        if self._published() != old:
            raise PublishError("someone else published in the meantime: look at the result, and try again")
        new = replace(new, sequence=new.sequence + 1)
        self._storage.write(MANIFEST_NAME, sign(new, self._key))
        return new


def _scan(root: Path, paths: Iterable[Path], uploads: dict[Blob, Path]) -> Files:
    """The files among `paths`, which are added to `uploads`. Hidden ones, like .DS_Store, are left out."""
    folder, files = StoredOrigin(str(root)), {}
    for path in sorted(filter(Path.is_file, paths)):
        name = path.relative_to(root).as_posix()
        if "/." not in f"/{name}":
            files[name] = measure(folder.read(name))
            uploads[files[name]] = path
    return files
