"""Authenticates each request, limits its body size, and records its metrics."""

import hmac
import time
from dataclasses import dataclass
from ipaddress import ip_address

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reflectrec.serving.metrics import Metrics
from reflectrec.serving.reloading import ModelReloader
from reflectrec.serving.schemas import MAX_BODY_BYTES

CHECKSUM_HEADER = b"x-model-checksum"
# These need no API key: they expose no data about users or items.
PUBLIC_PATHS = frozenset({"/", "/page.js", "/page.css", "/health", "/docs", "/openapi.json"})


def is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address. Names are not resolved."""
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class _RequestError(Exception):
    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        self.response = JSONResponse({"detail": detail}, status, headers)


@dataclass
class RequestMiddleware:
    """Plain ASGI, because Starlette's `BaseHTTPMiddleware` would cost more than a query."""

    app: ASGIApp
    api_key: str | None
    reloader: ModelReloader
    metrics: Metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, status = time.perf_counter(), 500

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], dict(message["headers"])
                headers.setdefault(CHECKSUM_HEADER, self.reloader.model.checksum.encode())
                headers[b"x-content-type-options"] = b"nosniff"
                message["headers"] = list(headers.items())
            await send(message)

        try:
            headers = dict(scope["headers"])
            if scope["path"].removeprefix(scope.get("root_path", "")) not in PUBLIC_PATHS:
                self._authenticate_request(headers)
            if scope["method"] == "POST":
                receive = await _buffer_body(receive, headers)
                # Every body is JSON, also where `curl -d` has labeled it as a form.
                scope["headers"] = list((headers | {b"content-type": b"application/json"}).items())
            await self.app(scope, receive, send_with_headers)
        except _RequestError as error:
            await error.response(scope, receive, send_with_headers)
        finally:
            # The route's pattern, not the path, so that clients cannot create label values.
            route = getattr(scope.get("route"), "path", "other")
            self.metrics.get_request_counter(route, status).inc()
            self.metrics.get_latency_histogram(route).observe(time.perf_counter() - start_time)

    def _authenticate_request(self, headers: dict[bytes, bytes]) -> None:
        if self.api_key is not None:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            is_bearer = scheme.lower() == b"bearer"
            request_key = token.strip() if is_bearer else headers.get(b"x-api-key", b"")
            if not hmac.compare_digest(request_key, self.api_key.encode()):
                detail = "Missing or invalid API key. Send the header: Authorization: Bearer KEY"
                raise _RequestError(401, detail, {"WWW-Authenticate": "Bearer"})
            return
        # A non-loopback `Host` indicates a proxy or DNS rebinding.
        host = headers.get(b"host", b"localhost").decode("latin-1")
        if not is_loopback(host.rpartition(":")[0]) and not is_loopback(host):
            detail = "Without an API key, Host must be localhost. Start the server with a key."
            raise _RequestError(403, detail)


async def _buffer_body(receive: Receive, headers: dict[bytes, bytes]) -> Receive:
    """Read a body of at most `MAX_BODY_BYTES`. Return a `receive` that replays it."""
    content_length = headers.get(b"content-length", b"")
    is_too_large = content_length.isdigit() and float(content_length) > MAX_BODY_BYTES
    has_more_body, body = True, bytearray()
    while has_more_body and not is_too_large:
        message = await receive()
        body += message.get("body", b"")
        is_too_large = len(body) > MAX_BODY_BYTES
        has_more_body = message.get("more_body", False)
    if is_too_large:
        detail = f"The request body exceeds {MAX_BODY_BYTES:,} bytes. Send smaller batches."
        raise _RequestError(413, detail)
    pending_messages: list[Message] = [{"type": "http.request", "body": bytes(body)}]

    async def replay_body() -> Message:
        return pending_messages.pop() if pending_messages else await receive()

    return replay_body
