"""Prompts that make the scripted agent do what real ones do beside plain text."""

RETRYING = {"NAME": "gemini-cli"}
RETRY = "update('agent_thought_chunk', content={'type': 'text', 'text': 'Retrying'}, _meta={'retry': True})"
THINK = "update('agent_thought_chunk', content={'type': 'text', 'text': 'Hm'})"
LOOK = "update('tool_call', toolCallId='look', title='Look', status='completed')"
PICTURE = b"<svg onload='alert(1)'/>\xff"
DRAW = (
    "import base64; update('agent_message_chunk', "
    f"content={{'type': 'image', 'mimeType': 'image/svg+xml', 'data': base64.b64encode({PICTURE!r}).decode()}})"
)
SUBAGENT = (
    "own = state['session']; state['session'] = 'scout'; say('Found it'); "
    "update('tool_call', toolCallId='grep', title='Search', status='completed'); state['session'] = own"
)


def afterwards(gate, script):
    """End the turn, and run `script` once the file `gate` exists."""
    return f"end(); wait_for({str(gate)!r}); {script}"
