"""The tools. Each docstring is what the agent reads. A call's `key` is the same if it is repeated."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from gateway.core.runner.run import Run
from gateway.core.verbs.agent_tools import AgentTools
from gateway.model.api import TaskRequest
from gateway.model.codes import Code, Refusal
from protocol import jsontext


class AskHuman(Struct):
    """Ask the person in charge a question and wait for the answer. If the status is "pending", nobody has answered
    yet: call again with only the question_id, and do not end your turn."""

    question: str = ""
    options: Annotated[list[str], Meta(description="The only answers allowed, if the choice is closed.")] = field(
        default_factory=list
    )
    question_id: str = ""

    async def run(self, tools: AgentTools, run: Run, key: str) -> dict[str, Any]:
        return await tools.ask_human(run, self.question, self.options, self.question_id, key)


class ContinueAs(Struct):
    """Go on in a fresh context that remembers only the seed. Use it when your context is filling up, and then end
    your turn. Files stay as they are."""

    seed: Annotated[str, Meta(min_length=1, description="All that the fresh context needs to know.")]
    input: Annotated[str, Meta(description="What it is to do first.")] = "Continue the work."

    async def run(self, tools: AgentTools, run: Run, key: str) -> dict[str, Any]:
        return await tools.continue_as(run, self.seed, self.input)


class Delegate(Struct):
    """Hand a task to another agent or delegate, by skill, and wait for its result. It sees neither your context nor
    your files. If the status is "pending", call again with only the task_id."""

    skill: str = ""
    input: str = ""
    delegate: Annotated[str, Meta(description="A delegate's name, if it matters which.")] = ""
    task_id: str = ""

    async def run(self, tools: AgentTools, run: Run, key: str) -> dict[str, Any]:
        if not (self.task_id or (self.skill and self.input)):
            raise Refusal(Code.INVALID_MESSAGE, "give a skill and an input, or the task_id of a pending task")
        order = TaskRequest(self.skill, jsontext.raw(self.input), f"child-{key}", delegate=self.delegate or None)
        return await tools.delegate(run, None if self.task_id else order, self.task_id)


TOOLS: dict[str, type[AskHuman | ContinueAs | Delegate]] = {
    "ask_human": AskHuman,
    "continue_as": ContinueAs,
    "delegate": Delegate,
}
