"""Authenticated requests to one camera: clock synchronisation, login backoff and fault classification."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from lxml import etree
from yarl import URL

from activesearch.camera.protocol import CameraUnavailable, LoginRefused
from activesearch.clock import Clock
from activesearch.errors import InputError
from activesearch_onvif import messages
from activesearch_onvif.authentication import Authenticator
from activesearch_onvif.faults import BUSY_STATUSES, CONFIGURATION_RETRY_S, SoapFault, classify_fault
from activesearch_onvif.messages import Element, get_text, tds
from activesearch_onvif.settings import OnvifSettings
from activesearch_onvif.transport import HttpTransport

_INITIAL_BACKOFF_S = 300.0
"""The delay after a refused login. It doubles with each refusal."""
_MAX_BACKOFF_S = 2000.0
"""Slightly longer than a typical account lockout."""
_CONNECTION_LIMIT_RETRY_S = 20.0
_DENIAL_STATUSES = 401, 403
_DENIAL_PATTERN = re.compile(r"not ?authori[sz]ed|unauthori[sz]ed|authenticat|InvalidSecurity", re.IGNORECASE)
_LOGIN_PROBE_OPERATION = "GetProfiles"
"""An operation that requires credentials, and that ONVIF allows to every user level. Others, such as
GetServices, may succeed with a wrong password."""
_MAX_CLOCK_SKEW = timedelta(days=200 * 365)
_MIN_SKEW_CHANGE = timedelta(seconds=2)
"""A denied request is resent only if its token's timestamp would differ by at least this."""
_MAX_REASON_LENGTH = 120


class _AccessDenied(Exception):
    """The camera replied with HTTP 401 or 403, or with an authentication fault."""


def _parse_camera_time(reply: Element) -> datetime:
    """Return the UTC time in a GetSystemDateAndTime `reply`, at the middle of its one-second resolution."""
    tags = "Year", "Month", "Day", "Hour", "Minute", "Second"
    year, month, day, hour, minute, second = (int(get_text(reply, f".//UTCDateTime/*/{tag}")) for tag in tags)
    time_of_day = timedelta(hours=hour, minutes=minute, seconds=second + 0.5)
    return datetime(year, month, day, tzinfo=UTC) + time_of_day


def _get_fault_text(reply: Element | None) -> str:
    """Return all text in `reply` on one line if it is a SOAP fault, otherwise an empty string."""
    if reply is None or reply.tag != "Fault":
        return ""
    return " ".join(" ".join(reply.itertext()).split())


