"""The options that commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

ConfigPath = Annotated[
    Path | None, typer.Option("--config", help="The config file. Default: LDP_GATEWAY_CONFIG, then the usual folders.")
]
Url = Annotated[str | None, typer.Option(envvar="LDP_GATEWAY_URL", help="The gateway. Default: the configured one.")]
Token = Annotated[str | None, typer.Option(envvar="LDP_GATEWAY_TOKEN", help="Default: the local operator's.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, as the API gives it.")]
Owner = Annotated[str | None, typer.Option("--caller", help="Whose it is, if an operator means another caller's.")]
Limit = Annotated[int, typer.Option(min=1, max=1000, help="How many to list.")]
Cursor = Annotated[str | None, typer.Option(help="Go on from the `next` of an earlier list.")]


@dataclass
class Target:
    """Which gateway to talk to, and how to print what it says."""

    url: str | None
    token: str | None
    config: Path | None
    json: bool

    def under(self, context: typer.Context) -> "Target":
        """Options work before a subcommand as well as after it."""
        outer: Target = context.obj
        return Target(
            self.url or outer.url, self.token or outer.token, self.config or outer.config, self.json or outer.json
        )
