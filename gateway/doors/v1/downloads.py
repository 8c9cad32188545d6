"""Bytes that a caller or an agent wrote. A browser must save them, and never show or run them."""

from urllib.parse import quote


def headers_for(name: str) -> dict[str, str]:
    return {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], errors='replace')}",
        "X-Content-Type-Options": "nosniff",
    }
