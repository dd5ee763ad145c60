"""The `Device` implementation for ONVIF cameras."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from pydantic import SecretStr
from yarl import URL

from activesearch import images
from activesearch.camera.device import Capabilities, MotorPosition, TimestampedImage
from activesearch.camera.protocol import CameraError, CameraUnavailable, CameraUnsupported
from activesearch.clock import Clock, RealClock
from activesearch.errors import InputError
from activesearch_onvif import profile
from activesearch_onvif.faults import CONFIGURATION_RETRY_S, SoapFault, TransientFault, UnsupportedRequest
from activesearch_onvif.messages import (
    MEDIA,
    MEDIA2,
    PTZ,
    Element,
    get_text,
    iterate_elements,
    tds,
    tptz,
    tr2,
    trt,
    tt,
)
from activesearch_onvif.rtsp import RtspStream, StreamLoginDenied
from activesearch_onvif.session import Session
from activesearch_onvif.settings import OnvifSettings
from activesearch_onvif.spaces import CoordinateSpace, PtzSpaces
from activesearch_onvif.urls import replace_host

_CONTINUOUS_MOVE_TIMEOUT_S = 3
"""The preferred `Timeout` of a ContinuousMove."""
_MAX_MODEL_NAME_LENGTH = 80


class _FrameSource(NamedTuple):
    """A transport for frames, and the ways to obtain its URL."""

    configured_url: SecretStr | None
    scheme_prefix: str
    requests: dict[str, Element]
    """The request that returns the URL, by service namespace, in order of preference."""


def _build_vector(tag: str, space: CoordinateSpace, *values: float) -> Element:
    """Return a `PanTilt` or `Zoom` element with `values` as its `x` and, if present, `y` attributes."""
    element = getattr(tt, tag)(dict(zip("xy", (f"{value:.6f}" for value in values), strict=False)))
    element.set("space", space.uri)
    return element


def _build_pan_tilt_vector(space: CoordinateSpace, pan: float, tilt: float) -> Element:
    """Return a `PanTilt` element for `pan` and `tilt`, mapped from [-1, 1] to the ranges of `space`."""
    x, y = space.x.from_fraction((pan + 1) / 2), space.y.from_fraction((tilt + 1) / 2)
    return _build_vector("PanTilt", space, x, y)


def _require_space(spaces: list[CoordinateSpace], move_type: str) -> CoordinateSpace:
    """Return the preferred one of `spaces`, or raise `CameraUnsupported` if there is none."""
    if not spaces:
        raise CameraUnsupported(
            f"the camera no longer offers this kind of move ({move_type}); run `activesearch calibrate`",
            CONFIGURATION_RETRY_S,
        )
    return spaces[0]


def _get_model_name(device_information: Element | None) -> str:
    """Return the printable manufacturer and model in a GetDeviceInformation reply."""
    name = f"{get_text(device_information, 'Manufacturer')} {get_text(device_information, 'Model')}"
    printable_name = "".join(filter(str.isprintable, " ".join(name.split())))
    return printable_name[:_MAX_MODEL_NAME_LENGTH] or "the camera"


class OnvifDevice:
    """Moves a camera through its ONVIF PTZ service, and reads frames from its RTSP stream or snapshots."""

    def __init__(self, settings: OnvifSettings, clock: Clock | None = None) -> None:
        self.clock = clock or RealClock()
        self.source_url = URL()
        """The URL of the stream or snapshots. It may contain the password."""
        self.is_moving: bool | None = None
        """The MoveStatus in the reply that `get_position` last read, or None if it had none."""
        self._settings = settings
        self._session = Session(settings, self.clock)
        self._ptz_url = self._session.address
        self._profile_token = ""
        self._spaces = PtzSpaces.from_reply(None)
        self._stream: RtspStream | None = None
        self._was_stream_login_accepted = False
        self._continuous_move_timeout = profile.select_move_timeout(None, _CONTINUOUS_MOVE_TIMEOUT_S)
        self._is_continuous_move_active = False

    async def connect(self) -> Capabilities:
        """Log in, select the media profile and frame source, and return the advertised capabilities."""
        await self.reopen_stream()
        address = self._session.address
        await self._session.synchronise_clock()
        device_information = await self._send_optional_request(address, tds.GetDeviceInformation())
        advertised_urls = await self._fetch_service_urls()
        service_urls = {name: replace_host(url, address) or address for name, url in advertised_urls.items()}

        profiles = None
        if MEDIA in service_urls:
            has_fallback = MEDIA2 in service_urls
            send_request = self._send_optional_request if has_fallback else self._session.send_request
            profiles = await send_request(service_urls[MEDIA], trt.GetProfiles())
        if (profiles is None or not len(profiles)) and MEDIA2 in service_urls:
            service_urls.pop(MEDIA, None)
            request = tr2.GetProfiles(tr2.Type("All"))
            profiles = await self._session.send_request(service_urls[MEDIA2], request)
        self._profile_token, ptz_configuration = profile.select_profile(profiles, self._settings.profile)

        self._ptz_url = service_urls.get(PTZ, address)
        await self._load_ptz_options(ptz_configuration.get("token", ""))
        self.source_url = await self._resolve_source_url(service_urls, advertised_urls)
        return self._spaces.build_capabilities(_get_model_name(device_information), ptz_configuration)

    async def _send_optional_request(self, url: URL, request: Element) -> Element | None:
        """Return the reply to `request`, or None if the camera does not support the operation."""
        with suppress(UnsupportedRequest):
            return await self._session.send_request(url, request)
        return None

    async def _fetch_service_urls(self) -> dict[str, str]:
        """Return the advertised URLs by namespace. GetCapabilities completes a partial GetServices reply."""
        address = self._session.address
        reply = await self._send_optional_request(address, tds.GetServices(tds.IncludeCapability("false")))
        urls = profile.parse_service_urls(reply)
        if PTZ not in urls or urls.keys().isdisjoint((MEDIA, MEDIA2)):
            reply = await self._session.send_request(address, tds.GetCapabilities(tds.Category("All")))
            urls |= profile.parse_service_urls(reply)
        return urls

    async def _load_ptz_options(self, configuration_token: str) -> None:
        """Read the coordinate spaces and the move timeout. GetNodes is the fallback for the spaces."""
        request = tptz.GetConfigurationOptions(tptz.ConfigurationToken(configuration_token))
        options = await self._send_optional_request(self._ptz_url, request)
        self._spaces = PtzSpaces.from_reply(options)
        self._continuous_move_timeout = profile.select_move_timeout(options, _CONTINUOUS_MOVE_TIMEOUT_S)
        if self._spaces == PtzSpaces.from_reply(None):
            nodes = await self._send_optional_request(self._ptz_url, tptz.GetNodes())
            self._spaces = PtzSpaces.from_reply(nodes)

    def _list_frame_sources(self) -> dict[str, _FrameSource]:
        """Return the frame sources that `camera.frames` allows, by name, in order of preference."""
        settings, token = self._settings, self._profile_token
        setup = trt.StreamSetup(tt.Stream("RTP-Unicast"), tt.Transport(tt.Protocol("RTSP")))
        stream_requests = {
            MEDIA: trt.GetStreamUri(setup, trt.ProfileToken(token)),
            MEDIA2: tr2.GetStreamUri(tr2.Protocol("RTSP"), tr2.ProfileToken(token)),
        }
        snapshot_requests = {
            MEDIA: trt.GetSnapshotUri(trt.ProfileToken(token)),
            MEDIA2: tr2.GetSnapshotUri(tr2.ProfileToken(token)),
        }
        sources = {
            "rtsp": _FrameSource(settings.stream_url, "rtsp", stream_requests),
            "snapshots": _FrameSource(settings.snapshot_url, "http", snapshot_requests),
        }
        return sources if settings.frames == "auto" else {settings.frames: sources[settings.frames]}

    async def _resolve_source_url(self, service_urls: dict[str, URL], advertised_urls: dict[str, str]) -> URL:
        """Return the first configured frame URL, or else the first usable one that the camera reports."""
        sources = self._list_frame_sources()
        for source in sources.values():
            if source.configured_url is not None:
                return URL(source.configured_url.get_secret_value().strip())
        for source in sources.values():
            for service, request in source.requests.items():
                if service not in service_urls:
                    continue
                reply = await self._send_optional_request(service_urls[service], request)
                url = replace_host(get_text(reply, ".//Uri"), self._session.address, advertised_urls[service])
                if url and url.scheme.startswith(source.scheme_prefix):
                    return url
        raise CameraUnsupported(
            f"the camera offers no {' or '.join(sources)} (frames={self._settings.frames!r}); "
            "set stream_url or snapshot_url",
            CONFIGURATION_RETRY_S,
        )

    async def _send_ptz_command(self, operation: str, *arguments: Element) -> None:
        request = getattr(tptz, operation)(tptz.ProfileToken(self._profile_token), *arguments)
        await self._session.send_request(self._ptz_url, request)

    def _build_max_speed(self, *, has_pan_tilt: bool, has_zoom: bool) -> list[Element]:
        """Return a `Speed` element with the maximum for the selected axes, or none if it is not advertised.

        Without one, a camera uses its default speed, which can be a tenth of its maximum.
        """
        speed = tptz.Speed()
        if has_pan_tilt and self._spaces.pan_tilt_speed:
            space = self._spaces.pan_tilt_speed[0]
            speed.append(_build_vector("PanTilt", space, space.x.high, space.x.high))
        if has_zoom and self._spaces.zoom_speed:
            space = self._spaces.zoom_speed[0]
            speed.append(_build_vector("Zoom", space, space.x.high))
        return [speed] if len(speed) else []

    async def move_to(self, pan_tilt: tuple[float, float] | None, zoom: float | None) -> None:
        """Send an AbsoluteMove to `pan_tilt` in [-1, 1] and `zoom` in [0, 1]. None omits those axes."""
        position = tptz.Position()
        if pan_tilt is not None:
            space = _require_space(self._spaces.pan_tilt_position, "absolute pan and tilt")
            position.append(_build_pan_tilt_vector(space, *pan_tilt))
        if zoom is not None:
            space = _require_space(self._spaces.zoom_position, "absolute zoom")
            position.append(_build_vector("Zoom", space, space.x.from_fraction(zoom)))
        speed = self._build_max_speed(has_pan_tilt=pan_tilt is not None, has_zoom=zoom is not None)
        await self._send_ptz_command("AbsoluteMove", position, *speed)

    async def move_by(self, pan: float, tilt: float) -> None:
        """Send a RelativeMove of `pan` and `tilt`, each in [-1, 1]."""
        space = _require_space(self._spaces.pan_tilt_translation, "relative pan and tilt")
        translation = tptz.Translation(_build_pan_tilt_vector(space, pan, tilt))
        speed = self._build_max_speed(has_pan_tilt=True, has_zoom=False)
        await self._send_ptz_command("RelativeMove", translation, *speed)

    async def move_continuous(self, velocity: MotorPosition) -> None:
        """Send a ContinuousMove with a timeout: of zoom if `velocity.zoom` is nonzero, else pan and tilt."""
        if velocity.zoom:
            space = _require_space(self._spaces.zoom_velocity, "continuous zoom")
            vector = _build_vector("Zoom", space, velocity.zoom * space.x.high)
        else:
            space = _require_space(self._spaces.pan_tilt_velocity, "continuous pan and tilt")
            x, y = velocity.pan * space.x.high, velocity.tilt * space.y.high
            vector = _build_vector("PanTilt", space, x, y)
        timeout = tptz.Timeout(self._continuous_move_timeout)
        await self._send_ptz_command("ContinuousMove", tptz.Velocity(vector), timeout)
        self._is_continuous_move_active = True

    async def stop(self) -> None:
        """Stop all axes. SOAP faults are ignored, because some cameras return one when already stopped."""
        if not self._profile_token:
            return
        was_continuous_move_active, self._is_continuous_move_active = self._is_continuous_move_active, False
        try:
            await self._send_stop()
        except SoapFault as error:
            # Retry once, or the continuous move would run until its timeout.
            if was_continuous_move_active and isinstance(error, TransientFault):
                with suppress(SoapFault):
                    await self._send_stop()

    async def _send_stop(self) -> None:
        await self._send_ptz_command("Stop", tptz.PanTilt("true"), tptz.Zoom("true"))

    async def get_position(self) -> MotorPosition | None:
        """Return the position from GetStatus, or None if it has no valid one. Update `is_moving`."""
        request = tptz.GetStatus(tptz.ProfileToken(self._profile_token))
        try:
            status = await self._send_optional_request(self._ptz_url, request)
        except TransientFault:
            # Returning None would be read as "reports no position", which hides an operator's move.
            status = await self._send_optional_request(self._ptz_url, request)
        states = [get_text(element, ".").upper() for element in iterate_elements(status, ".//MoveStatus/*")]
        self.is_moving = "MOVING" in states if any(states) else None
        return self._spaces.parse_position(status)

    async def read_image(self, after: float) -> TimestampedImage:
        """Return an image with a timestamp later than `after`, in seconds on `clock`."""
        if not self.source_url.scheme.startswith("rtsp"):
            return await self._fetch_snapshot(after)
        self._stream = self._stream or RtspStream(
            self.source_url, self._session.user, self._session.password, self._settings
        )
        try:
            image = await self._stream.read_image(after)
        except CameraError as error:
            await self.reopen_stream()
            if not isinstance(error, StreamLoginDenied):
                raise
            was_accepted, self._was_stream_login_accepted = self._was_stream_login_accepted, False
            raise self._session.record_refusal("stream's login", was_accepted) from None
        self._was_stream_login_accepted = True
        return image

    async def _fetch_snapshot(self, after: float) -> TimestampedImage:
        """Return a snapshot. Its timestamp is the request time, a lower bound on the capture time."""
        await self.clock.sleep(max(after - self.clock.now(), 0))
        request_time = max(self.clock.now(), after + 1e-6)
        data = await self._session.download_snapshot(self.source_url.with_user(None))
        try:
            return TimestampedImage(await asyncio.to_thread(images.decode, data), request_time)
        except InputError as error:
            raise CameraUnavailable(
                f"the camera's snapshot is {error}; set snapshot_url, or use RTSP"
            ) from None

    async def reopen_stream(self) -> None:
        """Close the RTSP stream, if there is one. The next `read_image` opens a new one."""
        if stream := self._stream:
            self._stream = None
            await stream.close()

    async def close(self) -> None:
        await self.reopen_stream()
        await self._session.close()
