"""A `Device` wrapper that withholds motor commands while an operator controls the camera."""

import math
from dataclasses import dataclass

from activesearch.camera.device import Capabilities, Device, MotionReporter, MotorPosition, TimestampedImage
from activesearch.camera.move_monitor import (
    POLL_INTERVAL_S,
    STALL_TIMEOUT_S,
    START_TIMEOUT_S,
    STEADY_S,
    build_preempted_error,
    has_position_changed,
)
from activesearch.camera.protocol import CameraError, CameraPreempted
from activesearch.camera.timing import CameraTiming

_MAX_FOLLOW_S = 10.0
"""How long an operator's move is polled, in order to record its end position."""
_MAX_MOVE_S = 15.0
"""Motion that goes on for this long after an interrupted move of ours is an operator's."""
_START_MARGIN_S = 0.3
"""Added to `CameraTiming.command_s`: by then an accepted command shows in the position."""
_ARRIVAL_TOLERANCES = 3
"""A head that stops within this many position tolerances of its target has arrived."""


@dataclass
class _Command:
    """A motor command of ours whose end has not been observed."""

    sent_time: float
    start: MotorPosition
    target: MotorPosition | None
    """None for a relative or continuous move."""
    min_distances: MotorPosition | None = None
    """Per axis, the minimum distance to `target` observed since the command took effect."""


