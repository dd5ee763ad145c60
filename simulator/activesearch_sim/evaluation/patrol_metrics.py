"""Scores a patrol, or a guard tour, against the true tracks of moving targets.

Only poses, times and event directions are used, so the score does not depend on the recognizer's output.
docs/simulator.md defines each metric.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from activesearch.geometry import Array, Pose, Rig
from activesearch_sim.baselines.guard_tours import GuardTour
from activesearch_sim.evaluation.patrol_run import PatrolEvent, PatrolLook, PatrolRun
from activesearch_sim.scenes.ground_truth import TargetTracks

GONE_TOLERANCE_S = 2.0
"""A `gone` event is false if it precedes the target's departure by more than this."""
GONE_DEADLINE_S = 15.0
"""A `gone` event is late if it does not follow the target's departure within this."""
RASTER_ZOOMS = 1.5, 2, 2.5, 3, 4, 5, 7, 10
RASTER_START_COUNT = 5
_SIZE_EPSILON_PX = 1e-9


class CaptureScore(NamedTuple):
    """The fraction of targets that some frame could recognize, and the mean delay until then."""

    captured: float
    delay_s: float


class EventScore(NamedTuple):
    """The agreement of `new` and `gone` events with the arrivals and departures of targets."""

    announced: float
    new_per_target: float
    false_gone: float
    late_gone: float


def simulate_tour(rig: Rig, views: Sequence[Pose], duration_s: float) -> PatrolRun:
    """Return the run of a camera that takes a wide frame at time 0, and then cycles through `views`."""
    run, pose, time_s = PatrolRun(duration_s), Pose(), 0.0
    for view in itertools.cycle(views):
        run.looks.append(PatrolLook(time_s, pose))
        look_time_s = float(rig.compute_look_time(pose, view))
        if time_s + look_time_s >= duration_s:
            break
        run.travel_deg += float(rig.limits.compute_pan_travel(pose.pan, view.pan)) + abs(
            view.tilt - pose.tilt
        )
        run.motor_s += max(look_time_s - rig.timing.dwell_s, 0)
        pose, time_s = view, time_s + look_time_s
    return run


