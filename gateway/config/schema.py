"""The tables of the configuration file. What one key must be is said here; `rules` has what spans keys."""

import hashlib
import re
from itertools import starmap
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from annotated_types import Ge, Gt, Le

from gateway.agents.agent import TokenReports
from gateway.agents.known import KNOWN_AGENTS
from gateway.config.address import Address
from gateway.config.fields import (
    TEN_YEARS,
    FilledIn,
    Fraction,
    GivenAddress,
    GivenPath,
    GivenPrivateKey,
    GivenPublicKey,
    GivenSecret,
    Many,
    Name,
    Named,
    OneOrMany,
    Reading,
    Secs,
    SecsOrZero,
    Size,
    Table,
    Then,
    WrittenAs,
    key,
    must,
    one_of,
    table,
)
from gateway.config.presets import BUILT_IN, Preset, ToolName
from gateway.config.routing import Routing
from gateway.config.values import (
    Command,
    DatabaseUrl,
    FilledSecret,
    Host,
    NodeName,
    ProxyUrl,
    SecretUrl,
    Token,
    Url,
    WebhookSecret,
    webhook_key,
)
from gateway.model.checks import SCHEMA
from gateway.model.codes import Code, Refusal
from gateway.model.questions import NETWORK
from gateway.model.sessions import Context
from gateway.model.vocabulary import Budget
from protocol.acp.messages import TOOL_KINDS

APP = "ldp-gateway"
ANONYMOUS = "anonymous"
LOCAL = "local"  # the operator of a gateway that has no callers
MIB = 2**20

Signing = Literal["none", "hmac", "full"]
Permission = Literal["ask", "allow", "deny"]


_KnownAgent = Annotated[str, WrittenAs(lambda: Literal[*KNOWN_AGENTS])]
_ToolKind = Annotated[str, WrittenAs(lambda: Literal[*TOOL_KINDS, NETWORK])]
_Permissions = Annotated[Permission | dict[_ToolKind, Permission], one_of(lambda value: int(isinstance(value, dict)))]


@table(frozen=False)  # a reload changes it in place, so read a limit when it is needed
class Limits(Table):
    """Bounds on sizes, counts and times."""

    body_bytes: Size = key("Bytes in a request.", default=8 * MIB)
    json_depth: int = key(
        "Levels of nesting in a request or a delegate's reply, the envelope included.", default=64, ge=8, le=256
    )
    # 512 at most, so that ids fit in a PostgreSQL index.
    id_chars: int = key("Characters in an id or a skill's name.", default=256, ge=36, le=512)
    agent_line_bytes: Size = key("Bytes in one message from an agent.", default=16 * MIB)
    output_bytes: Size = key("Bytes in a delegate's reply, or all that an agent writes in one turn.", default=32 * MIB)
    agent_processes: Size = key("The most agents alive at once.", default=8)
    agents_per_caller: Size | None = key(
        "The most of those that are one caller's. Without it, three quarters, or all for an only caller.", default=None
    )
    bytes_in_flight: int = key("Bytes of payloads on their way through the gateway.", default=128 * MIB, ge=MIB)
    queued_per_session: Size = key("The most queued tasks in a session.", default=1000)
    tasks_per_caller: Size = key("The most unfinished tasks of a caller.", default=10_000)
    connections: int = key(
        "The most connections of clients; past it, the longest idle is closed.", default=50_000, ge=2
    )
    requests_per_caller: Size = key(
        "The most open requests of a caller, but for a few answers and cancels.", default=20_000
    )
    context_bytes: int = key(
        "Bytes in a seed, and the history given to a delegate that has not seen it.", default=200_000, ge=1000
    )
    workspaces_per_caller: Size = key("The most open sessions of a caller that have a workspace.", default=200)
    diff_bytes: Size = key("Bytes in a diff's patch.", default=2 * MIB)
    delegation_depth: int = key(
        "The most gateways and delegating agents that a task may come through.", default=8, ge=0
    )
    candidates: Size = key("The most candidates for one task.", default=5)
    repairs: int = key("The most repairs that a task may ask for.", default=10, ge=0)
    schema_secs: Secs = key("Seconds for checking a schema, or an answer against one.", default=10)
    continuations: int = key("The most uses of `continue_as` in a row.", default=50, ge=0)
    tool_wait_secs: Secs = key("Seconds that an agent's tool waits before it says it is pending.", default=50)
    cool_down_secs: Secs = key("Seconds that an agent rests at its usage limit or without a login.", default=300)
    card_secs: Secs = key("Seconds until a delegate's card is read again.", default=30)
    git_secs: Secs = key("Seconds for one git command.", default=300)
    command_secs: Secs = key("Seconds for a project's command, such as `setup`.", default=1800)
    question_secs: Secs = key("Seconds for the wait for a person's answer.", default=300)
    heartbeat_secs: Secs = key("Seconds of silence on a stream before a heartbeat.", default=15)
    task_secs: Secs = key("Seconds for one attempt at a task, waits for answers included.", default=3600)
    queue_secs: Secs = key("Seconds for a wait for a turn or a process.", default=86_400)
    stall_secs: Secs = key("Seconds that an agent may be silent, or polls of a delegate may fail.", default=600)
    connect_secs: Secs = key(
        "Seconds for connecting to a delegate, reading its card, a handshake, or a webhook's answer.", default=10
    )
    agent_start_secs: Secs = key("Seconds for an agent's start, up to its session.", default=60)
    cancel_secs: Secs = key("Seconds for a delegate's answer to a cancel.", default=3)
    retry_secs: SecsOrZero = key("Seconds for retrying a task that its delegate cannot have started.", default=10)
    clock_skew_secs: Secs = key("Seconds by which a signed message's timestamp may be off.", default=60)
    session_ttl_max_secs: Secs = key("The longest TTL that a caller may propose, in seconds.", default=604_800)
    drain_secs: SecsOrZero = key("Seconds that running tasks get after SIGTERM.", default=30)
    detached_secs: SecsOrZero = key("Seconds that a keeper waits for a gateway, before it ends its agent.", default=300)
    client_secs: Secs = key("Seconds that a client may idle, take to send a request, or not read a reply.", default=75)
    lease_secs: float = key(
        "Seconds of a gateway's silence before the others take it to be gone.", default=10, ge=1, le=3600
    )
    retention_days: float = key("Days for which finished work is kept.", default=30, gt=0, le=36_500)


