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
from gateway.model.options import MODE, merged
from protocol import jsontext

_MAY_HAVE_SOME = re.compile(rb'"attachments"')


class _Inline(msgspec.Struct):
    name: str
    data: str
    media_type: str = ANY_BYTES


async def to_send(job: Job, takes: Collection[str]) -> dict[str, Any]:
    """Raises `NotSent` if the delegate has ceased to take what the task has."""
    task, added = job.task, dict[str, Any]()
    if task.given:
        if ATTACHMENTS not in takes:
            raise NotSent(failure(Code.UNSUPPORTED_INPUT, f"delegate {task.delegate} takes no attachments"))
        added["attachments"] = [file.packed() for file in await job.reporter.files()]
    if (of_session := job.worksite.options) or task.options:
        if OPTIONS in takes:  # all of them each time, as the gateway there keeps none for us
            tried = {key: value for key, value in of_session.items() if job.worksite.has_tried_options and key != MODE}
            untried = {key: value for key, value in of_session.items() if key not in tried}
            added |= {"options": merged(untried, task.options or {}), "tried_options": tried}
        elif task.options or MODE in of_session:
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
