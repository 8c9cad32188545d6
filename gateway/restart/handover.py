"""What a gateway leaves to the one that replaces it. That may be a later release, so these fields may only grow."""

import os
import socket
from collections.abc import Sequence
from typing import NoReturn, Self

import msgspec

from gateway.config.address import Address
from gateway.model.codes import SetupError
from gateway.processes import own
from gateway.restart.control import Answer, reply

_VARIABLE = "_LDP_GATEWAY_HANDOVER"
_TRIAL_SECS = 60


class Listener(msgspec.Struct):
    configured: str
    bound: str  # differs for port 0, or a host's name
    descriptor: int | None = None
    connections: list[int] = []  # between two requests


class Handover(msgspec.Struct):
    """The numbers are open file descriptors. A first start is handed none, and neither is a trial."""

    state_dir: str = ""
    listeners: list[Listener] = []
    lock: int | None = None  # of the state folder
    control: int | None = None
    asker: int | None = None  # the connection of the command that waits

    @classmethod
    def parse(cls, text: str) -> Self:
        return msgspec.json.decode(text, type=cls)

    @classmethod
    def receive(cls) -> Self:
        handover = cls.parse(os.environ.pop(_VARIABLE, "{}"))
        for descriptor in handover._descriptors():
            os.set_inheritable(descriptor, False)
        return handover

    def listeners_for(self, addresses: Sequence[Address]) -> list[Listener | None]:
        """The one that serves each address, if any does. The others are closed."""
        left, chosen = list(self.listeners), list[Listener | None]()
        for address in map(str, addresses):
            chosen.append(found := next((one for one in left if address in (one.configured, one.bound)), None))
            if found:
                left.remove(found)
        for descriptor in Handover(listeners=left)._descriptors():
            os.close(descriptor)
        return chosen

    def check_state_dir(self, state_dir: os.PathLike[str]) -> None:
        if self.state_dir not in ("", os.path.realpath(state_dir)):
            raise SetupError("gateway.state_dir has changed, which a restart cannot follow; stop the gateway instead")

    def answer(self, answer: Answer) -> None:
        """Only the first counts."""
        asker, self.asker = self.asker, None
        if asker is not None:
            reply(socket.socket(fileno=asker), answer)

    async def try_out(self) -> str | None:
        """Why the installed code could not take over, if so."""
        return await own.failure_of(["--trial", msgspec.json.encode(self).decode()], _TRIAL_SECS)

    def execute(self) -> NoReturn:
        for descriptor in self._descriptors():
            os.set_inheritable(descriptor, True)
        command = own.command()
        try:
            os.execve(command[0], command, {**os.environ, _VARIABLE: msgspec.json.encode(self).decode()})
        except OSError as error:
            problem = f"the gateway has stopped, and cannot run {command[0]}: {error.strerror}; install it again"
            self.answer(Answer(problem=problem))
            raise SetupError(problem) from None

    def _descriptors(self) -> list[int]:
        of_listeners = [number for one in self.listeners for number in (one.descriptor, *one.connections)]
        return [number for number in (self.lock, self.control, self.asker, *of_listeners) if number is not None]
