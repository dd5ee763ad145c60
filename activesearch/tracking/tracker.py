"""Turns hits into objects: each is published once, followed as it moves, and reported when it has gone."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from activesearch import images
from activesearch.boxes import find_truncated_sides, to_corners
from activesearch.camera.protocol import Frame
from activesearch.geometry import AngularBox, Array, Pose, Rig, compute_offset
from activesearch.perceive.motion import Motion
from activesearch.recognize.protocol import Hit
from activesearch.tracking import appearance, existence, motion_model, track_state
from activesearch.tracking.association import Matches, associate, remove_pose_error
from activesearch.tracking.blob_matching import match_blobs
from activesearch.tracking.candidates import estimate_velocities
from activesearch.tracking.detections import Detections, compare_identities, get_pose_sigma
from activesearch.tracking.events import TrackEvent
from activesearch.tracking.motion_model import get_sizes, get_velocities
from activesearch.tracking.observations import FrameObservations
from activesearch.tracking.track import BestCrop, Track, compute_crop_quality
from activesearch.tracking.track_state import TRACK_STATE, TrackSnapshot, compute_sizes_px, get_box
from activesearch.tracking.visibility import find_visible_samples, matches_best_crop

_MIN_MOBILITY, _MOVING_SCENE_MOBILITY, _MAX_STILL_SCENE_MOBILITY = 0.002, 0.7, 0.2
_DISPLACED_MOBILITY = 0.5
_PRIOR_TRACK_COUNT = 2
"""What motion detection says of the scene's mobility is worth this many tracks."""
_WATCHED_VIEW_GAP_S = 1.5
"""Results of one pose that are closer in time than this watch it without a gap."""
_REAPPEARANCE_LOG_RATIO = -2.0
"""A miss tends to last, so a track that is being missed seldom reappears in a given frame."""
_BETTER_CROP_RATIO = 1.25
_NEARBY_SIZES = 30.0
"""A track further than this from a frame, plus its predicted path, cannot be in it."""
_PARKED_S = 30.0
"""An object that has been stationary for this long is confirmed by its stored crop too."""


@dataclass(frozen=True)
class TrackerSettings:
    thresholds: Mapping[str, float]
    """The score at which a hit is a detection, by label."""
    size_range_px: tuple[float, float]
    """The least and greatest size that the recognizer detects."""
    is_monitored: existence.AreaTest
    capacity: float = math.inf
    id_prefix: str = ""
    calibration_id: str = ""


