"""`ldp-gateway delegates`."""

from gateway.cli.options import ConfigPath, Json, Target, Token, Url
from gateway.cli.terminal import print_json, print_table


def delegates(url: Url = None, token: Token = None, config: ConfigPath = None, json: Json = False) -> None:
    """List delegates with their skills and health."""
    from gateway.cli.connect import with_client

    found = with_client(Target(url, token, config, json), lambda client: client.delegates())
    if json:
        print_json({"items": found, "next": None})
        return
    print_table(
        ("NAME", "KIND", "HEALTH", "SESSIONS", "SKILLS", "PROBLEM"),
        [(d.name, d.kind, d.health, d.active_sessions, ", ".join(d.skills) or None, d.problem) for d in found],
        "no delegates",
    )
