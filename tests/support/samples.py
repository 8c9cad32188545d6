"""Valid messages with every member that we read, for fuzzing to start from."""

import base64
import struct
import zlib

CONTRACT = {
    "contract_id": "c",
    "objective": "o",
    "success_criteria": ["s"],
    "deadline": "2999-01-01T00:00:00Z",
    "created_at": "2020-01-01T00:00:00Z",
    "policy": {
        "failure_policy": "fail_closed",
        "budget": {"max_tokens": 100, "max_cost_usd": 1.5},
        "safety_constraints": ["s"],
        "max_delegation_depth": 3,
    },
}
FRAME = {"task_type": "t", "instruction": "i", "more": [1.5]}
ERROR = {"code": "C", "category": "runtime", "message": "m", "severity": "error", "retryable": True}
ERROR |= {"partial_output": {"text": "t"}}
PROVENANCE = {
    "produced_by": "p",
    "model_version": "1",
    "payload_mode_used": "text",
    "confidence": 0.5,
    "timestamp": "2020-01-01T00:00:00Z",
    "tokens_used": 5,
    "cost_usd": 0.1,
    "contract_violations": ["v"],
    "verification_status": "unverified",
    "evidence": [{"a": 1}],
    "lineage": [{"delegate_id": "d", "step": "s", "timestamp": "2020-01-01T00:00:00Z"}],
}
SKILLS = [
    {"name": "a", "input_schema": {"type": "object"}, "domains": ["d"], "quality": {"quality_score": 0.5}},
    {"name": "b", "quality_hint": 0.5, "latency_hint_ms_p50": 3, "cost_hint": "low"},
]
CARD = {
    "delegate_id": "d",
    "trust_domain": {"name": "default", "allow_cross_domain": True, "trusted_peers": ["p"]},
    "context_window": 10,
    "capabilities": SKILLS,
    "supported_payload_modes": ["text"],
    "metadata": {"a": "b"},
}
PROPOSAL = {"payload_mode": "text", "preferred_payload_modes": ["text"], "ttl_secs": 60, "trust_domain": "default"}
REQUESTS = [
    {"type": "HELLO", "delegate_id": "d", "supported_modes": ["text"]},
    {"type": "SESSION_PROPOSE", "config": PROPOSAL},
    {"type": "TASK_SUBMIT", "task_id": "@new", "skill": "relay", "input": FRAME, "contract": CONTRACT},
    {"type": "TASK_SUBMIT", "task_id": "@new", "skill": "relay", "input": 1, "gateway": {"version": 1, "hops": ["g"]}},
    {"type": "TASK_UPDATE", "task_id": "known", "progress": 0.5, "gateway": {"version": 1, "after": 1}},
    {"type": "TASK_UPDATE", "task_id": "known", "gateway": {"version": 1, "question": "q", "answer": {"text": "t"}}},
    {"type": "TASK_CANCEL", "task_id": "known"},
    {"type": "ATTESTATION", "claim": {"a": 1}, "evidence": ["e"]},
    {"type": "SESSION_CLOSE", "reason": "r"},
]

FORM = {
    "type": "object",
    "properties": {
        "a": {"type": "string", "minLength": 1, "oneOf": [{"const": "x", "title": "X"}]},
        "n": {"type": "number", "minimum": 0, "maximum": 9},
        "l": {"type": "array", "maxItems": 2, "items": {"type": "string", "enum": ["x"]}},
    },
    "required": ["a"],
}
_EVENTS = [
    {"seq": 1, "kind": "text", "data": {"text": "t"}},
    {"seq": 2, "kind": "usage", "data": {"total_tokens": 5, "cost_usd": 0.5}},
    {"seq": 3, "kind": "tool_call", "data": {"id": "t", "title": "T", "status": "pending"}},
    {"seq": 4, "kind": "plan", "data": {"entries": [{"content": "c"}]}},
    {"seq": 5, "kind": "warning", "data": {"code": "W", "message": "m"}},
    {"seq": 6, "kind": "progress", "data": {"progress": 0.5, "message": "m"}},
    {"seq": 7, "kind": "question_opened", "data": {"id": "q", "kind": "input", "text": "t", "schema": FORM}},
]
TASK_REPLIES = [
    {"type": "TASK_RESULT", "task_id": "@task", "output": {"text": "t"}, "provenance": PROVENANCE},
    {"type": "TASK_FAILED", "task_id": "@task", "error": ERROR},
    {"type": "TASK_UPDATE", "task_id": "@task", "progress": 0.5, "message": "m"},
    *({"type": "TASK_UPDATE", "task_id": "@task", "gateway": {"version": 1, "events": [one]}} for one in _EVENTS),
]
HANDSHAKE_REPLIES = [
    {"type": "CAPABILITY_MANIFEST", "capabilities": {"capabilities": SKILLS, "supported_modes": ["text"]}},
    {"type": "SESSION_ACCEPT", "session_id": "s", "negotiated_mode": "text"},
    {"type": "SESSION_REJECT", "reason": "r", "error": ERROR},
]

_TOKENS = {"inputTokens": 1, "outputTokens": 2, "cachedReadTokens": 3, "totalTokens": 6}
_TOOL = {"toolCallId": "t", "title": "T", "kind": "edit", "status": "pending", "rawInput": {"server": "s"}}
_TOOL |= {"content": [{"type": "diff", "path": "p"}], "locations": [{"path": "p"}], "_meta": {"toolName": "n"}}
_OPTIONS = [{"id": "model", "category": "model", "currentValue": "m"}, {"id": "mode", "currentValue": "m"}]
_UPDATES = {
    "agent_message_chunk": {"content": {"type": "text", "text": "t"}, "messageId": "m", "_meta": {"usage": _TOKENS}},
    "agent_thought_chunk": {"content": {"type": "text", "text": "t"}},
    "tool_call": _TOOL,
    "tool_call_update": _TOOL,
    "plan": {"entries": [{"content": "c", "priority": "high", "status": "pending"}]},
    "notice": {"severity": "warning", "title": "t", "description": "d"},
    "usage_update": {"used": 1, "size": 2, "cost": {"amount": 0.5, "currency": "USD"}},
    "available_commands_update": {"availableCommands": [{"name": "n", "description": "d"}]},
    "current_mode_update": {"currentModeId": "m"},
    "config_option_update": {"configOptions": _OPTIONS},
}
_PERMISSION = {"toolCall": _TOOL, "options": [{"optionId": "o", "name": "O", "kind": "allow_once"}]}
AGENT_CALLS = [
    *(
        {"method": "session/update", "params": {"sessionId": "@session", "update": {"sessionUpdate": kind, **fields}}}
        for kind, fields in _UPDATES.items()
    ),
    {"id": 7, "method": "session/request_permission", "params": _PERMISSION},
    {"id": "e", "method": "elicitation/create", "params": {"mode": "form", "message": "m", "requestedSchema": FORM}},
    {"method": "$/cancel_request", "params": {"requestId": 7}},
    {"id": 8, "method": "fs/read_text_file", "params": {"path": "p"}},
]
AGENT_ENDINGS = [
    {"result": {"stopReason": "end_turn", "usage": _TOKENS, "_meta": {"a": {"b": 1}}}},
    {"error": {"code": -32603, "message": "m", "data": {"a": 1}}},
]


def png(side=16):
    """A red square."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head, rows = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), (b"\0" + b"\xff\0\0" * side) * side
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def attached(name, content, **more):
    return {"name": name, "data": base64.b64encode(content).decode(), **more}
