"""Distributes recognition requests over workers, with load balancing, timeouts and retries."""

import asyncio
import secrets
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from activesearch.errors import ActiveSearchError
from activesearch.recognize import serialization
from activesearch.recognize.health import PoolHealth, RequestCounts
from activesearch.recognize.protocol import Hit, Look, Needs, RecognitionFailed
from activesearch.recognize.settings import RecognizerSettings
from activesearch.recognize.supervisor import STARTUP_TIMEOUT_S, Supervisor
from activesearch.recognize.worker_connection import WorkerConnection, WorkerDisconnected
from activesearch.wire import recognition as wire

__all__ = ["RecognizerSettings", "WorkerPool"]

_CONNECT_TIMEOUT_S = 10.0
_BUSY_RETRY_DELAY_S = 0.05


class _AttemptFailed(Exception):
    """One attempt at a request failed. The message names the worker and the reason."""

    def __init__(self, reason: str, *, is_disconnect: bool) -> None:
        super().__init__(reason)
        self.is_disconnect = is_disconnect


class WorkerPool:
    """A `RecognizerClient` backed by workers. Entering it starts or connects to them, and waits for one.

    With `wait_forever`, that wait has no timeout. The needs of the first ready worker become the pool's.
    """

    def __init__(self, settings: RecognizerSettings, *, wait_forever: bool = False) -> None:
        self._settings = settings
        self._wait_forever = wait_forever
        self._counts = RequestCounts()
        self._needs: Needs | None = None
        self._connections: list[WorkerConnection] = []
        self._supervisors: dict[WorkerConnection, Supervisor] = {}
        self._pending_count = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._exit_stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for address in dict.fromkeys(self._settings.addresses):
                server_key = self._settings.server_keys.get(address, self._settings.server_key)
                self._add_connection(address, self._settings.model_copy(update={"server_key": server_key}))
            if not self._connections:
                socket_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="activesearch-"))
                for index in range(self._settings.workers):
                    self._add_supervised_worker(Path(socket_directory, str(index)))
            stack.push_async_callback(self._stop_tasks)
            self._start_tasks()
            await self._wait_for_first_worker()
            self._exit_stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    @property
    def needs(self) -> Needs:
        if self._needs is None:
            raise RuntimeError("`needs` is not available until the pool is entered")
        return self._needs

    def get_health(self) -> PoolHealth:
        """Return the state of each worker, and the pool's request counts."""
        workers = [connection.get_health() for connection in self._connections]
        for connection, worker in zip(self._connections, workers, strict=True):
            if supervisor := self._supervisors.get(connection):
                worker.pid, worker.restarts = supervisor.pid, supervisor.restart_count
                if worker.state == "absent":
                    worker.state, worker.detail = "starting", supervisor.exit_reason
        return PoolHealth(
            ready=self._is_ready(),
            pending_count=self._pending_count,
            workers=workers,
            counts=self._counts.model_copy(),
        )

    async def wait_until_ready(self) -> None:
        """Wait, with no timeout, until at least one worker is ready."""
        await self._wait_until(self._is_ready)

    async def request_detections(self, look: Look) -> list[Hit]:
        """Return the hits in `look`, or raise `RecognitionFailed` within the settings' `max_request_s`."""
        self._counts.asked += 1
        if self._pending_count >= self._settings.queue:
            self._counts.dropped += 1
            self._counts.unanswered += 1
            raise RecognitionFailed(
                f"look {look.id} was dropped: the queue is full (recognizer.queue={self._settings.queue})"
            )
        self._pending_count += 1
        try:
            hits = await self._request_with_retries(look)
        except BaseException:
            self._counts.unanswered += 1
            raise
        finally:
            self._pending_count -= 1
        self._counts.answered += 1
        return hits

    async def _request_with_retries(self, look: Look) -> list[Hit]:
        max_attempts = self._settings.tries
        total_timeout_s = max_attempts * self._settings.timeout_s
        failed_connections: set[WorkerConnection] = set()
        failures: list[_AttemptFailed] = []
        # The deadline limits only the wait for a worker. An attempt that has started gets its full
        # timeout_s, so that a stuck worker is always counted and restarted.
        deadline = time.monotonic() + total_timeout_s
        while len(failures) < max_attempts:
            connection = await self._acquire_connection_before(deadline, failed_connections)
            if connection is None:
                reason = failures[-1] if failures else self._describe_workers()
                raise RecognitionFailed(
                    f"look {look.id} failed: no result within {total_timeout_s:g} s ({reason})"
                )
            try:
                if failures:
                    self._counts.retried += 1
                if (hits := await self._send_attempt(connection, look)) is not None:
                    return hits
                await asyncio.sleep(_BUSY_RETRY_DELAY_S)
            except _AttemptFailed as failure:
                failures.append(failure)
                failed_connections.add(connection)
            finally:
                connection.is_acquired = False
                self._notify_waiters()
        attempts_text = f"all {max_attempts} attempts (recognizer.tries={max_attempts})"
        if all(failure.is_disconnect for failure in failures):
            self._counts.set_aside += 1
            raise RecognitionFailed(f"look {look.id} failed: the worker disconnected on {attempts_text}")
        raise RecognitionFailed(f"look {look.id} failed on {attempts_text}; last error: {failures[-1]}")

    async def _send_attempt(self, connection: WorkerConnection, look: Look) -> list[Hit] | None:
        """Return the hits in `look`, or None if the worker is busy. Raise `_AttemptFailed` otherwise."""
        token = secrets.token_hex(12)  # Unique per attempt, so that a stale reply cannot match.
        timeout_s = self._settings.timeout_s
        needs = connection.needs or self.needs
        start_time = connection.last_used_time = time.monotonic()
        if connection.accepts_raw_images:
            frames = serialization.encode_request(look, token, timeout_s, raw=True)
        else:
            frames = await asyncio.to_thread(serialization.encode_request, look, token, timeout_s, raw=False)
        is_disconnect = False
        try:
            async with asyncio.timeout(timeout_s):
                reply = await connection.send_request(token, frames)
            if isinstance(reply, wire.Answer):
                hits = serialization.to_hits(reply, look, needs)
                connection.record_success(time.monotonic() - start_time)
                return hits
            if reply.busy:
                connection.load = max(connection.load, 1)
                return None
            reason = f"recognition failed: {wire.sanitize_text(reply.reason)}"
        except TimeoutError:
            self._counts.timeouts += 1
            reason = f"timed out after {timeout_s:g} s (recognizer.timeout_s)"
            connection.restart_worker()
        except wire.MalformedMessage as error:
            self._counts.malformed += 1
            reason = f"malformed reply: {error}"
        except WorkerDisconnected as error:
            reason, is_disconnect = str(error), True
        connection.record_failure(reason, 0.0 if is_disconnect else time.monotonic() - start_time)
        raise _AttemptFailed(f"{connection.address}: {reason}", is_disconnect=is_disconnect)

    async def _acquire_connection_before(
        self, deadline: float, failed_connections: set[WorkerConnection]
    ) -> WorkerConnection | None:
        """Acquire a connection, or return None once `time.monotonic()` passes `deadline`."""
        if (remaining_s := deadline - time.monotonic()) <= 0:
            return None
        try:
            return await asyncio.wait_for(self._acquire_connection(failed_connections), remaining_s)
        except TimeoutError:
            return None

    async def _acquire_connection(self, failed_connections: set[WorkerConnection]) -> WorkerConnection:
        """Wait for a candidate, and acquire the one with the lowest load, then the least recently used."""
        candidates = await self._wait_until(lambda: self._get_candidates(failed_connections))
        connection = min(candidates, key=lambda candidate: (candidate.load, candidate.last_used_time))
        connection.is_acquired = True
        return connection

    def _get_candidates(self, failed_connections: set[WorkerConnection]) -> list[WorkerConnection]:
        """Return the free connections of the best rank among the ready ones.

        `failed_connections` rank last, and suspect connections rank below healthy ones. A request therefore
        waits for a busy, healthy worker instead of using a free, suspect one.
        """
        ranks = {
            connection: (connection in failed_connections, connection.is_suspect)
            for connection in self._connections
            if connection.needs
        }
        best_rank = min(ranks.values(), default=None)
        return [
            connection
            for connection, rank in ranks.items()
            if rank == best_rank and not connection.is_acquired
        ]

    async def _wait_for_first_worker(self) -> None:
        timeout_s = STARTUP_TIMEOUT_S if self._supervisors else _CONNECT_TIMEOUT_S
        try:
            await asyncio.wait_for(self.wait_until_ready(), None if self._wait_forever else timeout_s)
        except TimeoutError:
            raise ActiveSearchError(
                f"no worker was ready within {timeout_s:g} s ({self._describe_workers()})"
            ) from None

    async def _wait_until[T](self, condition: Callable[[], T]) -> T:
        """Return the first truthy result of `condition`, which is evaluated after each state change."""
        while not (result := condition()):
            if not self._tasks:
                raise RecognitionFailed("the worker pool is closed")
            for task in self._tasks:
                if task.done():
                    task.result()  # These tasks end only with an exception; propagate it.
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.append(waiter)
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
        return result

    def _notify_waiters(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _add_connection(self, address: str, settings: RecognizerSettings) -> WorkerConnection:
        connection = WorkerConnection(
            address, settings, self._counts, self._check_compatibility, self._notify_waiters
        )
        self._connections.append(connection)
        return connection

    def _add_supervised_worker(self, socket_path: Path) -> None:
        supervisor = Supervisor(self._settings, socket_path)
        settings_without_keys = self._settings.model_copy(update={"key": None, "server_key": None})
        connection = self._add_connection(supervisor.address, settings_without_keys)
        connection.kill_process = supervisor.kill_process
        self._supervisors[connection] = supervisor

    def _check_compatibility(self, needs: Needs) -> str | None:
        """Return why a worker with `needs` cannot be used, or None. The first call sets the pool's needs.

        The planner takes an empty result as evidence about every label and size in the pool's needs, so each
        worker must cover them.
        """
        required = self._needs = self._needs or needs
        for supervisor in self._supervisors.values():
            supervisor.has_started = True
        if missing_labels := set(required.labels) - set(needs.labels):
            return f"lacks the label {min(missing_labels)!r}, which the first worker declared"
        if needs.input_px != required.input_px:
            return f"input_px={needs.input_px} differs from the first worker's {required.input_px}"
        if needs.min_px > required.min_px or needs.max_px < required.max_px:
            return (
                f"size range {needs.min_px:g} to {needs.max_px:g} px does not cover "
                f"the first worker's {required.min_px:g} to {required.max_px:g} px"
            )
        if needs.whole and not required.whole:
            return "declares whole=true, but the first worker declared whole=false"
        return None

    def _is_ready(self) -> bool:
        return any(connection.needs for connection in self._connections)

    def _describe_workers(self) -> str:
        workers = self.get_health().workers
        return "; ".join(f"{worker.address}: {worker.detail or worker.state}" for worker in workers)

    def _start_tasks(self) -> None:
        components: list[WorkerConnection | Supervisor] = [*self._connections, *self._supervisors.values()]
        self._tasks = [asyncio.create_task(component.run()) for component in components]
        for task in self._tasks:
            task.add_done_callback(lambda _: self._notify_waiters())

    async def _stop_tasks(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
