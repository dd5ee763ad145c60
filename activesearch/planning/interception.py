"""Chooses the zoomed view that covers the most particle weight per second, leading what moves."""

from dataclasses import dataclass

import numpy as np

from activesearch.geometry import Array, Pose, add_offset
from activesearch.planning.particles import Sensor, Source, advance, resample

_MAX_PARTICLE_COUNT, _CENTRE_COUNT = 500, 32
_ZOOM_QUANTILES = 0.3, 0.6, 0.85, 0.97
_MIN_ZOOM = 1.15
"""A view wider than this is left to the sectors, where motion is detected too."""
_SHIFTS = 0.6 * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
"""Views are tried around each centre, by these fractions of half the frame."""
_ZOOM_HEADROOM = 1.03


@dataclass(frozen=True)
class Interception:
    pose: Pose
    gain: float
    travel_s: float
    dwell_s: float
    source: Source
    """That of the particles that give most of the gain."""


def compute_gains(sensor: Sensor, particles: Array, poses: Array, start_s: Array, end_s: Array) -> Array:
    """Return the weight that each view newly covers, shaped (views, particles)."""
    coverage = sensor.compute_coverage(particles, poses, start_s, end_s)
    return np.asarray((coverage - particles["coverage"]).clip(0) * particles["weight"])


def evaluate_view(
    sensor: Sensor, particles: Array, pose: Pose, travel_s: float, dwell_s: float
) -> Interception:
    start_s = np.array([travel_s])
    gains = compute_gains(sensor, particles, np.array([pose]), start_s, start_s + dwell_s)[0]
    source = Source(int(np.bincount(particles["source"], gains, minlength=1).argmax()))
    return Interception(pose, float(gains.sum()), travel_s, dwell_s, source)


def plan_interception(
    sensor: Sensor, particles: Array, current_pose: Pose, dwells_s: tuple[float, ...]
) -> Interception | None:
    """Return the best move, with the best of `dwells_s` to stay there, or None if no zoom can gain."""
    rig = sensor.rig
    remaining = particles["weight"] * (1 - particles["coverage"]) * (particles["min_zoom"] > 1)
    if remaining.sum() <= 0:
        return None
    rows, counts = np.unique(resample(remaining, _MAX_PARTICLE_COUNT), return_counts=True)
    sample = particles[rows]
    masses = counts * remaining.sum() / _MAX_PARTICLE_COUNT
    sample["weight"] = masses / (1 - sample["coverage"])
    centres = sample[np.unique(resample(masses, _CENTRE_COUNT))]
    zooms = np.quantile(sample["min_zoom"], _ZOOM_QUANTILES, weights=masses, method="inverted_cdf")
    zooms = np.append(zooms * _ZOOM_HEADROOM, [current_pose.zoom] * (current_pose.zoom > _MIN_ZOOM))
    poses = np.vstack(
        [
            _propose_views(sensor, centres, current_pose, zoom)
            for zoom in np.unique(np.minimum(zooms.clip(_MIN_ZOOM), rig.lens.max_zoom))
        ]
    )
    travel_s = rig.compute_look_time(current_pose, poses.T)
    rates = [
        compute_gains(sensor, sample, poses, travel_s, travel_s + dwell_s).sum(axis=1) / (travel_s + dwell_s)
        for dwell_s in dwells_s
    ]
    dwell_index, best = np.unravel_index(np.argmax(rates), (len(rates), len(poses)))
    pose = Pose(*poses[best].tolist())
    return evaluate_view(sensor, particles, pose, float(travel_s[best]), dwells_s[dwell_index])


def _propose_views(sensor: Sensor, centres: Array, current_pose: Pose, zoom: float) -> Array:
    rig = sensor.rig
    positions = advance(centres, float(rig.compute_look_time(current_pose, current_pose._replace(zoom=zoom))))
    shifts = _SHIFTS * np.array(rig.lens.get_fov(zoom)) / 2
    pans, tilts = add_offset(positions, shifts[:, None]).reshape(-1, 2).T
    return np.column_stack(
        [rig.limits.clamp_pan(pans), tilts.clip(*rig.limits.tilt), np.full(len(pans), zoom)]
    )
