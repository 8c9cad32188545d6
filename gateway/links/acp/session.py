"""One agent process with one ACP session, running one prompt at a time."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from gateway import __version__
from gateway.agents.known import UNKNOWN_AGENT, AgentProfile
from gateway.background import Background, parse_aside
from gateway.config.schema import APP, AcpDelegateSettings, Limits
from gateway.links.acp import questions
from gateway.links.acp.connection import AgentGone, Connection, Pending
from gateway.links.acp.meter import Meter
from gateway.links.acp.prompt import Prompt, cause_for_rest
from gateway.links.acp.states import LinkState
from gateway.links.link import Job, Link, LinkChanged, MaybeSent, NotSent, Outcome
from gateway.model import clock
from gateway.model.codes import Code, failure
from gateway.model.events import Kind
from gateway.model.sessions import AgentFacts, Conversation
from gateway.model.tasks import Task, scope_of
from gateway.model.usage import Usage
from gateway.model.vocabulary import TEXT, Failure, Provenance, as_text
from protocol.acp import jsonrpc, messages
from protocol.jsontext import salvage

_MAX_SETTLES = 10
MODE_FIX = "set its `mode` or `agent`, or `mode_warning = false`"


class AcpSession(Link):
    def __init__(
        self,
        settings: AcpDelegateSettings,
        profile: AgentProfile,
        limits: Limits,
        secrets: Sequence[str],
        on_change: Callable[["AcpSession"], None],
    ) -> None:
        """`on_change` hears when the session is released, and when its agent is gone."""
        super().__init__("", Conversation("", 0, ""), remembers=False)  # nobody's, until `assign`
        self.settings = settings
        self.connection = Connection(settings.name, limits, self._on_call, self._on_end, self._on_unreadable, secrets)
        self.profile = profile
        self.cwd = Path()
        self.state = LinkState.SPARE
        self._limits = limits
        self._on_change = on_change
        self._initialized: dict[str, Any] = {}
        self._agent = messages.AgentInfo()
        self._model: str | None = None
        self._mode: str | None = None
        self._mode_option: str | None = None
        self._meter = Meter("turn", Usage())
        self._prompt: Prompt | None = None
        self._last_prompt: Prompt | None = None
        self._has_tools = False
        self._commands: list[dict[str, Any]] = []
        self._asking: dict[str, asyncio.Task[dict[str, Any]]] = {}  # by the id of the agent's request
        self._background = Background()

    @property
    def facts(self) -> AgentFacts:
        return AgentFacts(self.settings.name, self._model, self._commands)

    @property
    def is_initialized(self) -> bool:
        return bool(self._initialized)

    @property
    def wanted_mode(self) -> str | None:
        return self.profile.mode if self.settings.mode is None else self.settings.mode

    def assign(self, task: Task, remembers: bool) -> None:
        """It is the task's until `release`, and its conversation's for good."""
        self._become(LinkState.LENT)
        self.lend()
        frame = task.frame if task.context == "session" else 0
        self.caller, self.remembers = task.caller, remembers
        self.conversation = replace(self.conversation, scope=scope_of(task), frame=frame)

    async def start(self, command: Sequence[str], environment: dict[str, str], cwd: Path, lease: int) -> None:
        self.cwd = cwd
        await self.connection.process.start(command, environment, cwd, lease)

    async def initialize(self) -> str:
        """Returns the name that the agent gives itself."""
        self._initialized = await self.connection.request("initialize", messages.initialize(APP, __version__))
        if (version := self._initialized.get("protocolVersion")) != messages.PROTOCOL_VERSION:
            problem = f"agent {self.settings.name} speaks ACP version {version!s:.20}, and the gateway version 1"
            raise NotSent(failure(Code.AGENT_FAILED, problem))
        self._agent = salvage(messages.AgentInfo, self._initialized.get("agentInfo"))
        return self._agent.name

    async def open(self, tool_servers: list[dict[str, Any]], stored: Conversation | None) -> None:
        if self.conversation.upstream_id and not (tool_servers or stored):  # a spare has opened just such a session
            return await self.ensure_mode()
        self.blank, self._has_tools = False, bool(tool_servers)
        worksite = {"cwd": str(self.cwd), "mcpServers": tool_servers}
        opened = await self._reopen(stored, worksite) if stored else None
        if opened is None:
            self.blank = True
            self._start_conversation("", Usage())
            opened = await self.connection.request("session/new", worksite)
            if not isinstance(session_id := opened.get("sessionId"), str):
                raise NotSent(failure(Code.AGENT_FAILED, f"agent {self.settings.name} opened a session with no id"))
            self._start_conversation(session_id, Usage())
        self._model = messages.current_model(opened) or self._model
        self._mode = None  # agents forget it on load, whatever they report
        if not opened.get("modes"):
            self._mode_option = messages.config_option(opened, "mode").get("id")
        return await self.ensure_mode()

    async def ensure_mode(self) -> None:
        mode = self.wanted_mode
        if not mode or mode == self._mode:
            return
        try:
            if self._mode_option:
                await self._request("session/set_config_option", configId=self._mode_option, value=mode)
            else:
                await self._request("session/set_mode", modeId=mode)
        except jsonrpc.RpcError as error:
            problem = f"agent {self.settings.name} could not be put in mode {mode!r}, so it might act without asking"
            raise NotSent(failure(Code.AGENT_MODE_FAILED, f"{problem}: {error}; check its `mode`")) from None
        self._mode = mode

    async def send(self, job: Job) -> Outcome:
        text = await parse_aside(len(job.task.input), lambda: as_text(job.task.input))
        if self.connection.ended:
            raise LinkChanged(self.connection.ended)
        self._warn_if_unguarded(job)
        blocks = [{"type": "text", "text": part} for part in ([job.briefing, text] if job.briefing else [text])]
        traced = {"_meta": {"traceparent": job.traceparent}} if job.traceparent else {}
        response = self._request("session/prompt", prompt=blocks, **traced)
        self._prompt = prompt = Prompt(job.reporter, self.profile, response)
        self._become(LinkState.PROMPTING)
        stall_secs = self._limits.stall_secs
        while not response.done():
            left = stall_secs if prompt.may_be_silent else stall_secs - prompt.silent_secs
            if left <= 0:
                silence = f"agent {self.settings.name} was silent for {stall_secs:g} s (limits.stall_secs)"
                outcome = await self.abort(job, failure(Code.STALLED, silence))
                self.retire()
                return outcome
            await asyncio.wait([response], timeout=left)
        await self._settle(prompt)
        return self._outcome(job, prompt)

    async def abort(self, job: Job, reason: Failure) -> Outcome:
        if (prompt := self._prompt) is None:
            return Outcome(error=reason, stopped=True)
        if (response := prompt.response).done():
            return self._outcome(job, prompt)
        if self.state is LinkState.PROMPTING:
            self._become(LinkState.CANCELLING)
            self.connection.write(jsonrpc.notification("session/cancel", {"sessionId": self.conversation.upstream_id}))
            self._background.cancel()
        await asyncio.wait([response], timeout=self._limits.cancel_secs)
        if not response.done():
            self.retire()
            await self.connection.process.stop()
            reason = replace(reason, message=f"{reason.message}; the agent ignored the cancel and was killed")
        return replace(self._outcome(job, prompt, reason), stopped=True)

    def release(self) -> None:
        if self.state is not LinkState.LENT:  # in mid-turn, so what it says next would belong to no task
            self.retire()
        self._background.cancel()
        self._become(LinkState.IDLE)
        self.take_back()
        self._on_change(self)

    def retire(self) -> None:
        self._become(LinkState.RETIRED)
        self.connection.end(Code.INTERRUPTED, "was stopped")

    def configure(self, settings: AcpDelegateSettings) -> None:
        self.settings = settings

    def recognise(self, profile: AgentProfile) -> None:
        self.profile = profile

    def _become(self, state: LinkState) -> None:
        self.state = self.state.to(state)

    def _on_end(self) -> None:
        self._become(LinkState.GONE)
        self._on_change(self)

    def _request(self, method: str, **params: object) -> Pending:
        return self.connection.request(method, {"sessionId": self.conversation.upstream_id, **params})

    def _start_conversation(self, upstream_id: str, totals: Usage) -> None:
        self.conversation = replace(self.conversation, upstream_id=upstream_id, totals=totals)
        self._meter = Meter(self.settings.token_reports or self.profile.token_reports, totals)

    async def _reopen(self, stored: Conversation, worksite: dict[str, Any]) -> dict[str, Any] | None:
        self._start_conversation(stored.upstream_id, stored.totals)
        lost = "it can neither resume nor load a session"
        for method in messages.reopen_methods(self._initialized):
            try:
                return await self._request(method, **worksite)
            except jsonrpc.RpcError as error:
                if error.code == messages.AUTH_REQUIRED:
                    raise
                lost = self.connection.redact(f"{method} failed: {error}")
        self.lost = lost
        return None

    def _warn_if_unguarded(self, job: Job) -> None:
        settings = self.settings
        unguarded = self.profile is UNKNOWN_AGENT and not settings.mode and settings.permissions != "allow"
        if unguarded and settings.mode_warning:
            problem = f"agent {settings.name} is not known and may act without asking"
            job.reporter.warn("UNKNOWN_AGENT", f"{problem}; {MODE_FIX}")

    async def _settle(self, prompt: Prompt) -> None:
        """Some agents write their last chunk just after their response."""
        settle_secs = self.profile.settle_secs if self.settings.settle_secs is None else self.settings.settle_secs
        for _ in range(_MAX_SETTLES if settle_secs else 0):
            size = prompt.size
            if not self.connection.ended:
                await asyncio.sleep(settle_secs)
            if prompt.size == size:
                break

    def _outcome(self, job: Job, prompt: Prompt, reason: Failure | None = None) -> Outcome:
        self._last_prompt, self._prompt, pending = prompt, None, prompt.response
        self._become(LinkState.LENT)
        self._background.cancel()
        if (fault := pending.exception()) is None:
            self.took(job)
        response = {} if fault else pending.result()
        usage = self._meter.end_turn(response)
        self.conversation = replace(self.conversation, totals=self._meter.totals)
        if isinstance(fault, AgentGone) and not reason:
            raise MaybeSent(fault.error, usage)
        if isinstance(fault, jsonrpc.RpcError) and not reason:
            reason = self.connection.failure_of(fault)
        if self._meter.reports == "last_call" and prompt.reporter.turn.tool_calls:
            prompt.reporter.warn("USAGE_PARTIAL", "the agent's token counts cover only the turn's last model call")
        stop_reason = response.get("stopReason")
        error = reason or prompt.judge(response)
        if error and (cause := cause_for_rest(error, prompt.meta)):
            raise MaybeSent(replace(error, code=cause.value, category=cause.category), usage, prompt.meta)
        provenance = Provenance(
            produced_by=f"acp:{self.settings.name}",
            model_version=self._model or f"{self._agent.name} {self._agent.version}".strip() or "unknown",
            payload_mode_used=TEXT,
            timestamp=clock.now().isoformat(),
            tokens_used=usage.total_tokens if usage else None,
            cost_usd=usage.cost_usd if usage else None,
            verification_status="unverified",
        )
        return Outcome(
            error=error,
            provenance=provenance,
            usage=usage,
            stop_reason=stop_reason if isinstance(stop_reason, str) else None,
            meta=prompt.meta,
        )

    def _on_call(self, call: jsonrpc.Call) -> None:
        if prompt := self._prompt:
            prompt.heard()
            prompt.size += call.size
            if prompt.size > (limit := self._limits.output_bytes):
                return self.connection.end(Code.TOO_LARGE, f"wrote more than {limit} bytes (limits.output_bytes)")
        if call.method == "session/update" and isinstance(update := call.params.get("update"), dict):
            if self.conversation.upstream_id in ("", call.params.get("sessionId")):  # not a sub-agent's
                self._on_update(update)
        elif call.method == "$/cancel_request":
            if asking := self._asking.get(str(call.params.get("requestId"))):
                asking.cancel()
        elif call.id is not None:
            self._on_request(call, prompt)
        return None

    def _on_request(self, call: jsonrpc.Call, prompt: Prompt | None) -> None:
        if call.method not in questions.CANCELLED:
            return self.connection.write(jsonrpc.method_not_found(call))
        cancelled = questions.CANCELLED[call.method]
        if prompt is None or self.state is not LinkState.PROMPTING:
            return self.connection.write(jsonrpc.result(call, cancelled))

        def reply(asking: asyncio.Task[dict[str, Any]]) -> None:
            self._asking.pop(str(call.id), None)
            answered = not asking.cancelled() and not asking.exception()
            self.connection.write(jsonrpc.result(call, asking.result() if answered else cancelled))

        self._asking[str(call.id)] = asking = self._background.start(
            questions.permit(questions.read_permission(call.params, prompt), prompt, self.settings, self._has_tools)
            if call.method == questions.PERMISSION
            else questions.elicit(call.params, prompt)
        )
        return asking.add_done_callback(reply)

    def _on_unreadable(self) -> None:
        if self._prompt:
            self._prompt.reporter.warn("MESSAGE_UNREADABLE", "a message of the agent could not be read, and is missing")

    def _on_update(self, update: dict[str, Any]) -> None:
        prompt, last = self._prompt, self._last_prompt
        self._model = messages.current_model(update) or self._model
        self._mode = update.get("currentModeId") or messages.config_option(update, "mode").get(
            "currentValue", self._mode
        )
        if update.get("sessionUpdate") == "available_commands_update":
            self._commands = messages.objects(update.get("availableCommands"))
        self._meter.note(update, replayed=not (prompt or last))
        if prompt and (prompt.owns(update) or not (last and last.owns(update))):
            prompt.take(update)
            if (used := self._meter.so_far) and used != prompt.reporter.turn.usage:
                prompt.reporter.emit(Kind.USAGE, asdict(used))
        elif last:
            last.reporter.emit_late(update)
