"""Polls the reported position until a move ends."""

from activesearch.camera.device import Device, MotorPosition
from activesearch.camera.protocol import CameraPreempted, CaptureFailed
from activesearch.camera.timing import CameraTiming

POLL_INTERVAL_S = 0.05
STEADY_S = 0.2
"""A head whose position is at the target and unchanged for this long has arrived."""
STALL_TIMEOUT_S = 0.8
"""A head whose position is off the target and unchanged for this long has stopped."""
START_TIMEOUT_S = 3.0
"""A head that has not left its start position after this long has ignored the command."""
_ENCODER_NOISE = 2e-4
"""The largest change of reported position that is not motion, in device units."""


def has_position_changed(first: MotorPosition, second: MotorPosition) -> bool:
    """Return whether two reported positions differ by more than encoder noise."""
    return max(abs(a - b) for a, b in zip(first, second, strict=True)) > _ENCODER_NOISE


def build_preempted_error(stand_back_s: float) -> CameraPreempted:
    return CameraPreempted(
        f"another client moved the camera, so commands are suspended for {stand_back_s:.0f} s "
        "(camera.stand_back_s); if no operator moved it, turn off its park action, tours and auto-tracking",
        stand_back_s,
    )


class MoveMonitor:
    """Tracks one absolute move by position only, because cameras' MOVING flags may stick or never be set."""

    def __init__(
        self,
        device: Device,
        timing: CameraTiming,
        start: MotorPosition,
        target: MotorPosition,
        stand_back_s: float,
    ) -> None:
        self._device, self._timing, self._stand_back_s = device, timing, stand_back_s
        self._start, self._target = start, target
        self.position = start
        self.polled_time = device.clock.now()
        self.changed_time = self.polled_time + timing.command_s
        """When `position` last changed. Once `final_position` is set, this is the end of the move."""
        self.final_position: MotorPosition | None = None
        """None while moving; then the target, or the position at which the head stopped short."""

    async def poll_position(self) -> None:
        """Read the position and update the attributes.

        Raise `CameraPreempted` on motion that the move does not explain, and `CaptureFailed` if the move
        does not start or the position is not reported.
        """
        clock, timing = self._device.clock, self._timing
        self.polled_time = clock.now()
        position = await self._device.get_position()
        if position is None:
            raise CaptureFailed("the camera has stopped reporting its position")
        if has_position_changed(position, self.position):
            self.position, self.changed_time = position, max(self.changed_time, clock.now())
        steady_s = self.polled_time - self.changed_time
        if self.final_position:
            if not timing.is_within_tolerance(position, self.final_position):
                raise build_preempted_error(self._stand_back_s)
        elif timing.is_within_tolerance(position, self._target):
            self.final_position = self._target if steady_s >= STEADY_S else None
        elif not has_position_changed(position, self._start):
            if steady_s > START_TIMEOUT_S:
                raise CaptureFailed(
                    f"the camera accepted a move but did not start it within {START_TIMEOUT_S:.0f} s; "
                    "an operator may have priority, or it is at a limit set in its own menus"
                )
        elif steady_s > STALL_TIMEOUT_S:
            if not self._is_between_start_and_target(position):
                raise build_preempted_error(self._stand_back_s)
            self.final_position = position  # The head stopped at a limit that it does not advertise.

    def _is_between_start_and_target(self, position: MotorPosition) -> bool:
        axis_ranges = list(zip(self._start, self._target, strict=True))
        nearest = position.clamp(MotorPosition(*map(min, axis_ranges)), MotorPosition(*map(max, axis_ranges)))
        return self._timing.is_within_tolerance(position, nearest)
