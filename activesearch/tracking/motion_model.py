"""A multiple-model Kalman filter over rows of `STATE`, for gaps from a frame to hours.

Each prediction starts from the last measurement and keeps four hypotheses apart: the object is stationary,
keeps its velocity, starts to drift, or starts a fast move. An update merges them again. So a parked object's
gate stays as small as its measurement error, however long it goes unseen.

Offsets and velocities are in degrees right and up, and the two axes are filtered independently. Noise scales
with the object's size, which is its longer side.
"""

from dataclasses import dataclass

import numpy as np

from activesearch.geometry import Array, add_offset

STATIONARY, CONSTANT_VELOCITY, SLOW_START, FAST_START = range(4)
_HYPOTHESIS_COUNT = 4
_START_SPEEDS = np.array([0.03, 0.6])
"""The standard deviation of the velocity after a slow and a fast start, in sizes per second."""
_PERSISTENCE_SIZES = 25.0
"""The length of path over which a moving object forgets its velocity, in sizes."""
_MANOEUVRE_AGE_FACTOR = 5.0
"""An object that has been tracked for T seconds is as likely as not to manoeuvre within this times T."""
_MOVING_MANOEUVRE_FACTOR = 0.15
"""An object that is under way changes course this much less often than a stationary one starts."""
_STOP_FRACTION = 0.2
"""The fraction of a moving object's manoeuvres that are stops."""
_FLOW_NOISE_FRACTION = 0.3
_SWAY_SIZES = 0.03
"""How far a stationary object strays between frames."""
MOVING_SPEED = 0.1
"""The speed above which an object counts as traffic, in sizes per second."""

_ANGLES = np.arange(8) * np.pi * 3 / 4
SAMPLE_OFFSETS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) * np.tile([0.75, 1.85], 4)[:, None]
"""Fixed samples of a unit Gaussian, which stand for the position under each hypothesis."""

STATE_FIELDS = [
    ("time", float),  # of the last measurement
    ("first_time", float),
    ("position", float, 2),  # pan and tilt
    ("origin", float, 2),  # the first position
    ("extent", float, 2),  # width and height, in degrees
    ("velocity", float, 2),  # given that it moves
    ("position_variance", float, 2),
    ("covariance", float, 2),  # of position and velocity
    ("velocity_variance", float, 2),
    ("stationary_probability", float),
]


@dataclass(frozen=True)
class Prediction:
    """The hypotheses of some states at one time. `weights` is (n, 4), and the other arrays are (n, 4, 2)."""

    weights: Array
    offsets: Array
    """From the last position."""
    velocities: Array
    position_variances: Array
    covariances: Array
    velocity_variances: Array

    def __getitem__(self, index: Array) -> Prediction:
        return Prediction(*(values[index] for values in vars(self).values()))

    def sample_positions(self, states: Array) -> Array:
        """Return pans and tilts, shaped (n, 4, samples, 2)."""
        deviations = np.sqrt(self.position_variances)[:, :, None] * SAMPLE_OFFSETS
        return add_offset(states["position"][:, None, None], self.offsets[:, :, None] + deviations)


def get_sizes(states: Array) -> Array:
    """Return the longer side of each object, in degrees."""
    return np.asarray(np.maximum(states["extent"].max(axis=-1), 1e-6))


def get_velocities(states: Array) -> Array:
    """Return the expected velocity of each object."""
    return np.asarray(states["velocity"] * (1 - states["stationary_probability"])[:, None])


def is_moving(states: Array) -> Array:
    return np.asarray(np.hypot(*get_velocities(states).T) > MOVING_SPEED * get_sizes(states))


def create_states(dtype: np.dtype, boxes: Array, variances: Array, time: float) -> Array:
    """Return states for angular boxes that have been measured once, and so have no velocity yet."""
    states = np.zeros(len(boxes), dtype)
    states["time"] = states["first_time"] = time
    states["position"] = states["origin"] = boxes[:, :2]
    states["extent"], states["position_variance"] = boxes[:, 2:], variances
    states["stationary_probability"] = 1
    return states