@table(frozen=True)
class GatewaySettings(Table):
    """The gateway itself."""

    listen: Annotated[OneOrMany[GivenAddress], must(len, "it is empty; give it an address, or remove the key")] = key(
        '"HOST:PORT", "unix:PATH", or a list of them. The default is "127.0.0.1:8090".',
        factory=lambda: (Address("127.0.0.1:8090"),),
    )
    socket_mode: str = key(
        "The mode of its Unix sockets, in octal.", default="0600", pattern=r"^0?[0-7]{3}$(?!\n)", examples=["0660"]
    )
    id: Name | None = key("The gateway's LDP id. Without it, one is made at the first start.", default=None)
    trust_domain: Name = key("Its LDP trust domain.", default="default")
    trusted_domains: Many[Name] = key("Other domains whose callers and delegates are admitted.", default=())
    state_dir: GivenPath = key(
        "The folder of the store and local.secret. One daemon holds it at a time.",
        factory=lambda: platformdirs.user_state_path(APP),
    )
    # The platform's data folder is the state folder on macOS, so this one has a name of its own.
    workspace_dir: GivenPath = key(
        "The folder in which agents work.", factory=lambda: platformdirs.user_data_path(f"{APP}-workspaces")
    )
    wait_secs: SecsOrZero = key("Seconds that a TASK_SUBMIT waits for its result.", default=25)
    on_stop: Literal["end", "detach"] = key(
        "Whether SIGTERM ends agents' turns, or leaves them running for the next start.", default="end"
    )
    public_url: Url | None = key("Its address behind a reverse proxy, with any path prefix.", default=None)
    allowed_hosts: Many[Name] = key('More host names that a loopback listener answers to; "*" is any.', default=())
    allow_anonymous: bool = key(
        "Let unauthenticated requests in as the caller `anonymous`. Only on loopback and Unix sockets.", default=False
    )
    metrics: Literal["open", "operator", "off"] = key("Who may read /metrics.", default="open")
    otlp_url: Url | None = key("The collector of traces.", default=None)
    proxy: ProxyUrl | None = key("A secret: the http:// URL of a proxy for delegates and webhooks.", default=None)
    push_hosts: Many[Host] = key(
        'The hosts that A2A callers may have pushes sent to, as "HOST" or "HOST:PORT". `*` matches any text.',
        default=(),
    )
    database: DatabaseUrl | None = key(
        "A secret: the URL of a PostgreSQL that gateways can share. Without it, the store is SQLite.", default=None
    )
    node: NodeName | None = key("This gateway's name among those that share `database`.", default=None)
    private_key: OneOrMany[GivenPrivateKey] = key(
        "A secret, or a list of them: Ed25519 keys for whole-message signatures.", default=()
    )
    tls_cert: GivenPath | None = key("The PEM file of its TLS certificate.", default=None)
    tls_key: GivenPath | None = key("The PEM file of that certificate's key.", default=None)
    tls_client_ca: GivenPath | None = key("The PEM file of the authority of clients' certificates.", default=None)


