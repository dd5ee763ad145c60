"""Serves the virtual camera on a loopback port."""

import asyncio
import ssl
import threading
from collections import Counter
from contextlib import AsyncExitStack
from typing import Self

from aiohttp import web
from lxml import etree
from yarl import URL

from activesearch import images
from activesearch.clock import Clock
from activesearch.geometry import Image
from activesearch_onvif import messages
from activesearch_onvif.messages import PTZ, SOAP, Element
from activesearch_sim.device.authentication import Authenticator
from activesearch_sim.device.head import Head
from activesearch_sim.device.ptz import OperationFault, PtzService
from activesearch_sim.device.sensor import Sensor
from activesearch_sim.device.services import SNAPSHOT_PATH, DeviceMediaServices
from activesearch_sim.device.specification import CameraSpec
from activesearch_sim.scenes.rendering import Scene

_ERROR_NAMESPACE = "http://www.onvif.org/ver10/error"
_MOVE_OPERATIONS = "AbsoluteMove", "RelativeMove", "ContinuousMove"
_MOVE_FAILURE_PERIOD = 6
_MAX_CONNECTIONS = 2
_SLOW_SNAPSHOT_S = 3


def _build_response(body: Element, status: int = 200) -> web.Response:
    return web.Response(
        status=status, body=messages.build_envelope(body), content_type="application/soap+xml"
    )


def _build_fault_response(code: str, reason: str) -> web.Response:
    soap = messages.create_element_maker("s", SOAP)
    subcode = etree.Element(f"{{{SOAP}}}Value", nsmap={"ter": _ERROR_NAMESPACE})
    subcode.text = f"ter:{code}"
    reason_text = soap.Text(reason, {"{http://www.w3.org/XML/1998/namespace}lang": "en"})
    return _build_response(
        soap.Fault(soap.Code(soap.Value("s:Sender"), soap.Subcode(subcode)), soap.Reason(reason_text)), 400
    )


class VirtualCamera:
    """An async context manager that serves ONVIF and snapshots, and publishes video to `rtsp` if set."""

    def __init__(
        self,
        scene: Scene,
        spec: CameraSpec,
        clock: Clock,
        *,
        port: int = 0,
        user: str = "admin",
        password: str = "",
        rtsp: URL | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.spec, self.clock, self.port, self._rtsp, self._tls = spec, clock, port, rtsp, tls
        self.head = Head(spec, clock.now())
        self.sensor = Sensor(scene, self.head, clock.now())
        self.authenticator = Authenticator(user, password, spec.quirks, clock)
        self.call_counts: Counter[str] = Counter()
        self._ptz, self._lock = PtzService(self.head, clock), threading.Lock()
        self._stale_snapshot: bytes | None = None
        self._snapshot_port: int | None = None
        self._move_count = 0
        self._cleanup = AsyncExitStack()

    @property
    def address(self) -> str:
        return f"{'https://' if self._tls else ''}127.0.0.1:{self.port}"

    async def __aenter__(self) -> Self:
        app = web.Application()
        app.add_routes(
            [web.get(SNAPSHOT_PATH, self._handle_snapshot), web.post("/onvif/{service}", self._handle_soap)]
        )
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        async with AsyncExitStack() as cleanup:
            await self._runner.setup()
            cleanup.push_async_callback(self._runner.cleanup)
            await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._tls).start()
            self.port = self._runner.addresses[0][1]
            if "snapshot-port" in self.spec.quirks:
                await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
                self._snapshot_port = self._runner.addresses[1][1]
            if self._rtsp:
                from activesearch_sim.device.rtsp_publisher import publish_video

                await cleanup.enter_async_context(
                    publish_video(self._rtsp, self.render_image, self.sensor.size, self.spec)
                )
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    def render_image(self, time: float) -> Image:
        """Return the image that the camera sends at `time`, after the stream latency."""
        with self._lock:
            return self.sensor.render_image(time - self.spec.latencies.stream_s)

    def _is_over_connection_limit(self) -> bool:
        server = self._runner.server
        return (
            "few-connections" in self.spec.quirks
            and server is not None
            and len(server.connections) > _MAX_CONNECTIONS
        )

    async def _handle_snapshot(self, request: web.Request) -> web.Response:
        quirks, now = self.spec.quirks, self.clock.now()
        if self._snapshot_port and request.url.port != self._snapshot_port:
            return web.Response(status=404)
        basic_only = "basic-snapshots" in quirks
        if self._is_over_connection_limit() or not self.authenticator.authorize_http(request, basic_only):
            return self.authenticator.build_challenge(basic_only)
        self.call_counts["snapshot"] += 1
        data = self._stale_snapshot or await asyncio.to_thread(lambda: images.encode(self.render_image(now)))
        self._stale_snapshot = data if "stale-snapshots" in quirks else None
        await self.clock.sleep(_SLOW_SNAPSHOT_S if "slow-snapshots" in quirks else 0)
        return web.Response(body=data, content_type="image/jpeg")

    def _inject_move_failure(self, operation: str) -> web.Response | None:
        """Return the error response that a quirk substitutes for `operation`, if any."""
        quirks = self.spec.quirks
        if "view-only" in quirks and operation in (*_MOVE_OPERATIONS, "Stop"):
            return _build_fault_response("NotAuthorized", "Sender not authorized")
        if operation not in _MOVE_OPERATIONS:
            return None
        self._move_count += 1
        failure_count, remainder = divmod(self._move_count, _MOVE_FAILURE_PERIOD)
        if remainder == 0 and "busy" in quirks:
            return _build_fault_response("Action", "Device busy")
        if remainder == 0 and "http-errors" in quirks:
            return web.Response(status=500 if failure_count % 2 else 404)
        return None

    async def _handle_soap(self, request: web.Request) -> web.Response:
        data, quirks = await request.read(), self.spec.quirks
        try:
            envelope = etree.fromstring(data, etree.XMLParser(resolve_entities=False, no_network=True))
        except etree.XMLSyntaxError:
            return _build_fault_response("WellFormed", "The request is not XML")
        if (request_element := envelope.find(f"{{{SOAP}}}Body/*")) is None or (
            operation := messages.parse_body(data)
        ) is None:
            return _build_fault_response("InvalidArgs", "The request has no SOAP 1.2 body")
        service, name = etree.QName(request_element).namespace or "", operation.tag
        if self._is_over_connection_limit():
            return self.authenticator.build_challenge()
        if name != "GetSystemDateAndTime" and not self.authenticator.authorize_soap(request, envelope):
            return (
                self.authenticator.build_challenge()
                if self.authenticator.is_http_only
                else _build_fault_response("NotAuthorized", "Sender not authorized")
            )
        if (failure := self._inject_move_failure(name)) is not None:
            return failure
        services = DeviceMediaServices(
            self._ptz,
            self.sensor,
            self.authenticator,
            quirks,
            request.url.origin(),
            self._rtsp,
            self._snapshot_port,
        )
        handler = (
            getattr(self._ptz if service == PTZ else services, name, None) if name[0].isupper() else None
        )
        if handler is None or services.service_paths.get(service) != request.path:
            return _build_fault_response("ActionNotSupported", "Optional action not implemented")
        self.call_counts[name] += 1
        operation.set("service", service)
        try:
            response_elements = handler(operation)
            if name == "RelativeMove" and "drops-reply" in quirks:
                raise ConnectionResetError
        except OperationFault as fault:
            return _build_fault_response(*fault.args)
        except ConnectionResetError:
            if request.transport:
                request.transport.abort()
            return web.Response(status=500)
        return _build_response(
            messages.create_element_maker("r", service)(f"{name}Response", *response_elements)
        )
