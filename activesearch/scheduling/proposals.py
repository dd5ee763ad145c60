"""States the expected gain and the cost of everything that the camera could do next."""

from collections.abc import Iterator, Sequence

import numpy as np

from activesearch.geometry import Array, Pose
from activesearch.planning.interception import evaluate_view, plan_interception
from activesearch.planning.moving_targets import MovingTargetBelief
from activesearch.planning.particles import Exposure, Sensor, Source
from activesearch.planning.policy import Plan
from activesearch.scheduling.rechecks import build_track_particles
from activesearch.scheduling.requests import CaptureRequest, Proposal, Purpose
from activesearch.tracking.existence import MIN_ABSENCE_S
from activesearch.tracking.motion_model import get_sizes, is_moving
from activesearch.tracking.tracker import Tracker

# Gains are in targets: capturing one that would otherwise be lost is worth 1.
_STILL_TARGET_GAIN = 0.05
"""A target that stays is found later anyway, so finding it now gains only time."""
_TRACKING_GAIN_PER_S = 0.05
"""For each moving track that a wide view keeps in sight."""
_INFORMATION_FRACTION = 0.1
"""The fraction of unseen traffic that is captured only if a wide frame locates it first."""
_PRIOR_ARRIVALS_PER_S = 1 / 600
_UNMAPPED_GAIN_PER_S = 0.03
"""In a scene with motion, the rate at which targets pass where the traffic map expects none."""
_STAY_FACTOR = 1.3
"""Staying is favoured, since it keeps tracks whole and relies less on the traffic map."""
_INTERRUPTION_COST = 0.04
"""For each moving track that a move takes out of sight, and so may lose."""
_MIN_RECOGNITION_GAIN = 0.02

_SHORT_DWELL_S = 0.4
"""The stay after a move among moving targets, which measures their velocities."""
_LONG_DWELL_S, _STAY_HORIZON_S, _REPLAN_S = 2.5, 1.0, 0.2
_PURPOSES = {
    Source.CANDIDATE: Purpose.INTERCEPT,
    Source.TRAFFIC: Purpose.INTERCEPT,
    Source.RECHECK: Purpose.RECHECK,
    Source.VERIFY: Purpose.VERIFY,
    Source.FOLLOW: Purpose.FOLLOW,
}


class Proposer:
    """Reads `belief` and `tracker`, and changes neither."""

    def __init__(self, sensor: Sensor, belief: MovingTargetBelief, tracker: Tracker, follow_s: float) -> None:
        self._sensor, self._rig = sensor, sensor.rig
        self._belief, self._tracker, self._follow_s = belief, tracker, follow_s

    def build_particles(self, time: float, pending: Sequence[Exposure]) -> Array:
        track_particles = build_track_particles(self._sensor, self._tracker, time, pending, self._follow_s)
        return np.concatenate([self._belief.build_particles(time, pending), track_particles])

    def is_informative(self, view: Pose, time: float, pending: Sequence[Exposure]) -> bool:
        """Return whether recognizing `view` now may find a candidate or settle a track."""
        if self._count_moving_tracks(view, time):
            return True
        track_particles = build_track_particles(self._sensor, self._tracker, time, pending, self._follow_s)
        particles = np.concatenate([self._belief.build_candidate_particles(time, pending), track_particles])
        return (
            len(particles) > 0
            and evaluate_view(self._sensor, particles, view, 0.0, 0.0).gain > _MIN_RECOGNITION_GAIN
        )

    def propose_wide(
        self, particles: Array, request: CaptureRequest, current_pose: Pose, time: float, age_s: float
    ) -> Iterator[Proposal]:
        """Propose to watch a wide view, and to refresh it. Its last frame is `age_s` old."""
        view = request.pose
        travel_s, motor_s = self._compute_travel(current_pose, view)
        dwell_s = _LONG_DWELL_S if travel_s else _STAY_HORIZON_S
        gain = evaluate_view(self._sensor, particles, view, travel_s, dwell_s).gain
        gain += _TRACKING_GAIN_PER_S * dwell_s * self._count_moving_tracks(view, time)
        yield Proposal(request, gain, travel_s + dwell_s, motor_s)
        if current_pose.zoom > 1:
            traffic = particles[particles["source"] == Source.TRAFFIC]
            is_shown = self._rig.lens.contains_direction(view, *traffic["position"].T)
            gain = _INFORMATION_FRACTION * float(is_shown @ (traffic["weight"] * (1 - traffic["coverage"])))
            is_active = self._tracker.has_moving_blobs
            gain += age_s * (
                _UNMAPPED_GAIN_PER_S if is_active else _STILL_TARGET_GAIN * _PRIOR_ARRIVALS_PER_S
            )
            yield Proposal(request, gain, 2 * travel_s + _STAY_HORIZON_S, motor_s)

    def propose_zoomed(self, particles: Array, current_pose: Pose, time: float) -> Iterator[Proposal]:
        """Propose to stay zoomed in where the camera is, and the best move to another zoomed view."""
        if current_pose.zoom > 1:
            stay = evaluate_view(self._sensor, particles, current_pose, 0.0, _STAY_HORIZON_S)
            purpose = Purpose.DWELL if stay.source is Source.TRAFFIC else _PURPOSES[stay.source]
            request = CaptureRequest(current_pose, purpose, dwell_s=_REPLAN_S)
            gain = _STAY_FACTOR * stay.gain
            yield Proposal(request, gain, _STAY_HORIZON_S, _STAY_HORIZON_S)
        if best := plan_interception(self._sensor, particles, current_pose, (_SHORT_DWELL_S, _LONG_DWELL_S)):
            request = CaptureRequest(best.pose, _PURPOSES[best.source], dwell_s=_SHORT_DWELL_S)
            motor_s, duration_s = best.travel_s - self._rig.timing.dwell_s, best.travel_s + best.dwell_s
            gain = best.gain - _INTERRUPTION_COST * self._count_moving_tracks(current_pose, time)
            yield Proposal(request, gain, duration_s, motor_s + duration_s)

    def propose_search(self, plan: Plan, current_pose: Pose) -> Proposal:
        """Propose the sweep's next view. The sweep has a budget of its own, so its motor time is free."""
        dwell_s = _SHORT_DWELL_S if self._tracker.has_moving_blobs else 0.0
        request = CaptureRequest(plan.route[0], Purpose.SEARCH, dwell_s=dwell_s, route=plan.route[1:])
        travel_s = float(self._rig.compute_look_time(current_pose, request.pose))
        return Proposal(request, _STILL_TARGET_GAIN * max(plan.gain, 1e-6), travel_s + dwell_s)

    def _compute_travel(self, start: Pose, end: Pose) -> tuple[float, float]:
        """Return the camera time and the motor time of a move, which are 0 if there is none."""
        travel_s = float(self._rig.compute_look_time(start, end))
        return (0.0, 0.0) if start == end else (travel_s, travel_s - self._rig.timing.dwell_s)

    def _count_moving_tracks(self, view: Pose, time: float) -> int:
        """Return how many moving tracks the recognizer would detect in `view`."""
        states = self._tracker.states
        states = states[is_moving(states) & (time - states["time"] < MIN_ABSENCE_S)]
        if not len(states):
            return 0
        is_resolved = self._sensor.compute_min_zooms(get_sizes(states), states["min_px"]) <= view.zoom
        return int((is_resolved & self._rig.lens.contains_direction(view, *states["position"].T)).sum())
