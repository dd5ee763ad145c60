"""Host name, origin and token checks for HTTP requests."""

import hmac
import ipaddress
import logging
import secrets
import socket
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from activesearch import files
from activesearch.errors import InputError
from activesearch.service.settings import WebSettings

log = logging.getLogger(__name__)

TOKEN_FILE = "web-token"
MIN_TOKEN_LENGTH = 16
SESSION_LIFETIME_S = 30 * 86_400
STATIC_ROUTE_NAME = "static"
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # A cached image would not be masked by a later privacy zone.
}
_PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP")


def build_error_response(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


def find_token(settings: WebSettings, state_directory: Path) -> str | None:
    """Return the configured token. Without one, return None if the server accepts only loopback names.

    Otherwise use the token in `state_directory`, which is generated on first use.
    """
    if settings.token is not None and (settings.token or settings.token_file is None):
        return _validate_token(settings.token.get_secret_value(), "web.token")
    path = settings.token_file
    if path is None:
        if _is_loopback(settings.host) and not settings.names:
            return None
        path = state_directory / TOKEN_FILE
        if not (path.exists() and path.stat().st_size):
            path.unlink(missing_ok=True)
            files.write_private(path, f"{secrets.token_urlsafe(24)}\n")
        log.info("the page requires the token in %s", path)
    return _validate_token(files.read_secret(path, "the page's token"), str(path))


class AccessControl:
    """`realm` distinguishes this daemon's cookie from another's, since cookies are not scoped by port.

    A session is valid while `token` and `session_salt` are unchanged.
    """

    def __init__(self, settings: WebSettings, token: str | None, realm: str, session_salt: str) -> None:
        self.session_salt = session_salt
        self._token = token
        self._realm = realm
        self._cookie_name = f"activesearch-{realm}"
        self._is_exposed = not _is_loopback(settings.host)
        host_names = ["localhost", *settings.names]
        if self._is_exposed:
            machine_name = socket.gethostname()
            host_names += [settings.host, machine_name, f"{machine_name}.local"]
        self._allowed_host_names = set(map(_normalize_host_name, host_names))

    @property
    def requires_token(self) -> bool:
        return self._token is not None

    @web.middleware
    async def check_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._is_host_allowed(request):
            return build_error_response(421, "the Host header is not an allowed name; add it to web.names")
        # Static files contain no private data, and other sites may link to them.
        if request.match_info.route.name == STATIC_ROUTE_NAME:
            return await handler(request)
        if _is_cross_site(request):
            return build_error_response(
                403, "cross-site requests are refused; a proxy must forward the Host header"
            )
        if not self.requires_token and any(header in request.headers for header in _PROXY_HEADERS):
            return build_error_response(
                403, "behind a proxy the page requires a token; add the proxy's name to web.names"
            )
        if request.path != "/api/session" and not self.is_authorized(request):
            response = build_error_response(401, "this request requires the page's token")
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        return await handler(request)

    def is_authorized(self, request: web.Request) -> bool:
        """Whether `request` has the bearer token or a session cookie, or needs neither."""
        if self._token is None or (request.path == "/healthz" and _is_loopback(request.remote or "")):
            return True
        scheme, _, bearer_token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _matches_secret(bearer_token, self._token):
            return True
        return _matches_secret(request.cookies.get(self._cookie_name, ""), self._compute_cookie_value())

    def sign_in(self, request: web.Request, token: str) -> web.Response:
        """Return a response that sets the session cookie, or status 401 if `token` is incorrect."""
        if self._token is not None and not _matches_secret(token, self._token):
            return build_error_response(401, "the token is incorrect")
        response = web.json_response({})
        response.set_cookie(
            self._cookie_name,
            self._compute_cookie_value(),
            max_age=SESSION_LIFETIME_S,
            httponly=True,
            samesite="Strict",
            secure=request.secure or request.headers.get("Origin", "").startswith("https:"),
        )
        return response

    def sign_out(self, request: web.Request) -> web.Response:
        """Delete the cookie. If `request` is authorized, also end every session."""
        if self.is_authorized(request):
            self.session_salt = secrets.token_hex(16)
        response = web.json_response({})
        response.del_cookie(self._cookie_name)
        return response

    def _compute_cookie_value(self) -> str:
        message = (self._realm + self.session_salt).encode()
        return hmac.new((self._token or "").encode(), message, "sha256").hexdigest()

    def _is_host_allowed(self, request: web.Request) -> bool:
        """Prevent DNS rebinding. It needs a host name, so an IP address in the Host header is safe."""
        try:
            host = _normalize_host_name(request.url.raw_host or "")
        except ValueError:
            return False
        if ip_address := _parse_ip_address(host):
            return self._is_exposed or ip_address.is_loopback
        return host in self._allowed_host_names


def _is_cross_site(request: web.Request) -> bool:
    if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return True
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2].lower() != request.host.lower()


def _is_loopback(host: str) -> bool:
    ip_address = _parse_ip_address(host)
    return ip_address.is_loopback if ip_address else host.lower() == "localhost"


def _parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _normalize_host_name(name: str) -> str:
    return name.lower().rstrip(".")


def _validate_token(text: str, source: str) -> str:
    """Return `text` without surrounding whitespace. `source` is the key or file that an error names."""
    token = text.strip()
    if len(token) < MIN_TOKEN_LENGTH or not token.isprintable():
        raise InputError(
            f"{source}: the page's token must be one line of at least {MIN_TOKEN_LENGTH} characters"
        )
    return token


def _matches_secret(provided: str, expected: str) -> bool:
    """Compare in constant time, ignoring whitespace around `provided`."""
    return hmac.compare_digest(provided.strip().encode(errors="replace"), expected.encode())
