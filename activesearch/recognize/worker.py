"""Serves one recognizer to any number of daemons."""

import asyncio
import logging
import signal
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import zmq
import zmq.asyncio
from pydantic import ValidationError

from activesearch import systemd
from activesearch.errors import ActiveSearchError, get_first_issue
from activesearch.recognize import serialization
from activesearch.recognize.protocol import Recognizer
from activesearch.wire import recognition as wire
from activesearch.wire import sockets

log = logging.getLogger(__name__)

MAX_QUEUED_REQUESTS = 16
DEFAULT_STUCK_TIMEOUT_S = 300.0
_MAX_ANSWER_BYTES = wire.MAX_HEADER_BYTES - len(str(MAX_QUEUED_REQUESTS))
"""The daemon disconnects on a larger frame. The margin is for the digits of `load`, which is set later."""
_SOCKET_OPTIONS: sockets.SocketOptions = {
    zmq.RCVHWM: 4,
    zmq.SNDHWM: 64,
    zmq.HEARTBEAT_IVL: 10_000,  # Releases the connection of a daemon whose host is unreachable.
    zmq.HEARTBEAT_TIMEOUT: 60_000,
}


@dataclass(frozen=True)
class _Job:
    peer_id: bytes
    request: wire.Request
    image_data: bytes
    deadline: float


class Worker:
    """Processes requests in order. The recognizer runs in its own thread, so the socket stays responsive."""

    def __init__(self, recognizer: Recognizer, socket: zmq.asyncio.Socket, stuck_timeout_s: float) -> None:
        self._recognizer = recognizer
        self._ready_message = serialization.to_ready(recognizer.needs)
        self._socket = socket
        self._stuck_timeout_s = stuck_timeout_s
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue(MAX_QUEUED_REQUESTS)
        self._load = 0
        self.outcome_counts: Counter[str] = Counter()

    async def receive_requests(self) -> None:
        """Reply to each `hello` and queue each `look`, until cancelled."""
        while True:
            peer_id, *frames = await self._socket.recv_multipart()
            try:
                message = wire.parse_request(frames)
            except wire.MalformedMessage as error:
                self._record_failure("malformed", str(error))
                if isinstance(error, wire.VersionMismatch):  # The reply lets the daemon report the mismatch.
                    await self._send_reply(peer_id, self._ready_message)
                elif error.token:
                    await self._send_reply(peer_id, wire.Failed(request=error.token, reason=str(error)))
            else:
                await self._handle_message(peer_id, message, frames[-1])
            await asyncio.sleep(0)  # recv_multipart does not yield to the event loop while messages wait.

    async def process_jobs(self) -> None:
        """Run the recognizer on queued jobs. Raise `ActiveSearchError` if one exceeds `stuck_timeout_s`."""
        executor = ThreadPoolExecutor(1, "recognizer")
        try:
            while True:
                job = await self._jobs.get()
                reply_future = asyncio.wrap_future(executor.submit(self._run_job, job))
                try:
                    reply = await asyncio.wait_for(reply_future, self._stuck_timeout_s)
                except TimeoutError:
                    raise ActiveSearchError(
                        f"the recognizer is stuck: look {job.request.look} "
                        f"did not finish within {self._stuck_timeout_s:g} s"
                    ) from None
                self._load -= 1
                await self._send_reply(job.peer_id, reply)
        finally:
            executor.shutdown(wait=False)

    def format_status(self) -> str:
        """Return the status line for systemd."""
        return f"{self.outcome_counts['answered']} looks answered"

    async def _handle_message(
        self, peer_id: bytes, message: wire.Hello | wire.Request, image_data: bytes
    ) -> None:
        if isinstance(message, wire.Hello):
            await self._send_reply(peer_id, self._ready_message)
        elif self._jobs.full():
            reason = f"the queue is full ({MAX_QUEUED_REQUESTS} requests)"
            self._record_failure("dropped", reason)
            await self._send_reply(peer_id, wire.Failed(request=message.request, reason=reason, busy=True))
        else:
            self._jobs.put_nowait(_Job(peer_id, message, image_data, time.monotonic() + message.timeout_s))
            self._load += 1

    def _run_job(self, job: _Job) -> wire.Answer | wire.Failed:
        """Decode the image, run the recognizer and return the reply. Runs in the recognizer's thread."""
        token = job.request.request
        if time.monotonic() > job.deadline:
            reason = f"the request expired in the queue (timeout_s={job.request.timeout_s:g})"
            self._record_failure("dropped", reason)
            return wire.Failed(request=token, reason=reason, busy=True)
        try:
            hits = self._recognizer.recognize(serialization.decode_look(job.request, job.image_data))
            answer = wire.Answer(request=token, hits=serialization.to_wire_hits(hits))
            if (byte_count := len(wire.encode_message(answer))) > _MAX_ANSWER_BYTES:
                raise ValueError(f"the answer is too large: {byte_count} bytes (limit {_MAX_ANSWER_BYTES})")
        except wire.MalformedMessage as error:
            outcome, reason = "malformed", str(error)
        except ValidationError as error:
            outcome, reason = "failed", f"the recognizer returned an invalid hit: {get_first_issue(error)}"
        except Exception as error:
            outcome, reason = "failed", wire.sanitize_text(f"{type(error).__name__}: {error}")
            if not self.outcome_counts[outcome]:
                log.exception("the recognizer raised an exception")
        else:
            self.outcome_counts["answered"] += 1
            return answer
        self._record_failure(outcome, reason)
        return wire.Failed(request=token, reason=reason)

    async def _send_reply(self, peer_id: bytes, message: wire.Ready | wire.Answer | wire.Failed) -> None:
        frame = wire.encode_message(message.model_copy(update={"load": self._load}))
        await self._socket.send_multipart([peer_id, frame])

    def _record_failure(self, outcome: str, reason: str) -> None:
        """Count `outcome`, and log it when its count is a power of two, which limits the log's growth."""
        self.outcome_counts[outcome] += 1
        if self.outcome_counts[outcome].bit_count() == 1:
            log.warning("%s message %d: %s", outcome, self.outcome_counts[outcome], reason)


