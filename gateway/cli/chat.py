"""`ldp-gateway chat`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from gateway.agents.known import how_to_offer
from gateway.cli import agent_flags, places, summary, verify_flags
from gateway.cli.command import Console
from gateway.cli.prefixes import IdOf
from gateway.cli.sessions import Preset
from gateway.cli.terminal import BAD_USAGE, WORK_FAILED, fail, note, one_line
from gateway.cli.transcript import print_transcript
from gateway.model.codes import Code

if TYPE_CHECKING:
    from gateway.client import Client, Session, Task

_RECALLED_MESSAGES = 6


async def chat(
    console: Console,
    skill: Annotated[str | None, typer.Argument(help="Default: the session's last, else the first on offer.")] = None,
    session: Annotated[str | None, IdOf.SESSION, typer.Option(help="Resume this session.")] = None,
    latest: Annotated[bool, typer.Option("--latest", help="Resume the newest session.")] = False,
    delegate: Annotated[str | None, typer.Option(help="Talk to this delegate.")] = None,
    project: places.Project = None,
    here: places.Here = False,
    base: places.Base = None,
    preset: Preset = None,
    attach: agent_flags.Attach = None,
    model: agent_flags.Model = None,
    mode: agent_flags.Mode = None,
    option: agent_flags.Option = None,
    verify: verify_flags.Verify = False,
    check: verify_flags.Checks = None,
    repairs: verify_flags.Repairs = 0,
) -> None:
    """Talk with a delegate. Ctrl-C cancels the turn; Ctrl-D leaves, and keeps the session."""
    if (session and project) or ((session or latest) and (preset or here or base)):
        fail("a session that is resumed keeps its place and its preset", BAD_USAGE)
    if "-" in (attach or ()):
        fail("a chat reads its lines from standard input; attach a file", BAD_USAGE)
    first = {
        "options": agent_flags.read_options(model, mode, option),
        "attachments": await agent_flags.read_attachments(attach),
    }
    client = console.client
    place = await places.read_place(client, project, here, base)
    current = await _chosen(client, session, latest, place.get("project"))
    skill = await _skill(client, skill, current, delegate)
    if current:
        current = await client.resume_session(current.id, delegate=delegate)
    elif place or preset:  # at once, so that a mistake shows before anything is typed
        current = await client.create_session(delegate=delegate, preset=preset, **place)
    else:
        await places.note_if_unseen(client, skill, delegate)
    talk = _Talk(console, skill, delegate, current, first, verify_flags.read_verify(verify, check, repairs, None))
    folder = f" in {current.workspace.path}" if current and current.workspace else ""
    note(f"chatting with {skill}{folder}; Ctrl-C cancels a turn, Ctrl-D leaves")
    try:
        await talk.rejoin()
        await talk.converse()
        if talk.session and talk.session.project and not console.json:
            await summary.note_work(client, talk.session.id)
    finally:
        if talk.session:
            note(f"come back with: ldp-gateway chat --session {talk.session.id}")
    if talk.last_failed:
        raise typer.Exit(WORK_FAILED)


class _Talk:
    def __init__(
        self,
        console: Console,
        skill: str,
        delegate: str | None,
        session: "Session | None",
        first: dict[str, Any],
        verify: dict[str, Any] | None,
    ) -> None:
        """`first` goes with the first turn that runs."""
        from gateway.cli.keyboard import Keyboard

        self.session = session
        self.last_failed = False
        self._console = console
        self._client = console.client
        self._skill = skill
        self._delegate = delegate
        self._keyboard = Keyboard()
        self._last_task: str | None = None
        self._next = first
        self._verify = verify

    async def rejoin(self) -> None:
        if self.session:
            unfinished = [task for task in (await self._client.tasks(session=self.session.id)).items if not task.ended]
            if not self._console.json:
                await print_transcript(self._client, self.session.id, _RECALLED_MESSAGES)
            for task in reversed(unfinished):
                await self._follow(task)

    async def converse(self) -> None:
        from gateway.cli.keyboard import Interrupted
        from gateway.client import GatewayError

        lacks_a_line = False  # on which those that were typed behind it may build
        while True:
            try:
                is_ahead = self._keyboard.has_typed_ahead()
                if (line := await self._keyboard.line("> ")) in ("/exit", "/quit"):
                    return
                if line and (not (lacks_a_line and is_ahead) or await self._wants(line, "all the same")):
                    await self._say(line, self._last_task if is_ahead and not lacks_a_line else None)
                    lacks_a_line = False
            except EOFError:
                return
            except Interrupted:
                note("Ctrl-D leaves")
            except GatewayError as error:
                self.last_failed = lacks_a_line = True
                note(str(error))

    async def _say(self, line: str, after: str | None) -> None:
        from gateway.client import GatewayError, Refused

        self.session = self.session or await self._client.create_session(delegate=self._delegate)
        if line.startswith("/option "):
            key, _, value = line.removeprefix("/option ").replace("=", " ", 1).strip().partition(" ")
            self._next["options"] = self._next.get("options", {}) | {key: value.strip()}
            return note(f"{key} will be set with your next message")
        wanted, self._next = self._next, {}
        try:
            task = await self._client.submit(
                self._skill, line, session=self.session.id, after=after, verify=self._verify, **wanted
            )
            task = await self._follow(task)
        except GatewayError as error:
            self._keep(wanted, error.code if isinstance(error, Refused) else Code.UNAVAILABLE)
            raise
        return self._keep(wanted, task.error.code if task.error and not task.started_at else None)

    def _keep(self, wanted: dict[str, Any], refused_for: str | None) -> None:
        """A message must not run without the mode that was asked for, only because the one before was refused."""
        if refused_for:
            self._next = {**wanted, "attachments": ()} if refused_for == Code.UNSUPPORTED_INPUT else wanted
        if refused_for == Code.INVALID_OPTION:
            note("choose another with `/option KEY=VALUE`")

    async def _follow(self, task: "Task") -> "Task":
        from gateway.cli.watch import Watcher

        self._last_task = task.id
        watcher = Watcher(self._client, self._keyboard, quiet=self._console.json)
        task = await watcher.watch(task)
        self.last_failed = task.state == "failed"
        if not self._console.printed_json(task) and task.error:
            note(f"{task.state}: {task.error.code}: {task.error.message}")
        if task.candidates and not self._console.json:
            await summary.note_candidates(self._client, task)
        if task.in_workspace and task.winner_session:
            self.session = await self._client.session(task.winner_session)
            note(f"this chat goes on in the winner's session, {task.winner_session}")
        if watcher.continued_as:
            await self._follow(await self._client.task(watcher.continued_as, caller=task.caller))
        elif task.error and task.error.code == Code.PREREQUISITE_FAILED and await self._wants(task.input, "again"):
            named = task.delegate if task.named else None
            await self._follow(
                await self._client.submit(
                    task.skill,
                    task.input,
                    session=task.session,
                    delegate=named,
                    contract=task.contract,
                    options=task.options,
                    verify=task.verify,
                )
            )
        return task

    async def _wants(self, input: object, how: str) -> bool:
        offer = f'send "{one_line(str(input), 40)}" {how}?'
        return self._keyboard.is_terminal and await self._keyboard.agrees(offer)


async def _chosen(client: "Client", session: str | None, latest: bool, project: str | None) -> "Session | None":
    if session or not latest:
        return await client.session(session) if session else None
    if not (recent := (await client.sessions(project=project, caller=(await client.whoami()).name)).items):
        fail("there is no session to resume", BAD_USAGE)
    return max(recent, key=lambda one: (one.closed_reason in (None, "expired"), one.active_at))


async def _skill(client: "Client", named: str | None, session: "Session | None", delegate: str | None) -> str:
    delegates = await client.delegates()
    wanted = delegate or (session.delegate if session and not named else None)
    offered = [skill for one in delegates if wanted in (None, one.name) for skill in one.skills]
    if not offered or named not in (None, *offered):
        skills = f"the skills{' of ' + wanted if wanted else ''} are: {', '.join(offered) or 'none'}"
        fail(f"that is not on offer; {skills}{how_to_offer(named) if named and not wanted else ''}", BAD_USAGE)
    return named or (session.skill if session and session.skill and session.skill in offered else offered[0])
