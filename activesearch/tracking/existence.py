"""The probability that a tracked object is still there, from the frames that should have shown it.

A track keeps a likelihood for each position sample of each motion hypothesis. A frame without a detection
lowers those of the samples that it shows, so a look at one part of the predicted area rules out only that.
"""

from collections.abc import Callable

import numpy as np

from activesearch.geometry import Array
from activesearch.tracking.motion_model import SAMPLE_OFFSETS, STATIONARY, Prediction, get_sizes, is_moving

type AreaTest = Callable[[Array, Array], Array]
"""Returns whether pans and tilts lie in an area."""

EXISTENCE_FIELDS = [
    ("miss_likelihood", np.float32, (4, len(SAMPLE_OFFSETS))),
    ("miss_time", float),  # of the last frame that showed its last position
    ("miss_count", int),  # frames since its last detection that showed its last position
    ("is_suspect", bool),  # whether motion detection suggests that it has left
]
MIN_EXISTENCE = 0.05
MIN_ABSENCE_S, MIN_MISS_COUNT = 10.0, 4
"""An object is gone once its existence is below `MIN_EXISTENCE` and it has been unseen for this long. One
that was stationary must also have been missed in this many frames."""
MISS_CORRELATION_S = 2.3
"""Misses have causes that last, such as occlusion. Only frames this far apart count as independent."""
_MISS_PROBABILITY = 0.2
_MIN_DEPARTURE_PROBABILITY, _MOVING_DEPARTURE_PROBABILITY, _MAX_DEPARTURE_PROBABILITY = 0.02, 0.1, 0.5
_MIN_STAY_S, _MAX_STAY_S = 500.0, 1500.0
"""An object is expected to stay for as long again as it has been tracked, within these limits."""
_LOST_SIZES = 12.0
"""An object whose position is this uncertain cannot be recognized again, which counts as a departure."""


def reset_misses(states: Array, rows: Array | slice = slice(None)) -> None:
    states["miss_likelihood"][rows], states["is_suspect"][rows] = 1, False
    states["miss_time"][rows], states["miss_count"][rows] = states["time"][rows], 0


def may_have_gone(states: Array, time: float) -> Array:
    """Return which tracks can be deleted once their existence is low: missed ones, and those on the move."""
    is_doubtful = (states["miss_count"] >= MIN_MISS_COUNT) | (states["stationary_probability"] < 0.9)
    return np.asarray(is_doubtful & (time - states["time"] >= MIN_ABSENCE_S))


def record_misses(states: Array, rows: Array, is_visible: Array, time: float) -> None:
    """Apply a frame that showed the samples `is_visible` of the tracks `rows`, and did not detect them."""
    independence = np.clip((time - states["miss_time"][rows]) / MISS_CORRELATION_S, 0, 1)
    states["miss_likelihood"][rows] *= _MISS_PROBABILITY ** (is_visible * independence[:, None, None])
    states["miss_time"][rows] = np.maximum(states["miss_time"][rows], time)
    states["miss_count"][rows] += is_visible[:, STATIONARY].any(axis=1)


def compute_departure_prior(states: Array, time: float) -> Array:
    """Return the probability that each object has left since it was seen, before any miss is counted."""
    unseen_s = np.maximum(time - states["time"], 0)
    stay_s = np.minimum(_MIN_STAY_S + states["time"] - states["first_time"], _MAX_STAY_S)
    base = np.where(is_moving(states), _MOVING_DEPARTURE_PROBABILITY, _MIN_DEPARTURE_PROBABILITY)
    prior = np.minimum(base + unseen_s / (unseen_s + stay_s), _MAX_DEPARTURE_PROBABILITY)
    return np.where(states["is_suspect"], _MAX_DEPARTURE_PROBABILITY, prior)


def compute_sample_weights(
    states: Array, prediction: Prediction, positions: Array, is_monitored: AreaTest, time: float
) -> Array:
    """Return the posterior probability of each of `positions`. A track's sum is its existence."""
    departure = compute_departure_prior(states, time)[:, None, None]
    weights = (
        (1 - departure) * prediction.weights[..., None] / len(SAMPLE_OFFSETS) * states["miss_likelihood"]
    )
    motion_variances = (prediction.position_variances - prediction.position_variances[:, :1]).max(axis=-1)
    is_located = np.exp(-motion_variances / np.square(_LOST_SIZES * get_sizes(states))[:, None])[..., None]
    is_inside = is_monitored(positions[..., 0], positions[..., 1])
    # An object that was found outside, as at a cue, has not left by staying there.
    is_inside[~is_monitored(*states["origin"].T), STATIONARY] = True
    return np.asarray(
        weights * is_located * is_inside / (weights.sum(axis=(1, 2), keepdims=True) + departure)
    )
