"""The running gateway's side of a restart: deciding whether to go, and gathering what it leaves."""

import asyncio
import os
import socket
from collections.abc import Sequence

import structlog

from gateway import service
from gateway.config.schema import Config
from gateway.http.server import Server, address_of
from gateway.restart import control
from gateway.restart.handover import Handover, Listener
from gateway.store.engine.folder import StateFolder

log = structlog.get_logger()

_RETRY_SECS = 1
_MANAGED = "systemd manages this gateway; use `systemctl restart ldp-gateway`, with `--user` for a user's unit"


class Restarts:
    def __init__(
        self, config: Config, folder: StateFolder, http: Server, listeners: Sequence[socket.socket], given: Handover
    ) -> None:
        self._state_dir = config.gateway.state_dir
        self._addresses = config.gateway.listen
        self._folder = folder
        self._http = http
        self._listeners = listeners
        self._control: socket.socket | None = None
        self._asker: socket.socket | None = None
        try:
            kept = given.control
            self._control = control.listen(self._state_dir) if kept is None else socket.socket(fileno=kept)
        except OSError as error:  # all else works without it
            log.warning("no_control_socket", problem=str(error))

    async def wait(self) -> None:
        """Until a restart is asked for, and the installed code has shown that it can take over."""
        if self._control is None:
            await asyncio.Event().wait()
        while self._control:
            try:
                self._asker = await control.next_request(self._control)
            except OSError:  # out of descriptors
                await asyncio.sleep(_RETRY_SECS)
                continue
            if not (problem := _MANAGED if service.is_managed() else await self._try_out()):
                return
            log.warning("restart_refused", problem=problem)
            control.reply(self._asker, control.Answer(problem=problem))

    def hand_over(self) -> Handover:
        assert self._control and self._asker
        handover = self._describe()
        for kept, listener in zip(handover.listeners, self._listeners, strict=True):
            kept.descriptor, kept.connections = os.dup(listener.fileno()), self._http.detached.get(listener, [])
        handover.lock = self._folder.hand_over()
        handover.control, handover.asker = self._control.detach(), self._asker.detach()
        return handover

    def close(self) -> None:
        if self._asker:
            control.reply(self._asker, control.Answer(problem="a signal has stopped the gateway meanwhile"))
        if self._control:
            control.remove(self._state_dir)
            self._control.close()

    async def _try_out(self) -> str | None:
        with self._http.no_keep_alive():
            cause = await self._describe().try_out()
        return (
            cause
            and f"the gateway goes on as it is, as a new one would not start: {cause.removeprefix('ldp-gateway: ')}"
        )

    def _describe(self) -> Handover:
        pairs = zip(self._addresses, self._listeners, strict=True)
        listeners = [Listener(str(address), str(address_of(listener))) for address, listener in pairs]
        return Handover(os.path.realpath(self._state_dir), listeners)
