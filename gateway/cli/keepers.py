"""`ldp-gateway keepers`."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.terminal import BAD_USAGE, fail


def keepers(socket: Annotated[Path, typer.Argument(help="Where to listen: the gateway's LDP_KEEPERS_SOCKET.")]) -> None:
    """Start agents for a gateway, so that they outlive its unit. ldp-gateway-keepers.service runs this."""
    from gateway import logs, service
    from gateway.processes import addresses, starter

    logs.configure("info")
    try:
        server = addresses.listen(socket)
    except OSError as error:
        fail(f"cannot listen on {socket}: {error.strerror or error}; name a new file in a folder of yours", BAD_USAGE)
    service.notify("READY=1")
    starter.serve(server)
