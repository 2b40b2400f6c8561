"""Ed25519 keys in PEM files, as OpenSSL also writes them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from unhaze.models.releases.errors import KeyFileError

_PUBLIC_BLOCK = re.compile(rb"-----BEGIN PUBLIC KEY-----.+?-----END PUBLIC KEY-----", re.DOTALL)


def generate(path: Path) -> Path:
    """Write a private key that only its owner can read, and return the path of its public half."""
    key, public = Ed25519PrivateKey.generate(), path.with_name(f"{path.name}.pub")
    for existing in filter(Path.exists, (path, public)):
        raise KeyFileError(f"{existing} exists, and a key is never replaced")
    with _naming(path, "a key"):
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()))
        public.write_bytes(
            key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
        )
    return public


def read_private(path: Path) -> Ed25519PrivateKey:
    with _naming(path, "an unencrypted Ed25519 private key: give the file without .pub"):
        key = pem.load_pem_private_key(path.read_bytes(), None)
        if not isinstance(key, Ed25519PrivateKey):
            raise ValueError
    return key


def read_trusted(paths: Iterable[Path]) -> list[Ed25519PublicKey]:
    """Each file holds one public key, or several one after another."""
    trusted = []
    for path in paths:
        with _naming(path, "an Ed25519 public key: give the file that ends in .pub"):
            found = [pem.load_pem_public_key(block) for block in _PUBLIC_BLOCK.findall(path.read_bytes())]
            usable = [key for key in found if isinstance(key, Ed25519PublicKey)]
            if not found or len(usable) < len(found):
                raise ValueError
        trusted += usable
    return trusted


@contextmanager
def _naming(path: Path, wanted: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KeyFileError(f"{path}: {error.strerror}") from error
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise KeyFileError(f"{path} is not {wanted}") from error
