"""`ldp-gateway keygen`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.terminal import BAD_USAGE, fail, note
from gateway.config.secrets import create_file


def keygen(path: Annotated[Path, typer.Argument(help="Where the private key goes.")] = Path("gateway.key")) -> None:
    """Make a key for whole-message signatures, and print its public half."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    from protocol.whole_message import public_text

    key = Ed25519PrivateKey.generate()
    try:
        create_file(path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode())
    except OSError as error:
        fail(f"cannot create {path}: {error.strerror}", BAD_USAGE)
    note(f'set gateway.private_key = {{ file = "{path}" }}, and give your peers this as its public_key:')
    print(public_text(key.public_key()))
