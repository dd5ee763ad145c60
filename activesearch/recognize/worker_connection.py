"""The pool's connection to one worker."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import closing

import zmq
import zmq.asyncio
from zmq.utils.monitor import parse_monitor_message

from activesearch.recognize import serialization
from activesearch.recognize.health import RequestCounts, WorkerHealth, WorkerState
from activesearch.recognize.protocol import Needs
from activesearch.recognize.settings import RecognizerSettings
from activesearch.wire import recognition as wire
from activesearch.wire import sockets

log = logging.getLogger(__name__)

_HELLO_INTERVAL_S = 1.0
_RECONNECT_DELAY_S = 0.02
_HANDSHAKE_RETRY_DELAY_S = 1.0
_MIN_BACKOFF_BASE_S = 0.05
_MAX_BACKOFF_EXPONENT = 12
_MAX_BACKOFF_S = 300.0
_LATENCY_SMOOTHING = 0.2
"""The weight of the latest response time in the moving average."""
_MONITORED_EVENTS = (
    zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_DISCONNECTED
)


class WorkerDisconnected(Exception):
    """The connection closed or its heartbeat timed out while a request was pending."""


class WorkerConnection:
    """Carries at most one request at a time, so a disconnection fails only one attempt.

    It uses ZMTP heartbeats. libzmq's I/O thread answers them even while the recognizer holds the GIL, and
    stops only with the process. Each reconnection creates a new socket, so no message that was queued on an
    earlier connection is delivered.

    `check_compatibility` returns the reason to reject the needs that the worker declares, or None.
    `on_change` is called when the worker becomes ready or stops being ready.
    """

    def __init__(
        self,
        address: str,
        settings: RecognizerSettings,
        counts: RequestCounts,
        check_compatibility: Callable[[Needs], str | None],
        on_change: Callable[[], None],
    ) -> None:
        self.address = address
        self.needs: Needs | None = None
        """The worker's declared needs while it is ready: connected, and compatible with the pool."""
        self.accepts_raw_images = False
        self.is_acquired = False
        self.load = 0
        self.last_used_time = 0.0
        self.kill_process: Callable[[], None] | None = None
        """Kills the worker's process, which its supervisor then restarts. None for an external worker."""
        self._settings = settings
        self._counts = counts
        self._check_compatibility = check_compatibility
        self._on_change = on_change
        self._is_local = sockets.is_local(address)
        self._socket: zmq.asyncio.Socket | None = None
        self._stale_socket: zmq.asyncio.Socket | None = None
        """The socket of a killed worker. `ready` messages that still arrive on it are ignored."""
        self._pending_replies: dict[str, asyncio.Future[wire.Answer | wire.Failed]] = {}
        self._unavailable_state: WorkerState = "absent"
        self._detail = "no reply to hello yet"
        self._consecutive_failure_count = 0
        self._backoff_deadline = 0.0
        self._answered_count = 0
        self._latency_s: float | None = None

    @property
    def is_suspect(self) -> bool:
        """Whether the backoff period of the latest failure has not ended."""
        return time.monotonic() < self._backoff_deadline

    def get_health(self) -> WorkerHealth:
        return WorkerHealth(
            address=self.address,
            state=self._get_state(),
            detail=self._detail,
            load=max(self.load, int(self.is_acquired)) if self.needs else 0,
            answered=self._answered_count,
            latency_s=self._latency_s,
        )

    def record_success(self, latency_s: float) -> None:
        """Update the latency average, and end any backoff."""
        self._answered_count += 1
        if self._latency_s is None:
            self._latency_s = latency_s
        else:
            self._latency_s += _LATENCY_SMOOTHING * (latency_s - self._latency_s)
        self._consecutive_failure_count = 0
        self._backoff_deadline = 0.0
        self._detail = ""

    def record_failure(self, reason: str, elapsed_s: float) -> None:
        """Mark the worker as suspect for the attempt's `elapsed_s`, doubled per consecutive failure."""
        if not self._consecutive_failure_count:
            log.warning("worker %s: %s", self.address, reason)
        self._consecutive_failure_count += 1
        self._detail = reason
        exponent = min(self._consecutive_failure_count, _MAX_BACKOFF_EXPONENT)
        backoff_s = min(max(elapsed_s, _MIN_BACKOFF_BASE_S) * 2**exponent, _MAX_BACKOFF_S)
        self._backoff_deadline = time.monotonic() + backoff_s

    def restart_worker(self) -> None:
        """Kill a supervised worker so that it is restarted. Do nothing for an external worker."""
        if self.kill_process:
            self.needs = None
            self._stale_socket = self._socket
            self.kill_process()

    async def send_request(self, token: str, frames: list[bytes]) -> wire.Answer | wire.Failed:
        """Send `frames`, and return the reply with `token`. The caller sets the timeout.

        Raise `WorkerDisconnected` or `MalformedMessage`. If sending fails, return a `busy` reply.
        """
        self._pending_replies[token] = asyncio.get_running_loop().create_future()
        try:
            if not (self.needs and await self._try_send(frames)):
                return wire.Failed(request=token, reason="the worker is not accepting messages", busy=True)
            return await self._pending_replies[token]
        finally:
            del self._pending_replies[token]

    async def run(self) -> None:
        """Connect, and reconnect after each disconnection, until cancelled."""
        options = self._build_socket_options()
        while True:
            with (
                sockets.create_client_socket(
                    zmq.DEALER, self.address, self._settings, options=options
                ) as socket,
                closing(socket.get_monitor_socket(_MONITORED_EVENTS)) as monitor,
            ):
                sockets.connect_socket(socket, self.address)
                try:
                    await self._run_connection(socket, monitor)
                finally:
                    socket.disable_monitor()
                    self._socket = self.needs = None
                    for token in self._pending_replies:
                        self._fail_request(token, WorkerDisconnected("disconnected during the request"))
                    self._on_change()
            self.restart_worker()
            was_refused = self._unavailable_state == "refused"
            await asyncio.sleep(_HANDSHAKE_RETRY_DELAY_S if was_refused else _RECONNECT_DELAY_S)

    def _get_state(self) -> WorkerState:
        if not self.needs:
            return self._unavailable_state
        if self.is_suspect:
            return "suspect"
        return "busy" if self.is_acquired else "idle"

    def _build_socket_options(self) -> sockets.SocketOptions:
        heartbeat_timeout_ms = round(self._settings.heartbeat_s * 1000)
        return {
            zmq.HEARTBEAT_IVL: heartbeat_timeout_ms // 4,
            zmq.HEARTBEAT_TIMEOUT: heartbeat_timeout_ms,
            zmq.HANDSHAKE_IVL: max(heartbeat_timeout_ms, 5000),
            zmq.CONNECT_TIMEOUT: 5000,
            zmq.RECONNECT_IVL: 20 if self.address.startswith("ipc") else 200,
            zmq.MAXMSGSIZE: wire.MAX_HEADER_BYTES,
            zmq.SNDHWM: 8,
            zmq.RCVHWM: 16,
        }

    async def _run_connection(self, socket: zmq.asyncio.Socket, monitor: zmq.asyncio.Socket) -> None:
        """Wait for the handshake, then exchange messages until `monitor` reports a disconnection."""
        event = parse_monitor_message(await monitor.recv_multipart())["event"]
        if event != zmq.EVENT_HANDSHAKE_SUCCEEDED:
            self._set_unavailable(
                "refused", "the handshake failed; check `key`, `server_key` and the worker's --allow"
            )
            return
        self._socket = socket
        async with asyncio.TaskGroup() as tasks:
            hello_task = tasks.create_task(self._send_hello_loop())
            receive_task = tasks.create_task(self._receive_replies(socket))
            await monitor.recv_multipart()
            hello_task.cancel()
            receive_task.cancel()
        self._set_unavailable("absent", "the connection closed, or its heartbeat timed out")

    async def _send_hello_loop(self) -> None:
        while True:
            await self._try_send([wire.encode_message(wire.Hello())])
            await asyncio.sleep(_HELLO_INTERVAL_S)

    async def _try_send(self, frames: list[bytes]) -> bool:
        """Send `frames` without blocking, and return whether they were queued."""
        if self._socket is None:
            return False
        try:
            await self._socket.send_multipart(frames, zmq.DONTWAIT, copy=False)
        except zmq.Again:
            return False
        return True

    async def _receive_replies(self, socket: zmq.asyncio.Socket) -> None:
        while True:
            frames = await socket.recv_multipart()
            try:
                self._handle_reply(wire.parse_reply(frames))
            except wire.MalformedMessage as error:
                # If the message belongs to a pending request, the pool counts the error.
                if not (error.token and self._fail_request(error.token, error)):
                    self._counts.malformed += 1
                if not self.needs:
                    self._set_unavailable("mismatched", f"malformed reply: {error}")
            await asyncio.sleep(0)  # recv_multipart does not yield to the event loop while messages wait.

    def _handle_reply(self, message: wire.Ready | wire.Answer | wire.Failed) -> None:
        self.load = message.load
        if isinstance(message, wire.Ready):
            self._handle_ready(message)
        elif (reply_future := self._pending_replies.get(message.request)) and not reply_future.done():
            reply_future.set_result(message)
        else:
            self._counts.late += 1

    def _handle_ready(self, message: wire.Ready) -> None:
        needs = serialization.to_needs(message)
        if self._socket is self._stale_socket or needs == self.needs:
            return
        if incompatibility := self._check_compatibility(needs):
            self._set_unavailable("mismatched", incompatibility)
        else:
            log.info("worker %s is ready", self.address)
            self.needs = needs
            self._detail = ""
            self.accepts_raw_images = self._is_local and "bgr" in message.encodings
        self._on_change()

    def _fail_request(self, token: str, error: Exception) -> bool:
        """Raise `error` in the pending request with `token`, and return whether there was one."""
        reply_future = self._pending_replies.get(token)
        if reply_future is None or reply_future.done():
            return False
        reply_future.set_exception(error)
        return True

    def _set_unavailable(self, state: WorkerState, detail: str) -> None:
        if self.needs or state != self._unavailable_state:
            log.warning("worker %s: %s", self.address, detail)
        self.needs = None
        self._unavailable_state = state
        self._detail = detail
