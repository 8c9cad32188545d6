"""Attachments and options, between two of our gateways."""

import re
from collections.abc import Collection
from typing import Any

import msgspec
from msgspec import Raw

from gateway.links.link import Job, NotSent
from gateway.model import attachments
from gateway.model.attachments import ANY_BYTES, File
from gateway.model.codes import Code, failure
from gateway.model.delegates import ATTACHMENTS, OPTIONS
from gateway.model.options import MODE
from protocol import jsontext

_MAY_HAVE_SOME = re.compile(rb'"attachments"')


class _Inline(msgspec.Struct):
    name: str
    data: str
    media_type: str = ANY_BYTES


async def to_send(job: Job, takes: Collection[str], *, is_new: bool) -> dict[str, Any]:
    """Raises `NotSent` if the delegate has ceased to take what the task has."""
    task, added = job.task, dict[str, Any]()
    if task.given:
        if ATTACHMENTS not in takes:
            raise NotSent(failure(Code.UNSUPPORTED_INPUT, f"delegate {task.delegate} takes no attachments"))
        added["attachments"] = [file.packed() for file in await job.reporter.files()]
    if task.options or job.session_options:
        # A session there has its mode already, and knows if the agent has left it since.
        options = {key: value for key, value in job.session_options.items() if is_new or key != MODE}
        if OPTIONS in takes:
            added["options"] = options | (task.options or {})
        elif task.options or MODE in job.session_options:
            raise NotSent(failure(Code.INVALID_OPTION, f"delegate {task.delegate} has no options"))
        else:
            job.reporter.warn(
                "OPTION_NOT_APPLIED", f"this session's options could not be applied: {task.delegate} has none"
            )
    return added


def take_attachments(output: Raw, job: Job) -> Raw:
    """Have the bytes in an agent's output stored as this task's attachments, and give the output without them."""
    if not _MAY_HAVE_SOME.search(memoryview(output)):
        return output
    members = jsontext.fields(output)
    if not {"text", "stop_reason", "attachments"} <= members.keys():
        return output
    try:
        inline = msgspec.json.decode(members["attachments"], type=list[_Inline])
        files = [File.of(one.name, one.media_type, attachments.decode(one.data), "output") for one in inline]
    except (msgspec.DecodeError, ValueError):  # it only looks like an agent's
        return output
    names = [one.name for one in (*(file.about for file in files), *job.task.given)]
    if len(set(names)) < len(names):
        return output
    for file in files:
        job.reporter.attach(file)
    named = [{"name": about.name, "media_type": about.media_type, "size": about.size} for about, _ in files]
    return jsontext.raw({**members, "attachments": named})