class OperatorGuard:
    """Compares each reported position with our last command; raises `CameraPreempted` on any other motion.

    Its state persists across a cancelled or failed capture, so an interrupted move is still attributed to us.
    Without usable position reports (`timing.tolerance` is None) it only enforces `start_stand_back`.
    """

    def __init__(self, device: Device, timing: CameraTiming, stand_back_s: float) -> None:
        self.clock = device.clock
        self._device, self._timing, self._stand_back_s = device, timing, stand_back_s
        self._command: _Command | None = None
        self._rest_position: MotorPosition | None = None
        self._position: MotorPosition | None = None
        self._changed_time = self._polled_time = self._resume_time = -math.inf
        self._has_reported_idle = self._is_moving_continuously = self._was_unreachable = False
        self._limit_candidates: dict[tuple[int, bool], float] = {}
        """Where the head last stopped short, by axis index and by whether it was moving up that axis."""

    def start_stand_back(self) -> CameraPreempted:
        """Withhold commands for `stand_back_s`, and return the error to raise."""
        self._resume_time = self.clock.now() + self._stand_back_s
        return build_preempted_error(self._stand_back_s)

    def check_stand_back(self) -> None:
        """Raise `CameraPreempted` while commands are withheld."""
        if (remaining_s := self._resume_time - self.clock.now()) > 0:
            raise CameraPreempted(
                f"another client moved the camera, so commands are suspended for {remaining_s:.0f} s more",
                remaining_s,
            )

    async def check_control(self, preempt: bool = False) -> None:
        """Raise `CameraPreempted` unless the head is where our last command left it.

        It waits for an unfinished move of ours to end, or with `preempt` only until it approaches its target.
        """
        self.check_stand_back()
        if self._timing.tolerance is None:
            return
        previous = await self.get_position()
        if previous and self._command is None and self._rest_position is None:
            self._rest_position = previous
            await self.clock.sleep(STEADY_S)
            await self.get_position()
        deadline = self.clock.now() + _MAX_MOVE_S
        while previous and (command := self._command) and command.target:
            if self.clock.now() > deadline:
                await self._follow_operator()
            await self.clock.sleep(POLL_INTERVAL_S)
            position = await self.get_position()
            if preempt and position and self._command and self._is_on_course(command, previous, position):
                return
            previous = position
        # A command that another client has just sent shows in MoveStatus before it shows in the position.
        # The flag alone proves nothing: some cameras leave it set, or set it while they focus.
        deadline = self.clock.now() + self._timing.command_s + _START_MARGIN_S
        while self._has_reported_idle and self._get_moving_flag() and self.clock.now() < deadline:
            await self.clock.sleep(POLL_INTERVAL_S)
            await self.get_position()
        self.check_stand_back()

    async def connect(self) -> Capabilities:
        try:
            capabilities = await self._device.connect()
        except CameraError:
            self._was_unreachable = True
            raise
        if self._was_unreachable and self.clock.now() - self._polled_time > self._stand_back_s:
            self._command = self._rest_position = None  # A camera moves by itself when it reboots.
        self._was_unreachable = False
        return capabilities

    async def get_position(self) -> MotorPosition | None:
        polled_time = self.clock.now()
        position = await self._device.get_position()
        if position is None or self._timing.tolerance is None:
            return position
        self._record_position(position, polled_time)
        if self._command:
            self._update_command(self._command, position)
        elif self._rest_position and not self._timing.is_within_tolerance(position, self._rest_position):
            await self._follow_operator()
        if self._command is None and self._get_moving_flag() is False:
            self._has_reported_idle = True
        return position

    async def move_to(self, pan_tilt: tuple[float, float] | None, zoom: float | None) -> None:
        await self.check_control(preempt=True)
        start = self._position or MotorPosition()
        self._record_command(MotorPosition(*(pan_tilt or start[:2]), start.zoom if zoom is None else zoom))
        await self._device.move_to(pan_tilt, zoom)
        self._mark_accepted()

    async def move_by(self, pan: float, tilt: float) -> None:
        await self.check_control(preempt=True)
        self._record_command(None)
        await self._device.move_by(pan, tilt)
        self._mark_accepted()

    async def move_continuous(self, velocity: MotorPosition) -> None:
        self.check_stand_back()
        self._record_command(None)
        self._is_moving_continuously = True
        await self._device.move_continuous(velocity)

    async def stop(self) -> None:
        """Stop our continuous move, if any. Other moves end by themselves, or may be an operator's."""
        if self._is_moving_continuously:
            self._record_command(None)
            await self._device.stop()
            self._is_moving_continuously = False

    async def read_image(self, after: float) -> TimestampedImage:
        return await self._device.read_image(after)

    async def reopen_stream(self) -> None:
        await self._device.reopen_stream()

    async def close(self) -> None:
        await self._device.close()

    def _get_moving_flag(self) -> bool | None:
        return self._device.is_moving if isinstance(self._device, MotionReporter) else None

    def _record_position(self, position: MotorPosition, polled_time: float) -> None:
        if self._position is None or has_position_changed(position, self._position):
            self._position, self._changed_time = position, max(self._changed_time, self.clock.now())
        self._polled_time = polled_time

    def _record_command(self, target: MotorPosition | None) -> None:
        """Call it before sending: a request that is cancelled or fails may still be executed."""
        self._command = _Command(self.clock.now(), self._position or MotorPosition(), target)
        self._rest_position, self._has_reported_idle = None, False
        self._mark_accepted()

    def _mark_accepted(self) -> None:
        if self._command:
            self._command.sent_time = self.clock.now()
            self._changed_time = self.clock.now() + self._timing.command_s

    def _update_command(self, command: _Command, position: MotorPosition) -> None:
        """Track the progress of `command`, and clear it once the head is at rest."""
        steady_s, target = self._polled_time - self._changed_time, command.target
        if target is None:
            has_ended = steady_s > STALL_TIMEOUT_S and not self._is_moving_continuously
        elif self._timing.is_within_tolerance(position, target):
            has_ended = steady_s >= STEADY_S
        elif not has_position_changed(position, command.start):
            has_ended = steady_s > START_TIMEOUT_S
        else:
            has_ended = steady_s > STALL_TIMEOUT_S
            if has_ended and not self._is_at_limit(position, target):
                self.start_stand_back()
        if has_ended:
            self._command, self._rest_position = None, position
        elif target and self._polled_time > command.sent_time + self._timing.command_s:
            distances = self._timing.compute_distances(position, target)
            command.min_distances = MotorPosition(
                *map(min, distances, command.min_distances or distances, strict=True)
            )

    def _is_on_course(self, command: _Command, previous: MotorPosition, position: MotorPosition) -> bool:
        """Return whether the motion from `previous` to `position` is what `command` would cause."""
        assert command.target is not None
        tolerance = self._timing.tolerance or 0
        previous_distances = self._timing.compute_distances(previous, command.target)
        distances = self._timing.compute_distances(position, command.target)
        if not has_position_changed(position, command.start):
            return not self._get_moving_flag() or self._polled_time > self._changed_time + _START_MARGIN_S
        is_receding = any(
            distance > min_distance + tolerance
            for distance, min_distance in zip(distances, command.min_distances or distances, strict=True)
        )
        # An axis that has stopped short, while others approach, was stopped by another command.
        return not is_receding and all(
            distance <= tolerance or distance < previous_distance
            for distance, previous_distance in zip(distances, previous_distances, strict=True)
        )

    def _is_at_limit(self, position: MotorPosition, target: MotorPosition) -> bool:
        """Return whether every axis that is short of `target` has stopped at that coordinate before.

        The first such stop cannot be distinguished from an operator's, so it counts as one.
        """
        tolerance = _ARRIVAL_TOLERANCES * (self._timing.tolerance or 0)
        stops = {
            (axis, target[axis] > position[axis]): position[axis]
            for axis, distance in enumerate(self._timing.compute_distances(position, target))
            if distance > tolerance
        }
        is_repeat = all(
            abs(self._limit_candidates.get(key, math.inf) - value) <= tolerance
            for key, value in stops.items()
        )
        self._limit_candidates |= stops
        return is_repeat

    async def _follow_operator(self) -> None:
        """Record where the operator's move ends, so as to detect a later one, and raise `CameraPreempted`."""
        self.start_stand_back()
        self._command, self._has_reported_idle = None, False
        deadline = self.clock.now() + _MAX_FOLLOW_S
        while self._polled_time - self._changed_time <= STALL_TIMEOUT_S and self.clock.now() < deadline:
            self._rest_position = self._position
            await self.clock.sleep(STEADY_S)
            polled_time = self.clock.now()
            if position := await self._device.get_position():
                self._record_position(position, polled_time)
        self._rest_position = self._position
        raise self.start_stand_back()
