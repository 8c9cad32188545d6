"""The tables of the configuration file. A `__post_init__` raises `BadKey` for a rule that spans keys."""

import base64
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import platformdirs
from msgspec import Meta, Struct, field

from gateway.agents.known import KNOWN_AGENTS, TokenReports
from gateway.config.address import Address
from gateway.config.keys import PrivateKey, PublicKey
from gateway.config.presets import BUILT_IN, Preset, ToolName
from gateway.config.secrets import UNREADABLE, Secret
from gateway.model.codes import Code, Refusal
from gateway.model.routes import Strategy
from gateway.model.sessions import Context
from gateway.model.vocabulary import Budget, Score
from protocol.acp.messages import TOOL_KINDS

APP = "ldp-gateway"
ANONYMOUS = "anonymous"
MIB = 2**20
_TEN_YEARS = 315_360_000

Name = Annotated[str, Meta(min_length=1)]
Size = Annotated[int, Meta(gt=0)]
Secs = Annotated[float, Meta(gt=0, le=_TEN_YEARS)]
SecsOrZero = Annotated[float, Meta(ge=0, le=_TEN_YEARS)]
Signing = Literal["none", "hmac", "full"]
Permission = Literal["ask", "allow", "deny"]


class BadKey(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key = key
        self.problem = problem


def _check_url(key: str, url: str | None, example: str) -> None:
    with suppress(ValueError):
        if url is None or ((parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return
    raise BadKey(key, f'write a whole URL, such as "{example}"')


class Limits(Struct, kw_only=True):
    """Changed in place by a reload, so read a limit when it is needed."""

    body_bytes: Size = 8 * MIB
    json_depth: Annotated[int, Meta(ge=8, le=256)] = 64
    id_chars: Annotated[int, Meta(ge=36, le=512)] = 256  # a PostgreSQL index takes no more
    agent_line_bytes: Size = 16 * MIB
    output_bytes: Size = 32 * MIB
    agent_processes: Size = 8
    queued_per_session: Size = 1000
    tasks_per_caller: Size = 10_000
    connections: Annotated[int, Meta(ge=2)] = 50_000
    requests_per_caller: Size = 20_000
    context_bytes: Annotated[int, Meta(ge=1000)] = 200_000
    workspaces_per_caller: Size = 200
    diff_bytes: Size = 2 * MIB
    delegation_depth: Annotated[int, Meta(ge=0)] = 8
    continuations: Annotated[int, Meta(ge=0)] = 50
    tool_wait_secs: Secs = 50
    cool_down_secs: Secs = 300
    card_secs: Secs = 30
    git_secs: Secs = 300
    question_secs: Secs = 300
    heartbeat_secs: Secs = 15
    task_secs: Secs = 3600
    queue_secs: Secs = 86_400
    stall_secs: Secs = 600
    connect_secs: Secs = 10
    agent_start_secs: Secs = 60
    cancel_secs: Secs = 3
    retry_secs: SecsOrZero = 10
    clock_skew_secs: Secs = 60
    session_ttl_max_secs: Secs = 604_800
    drain_secs: SecsOrZero = 30
    client_secs: Secs = 75
    lease_secs: Annotated[float, Meta(ge=1, le=3600)] = 10
    retention_days: Annotated[float, Meta(gt=0, le=36_500)] = 30


class GatewaySettings(Struct, frozen=True, kw_only=True):
    listen: Annotated[tuple[Address, ...], Meta(min_length=1)] = (Address("127.0.0.1:8090"),)
    socket_mode: str = "0600"
    id: Name | None = None
    trust_domain: Name = "default"
    trusted_domains: tuple[Name, ...] = ()
    state_dir: Path = field(default_factory=lambda: platformdirs.user_state_path(APP))
    # The platform's data folder is the state folder on macOS, so this one has a name of its own.
    workspace_dir: Path = field(default_factory=lambda: platformdirs.user_data_path(f"{APP}-workspaces"))
    wait_secs: SecsOrZero = 25
    public_url: Name | None = None
    allowed_hosts: tuple[Name, ...] = ()
    allow_anonymous: bool = False
    metrics: Literal["open", "operator", "off"] = "open"
    otlp_url: Name | None = None
    proxy: Secret | None = None  # it can hold a login
    database: Secret | None = None
    node: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    private_key: tuple[PrivateKey, ...] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None

    def __post_init__(self) -> None:
        if (self.tls_key or self.tls_client_ca) and not self.tls_cert:
            raise BadKey("tls_cert", "it is missing; the other tls_ keys need it")
        _check_url("public_url", self.public_url, "https://gateway.example")
        _check_url("otlp_url", self.otlp_url, "http://127.0.0.1:4318")
        if self.proxy and self.proxy is not UNREADABLE:
            _check_url("proxy", self.proxy.value if self.proxy.value.startswith("http://") else "", "http://proxy:3128")
        if not re.fullmatch("0?[0-7]{3}", self.socket_mode):
            raise BadKey("socket_mode", 'write it in octal, in quotes, such as "0660"')
        if self.database and self.database is not UNREADABLE and not re.match("postgres(ql)?://", self.database.value):
            raise BadKey("database", 'write a URL such as "postgresql://user@host/name", or remove it to use SQLite')
        if self.database and not self.node:
            raise BadKey("node", "it is missing; give each gateway on this database a name of its own")
        if self.node and not self.node.isprintable():
            raise BadKey("node", "write it as printable text")
        if self.workspace_dir.is_file():
            raise BadKey("workspace_dir", f"{self.workspace_dir} is a file; name a folder")
        if self.allow_anonymous and (exposed := [address for address in self.listen if not address.is_local]):
            raise BadKey("allow_anonymous", f"{exposed[0]} is not loopback; listen there or on a Unix socket only")


class _Peer(Struct, frozen=True, kw_only=True):
    name: str
    secret: Secret | None = None
    token: Secret | None = None
    signing: Signing | None = None
    public_key: tuple[PublicKey, ...] = ()

    def __post_init__(self) -> None:
        for key, secret in (("secret", self.secret), ("token", self.token)):
            if secret and not secret.value:
                raise BadKey(key, "it is empty; give it a value, or remove the key")
        if self.token and not (self.token.value.isascii() and self.token.value.isprintable()):
            raise BadKey("token", "it cannot be sent in a header; use one line of printable ASCII")
        if (self.signing == "full") != bool(self.public_key):
            raise BadKey("signing", '`signing = "full"` and `public_key` go together; set both, or neither')
        if self.signing == "hmac" and not self.secret:
            raise BadKey("signing", '"hmac" needs a key; set `secret`')

    @property
    def signing_key(self) -> bytes | None:
        return self.secret.value.encode() if self.secret and self.signing != "none" else None


class DailyBudget(Budget, frozen=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        if self.max_tokens is None and self.max_cost_usd is None:
            raise ValueError("it limits nothing")


class Caller(_Peer, frozen=True, kw_only=True):
    id: Name | None = None
    operator: bool = False
    skills: tuple[Name, ...] | None = None
    projects: tuple[Name, ...] = ()
    trust_domain: Name | None = None
    wait_secs: SecsOrZero | None = None
    cert_name: Name | None = None
    rate_per_sec: Annotated[float, Meta(ge=1e-6, le=1e9)] | None = None
    budget: DailyBudget | None = None

    def may_use(self, skill: str) -> bool:
        return self.operator or self.skills is None or skill in self.skills

    def may_see(self, owner: str) -> bool:
        return self.operator or owner == self.name

    @property
    def access(self) -> object:
        """What proves who it is, and how far it may see."""
        return self.token, self.signing_key, self.public_key, self.cert_name, self.operator

    def must_be_operator(self) -> None:
        if not self.operator:
            raise Refusal(Code.FORBIDDEN, "this is for operators only")

    def narrow(self, filters: dict[str, str]) -> dict[str, str]:
        """A list's filters, held to what this caller may see."""
        if not self.may_see(filters.get("caller", self.name)):
            raise Refusal(Code.FORBIDDEN, "only an operator may name another caller")
        return filters if self.operator else {**filters, "caller": self.name}


class LdpDelegateSettings(_Peer, frozen=True, kw_only=True):
    url: str
    context: Context | None = None
    ttl_secs: Annotated[int, Meta(gt=0, le=_TEN_YEARS)] = 3600
    max_session_tasks: Size | None = None
    idempotent: bool = False
    quality: Score | None = None
    max_concurrent: Size | None = None
    never_started_codes: tuple[Name, ...] = ()
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https", "ldp") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or parts.query or parts.fragment or parts.username:
            raise BadKey("url", 'write a base URL with no login or query, such as "http://127.0.0.1:8091"')
        if (self.tls_ca or self.tls_cert or self.tls_key) and parts.scheme != "https":
            raise BadKey("url", "the tls_ keys would do nothing; write an https:// URL, or remove them")


class AcpDelegateSettings(Struct, frozen=True, kw_only=True):
    name: str
    command: tuple[str, ...] = ()
    agent: str | None = None
    skills: Annotated[tuple[Name, ...], Meta(min_length=1)] = ()
    permissions: Permission | dict[str, Permission] = "ask"
    cwd: Path | None = None
    env: dict[str, Secret] = field(default_factory=dict)
    pass_env: tuple[Name, ...] = ()
    mode: str | None = None
    tools: tuple[ToolName, ...] = ()
    mode_warning: bool = True
    token_reports: TokenReports | None = None
    settle_secs: SecsOrZero | None = None
    context: Context = "session"
    warm: Annotated[int, Meta(ge=0)] = 0
    idle_secs: Secs = 1800
    idempotent: bool = False
    quality: Score | None = None
    max_concurrent: Size | None = None

    def __post_init__(self) -> None:
        if self.agent is not None and self.agent not in KNOWN_AGENTS:
            raise BadKey("agent", f"{self.agent!r} is not known; use one of {', '.join(KNOWN_AGENTS)}, or remove it")
        if not self.command and not self.agent:
            raise BadKey("command", 'it is empty; write the program and its arguments, such as ["opencode", "acp"]')
        for kind in self.permissions if isinstance(self.permissions, dict) else ():
            if kind not in TOOL_KINDS:
                raise BadKey(f"permissions.{kind}", f"no such tool kind; use one of {', '.join(TOOL_KINDS)}")

    def permission_for(self, tool_kind: str) -> Permission:
        return self.permissions.get(tool_kind, "ask") if isinstance(self.permissions, dict) else self.permissions


DelegateSettings = LdpDelegateSettings | AcpDelegateSettings


class Project(Struct, frozen=True, kw_only=True):
    name: str
    path: Path
    base: Name = "main"


class SkillRouting(Struct, frozen=True, kw_only=True):
    name: str = ""
    strategy: Strategy | None = None
    hand_off: bool = False


class Routing(Struct, frozen=True, kw_only=True):
    strategy: Strategy = "balanced"
    explore: Score = 0.01
    skills: tuple[SkillRouting, ...] = ()

    def for_skill(self, skill: str) -> SkillRouting:
        return next((one for one in self.skills if one.name == skill), SkillRouting())


class Webhook(Struct, frozen=True, kw_only=True):
    name: str
    url: Secret  # many services put a key in it
    secret: Secret
    events: tuple[Literal["question_opened", "task_ended"], ...] = ("question_opened", "task_ended")
    callers: tuple[Name, ...] | None = None

    def __post_init__(self) -> None:
        _check_url("url", None if self.url is UNREADABLE else self.url.value, "https://hooks.example/gateway")
        if not self.key:
            raise BadKey("secret", 'give it a text, or "whsec_" and a key in base64')

    @property
    def key(self) -> bytes:
        text = self.secret.value
        with suppress(ValueError):
            return base64.b64decode(text[6:] + "==") if text.startswith("whsec_") else text.encode()
        return b""


class Config(Struct, kw_only=True):
    """A gateway keeps one for life, and a reload replaces its tables."""

    path: Path | None = None
    gateway: GatewaySettings = field(default_factory=GatewaySettings)
    limits: Limits = field(default_factory=Limits)
    routing: Routing = Routing()
    callers: tuple[Caller, ...] = ()
    delegates: tuple[DelegateSettings, ...] = ()
    projects: tuple[Project, ...] = ()
    presets: tuple[Preset, ...] = ()
    webhooks: tuple[Webhook, ...] = ()

    def caller(self, name: str) -> Caller | None:
        anonymous = [Caller(name=ANONYMOUS)] if self.gateway.allow_anonymous else []
        return next((caller for caller in (*self.callers, *anonymous) if caller.name == name), None)

    def project(self, name: str) -> Project | None:
        return next((project for project in self.projects if project.name == name), None)

    def all_presets(self) -> dict[str, Preset]:
        return {preset.name: preset for preset in (*BUILT_IN, *self.presets)}
