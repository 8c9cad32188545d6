"""The verbs on a task's push targets."""

from contextlib import suppress

from yarl import URL

from gateway.config.schema import Config
from gateway.core.verbs.ids import check_ids
from gateway.model import hosts
from gateway.model.codes import Code, Refusal
from gateway.model.pushes import PushTarget
from gateway.model.tasks import Task
from gateway.store.engine.database import Database
from gateway.store.outbox import Notice
from gateway.store.sessions import fence
from gateway.store.tasks import push_targets, tasks

_MOST_CHARS, _PUSHED_BYTES = 8000, 256 * 1024


class PushTargets:
    def __init__(self, config: Config, database: Database) -> None:
        self._config = config
        self._database = database

    def check(self, target: PushTarget) -> None:
        check_ids(self._config.limits.id_chars, id=target.id)
        for text in (target.url, target.token or "", target.scheme or "", target.credentials or ""):
            if not (text.isascii() and text.isprintable()) or len(text) > _MOST_CHARS:
                raise Refusal(Code.INVALID_MESSAGE, f"a push config's texts are printable ASCII, up to {_MOST_CHARS}")
        if not admits(self._config.gateway.push_hosts, target.url):
            problem = "a push URL is http or https, has no login, and is on a host that gateway.push_hosts lists"
            raise Refusal(Code.INVALID_MESSAGE, problem)

    async def put(self, task: Task, target: PushTarget) -> None:
        self.check(target)
        await self._database.write(fence.writing(task.session_key, push_targets.put), task, target)

    async def of(self, task: Task) -> list[PushTarget]:
        return await self._database.read(fence.reading(task.session_key, push_targets.of), task.session, task.id)

    async def remove(self, task: Task, id: str) -> None:
        check_ids(self._config.limits.id_chars, id=id)
        await self._database.write(fence.writing(task.session_key, push_targets.remove), task, id)

    async def due(self, notice: Notice) -> tuple[Task, PushTarget] | None:
        """None if it is no longer to be sent. A large task comes without its payloads."""
        due, read = push_targets.DUE.decode(notice.body), self._database.read
        target = next((one for one in await read(push_targets.of, due.session, due.task) if one.id == notice.id), None)
        if not (target and self._config.caller(due.caller) and admits(self._config.gateway.push_hosts, target.url)):
            return None
        task = await read(tasks.find, due.caller, due.task, _PUSHED_BYTES)
        return (task, target) if task and task.session == due.session else None


def admits(entries: tuple[str, ...], text: str) -> bool:
    """An entry with no port admits only its scheme's own."""
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and not (url.user or url.password):
            usual = 443 if url.scheme == "https" else 80
            asked, listed = (
                hosts.parse(url.host_port_subcomponent or "", usual),
                (hosts.parse(one, usual) for one in entries),
            )
            return any(asked and entry and entry.covers(asked) for entry in listed)
    return False
