"""`ldp-gateway console`."""

import io
from typing import Annotated
from urllib.parse import quote, urlsplit

import typer

from gateway.cli.command import ConfigPath, Json, Token, Url
from gateway.cli.connect import Target, daemon_addresses, with_client
from gateway.cli.host import exit_on_setup_error
from gateway.cli.terminal import BAD_USAGE, fail, local_time, note, print_json, safe
from gateway.config.address import is_loopback


def console(
    qr: Annotated[bool, typer.Option("--qr", help="Also draw the link as a QR code, for a phone.")] = False,
    url: Url = None,
    token: Token = None,
    config: ConfigPath = None,
    json: Json = False,
) -> None:
    """Print a link that signs a browser in to the console, once, as you."""
    with exit_on_setup_error():
        url, public = daemon_addresses(Target(url, token, config))
    if public.startswith("unix:"):
        fail(f"a browser cannot reach {public}; set gateway.public_url, or pass an http(s) --url", BAD_USAGE)
    made = with_client(Target(url, token, config), lambda client: client.sign_in_link())
    base = public if "://" in public else f"http://{public}"
    link = f"{base.rstrip('/')}/console#code={quote(made.code, safe='')}"
    if json:
        print_json({"url": link, "expires_at": made.expires_at})
    else:
        print(safe(link))
        note(f"it works once, until {local_time(made.expires_at)}")
    if qr:
        _draw(link)


def _draw(link: str) -> None:
    """Beside the notes, so that a pipe still gets the link alone."""
    import segno

    drawing = io.StringIO()
    segno.make_qr(link, error="L").terminal(drawing, compact=True)
    # Its blocks are the light squares, so the colours are set: a scanner may not read the code inverted.
    for line in drawing.getvalue().splitlines():
        typer.secho(line, err=True, fg=(255, 255, 255), bg=(0, 0, 0))
    if is_loopback(urlsplit(link).hostname or ""):
        note("a phone cannot reach this address; set gateway.public_url to one that it can", dim=False)
