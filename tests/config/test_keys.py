"""TLS contexts judge certificates alike on every Python."""

import ssl
import subprocess
from contextlib import suppress

import pytest
import trustme

from gateway.config.keys import client_context, server_context


def shake_hands(authority, certificate):
    """Both sides show `certificate`, and trust `authority`."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context(authority, certificate, None).wrap_bio(down, up, server_hostname="localhost")
    server = server_context(certificate, None, authority).wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return client.getpeercert() and server.getpeercert()


def test_an_authority_from_plain_openssl_is_accepted(tmp_path):
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    leaf = "-subj /CN=localhost -addext subjectAltName=DNS:localhost -CA ca -CAkey ca.key -keyout key -out cert"
    for arguments in ("-subj /CN=ca -keyout ca.key -out ca", leaf):
        subprocess.run(f"{new} {arguments}".split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "both").write_text((tmp_path / "key").read_text() + (tmp_path / "cert").read_text())
    assert shake_hands(tmp_path / "ca", tmp_path / "both")


def test_an_intermediate_authority_vouches_for_its_own_certificates_alone(tmp_path):
    middle = (root := trustme.CA()).create_child_ca()
    middle.cert_pem.write_to_path(tmp_path / "ca")
    for name, issuer in (("own", middle), ("other", root)):
        issuer.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    assert shake_hands(tmp_path / "ca", tmp_path / "own")
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(tmp_path / "ca", tmp_path / "other")
