"""LDP as plain dicts, sharing no code with the gateway."""

import hashlib
import hmac
from datetime import UTC, datetime
from uuid import uuid4


def signature(message, secret):
    body = message["body"]
    kind = body["type"]
    names = {"HELLO": ["delegate_id"], "SESSION_ACCEPT": ["session_id"], "SESSION_REJECT": ["reason"]}
    names["TASK_SUBMIT"] = ["task_id", "skill"]
    key = "|".join(body[name] for name in names.get(kind, ["task_id"] if kind.startswith("TASK_") else []))
    head = [message[name] for name in ("from", "to", "session_id", "timestamp", "message_id")]
    nonce = [message["nonce"]] if message.get("nonce") else []
    return hmac.new(secret.encode(), "|".join([*head, *nonce, key, kind]).encode(), hashlib.sha256).hexdigest()


def envelope(body, secret, sender="ldp:delegate:alice", **fields):
    message = {
        "message_id": str(uuid4()),
        "session_id": "",
        "from": sender,
        "to": "anywhere",
        "body": body,
        "payload_mode": "semantic_frame",
        "timestamp": datetime.now(UTC).isoformat(),
        "provenance": None,
        **fields,
    }
    if secret:
        message |= {"signature": signature(message, secret), "signature_algorithm": "hmac-sha256"}
    return message


def error(code, **fields):
    return {"code": code, "category": "runtime", "message": "scripted", "severity": "error", "retryable": True} | fields


def assert_rust_can_parse(message):
    """The Rust crate's required fields and types, as its recorded messages and its parser show them."""
    for name in ("message_id", "session_id", "from", "to", "timestamp"):
        assert isinstance(message[name], str)
    assert message["payload_mode"] in ("text", "semantic_frame")
    body = message["body"]
    required = {
        "HELLO": {"delegate_id": str, "supported_modes": list},
        "CAPABILITY_MANIFEST": {"capabilities": dict},
        "SESSION_PROPOSE": {"config": dict},
        "SESSION_ACCEPT": {"session_id": str, "negotiated_mode": str},
        "SESSION_REJECT": {"reason": str, "error": dict},
        "TASK_SUBMIT": {"task_id": str, "skill": str, "input": object},
        "TASK_RESULT": {"task_id": str, "output": object, "provenance": dict},
        "TASK_FAILED": {"task_id": str, "error": dict},
        "TASK_UPDATE": {"task_id": str},
        "TASK_CANCEL": {"task_id": str},
    }
    _assert_shape(body, required.get(body["type"], {}))
    if "error" in body:
        _assert_shape(body["error"], {"code": str, "category": str, "message": str, "severity": str, "retryable": bool})
    if "provenance" in body:
        lists = dict.fromkeys(("contract_violations", "evidence", "lineage"), list)
        _assert_shape(body["provenance"], {"produced_by": str, "model_version": str, "verified": bool, **lists})
        for evidence in body["provenance"].get("evidence", ()):
            assert {type(evidence[key]) for key in ("source", "kind")} == {str}
        assert body["provenance"]["payload_mode_used"] in ("text", "semantic_frame")
        assert isinstance(body["provenance"].get("verification_status", ""), str)
    if body.get("contract"):
        _assert_shape(body["contract"], {"contract_id": str, "created_at": str, "success_criteria": list})
        _assert_shape(body["contract"]["policy"], {"failure_policy": str, "safety_constraints": list})


def assert_rust_can_parse_card(card):
    texts = dict.fromkeys(("delegate_id", "name", "model_family", "model_version", "endpoint"), str)
    _assert_shape(card, {**texts, "context_window": int, "supported_payload_modes": list})
    _assert_shape(card["trust_domain"], {"name": str, "allow_cross_domain": bool, "trusted_peers": list})
    assert all(isinstance(value, str) for value in card["metadata"].values())
    for skill in card["capabilities"]:
        _assert_shape(skill, {"name": str, "domains": list})
        if skill["quality"]:
            _assert_shape(skill["quality"], {"supports_streaming": bool})


def _assert_shape(value, shape):
    for name, kind in shape.items():
        assert isinstance(value[name], kind), f"{name} in {value}"
