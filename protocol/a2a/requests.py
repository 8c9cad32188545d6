"""A2A's operations, their names in each binding, and their parameters."""

from enum import Enum
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct

from protocol.a2a.messages import Json, Message, Wire, an_object

Version = Literal["1.0", "0.3"]
VERSION_HEADER, MEDIA_TYPE = "A2A-Version", "application/a2a+json"
CARD_PATH = "/.well-known/agent-card.json"
Count = Annotated[int, Meta(ge=0)]

_PUSH, _PUSHES = "tasks/pushNotificationConfig/", "/tasks/{task}/pushNotificationConfigs"


class Operation(Enum):
    """With its JSON-RPC method in 1.0 and in 0.3, and its HTTP method and path in REST."""

    SEND = "SendMessage", "message/send", "POST", "/message:send"
    STREAM = "SendStreamingMessage", "message/stream", "POST", "/message:stream"
    CANCEL = "CancelTask", "tasks/cancel", "POST", "/tasks/{task}:cancel"
    SUBSCRIBE = "SubscribeToTask", "tasks/resubscribe", "POST", "/tasks/{task}:subscribe"
    GET = "GetTask", "tasks/get", "GET", "/tasks/{task}"
    LIST = "ListTasks", None, "GET", "/tasks"
    SET_PUSH = "CreateTaskPushNotificationConfig", _PUSH + "set", "POST", _PUSHES
    GET_PUSH = "GetTaskPushNotificationConfig", _PUSH + "get", "GET", _PUSHES + "/{config}"
    LIST_PUSHES = "ListTaskPushNotificationConfigs", _PUSH + "list", "GET", _PUSHES
    DELETE_PUSH = "DeleteTaskPushNotificationConfig", _PUSH + "delete", "DELETE", _PUSHES + "/{config}"
    CARD = "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard", "GET", "/extendedAgentCard"

    def __init__(self, method: str, old_method: str | None, verb: str, path: str) -> None:
        self.methods: dict[Version, str | None] = {"1.0": method, "0.3": old_method}
        self.verb = verb
        self.path = path

    @property
    def streams(self) -> bool:
        return self in (Operation.STREAM, Operation.SUBSCRIBE)


METHODS = {name: (one, version) for one in Operation for version, name in one.methods.items() if name}


class Call(Struct):
    """A JSON-RPC request, before it is judged."""

    jsonrpc: object = None
    id: Json = UNSET
    method: object = None
    params: Raw = Raw(b"{}")


class Authentication(Wire):
    scheme: str | None = None
    credentials: str | None = None
    schemes: list[str] | None = None  # of 0.3

    def __post_init__(self) -> None:
        self.scheme, self.schemes = self.scheme or next(iter(self.schemes or ()), None), None


class PushConfig(Wire):
    id: str | None = None
    task_id: str | None = None
    url: str = ""
    token: str | None = None
    authentication: Authentication | None = None
    push_notification_config: "PushConfig | None" = None  # 0.3 has all but `task_id` in here

    def __post_init__(self) -> None:
        if inner := self.push_notification_config:
            self.id, self.url, self.token, self.authentication = inner.id, inner.url, inner.token, inner.authentication
            self.push_notification_config = None


class Configuration(Wire):
    accepted_output_modes: list[str] | None = None
    history_length: Count | None = None
    return_immediately: bool | None = None
    task_push_notification_config: PushConfig | None = None
    blocking: bool | None = None  # of 0.3, as is the next
    push_notification_config: PushConfig | None = None

    @property
    def waits(self) -> bool:
        return not self.return_immediately and self.blocking is not False

    @property
    def push(self) -> PushConfig | None:
        return self.task_push_notification_config or self.push_notification_config


class Send(Wire):
    message: Message
    configuration: Configuration | None = None
    metadata: Json = UNSET

    def __post_init__(self) -> None:
        self.metadata = an_object(self.metadata)


class AboutTask(Wire):
    id: str
    history_length: Count | None = None


class AboutPush(Wire):
    """In 0.3, `id` is the task's."""

    task_id: str | None = None
    id: str | None = None
    push_notification_config_id: str | None = None

    def __post_init__(self) -> None:
        if self.task_id is None:
            self.task_id, self.id = self.id, self.push_notification_config_id
        if not self.task_id:
            raise ValueError("it names no task")


class Listing(Wire):
    context_id: str | None = None
    status: str | None = None
    status_timestamp_after: str | None = None
    page_size: Annotated[int, Meta(ge=1, le=100)] | None = None
    page_token: str | None = None
    history_length: Count | None = None
    include_artifacts: bool | None = None


class Nothing(Wire):
    pass


PARAMETERS: dict[Operation, type[Wire]] = {
    **dict.fromkeys((Operation.SEND, Operation.STREAM), Send),
    **dict.fromkeys((Operation.GET, Operation.CANCEL, Operation.SUBSCRIBE), AboutTask),
    **dict.fromkeys((Operation.GET_PUSH, Operation.LIST_PUSHES, Operation.DELETE_PUSH), AboutPush),
    Operation.SET_PUSH: PushConfig,
    Operation.LIST: Listing,
    Operation.CARD: Nothing,
}


def version_named(text: str) -> Version | None:
    """A patch number does not count."""
    match text.strip().split(".")[:2]:
        case ["1"] | ["1", "0"]:
            return "1.0"
        case ["0", "3"]:
            return "0.3"
    return None
