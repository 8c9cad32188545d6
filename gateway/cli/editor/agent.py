"""The methods that an editor calls."""

import os
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from gateway import __version__
from gateway.background import Background
from gateway.cli import places
from gateway.cli.editor import choices
from gateway.cli.editor.connection import FAILED, NOT_FOUND, Editor, EditorError
from gateway.cli.editor.prompts import read_prompt
from gateway.cli.editor.thread import Thread
from gateway.cli.terminal import note
from gateway.client import Client, GatewayError, Refused, Session
from gateway.model.codes import Code
from gateway.model.options import MODE
from protocol.acp import jsonrpc, messages
from protocol.acp.jsonrpc import INVALID_PARAMS, Call
from protocol.jsontext import dig

Params = dict[str, Any]
_FOLDER = "editor_folder"  # a session's label
_LAST_SECS = 1  # for a prompt or a cancel that came just before the editor went
_OFFERS = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "audio": True, "embeddedContext": True},
    "sessionCapabilities": {"list": {}, "resume": {}},  # no `close`, which editors send for a turn that is to go on
}


class Agent:
    def __init__(self, client: Client, skill: str | None, project: str | None, is_on_this_host: bool) -> None:
        self._client = client
        self._skill = skill
        self._project = project
        self._is_on_this_host = is_on_this_host
        self._editor = Editor()
        self._threads: dict[str, Thread] = {}
        self._opened: list[Thread] = []
        self._methods = {
            "initialize": self._initialize,
            "authenticate": self._authenticate,
            "session/new": self._new,
            "session/load": self._load,
            "session/resume": self._resume,
            "session/list": self._list,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel,
            "session/set_config_option": self._set_option,
            "session/set_mode": self._set_mode,
        }

    async def serve(self, *, turns_go_on: bool) -> None:
        """Until the editor goes."""
        answering = Background()
        try:
            async for call in self._editor.calls():
                answering.start(self._answer(call))
        finally:
            await answering.finish(_LAST_SECS)
            for thread in self._threads.values():
                await thread.close()
                if not turns_go_on:
                    await thread.cancel()
        for thread in self._opened:  # an editor opens a session for each empty thread, and worktrees are limited
            with suppress(GatewayError):
                if thread.session.project and not (await self._client.session(thread.session.id)).iterations:
                    await self._client.close_session(thread.session.id)

    async def _answer(self, call: Call) -> None:
        try:
            method = self._methods.get(call.method)
            line = jsonrpc.result(call, await method(call.params)) if method else jsonrpc.method_not_found(call)
        except EditorError as error:
            line = jsonrpc.error(call, error.code, str(error), data=error.data)
        except Refused as refusal:
            code = NOT_FOUND if refusal.code == Code.SESSION_NOT_FOUND else FAILED
            hint = " (pass --token, or set LDP_GATEWAY_TOKEN)" * (refusal.code == Code.UNAUTHENTICATED)
            line = jsonrpc.error(call, code, f"{refusal}{hint}", data={"reason": refusal.code})
        except GatewayError as error:
            line = jsonrpc.error(call, FAILED, str(error))
        except Exception as error:  # the editor must not wait for ever
            line = jsonrpc.error(call, FAILED, f"ldp-gateway failed on this request, which may have run: {error!r}")
        if call.id is not None:
            self._editor.write(line)
        if call.method in ("session/new", "session/load", "session/resume"):
            for thread in self._threads.values():  # only now does the editor know the session
                thread.attach()

    async def _initialize(self, params: Params) -> Params:
        self._editor.takes_forms = dig(params, "clientCapabilities", "elicitation", "form") is not None
        return {
            "protocolVersion": messages.PROTOCOL_VERSION,
            "agentCapabilities": _OFFERS,
            "agentInfo": {"name": "ldp-gateway", "version": __version__},
            "authMethods": [],
        }

    async def _authenticate(self, params: Params) -> Params:
        raise EditorError(INVALID_PARAMS, "there is no login here; pass --token, or set LDP_GATEWAY_TOKEN")

    async def _new(self, params: Params) -> Params:
        if not os.path.isabs(folder := _text(params, "cwd")):
            raise EditorError(INVALID_PARAMS, "cwd must be an absolute path")
        able = choices.able(await self._client.delegates(), self._skill)
        place = await self._place_for(folder) if any(one.kind == "acp" for one in able) else {}
        delegate = None if self._skill else able[0].name
        session = await self._client.create_session(delegate=delegate, labels={_FOLDER: folder}, **place)
        thread, result = await self._open(session, params, replays=False)
        self._opened.append(thread)
        if "cwd" not in place:
            where = f"a worktree of {session.project}" if session.project else "a place of its own"
            thread.notes.append(f"the agent works in {where}, and not in the editor's folder")
        return {"sessionId": session.id, **result}

    async def _place_for(self, folder: str) -> dict[str, Any]:
        if self._project:
            return {"project": await places.read_project(self._client, self._project)}
        if (caller := await self._client.whoami()).operator and self._is_on_this_host:
            return {"cwd": folder}
        if (name := os.path.basename(folder.rstrip("/"))) in caller.projects:
            return {"project": name}
        if caller.projects:
            problem = "the gateway cannot work in this folder; start `ldp-gateway acp` with --project, for one of"
            raise EditorError(FAILED, f"{problem}: {', '.join(caller.projects)}")
        return {}

    async def _load(self, params: Params) -> Params:
        return (await self._open(await self._client.session(_text(params, "sessionId")), params, replays=True))[1]

    async def _resume(self, params: Params) -> Params:
        return (await self._open(await self._client.session(_text(params, "sessionId")), params, replays=False))[1]

    async def _open(self, session: Session, params: Params, *, replays: bool) -> tuple[Thread, Params]:
        thread = self._threads.get(session.id) or Thread(self._editor, self._client, session, self._skill)
        if session.cwd and PurePath(str(params.get("cwd", session.cwd))) != PurePath(session.cwd):
            thread.notes.append(f"the agent works in {session.cwd}, and not in the editor's folder")
        if names := [str(one.get("name")) for one in messages.objects(params.get("mcpServers"))]:
            unused = f"the editor's MCP servers are not passed on ({', '.join(names)})"
            thread.notes.append(f"{unused}; name them under `mcp_servers` in the gateway's config")
            note(thread.notes[-1])
        if replays:
            await thread.replay()
        offered = await thread.choices()
        self._threads[session.id] = thread
        return thread, {"configOptions": offered.config_options, "modes": offered.modes}

    async def _list(self, params: Params) -> Params:
        label = f"{_FOLDER}={_text(params, 'cwd')}" if params.get("cwd") else _FOLDER
        cursor, caller = _text(params, "cursor") if params.get("cursor") else None, (await self._client.whoami()).name
        page = await self._client.sessions(caller=caller, label=label, order="activity", cursor=cursor)
        found = [
            {"sessionId": one.id, "cwd": folder, "title": one.title, "updatedAt": one.active_at}
            for one in page.items
            if one.iterations and (folder := dig(one.labels, _FOLDER))
        ]
        return {"sessions": found, "nextCursor": page.next}

    async def _prompt(self, params: Params) -> Params:
        thread = self._thread(params)
        copied = dig(thread.session.labels, _FOLDER) if thread.session.project else None
        return {"stopReason": await thread.prompt(*read_prompt(params.get("prompt"), copied))}

    async def _cancel(self, params: Params) -> Params:
        await self._thread(params).cancel()
        return {}

    async def _set_option(self, params: Params) -> Params:
        thread, id, value = self._thread(params), _text(params, "configId"), _text(params, "value")
        async with thread.changing:
            offered, session = await thread.choices(), thread.session.id
            if id != choices.DELEGATE:
                await self._client.change_session(session, options=offered.with_option(id, value))
            elif value != (offered.delegate.name if offered.delegate else choices.ROUTED):
                offered.check_delegate(value)
                await self._client.resume_session(session, delegate=value)
                await self._client.change_session(session, options={})  # they were another agent's
            return {"configOptions": (await thread.announce()).config_options}

    async def _set_mode(self, params: Params) -> Params:
        await self._set_option({**params, "configId": MODE, "value": _text(params, "modeId")})
        return {}

    def _thread(self, params: Params) -> Thread:
        if thread := self._threads.get(_text(params, "sessionId")):
            return thread
        raise EditorError(NOT_FOUND, "that session is not open here; load it first")


def _text(params: Params, name: str) -> str:
    if isinstance(value := params.get(name), str) and value:
        return value
    raise EditorError(INVALID_PARAMS, f"`{name}` must be a text")
