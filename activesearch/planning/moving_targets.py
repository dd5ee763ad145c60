"""The belief about undetected targets that move or arrive: candidates in sight, and traffic out of it."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from activesearch.camera.protocol import Frame
from activesearch.geometry import Array, Pose, add_offset, compute_offset
from activesearch.planning.candidate_model import CandidateClassifier, compute_features
from activesearch.planning.particles import PARTICLE, Exposure, Sensor, Source, advance
from activesearch.planning.size_model import SizeModel
from activesearch.planning.traffic_map import SIGHTING, TrafficMap
from activesearch.tracking.candidates import CandidateTracker, predict_candidates
from activesearch.tracking.motion_model import (
    CONSTANT_VELOCITY,
    SAMPLE_OFFSETS,
    STATIONARY,
    get_sizes,
    get_velocities,
    is_moving,
)
from activesearch.tracking.observations import FrameObservations
from activesearch.tracking.track_state import RELIABLE_SIZE_FRACTION
from activesearch.zones.search_area import SearchArea

_SAMPLE_COUNT = len(SAMPLE_OFFSETS)
_SIZE_OFFSETS = ndtri((np.array([3, 6, 0, 5, 2, 7, 4, 1]) + 0.5) / _SAMPLE_COUNT)
"""Quantiles of a unit Gaussian, which stand for the uncertainty of a size."""
_RECOGNIZED_LOG_SIZE_SIGMA = 0.04
_COVERAGE_PATH_SIZES = 20.0
"""Coverage is forgotten over this length of travel, because paths are not straight."""
_CANDIDATE_PATH_SIZES = 6.0
"""Over this length of unseen travel, a candidate's weight passes back to the traffic map."""
_SPARSE_TRAFFIC_COUNT = 0.3
"""With fewer movers than this at a time, the map shows single trips rather than lanes, and is discounted."""
_MAX_EXPOSURE_COUNT = 24
_EXPOSURE_GAP_S, _MAX_EXPOSURE_S = 1.5, 30.0
_TRAFFIC_INTERVAL_S, _MAX_SIGHTING_AGE_S = 0.9, 0.5
_MATCH_SIZES = 0.6
"""A detection explains a candidate that may be within this many of the detection's sizes."""
_MIN_REJECTION_COVERAGE = 0.25
_TARGET_AREA_SIZES, _MAX_GROUP_COUNT = 0.5, 3
"""The area that a target takes up in a blob, in squares of its size; and the most that one blob holds."""
_LINGERING_GAIN = 0.6
"""The gain from a candidate that is not travelling, and so is less likely to be lost."""
_SWAY_GRACE_S, _MAX_SWAY_SIZES = 2.0, 3.0
_SWAY_PATH_RATIO = 0.25
"""Something whose net displacement is less than this fraction of its path sways, and is not traffic."""


