"""The cards of the gateway and of each skill."""

import hashlib
from typing import Any
from urllib.parse import quote

from aiohttp import web

from gateway import __version__
from gateway.config.schema import APP, Caller
from gateway.core.gateway import Gateway
from gateway.http.exchange import base_url
from gateway.model.codes import Code, Refusal
from gateway.model.delegates import ATTACHMENTS
from protocol import jsontext
from protocol.a2a.cards import GATEWAY_EXTENSION, JSON_RPC, REST
from protocol.a2a.requests import VERSION_HEADER, version_named

_MAX_AGE_SECS = 60
_MODES = ["text/plain", "application/json"]
_FILE_MODES = ["image/png", "image/jpeg", "application/pdf", "application/octet-stream"]
_ABOUT = "Relays each task to an agent that has its skill"


def response_to(request: web.Request, gateway: Gateway) -> web.Response:
    stated = request.headers.get(VERSION_HEADER) or request.query.get(VERSION_HEADER, "")
    body = jsontext.encode(card_for(request, gateway, None, with_legacy=version_named(stated) != "1.0"))
    tag = hashlib.sha256(body).hexdigest()[:32]
    headers = {"ETag": f'"{tag}"', "Cache-Control": f"max-age={_MAX_AGE_SECS}", "Vary": VERSION_HEADER}
    if any(one.value in (tag, "*") for one in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type="application/json", headers=headers)


def card_for(request: web.Request, gateway: Gateway, caller: Caller | None, *, with_legacy: bool) -> dict[str, Any]:
    """A caller's has only the skills that it may use. A client that states no version may be of either."""
    settings, only, takes = gateway.config.gateway, request.match_info.get("skill"), gateway.delegates.takes()
    skills = [
        {
            "id": name,
            "name": name,
            "description": skill.description or f"Tasks for {name}",
            "tags": [name],
            "inputModes": _MODES + _FILE_MODES * (ATTACHMENTS in takes.get(name, ())),
        }
        for name, (skill, _) in gateway.delegates.skills().items()
        if only in (None, name) and (caller is None or caller.may_use(name))
    ]
    if only is not None and not skills:
        raise Refusal(Code.NOT_FOUND, f"the skill {only!r:.200} is not on offer")
    url = base_url(request, settings).rstrip("/") + "/a2a" + ("" if only is None else f"/{quote(only, safe='')}")
    offers = [(JSON_RPC, "1.0"), (REST, "1.0"), (JSON_RPC, "0.3")]
    extension = {"uri": GATEWAY_EXTENSION, "description": f"Metadata under `{APP}`", "params": {"id": gateway.id}}
    scheme: dict[str, object] = {"httpAuthSecurityScheme": {"scheme": "Bearer"}}
    card: dict[str, Any] = {
        "name": only or APP,
        "description": _ABOUT if only is None else skills[0]["description"],
        "version": __version__,
        "supportedInterfaces": [{"url": url, "protocolBinding": how, "protocolVersion": of} for how, of in offers],
        "capabilities": {
            "streaming": True,
            "pushNotifications": bool(settings.push_hosts),
            "extendedAgentCard": True,
            "extensions": [extension],
        },
        "securitySchemes": {"bearer": scheme},
        "securityRequirements": [] if settings.allow_anonymous else [{"schemes": {"bearer": {"list": []}}}],
        "defaultInputModes": _MODES if only is None else skills[0]["inputModes"],
        "defaultOutputModes": _MODES,
        "skills": skills,
    }
    if settings.tls_client_ca:
        card["securitySchemes"]["certificate"] = {"mtlsSecurityScheme": {}} | (
            {"type": "mutualTLS"} if with_legacy else {}
        )
    if with_legacy:
        scheme |= {"type": "http", "scheme": "bearer"}
        card |= {"url": url, "preferredTransport": JSON_RPC, "protocolVersion": "0.3.0"}
        card |= {"supportsAuthenticatedExtendedCard": True}
        card |= {"security": [] if settings.allow_anonymous else [{"bearer": []}]}
    return card
