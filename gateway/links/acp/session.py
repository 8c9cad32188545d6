"""One agent process with one ACP session, running one prompt at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from gateway.agents.agent import Agent, Cause
from gateway.config.schema import AcpDelegateSettings, Limits, McpServer
from gateway.confinement.line import Line
from gateway.fairness.shares import current
from gateway.fairness.threads import parse_aside
from gateway.links.acp import mcp_servers, steering
from gateway.links.acp.chooser import Chooser
from gateway.links.acp.connection import AgentGone, Connection, Pending
from gateway.links.acp.content import read_content
from gateway.links.acp.holding import Hold
from gateway.links.acp.judge import Judge, needs_new_process, secs_to_reset, stall_of
from gateway.links.acp.launch import Launch
from gateway.links.acp.network import NetworkRequests
from gateway.links.acp.prompt import CANCEL_KEY, PROMPT_KEY, Ending, Label, Prompt
from gateway.links.acp.receiver import Receiver
from gateway.links.acp.setup import Setup
from gateway.links.acp.states import LinkState
from gateway.links.acp.updates import Updates
from gateway.links.link import Afterwork, Job, Link, LinkChanged, MaybeSent, Outcome, Reporter, Sink, Worksite
from gateway.links.throttle import Throttle
from gateway.model.codes import Code, failure
from gateway.model.events import Kind
from gateway.model.options import MODE, Options
from gateway.model.sessions import AgentFacts, Conversation
from gateway.model.tasks import Handle, Task, scope_of
from gateway.model.usage import Usage
from gateway.model.vocabulary import Failure, as_text
from gateway.processes.attachment import Process
from gateway.processes.spec import KeeperLimits
from protocol.acp import jsonrpc

MODE_FIX = "set its `mode` or `agent`, or `mode_warning = false`"
_MAX_SETTLES = 10


class AcpSession(Link):
    takes_follow_ups = True

    def __init__(
        self,
        settings: AcpDelegateSettings,
        launch: Launch,
        limits: Limits,
        keeping: Callable[[], KeeperLimits],
        on_change: Callable[["AcpSession"], None],
    ) -> None:
        """`on_change` hears when the session is released, works or rests between tasks, and has ended."""
        super().__init__("", Conversation("", 0, ""), remembers=False)  # nobody's, until `assign`
        self.settings = settings
        self.launch = launch
        self.state = LinkState.SPARE
        self.connection = Connection(settings.name, limits, self, launch.secrets)
        self._limits = limits
        self._keeping = keeping
        self._on_change = on_change
        self._setup = Setup(settings.name, self.connection)
        self._receiver = Receiver(
            self.connection, self._setup, limits, lambda: self.settings, self._on_work, self._on_spent
        )
        self._receiver.follow(launch.agent())
        self.line: Line | None = None  # to its sandbox
        self._network = NetworkRequests(lambda: self.settings, self._sink_for_network)
        self._cwd = Path()
        self._has_tools = False
        self._doubt: str | None = None  # why it may not ask as it should
        self._is_sound = True  # or it is replaced before the next task
        self._left: tuple[Label, int] | None = None  # the turn that an earlier gateway left, and its cursor
        self._prompt: Prompt | None = None  # until its outcome has been given
        self._hold: Hold | None = None
        self._throttle = Throttle(current.get().share)
        self._task_text = ""  # during a turn
        self._servers: str | None = None  # a digest of the user's MCP servers, once it has opened a session
        self._unreachable_servers: list[str] = []
        self._option_warnings: list[str] = []

    @property
    def agent(self) -> Agent:
        return self._receiver.agent

    @property
    def facts(self) -> AgentFacts:
        return AgentFacts(self.settings.name, self._setup.announced.model, self._setup.announced.commands or [])

    @property
    def judge(self) -> Judge:
        return Judge(self.settings.name, self.launch, self._setup.announced, self.connection.redact)

    @property
    def chooser(self) -> Chooser:
        return Chooser(self._setup, self.conversation.upstream_id, self.settings, type(self.agent))

    @property
    def is_greeted(self) -> bool:
        return bool(self._setup.announced.greeting)

    @property
    def is_at_work(self) -> bool:
        return self.state is LinkState.WORKING

    @property
    def takes_steering(self) -> bool:
        prompt, agent = self._prompt, self.agent
        if self.state is not LinkState.PROMPTING or not prompt or prompt.response.done() or prompt.label.is_command:
            return False
        asked = self._receiver.requests  # a plan that is refused ends the turn too
        would_be_dropped = asked.asks_to_switch_mode or (agent.denial_ends_turn and bool(asked))
        can = steering.is_announced(self._setup.announced.greeting) or bool(agent.steering_request)
        return can and not would_be_dropped

    @property
    def doubt(self) -> str | None:
        """Why it may act without asking, if so."""
        settings = self.settings
        if self.agent.name is None and not settings.mode and settings.permissions != "allow" and settings.mode_warning:
            return f"agent {settings.name} is not known and may act without asking; {MODE_FIX}"
        return self._doubt and f"agent {settings.name} may be allowed too much, as {self._doubt}"

    # Before a task.

    def connect(self, process: Process, cwd: Path) -> None:
        self.connection.connect(process)
        self._cwd, self._receiver.folder = cwd, str(cwd)

    def listen(self, line: Line) -> None:
        self.line = line
        line.open(self._network.decide)

    def hang_up(self) -> None:
        if self.line:
            self.line.close()
        self._network.close()

    def configure(self, settings: AcpDelegateSettings) -> None:
        self.settings = settings

    async def greet(self) -> str:
        """Returns the name that the agent gives itself."""
        await self._setup.greet(self.agent)
        return self._setup.announced.info.name

    def recognise(self, launch: Launch) -> None:
        if launch.agent is not self.launch.agent:
            self.launch = launch
            self._receiver.follow(launch.agent())

    def assign(self, task: Task, remembers: bool) -> None:
        """It is the task's until `release`, and its conversation's for good."""
        self._become(LinkState.LENT)
        self.lend()
        if self.caller != task.caller:
            self._throttle.close()
            self._throttle = Throttle(current.get().share)
        frame = task.frame if task.context == "session" else 0
        self.caller, self.remembers = task.caller, remembers
        self.conversation = replace(self.conversation, scope=scope_of(task), frame=frame)

    def has_servers(self, servers: Sequence[McpServer]) -> bool:
        return self._servers in (None, mcp_servers.digest_of(servers))

    async def open(
        self, tool_servers: list[dict[str, Any]], servers: Sequence[McpServer], stored: Conversation | None
    ) -> None:
        # A spare may have opened just such a session.
        if not self.conversation.upstream_id or tool_servers or stored or not self.has_servers(servers):
            self.blank, self._has_tools, self._servers = False, bool(tool_servers), mcp_servers.digest_of(servers)
            entries, self._unreachable_servers = mcp_servers.entries_for(servers, self._setup.announced.greeting)
            params: dict[str, Any] = {"cwd": str(self._cwd), "mcpServers": [*tool_servers, *entries]}
            params |= {"_meta": self.agent.session_meta} if self.agent.session_meta else {}
            lost, auth_method = None, self.launch.auth_method
            if stored:
                self._begin_session(stored.upstream_id, stored.totals)
                lost = await self._setup.reopen(stored.upstream_id, params, auth_method)
            if lost or not stored:
                self.start_blank(lost)
                self._begin_session("", Usage())
                self._begin_session(await self._setup.new_session(params, auth_method), Usage())
            self._doubt = self.agent.doubt
        await self.chooser.ensure_mode()

    async def choose(self, own: Options, worksite: Worksite) -> None:
        self._option_warnings = await self.chooser.apply(own, worksite)

    def take_over(self, label: Label, cursor: int, line: Line | None) -> None:
        """Become the link that an earlier gateway had. `send` then follows its turn."""
        self._left, self.line = (label, cursor), line
        self.conversation, self.blank, self.lost = label.conversation, label.blank, label.lost
        self._has_tools, self._doubt, self._servers = label.has_tools, label.doubt, label.servers
        self._cwd, self._receiver.folder = Path(label.folder or ""), label.folder
        self.forgotten = PROMPT_KEY not in self.connection.process.keys  # the label then says nothing of the session
        self._is_sound = label.fingerprint == self.launch.fingerprint and not self.forgotten and bool(label.folder)
        self._setup.restore(label.announced)
        self._begin_session(label.conversation.upstream_id, label.conversation.totals)

    # A task.

    def reserve(self, attempt: str) -> Handle | None:
        if self.connection.ended:  # its keeper has gone too, so a crash could not tell that nothing was sent
            raise LinkChanged(self.connection.ended)
        if not (limits := self._keeping()).detached_secs:
            return None
        self._new_hold().begin(Label(attempt=attempt))
        return Handle(self.connection.process.id.encode(), limits.detached_secs)

    async def send(self, job: Job) -> Outcome:
        prompt = self._rejoin(job, await job.reporter.input()) if self._left else await self._write_prompt(job)
        job.reporter.input_sent()
        stall_secs = self._limits.stall_secs
        while not prompt.response.done():
            if self.agent.gave_up or not await prompt.wait(stall_secs):
                return await self._give_up(job, stall_of(self.settings.name, stall_secs))
        await self._settle(prompt)
        return self._outcome(job, prompt)

    async def steer(self, job: Job, id: str, input: Raw) -> bool:
        text = await parse_aside(len(input), partial(as_text, input))
        if not (self.takes_steering and self._prompt and self._prompt.label.attempt == job.upstream_task):
            return False
        if self.agent.steering_request:
            return await self._receiver.offers.make(text, self._prompt.response)
        return await steering.push(self.connection, self.conversation.upstream_id, text)

    async def abort(self, job: Job, reason: Failure) -> Outcome:
        if (prompt := self._prompt) is None:
            return Outcome(error=reason, stopped=True)
        was_told = prompt.stopped_for is not None
        prompt.stop_for(reason)
        self.connection.process.hurry()  # its answer may be behind events that cannot be stored yet
        await self.connection.process.catch_up(self._limits.cancel_secs)  # it may have finished during an outage
        if prompt.response.done() and not was_told:
            prompt.stop_for(None)
            return self._outcome(job, prompt)
        if self.state is LinkState.PROMPTING:
            self._become(LinkState.CANCELLING)
            cancel = jsonrpc.notification("session/cancel", {"sessionId": self.conversation.upstream_id})
            self.connection.write(cancel, CANCEL_KEY)
            self._receiver.requests.cancel_all()
        await asyncio.wait([prompt.response], timeout=self._limits.cancel_secs)
        if not prompt.response.done():
            self.retire()
            prompt.stop_for(replace(reason, message=f"{reason.message}; the agent ignored the cancel and was killed"))
        if self.state.has_ended:
            await self.connection.process.stop()
        return replace(self._outcome(job, prompt), stopped=True)

    def detach(self) -> None:
        if not self.state.has_ended:
            self.connection.process.detach()
            self._become(LinkState.DETACHED)
            self.connection.end(Code.INTERRUPTED, "was left with its keeper")

    def release(self) -> None:
        if self._hold:
            self._hold.end()
        self.connection.process.release()
        self.connection.process.hurry(self.state.has_ended)
        self._task_text = ""
        if self.state is not LinkState.LENT or not self._is_sound:  # in mid-turn, what it says next would be nobody's
            self.retire()
        self.take_back()
        self._rest()

    def retire(self, why: str = "the gateway stopped it") -> None:
        if not self.state.has_ended and self._receiver.has_jobs and (afterwork := self._receiver.last_afterwork):
            afterwork.warn("BACKGROUND_STOPPED", f"agent {self.settings.name} was still at work when {why}")
        self._become(LinkState.RETIRED)
        self.connection.end(Code.INTERRUPTED, "was stopped")

    # What its connection tells it.

    def on_message(self, number: int, message: jsonrpc.Call | jsonrpc.Noise | None, size: int) -> None:
        if (
            isinstance(message, jsonrpc.Noise)
            and not self.is_greeted
            and (found := self.agent.read_noise(message.line))
        ):
            self.connection.end(Code.AGENT_AUTH_REQUIRED, f"needs a login: {found.said}; {self.launch.login_advice}")
        elif message:
            self._receiver.take(number, message, size)
        if (prompt := self._prompt) is None or prompt.ending:
            return
        prompt.reporter.reached(number)
        if message is None and prompt.response.done() and not self._settle_secs:
            self._close(prompt)  # now, as the next line may be in hand already
        if self._hold:
            self._hold.count(prompt.reporter, number, size)

    def on_batch(self, unfinished_bytes: int, secs: float) -> Awaitable[None] | None:
        return self._throttle.after_batch(unfinished_bytes, secs, self._receiver.sink)

    def on_end(self) -> None:
        self.connection.process.hurry()
        self._throttle.close()
        self._become(LinkState.GONE)
        self._receiver.requests.cancel_all()
        self.hang_up()
        has_exited = self.connection.ended and self.connection.ended.code == Code.AGENT_EXITED
        if not (has_exited and self.connection.process.label):  # or its keeper stays until `release`, after the commit
            self._on_change(self)

    def _become(self, state: LinkState) -> None:
        self.state = self.state.to(state)

    def _begin_session(self, upstream_id: str, totals: Usage) -> None:
        self.conversation = replace(self.conversation, upstream_id=upstream_id, totals=totals)
        self._receiver.begin_session(upstream_id, totals, self._has_tools)

    async def _write_prompt(self, job: Job) -> Prompt:
        content = await read_content(job, self.agent, self._setup, self._cwd, self._limits.context_bytes)
        self._task_text = content.text
        if self.connection.ended:
            raise LinkChanged(self.connection.ended)
        self._warn_of_setup(job.reporter)
        blocks = content.blocks(job, self.agent)
        label = Label(
            attempt=job.upstream_task,
            request=self.connection.next_id,
            conversation=self.conversation,
            blank=self.blank,
            lost=self.lost,
            heard=None if content.is_command and job.briefing else job.heard,
            is_command=content.is_command,
            agent=self.agent.name,
            announced=self._setup.announced,
            has_tools=self._has_tools,
            earlier_calls=self._receiver.running_calls(),
            doubt=self._doubt,
            fingerprint=self.launch.fingerprint,
            folder=self._receiver.folder,
            servers=self._servers,
            line=self.line.path.name if self.line else None,
        )
        self._new_hold().begin(label)
        params: dict[str, Any] = {"sessionId": self.conversation.upstream_id, "prompt": blocks}
        params |= {"_meta": {"traceparent": job.traceparent}} if job.traceparent else {}
        return self._begin_turn(label, job, self.connection.request("session/prompt", params, PROMPT_KEY))

    def _warn_of_setup(self, reporter: Reporter) -> None:
        if doubt := self.doubt:
            reporter.warn("UNKNOWN_AGENT", doubt)
        for warning in self._option_warnings:
            reporter.warn("OPTION_NOT_APPLIED", warning)
        for server in self._unreachable_servers:
            reporter.warn(
                "MCP_SERVER_UNUSED", f"agent {self.settings.name} cannot use {server}, an MCP server over HTTP"
            )

    def _rejoin(self, job: Job, given: Raw) -> Prompt:
        assert self._left
        self._task_text = as_text(given)
        (label, cursor), self._left, process = self._left, None, self.connection.process
        if self.forgotten:
            raise LinkChanged(failure(Code.UNAVAILABLE, "the gateway stopped before it had sent the prompt"))
        prompt = self._begin_turn(label, job, self.connection.expect(label.request, cursor), cursor, process.keys)
        if CANCEL_KEY in process.keys:
            prompt.stop_for(failure(Code.CANCELLED, "the gateway told the agent to stop, and was then restarted"))
        self._new_hold()
        if self.line:  # only now that there is somebody to ask
            self.listen(self.line)
        process.replay()
        return prompt

    def _new_hold(self) -> Hold:
        self._hold = Hold(self.connection.process, self._receiver.requests, self._keeping())
        return self._hold

    def _begin_turn(
        self, label: Label, job: Job, response: Pending, cursor: int = 0, keys: frozenset[str] = frozenset()
    ) -> Prompt:
        updates = Updates(job.reporter, self.agent, {one.name for one in job.task.given})
        self._prompt = prompt = Prompt(label, job.reporter, updates, response, cursor, keys)
        self._receiver.begin_turn(prompt)
        self._network.begin(can_be_rejoined=True)
        self._become(LinkState.PROMPTING)
        return prompt

    async def _give_up(self, job: Job, stall: Failure) -> Outcome:
        """It is silent, or has said that it will wait for a long time."""
        retrying, self._is_sound = self.agent.retrying, False
        if not (retrying and retrying.cause in (Cause.LIMIT, Cause.LOGIN)):
            return await self.abort(job, stall)
        said = retrying.said or "its model calls are refused, and it waits to try again"
        outcome = await self.abort(job, error := self.judge.failure_of(None, replace(retrying, said=said)))
        if not outcome.stopped:  # it has waited, and finished, during an outage
            return outcome
        raise MaybeSent(error, outcome.usage, outcome.meta, secs_to_reset(retrying))

    @property
    def _settle_secs(self) -> float:
        return self.agent.settle_secs if self.settings.settle_secs is None else self.settings.settle_secs

    async def _settle(self, prompt: Prompt) -> None:
        """Some agents write their last chunk just after their response."""
        for _ in range(0 if prompt.ending else _MAX_SETTLES):
            size = prompt.updates.size
            if not self.connection.ended:
                await asyncio.sleep(self._settle_secs)
            if prompt.updates.size == size:
                break

    def _close(self, prompt: Prompt) -> Ending:
        if prompt.ending:
            return prompt.ending
        fault, updates, meter = prompt.response.exception(), prompt.updates, self._receiver.meter
        response = {} if fault else prompt.response.result()
        updates.at_line(0, False)
        updates.keep_meta(response)
        if response.get("_meta"):
            updates.emit(Kind.AGENT_UPDATE, {"stopReason": response.get("stopReason"), "_meta": response["_meta"]})
        error = fault if isinstance(fault, jsonrpc.RpcError) else None
        diagnosis = None if isinstance(fault, AgentGone) else self.agent.diagnose(error)
        prompt.close(ending := Ending(meter.end_turn(self.agent.tokens(response)), diagnosis, updates.meta))
        self.conversation = replace(self.conversation, totals=meter.totals)
        self._receiver.end_turn(prompt, has_ended_well=not (fault or diagnosis or prompt.stopped_for))
        self._network.begin(can_be_rejoined=False)
        return ending

    def _outcome(self, job: Job, prompt: Prompt) -> Outcome:
        ending, fault, self._prompt = self._close(prompt), prompt.response.exception(), None
        self._become(LinkState.LENT)
        # By ACP, an agent forgets a prompt that it has refused, and so its briefing.
        if fault is None and prompt.label.heard is not None and prompt.response.result().get("stopReason") != "refusal":
            self.took(prompt.label.heard)
        if self._receiver.meter.reports == "last_call" and job.reporter.turn.tool_calls:
            job.reporter.warn("USAGE_PARTIAL", "the agent's token counts cover only the turn's last model call")
        self._is_sound &= prompt.stopped_for is not None or not needs_new_process(fault, ending.diagnosis)
        if mode := self.chooser.follow_mode():
            job.reporter.emit(Kind.OPTIONS_CHANGED, {"options": {MODE: mode}})
        return self.judge.outcome(job, self._task_text, prompt, ending)

    def _sink_for_network(self) -> Sink | None:
        """An idle agent is refused, so that it puts no question to a task that has ended."""
        if self._prompt and not self._prompt.ending:
            return None if self._prompt.stopped_for else self._prompt.reporter
        return self._receiver.last_afterwork if self._receiver.has_jobs else None

    def _on_spent(self, afterwork: Afterwork, used: Usage) -> None:
        self.conversation = replace(self.conversation, totals=self._receiver.meter.totals)
        afterwork.spend(used, self.judge.provenance(used), self.to_store(briefed=True))

    def _on_work(self) -> None:
        if self.state in (LinkState.IDLE, LinkState.WORKING):
            self._rest()

    def _rest(self) -> None:
        self._become(LinkState.WORKING if self._receiver.is_at_work else LinkState.IDLE)
        self._on_change(self)
