"""Follows tracks by their blobs in wide frames, where they are too small for the recognizer."""

from typing import NamedTuple

import numpy as np

from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Rig, add_offset, compute_offset
from activesearch.perceive.motion import Motion
from activesearch.tracking import existence
from activesearch.tracking.association import associate
from activesearch.tracking.candidates import measure_blobs
from activesearch.tracking.motion_model import get_sizes, get_velocities
from activesearch.tracking.track_state import TrackSnapshot, compute_sizes_px, find_overlaps

_ISOLATION_SIZES = 3.0
"""A blob moves a track only if no other blob is this close to it."""


class BlobMatches(NamedTuple):
    states: Array
    """Those of the snapshot, updated."""
    unexplained_blobs: Array


def match_blobs(rig: Rig, frame: Frame, motion: Motion, snapshot: TrackSnapshot) -> BlobMatches:
    """Update the tracks that have an isolated blob, and suspect those whose blob or image has vanished."""
    states, blobs = snapshot.states.copy(), motion.blobs
    measurements, unseen_s = measure_blobs(rig, frame.time, blobs), frame.time - states["time"]
    matches = associate(measurements, states, snapshot.prediction, snapshot.weights.sum(axis=2))
    positions = add_offset(states["position"], get_velocities(states) * unseen_s[:, None])
    is_unresolved = compute_sizes_px(states, rig.lens, frame.pose.zoom) < states["min_px"]

    is_recent = unseen_s < existence.MISS_CORRELATION_S
    is_explained = find_overlaps(blobs["box"], positions[is_recent], states["extent"][is_recent]).any(axis=1)
    is_explained[matches.measurement_indices] = True

    has_vanished = find_overlaps(motion.vacated, positions, 2 * states["extent"]).any(axis=0)
    has_vanished |= states["has_blob"] & (unseen_s > existence.MIN_ABSENCE_S)
    states["is_suspect"] |= has_vanished & rig.lens.contains_direction(frame.pose, *positions.T)

    centres = blobs["box"][:, :2]
    distances = np.linalg.norm(compute_offset(centres[matches.measurement_indices, None], centres), axis=-1)
    is_close = distances < _ISOLATION_SIZES * get_sizes(states)[matches.track_indices, None]
    followed = matches[(is_close.sum(axis=1) == 1) & is_unresolved[matches.track_indices]]
    updated = followed.apply(states, snapshot.prediction, measurements)
    updated["has_blob"], updated["first_miss_px"] = True, 0
    existence.reset_misses(updated)
    states[followed.track_indices] = updated
    return BlobMatches(states, blobs[~is_explained])
