"""Moves a head to a position with absolute, relative or timed continuous moves."""

import math

from activesearch.camera.device import CONTINUOUS_MOVE_S, Device, MotorPosition, MoveMode

PAN_TILT_S_PER_UNIT = 8.0
"""The duration of timed panning or tilting that is defined as one device unit."""
ZOOM_S_PER_UNIT = 12.0
"""The duration of timed zooming that is defined as one device unit."""
_PAN_TILT_SPEED = 0.3
"""The fraction of full speed for timed pans and tilts. A low speed reduces the effect of network jitter."""
_COAST_S = 0.5
"""The wait after a timed move. The head coasts, and an earlier command would shorten the move."""


class MotorController:
    """Issues moves, and holds the last target in `position`.

    Without absolute moves, `position` is dead reckoning, and only images give the true pose.
    """

    def __init__(
        self, device: Device, pan_tilt_mode: MoveMode, zoom_mode: MoveMode, position: MotorPosition
    ) -> None:
        self.device = device
        self.pan_tilt_mode = pan_tilt_mode
        self.zoom_mode = zoom_mode
        self.position = position

    @property
    def is_absolute(self) -> bool:
        """Whether all three axes use absolute moves."""
        return self.pan_tilt_mode == self.zoom_mode == "absolute"

    async def start_move(self, target: MotorPosition) -> MotorPosition:
        """Start a move to `target`, and return the remaining distance per axis.

        Timed moves finish before the call returns, so their remaining distance is 0. Each command cancels the
        previous one: without absolute moves, `target` should change either the direction or the zoom.
        """
        start, self.position = self.position, target
        pan_delta, tilt_delta, zoom_delta = (end - begin for begin, end in zip(start, target, strict=True))
        if self.zoom_mode != "absolute" and zoom_delta:
            # A timed zoom is repeatable only from the wide limit, so overshoot to that limit first.
            if start.zoom:
                await self._run_timed_move(MotorPosition(zoom=-1.0), 1.2 * start.zoom * ZOOM_S_PER_UNIT + 0.3)
            await self._run_timed_move(MotorPosition(zoom=1.0), target.zoom * ZOOM_S_PER_UNIT)
            zoom_delta = 0.0
        if self.pan_tilt_mode == "absolute":
            await self.device.move_to(target[:2], target.zoom if self.is_absolute else None)
        elif zoom_delta:
            await self.device.move_to(None, target.zoom)
        if self.pan_tilt_mode == "relative" and (pan_delta or tilt_delta):
            await self.device.move_by(pan_delta, tilt_delta)
        if self.pan_tilt_mode == "continuous":
            pan_velocity = MotorPosition(pan=math.copysign(_PAN_TILT_SPEED, pan_delta))
            tilt_velocity = MotorPosition(tilt=math.copysign(_PAN_TILT_SPEED, tilt_delta))
            await self._run_timed_move(pan_velocity, abs(pan_delta) * PAN_TILT_S_PER_UNIT)
            await self._run_timed_move(tilt_velocity, abs(tilt_delta) * PAN_TILT_S_PER_UNIT)
            pan_delta = tilt_delta = 0.0
        return MotorPosition(abs(pan_delta), abs(tilt_delta), abs(zoom_delta))

    async def _run_timed_move(self, velocity: MotorPosition, duration_s: float) -> None:
        if not duration_s:
            return
        clock = self.device.clock
        end_time = clock.now() + duration_s
        try:
            while (now := clock.now()) < end_time - 1e-6:
                await self.device.move_continuous(velocity)
                await clock.sleep(min(end_time, now + CONTINUOUS_MOVE_S) - clock.now())
        finally:
            await self.device.stop()
        await clock.sleep(_COAST_S)