async def serve_recognizer(
    recognizer: Recognizer,
    address: str,
    keys: sockets.ServerKeys | None = None,
    *,
    stuck_timeout_s: float = DEFAULT_STUCK_TIMEOUT_S,
    on_listening: Callable[[str], None] = lambda address: None,
) -> None:
    """Run a worker until cancelled. `on_listening` is called with the bound address."""
    with sockets.bind(zmq.ROUTER, address, keys, options=_SOCKET_OPTIONS) as socket:
        worker = Worker(recognizer, socket, stuck_timeout_s)
        on_listening(sockets.get_bound_address(socket))
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(worker.receive_requests())
                tasks.create_task(worker.process_jobs())
                tasks.create_task(systemd.run_watchdog(worker.format_status))
        except* ActiveSearchError as errors:
            raise errors.exceptions[0] from None
        finally:
            summary = ", ".join(f"{count} {outcome}" for outcome, count in worker.outcome_counts.items())
            log.info("stopped: %s", summary or "no looks")


def run_worker(
    recognizer: Recognizer,
    address: str,
    keys: sockets.ServerKeys | None = None,
    *,
    stuck_timeout_s: float = DEFAULT_STUCK_TIMEOUT_S,
    on_listening: Callable[[str], None] = lambda address: None,
) -> None:
    """Run a worker until SIGTERM or SIGINT. The recognizer's thread may still be busy when this returns."""

    async def serve_until_signal() -> None:
        task = asyncio.create_task(
            serve_recognizer(
                recognizer, address, keys, stuck_timeout_s=stuck_timeout_s, on_listening=on_listening
            )
        )
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(serve_until_signal())
