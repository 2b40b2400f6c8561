import ipaddress
import socket
from datetime import datetime, timedelta, timezone

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tests.support.gateway import Gateway, answer
from tests.support.pictures import hazy_jpeg
from tests.support.tensors import files
from unhaze_api.errors import SettingsError
from unhaze_api.listening import read_certificate
from unhaze_api.settings import Settings

HAZY = hazy_jpeg()


def write_certificate(folder, passphrase=None):
    """Settings for a self-signed certificate of 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name.from_rfc4514_string("CN=unhaze")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    pem = serialization.Encoding.PEM
    lock = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    folder.mkdir(exist_ok=True)
    (folder / "cert.pem").write_bytes(
        draft.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    (folder / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock))
    return {"tls_cert": folder / "cert.pem", "tls_key": folder / "key.pem"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    wrapper = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh"]
    with Gateway(wrapper, **write_certificate(tmp_path_factory.mktemp("tls"))) as running:
        yield running


def test_http_grpc_and_the_client_work_over_tls(server, tmp_path, monkeypatch):
    certificate = str(server.settings["tls_cert"])
    assert f"unhaze is at https://127.0.0.1:{server.port}" in server.output()
    rest = server.http.post("/v1/dehaze", content=HAZY, headers={"Origin": server.url})
    assert rest.headers["Unhaze-Outcome"] == "dehazed"
    with InferenceServerClient(server.grpc_address, ssl=True, root_certificates=certificate) as grpc:
        assert grpc.infer("fast", files(HAZY)).as_numpy("dehazed")[0, 0] == rest.content
    monkeypatch.setenv("SSL_CERT_FILE", certificate)
    (tmp_path / "a.jpg").write_bytes(HAZY)
    with server.client() as client:
        assert client.wait(client.submit(tmp_path).id).status == "succeeded"


def test_neither_port_answers_plain_text(server):
    with pytest.raises(OSError):
        answer(server.begin("GET", "/healthz", 0))
    with InferenceServerClient(server.grpc_address) as grpc, pytest.raises(InferenceServerException):
        grpc.is_server_live()
    assert not [line for line in server.log() if line["level"] == "error"]


def test_connections_that_never_shake_hands_do_not_stop_health_checks(server):
    silent = [socket.create_connection(("127.0.0.1", server.port), timeout=30) for _ in range(1100)]
    try:
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            httpx.get(f"{server.url}/healthz", trust_env=False, timeout=30)
        assert server.http.get("/healthz").is_success
        assert "could not be accepted" not in server.output()
    finally:
        for connection in silent:
            connection.close()


def test_a_certificate_that_cannot_be_used_is_explained(tmp_path):
    good, other = write_certificate(tmp_path / "good"), write_certificate(tmp_path / "other")
    for settings, message in [
        ({"tls_cert": good["tls_cert"]}, "needs both"),
        (good | {"tls_key": tmp_path / "absent.pem"}, "cannot read .*absent.pem"),
        (good | {"tls_key": other["tls_key"]}, "not a PEM certificate and its key"),
        (good | {"tls_cert": good["tls_key"]}, "not a PEM certificate and its key"),
        (write_certificate(tmp_path / "locked", b"secret"), "passphrase"),
    ]:
        with pytest.raises(SettingsError, match=message):
            read_certificate(Settings(**settings))
