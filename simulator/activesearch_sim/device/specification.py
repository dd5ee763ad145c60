"""The parameters of a virtual camera: the ground truth that calibration estimates."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from activesearch.camera.device import MotorPosition
from activesearch.geometry import Pose
from activesearch_sim.ideal_camera import AIM_ERRORS, TIMINGS


class Latencies(NamedTuple):
    command_s: float
    focus_s: float
    stream_s: float


LATENCIES = {
    "fast": Latencies(0.05, 0.3, 0.15),
    "typical": Latencies(0.15, 0.8, 0.3),
    "budget": Latencies(0.3, 2.0, 0.8),
}
_OPTICAL_RANGE_FRACTION = 0.75
"""With the quirk `digital-zoom`, zoom positions above this are digital."""
_MAX_DIGITAL_ZOOM = 4.0
_REFERENCE_ZOOM = 25
"""The full zoom range takes as long as the timing preset gives for this magnification."""


@dataclass(frozen=True)
class CameraSpec:
    """Angles are in degrees. For pan and tilt, degrees = scale × device units + offset."""

    width: int = 1280
    height: int = 720
    hfov: float = 60.0
    max_zoom: float = 25.0
    zoom_power: float = 1.7
    """Log magnification is proportional to this power of the zoom position. At 0, magnification is linear."""
    scales: tuple[float, float] = (180.0, 55.0)
    offsets: tuple[float, float] = (0.0, -35.0)
    centre: tuple[float, float] = (0.01, -0.006)
    """The offset of the zoom centre, right of and below the image centre, in frame widths."""
    barrel: float = 0.0
    """The radial distortion coefficient, as in `Optics.barrel`."""
    timing: str = "typical"
    """A key of `LATENCIES` and `TIMINGS`."""
    aim_error: float = AIM_ERRORS["typical"]
    """The standard deviation of each move's pointing error, per axis."""
    sway: float = 0.0
    """The amplitude of the mast's oscillation in pan."""
    noise: float = 1.5
    """The standard deviation of sensor noise, in grey levels."""
    fps: float = 25.0
    quirks: frozenset[str] = frozenset()
    seed: int = 0

    def with_quirks(self, quirks: frozenset[str]) -> Self:
        """Return a copy with `quirks`, and with the axis and zoom parameters that they imply."""
        scales, offsets = self.scales, self.offsets
        if "offset-axes" in quirks:
            scales, offsets = (175.0, 47.5), (12.0, -22.5)
        if "nadir-flip" in quirks:
            scales, offsets = (scales[0], 110.0), (offsets[0], -90.0)
        if "reversed-axes" in quirks:
            scales = -scales[0], -scales[1]
        zoom_power = 0.0 if "linear-zoom" in quirks else self.zoom_power
        return replace(self, scales=scales, offsets=offsets, zoom_power=zoom_power, quirks=quirks)

    @classmethod
    def from_seed(cls, seed: int, width: int = 640) -> Self:
        """Return a camera with a random lens, and random axis signs, scales and offsets."""
        rng = np.random.default_rng(seed)
        pan_sign, tilt_sign = rng.choice([-1.0, 1.0], 2).tolist()
        tilt_scale = rng.uniform(45, 60)
        pan_scale = 180.0 if rng.random() < 0.5 else rng.uniform(120, 178)
        return cls(
            width=width,
            height=width * 9 // 16,
            hfov=rng.uniform(45, 68),
            max_zoom=rng.uniform(10, 32),
            zoom_power=0.0 if rng.random() < 0.3 else rng.uniform(0.9, 2.0),
            scales=(pan_sign * pan_scale, tilt_sign * tilt_scale),
            offsets=(rng.uniform(-40, 40), rng.uniform(15, 30) - tilt_scale),
            centre=(rng.uniform(-0.025, 0.025), rng.uniform(-0.015, 0.015)),
            barrel=rng.uniform(0, 0.1),
            seed=seed,
        )

    @property
    def latencies(self) -> Latencies:
        latencies = LATENCIES[self.timing]
        if "no-move-status" in self.quirks:
            latencies = latencies._replace(command_s=0.9)
        return latencies._replace(stream_s=2.0) if "long-delay" in self.quirks else latencies

    @property
    def speeds(self) -> MotorPosition:
        """The speed of each axis, in device units per second."""
        timing = TIMINGS[self.timing]
        return MotorPosition(
            pan=timing.pan_speed / abs(self.scales[0]),
            tilt=timing.tilt_speed / abs(self.scales[1]),
            zoom=1 / (timing.zoom_s_per_log * math.log(_REFERENCE_ZOOM)),
        )

    @property
    def has_endless_pan(self) -> bool:
        return abs(self.scales[0]) == 180 and "hard-stop" not in self.quirks

    def compute_magnifications(self, zoom_position: float) -> tuple[float, float]:
        """Return the optical and the digital magnification at `zoom_position`."""
        optical_limit = _OPTICAL_RANGE_FRACTION if "digital-zoom" in self.quirks else 1.0
        optical_fraction = min(max(zoom_position / optical_limit, 0), 1)
        if self.zoom_power:
            optical_zoom = self.max_zoom ** (optical_fraction**self.zoom_power)
        else:
            optical_zoom = 1 + (self.max_zoom - 1) * optical_fraction
        if optical_limit == 1 or zoom_position <= optical_limit:
            return optical_zoom, 1.0
        return optical_zoom, _MAX_DIGITAL_ZOOM ** ((zoom_position - optical_limit) / (1 - optical_limit))

    def to_pose(self, position: MotorPosition) -> Pose:
        """Return the pose at the motor `position`, without pointing error."""
        pan, tilt = (self.scales[axis] * position[axis] + self.offsets[axis] for axis in (0, 1))
        if tilt < -90:
            pan, tilt = pan + 180, -180 - tilt
        return Pose(pan, tilt, math.prod(self.compute_magnifications(position.zoom)))

    def to_position(self, pan: float, tilt: float) -> MotorPosition:
        """Return the motor position for a direction, at the widest zoom."""
        return MotorPosition(
            (pan - self.offsets[0]) / self.scales[0], (tilt - self.offsets[1]) / self.scales[1]
        )
