"""Posting to a webhook."""

import asyncio
import base64
import hmac
import time
from collections.abc import Mapping

from yarl import URL

from gateway.config.schema import Config, Webhook
from gateway.links.http_client import HttpClient, NotConnected, basic_login
from gateway.links.http_connection import HttpError


class WebhookSender:
    """It keeps its connections for as long as a reload changes nothing that they rest on."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._client: HttpClient | None = None
        self._made_from: object = None

    def close(self) -> None:
        if self._client:
            self._client.close()

    async def post(self, address: str, headers: Mapping[str, str], body: bytes) -> str | None:
        """What went wrong, if anything. It never quotes the URL, which may hold a key."""
        secs = self._config.limits.connect_secs
        try:
            url = URL(address)
            async with asyncio.timeout(secs):
                with await self._client_for(url, secs).request("POST", url.raw_path_qs, headers, body) as response:
                    return None if response.status < 300 else f"it answered HTTP {response.status}"
        except TimeoutError:
            return f"it did not answer in {secs:g} s (limits.connect_secs)"
        except NotConnected as error:
            return f"cannot connect: {error}"
        except HttpError as error:
            return f"the request failed: {error}"
        except ValueError:
            return "its URL cannot be read"

    def _client_for(self, url: URL, secs: float) -> HttpClient:
        proxy = self._config.gateway.proxy
        if not self._client or self._made_from != (url, secs, proxy):
            self.close()
            self._client = HttpClient(url, basic_login("Authorization", url), secs, proxy=proxy)
            self._made_from = (url, secs, proxy)
        return self._client


def signed(webhook: Webhook, id: str, body: bytes) -> dict[str, str]:
    """The headers that Standard Webhooks describes."""
    now = str(int(time.time()))
    signature = hmac.digest(webhook.key, f"{id}.{now}.".encode() + body, "sha256")
    return {
        "Content-Type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": now,
        "webhook-signature": "v1," + base64.b64encode(signature).decode(),
    }
