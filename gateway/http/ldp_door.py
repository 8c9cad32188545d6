"""The gateway as an LDP delegate."""

from aiohttp import web

from gateway.background import parse_aside
from gateway.config.schema import Caller
from gateway.core.gateway import Gateway
from gateway.http.auth import NO_SIGNING, Auth
from gateway.http.exchange import read_body, reply, wait_secs
from gateway.model import clock
from gateway.model.api import TaskRequest
from gateway.model.codes import Code, Refusal, failure
from gateway.model.tasks import Task
from protocol import jsontext, ldp
from protocol.ldp import handshake


class LdpDoor:
    def __init__(self, gateway: Gateway, auth: Auth) -> None:
        self._gateway = gateway
        self._auth = auth
        self._limits = gateway.config.limits

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/ldp/messages", self._message),
            web.get("/.well-known/ldp-identity", self._identity),
            web.get("/ldp/identity", self._identity),
            web.get("/ldp/capabilities", self._capabilities),
        ]

    def _card(self, request: web.Request) -> ldp.IdentityCard:
        host = request.host.encode(errors="replace").decode()
        return self._gateway.delegates.card(self._gateway.config.gateway.public_url or f"{request.scheme}://{host}")

    async def _identity(self, request: web.Request) -> web.Response:
        return reply(self._card(request))

    async def _capabilities(self, request: web.Request) -> web.Response:
        return reply(handshake.manifest(self._card(request)).capabilities)

    async def _message(self, request: web.Request) -> web.Response:
        data = await read_body(request, self._limits)
        envelope = await parse_aside(len(data), lambda: ldp.read_envelope(data, self._limits.json_depth))
        if isinstance(envelope.body, ldp.Hello) and not envelope.signature:
            gate, answer = NO_SIGNING, self._manifest(request)
        else:
            caller, gate, fresh = self._auth.ldp_caller(request, envelope)
            answer = await self._answer(request, envelope, caller, fresh)
        return web.Response(body=gate.seal(self._addressed(answer, envelope)), content_type="application/json")

    def _manifest(self, request: web.Request) -> ldp.Body:
        return handshake.manifest(self._card(request))

    def _addressed(self, answer: ldp.Body, asked: ldp.Envelope) -> ldp.Envelope:
        session = answer.session_id if isinstance(answer, ldp.SessionAccept) else asked.session_id
        return ldp.new_envelope(
            answer,
            sender=self._gateway.id,
            to=asked.sender,
            now=clock.now(),
            session_id=session or "",
            payload_mode=ldp.negotiate([asked.payload_mode]),
        )

    async def _answer(self, request: web.Request, envelope: ldp.Envelope, caller: Caller, fresh: bool) -> ldp.Body:
        sessions, tasks = self._gateway.sessions, self._gateway.tasks
        match body := envelope.body:
            case ldp.TaskSubmit():
                contract = ldp.read_contract(body.contract)
                order = TaskRequest(body.skill, body.input, body.task_id, envelope.session_id, contract=contract)
                task = await tasks.submit(caller, order, ldp_mode=envelope.payload_mode, replayed=not fresh)
                usual = self._gateway.config.gateway.wait_secs if caller.wait_secs is None else caller.wait_secs
                return _state_of(await tasks.wait(task, wait_secs(request, usual)))
            case _ if not fresh:
                raise Refusal(Code.REPLAYED, "this message was seen before; send a new one")
            case ldp.TaskUpdate():
                task = await tasks.get(caller, body.task_id)
                return _state_of(await tasks.wait(task, wait_secs(request)))
            case ldp.TaskCancel():
                return _state_of(await tasks.cancel(caller, body.task_id))
            case ldp.Hello():
                return self._manifest(request)
            case ldp.SessionPropose():
                return await self._propose(caller, envelope.session_id, handshake.read_proposal(body))
            case ldp.Attestation():
                await sessions.attest(caller, envelope.session_id, body.claim, body.evidence)
                return body
            case ldp.SessionClose():
                await sessions.close(caller, envelope.session_id)
                return ldp.SessionClose("acknowledged")
            case _:
                raise Refusal(Code.INVALID_MESSAGE, f"{body.type} is a reply, and cannot be sent to a delegate")

    async def _propose(self, caller: Caller, proposed_id: str, proposal: handshake.Proposal) -> ldp.Body:
        try:
            session = await self._gateway.sessions.accept_proposal(caller, proposed_id, proposal)
        except Refusal as refusal:
            return ldp.SessionReject(refusal.detail, jsontext.raw(failure(refusal.code, refusal.detail)))
        return ldp.SessionAccept(session, proposal.mode)


def _state_of(task: Task) -> ldp.Body:
    if task.error:
        return ldp.TaskFailed(task.id, jsontext.raw(task.error))
    if task.ended:
        return ldp.TaskResult(task.id, task.output, jsontext.raw(task.provenance))
    return ldp.TaskUpdate(task.id, None, task.state.value)
