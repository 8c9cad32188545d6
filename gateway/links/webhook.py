"""Posting to a webhook, signed as Standard Webhooks describes."""

import base64
import hmac
import time

import aiohttp

from gateway import __version__
from gateway.config.schema import Webhook


async def post(http: aiohttp.ClientSession, webhook: Webhook, id: str, body: bytes, secs: float) -> str | None:
    """What went wrong, if anything. It never quotes the URL, which may hold a key."""
    now = str(int(time.time()))
    signature = hmac.digest(webhook.key, f"{id}.{now}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"ldp-gateway/{__version__}",
        "webhook-id": id,
        "webhook-timestamp": now,
        "webhook-signature": "v1," + base64.b64encode(signature).decode(),
    }
    try:
        async with http.post(
            webhook.url.value, data=body, headers=headers, allow_redirects=False, timeout=aiohttp.ClientTimeout(secs)
        ) as response:
            return None if response.status < 300 else f"it answered HTTP {response.status}"
    except TimeoutError:
        return f"it did not answer in {secs:g} s (limits.connect_secs)"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return f"the request failed ({type(error).__name__})"
