"""Runs a command on a host whose only way to the fake model is HTTPS through a proxy. Use it inside `isolated`.

    behind_proxy.py FOLDER COMMAND...

The command gets HTTPS_PROXY, and the variables that name the certificate of the model's authority.
"""

import asyncio
import os
import ssl
import sys
from pathlib import Path

import trustme

if __name__ == "__main__":  # `python -I` leaves the checkout off the path
    sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.support.fake_model import FakeModel
from tests.support.proxy import Proxy

HOST, PORT = "model.test", 18443  # only the proxy knows this name
ORIGIN = f"https://{HOST}:{PORT}"


async def main(folder, *command):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(HOST).configure_cert(context)
    authority.cert_pem.write_to_path(trusted := f"{folder}/authority.pem")
    model = FakeModel(PORT)
    model.socket = context.wrap_socket(model.socket, server_side=True, do_handshake_on_connect=False)
    model.start()
    proxy = await Proxy().start()
    env = {"HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": trusted, "NODE_EXTRA_CA_CERTS": trusted}
    status = await (await asyncio.create_subprocess_exec(*command, env=os.environ | env)).wait()
    proxy.stop()
    return status


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
