"""What can be particular to an agent. The defaults here are for one that is not known."""

import re
from collections.abc import Collection, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import Struct

from gateway.model.questions import Reach
from protocol.acp import messages
from protocol.acp.jsonrpc import RpcError
from protocol.jsontext import dig

# Where an agent reports tokens: on its response for the turn, the session so far or only its last model
# call; or on its chunks, for each model call.
TokenReports = Literal["turn", "cumulative", "last_call", "chunks"]

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
NETWORK_VARIABLES = (
    *_PROXIES,
    *map(str.lower, _PROXIES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA"),
)


USUAL_SETTINGS = ("*.md", "*.sh", "*.py", "*.js", "agents", "commands", "hooks", "rules", "skills")
GOOGLE_LOGIN_HOSTS = ("oauth2.googleapis.com", "aiplatform.googleapis.com", "*-aiplatform.googleapis.com")


class Cause(Enum):
    LIMIT = auto()
    LOGIN = auto()
    CONTEXT_FULL = auto()
    ENGINE_DIED = auto()  # the program behind the adapter, during the prompt
    ENGINE_WAS_DEAD = auto()  # before the prompt, which therefore never ran
    OTHER = auto()


class Diagnosis(Struct, frozen=True):
    cause: Cause
    said: str = ""  # the agent's words, where its error has none
    resets_at: float | None = None  # a limit's stated end, in Unix time
    resets_in_secs: float | None = None  # or as a duration
    phrase: str | None = None  # that it was guessed from, for want of a typed fact


class State(Struct, frozen=True):
    """A folder in which an agent keeps its own. A sandbox has a private one, and of the user's only what is named."""

    folder: Path
    settings: tuple[str, ...] = ()  # patterns
    logins: tuple[str, ...] = ()
    beside: tuple[Path, ...] = ()  # settings that the user has outside it


def folder_in(environment: Mapping[str, str], variable: str, usual: str) -> Path:
    """The one that a variable names, or else the usual one in the home."""
    return Path(environment["HOME"], environment.get(variable) or usual)


class Sign(Enum):
    """What one of an agent's own marks means for its text."""

    MESSAGE_ENDED = auto()
    RETRY = auto()  # the message that it was writing is void
    RETRY_AS_NEW_MESSAGE = auto()  # likewise, once text under another id follows
    RETRIED_UNMARKED = auto()  # some of its text may have come twice
    REPEATED = auto()  # this chunk is a whole message that has come before


_BY_STATUS = {401: Cause.LOGIN, 402: Cause.LIMIT, 429: Cause.LIMIT}
# Each must open the provider's message, as the rest of that can quote the task.
_BY_OPENING = {
    Cause.LIMIT: r"you.ve hit your [\w -]{0,20}limit|(usage|rate|spending|weekly|session) limit (reached|exceeded)"
    r"|you (have )?(exceeded|exhausted|reached) your [\w ]{0,20}(quota|usage limits?)|quota (exceeded|exhausted)"
    r"|(your )?credit balance is too low|insufficient[ _](quota|credits)",
    Cause.LOGIN: r"(\w+ )?(token|login|credentials?) (has |have |is )?expired|(incorrect|invalid) api key",
    Cause.CONTEXT_FULL: r"prompt is too long|this model's maximum context length|the input token count \(\d+\) exceeds",
}


def by_status(status: object) -> Diagnosis | None:
    """From the provider's HTTP status."""
    return Diagnosis(cause) if isinstance(status, int) and (cause := _BY_STATUS.get(status)) else None


def by_words(message: str) -> Diagnosis | None:
    """The last resort. `message` must be the provider's own error."""
    for cause, opening in _BY_OPENING.items():
        if found := re.match(opening, message, re.IGNORECASE):
            return Diagnosis(cause, phrase=found[0])
    return None


class Agent:
    """The class says how to run an agent. An instance follows one process, and reads its marks."""

    name: ClassVar[str | None] = None
    command: ClassVar[tuple[str, ...]] = ()
    package: ClassVar[str | None] = None  # on npm, which has that command
    reported_name: ClassVar[str] = ""  # in its reply to `initialize`
    login: ClassVar[str] = "log in with its own command line"
    after_new_key: ClassVar[str] = ""  # what else it takes to change one
    keys: ClassVar[tuple[str, ...]] = ()  # the variables of which any one is a login
    mode: ClassVar[str | None] = None  # in which it asks before acting
    asks_by: ClassVar[str | None] = None  # how it comes to ask, if not by a mode
    capabilities: ClassVar[dict[str, Any]] = {}  # ours, beyond those that every agent is told of
    session_meta: ClassVar[dict[str, Any]] = {}
    token_reports: ClassVar[TokenReports] = "turn"
    settle_secs: ClassVar[float] = 0.1
    names_messages: ClassVar[bool] = True  # if not, a tool call ends a message
    marks_retries: ClassVar[bool] = False  # so its text is a draft until its message ends
    compact_command: ClassVar[str | None] = None  # that makes room in its context
    hidden_commands: ClassVar[tuple[str, ...]] = ()  # that it runs without announcing them
    swallows_unknown_commands: ClassVar[bool] = False
    reaches: ClassVar[dict[str, Reach]] = {}  # of its "always" options, by their ids
    mode_switches: ClassVar[dict[str, str]] = {}  # the mode that an answer puts it in, by the option's id
    mode_like_option: ClassVar[str | None] = None  # whose choices, such as planning, a caller may name as modes
    denial_ends_turn: ClassVar[bool] = False  # and with it goes any input that has joined meanwhile
    steering_request: ClassVar[str | None] = None  # by which it fetches input during a turn
    project_settings: ClassVar[tuple[str, ...]] = ()  # in a working folder; they can name programs for it to run
    settings_files: ClassVar[tuple[str, ...]] = ()  # those of them at which it exits, if they are no files
    installs_into: ClassVar[str | None] = None  # the one of those which it must be able to write, or it exits
    unneeded_hosts: ClassVar[tuple[str, ...]] = ()  # for its telemetry and updates, which a sandbox refuses unasked

    @classmethod
    def variables(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        """For `pass_env`: what it needs of a user's environment to log in and reach its provider."""
        return ()

    @classmethod
    def environment(cls, given: Mapping[str, str], configured: Collection[str]) -> dict[str, str]:
        """What to set over the `given` variables. `configured` names those that the delegate's `env` set."""
        return {}

    @classmethod
    def auth_method(cls, environment: Mapping[str, str]) -> str | None:
        """One that needs no person, for when it asks for a login."""
        return None

    @classmethod
    def hosts(cls, environment: Mapping[str, str]) -> tuple[str, ...]:
        """Of its provider and its login, for a sandbox to admit."""
        return ()

    @classmethod
    def state(cls, environment: Mapping[str, str]) -> tuple[State, ...]:
        """`environment` has HOME."""
        return ()

    @classmethod
    def when_confined(cls, environment: Mapping[str, str]) -> dict[str, str]:
        """More variables to set in a sandbox."""
        return {}

    @classmethod
    def reach_of(cls, option_id: str, tool_kind: str) -> Reach:
        return cls.reaches.get(option_id, "unknown")

    def __init__(self) -> None:
        self.retrying: Diagnosis | None = None  # why its model call is waiting to be tried again
        self.gave_up = False  # it will wait for longer than a task should

    @property
    def has_jobs(self) -> bool:
        """Whether work of its own is going on, with or without a prompt."""
        return False

    @property
    def doubt(self) -> str | None:
        """Why its asking cannot be relied on, if so."""
        return None

    def begin_turn(self) -> None:
        self.retrying, self.gave_up = None, False

    def read(self, method: str, params: dict[str, Any]) -> Sign | None:
        """Called with each of its notifications and requests, before they are acted on."""
        return None

    def read_noise(self, line: bytes) -> Diagnosis | None:
        """For a line that is no message, before it has answered `initialize`."""
        return None

    def diagnose(self, error: RpcError | None) -> Diagnosis | None:
        """Why a request failed. Without an error: why the turn failed all the same, if it did."""
        if error is None:
            return None
        if error.code == messages.AUTH_REQUIRED:
            return Diagnosis(Cause.LOGIN)
        return by_status(error.code) or by_words(error.words) or Diagnosis(Cause.OTHER)

    def tokens(self, response: dict[str, Any]) -> list[object]:
        """The reports of tokens in a prompt's response."""
        return [response.get("usage")]

    def subagent_of(self, update: dict[str, Any]) -> str | None:
        """For an update that comes under the agent's own session."""
        return None

    def is_background(self, holder: dict[str, Any]) -> bool:
        """Whether an update or a request belongs to no prompt, even if one is out."""
        return False

    def outlives_turn(self, tool_kind: str) -> bool:
        """Whether such a call is still running if it is open when the turn ends."""
        return False

    def output_delta(self, call: dict[str, Any]) -> str | None:
        """A piece of a tool's output that is in none of ACP's fields."""
        return None

    def tool_server_of(self, call: dict[str, Any]) -> str | None:
        """The MCP server that a tool call goes to. Use only `_meta` to tell: the model can write any title."""
        return None


def server_in(tool_name: object) -> str | None:
    """Of a name such as `mcp__SERVER__TOOL`."""
    prefix = str(tool_name).rpartition("__")[0]
    return prefix.removeprefix("mcp__") if prefix.startswith("mcp__") else None


def text_at(holder: object, *path: str) -> str | None:
    return value if isinstance(value := dig(holder, *path), str) else None
