"""The numeric state of the tracks, as rows of one array, and its prediction to a given time."""

from dataclasses import dataclass

import numpy as np

from activesearch.camera.protocol import Frame
from activesearch.geometry import AngularBox, Array, Lens, add_offset, compute_offset
from activesearch.tracking import appearance, existence, motion_model
from activesearch.tracking.association import Matches, Measurements
from activesearch.tracking.motion_model import Prediction, get_sizes

TRACK_STATE = np.dtype(
    [
        *motion_model.STATE_FIELDS,
        *existence.EXISTENCE_FIELDS,
        ("truncated_sides", bool, 4),  # those that have only been seen at a frame's border
        ("descriptor", np.float32, appearance.DESCRIPTOR_LENGTH),
        ("detection_time", float),
        ("detection_count", int),
        ("min_px", float),  # the least size in a frame at which the recognizer can be relied on to detect it
        ("first_miss_px", float),  # its size in the first frame that missed it, or 0
        ("has_been_central", bool),  # whether a frame has held it well away from the border
        ("has_strayed", bool),  # whether its blob has moved by more than its size since its last event
        ("has_blob", bool),  # whether it was last seen by motion detection
    ]
)
RELIABLE_SIZE_FRACTION = 0.9
"""An object that was detected at some size is expected to be detected at this fraction of it."""
_UNRELIABLE_SIZE_FACTOR = 1.2
_SMOOTHING_RATE = 0.3
_CENTRAL_ZOOM_FACTOR = 1.3


@dataclass(frozen=True)
class TrackSnapshot:
    """Copies of some rows, predicted to one time. `positions` and `weights` are by hypothesis and sample."""

    rows: Array
    states: Array
    prediction: Prediction
    positions: Array
    weights: Array

    @property
    def existence(self) -> Array:
        return np.asarray(self.weights.sum(axis=(1, 2)))


def get_box(state: Array) -> AngularBox:
    return AngularBox(*state["position"].tolist(), *state["extent"].tolist())


def compute_sizes_px(states: Array, lens: Lens, zoom: float) -> Array:
    return np.asarray(np.radians(get_sizes(states)) * lens.get_focal_length(zoom))


def find_overlaps(boxes: Array, positions: Array, extents: Array) -> Array:
    """Return whether the centre of each angular box is in each object, grown by a quarter on each side."""
    return np.asarray((abs(compute_offset(positions, boxes[:, None, :2])) < 0.75 * extents).all(axis=-1))


def fuse_detections(
    snapshot: TrackSnapshot,
    matches: Matches,
    measurements: Measurements,
    descriptors: Array,
    view: tuple[Lens, Frame],
) -> Array:
    """Return the matched states of `snapshot`, updated by their detections."""
    (lens, frame), indices = view, matches.measurement_indices
    boxes, sides = measurements.boxes[indices], measurements.truncated_sides[indices]
    states = matches.apply(snapshot.states, snapshot.prediction, measurements)
    rates = np.where(sides.any(axis=1), 0, _SMOOTHING_RATE)[:, None]
    states["extent"] += rates * (boxes[:, 2:] - states["extent"])
    for row in np.flatnonzero(states["truncated_sides"].any(axis=1)):
        _extend_box(states[row], boxes[row], sides[row])
    old, new = states["descriptor"], descriptors[indices]
    blended = old + _SMOOTHING_RATE * (new - old)
    states["descriptor"] = np.where(np.isnan(blended), np.fmax(old, new), blended)

    # If it was there all along, frames that show it no larger than the one that missed it prove nothing.
    sizes_px = compute_sizes_px(states, lens, frame.pose.zoom)
    unreliable_px = _UNRELIABLE_SIZE_FACTOR * states["first_miss_px"]
    was_overlooked = (matches.posteriors[:, motion_model.STATIONARY] > 0.5) & (sizes_px > unreliable_px)
    min_px = np.maximum(states["min_px"], unreliable_px * was_overlooked)
    states["min_px"] = np.minimum(min_px, RELIABLE_SIZE_FRACTION * sizes_px)

    central_view = frame.pose._replace(zoom=_CENTRAL_ZOOM_FACTOR * frame.pose.zoom)
    states["has_been_central"] |= lens.contains_direction(central_view, *states["position"].T)
    states["first_miss_px"], states["has_blob"], states["has_strayed"] = 0, False, False
    states["detection_time"] = frame.time
    states["detection_count"] += 1
    existence.reset_misses(states)
    return states


def _extend_box(state: Array, box: Array, truncated_sides: Array) -> None:
    """Move each truncated side of `state` to the same side of `box`, unless that is a shorter truncation."""
    x, y = compute_offset(state["position"], box[:2])
    own_sides, other_sides = np.tile(state["extent"], 2) / 2, np.tile(box[2:], 2) / 2 + (-x, y, x, -y)
    is_replaced = state["truncated_sides"] & ((other_sides > own_sides) | ~truncated_sides)
    left, top, right, bottom = np.where(is_replaced, other_sides, own_sides)
    state["position"] = add_offset(state["position"], np.array([right - left, top - bottom]) / 2)
    state["extent"] = abs(left + right), abs(top + bottom)
    state["truncated_sides"] = np.where(is_replaced, truncated_sides, state["truncated_sides"])
