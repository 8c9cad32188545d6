"""`ldp-gateway serve`."""

from enum import StrEnum
from typing import Annotated

import typer

from gateway.cli.command import ConfigPath
from gateway.cli.terminal import BAD_USAGE, fail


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
    from gateway.config.load import find_config, load_config
    from gateway.model.codes import SetupError

    logs.configure(log_level)
    try:
        uvloop.run(app.serve(load_config(find_config(config))))
    except SetupError as error:
        fail(str(error), BAD_USAGE)
