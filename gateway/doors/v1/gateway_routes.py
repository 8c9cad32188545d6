"""The /v1 routes about the gateway itself: who is calling, what it has, and what it has done."""

from typing import Annotated

from msgspec import Meta

from gateway.doors.v1.route import NOBODY, Call, Filter, Listing, NoQuery, Routes
from gateway.http.auth import pass_of
from gateway.http.connections import Urgency
from gateway.model.api import CallerInfo, DelegateStatus, Page, PresetInfo, SignIn, SignInLink, SignInRequest, SignOut
from gateway.model.codes import Code, Refusal
from gateway.model.reports import Activity, AuditEntry, BudgetStatus, NodeRemoval, NodeStatus
from gateway.model.usage import UsageTotals
from gateway.model.vocabulary import Moment

routes = Routes()


class UsageFilter(Filter):
    caller: str | None = None
    session: str | None = None
    project: str | None = None
    delegate: str | None = None
    since: Moment | None = None


class ActivityFilter(Filter):
    caller: str | None = None
    delegate: str | None = None
    since: Moment | None = None
    step_secs: Annotated[int, Meta(ge=60, le=31 * 86_400, multiple_of=60)] = 3600


class AuditFilter(Listing):
    caller: str | None = None
    session: str | None = None


@routes("GET", "/v1/whoami")
async def whoami(call: Call[NoQuery, None]) -> CallerInfo:
    """Name the caller that this token belongs to, and the projects and presets that it may use."""
    caller, config = call.caller, call.gateway.config
    presets = [PresetInfo(preset.name, preset.workspace) for preset in config.all_presets().values()]
    projects = call.gateway.cluster.peers.projects_of(caller)
    return CallerInfo(caller.name, caller.operator, projects, presets, call.gateway.config.limits.body_bytes)


@routes("POST", "/v1/sign-in/links", admits="token")
async def make_sign_in_link(call: Call[NoQuery, None]) -> SignInLink:
    """Make a code that signs in once."""
    return call.gateway.sign_ins.link_for(call.caller)


@routes("POST", "/v1/sign-in", admits="token or nobody")
async def sign_in(call: Call[NoQuery, SignInRequest]) -> SignIn:
    """Exchange a one-time code, or the caller's token, for a token that soon expires."""
    if call.body.code is not None:
        return await call.gateway.sign_ins.redeem(call.body.code)
    if call.caller is NOBODY:
        raise Refusal(Code.UNAUTHENTICATED, "send a code, or a token as `Authorization: Bearer TOKEN`")
    return call.gateway.sign_ins.pass_for(call.caller)


@routes("POST", "/v1/sign-out", urgency=Urgency.CONTROL)
async def sign_out(call: Call[NoQuery, None]) -> SignOut:
    """Revoke the pass that this request carries, on every node."""
    if (used := pass_of(call.request)) is None:
        raise Refusal(Code.FORBIDDEN, "only a pass can be signed out; to revoke a token, change it in the config")
    await call.gateway.sign_ins.sign_out(used)
    return SignOut(call.caller.name)


@routes("GET", "/v1/delegates")
async def list_delegates(call: Call[NoQuery, None]) -> Page[DelegateStatus]:
    """List delegates with their health and active upstream sessions."""
    return Page(call.gateway.delegates.status(call.caller))


@routes("GET", "/v1/nodes")
async def list_nodes(call: Call[NoQuery, None]) -> Page[NodeStatus]:
    """List the gateways that share this store. For operators."""
    call.caller.must_be_operator()
    return Page(await call.gateway.cluster.statuses())


@routes("POST", "/v1/nodes/{id}/remove")
async def remove_node(call: Call[NoQuery, None]) -> NodeRemoval:
    """Forget a node that will not come back, and close the sessions whose workspaces it had. For operators."""
    call.caller.must_be_operator()
    return await call.gateway.cluster.remove(call.id, call.caller.name)


@routes("GET", "/v1/usage")
async def get_usage(call: Call[UsageFilter, None]) -> UsageTotals:
    """Total the tokens and cost that delegates have reported."""
    return await call.gateway.reports.usage(call.caller, call.query.filters(), call.query.since)


@routes("GET", "/v1/activity")
async def list_activity(call: Call[ActivityFilter, None]) -> Page[Activity]:
    """Count the tasks that ended in each step of time, oldest first. By default, over the last day."""
    query = call.query
    return await call.gateway.reports.activity(call.caller, query.filters(), query.since, query.step_secs)


@routes("GET", "/v1/budgets")
async def list_budgets(call: Call[NoQuery, None]) -> Page[BudgetStatus]:
    """List daily budgets, with what has been spent of them."""
    return Page(call.gateway.quotas.status(call.caller))


@routes("GET", "/v1/audit")
async def list_audit(call: Call[AuditFilter, None]) -> Page[AuditEntry]:
    """List who answered, cancelled, closed, merged, pushed, reverted or updated, newest first."""
    return await call.gateway.reports.audit(call.caller, call.query.filters(), call.query.cursor, call.query.limit)
