"""What wants a caller's attention. It names things and holds none, so it is small whatever they weigh."""

from msgspec import Struct

from gateway.model.states import TaskState


class EndedTask(Struct, frozen=True):
    id: str
    session: str
    state: TaskState


class Inbox(Struct, frozen=True):
    open_questions: int
    questions: list[str]  # the ids of the newest of those, newest first
    ended: list[EndedTask]  # the last tasks to end, latest first