@table(frozen=True)
class Peer(Table):
    """What callers and LDP delegates have in common."""

    name: FilledIn[str] = ""
    secret: FilledSecret | None = key("A secret: the key of its LDP signatures.", default=None)
    token: Token | None = key("A secret: its bearer token.", default=None)
    signing: Signing | None = key('How its messages are signed. With a `secret`, the default is "hmac".', default=None)
    public_key: OneOrMany[GivenPublicKey] = key('Its key for `signing = "full"`, or a list of them.', default=())

    @property
    def signing_key(self) -> bytes | None:
        return self.secret.value.encode() if self.secret and self.signing != "none" else None


@table(frozen=True)
class DailyBudget(Table):
    """What a caller may spend in a day."""

    max_tokens: Annotated[int, Ge(0), Le(2**53)] | None = key("Tokens a day.", default=None)
    max_cost_usd: Annotated[float, Ge(0), Le(1e12)] | None = key("US dollars a day.", default=None)


_Budget = Annotated[
    Budget,
    WrittenAs(lambda: DailyBudget),
    Then(lambda daily, _: Budget(daily.max_tokens, daily.max_cost_usd)),
    must(lambda budget: budget != Budget(), "it limits nothing; set `max_tokens`, `max_cost_usd` or both"),
]


@table(frozen=True)
class Caller(Peer):
    """A program or person that hands over tasks."""

    id: Name | None = key('The "from" of its LDP messages; "*" accepts any.', default=None)
    operator: bool = key("It may see, answer and cancel everyone's work.", default=False)
    skills: Many[Name] | None = key("The skills that it may use. Without it, all.", default=None)
    projects: Many[Name] = key("The projects that it may name. An operator may name all.", default=())
    trust_domain: Name | None = key("Its proposals must be from this domain.", default=None)
    wait_secs: SecsOrZero | None = key("Seconds that its TASK_SUBMIT waits, in place of the gateway's.", default=None)
    cert_name: Name | None = key("The name in its client certificate.", default=None)
    rate_per_sec: Annotated[float, Ge(1e-6), Le(1e9)] | None = key("The most new tasks a second.", default=None)
    budget: _Budget | None = key("What it may spend in a day, until midnight UTC.", default=None)

    def may_use(self, skill: str) -> bool:
        return self.operator or self.skills is None or skill in self.skills

    def may_see(self, owner: str) -> bool:
        return self.operator or owner == self.name

    @property
    def access(self) -> object:
        """What proves who it is, and how far it may see."""
        return self.token, self.signing_key, self.public_key, self.cert_name, self.operator

    @property
    def fingerprint(self) -> str:
        """For nodes to compare. It is too short to test a guess at a secret against."""
        secrets = [one and one.value for one in (self.token, self.secret)]
        keys = sorted(one.key.public_bytes_raw() for one in self.public_key)
        rights = (
            self.operator,
            self.skills and sorted(self.skills),
            sorted(self.projects),
            self.rate_per_sec,
            self.budget,
        )
        identity = self.id, self.signing, self.cert_name, self.trust_domain
        return hashlib.sha256(ascii((secrets, keys, rights, identity)).encode()).hexdigest()[:4]

    def must_be_operator(self) -> None:
        if not self.operator:
            raise Refusal(Code.FORBIDDEN, "this is for operators only")

    def narrow(self, filters: dict[str, str]) -> dict[str, str]:
        """A list's filters, held to what this caller may see."""
        if not self.may_see(filters.get("caller", self.name)):
            raise Refusal(Code.FORBIDDEN, "only an operator may name another caller")
        return filters if self.operator else {**filters, "caller": self.name}