def predict(states: Array, time: float, mobility: float) -> Prediction:
    """Predict to `time`. `mobility` is the probability that an object of this scene moves at all."""
    count, sizes = len(states), get_sizes(states)[:, None]
    elapsed_s = time - states["time"]
    gap_s, age_s = abs(elapsed_s), states["time"] - states["first_time"]
    stationary = states["stationary_probability"]
    manoeuvre = np.maximum(mobility, (1 - stationary) / 2) * (gap_s + 1e-9)
    manoeuvre /= gap_s + 1e-9 + _MANOEUVRE_AGE_FACTOR * age_s
    manoeuvre *= stationary + (1 - stationary) * _MOVING_MANOEUVRE_FACTOR
    stop = manoeuvre * (1 - stationary) * _STOP_FRACTION
    slow = manoeuvre * stationary / 2
    steady = 1 - manoeuvre
    weights = np.column_stack(
        [steady * stationary + stop, steady * (1 - stationary), slow, manoeuvre - stop - slow]
    )

    velocities, covariances, velocity_variances = np.zeros((3, count, _HYPOTHESIS_COUNT, 2))
    velocities[:, CONSTANT_VELOCITY] = states["velocity"]
    covariances[:, CONSTANT_VELOCITY] = states["covariance"]
    velocity_variances[:, CONSTANT_VELOCITY] = states["velocity_variance"]
    velocity_variances[:, SLOW_START:] = np.square(sizes * _START_SPEEDS)[..., None]

    # White-noise acceleration, whose intensity makes the velocity decorrelate over `_PERSISTENCE_SIZES`.
    speeds = np.sqrt((np.square(velocities) + velocity_variances).sum(axis=-1))
    intensity = (speeds**3 / (_PERSISTENCE_SIZES * sizes))[..., None]
    gap = gap_s[:, None, None]
    position_variances = states["position_variance"][:, None] + np.square(_SWAY_SIZES * sizes)[..., None]
    position_variances = position_variances + gap * (2 * covariances + gap * velocity_variances)
    return Prediction(
        weights,
        velocities * elapsed_s[:, None, None],
        velocities,
        position_variances + intensity * gap**3 / 3,
        covariances + gap * velocity_variances + intensity * gap**2 / 2,
        velocity_variances + intensity * gap,
    )


def update(
    states: Array, prediction: Prediction, posteriors: Array, offsets: Array, variances: Array, time: float
) -> None:
    """Apply one measured offset from the last position to each state, in place.

    `posteriors` weighs the hypotheses given the measurement, and `variances` is the measurement noise.
    """
    innovations = offsets[:, None] - prediction.offsets
    innovation_variances = prediction.position_variances + variances[:, None]
    position_gains = prediction.position_variances / innovation_variances
    velocity_gains = prediction.covariances / innovation_variances
    positions = prediction.offsets + position_gains * innovations
    velocities = prediction.velocities + velocity_gains * innovations

    weights = posteriors[..., None]
    position = (weights * positions).sum(axis=1)
    position_spread = positions - position[:, None]
    position_variances = prediction.position_variances * (1 - position_gains) + position_spread**2

    moving_weights = weights[:, CONSTANT_VELOCITY:] + 1e-12
    moving_weights /= moving_weights.sum(axis=1, keepdims=True)

    def average_moving(values: Array) -> Array:
        return np.asarray((moving_weights * values[:, CONSTANT_VELOCITY:]).sum(axis=1))

    velocity = average_moving(velocities)
    velocity_spread = velocities - velocity[:, None]
    velocity_variances = prediction.velocity_variances - velocity_gains * prediction.covariances
    states["position"] = add_offset(states["position"], position)
    states["position_variance"] = (weights * position_variances).sum(axis=1)
    states["velocity"] = velocity
    states["velocity_variance"] = average_moving(velocity_variances + velocity_spread**2)
    covariance = average_moving(prediction.covariances * (1 - position_gains))
    states["covariance"] = np.minimum(
        covariance, np.sqrt(states["position_variance"] * states["velocity_variance"])
    )
    states["stationary_probability"], states["time"] = posteriors[:, STATIONARY], time


def set_velocities(states: Array, velocities: Array) -> None:
    """Fuse velocities from optical flow into the states, in place. Rows of NaN are skipped."""
    speeds = np.hypot(*velocities.T)
    rows = np.flatnonzero(speeds > MOVING_SPEED * get_sizes(states))
    variances = np.square(_FLOW_NOISE_FRACTION * speeds + MOVING_SPEED * get_sizes(states))[rows, None]
    stationary = states["stationary_probability"][rows, None]
    prior_variances = states["velocity_variance"][rows] + stationary * 100 * variances
    gains = prior_variances / (prior_variances + variances)
    states["velocity"][rows] += gains * (velocities[rows] - states["velocity"][rows])
    states["velocity_variance"][rows] = gains * variances
    states["covariance"][rows] *= 1 - gains
    states["stationary_probability"][rows] *= 0.1
    # A measured velocity is worth a second of tracking, so the next prediction trusts it.
    states["first_time"][rows] = np.minimum(states["first_time"][rows], states["time"][rows] - 1)
