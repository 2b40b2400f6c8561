"""What the HTTP and gRPC ports have in common: their certificate, and their limits on connections."""

import ssl
import sys
from dataclasses import dataclass
from typing import NoReturn

from unhaze_api.errors import SettingsError
from unhaze_api.settings import Settings

IDLE_SECONDS = 75
"""How long a connection may wait between requests: longer than load balancers keep an idle one."""

_GREETING_SECONDS = 10
_DESCRIPTORS = 10_240  # the most that macOS gives


@dataclass(frozen=True)
class Certificate:
    """`chain` and `key` are in PEM, for gRPC. `context` has the same, for HTTP."""

    chain: bytes
    key: bytes
    context: ssl.SSLContext


def read_certificate(settings: Settings) -> Certificate | None:
    """None if TLS was not asked for. Raises SettingsError."""
    chain, key = settings.tls_cert, settings.tls_key
    if not (chain or key):
        return None
    if not (chain and key):
        raise SettingsError("TLS needs both UNHAZE_TLS_CERT and UNHAZE_TLS_KEY (--tls-cert and --tls-key)")

    def refuse_passphrase() -> NoReturn:  # OpenSSL would ask at the terminal, and wait for ever
        raise SettingsError(f"the TLS key {key} has a passphrase: give the server a copy without one")

    try:
        certificate = Certificate(
            chain.read_bytes(), key.read_bytes(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        )
        certificate.context.load_cert_chain(chain, key, refuse_passphrase)
    except ssl.SSLError as error:
        raise SettingsError(f"{chain} and {key} are not a PEM certificate and its key: {error}") from error
    except OSError as error:
        raise SettingsError(f"cannot read {error.filename} for TLS: {error.strerror}") from error
    return certificate


def greeting_seconds(settings: Settings) -> float:
    """How long a caller may take over a handshake, or over a request's headers."""
    return min(_GREETING_SECONDS, settings.stall_seconds)


def connections_per_port() -> int:
    """Each port gets a third of the process's file descriptors, which leaves a third for its files.

    Most systems start a process with 1,024 of them and let it ask for more, which this does.
    """
    if sys.platform == "win32":
        return _DESCRIPTORS // 3
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted // 3
