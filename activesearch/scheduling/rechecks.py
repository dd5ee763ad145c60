"""The gain from another look at tracks that may have gone, have moved, or were seen only in part."""

from collections.abc import Sequence

import numpy as np

from activesearch.geometry import Array
from activesearch.planning.particles import PARTICLE, Exposure, Sensor, Source
from activesearch.tracking import existence
from activesearch.tracking.motion_model import get_sizes, is_moving
from activesearch.tracking.tracker import Tracker

_DOUBT_GAIN, _ROUTINE_GAIN, _VERIFY_GAIN, _FOLLOW_GAIN = 0.3, 0.12, 0.12, 0.12
"""What settling one object is worth, where finding a target that would otherwise be lost is worth 1."""
_ROUTINE_DEPARTURE_PROBABILITY = 0.4
"""An object is rechecked once it is this likely to have left unnoticed."""
_SETTLED_S, _GLIMPSED_FACTOR = 5.0, 0.03
_ZOOM_HEADROOM = 1.5
"""A track's size may be overestimated, and a look at too low a zoom would count as a miss."""


def build_track_particles(
    sensor: Sensor, tracker: Tracker, time: float, pending: Sequence[Exposure], follow_s: float
) -> Array:
    """Return particles for the tracks that are due a look at `time`."""
    states = tracker.states
    moving = is_moving(states)
    # Among moving objects, one that was only glimpsed has most likely walked on.
    is_settled = states["detection_time"] - states["first_time"] > _SETTLED_S
    is_settled |= not tracker.has_moving_blobs
    is_doubted = (states["is_suspect"] | (states["first_miss_px"] > 0)) & ~moving
    is_overdue = existence.compute_departure_prior(states, time) >= _ROUTINE_DEPARTURE_PROBABILITY
    is_partial = states["truncated_sides"].any(axis=1) & ~states["has_been_central"] & ~moving
    has_strayed = states["has_strayed"] & (time - states["detection_time"] >= follow_s)
    conditions = [is_doubted, is_partial, has_strayed, is_overdue]
    rows = np.flatnonzero(np.logical_or.reduce(conditions))
    if not len(rows):
        return np.zeros(0, PARTICLE)
    gains = np.select(conditions, [_DOUBT_GAIN, _VERIFY_GAIN, _FOLLOW_GAIN, _ROUTINE_GAIN])
    gains *= np.where(is_settled, 1, _GLIMPSED_FACTOR)

    snapshot = tracker.take_snapshot(time, rows)
    states, weights = snapshot.states, snapshot.weights
    particles = np.zeros(weights.shape, PARTICLE)
    particles["position"] = snapshot.positions
    particles["velocity"] = snapshot.prediction.velocities[:, :, None]
    sizes = get_sizes(states)
    min_zooms = sensor.compute_min_zooms(sizes, states["min_px"])
    min_zooms = np.where(min_zooms > 1, np.minimum(min_zooms * _ZOOM_HEADROOM, sensor.rig.lens.max_zoom), 1)
    particles["size"], particles["min_zoom"] = sizes[:, None, None], min_zooms[:, None, None]
    source_codes = np.select(conditions, [Source.RECHECK, Source.VERIFY, Source.FOLLOW, Source.RECHECK])
    particles["source"] = source_codes[rows, None, None]
    # A track that is almost ruled out is worth as much to settle as one in doubt.
    particles["weight"] = (
        weights * (gains[rows] / np.maximum(snapshot.existence, existence.MIN_EXISTENCE))[:, None, None]
    )
    particles = particles[particles["weight"] > 1e-4]
    if pending:
        particles["coverage"] = sensor.compute_past_coverage(particles, pending, time).max(axis=0)
    return particles
