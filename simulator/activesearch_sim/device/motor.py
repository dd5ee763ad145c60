"""One axis of the virtual camera, whose position is a function of time."""

import math
from collections import deque
from typing import NamedTuple

_RAMP_S = 0.15
_MIN_DISTANCE = 1e-7


class MotionSegment(NamedTuple):
    """A move with a trapezoidal velocity profile, which accelerates and decelerates over `ramp_s`."""

    start_time: float
    start_position: float
    distance: float = 0.0
    duration_s: float = 0.0
    ramp_s: float = 0.0
    errors_deg: tuple[float, float] = (0.0, 0.0)
    """The pointing error before and after the move."""

    @property
    def end_time(self) -> float:
        return self.start_time + self.duration_s

    def compute_progress(self, time: float) -> float:
        """Return the fraction of `distance` covered at `time`."""
        elapsed_s, ramp_s = time - self.start_time, self.ramp_s
        if elapsed_s >= self.duration_s:
            return 1.0
        if not ramp_s:
            return elapsed_s / self.duration_s
        # Distances at unit acceleration.
        without_braking = (
            elapsed_s * elapsed_s / 2 if elapsed_s < ramp_s else ramp_s * (elapsed_s - ramp_s / 2)
        )
        braking_loss = max(elapsed_s - (self.duration_s - ramp_s), 0) ** 2 / 2
        return (without_braking - braking_loss) / (ramp_s * (self.duration_s - ramp_s))


class Motor:
    """The recent and scheduled motion of one axis, in device units."""

    def __init__(self, position: float) -> None:
        self.segments = deque([MotionSegment(-math.inf, position)], maxlen=64)

    def get_segment(self, time: float) -> MotionSegment:
        """Return the last segment that started at or before `time`."""
        segments = tuple(self.segments)  # A copy, because the RTSP publisher calls from another thread.
        return next((segment for segment in reversed(segments) if segment.start_time <= time), segments[0])

    def get_position(self, time: float) -> float:
        segment = self.get_segment(time)
        return segment.start_position + segment.distance * segment.compute_progress(time)

    def get_error(self, time: float) -> float:
        """Return the pointing error at `time`, in degrees."""
        segment = self.get_segment(time)
        start_error, end_error = segment.errors_deg
        return start_error + (end_error - start_error) * segment.compute_progress(time)

    def schedule_move(
        self, start_time: float, distance: float, speed: float, error_deg: float, ramp_s: float = _RAMP_S
    ) -> None:
        """Replace all motion from `start_time` with a move that ends with pointing error `error_deg`.

        A `distance` of 0 stops the motor, and leaves its error unchanged.
        """
        while self.segments[-1].start_time >= start_time:
            self.segments.pop()
        position, start_error = self.get_position(start_time), self.get_error(start_time)
        if abs(distance) > _MIN_DISTANCE:
            full_speed_s = abs(distance) / speed
            ramp_s = min(ramp_s, math.sqrt(full_speed_s * ramp_s))
            duration_s = max(full_speed_s + ramp_s, 2 * ramp_s)
            self.segments.append(
                MotionSegment(start_time, position, distance, duration_s, ramp_s, (start_error, error_deg))
            )
        elif self.segments[-1].end_time > start_time:
            self.segments.append(MotionSegment(start_time, position, errors_deg=(start_error, start_error)))
