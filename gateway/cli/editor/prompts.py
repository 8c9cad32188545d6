"""A prompt's blocks as an input and attachments."""

from typing import Any
from urllib.parse import unquote

from gateway.cli.editor.connection import EditorError
from gateway.model import attachments
from gateway.model.attachments import NewAttachment
from gateway.model.parts import Part
from protocol.acp.jsonrpc import INVALID_PARAMS
from protocol.acp.messages import objects


def read_prompt(blocks: object, copied: str | None = None) -> tuple[str, list[NewAttachment]]:
    """An editor cuts a sentence into blocks where it mentions a file. That file's text may be an unsaved one.

    `copied` is the editor's folder, if the agent works in a copy of it. Files in it are named from there.
    """
    text, files, contexts = "", list[Part](), list[str]()
    for block in objects(blocks):
        holder: dict[str, Any] = block["resource"] if isinstance(block.get("resource"), dict) else block
        uri, content, data = holder.get("uri"), holder.get("text"), holder.get("data") or holder.get("blob")
        if block.get("type") == "text" and isinstance(content, str):
            text += content
        elif isinstance(data, str):
            name = unquote(uri) if isinstance(uri, str) else None
            files.append(Part(raw=data, filename=name, media_type=str(holder.get("mimeType") or "")))
        elif isinstance(uri, str):
            if copied and unquote(uri).startswith(top := f"file://{copied.rstrip('/')}/"):
                uri = unquote(uri).removeprefix(top)
            text += f" {uri} " if text[-1:].strip() else f"{uri} "
            contexts += [f'\n\n<context ref="{uri}">\n{content}\n</context>'] * isinstance(content, str)
        else:
            raise EditorError(INVALID_PARAMS, f"a block of type {block.get('type')!r:.40} cannot be read")
    if not (text.strip() or files):
        raise EditorError(INVALID_PARAMS, "the prompt is empty")
    return (text or "See the attachments.") + "".join(contexts), attachments.take_from(files)
