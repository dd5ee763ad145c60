"""Assigns measurements to tracks: one assignment over position, size and appearance."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from activesearch.geometry import Array, add_offset, compute_offset
from activesearch.tracking import motion_model
from activesearch.tracking.motion_model import SLOW_START, Prediction, get_sizes

_DEGREES_OF_FREEDOM = 8.0
"""Of the Student's t distribution of position errors, whose tails allow for a detector's outliers."""
_GATE_SIGMAS = 5.0
_MAX_DRIFT_WEIGHT, _DRIFT_ONSET_S = 0.1, 60.0
_MAX_SIZE_LOG_RATIO, _MIN_SIZE_LOG_RATIO = 0.7, -6.0
_MIN_POSE_SIGMA_SIZES = 0.15
"""A smaller pose error cannot move a measurement onto its neighbour's track."""
_INLIER_LOG_RATIO, _MAX_SHIFT_COUNT = 5.0, 64


@dataclass(frozen=True)
class Measurements:
    """Detections or blobs of one frame."""

    time: float
    boxes: Array
    """Rows of pan, tilt, width and height, in degrees."""
    variances: Array
    """Of the position, shaped (n, 2)."""
    log_size_sigma: float
    birth_densities: Array
    """The expected count of new objects per square of a measurement's size, at its position."""
    truncated_sides: Array
    """Which of the left, top, right and bottom sides end at the frame's border."""


@dataclass(frozen=True)
class Matches:
    """Pairs of a measurement's and a track's index, and what the filter needs to apply them."""

    measurement_indices: Array
    track_indices: Array
    offsets: Array
    posteriors: Array

    def __getitem__(self, index: Array) -> Matches:
        return Matches(*(values[index] for values in vars(self).values()))

    def apply(self, states: Array, prediction: Prediction, measurements: Measurements) -> Array:
        """Return the matched states, updated."""
        matched, variances = states[self.track_indices], measurements.variances[self.measurement_indices]
        motion_model.update(
            matched,
            prediction[self.track_indices],
            self.posteriors,
            self.offsets,
            variances,
            measurements.time,
        )
        return matched


def associate(
    measurements: Measurements,
    states: Array,
    prediction: Prediction,
    weights: Array,
    log_ratios: Array | float = 0.0,
    truncated_sides: Array | None = None,
) -> Matches:
    """Return the pairs that explain `measurements` better than new objects do.

    `weights` is the probability that each track exists under each hypothesis. `log_ratios`, shaped
    (measurements, tracks), is further evidence such as appearance, and -inf rules a pair out.
    """
    shape = len(measurements.boxes), len(states)
    centre_offsets = compute_offset(states["position"], measurements.boxes[:, None, :2])
    sizes = measurements.boxes[:, 2:].max(axis=1)
    reach = abs(prediction.offsets) + _GATE_SIGMAS * np.sqrt(prediction.position_variances)
    reach = reach.max(axis=(1, 2), initial=0) + get_sizes(states)
    own_reach = sizes + _GATE_SIGMAS * np.sqrt(measurements.variances.max(axis=1))
    distances = np.maximum(abs(centre_offsets[..., 0]), abs(centre_offsets[..., 1]))
    log_ratios = np.broadcast_to(log_ratios, shape)
    rows, columns = np.nonzero((distances <= reach + own_reach[:, None]) & (log_ratios > -np.inf))

    if truncated_sides is None:
        truncated_sides = np.zeros((len(states), 4), bool)
    extents, track_extents = measurements.boxes[rows, 2:], states["extent"][columns]
    sides = measurements.truncated_sides[rows] | truncated_sides[columns]
    offsets = _correct_for_truncation(centre_offsets[rows, columns], extents, track_extents, sides)

    variances = prediction.position_variances[columns] + measurements.variances[rows, None]
    squared_distances = (np.square(offsets[:, None] - prediction.offsets[columns]) / variances).sum(axis=-1)
    densities = (1 + squared_distances / _DEGREES_OF_FREEDOM) ** (-_DEGREES_OF_FREEDOM / 2 - 1)
    densities /= 2 * np.pi * np.sqrt(variances.prod(axis=-1))
    joint = weights[columns] * densities + 1e-300
    birth_densities = measurements.birth_densities[rows] / np.square(np.maximum(sizes[rows], 1e-6))
    scores = np.log(joint.sum(axis=1) / birth_densities) + log_ratios[rows, columns]
    scores += _compare_sizes(extents, track_extents, sides, measurements.log_size_sigma)

    score_matrix, pair_indices = np.zeros(shape), np.zeros(shape, int)
    score_matrix[rows, columns], pair_indices[rows, columns] = scores.clip(0), np.arange(len(rows))
    assigned = linear_sum_assignment(score_matrix, maximize=True)
    pairs = pair_indices[assigned][score_matrix[assigned] > 0]
    # Once the identity is settled, a drift is a fair explanation of the offset in any scene.
    joint = joint[pairs]
    gaps_s = abs(measurements.time - states["time"][columns[pairs]])
    drift_weights = _MAX_DRIFT_WEIGHT * gaps_s / (gaps_s + _DRIFT_ONSET_S)
    joint[:, SLOW_START] += drift_weights * densities[pairs, SLOW_START]
    posteriors = joint / joint.sum(axis=1, keepdims=True)
    return Matches(rows[pairs], columns[pairs], offsets[pairs], posteriors)


