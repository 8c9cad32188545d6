"""What whole-message signatures cost: a gateway in front of another, with and without them on both of its sides."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import harness
import uvloop
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from peers import SECRET
from relay import measure

from protocol.whole_message import Signer, public_text

SECS = 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds, key = parser.parse_args().rounds, Ed25519PrivateKey.generate()
    with ExitStack() as stack:

        def gateway(upstream, inbound, outbound):
            folder = Path(stack.enter_context(TemporaryDirectory()))
            (folder / "key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            table = f'delegates.d = {{ url = "{upstream}", secret = "{SECRET}"{outbound} }}'
            return stack.enter_context(harness.gateway(folder, table, ', private_key.file = "key"', inbound))

        echo = stack.enter_context(harness.peer("delegate", Path(stack.enter_context(TemporaryDirectory())))).url
        levels = {
            "hmac": ("", None),
            "full": (f', signing = "full", public_key = "{public_text(key.public_key())}"', Signer([key])),
        }
        fronts = {name: gateway(gateway(echo, keys, "").url, keys, keys) for name, (keys, _) in levels.items()}
        subjects = {name: (fronts[name], 64, SECS, signer) for name, (_, signer) in levels.items()}
        cpu = harness.interleaved(lambda how: uvloop.run(measure(*how))[0], subjects, rounds)
    for name, micros in cpu.items():
        print(f"{name}: {median(micros):.0f} µs of the front gateway's CPU per task")
    harness.judge(("full / hmac", harness.ratio("full / hmac", cpu["full"], cpu["hmac"]), 3))


if __name__ == "__main__":
    main()
