"""The control protocol: request and reply messages, and a blocking client."""

from contextlib import ExitStack
from typing import Annotated, Literal, Self

import zmq
from pydantic import Field, ValidationError, model_validator

from activesearch.errors import ActiveSearchError, InputError, get_first_issue
from activesearch.wire import addresses, sockets
from activesearch.wire.events import Event, View, WireModel

MAX_REQUEST_BYTES = 4096


class DaemonUnreachable(ActiveSearchError):
    """The daemon did not reply within the timeout."""


class ControlRequest(WireModel):
    """A command. `look` requires `tilt` and either `pan` or `bearing`; `replay` requires `after`."""

    version: Literal[1] = 1
    command: Literal["status", "pause", "resume", "confirm", "look", "replay", "purge"]
    pan: Annotated[float, Field(ge=-360, le=360)] | None = None
    bearing: Annotated[float, Field(ge=0, le=360)] | None = None
    tilt: Annotated[float, Field(ge=-90, le=90)] | None = None
    after: Annotated[int, Field(ge=0, lt=2**63)] | None = None

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        has_one_azimuth = (self.pan is None) != (self.bearing is None)
        if self.command == "look" and (self.tilt is None or not has_one_azimuth):
            raise ValueError("look requires `tilt`, and either `pan` or `bearing`")
        if self.command == "replay" and self.after is None:
            raise ValueError("replay requires `after`")
        return self


class WorkerStatus(WireModel):
    """The status of one recognizer worker."""

    address: str
    state: str
    detail: str = ""
    answered: int = 0
    restarts: int = 0
    pid: int | None = None


class DaemonStatus(WireModel):
    """The status of a daemon. Counts are totals since it started."""

    camera: str
    run: str
    state: Literal["searching", "paused", "resting", "waiting", "done"]
    detail: str
    paused: bool
    problems: list[str]
    """Empty if the daemon is healthy."""
    uptime_s: float
    view: View | None
    looks: int
    unanswered: int
    present: dict[str, int]
    """The number of objects currently present, by label."""
    workers: list[WorkerStatus]
    store: str
    """The id of the event store. Sequence numbers restart in a new store."""
    seq: int
    """The sequence number of the latest event."""


class PurgeResult(WireModel):
    """The number of events that a purge modified."""

    event_count: int
    """Events that lost their text, or all or part of their crop."""
    unlocatable_count: int
    """Those among them that were erased because their direction could not be compared with the zones."""


class ControlReply(WireModel):
    """The first frame of every reply. In a reply to `replay`, three frames per event follow it."""

    version: Literal[1] = 1
    error: str | None = None
    status: DaemonStatus
    purged: PurgeResult | None = Field(default=None, exclude_if=lambda value: value is None)


class Control(ExitStack):
    """A blocking client of the daemon that publishes events at `address`. Use it in a `with` block.

    Each method raises `DaemonUnreachable` after `timeout_s` without a reply, and `InputError` if the request
    is invalid or the daemon rejects it.
    """

    def __init__(
        self,
        address: str = addresses.DEFAULT_EVENTS_ADDRESS,
        keys: sockets.ClientKeys | None = None,
        timeout_s: float = 3.0,
    ) -> None:
        super().__init__()
        self._address = address
        self._keys = keys
        self._timeout_s = timeout_s
        self._socket: zmq.Socket[bytes] | None = None

    def status(self) -> DaemonStatus:
        """Return the daemon's current status."""
        return self._send_command(command="status")

    def pause(self) -> DaemonStatus:
        """Stop camera movement until `resume`. The pause persists across restarts."""
        return self._send_command(command="pause")

    def resume(self) -> DaemonStatus:
        """End a pause."""
        return self._send_command(command="resume")

    def confirm(self) -> DaemonStatus:
        """Confirm that the zones are still valid after the mount has moved."""
        return self._send_command(command="confirm")

    def look(self, pan: float, tilt: float, *, bearing: bool = False) -> DaemonStatus:
        """Queue a cue at `pan` and `tilt`, in degrees. With `bearing`, `pan` is clockwise from north."""
        if bearing:
            return self._send_command(command="look", bearing=pan, tilt=tilt)
        return self._send_command(command="look", pan=pan, tilt=tilt)

    def replay(self, after: int) -> tuple[DaemonStatus, list[Event]]:
        """Return the status and one page of stored events with `seq` > `after`; empty if there are none."""
        reply, events = self._send_request(command="replay", after=after)
        return reply.status, events

    def purge(self) -> PurgeResult:
        """Erase everything stored from inside the privacy zones. A large store needs a long `timeout_s`."""
        reply, _ = self._send_request(command="purge")
        if reply.purged is None:
            raise ActiveSearchError(f"the daemon at {self._address} did not report a purge")
        return reply.purged

    def close(self) -> None:
        self._socket = None
        super().close()

    def _send_command(self, **fields: object) -> DaemonStatus:
        reply, _ = self._send_request(**fields)
        return reply.status

    def _send_request(self, **fields: object) -> tuple[ControlReply, list[Event]]:
        try:
            request = ControlRequest.model_validate(fields)
        except ValidationError as error:
            raise InputError(get_first_issue(error)) from None
        if self._socket is None:
            connection = sockets.connect(zmq.REQ, addresses.get_control_address(self._address), self._keys)
            self._socket = zmq.Socket.shadow(self.enter_context(connection))
        self._socket.send_string(request.model_dump_json(exclude_none=True))
        if not self._socket.poll(round(self._timeout_s * 1000)):
            self.close()  # Discard the queued request, so that it cannot take effect later.
            raise DaemonUnreachable(
                f"no reply from the daemon at {self._address} within {self._timeout_s:g} s; "
                "check that it is running and allows this key"
            )
        return self._parse_reply(self._socket.recv_multipart())

    def _parse_reply(self, frames: list[bytes]) -> tuple[ControlReply, list[Event]]:
        header, *event_frames = frames
        bodies, crops = event_frames[1::3], event_frames[2::3]
        try:
            reply = ControlReply.model_validate_json(header)
            events = [Event.parse(body, crop) for body, crop in zip(bodies, crops, strict=False)]
        except ValidationError as error:
            raise ActiveSearchError(
                f"{self._address} is not a daemon of this version ({get_first_issue(error)})"
            ) from None
        if reply.error:
            raise InputError(reply.error)
        return reply, events
