"""Showing how a task ended."""

import typer

from gateway.cli.terminal import WORK_FAILED, fail, note, print_json, safe
from gateway.model.tasks import Task
from protocol import jsontext


def output_text(output: object) -> str:
    """An agent's text, a string as it is, and other JSON indented."""
    if isinstance(output, dict) and isinstance(output.get("text"), str) and "stop_reason" in output:
        return str(output["text"])
    return jsontext.readable(jsontext.raw(output))


def show_outcome(task: Task, as_json: bool) -> None:
    """The output goes to stdout and all else to stderr. Exits if the task did not succeed."""
    if as_json:
        print_json(task)
        raise typer.Exit(WORK_FAILED if task.error else 0)
    output = task.error.partial_output if task.error else task.output
    if (output is not None or not task.error) and task.ended:
        print(safe(output_text(output)).removesuffix("\n"))
    for warning in task.warnings:
        note(f"warning: {warning}")
    if task.error:
        fail(f"task {task.id} {task.state}: {task.error.code}: {task.error.message}", WORK_FAILED)
