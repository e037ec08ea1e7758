"""What Halftone's web servers share: the socket, the security headers and the refusal of other sites."""

import errno
import ipaddress
import os
import socket
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from halftone.core.errors import HalftoneError

LOOPBACK = "127.0.0.1"
SECURITY_HEADERS = {
    # Scripts and styles must be files of this server: nothing inline, and no CDN.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob: data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(title: str, host: str = LOOPBACK, *, openapi: bool = False) -> FastAPI:
    """An app for a server that listens on `host`. A HalftoneError becomes a 400 with its message."""
    app = FastAPI(
        title=title,
        openapi_url="/openapi.json" if openapi else None,
        # FastAPI's own documentation pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
    )
    app.add_middleware(_SameSiteOnly, local=is_loopback(host))

    @app.exception_handler(HalftoneError)
    async def explain(request: Request, error: HalftoneError) -> JSONResponse:
        return JSONResponse({"detail": str(error).encode(errors="backslashreplace").decode()}, 400)

    return app


def listen(port: int, host: str = LOOPBACK) -> socket.socket:
    """Port 0 takes a free one. Call it before any slow start-up, so that a port in use fails at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise HalftoneError(f"port {port} is in use. Choose another with --port") from None
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise HalftoneError(f"cannot listen on {host}, port {port}: {cause}") from None


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Answers requests until Ctrl-C or SIGTERM."""
    # Connections inherit this. Without it, each answer on a kept connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(app, log_level="warning", server_header=False, timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([listener])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _SameSiteOnly:
    """Any page in the user's browser can send requests to a local server. This refuses them."""

    def __init__(self, app: ASGIApp, local: bool) -> None:
        self._app, self._local = app, local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        refusal = self._refusal(scope["method"], Headers(scope=scope)) if scope["type"] == "http" else None
        app = JSONResponse({"detail": refusal}, 403) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, method: str, headers: Headers) -> str | None:
        host = headers.get("host", "")
        # A site can point its own name at 127.0.0.1 (DNS rebinding). Any port is fine, for SSH tunnels.
        if self._local and not is_loopback(_host_name(host)):
            return "this server answers only under the names localhost and 127.0.0.1"
        other_origin = headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}")
        # Images and scripts are fetched with no Origin. Following a link to the page is harmless.
        follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        other_site = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_link
        return "requests from other sites' pages are refused" if other_origin or other_site else None


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""
