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
    trial: Annotated[str | None, typer.Option(hidden=True)] = None,  # from a gateway that is about to restart
) -> None:
    """Run the gateway."""
    from gateway import service

    service.step_aside_if_init()  # before any thread starts, and while the process that stays behind is small

    from gateway import app, logs, pauses
    from gateway.cli.host import exit_on_setup_error
    from gateway.config.load import find_config, load_config
    from gateway.model.codes import SetupError
    from gateway.restart.control import Answer
    from gateway.restart.handover import Handover

    logs.configure(log_level)
    handover = Handover.parse(trial) if trial else Handover.receive()
    with exit_on_setup_error():
        try:
            settings = load_config(find_config(config))
            if trial:
                app.check_takeover(settings, handover)
            else:
                pauses.run(app.serve(settings, handover))
        except SetupError as error:
            handover.answer(Answer(problem=f"the gateway has stopped, and cannot start again: {error}"))
            logs.close()  # so that the error is the last line
            raise
