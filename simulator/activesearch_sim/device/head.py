"""The pan, tilt, zoom and focus of the virtual camera, as functions of time."""

import math
from collections import deque

import numpy as np

from activesearch.camera.device import MotorPosition
from activesearch.camera.protocol import CameraUnsupported
from activesearch.geometry import Pose
from activesearch_sim.device.motor import Motor
from activesearch_sim.device.specification import CameraSpec

_PAN, _TILT, _ZOOM = range(3)
# The parameters of quirks.
_COAST_DEG = 3.0
_FIXED_CONTINUOUS_SPEED = 0.4
_ZOOMED_SPEED_DEG_PER_S = 1.5
_PARK_DELAY_S = 5.0
_OPERATOR_PERIOD_S, _OPERATOR_LOCK_S = 45.0, 5.0
_SLOW_FOCUS_S = 6.0
_TILT_LIMIT_INSET = 0.15


class Head:
    """Each command takes effect after the command latency, and cancels the previous one."""

    def __init__(self, spec: CameraSpec, now: float, start: MotorPosition | None = None) -> None:
        self.spec, self._quirks, self._creation_time = spec, spec.quirks, now
        self.min_position = MotorPosition(-1, -1, 0)
        self.max_position = MotorPosition(1, 1, 0.6 if "zoom-limit" in spec.quirks else 1)
        self._home = (start or spec.to_position(0, 0)).clamp(self.min_position, self.max_position)
        self._motors = [Motor(position) for position in self._home]
        self._rng = np.random.default_rng(spec.seed)
        self._next_operator_time = now + _OPERATOR_PERIOD_S if "operator" in spec.quirks else math.inf
        self._lock_end_time = self._command_start_time = -math.inf
        self.mount_offset = (0.0, 0.0)
        """The (pan, tilt) degrees by which the mount or the belts have shifted. Tests set it."""
        self.command_log: deque[tuple[float, float]] = deque(maxlen=10_000)
        """For each command: its time, and the seconds for which a focused frame had been available."""

    def move_to(self, now: float, pan_tilt: tuple[float, float] | None, zoom: float | None) -> None:
        if "no-absolute" in self._quirks:
            raise CameraUnsupported("AbsoluteMove is not supported")
        if "absolute-ignored" not in self._quirks and (start_time := self._accept_command(now)) is not None:
            self._schedule_move(start_time, (*(pan_tilt or (None, None)), zoom))
            self._schedule_parking()

    def move_by(self, now: float, step: MotorPosition) -> None:
        if "relative-runs-on" in self._quirks:
            self.move_continuous(now, MotorPosition(-math.copysign(0.2 + abs(step.pan), step.pan)), 60)
        elif (start_time := self._accept_command(now)) is not None:
            position = self.get_true_position(start_time)
            zoom = position.zoom + step.zoom * (100 if "odd-relative-zoom" in self._quirks else 1)
            self._schedule_move(start_time, (position.pan + step.pan, position.tilt + step.tilt, zoom))
            self._schedule_parking()

    def move_continuous(self, now: float, velocity: MotorPosition, duration_s: float) -> None:
        """Run the motors at `velocity`, in signed fractions of full speed, for `duration_s`."""
        if (start_time := self._accept_command(now)) is None:
            return
        position = self.get_true_position(start_time)
        for axis, motor in enumerate(self._motors):
            fraction = velocity[axis] * (-1 if axis != _ZOOM and "reversed-axes" in self._quirks else 1)
            if axis != _ZOOM and fraction and "coasts" in self._quirks:
                fraction = math.copysign(_FIXED_CONTINUOUS_SPEED, fraction)
            units_per_s = self._get_max_speed(axis, start_time) * fraction
            distance = self._clamp_to_limits(axis, position[axis] + units_per_s * duration_s) - position[axis]
            motor.schedule_move(
                start_time, distance, abs(units_per_s), self._sample_aim_error(axis), ramp_s=0
            )

    def stop(self, now: float) -> None:
        if (start_time := self._accept_command(now)) is None:
            return
        position = self.get_true_position(start_time)
        for axis, motor in enumerate(self._motors):
            segment, coast_distance = motor.get_segment(start_time), 0.0
            is_in_continuous_move = segment.end_time > start_time and not segment.ramp_s
            if axis != _ZOOM and "coasts" in self._quirks and is_in_continuous_move:
                coast_distance = math.copysign(_COAST_DEG / self.spec.scales[axis], segment.distance)
            distance = self._clamp_to_limits(axis, position[axis] + coast_distance) - position[axis]
            motor.schedule_move(
                start_time, distance, self.spec.speeds[axis] / 4, self._sample_aim_error(axis)
            )
        self._schedule_parking()

    def inject_external_move(self, time: float, target: MotorPosition, hold_s: float = 0.0) -> None:
        """Simulate another client's move to `target` at `time`, and ignore commands for `hold_s` after it."""
        self._schedule_move(time, target)
        self._lock_end_time = time + hold_s

    def get_true_position(self, time: float) -> MotorPosition:
        """Return the motor position. An endless pan is not wrapped."""
        self._inject_operator_moves(time)
        return MotorPosition(*(motor.get_position(time) for motor in self._motors))

    def get_reported_position(self, time: float) -> MotorPosition:
        """Return the position as the camera reports it: wrapped and rounded."""
        if "nonsense-position" in self._quirks:
            return MotorPosition(32768, 32768, 12644)
        position = self.get_true_position(time)
        if abs(position.pan) > 1 + 1e-9:
            position = position._replace(pan=_wrap_pan(position.pan))
        decimals = 2 if "coarse-position" in self._quirks else 6
        return MotorPosition(*(round(value, decimals) for value in position))

    def get_pointing_error(self, time: float) -> tuple[float, float]:
        """Return the (pan, tilt) degrees that aim error and sway add to the motor pose."""
        age_s, amplitude_deg = time - self._creation_time, self.spec.sway
        pan_sway = amplitude_deg * math.sin(4.4 * age_s)
        tilt_sway = 0.6 * amplitude_deg * math.sin(5.7 * age_s + 1)
        return self._motors[_PAN].get_error(time) + pan_sway, self._motors[_TILT].get_error(time) + tilt_sway

    def get_pose(self, time: float) -> Pose:
        """Return the true pose of the lens."""
        pose = self.spec.to_pose(self.get_true_position(time))
        (pan_error, tilt_error), (pan_offset, tilt_offset) = self.get_pointing_error(time), self.mount_offset
        return Pose(pose.pan + pan_error + pan_offset, pose.tilt + tilt_error + tilt_offset, pose.zoom)

    def get_move_start_time(self, time: float) -> float | None:
        """Return the start time of the move in progress at `time`, or None if the head is at rest."""
        segments = (motor.get_segment(time) for motor in self._motors)
        return min((segment.start_time for segment in segments if segment.end_time > time), default=None)

    def get_final_stop_time(self) -> float:
        """Return the time at which the last scheduled move ends."""
        return max(motor.segments[-1].end_time for motor in self._motors)

    def is_busy(self, time: float) -> bool:
        """Return whether the head is moving, or has accepted a command that has not taken effect."""
        return time < self._command_start_time or self.get_move_start_time(time) is not None

    def get_blur(self, time: float) -> float:
        """Return the defocus: 1 during a move, falling linearly to 0 over the focus time."""
        stop_time, focus_s = self._get_focus_interval(time)
        return min(max(1 - (time - stop_time) / focus_s, 0), 1)

    def _get_focus_interval(self, time: float) -> tuple[float, float]:
        """Return the end time of the current or last move, and the seconds that focusing then takes."""
        segments = [motor.get_segment(time) for motor in self._motors]
        stop_time = max(segment.end_time for segment in segments)
        is_long_zoom = segments[_ZOOM].distance > 0.75 and segments[_ZOOM].end_time == stop_time
        is_slow = is_long_zoom and "slow-focus" in self._quirks
        return stop_time, _SLOW_FOCUS_S if is_slow else self.spec.latencies.focus_s

    def _inject_operator_moves(self, until_time: float) -> None:
        """Schedule the periodic moves of the quirk `operator`."""
        while until_time >= self._next_operator_time:
            start_time = self._next_operator_time
            self._next_operator_time += _OPERATOR_PERIOD_S
            target = self._home._replace(pan=self._home.pan + self._rng.uniform(-0.2, 0.2))
            self.inject_external_move(start_time, target, _OPERATOR_LOCK_S)

    def _accept_command(self, now: float) -> float | None:
        """Log a command. Return when it takes effect, or None if another client holds the lock."""
        self._inject_operator_moves(now)
        ready_time = sum(self._get_focus_interval(now)) + self.spec.latencies.stream_s + 1 / self.spec.fps
        last_command_time = self.command_log[-1][0] if self.command_log else now
        self.command_log.append((now, max(now - max(ready_time, last_command_time), 0)))
        if now < self._lock_end_time:
            return None
        self._command_start_time = now + self.spec.latencies.command_s
        return self._command_start_time

    def _schedule_move(self, start_time: float, target: tuple[float | None, ...]) -> None:
        """Move each axis to its coordinate in `target`. An axis whose coordinate is None stops."""
        for axis, (motor, coordinate) in enumerate(zip(self._motors, target, strict=True)):
            position = motor.get_position(start_time)
            distance = 0.0 if coordinate is None else self._clamp_to_limits(axis, coordinate) - position
            if axis == _PAN and self.spec.has_endless_pan:
                distance = _wrap_pan(distance)
            speed = self._get_max_speed(axis, start_time)
            motor.schedule_move(start_time, distance, speed, self._sample_aim_error(axis))

    def _schedule_parking(self) -> None:
        if "parks" in self._quirks:
            idle_start_time = max(self.get_final_stop_time(), self.command_log[-1][0])
            self._schedule_move(idle_start_time + _PARK_DELAY_S, self._home)

    def _clamp_to_limits(self, axis: int, position: float) -> float:
        if axis == _PAN and self.spec.has_endless_pan:
            return position
        inset = _TILT_LIMIT_INSET if axis == _TILT and "tight-limits" in self._quirks else 0
        return min(max(position, self.min_position[axis] + inset), self.max_position[axis] - inset)

    def _get_max_speed(self, axis: int, time: float) -> float:
        """Return the speed of `axis` at `time`, in device units per second."""
        if axis != _ZOOM and "coasts" in self._quirks and self._motors[_ZOOM].get_position(time) > 0.05:
            return _ZOOMED_SPEED_DEG_PER_S / abs(self.spec.scales[axis])
        return self.spec.speeds[axis]

    def _sample_aim_error(self, axis: int) -> float:
        return 0.0 if axis == _ZOOM else float(self._rng.normal(0, self.spec.aim_error))


def _wrap_pan(position: float) -> float:
    """Wrap a pan position or distance to [-1, 1)."""
    return (position + 1) % 2 - 1