class PatrolScorer:
    """Scores runs of `duration_s` by a camera with `rig`, for a recognizer that needs `min_px` pixels.

    `match_tolerance_deg` widens the distance within which an event's direction is attributed to a target.
    """

    def __init__(
        self,
        tracks: TargetTracks,
        rig: Rig,
        min_px: float,
        duration_s: float,
        match_tolerance_deg: float = 0.0,
    ) -> None:
        self._tracks, self._rig, self._duration_s = tracks, rig, duration_s
        self._match_tolerance_px = math.radians(match_tolerance_deg) * tracks.scene.focal
        scene_px_per_frame_px = tracks.scene.focal / rig.lens.get_focal_length()
        self._min_scene_px = (min_px - _SIZE_EPSILON_PX) * scene_px_per_frame_px
        """The smallest size in scene pixels that is recognizable at zoom 1."""
        self.intervals = tracks.compute_intervals(self._min_scene_px / rig.lens.max_zoom, duration_s)
        """The arrival and departure time of each scored target. The scores are undefined if it is empty."""

    def score_run(self, run: PatrolRun) -> dict[str, float]:
        """Return all metrics of `run`, and those of the best raster tour with the prefix `sweep_`."""
        tour_metrics = {
            f"sweep_{name}": value for name, value in self.score_best_raster_tour()._asdict().items()
        }
        metrics = (
            self.score_captures(run.looks)._asdict() | tour_metrics | self.score_events(run.events)._asdict()
        )
        return {"targets": len(self.intervals)} | {name: round(value, 3) for name, value in metrics.items()}

    def score_captures(self, looks: Iterable[PatrolLook]) -> CaptureScore:
        """The delay of a target that no look captures is its whole stay."""
        capture_times: dict[int, float] = {}
        for look in looks:
            for target_id in self._find_recognizable_targets(look).tolist():
                capture_times.setdefault(target_id, look.time_s)
        delays_s = [
            max(capture_times.get(target_id, departure_s) - arrival_s, 0)
            for target_id, (arrival_s, departure_s) in self.intervals.items()
        ]
        return CaptureScore(
            len(capture_times.keys() & self.intervals.keys()) / len(self.intervals), fmean(delays_s)
        )

    def score_best_raster_tour(self) -> CaptureScore:
        """Return the score at the zoom that captures most, averaged over its starting points."""
        lens, scores = self._rig.lens, []
        for zoom in sorted({min(zoom, lens.max_zoom) for zoom in RASTER_ZOOMS} | {lens.max_zoom}):
            tours = (
                GuardTour.from_zooms(lens, [zoom], index / RASTER_START_COUNT)
                for index in range(RASTER_START_COUNT)
            )
            runs = (simulate_tour(self._rig, tour.views, self._duration_s) for tour in tours)
            scores.append(
                CaptureScore(*np.mean([self.score_captures(run.looks) for run in runs], axis=0).tolist())
            )
        return max(scores, key=lambda score: score.captured)

    def score_events(self, events: Iterable[PatrolEvent]) -> EventScore:
        """Each object stands for the target that its latest matching `new` or `update` event pointed at."""
        target_by_object: dict[str, int] = {}
        gone_times: dict[str, float] = {}
        announced_targets, new_count = set[int](), 0
        is_false_by_gone_event: list[bool] = []
        for event in events:
            if event.kind == "gone":
                gone_times[event.object_id] = event.time_s
                if (
                    departure_s := self._get_departure_time(target_by_object.get(event.object_id))
                ) is not None:
                    is_false_by_gone_event.append(event.time_s + GONE_TOLERANCE_S < departure_s)
                continue
            target_id = self._match_target(event)
            if target_id is not None:
                target_by_object[event.object_id] = target_id
            if event.kind == "new" and target_id is None:
                new_count += 1
            elif event.kind == "new" and target_id in self.intervals:
                new_count += 1
                announced_targets.add(target_id)

        is_late_by_object = []
        for object_id, target_id in target_by_object.items():
            departure_s = self._get_departure_time(target_id)
            if departure_s is not None and (deadline_s := departure_s + GONE_DEADLINE_S) < self._duration_s:
                is_late_by_object.append(gone_times.get(object_id, math.inf) > deadline_s)
        return EventScore(
            announced=len(announced_targets) / len(self.intervals),
            new_per_target=new_count / max(len(announced_targets), 1),
            false_gone=fmean(is_false_by_gone_event or [0]),
            late_gone=fmean(is_late_by_object or [0]),
        )

    def _get_departure_time(self, target_id: int | None) -> float | None:
        """Return None unless `target_id` is a scored target."""
        return self.intervals[target_id][1] if target_id in self.intervals else None

    def _find_recognizable_targets(self, look: PatrolLook) -> Array:
        """Return the ids of the visible targets that have their centre in the frame, and are large enough."""
        ids, boxes, is_visible = self._tracks.get_boxes(look.time_s)
        is_candidate = is_visible & (boxes[:, 2:].max(axis=1) * look.pose.zoom >= self._min_scene_px)
        if not is_candidate.any():
            return ids[:0]
        directions = self._tracks.scene.to_directions(*(boxes[:, :2] + boxes[:, 2:] / 2).T)
        return np.asarray(ids[is_candidate & self._rig.lens.contains_direction(look.pose, *directions)])

    def _match_target(self, event: PatrolEvent) -> int | None:
        """Return the id of the target, scored or not, that is within half its longer side of `event`.

        Of several, it is the nearest in units of that radius.
        """
        ids, boxes, _ = self._tracks.get_boxes(event.time_s)
        if not len(ids):
            return None
        point = self._tracks.scene.to_pixels(
            np.array(event.angular_box.pan), np.array(event.angular_box.tilt)
        )
        distances_px = np.linalg.norm(boxes[:, :2] + boxes[:, 2:] / 2 - point, axis=1)
        radii_px = np.maximum(boxes[:, 2:].max(axis=1) / 2 + self._match_tolerance_px, _SIZE_EPSILON_PX)
        relative_distances = distances_px / radii_px
        return int(ids[relative_distances.argmin()]) if relative_distances.min() <= 1 else None