class MovingTargetBelief:
    """Owns the candidates, the traffic map and the record of what the recognizer has seen."""

    def __init__(self, sensor: Sensor, area: SearchArea) -> None:
        self._sensor, self._lens, self._area = sensor, sensor.rig.lens, area
        self._candidates = CandidateTracker(sensor.rig)
        self._classifier, self._size_model = CandidateClassifier(), SizeModel(self._lens.hfov)
        self._traffic = TrafficMap(self._lens)
        self._traffic_time, self._traffic_pose = -np.inf, Pose()
        self._traffic_particles: Array | None = None
        self._exposures: deque[Exposure] = deque(maxlen=_MAX_EXPOSURE_COUNT)
        self._motion_exposures: deque[Exposure] = deque(maxlen=_MAX_EXPOSURE_COUNT)

    @property
    def candidates(self) -> Array:
        """A copy of the confirmed candidates."""
        return self._candidates.states[self._candidates.states["support"] >= 1]

    def apply_blobs(self, frame: Frame, blobs: Array, tracks: Array) -> None:
        """Take the blobs of a wide frame that no track explains, and the states of the tracks."""
        if len(blobs):
            blobs = blobs[self._area.contains_direction(*blobs["box"][:, :2].T)]
        self._candidates.apply_blobs(frame, blobs)
        _record_exposure(self._motion_exposures, frame)
        self._learn_traffic(frame, self.candidates, tracks)

    def apply_result(self, observations: FrameObservations, tracks: Array, is_wide: bool) -> None:
        """Learn from a recognized frame, given the states of the tracks after it."""
        frame = observations.frame
        detections = [item for item in observations.observations if item.is_confident]
        _record_exposure(self._exposures, frame)
        if new_boxes := [item.angular_box for item in detections if item.is_new]:
            self._size_model.add_boxes(np.array(new_boxes))
            self._traffic_particles = None
        focal_length = self._lens.get_focal_length(frame.pose.zoom)
        typical_px = np.radians(self._size_model.get_typical_size()) * focal_length
        is_unresolved = 0 < typical_px < RELIABLE_SIZE_FRACTION * self._sensor.size_range_px[0]
        if not (is_wide or is_unresolved):
            has_velocities = frame.pose == self._traffic_pose
            self._learn_traffic(frame, self.candidates[:0], tracks, has_velocities)
        self._label_candidates(frame, np.reshape([item.angular_box for item in detections], (-1, 4)), is_wide)

    def _label_candidates(self, frame: Frame, boxes: Array, is_wide: bool) -> None:
        """Label the candidates that `frame` covered by whether one of the detected `boxes` is at each."""
        rows = np.flatnonzero(self._candidates.states["support"] >= 1)
        if not len(rows):
            return
        candidates, exposure = self._candidates.states[rows], Exposure(frame.pose, frame.time, frame.time)
        particles = self._sample_candidates(candidates, frame.time)
        coverage = self._sensor.compute_past_coverage(particles.ravel(), [exposure], frame.time)
        coverage = coverage.reshape(particles.shape)
        added_coverage = (coverage - candidates["coverage"]).clip(0).mean(axis=1)
        self._candidates.raise_coverage(rows, coverage)
        if not (len(boxes) or is_wide):
            self._size_model.add_empty_view(float(added_coverage @ particles["weight"].sum(axis=1)))

        offsets = compute_offset(particles["position"].astype(float)[:, :, None], boxes[:, :2])
        distances, sizes = np.linalg.norm(offsets, axis=-1).min(axis=1), boxes[:, 2:].max(axis=1)
        is_near = distances < _MATCH_SIZES * sizes + 3 * self._sensor.rig.aim_error
        # An object much smaller than the blob is not its cause.
        is_detected = (is_near & (sizes > get_sizes(candidates)[:, None] / 3)).any(axis=1)
        is_labelled = added_coverage >= np.where(is_detected, 1e-3, _MIN_REJECTION_COVERAGE)
        if is_labelled.any():
            features = compute_features(self._lens, candidates[is_labelled])
            confidences = np.where(is_detected, 1, added_coverage)[is_labelled]
            self._classifier.add_labels(features, is_detected[is_labelled], confidences)
            self._traffic_particles = None
        self._candidates.remove(rows[is_detected & (coverage.mean(axis=1) >= 0.5)])

    def build_particles(self, time: float, pending: Sequence[Exposure]) -> Array:
        """Return the undetected targets at `time`, as if the `pending` frames had been answered."""
        traffic_particles = self._apply_zone_weights(self._build_traffic_particles(time, pending))
        return np.concatenate([self.build_candidate_particles(time, pending), traffic_particles])

    def build_candidate_particles(self, time: float, pending: Sequence[Exposure]) -> Array:
        """Return those of `build_particles` that motion detection has seen."""
        particles = self._sample_candidates(self.candidates, time).ravel()
        if len(particles) and pending:
            coverage = self._sensor.compute_past_coverage(particles, pending, time).max(axis=0)
            particles["coverage"] = np.maximum(particles["coverage"], coverage)
        return self._apply_zone_weights(particles)

    def _apply_zone_weights(self, particles: Array) -> Array:
        """Weight each particle by the zone that it will be in when a move could end."""
        if len(particles):
            positions = advance(particles, self._sensor.rig.timing.dwell_s)
            particles["weight"] *= self._area.compute_weights(*positions.T)
        return np.asarray(particles[particles["weight"] > 0])

    def _sample_candidates(self, candidates: Array, time: float) -> Array:
        particles = np.zeros((len(candidates), _SAMPLE_COUNT), PARTICLE)
        if not len(candidates):
            return particles
        features, elapsed_s = compute_features(self._lens, candidates), time - candidates["time"]
        sizes, log_size_sigmas = self._size_model.estimate_sizes(
            candidates["position"], get_sizes(candidates)
        )
        velocities = get_velocities(candidates)
        particles["position"] = _sample_positions(candidates, time)
        particles["velocity"] = velocities[:, None]
        particles["size"] = sizes[:, None] * np.exp(log_size_sigmas[:, None] * _SIZE_OFFSETS)
        # One sample keeps the blob's own size, in case it is a smaller kind of target than any found so far.
        smallest = _SIZE_OFFSETS.argmin()
        particles["size"][:, smallest] = np.minimum(particles["size"][:, smallest], get_sizes(candidates))
        particles["min_zoom"] = self._sensor.compute_min_zooms(particles["size"])
        weights = self._classifier.estimate_probabilities(features) * candidates["salience"]
        weights *= np.where(_is_travelling(candidates), 1, _LINGERING_GAIN)
        weights *= _estimate_group_counts(get_sizes(candidates), sizes)
        weights *= np.exp(-np.hypot(*velocities.T) * abs(elapsed_s) / (_CANDIDATE_PATH_SIZES * sizes))
        particles["weight"], particles["coverage"] = weights[:, None] / _SAMPLE_COUNT, candidates["coverage"]
        particles["source"] = Source.CANDIDATE
        return particles

    def _build_traffic_particles(self, time: float, pending: Sequence[Exposure]) -> Array:
        if self._traffic_particles is None:
            self._traffic_particles = self._convert_sightings(self._traffic.sample_traffic())
        particles = self._traffic_particles.copy()
        if not len(particles):
            return particles
        sizes_per_s = np.hypot(*particles["velocity"].T) / particles["size"]

        def compute_coverage(particles: Array, exposures: Sequence[Exposure], path_sizes: float) -> Array:
            ages_s = np.array([max(time - exposure.end_time, 0) for exposure in exposures])[:, None]
            coverage = self._sensor.compute_past_coverage(particles, exposures, time)
            return np.asarray((coverage * np.exp(-ages_s * sizes_per_s / path_sizes)).max(axis=0, initial=0))

        particles["coverage"] = compute_coverage(
            particles, [*self._exposures, *pending], _COVERAGE_PATH_SIZES
        )
        # Whatever was in a wide frame lately is a candidate, whether or not the recognizer could resolve it.
        any_size = particles.copy()
        any_size["min_zoom"] = 1
        particles["weight"] *= 1 - compute_coverage(any_size, self._motion_exposures, _CANDIDATE_PATH_SIZES)
        return particles

    def _convert_sightings(self, sightings: Array) -> Array:
        particles = np.zeros(len(sightings), PARTICLE)
        is_blob = ~sightings["is_recognized"]
        sizes, weights = sightings["size"].copy(), sightings["weight"].copy()
        log_size_sigmas = np.full(len(sightings), _RECOGNIZED_LOG_SIZE_SIGMA)
        features = sightings["features"][is_blob]
        sizes[is_blob], log_size_sigmas[is_blob] = self._size_model.estimate_sizes(
            sightings["position"][is_blob], sizes[is_blob]
        )
        weights[is_blob] *= self._classifier.estimate_probabilities(features)
        weights[is_blob] *= _estimate_group_counts(sightings["size"][is_blob], sizes[is_blob])
        particles["position"], particles["velocity"] = sightings["position"], sightings["velocity"]
        particles["size"] = sizes * np.exp(log_size_sigmas * np.resize(_SIZE_OFFSETS, len(sizes)))
        particles["min_zoom"] = self._sensor.compute_min_zooms(particles["size"])
        weights *= weights.sum() / (weights.sum() + _SPARSE_TRAFFIC_COUNT)
        particles["weight"], particles["source"] = weights, Source.TRAFFIC
        return particles

    def _learn_traffic(
        self, frame: Frame, candidates: Array, tracks: Array, has_velocities: bool = True
    ) -> None:
        """Add a frame to the traffic map: the first of a pose that `has_velocities`, then at intervals."""
        if frame.pose != self._traffic_pose:
            self._traffic_pose, self._traffic_time = frame.pose, -np.inf
        if not has_velocities or frame.time - self._traffic_time < _TRAFFIC_INTERVAL_S:
            return
        self._traffic_time = frame.time
        candidates, tracks = _select_traffic(candidates, frame.time), _select_traffic(tracks, frame.time)
        blob_sightings, track_sightings = _to_sightings(candidates), _to_sightings(tracks)
        blob_sightings["features"] = compute_features(self._lens, candidates)
        blob_sightings["weight"] = candidates["salience"]
        track_sightings["is_recognized"], track_sightings["weight"] = True, 1
        sightings = np.concatenate([blob_sightings, track_sightings])
        self._traffic.add_frame(frame.pose, frame.time, sightings)
        self._traffic_particles = None


