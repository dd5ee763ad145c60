"""Axis speeds and latencies."""

from pydantic import BaseModel, NonNegativeFloat, PositiveFloat

from activesearch.camera.device import MotorPosition

_PAN_RANGE = 2
"""The length of the pan axis, in device units."""


class CameraTiming(BaseModel, frozen=True, allow_inf_nan=False):
    """The measured speeds and latencies of a camera. The field names are keys of `calibration.json`."""

    speeds: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """Pan, tilt and zoom speeds, in device units per second."""
    command_s: NonNegativeFloat
    """The fixed overhead of a move: command latency and acceleration."""
    delay_s: NonNegativeFloat
    """The stream latency, from the sensor to the host."""
    focus_s: NonNegativeFloat
    """The time from the end of a pan or tilt to a focused image."""
    refocus_s: NonNegativeFloat
    """The time from the end of a zoom to a focused image."""
    tolerance: PositiveFloat | None
    """The largest difference between a target and the reported final position, in device units.

    None if the camera's position reports are unusable.
    """
    endless: bool = False
    """Whether the pan axis wraps around from 1 to -1."""

    def compute_travel_time(self, distances: MotorPosition) -> float:
        """Return the seconds that a move over the per-axis `distances` takes."""
        distances = distances._replace(pan=self._shorten_pan(distances.pan))
        return self.command_s + max(
            distance / speed for distance, speed in zip(distances, self.speeds, strict=True)
        )

    def compute_distances(self, first: MotorPosition, second: MotorPosition) -> MotorPosition:
        """Return the distance between two positions on each axis. An endless pan takes the shorter arc."""
        pan_distance = self._shorten_pan(abs(first.pan - second.pan))
        return MotorPosition(pan_distance, abs(first.tilt - second.tilt), abs(first.zoom - second.zoom))

    def is_within_tolerance(self, first: MotorPosition, second: MotorPosition) -> bool:
        """Return whether two positions differ by at most `tolerance` on every axis."""
        return max(self.compute_distances(first, second)) <= (self.tolerance or 0)

    def _shorten_pan(self, distance: float) -> float:
        return min(distance, abs(_PAN_RANGE - distance)) if self.endless else distance
