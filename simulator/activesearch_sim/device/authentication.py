"""The virtual camera's authentication: WS-Security tokens, HTTP Digest and Basic."""

import base64
import hashlib
import hmac
import math
import secrets
from collections import Counter
from datetime import datetime, timedelta
from urllib.request import parse_http_list, parse_keqv_list

from aiohttp import web

from activesearch.clock import Clock
from activesearch_onvif.messages import Element

_REALM = "Virtual camera"
_CLOCK_SKEW = timedelta(hours=3)
_MAX_TOKEN_AGE = timedelta(seconds=5)
_LOCKOUT_FAILURE_COUNT, _LOCKOUT_S = 5, 1800.0


def _is_equal(provided: str, expected: str) -> bool:
    return hmac.compare_digest(provided.encode(errors="replace"), expected.encode(errors="replace"))


class Authenticator:
    """Checks the credentials of requests. If `password` is empty, every request is authorized."""

    def __init__(self, user: str, password: str, quirks: frozenset[str], clock: Clock) -> None:
        self.user, self.password, self._quirks, self._clock = user, password, quirks, clock
        self._nonce = secrets.token_hex(16)
        self._lockout_end_time = -math.inf
        self.failure_count = 0
        """The number of logins with invalid credentials."""
        self.scheme_counts: Counter[str] = Counter()
        """The number of HTTP logins received, by "Basic" or Digest algorithm."""
        self.is_http_only = bool(quirks & {"digest-only", "basic-first", "sha256-digest"})
        self._algorithms = ("MD5", "SHA-256") if "sha256-digest" in quirks else ("MD5",)
        self.clock_skew = _CLOCK_SKEW if quirks & {"clock-skew", "local-time"} else timedelta()

    def get_camera_time(self) -> datetime:
        """Return the UTC time that the camera reports, which includes `clock_skew`."""
        return self._clock.utc() + self.clock_skew

    def build_challenge(self, basic_only: bool = False) -> web.Response:
        challenges = [f'Basic realm="{_REALM}"'] if basic_only or "basic-first" in self._quirks else []
        challenges += [
            f'Digest realm="{_REALM}", qop="auth", nonce="{self._nonce}", algorithm={algorithm}'
            for algorithm in (() if basic_only else self._algorithms)
        ]
        headers = [("WWW-Authenticate", challenge) for challenge in challenges]
        page = "<html><body><h2>401 Unauthorized</h2></body></html>"
        return web.Response(status=401, headers=headers, text=page, content_type="text/html")

    def authorize_soap(self, request: web.Request, envelope: Element) -> bool:
        if self.is_http_only:
            return self.authorize_http(request)
        token = envelope.find(".//{*}UsernameToken")
        return not self.password or (token is not None and self._record_attempt(self._verify_token(token)))

    def authorize_http(self, request: web.Request, basic_only: bool = False) -> bool:
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        if not self.password:
            return True
        if scheme == "Basic" and (basic_only or "basic-first" in self._quirks):
            return self._authorize_basic(credentials)
        if scheme == "Digest" and not basic_only:
            return self._authorize_digest(request, credentials)
        return False

    def _authorize_basic(self, credentials: str) -> bool:
        self.scheme_counts["Basic"] += 1
        expected = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        return self._record_attempt(_is_equal(credentials, expected))

    def _authorize_digest(self, request: web.Request, credentials: str) -> bool:
        fields = parse_keqv_list([part for part in parse_http_list(credentials) if part.partition("=")[2]])
        if (algorithm := fields.get("algorithm", "MD5")) not in self._algorithms:
            return False
        self.scheme_counts[algorithm] += 1

        def compute_hash(*parts: str) -> str:
            data = ":".join(parts).encode(errors="replace")
            return hashlib.new(algorithm.replace("-", "").lower(), data).hexdigest()

        qop_fields = (fields.get(name, "") for name in ("nc", "cnonce", "qop"))
        request_hash = compute_hash(request.method, request.raw_path)
        expected_response = compute_hash(
            compute_hash(self.user, _REALM, self.password), self._nonce, *qop_fields, request_hash
        )
        return fields.get("nonce") == self._nonce and self._record_attempt(
            _is_equal(fields.get("response", ""), expected_response)
        )

    def _verify_token(self, token: Element) -> bool:
        user, provided_password, nonce, created = (
            token.findtext(f"{{*}}{name}") or "" for name in ("Username", "Password", "Nonce", "Created")
        )
        if "plain-token" in self._quirks:
            return user == self.user and _is_equal(provided_password, self.password)
        try:
            digest = hashlib.sha1(base64.b64decode(nonce) + f"{created}{self.password}".encode()).digest()
            now = self._clock.utc() if "local-time" in self._quirks else self.get_camera_time()
            is_fresh = abs(datetime.fromisoformat(created) - now) <= _MAX_TOKEN_AGE
        except ValueError, TypeError:
            return False
        return (
            is_fresh and user == self.user and _is_equal(provided_password, base64.b64encode(digest).decode())
        )

    def _record_attempt(self, is_valid: bool) -> bool:
        """Count a login attempt, and return whether it is valid and the account is not locked."""
        self.failure_count += not is_valid
        if not is_valid and "lockout" in self._quirks and self.failure_count % _LOCKOUT_FAILURE_COUNT == 0:
            self._lockout_end_time = self._clock.now() + _LOCKOUT_S
        return is_valid and self._clock.now() >= self._lockout_end_time