_PROTOCOL = "What it speaks."
_CONTEXT = 'Who shares one upstream conversation: each "caller", each "session", or each "task" alone.'
_IDEMPOTENT = "Running a task twice does no harm, so one that was cut short is sent again."
_QUALITY = "Your own estimate, from 0 to 1, as a start for routing."
_MAX_CONCURRENT = "The most tasks that it runs at once."


@table(frozen=True)
class LdpDelegateSettings(Peer):
    """An LDP delegate. Its skills come from its identity card."""

    url: str = key("Its base URL: http://, https:// or ldp://.")
    protocol: Literal["ldp", "a2a"] = key(_PROTOCOL, default="ldp")
    context: Context | None = key(_CONTEXT, default=None)
    ttl_secs: Annotated[int, Gt(0), Le(TEN_YEARS)] = key(
        "Idle seconds after which a cached session ends.", default=3600
    )
    max_session_tasks: Size | None = key("Replace a caller's cached session after this many tasks.", default=None)
    idempotent: bool = key(_IDEMPOTENT, default=False)
    quality: Fraction | None = key(_QUALITY, default=None)
    max_concurrent: Size | None = key(_MAX_CONCURRENT, default=None)
    never_started_codes: Many[Name] = key("Its own error codes that prove that no work began.", default=())
    tls_ca: GivenPath | None = key("The PEM file of the authority to trust, in place of the system's.", default=None)
    tls_cert: GivenPath | None = key("The PEM file of the gateway's client certificate.", default=None)
    tls_key: GivenPath | None = key("The PEM file of that certificate's key.", default=None)


@table(frozen=True)
class A2aDelegateSettings(Table):
    """An A2A agent. Its skills come from its card."""

    name: FilledIn[str] = ""
    url: str = key("Its base URL, below which its card lies; or the card's own, if that ends in .json.")
    protocol: Literal["a2a"] = key(_PROTOCOL)
    token: Token | None = key("A secret: the bearer token to send it.", default=None)
    headers: dict[str, Token] = key("Other headers to send it. Each value is a secret.", factory=dict)
    origins: Many[Url] = key("Other origins to which its card may send tasks and credentials.", default=())
    context: Context = key(_CONTEXT, default="session")
    idempotent: bool = key(_IDEMPOTENT, default=False)
    quality: Fraction | None = key(_QUALITY, default=None)
    max_concurrent: Size | None = key(_MAX_CONCURRENT, default=None)
    tls_ca: GivenPath | None = key("The PEM file of the authority to trust, in place of the system's.", default=None)
    tls_cert: GivenPath | None = key("The PEM file of the gateway's client certificate.", default=None)
    tls_key: GivenPath | None = key("The PEM file of that certificate's key.", default=None)


@table(frozen=True)
class Rule(Table):
    """Decides some of an agent's requests for permission."""

    decision: Permission = key("The answer to a request that it matches.")
    kind: _ToolKind | None = key("The kind of tool that it is for. Without it, any.", default=None)
    match: Name | None = key("A pattern for the command, the paths or the host. `*` matches any text.", default=None)


@table(frozen=True)
class McpServer(Table):
    """An MCP server of your own, for agents. It needs `command` or `url`."""

    name: FilledIn[str] = ""
    command: Command = key("The program and its arguments. No shell is involved.", default=())
    env: dict[str, GivenSecret] = key("Variables to set for the program. Each value is a secret.", factory=dict)
    url: SecretUrl | None = key("A secret, as it may hold a key: where it serves HTTP.", default=None)
    headers: dict[str, Token] = key("Headers to send there. Each value is a secret.", factory=dict)


@table(frozen=True)
class Sandbox(Table):
    """What a confined agent may do beyond working in its folder."""

    network: Many[Host] = key(
        'The hosts that it may reach unasked, as "HOST" or "HOST:PORT". `*` matches any text.', default=()
    )
    read: Many[GivenPath] = key("More files and folders that it may read.", default=())
    write: Many[GivenPath] = key("More files and folders that it may write.", default=())
    home: Literal["read", "hidden"] = key("Whether it may read the home, beside the toolchains there.", default="read")


_Sandbox = Annotated[
    Sandbox | None,
    WrittenAs(lambda *_: Annotated[bool | Sandbox, one_of(lambda value: int(isinstance(value, dict)))]),
    Then(lambda written, _: Sandbox() if written is True else written or None),
]


