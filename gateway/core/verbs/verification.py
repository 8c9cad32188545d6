"""Settling what a new task is to have checked and who is to try it, before anything runs."""

from msgspec.structs import replace

from gateway.config.schema import Config
from gateway.core.workspaces.checks import ProjectChecks, refuse_unknown
from gateway.model.api import TaskRequest
from gateway.model.checks import Candidates, Verify
from gateway.model.codes import Code, Refusal
from gateway.model.sessions import SessionRecord
from gateway.processes.validators import Validators
from protocol import jsontext

_SCHEMA_BYTES = 64 * 1024


class Verification:
    def __init__(self, config: Config, checks: ProjectChecks, validators: Validators) -> None:
        self._config = config
        self._checks = checks
        self._validators = validators

    async def verify_for(self, request: TaskRequest, session: SessionRecord) -> Verify | None:
        """Its own, or as much of its skill's as this session has."""
        if (verify := request.verify) is None:
            usual = self._config.routing.for_skill(request.skill).verify
            return await self._narrowed(usual, session) if usual else None
        if verify.repairs > (limit := self._config.limits.repairs):
            raise Refusal(Code.INVALID_MESSAGE, f"verify: a task may have {limit} repairs (limits.repairs)")
        if verify.schema is not None:
            if len(jsontext.encode(verify.schema)) > _SCHEMA_BYTES:
                raise Refusal(Code.TOO_LARGE, f"verify.schema: it may take {_SCHEMA_BYTES} bytes")
            if flaw := await self._validators.flaw_in(verify.schema):
                raise Refusal(Code.INVALID_MESSAGE, f"verify.schema: {flaw}")
        elif not verify.may_run_commands:
            raise Refusal(Code.INVALID_MESSAGE, "verify: it names no check and has no schema")
        is_closed = session.former and not session.workspace  # the store refuses it for that, and not for its checks
        if (verify.checks or verify.schema is None) and not is_closed:
            refuse_unknown(verify.checks, await self._checks.names(session), session.project is not None)
        return verify

    def candidates_for(self, request: TaskRequest, session: SessionRecord) -> Candidates | None:
        if (candidates := request.candidates) is None:
            is_free = not (request.delegate or session.delegate or session.cwd)
            return self._config.routing.for_skill(request.skill).candidates if is_free else None
        if request.delegate is not None:
            raise Refusal(Code.INVALID_MESSAGE, "give `delegate` or `candidates`, not both")
        if len(candidates.delegates) > (limit := self._config.limits.candidates):
            raise Refusal(Code.INVALID_MESSAGE, f"candidates: a task may have {limit} (limits.candidates)")
        if session.cwd:
            raise Refusal(Code.NO_WORKSPACE, "candidates cannot share one folder; give them a project")
        return candidates

    async def _narrowed(self, verify: Verify, session: SessionRecord) -> Verify | None:
        known = await self._checks.names(session) if verify.may_run_commands else []
        if verify.checks is not None or not known:
            verify = replace(verify, checks=[name for name in verify.checks or () if name in known])
        return verify if verify.may_run_commands or verify.schema is not None else None
