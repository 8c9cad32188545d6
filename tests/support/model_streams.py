"""A reply of the fake model as the events of each provider's stream."""

import json
import uuid

TOKENS_IN, TOKENS_OUT = 1000, 10


def new_id(prefix):
    return prefix + uuid.uuid4().hex[:16]


def openai_chat(reply):
    head = {"id": new_id("chatcmpl-"), "object": "chat.completion.chunk", "created": 0, "model": "fake"}

    def chunk(delta, finish=None):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    for word in reply.words:
        yield chunk({"role": "assistant", "content": word})
    if reply.call:
        function = {"name": reply.call[0], "arguments": json.dumps(reply.call[1])}
        yield chunk({"tool_calls": [{"index": 0, "id": new_id("call_"), "type": "function", "function": function}]})
    yield chunk({}, "tool_calls" if reply.call else "length" if reply.truncated else "stop")
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    yield {**head, "choices": [], "usage": usage}
    yield "[DONE]"


def openai_responses(reply):
    response = {"id": new_id("resp_")}
    item = {"type": "message", "id": new_id("msg_"), "role": "assistant", "content": []}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.added", "output_index": 0, "item": item}
    text = ""
    for word in reply.words:
        text += word
        yield {"type": "response.output_text.delta", "item_id": item["id"], "output_index": 0, "delta": word}
    yield {"type": "response.output_item.done", "item": {**item, "content": [{"type": "output_text", "text": text}]}}
    if reply.call:
        name, args = reply.call
        call = {"type": "function_call", "arguments": json.dumps(args)}
        if "__" in name:
            call["namespace"], name = name.rsplit("__", 1)
        if isinstance(args, str):
            call = {"type": "custom_tool_call", "input": args}
        yield {"type": "response.output_item.done", "item": {**call, "name": name, "call_id": new_id("call_")}}
    response["usage"] = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    if reply.truncated:
        response["incomplete_details"] = {"reason": "max_output_tokens"}
    yield {"type": "response.incomplete" if reply.truncated else "response.completed", "response": response}


def anthropic(reply, model):
    message = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model, "content": []}
    yield {"type": "message_start", "message": {**message, "usage": {"input_tokens": TOKENS_IN, "output_tokens": 0}}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for word in reply.words:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
    yield {"type": "content_block_stop", "index": 0}
    if reply.call:
        block = {"type": "tool_use", "id": new_id("toolu_"), "name": reply.call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.call[1])}
        yield {"type": "content_block_start", "index": 1, "content_block": block}
        yield {"type": "content_block_delta", "index": 1, "delta": delta}
        yield {"type": "content_block_stop", "index": 1}
    stop = "tool_use" if reply.call else "max_tokens" if reply.truncated else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": TOKENS_OUT}}
    yield {"type": "message_stop"}


def gemini(reply):
    def candidate(part, **extra):
        return {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, **extra}]}

    for word in reply.words:
        yield candidate({"text": word})
    last = {"functionCall": {"name": reply.call[0], "args": reply.call[1]}} if reply.call else {"text": ""}
    usage = {
        "promptTokenCount": TOKENS_IN,
        "candidatesTokenCount": TOKENS_OUT,
        "totalTokenCount": TOKENS_IN + TOKENS_OUT,
    }
    yield {**candidate(last, finishReason="MAX_TOKENS" if reply.truncated else "STOP"), "usageMetadata": usage}


def openai_failure(error):
    yield {"type": "response.failed", "response": {"id": new_id("resp_"), "status": "failed", "error": error}}


def openai_compaction():
    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    yield {"type": "response.output_item.done", "item": {"type": "compaction", "encrypted_content": "summary"}}
    yield {"type": "response.completed", "response": {"id": new_id("resp_"), "usage": usage}}
