"""`ldp-gateway serve`."""

from enum import StrEnum
from typing import Annotated

import typer

from gateway.cli.command import ConfigPath


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def serve(
    config: ConfigPath = None,
    log_level: Annotated[LogLevel, typer.Option(envvar="LDP_GATEWAY_LOG_LEVEL")] = LogLevel.INFO,
) -> None:
    """Run the gateway."""
    from gateway import service

    service.step_aside_if_init()  # before any thread starts, and while the process that stays behind is small

    import uvloop

    from gateway import app, logs
    from gateway.cli.host import exit_on_setup_error
    from gateway.config.load import find_config, load_config

    logs.configure(log_level)
    with exit_on_setup_error():
        uvloop.run(app.serve(load_config(find_config(config))))
