"""Tracks of blobs that no recognizer has labelled."""

import math

import numpy as np

from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Rig, add_offset
from activesearch.tracking import motion_model
from activesearch.tracking.association import Measurements, associate
from activesearch.tracking.motion_model import SAMPLE_OFFSETS, get_sizes

CANDIDATE = np.dtype(
    [
        *motion_model.STATE_FIELDS,
        ("colour", float, 3),
        ("contrast", float),
        ("salience", float),
        ("support", float),  # the candidate is confirmed at 1
        ("miss_count", int),
        ("coverage", float, len(SAMPLE_OFFSETS)),  # of each position and size sample, by recognized frames
    ]
)
_MOBILITY = 0.3
_BLOB_NOISE_SIZES, _BLOB_LOG_SIZE_SIGMA = 0.2, 0.5
_BLOB_BIRTH_DENSITY = 0.003
_CONFIRMING_AREA_PX, _CONFIRMING_FRAME_COUNT = 50, 3
"""A blob is a candidate at once if it has this area. A smaller one may be a glint, and needs more frames."""
_MAX_MISS_COUNT = 3
_MAX_UNSEEN_PATH_SIZES = 30.0
_MAX_CANDIDATE_COUNT = 300
_SMOOTHING_RATE = 0.3
_RECALL = 0.85
"""The probability that one frame detects a target that it covers."""
_COVERAGE_PATH_SIZES = 20.0


def measure_blobs(rig: Rig, time: float, blobs: Array) -> Measurements:
    pixel_deg = math.degrees(1 / rig.lens.get_focal_length())
    sigmas = _BLOB_NOISE_SIZES * blobs["box"][:, 2:].max(axis=1, keepdims=True) + pixel_deg / 2
    return Measurements(
        time,
        blobs["box"],
        np.square(sigmas).repeat(2, axis=1),
        _BLOB_LOG_SIZE_SIGMA,
        np.full(len(blobs), _BLOB_BIRTH_DENSITY),
        np.zeros((len(blobs), 4), bool),
    )


def predict_candidates(states: Array, time: float) -> motion_model.Prediction:
    return motion_model.predict(states, time, _MOBILITY)


def estimate_velocities(measurements: Measurements, candidates: Array) -> Array:
    """Return the velocity of the candidate that each measurement matches, or NaN where there is none."""
    prediction = predict_candidates(candidates, measurements.time)
    matches = associate(measurements, candidates, prediction, prediction.weights)
    velocities = np.full((len(measurements.boxes), 2), np.nan)
    velocities[matches.measurement_indices] = motion_model.get_velocities(candidates[matches.track_indices])
    return velocities


class CandidateTracker:
    """`states` has a row of `CANDIDATE` for each."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.states = np.zeros(0, CANDIDATE)

    def apply_blobs(self, frame: Frame, blobs: Array) -> None:
        """Update, create and delete candidates from the blobs of a wide frame."""
        states, measurements = self.states, measure_blobs(self._rig, frame.time, blobs)
        if not (len(states) or len(blobs)):
            return
        prediction = predict_candidates(states, frame.time)
        # An unconfirmed blob is matched only where it was predicted, or glints would chain into tracks.
        weights = prediction.weights * np.minimum(states["support"], 1)[:, None] ** 2
        matches = associate(measurements, states, prediction, weights)
        matched = matches.apply(states, prediction, measurements)
        # A rejection says less once the blob has moved or grown, as one that is entering the view does.
        earlier = states[matches.track_indices]
        paths = np.hypot(*(motion_model.get_velocities(matched) * (frame.time - earlier["time"])[:, None]).T)
        matched["coverage"] *= np.exp(-paths / (_COVERAGE_PATH_SIZES * get_sizes(matched)))[:, None]
        self._absorb_blobs(matched, blobs[matches.measurement_indices], _SMOOTHING_RATE)

        is_new = ~np.isin(np.arange(len(blobs)), matches.measurement_indices)
        new = motion_model.create_states(
            CANDIDATE, blobs["box"][is_new], measurements.variances[is_new], frame.time
        )
        self._absorb_blobs(new, blobs[is_new], 1.0)

        missed = np.delete(states, matches.track_indices)
        paths = motion_model.get_velocities(missed) * (frame.time - missed["time"])[:, None]
        missed["miss_count"] += self._rig.lens.contains_direction(
            frame.pose, *add_offset(missed["position"], paths).T
        )
        is_alive = missed["miss_count"] < np.where(missed["support"] >= 1, _MAX_MISS_COUNT, 1)
        is_alive &= np.hypot(*paths.T) < _MAX_UNSEEN_PATH_SIZES * get_sizes(missed)
        self.states = np.concatenate([matched, new, missed[is_alive]])[:_MAX_CANDIDATE_COUNT]

    def raise_coverage(self, rows: Array, coverage: Array) -> None:
        self.states["coverage"][rows] += _RECALL * (coverage - self.states["coverage"][rows]).clip(0)

    def remove(self, rows: Array) -> None:
        self.states = np.delete(self.states, rows)

    @staticmethod
    def _absorb_blobs(states: Array, blobs: Array, rate: float) -> None:
        states["extent"] += rate * (blobs["box"][:, 2:] - states["extent"])
        for name in "colour", "contrast", "salience":
            states[name] += rate * (blobs[name] - states[name])
        states["support"] += np.where(
            blobs["area_px"] >= _CONFIRMING_AREA_PX, 1, 1.001 / _CONFIRMING_FRAME_COUNT
        )
        states["miss_count"] = 0
        motion_model.set_velocities(states, blobs["velocity"])