@table(frozen=True)
class AcpDelegateSettings(Table):
    """An ACP agent, which the gateway starts. It needs `command` or `agent`."""

    name: FilledIn[str] = ""
    command: Command = key("The program and its arguments. No shell is involved.", default=())
    agent: _KnownAgent | None = key("The known agent that it is, which gives other keys their defaults.", default=None)
    skills: Annotated[Many[Name], must(len, "it is empty; name a skill, or remove the key")] = key(
        "The skills that it offers. Without it, one of its own name.", factory=tuple
    )
    permissions: _Permissions = key(
        "The answer when it asks for permission, or a table of them by tool kind.", default="ask"
    )
    rules: Many[Rule] = key("Tried in order, before `permissions`.", default=())
    sandbox: _Sandbox = key(
        "Confine it, with its MCP servers and its project's commands. This needs Linux and bubblewrap.", default=None
    )
    options: dict[str, str | bool] = key("Defaults for the agent's own options, such as `model`.", factory=dict)
    modes: Many[Name] = key("The modes that a caller may choose, beside the one in which it asks.", default=())
    mcp_servers: Many[Name] = key("The names of the MCP servers that it gets in every session.", default=())
    cwd: GivenPath | None = key("Its working folder. A session's workspace outranks it.", default=None)
    env: dict[str, GivenSecret] = key("Variables to set. Each value is a secret.", factory=dict)
    pass_env: Many[Name] = key("Variables to pass on from the gateway's environment. `*` matches any text.", default=())
    auth_method: Name | None = key(
        "The ACP method to log in by, when it asks for a login. A known agent needs none.", default=None
    )
    mode: str | None = key('The ACP mode to put it in; "" sets none.', default=None)
    tools: Many[ToolName] = key("The gateway's tools that it gets in every session.", default=())
    mode_warning: bool = key("Warn on each task of an unknown agent that has no `mode`.", default=True)
    token_reports: TokenReports | None = key("What its token counts cover.", default=None)
    settle_secs: SecsOrZero | None = key("Seconds after its response in which it may still add text.", default=None)
    context: Context = key(_CONTEXT, default="session")
    warm: int = key("How many spare agents to keep started.", default=0, ge=0)
    idle_secs: Secs = key("Seconds after which an idle process is stopped.", default=1800)
    idempotent: bool = key(_IDEMPOTENT, default=False)
    quality: Fraction | None = key(_QUALITY, default=None)
    max_concurrent: Size | None = key(_MAX_CONCURRENT, default=None)

    def permission_for(self, tool_kind: str) -> Permission:
        """A blanket "allow" is for what it does inside its sandbox, and opens no way out."""
        if isinstance(self.permissions, dict):
            return self.permissions.get(tool_kind, "ask")
        return "ask" if (tool_kind, self.permissions) == (NETWORK, "allow") else self.permissions


UrlDelegateSettings = LdpDelegateSettings | A2aDelegateSettings
DelegateSettings = LdpDelegateSettings | AcpDelegateSettings | A2aDelegateSettings


def _is_agent(written: Any) -> bool:
    """`url` means LDP, and `command` or `agent` an agent. With neither, it is LDP if it has an LDP-only key."""
    keys = set(written) if isinstance(written, dict) else set()
    ldp_only = LdpDelegateSettings.__dataclass_fields__.keys() - AcpDelegateSettings.__dataclass_fields__.keys()
    return "url" not in keys and bool(keys & {"command", "agent"} or not keys & ldp_only)


def _kind_of(written: Any) -> int:
    return 2 if isinstance(written, dict) and written.get("protocol") == "a2a" else int(_is_agent(written))


_Delegate = Annotated[DelegateSettings, one_of(_kind_of)]


def stays_inside(pattern: str) -> bool:
    return not pattern.startswith(("/", "~")) and ".." not in pattern.split("/") and pattern.isprintable()


_Copied = Annotated[
    Name, must(stays_inside, "it leaves the repository; write a path from its top folder, with no `..`")
]


def check_mistake(name: str, command: str) -> str | None:
    if not re.fullmatch(r"\w[\w.:-]{0,63}", name) or name == SCHEMA:
        return f"a check cannot be named {name!r:.80}; use letters, digits and _ . : -, and not the name `{SCHEMA}`"
    return None if command.strip() else f"the check {name} has no command; give it one"


