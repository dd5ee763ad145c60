"""Weighted particles that stand for targets worth a look, and how well a view covers them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from activesearch.geometry import Array, Pose, Rig, add_offset

PARTICLE = np.dtype(
    [
        ("position", np.float32, 2),  # pan and tilt, now
        ("velocity", np.float32, 2),  # degrees per second, right and up
        ("size", np.float32),  # degrees
        ("min_zoom", np.float32),
        ("weight", np.float32),  # the gain from covering it wholly
        ("coverage", np.float32),  # how much of that gain has been collected
        ("source", np.uint8),
    ]
)
_EDGE_FRACTION = 0.12
"""Coverage rises from 0 to 1 over this fraction of the way from a frame's border to its centre."""


class Source(IntEnum):
    """What a particle stands for."""

    CANDIDATE = 0
    TRAFFIC = 1
    RECHECK = 2
    VERIFY = 3
    FOLLOW = 4


class Exposure(NamedTuple):
    """A view that the recognizer saw from `start_time` to `end_time`."""

    pose: Pose
    start_time: float
    end_time: float


@dataclass(frozen=True)
class Sensor:
    """A rig, with the sizes that its recognizer detects and whether it needs all of an object."""

    rig: Rig
    size_range_px: tuple[float, float]
    needs_whole: bool

    def compute_min_zooms(self, sizes: Array, min_px: Array | None = None) -> Array:
        """Return the zoom at which objects of `sizes` degrees reach `min_px`, within the lens's range."""
        lens, required_px = self.rig.lens, self.size_range_px[0] if min_px is None else min_px
        return np.asarray(
            np.clip(required_px / (np.radians(sizes) * lens.get_focal_length()), 1, lens.max_zoom)
        )

    def compute_coverage(self, particles: Array, poses: Array, start_s: Array, end_s: Array) -> Array:
        """Return how surely each view shows each particle during its span, shaped (views, particles).

        `poses` has rows of pan, tilt and zoom. `start_s` and `end_s` are relative to the particles' time.
        """
        lens = self.rig.lens
        pans, tilts, zooms = poses.T.astype(np.float32)[..., None]
        middle_s = np.asarray((start_s + end_s) / 2, np.float32)[:, None]
        half_span_s = np.asarray((end_s - start_s) / 2, np.float32)[:, None]
        (pan, tilt), velocity, sizes = particles["position"].T, particles["velocity"].T, particles["size"]
        pan_offsets = pan - pans
        pan_offsets -= 360 * np.rint(pan_offsets / 360)
        right = pan_offsets * np.cos(np.radians(tilt))
        # A line of constant tilt curves in the frame, away from the horizon.
        up = tilt - tilts + right * right * (np.tan(np.radians(tilts)) * np.float32(math.pi / 360))
        coverage = np.float32(1)
        for offsets, speeds, side_px in (right, velocity[0], lens.width), (up, velocity[1], lens.height):
            half_fov = np.degrees(np.arctan(side_px / 2 / (lens.get_focal_length() * zooms)))
            inset = np.minimum(sizes / 2 * self.needs_whole + self.rig.aim_error, half_fov / 2)
            distances = abs(offsets + speeds * middle_s) - abs(speeds) * half_span_s
            coverage = np.minimum(
                coverage, (half_fov - inset - distances) / (_EDGE_FRACTION * half_fov) + 0.3
            )
        max_zooms = self.size_range_px[1] / (np.radians(sizes) * lens.get_focal_length())
        is_resolved = (zooms >= particles["min_zoom"] * 0.999) & (
            zooms <= np.maximum(max_zooms, particles["min_zoom"] * 1.3)
        )
        return np.asarray(coverage.clip(0) * is_resolved)

    def compute_past_coverage(self, particles: Array, exposures: Sequence[Exposure], time: float) -> Array:
        """Return the coverage by each exposure, tracing the particles straight back from `time`."""
        poses = np.reshape([exposure.pose for exposure in exposures], (-1, 3))
        start_s, end_s = np.reshape([exposure[1:] for exposure in exposures], (-1, 2)).T - time
        return self.compute_coverage(particles, poses, start_s, end_s)


def advance(particles: Array, seconds: float) -> Array:
    """Return the particles' positions after `seconds`."""
    return add_offset(particles["position"], particles["velocity"] * seconds)


def resample(weights: Array, count: int) -> Array:
    """Return `count` indices in proportion to `weights`, by systematic resampling."""
    totals = weights.cumsum(dtype=float)
    return np.asarray(np.searchsorted(totals, (np.arange(count) + 0.5) * totals[-1] / count))
