"""Ed25519 keys and TLS contexts from what the config gives. Each raises ValueError with the cause and the fix."""

import base64
import ssl
from functools import cache
from pathlib import Path


class PrivateKey:
    def __init__(self, text: str) -> None:
        # Imported late: most gateways have no keys, and the library is slow to load.
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        try:
            key = load_pem_private_key(text.encode(), None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise ValueError("it is not an Ed25519 private key in PEM; make one with `ldp-gateway keygen`")
        self.key: Ed25519PrivateKey = key


class PublicKey:
    def __init__(self, text: str) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
        from cryptography.hazmat.primitives.serialization import load_pem_public_key

        try:
            is_pem = "BEGIN" in text
            key = (
                load_pem_public_key(text.encode())
                if is_pem
                else Ed25519PublicKey.from_public_bytes(base64.b64decode(text))
            )
        except ValueError:
            key = None
        if not isinstance(key, Ed25519PublicKey):
            raise ValueError("it is not an Ed25519 public key; use the line that `ldp-gateway keygen` printed")
        self.key: Ed25519PublicKey = key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PublicKey) and other.key == self.key


def server_context(cert: Path, key: Path | None, client_ca: Path | None) -> ssl.SSLContext:
    context = _context(ssl.Purpose.CLIENT_AUTH, client_ca, cert, key)
    if client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def client_context(ca: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """With `ca`, the system's authorities are not trusted."""
    return _context(ssl.Purpose.SERVER_AUTH, ca, cert, key) if ca or cert else None


@cache
def system_context() -> ssl.SSLContext:
    """It trusts the system's authorities, which are slow to load."""
    return _context(ssl.Purpose.SERVER_AUTH, None, None, None)


def _context(purpose: ssl.Purpose, ca: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=ca)
        # The defaults changed in Python 3.13, whose strict checks refuse an authority from a plain `openssl req -x509`.
        context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        if cert:
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        files = ", ".join(str(path) for path in (ca, cert, key) if path)
        raise ValueError(
            f"cannot load {files}: {error}; give readable PEM files, and the certificate's own key"
        ) from None
    return context