def _checked(checks: dict[str, str], _: Reading) -> dict[str, str]:
    if mistake := next(filter(None, starmap(check_mistake, checks.items())), None):
        raise ValueError(mistake)
    return checks


@table(frozen=True)
class Project(Table):
    """A git repository. Each session on it gets a worktree."""

    name: FilledIn[str] = ""
    path: GivenPath = key("The repository's top folder. It may be bare.")
    base: Name | None = key(
        "The branch that sessions start from and merge into. Without it, `main`, or else the default branch.",
        default=None,
    )
    setup: str | None = key("A shell command that makes a new worktree ready.", default=None)
    copy: Many[_Copied] | None = key("Ignored files to bring into a new worktree, as patterns.", default=None)
    checks: Annotated[dict[str, str], Then(_checked)] | None = key(
        "Shell commands that judge the work, by name. Each passes by exiting with 0.", default=None
    )
    require_checks: bool | None = key("Merge and push only files that have passed them all.", default=None)
    remote: Name | None = key("Where sessions are pushed. Without it, the base's remote, or `origin`.", default=None)
    fetch: bool = key("Fetch the base before a session starts from it or brings it in.", default=False)
    after_push: str | None = key("A shell command to run in the worktree after each push.", default=None)
    env: dict[str, GivenSecret] = key("Variables for its commands, fetches and pushes. Each is a secret.", factory=dict)
    pass_env: Many[Name] = key("Variables to pass on to those. `*` matches any text.", default=())


@table(frozen=True)
class Webhook(Table):
    """A receiver of notices."""

    name: FilledIn[str] = ""
    url: SecretUrl = key("A secret, as many services put a key in it: where notices are posted.")
    secret: WebhookSecret = key("A secret: the key of their signatures.")
    events: Many[Literal["question_opened", "task_ended"]] = key(
        "What it is told of.", default=("question_opened", "task_ended")
    )
    callers: Many[Name] | None = key("Whose work it is told of. Without it, everyone's.", default=None)

    @property
    def key(self) -> bytes:
        return webhook_key(self.secret.value)


@table(frozen=False)  # a gateway keeps one for life, and a reload replaces its tables
class Config(Table):
    """The configuration file of ldp-gateway. Relative paths start at the file."""

    path: FilledIn[Path | None] = None
    secret_files: FilledIn[frozenset[Path]] = frozenset()
    served_at: FilledIn[str | None] = None  # the first HTTP address, once it listens
    gateway: GatewaySettings = key(
        "Where the gateway listens, who it is, and where it keeps things.", factory=GatewaySettings
    )
    limits: Limits = key("Bounds on sizes, counts and times. Each has a default.", factory=Limits)
    routing: Routing = key("How a delegate is chosen among those with a skill.", factory=Routing)
    callers: Named[Caller] = key("Who may hand over tasks, by name. With none, the operator `local`.", factory=tuple)
    delegates: Named[_Delegate] = key(
        "Who does the tasks, by name. With none, the known agents on PATH.", factory=tuple
    )
    projects: Named[Project] = key("The git repositories that sessions may work on, by name.", factory=tuple)
    presets: Named[Preset] = key("Kinds of session, by name. One can replace a built-in preset.", factory=tuple)
    mcp_servers: Named[McpServer] = key("MCP servers that delegates and presets can name, by name.", factory=tuple)
    webhooks: Named[Webhook] = key("Receivers of notices, by name.", factory=tuple)

    def caller(self, name: str) -> Caller | None:
        anonymous = [Caller(name=ANONYMOUS)] if self.gateway.allow_anonymous else []
        return next((caller for caller in (*self.callers, *anonymous) if caller.name == name), None)

    @property
    def has_one_caller(self) -> bool:
        return len(self.callers) + self.gateway.allow_anonymous <= 1

    @property
    def agents_per_caller(self) -> int:
        everyone = self.limits.agent_processes
        return min(everyone, self.limits.agents_per_caller or everyone - (0 if self.has_one_caller else everyone // 4))

    def project(self, name: str) -> Project | None:
        return next((project for project in self.projects if project.name == name), None)

    def all_presets(self) -> dict[str, Preset]:
        return {preset.name: preset for preset in (*BUILT_IN, *self.presets)}
