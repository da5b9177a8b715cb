"""Keeps out strangers, other web pages and oversized bodies, before any route runs."""

import hmac
import ipaddress
import socket
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.errors import invalid, refusal, unavailable
from app.api.sign_ins import SignIns
from app.database.engine import UNAVAILABLE
from app.logs.files import MAX_UPLOAD_BYTES
from app.service import CurrentService, Service
from optbench.schema.fields import Request as RequestBody
from optbench.schema.fields import Text
from optbench.schema.transfer import MAX_FILE_BYTES, MEDIA_TYPE

MAX_BODY_BYTES = 1 << 20
MAX_LOG_BYTES = 16 << 20
JSON = "application/json"
# The size limit and content type of paths that take files. Another site's form can send none of
# these types.
BODIES = {
    "/diagnose": (MAX_LOG_BYTES, JSON),
    "/ui/diagnose": (MAX_UPLOAD_BYTES, "application/octet-stream"),
    "/studies/import": (MAX_FILE_BYTES, MEDIA_TYPE),
}
COOKIE = "optbench_session"
OPEN_PATHS = ("/health", "/login", "/logout")
OPEN_PREFIX = "/static/"

router = APIRouter(include_in_schema=False)


class Login(RequestBody):
    token: Text


@router.post("/login", status_code=204)
def log_in(login: Login, service: CurrentService, request: Request) -> Response:
    """Trade the token for a cookie, as a browser cannot add a header to pages or event streams."""
    response = Response(status_code=204)
    if token := service.settings.token:
        if not hmac.compare_digest(login.token.strip().encode(), token.get_secret_value().encode()):
            raise HTTPException(401, "that is not this service's token")
        sign_ins = SignIns(service.database, token.get_secret_value())
        sign_ins.end(request.cookies.get(COOKIE, ""))
        is_secure = request.url.scheme == "https"
        response.set_cookie(
            COOKIE, sign_ins.begin(), httponly=True, samesite="strict", secure=is_secure
        )
    return response


@router.post("/logout", status_code=204)
def log_out(service: CurrentService, request: Request) -> Response:
    if token := service.settings.token:
        SignIns(service.database, token.get_secret_value()).end(request.cookies.get(COOKIE, ""))
    response = Response(status_code=204)
    response.delete_cookie(COOKIE)
    return response


class Guard:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._database, settings = app, service.database, service.settings
        self._token = settings.token.get_secret_value() if settings.token else None
        listed = [name.strip() for name in settings.allowed_hosts.split(",")]
        self._hosts = {
            name.lower() for name in ["localhost", socket.gethostname(), *listed] if name
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        limit, kind = BODIES.get(scope["path"], (MAX_BODY_BYTES, JSON))
        too_large = f"the body is over the limit of {limit} bytes"
        try:
            response = await self._check_sender(request)
        except UNAVAILABLE as error:
            response = unavailable(self._database, error)
        if response := response or self._check_body(request, limit, kind, too_large):
            return await response(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:  # a chunked body declares no length
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        return await self._app(scope, receive_within_limit, send)

    async def _check_sender(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        # Without a token, refuse unknown host names, since DNS rebinding needs one. With a token
        # that attack fails anyway.
        if not self._token and not self._is_ours(host):
            return refusal(403, "this Host is not allowed; add it to OPTBENCH_ALLOWED_HOSTS")
        if origin and origin.lower().partition("://")[2] != host:
            return refusal(403, "requests from other web pages are refused")
        path = request.scope["path"]
        if path in OPEN_PATHS or path.startswith(OPEN_PREFIX) or await self._is_authorised(request):
            return None
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            query = request.scope["query_string"].decode("latin-1")
            return RedirectResponse("/login?" + urlencode({"next": f"{path}?{query}".rstrip("?")}))
        advice = "send the service's OPTBENCH_TOKEN in the header 'Authorization: Bearer TOKEN'"
        return refusal(401, advice, {"WWW-Authenticate": "Bearer"})

    def _is_ours(self, host: str) -> bool:
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._hosts
        return True

    async def _is_authorised(self, request: Request) -> bool:
        if not self._token:
            return True
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return hmac.compare_digest(given.encode("latin-1"), self._token.encode())
        cookie, sign_ins = request.cookies.get(COOKIE), SignIns(self._database, self._token)
        return cookie is not None and await run_in_threadpool(sign_ins.has, cookie)

    @staticmethod
    def _check_body(request: Request, limit: int, kind: str, too_large: str) -> Response | None:
        length = int(request.headers.get("content-length", 0))
        if length > limit:
            return refusal(413, too_large)
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if (length or "transfer-encoding" in request.headers) and media_type != kind:
            what = "JSON" if kind == JSON else "a file"
            advice = f"the body must be {what}: add the header 'Content-Type: {kind}'"
            return invalid(advice, "header", "content-type")
        return None