class Tracker:
    """The objects that are there now. `tracks` and the rows of `states` correspond."""

    def __init__(self, rig: Rig, settings: TrackerSettings) -> None:
        self._rig, self._lens, self._settings = rig, rig.lens, settings
        self._ids = (f"{settings.id_prefix}{number}" for number in itertools.count(1))
        self.tracks: list[Track] = []
        self._states = np.zeros(0, TRACK_STATE)
        self.created_count = 0
        self.has_moving_blobs = False
        """Whether the latest wide frame showed anything moving."""
        self._recent_views: deque[tuple[Pose, float]] = deque(maxlen=4)
        self._look_id = 0

    @property
    def is_full(self) -> bool:
        """Whether further objects are ignored, because `capacity` is reached."""
        return len(self.tracks) >= self._settings.capacity

    @property
    def states(self) -> Array:
        """A read-only view of the rows of `TRACK_STATE`."""
        view = self._states.view()
        view.flags.writeable = False
        return view

    def take_snapshot(self, time: float, rows: Array, min_mobility: float = 0.0) -> TrackSnapshot:
        states, is_monitored = self._states[rows], self._settings.is_monitored
        prediction = motion_model.predict(states, time, max(self._estimate_mobility(), min_mobility))
        positions = prediction.sample_positions(states)
        weights = existence.compute_sample_weights(states, prediction, positions, is_monitored, time)
        return TrackSnapshot(rows, states, prediction, positions, weights)

    def apply_detections(
        self,
        look_id: int,
        frame: Frame,
        hits: Sequence[Hit],
        time: float,
        mask: Array | None = None,
        candidates: Array | None = None,
    ) -> tuple[FrameObservations, list[TrackEvent]]:
        """Apply a result received at `time`. A new track takes its velocity from one of `candidates`."""
        self._look_id, views = look_id, self._recent_views
        detections = Detections.from_hits(self._rig, frame, hits, self._settings.thresholds, views)
        is_watched_view = False
        if views and views[-1][0] == frame.pose:
            is_watched_view = frame.time - views.pop()[1] < _WATCHED_VIEW_GAP_S
        views.append((frame.pose, frame.time))
        nearby = self.take_snapshot(frame.time, self._find_nearby_rows(frame))
        aligned = remove_pose_error(detections.measurements, nearby.states, get_pose_sigma(self._rig, frame))
        detections = replace(detections, measurements=aligned)
        log_ratios = self._compute_log_ratios(detections, nearby, is_watched_view)

        updated_rows: list[int] = []
        is_new, is_missed = np.ones(len(detections.hits), bool), np.ones(len(nearby.rows), bool)

        def match_group(is_in_group: Array, snapshot: TrackSnapshot, is_available: Array) -> None:
            if not (is_in_group.any() and is_available.any()):
                return
            allowed = np.where(is_in_group[:, None] & is_available, log_ratios, -np.inf)
            states, weights = snapshot.states, snapshot.weights.sum(axis=2)
            matches = associate(
                detections.measurements,
                states,
                snapshot.prediction,
                weights,
                allowed,
                states["truncated_sides"],
            )
            is_new[matches.measurement_indices], is_missed[matches.track_indices] = False, False
            updated_rows.extend(self._update_tracks(detections, snapshot, matches))

        # A weak hit keeps a track alive, but never takes it from a confident one.
        match_group(detections.is_confident, nearby, is_missed)
        match_group(~detections.is_confident, nearby, is_missed)
        is_visible = self._find_visible_samples(frame, mask, nearby) & is_missed[:, None, None]
        is_confirmed = self._confirm_parked(frame, nearby, is_visible)
        # However still the scene is, an object whose position is seen empty has probably moved.
        is_displaced = is_visible[:, motion_model.STATIONARY].all(axis=1) | (nearby.states["miss_count"] > 0)
        is_displaced &= is_missed & ~is_confirmed & (nearby.states["stationary_probability"] > 0.5)
        if is_displaced.any() and (is_new & detections.is_confident).any():
            displaced = self.take_snapshot(frame.time, nearby.rows, _DISPLACED_MOBILITY)
            match_group(is_new & detections.is_confident, displaced, is_displaced)

        missed_count = self._record_misses(frame, nearby, is_visible & is_missed[:, None, None], is_confirmed)
        new_indices = np.flatnonzero(is_new & detections.is_confident)
        new_rows = self._create_tracks(detections, new_indices, candidates)
        events = [self._build_event("update", row, time) for row in updated_rows]
        events += [self._build_event("new", row, time) for row in new_rows]
        return FrameObservations(frame, detections.to_observations(is_new), missed_count), events

    def apply_motion(self, frame: Frame, motion: Motion) -> Array:
        """Follow the tracks in a wide frame by their blobs. Return the blobs that no track explains."""
        blobs = motion.blobs
        speeds = np.hypot(*blobs["velocity"].T) / blobs["box"][:, 2:].max(axis=1)
        self.has_moving_blobs = bool((speeds > motion_model.MOVING_SPEED).any())
        if not (self.tracks and (len(blobs) or len(motion.vacated) or self._states["has_blob"].any())):
            return blobs
        rows = self._find_nearby_rows(frame)
        states, unexplained_blobs = match_blobs(
            self._rig, frame, motion, self.take_snapshot(frame.time, rows)
        )
        published = np.reshape([self.tracks[row].last_published_box[:2] for row in rows], (-1, 2))
        shifts = np.hypot(*compute_offset(published, states["position"]).T)
        states["has_strayed"] = states["has_blob"] & (shifts > get_sizes(states))
        self._states[rows] = states
        return unexplained_blobs

    def delete_departed(self, time: float) -> list[TrackEvent]:
        """Delete the tracks whose objects have gone by `time`, and return their `gone` events."""
        rows = np.flatnonzero(existence.may_have_gone(self._states, time))
        if not len(rows):
            return []
        return self._delete_rows(
            rows[self.take_snapshot(time, rows).existence < existence.MIN_EXISTENCE], time
        )

    def delete_tracks(self, is_kept: Callable[[str, AngularBox], bool], time: float) -> list[TrackEvent]:
        """Delete each track unless `is_kept(label, angular_box)`, and return their `gone` events."""
        boxes = np.hstack([self._states["position"], self._states["extent"]]).tolist()
        pairs = zip(self.tracks, boxes, strict=True)
        return self._delete_rows(
            np.flatnonzero([not is_kept(track.label, AngularBox(*box)) for track, box in pairs]), time
        )

    def restore_tracks(self, events: Sequence[TrackEvent], sigmas_deg: Sequence[float], time: float) -> None:
        """Recreate tracks from their last events, whose positions have the errors `sigmas_deg`.

        A moving object is predicted from its event's `capture_time`. Each is due a recheck.
        """
        boxes = np.reshape([event.angular_box for event in events], (-1, 4))
        variances = np.square(np.reshape(sigmas_deg, (-1, 1))) + np.square(0.1 * boxes[:, 2:])
        states = motion_model.create_states(TRACK_STATE, boxes, variances, time)
        motion_model.set_velocities(states, np.reshape([event.velocity for event in events], (-1, 2)))
        capture_times = np.array([event.capture_time for event in events], float)
        states["time"] = np.where(motion_model.is_moving(states), np.minimum(capture_times, time), time)
        states["first_time"] = states["time"] - 2 * _PARKED_S
        pixel_boxes = np.reshape([event.box for event in events], (-1, 4))
        states["truncated_sides"] = find_truncated_sides(self._lens, to_corners(pixel_boxes))
        tracks = []
        for state, event in zip(states, events, strict=True):
            best_crop = BestCrop.from_image(event.score, event.box, event.pose, event.crop)
            inner_box = best_crop.locate_box(self._lens, event.crop)[0]
            state["descriptor"] = appearance.compute_descriptors(event.crop, np.array([inner_box]))[0]
            tracks.append(Track(event.object_id, event.label, event.text, best_crop, event.angular_box))
        rows = self._append_tracks(tracks, states, pixel_boxes[:, 2:].max(axis=1))
        self._states["is_suspect"][rows] = True

    def _estimate_mobility(self) -> float:
        """Return the fraction of the scene's objects that move."""
        measured = self._states["stationary_probability"][self._states["detection_count"] > 1]
        prior = _MOVING_SCENE_MOBILITY if self.has_moving_blobs else _MIN_MOBILITY
        moving_count = float((1 - measured).sum()) + _PRIOR_TRACK_COUNT * prior
        return max(moving_count / (len(measured) + _PRIOR_TRACK_COUNT), _MIN_MOBILITY)

    def _find_nearby_rows(self, frame: Frame) -> Array:
        states = self._states
        paths_deg = np.hypot(*get_velocities(states).T) * abs(frame.time - states["time"])
        radius_deg = math.hypot(*self._lens.get_fov(frame.pose.zoom)) / 2
        distances_deg = np.hypot(*compute_offset(states["position"], np.array(frame.pose[:2])).T)
        return np.flatnonzero(distances_deg < radius_deg + _NEARBY_SIZES * get_sizes(states) + paths_deg)

    def _compute_log_ratios(
        self, detections: Detections, nearby: TrackSnapshot, is_watched_view: bool
    ) -> Array:
        """Return the evidence for each pair of a detection and a track, apart from position and size."""
        states = nearby.states
        log_ratios = compare_identities(detections.hits, [self.tracks[row] for row in nearby.rows])
        log_ratios += appearance.compute_log_ratios(detections.descriptors, states["descriptor"])
        if is_watched_view:
            is_being_missed = detections.frame.time - states["miss_time"] < _WATCHED_VIEW_GAP_S
            missed_s = is_being_missed * (states["miss_time"] - states["time"])
            log_ratios += _REAPPEARANCE_LOG_RATIO * np.minimum(missed_s / existence.MISS_CORRELATION_S, 1)
        return log_ratios

    def _update_tracks(self, detections: Detections, nearby: TrackSnapshot, matches: Matches) -> list[int]:
        """Apply `matches`, and return the rows that are due an `update` event."""
        rows, measurements = nearby.rows[matches.track_indices], detections.measurements
        was_truncated = self._states["truncated_sides"][rows].any(axis=1)
        view = self._lens, detections.frame
        states = track_state.fuse_detections(nearby, matches, measurements, detections.descriptors, view)
        states["min_px"] = np.maximum(states["min_px"], self._settings.size_range_px[0])
        self._states[rows] = states
        is_completed = was_truncated & ~states["truncated_sides"].any(axis=1)
        return [
            row
            for row, index, completed in zip(rows, matches.measurement_indices, is_completed, strict=True)
            if self._refresh_track(row, detections, index, completed)
        ]

    def _refresh_track(self, row: int, detections: Detections, index: int, is_completed: bool) -> bool:
        """Take the text and crop of a detection where they are better. Return whether an event is due."""
        track, hit, frame = self.tracks[row], detections.hits[index], detections.frame
        if not detections.is_confident[index] or hit.label != track.label:
            return False
        is_newly_read = track.text is None and hit.text is not None
        track.text = hit.text if is_newly_read else track.text
        if detections.measurements.truncated_sides[index].any():
            return bool(is_completed or is_newly_read)
        state, best, min_px = self._states[row], track.best_crop, self._settings.size_range_px[0]
        shift_deg = np.hypot(*compute_offset(np.array(track.last_published_box[:2]), state["position"]))
        has_moved = shift_deg > state["extent"].max() + 4 * get_pose_sigma(self._rig, frame)
        quality = compute_crop_quality(hit.score, hit.box, min_px)
        is_better = quality > _BETTER_CROP_RATIO * compute_crop_quality(best.score, best.box, min_px)
        is_better |= bool(find_truncated_sides(self._lens, to_corners(np.array([best.box]))).any())
        if should_publish := bool(has_moved or is_completed or is_better or is_newly_read):
            track.best_crop = BestCrop.from_frame(frame, hit)
        return should_publish

    def _find_visible_samples(self, frame: Frame, mask: Array | None, nearby: TrackSnapshot) -> Array:
        max_px = self._settings.size_range_px[1]
        return find_visible_samples(self._lens, frame, mask, nearby.states, nearby.positions, max_px)

    def _confirm_parked(self, frame: Frame, nearby: TrackSnapshot, is_visible: Array) -> Array:
        """Confirm the parked tracks whose stored crop `frame` still shows, and return which those are.

        Detector misses are correlated, so an object that was missed once tends to be missed again.
        """
        states = nearby.states
        is_still_scene = self._estimate_mobility() < _MAX_STILL_SCENE_MOBILITY
        is_confirmed = (states["time"] - states["first_time"] > _PARKED_S) | is_still_scene
        is_confirmed &= states["stationary_probability"] > 0.5
        is_confirmed &= is_visible[:, motion_model.STATIONARY].all(axis=1)
        for index in np.flatnonzero(is_confirmed):
            best_crop = self.tracks[nearby.rows[index]].best_crop
            is_confirmed[index] = matches_best_crop(self._rig, frame, states[index], best_crop)
        rows = nearby.rows[is_confirmed]
        for name, value in ("time", frame.time), ("has_blob", False), ("first_miss_px", 0):
            self._states[name][rows] = value
        existence.reset_misses(self._states, rows)
        return np.asarray(is_confirmed)

    def _record_misses(
        self, frame: Frame, nearby: TrackSnapshot, is_visible: Array, is_confirmed: Array
    ) -> int:
        """Lower the existence of undetected tracks. Return how many still ones had their first miss."""
        rows, states = nearby.rows, nearby.states
        is_counted = is_visible.any(axis=(1, 2)) & ~is_confirmed
        is_expected = (nearby.weights * is_visible).sum(axis=(1, 2)) > nearby.existence / 2
        is_first_miss = is_expected & (states["first_miss_px"] == 0)
        sizes_px = compute_sizes_px(states, self._lens, frame.pose.zoom)
        self._states["first_miss_px"][rows[is_first_miss & is_counted]] = sizes_px[is_first_miss & is_counted]
        existence.record_misses(self._states, rows[is_counted], is_visible[is_counted], frame.time)
        return int((is_first_miss & ~states["is_suspect"] & ~motion_model.is_moving(states)).sum())

    def _create_tracks(self, detections: Detections, indices: Array, candidates: Array | None) -> range:
        """Start a track for each of the detections `indices`, as far as `capacity` allows."""
        indices = indices[: int(np.clip(self._settings.capacity - len(self.tracks), 0, len(indices)))]
        if not len(indices):
            return range(0)
        frame, measurements = detections.frame, detections.measurements
        boxes, variances = measurements.boxes[indices], measurements.variances[indices]
        states = motion_model.create_states(TRACK_STATE, boxes, variances, frame.time)
        states["truncated_sides"] = measurements.truncated_sides[indices]
        states["descriptor"] = detections.descriptors[indices]
        if candidates is not None:
            motion_model.set_velocities(states, estimate_velocities(measurements, candidates)[indices])
            states["first_time"] = frame.time
        hits = [detections.hits[index] for index in indices]
        tracks = [
            Track(next(self._ids), hit.label, hit.text, BestCrop.from_frame(frame, hit), AngularBox(*box))
            for hit, box in zip(hits, boxes.tolist(), strict=True)
        ]
        self.created_count += len(tracks)
        return self._append_tracks(tracks, states, compute_sizes_px(states, self._lens, frame.pose.zoom))

    def _append_tracks(self, tracks: Sequence[Track], states: Array, sizes_px: Array) -> range:
        min_px = self._settings.size_range_px[0]
        states["min_px"] = np.maximum(track_state.RELIABLE_SIZE_FRACTION * sizes_px, min_px)
        states["detection_time"], states["detection_count"] = states["time"], 1
        existence.reset_misses(states)
        self.tracks += tracks
        self._states = np.concatenate([self._states, states])
        return range(len(self.tracks) - len(tracks), len(self.tracks))

    def _delete_rows(self, rows: Array, time: float) -> list[TrackEvent]:
        events, deleted_rows = [self._build_event("gone", row, time) for row in rows], set(rows.tolist())
        if events:
            self.tracks = [track for row, track in enumerate(self.tracks) if row not in deleted_rows]
            self._states = np.delete(self._states, rows)
        return events

    def _build_event(self, kind: Literal["new", "update", "gone"], row: int, time: float) -> TrackEvent:
        track, states = self.tracks[row], self._states[row : row + 1]
        best, track.last_published_box = track.best_crop, get_box(states[0])
        return TrackEvent(
            kind=kind,
            object_id=track.id,
            label=track.label,
            score=best.score,
            text=track.text,
            angular_box=track.last_published_box,
            look_id=self._look_id,
            time=time,
            box=best.box,
            pose=best.pose,
            crop=images.decode(best.jpeg),
            calibration_id=self._settings.calibration_id,
            capture_time=float(states["time"][0]),
            velocity=tuple(get_velocities(states)[0].tolist()),
        )