class Session:
    """The login state for one camera. Errors name only a URL's host and port: the rest may be secret."""

    def __init__(self, settings: OnvifSettings, clock: Clock) -> None:
        self.address = URL(settings.address)
        self.user, self.password = settings.user, settings.read_password()
        if ":" in self.user or not (self.user + self.password).isprintable():
            raise InputError(
                "camera.user must not contain a colon, "
                "and neither camera.user nor the password may contain a control character"
            )
        self._use_plain_token = settings.plain_token
        self._clock = clock
        self._transport = HttpTransport(settings)
        self._authenticators: dict[tuple[URL, bool], Authenticator] = {}
        self._succeeded_requests: set[tuple[str, ...]] = set()
        self._login_probe: tuple[URL, Element] | None = None
        self._clock_skew = timedelta()
        self._was_login_accepted = False
        self._was_snapshot_login_accepted = False
        self._refusal_count = 0
        self._retry_after_time = -math.inf

    async def close(self) -> None:
        await self._transport.close()

    async def synchronise_clock(self) -> None:
        """Measure the offset of the camera's clock, because WS-Security tokens must carry its time."""
        self._raise_if_backing_off()
        try:
            reply = await self._post_request(self.address, tds.GetSystemDateAndTime(), authenticate=False)
            clock_skew = _parse_camera_time(reply) - self._clock.utc()
            self._clock_skew = clock_skew if abs(clock_skew) < _MAX_CLOCK_SKEW else timedelta()
        except _AccessDenied, SoapFault, ValueError, OverflowError:
            self._clock_skew = timedelta()

    async def send_request(self, url: URL, request: Element) -> Element:
        """Return the reply to the SOAP `request`, or raise the `CameraError` that classifies its failure."""
        self._raise_if_backing_off()
        operation = etree.QName(request).localname
        try:
            reply = await self._post_with_resync(url, request)
        except _AccessDenied:
            reply = await self._retry_denied_request(url, request, operation)
        if operation == _LOGIN_PROBE_OPERATION:
            self._login_probe, self._was_login_accepted = (url, request), True
        return reply

    async def download_snapshot(self, url: URL) -> bytes:
        """Return the body at `url`, using the strongest authentication scheme that the camera offers."""
        self._raise_if_backing_off()
        authenticator = self._get_authenticator(url, allow_basic=True)
        status, body = await self._transport.send_request(url, {"Cache-Control": "no-cache"}, authenticator)
        if status in _DENIAL_STATUSES:
            was_accepted, self._was_snapshot_login_accepted = self._was_snapshot_login_accepted, False
            raise self.record_refusal("snapshot login", was_accepted)
        if status != 200:
            raise CameraUnavailable(
                f"the snapshot request failed (HTTP {status}); set snapshot_url, or use RTSP"
            )
        self._was_snapshot_login_accepted = True
        return body

    def record_refusal(self, login_name: str, was_accepted: bool) -> LoginRefused | CameraUnavailable:
        """Start the backoff after a refused login, and return the error to raise.

        If the same login `was_accepted` last time, the likely cause is the camera's connection limit, so
        there is no backoff.
        """
        if was_accepted:
            return CameraUnavailable(
                "the camera has stopped accepting an account that worked; it may have no connections left, "
                "so close its other viewers",
                _CONNECTION_LIMIT_RETRY_S,
            )
        backoff_s = min(_INITIAL_BACKOFF_S * 2 ** min(self._refusal_count, 8), _MAX_BACKOFF_S)
        self._refusal_count += 1
        self._retry_after_time = self._clock.now() + backoff_s
        advice = "check the user and password" if self.password else "no password is set"
        return LoginRefused(
            f"the camera refused the {login_name} of {self.user!r}: {advice}. It may need a separate ONVIF "
            "account, be locked out, be at its connection limit, or require plain_token = true",
            backoff_s,
        )

    def _raise_if_backing_off(self) -> None:
        # The message omits the remaining time, so that it is the same on every retry.
        if (remaining_s := self._retry_after_time - self._clock.now()) > 0:
            raise LoginRefused(
                "the camera refused the login; backing off to avoid an account lockout", remaining_s
            )

    async def _retry_denied_request(self, url: URL, request: Element, operation: str) -> Element:
        """Distinguish a missing permission from a refused login, and from a transient denial."""
        if operation == _LOGIN_PROBE_OPERATION or not await self._is_login_valid():
            was_accepted, self._was_login_accepted = self._was_login_accepted, False
            raise self.record_refusal("login", was_accepted)
        try:
            return await self._post_request(url, request, authenticate=True)
        except _AccessDenied:
            action = "move" if etree.QName(request).namespace == messages.PTZ else "query"
            raise LoginRefused(
                f"the account {self.user!r} may not {action} the camera ({operation} was denied); "
                "give it the Operator level or PTZ permission in the camera",
                CONFIGURATION_RETRY_S,
            ) from None

    async def _is_login_valid(self) -> bool:
        if self._login_probe is None or not self._was_login_accepted or not self.password:
            return False
        try:
            await self._post_with_resync(*self._login_probe)
        except _AccessDenied:
            return False
        return True

    async def _post_with_resync(self, url: URL, request: Element) -> Element:
        """Send `request` with the current clock skew; if denied, with a new measurement, then with none."""
        attempted_skews: list[timedelta] = []
        for skew_source in "current", "measured", "zero":
            if skew_source == "measured":
                await self.synchronise_clock()
            elif skew_source == "zero":
                self._clock_skew = timedelta()
            if any(abs(self._clock_skew - skew) < _MIN_SKEW_CHANGE for skew in attempted_skews):
                continue
            attempted_skews.append(self._clock_skew)
            with suppress(_AccessDenied):
                return await self._post_request(url, request, authenticate=True)
        raise _AccessDenied

    async def _post_request(self, url: URL, request: Element, authenticate: bool) -> Element:
        """Send `request` once and return the reply. A failure raises `_AccessDenied` or a `CameraError`."""
        name = etree.QName(request)
        soap_headers, authenticator = [], None
        if authenticate and self.password:
            camera_time = self._clock.utc() + self._clock_skew
            soap_headers.append(
                messages.build_security_header(self.user, self.password, camera_time, self._use_plain_token)
            )
            authenticator = self._get_authenticator(url, allow_basic=self._use_plain_token)
        content_type = f'application/soap+xml; charset=utf-8; action="{name.namespace}/{name.localname}"'
        status, body = await self._transport.send_request(
            url,
            {"Content-Type": content_type},
            authenticator,
            messages.build_envelope(request, *soap_headers),
        )
        reply = messages.parse_body(body)
        fault_text = _get_fault_text(reply)
        if status in _DENIAL_STATUSES or _DENIAL_PATTERN.search(fault_text):
            raise _AccessDenied
        # Element names identify the kind of request: a camera may support only the zoom part of a move.
        signature = tuple(element.tag for element in request.iter())
        if reply is not None and reply.tag != "Fault" and status == 200:
            self._succeeded_requests.add(signature)
            return reply
        message = self._describe_failure(url, name.localname, status, reply)
        raise classify_fault(message, status, fault_text, signature in self._succeeded_requests)

    def _describe_failure(self, url: URL, operation: str, status: int, reply: Element | None) -> str:
        if fault_text := _get_fault_text(reply):
            reason = (get_text(reply, "Reason/Text") or fault_text).replace(self.password or "\0", "***")
            return f"the camera refused {operation}: {reason[:_MAX_REASON_LENGTH]!r}"
        if self._succeeded_requests or status in BUSY_STATUSES:
            return f"the camera at {url.authority} did not complete {operation} (HTTP {status})"
        return (
            f"{url.authority} returned no ONVIF reply to {operation} (HTTP {status}); enable ONVIF in the "
            "camera, and add its ONVIF port to camera.address (often 80, 2020, 8000, 8899 or 8999)"
        )

    def _get_authenticator(self, url: URL, allow_basic: bool) -> Authenticator:
        key = url.origin(), allow_basic
        if key not in self._authenticators:
            self._authenticators[key] = Authenticator(self.user, self.password, allow_basic)
        return self._authenticators[key]
