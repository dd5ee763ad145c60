"""Delivers a daemon's events once each and in order, across late starts, stalls and restarts."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress

import zmq

from activesearch.wire import addresses, sockets
from activesearch.wire.control import Control, DaemonUnreachable
from activesearch.wire.events import Event

log = logging.getLogger(__name__)

IDLE_TIMEOUT_MS = 1000
"""After this long without an event, request a replay in case one was dropped."""
_SOCKET_OPTIONS: sockets.SocketOptions = {
    zmq.SUBSCRIBE: b"object.",
    zmq.RCVHWM: 100,
    zmq.TCP_KEEPALIVE: 1,  # SUB never writes, so it would not detect a reboot of the daemon's host.
    zmq.TCP_KEEPALIVE_IDLE: 30,
}


def warn_of_gap(missed: range) -> None:
    """Log the sequence numbers in `missed`. This is the default `on_gap` of `subscribe`."""
    log.warning("events %d to %d are no longer kept", missed.start, missed.stop - 1)


def subscribe(
    address: str = addresses.DEFAULT_EVENTS_ADDRESS,
    *,
    since: int | None = None,
    last: int = 0,
    follow: bool = True,
    keys: sockets.ClientKeys | None = None,
    on_gap: Callable[[range], object] = warn_of_gap,
) -> Iterator[Event]:
    """Yield the events with `seq` > `since`. Without `since`, start with the `last` most recent events.

    `on_gap` is called with the sequence numbers of events that retention has deleted. With `follow`, the
    iterator never ends, and retries while the daemon is unreachable. Without it, the iterator ends after the
    latest event, and raises `DaemonUnreachable` if the daemon does not reply.
    """
    with (
        sockets.connect(zmq.SUB, address, keys, options=_SOCKET_OPTIONS) as async_socket,
        Control(address, keys) as control,
    ):
        socket: zmq.Socket[bytes] = zmq.Socket.shadow(async_socket)
        cursor = _EventCursor(since, last, on_gap)
        was_reachable = True
        while True:
            try:
                yield from cursor.replay_events(control)
            except DaemonUnreachable as error:
                if not follow:
                    raise
                if was_reachable:
                    log.warning("%s. Waiting.", error)
                was_reachable = False
                continue
            if not follow:
                return
            was_reachable = True
            yield from cursor.receive_live_events(socket)


class _EventCursor:
    """Tracks the last delivered sequence number. PUB only lowers the latency; replay resolves every gap."""

    def __init__(self, since: int | None, initial_count: int, on_gap: Callable[[range], object]) -> None:
        self._seq = since or 0
        self._is_initialized = since is not None
        self._initial_count = initial_count
        self._on_gap = on_gap
        self._store_id = ""
        self._run_id = ""

    def replay_events(self, control: Control) -> Iterator[Event]:
        """Yield the stored events from the cursor to the daemon's latest."""
        if not self._is_initialized:
            self._seq = max(control.status().seq - self._initial_count, 0)
            self._is_initialized = True
        while True:
            status, events = control.replay(self._seq)
            is_store_replaced = self._store_id not in ("", status.store) or status.seq < self._seq
            self._store_id, self._run_id = status.store, status.run
            if is_store_replaced:
                log.warning("the daemon's store never held event %d; starting from its first", self._seq)
                self._seq = 0
                continue
            for event in events:
                self._skip_to(event.seq - 1)
                self._seq = event.seq
                yield event
            if not events:
                self._skip_to(status.seq)
            if self._seq == status.seq:
                return

    def receive_live_events(self, socket: zmq.Socket[bytes]) -> Iterator[Event]:
        """Yield published events until a gap, a daemon restart, an invalid message or `IDLE_TIMEOUT_MS`."""
        with suppress(ValueError):  # The next replay delivers the event, or reports the error.
            while socket.poll(IDLE_TIMEOUT_MS):
                _, body, crop = socket.recv_multipart()
                event = Event.parse(body, crop)
                if event.run != self._run_id or event.seq > self._seq + 1:
                    return
                if event.seq > self._seq:
                    self._seq = event.seq
                    yield event

    def _skip_to(self, seq: int) -> None:
        """Advance the cursor to `seq`, and pass the skipped numbers to `on_gap`."""
        if seq > self._seq:
            self._on_gap(range(self._seq + 1, seq + 1))
            self._seq = seq