def _estimate_group_counts(blob_sizes: Array, sizes: Array) -> Array:
    """A blob that is larger than its targets holds several."""
    return np.asarray(np.clip(np.square(blob_sizes / sizes) / _TARGET_AREA_SIZES, 1, _MAX_GROUP_COUNT))


def _sample_positions(candidates: Array, time: float) -> Array:
    """Return pans and tilts at `time`, spread by the filter's uncertainty and over each blob's extent."""
    variances = predict_candidates(candidates, time).position_variances
    stationary = candidates["stationary_probability"][:, None]
    variances = stationary * variances[:, STATIONARY] + (1 - stationary) * variances[:, CONSTANT_VELOCITY]
    sigmas = np.sqrt(variances + np.square(candidates["extent"] / 4))
    paths = get_velocities(candidates) * (time - candidates["time"])[:, None]
    return add_offset(candidates["position"][:, None], paths[:, None] + sigmas[:, None] * SAMPLE_OFFSETS)


def _is_travelling(states: Array) -> Array:
    """Return which states move and do not merely sway."""
    measured_s = states["time"] - states["first_time"] - _SWAY_GRACE_S
    paths = np.hypot(*get_velocities(states).T) * measured_s
    min_displacements = np.minimum(_SWAY_PATH_RATIO * paths, _MAX_SWAY_SIZES * get_sizes(states))
    displacements = np.hypot(*compute_offset(states["origin"], states["position"]).T)
    return np.asarray(is_moving(states) & (displacements >= min_displacements))


def _select_traffic(states: Array, time: float) -> Array:
    return np.asarray(states[_is_travelling(states) & (time - states["time"] <= _MAX_SIGHTING_AGE_S)])


def _to_sightings(states: Array) -> Array:
    sightings = np.zeros(len(states), SIGHTING)
    sightings["position"], sightings["velocity"] = states["position"], get_velocities(states)
    sightings["size"] = get_sizes(states)
    return sightings


def _record_exposure(exposures: deque[Exposure], frame: Frame) -> None:
    """Append `frame`, or extend the last exposure if the frame continues it."""
    start_time, last = frame.time, exposures[-1] if exposures else None
    if last and last.pose == frame.pose and frame.time - last.end_time < _EXPOSURE_GAP_S:
        start_time = max(exposures.pop().start_time, frame.time - _MAX_EXPOSURE_S)
    exposures.append(Exposure(frame.pose, start_time, frame.time))