def remove_pose_error(measurements: Measurements, states: Array, pose_sigma: float) -> Measurements:
    """Subtract the offset from stationary tracks that the measurements share, if several agree on one."""
    positions, boxes = states["position"][states["stationary_probability"] > 0.5], measurements.boxes
    if min(len(positions), len(boxes)) < 2 or pose_sigma < _MIN_POSE_SIGMA_SIZES * boxes[:, 2:].max(1).min():
        return measurements
    offsets = compute_offset(positions, boxes[:, None, :2])
    rows, columns = np.nonzero(np.hypot(offsets[..., 0], offsets[..., 1]) < _GATE_SIGMAS * pose_sigma)
    offsets = offsets[rows, columns]
    shifts, radii = offsets[:_MAX_SHIFT_COUNT], boxes[rows, 2:].max(axis=1) / 3
    is_inlier = np.linalg.norm(offsets - shifts[:, None], axis=-1) < radii
    counts = is_inlier.sum(axis=1)
    if counts.max(initial=0) < 2:
        return measurements
    best = np.argmax(_INLIER_LOG_RATIO * counts - np.square(shifts / pose_sigma).sum(axis=1) / 2)
    centres = add_offset(boxes[:, :2], -offsets[is_inlier[best]].mean(axis=0))
    return replace(measurements, boxes=np.hstack([centres, boxes[:, 2:]]))


def _correct_for_truncation(offsets: Array, extents: Array, track_extents: Array, sides: Array) -> Array:
    """Measure each offset between the sides that neither box has truncated, or else by their gap."""
    is_low_truncated, is_high_truncated = sides[:, [0, 3]], sides[:, [2, 1]]
    half_growth = (extents - track_extents) / 2
    gaps = np.sign(offsets) * (abs(offsets) - (extents + track_extents) / 2).clip(0)
    conditions = [is_low_truncated & is_high_truncated, is_low_truncated, is_high_truncated]
    return np.asarray(np.select(conditions, [gaps, offsets + half_growth, offsets - half_growth], offsets))


def _compare_sizes(extents: Array, track_extents: Array, sides: Array, log_size_sigma: float) -> Array:
    """Return the log likelihood ratio from the longer sides; 0 where either box is truncated."""
    growth = np.log(np.maximum(extents.max(axis=1), 1e-6) / np.maximum(track_extents.max(axis=1), 1e-6))
    log_ratios = _MAX_SIZE_LOG_RATIO - 2 * np.log1p(np.square(growth / log_size_sigma) / 3)
    return np.where(sides.any(axis=1), 0, np.maximum(log_ratios, _MIN_SIZE_LOG_RATIO))
