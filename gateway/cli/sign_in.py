"""`ldp-gateway console`."""

from urllib.parse import quote

from gateway.cli.command import ConfigPath, Json, Token, Url
from gateway.cli.connect import Target, daemon_addresses, with_client
from gateway.cli.host import exit_on_setup_error
from gateway.cli.terminal import BAD_USAGE, fail, local_time, note, print_json, safe


def console(url: Url = None, token: Token = None, config: ConfigPath = None, json: Json = False) -> None:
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
