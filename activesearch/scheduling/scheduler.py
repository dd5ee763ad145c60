"""Decides which request gets the camera next: the one that gains most per second, within the constraints.

The constraints come first, in this order: quiet hours, `wide_every_s`, the motor budget, and cues.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from activesearch.camera.protocol import Frame
from activesearch.clock import Clock
from activesearch.geometry import Pose, Rig, compute_angular_distance
from activesearch.planning.particles import Exposure
from activesearch.scheduling.cues import CueQueue
from activesearch.scheduling.motor_budget import MotorBudget
from activesearch.scheduling.proposals import Proposer
from activesearch.scheduling.requests import CaptureRequest, Purpose
from activesearch.scheduling.sectors import SectorLayout, estimate_max_move_time
from activesearch.scheduling.settings import PatrolSettings
from activesearch.scheduling.sweep import Sweep

QUIET_HOURS, BUDGET_EXHAUSTED = "quiet hours", "the movement budget is spent"
_MIN_WIDE_FRAME_COUNT, _BUSY_WIDE_FRAME_COUNT = 2, 6
"""A visit to a wide view takes two frames to detect motion, and more to measure it if there is any."""
_MAX_BUSY_WIDE_S = 1.5
_DEADLINE_FRACTION = 0.95
_IDLE_PLAN_INTERVAL_S = 2.0
"""While nothing is worth a move and nothing moves, gains change slowly and are computed this often."""


@dataclass(frozen=True)
class Constraints:
    """What limits the scheduler. These outlive it when the zones change."""

    clock: Clock
    cues: CueQueue
    motor_budget: MotorBudget
    patrol: PatrolSettings | None
    """None for one pass over a static scene: each wide view once, and then only the sweep."""


class Scheduler:
    """The loop makes one call at a time."""

    def __init__(
        self, rig: Rig, layout: SectorLayout, constraints: Constraints, sweep: Sweep, proposer: Proposer
    ) -> None:
        self._rig, self._layout, self._constraints = rig, layout, constraints
        self._sweep, self._proposer = sweep, proposer
        self.resting_reason = ""
        """Why the motors are being kept idle. Empty if they are not."""
        self._wide_times = np.full(layout.sector_count, -math.inf)
        self._wide_scan = deque(range(layout.sector_count))
        self._max_move_s = estimate_max_move_time(rig, layout.views)
        self._last_request: CaptureRequest | None = None
        """That of the last frame, unless the camera may have moved since."""
        self._arrival_time = self._hold_until = self._next_idle_plan_time = -math.inf
        self._frame_count = 0
        self._has_blobs = False

    def select_request(self, current_pose: Pose, pending: Sequence[Exposure], time: float) -> CaptureRequest:
        """Return the next request. `pending` holds the frames whose results have not been applied."""
        if self._constraints.patrol:
            request = self._select_on_patrol(self._constraints.patrol, current_pose, pending, time)
        else:
            request = self._constraints.cues.pop_request() or self._select_in_pass(
                current_pose, pending, time
            )
        is_at_rest = self._last_request is not None and request.pose == self._last_request.pose
        if request.is_stream or (is_at_rest and request.purpose not in (Purpose.SEARCH, Purpose.CUE)):
            return replace(request, is_stream=True)
        look_s = float(self._rig.compute_look_time(current_pose, request.pose))
        self._constraints.motor_budget.record_use(
            look_s - self._rig.timing.dwell_s, request.purpose is Purpose.INTERCEPT
        )
        self._sweep.on_move(look_s + request.dwell_s if request.purpose is Purpose.SEARCH else 0.0)
        return request

    def on_frame(self, request: CaptureRequest, frame: Frame, has_blobs: bool) -> None:
        """Receive a captured frame. `has_blobs` says whether it shows anything that no track explains."""
        if not request.is_stream:
            self._frame_count, self._arrival_time, self._hold_until = 0, frame.time, frame.time
        self._frame_count += 1
        self._hold_until = max(self._hold_until, frame.time + request.dwell_s)
        self._last_request, self._has_blobs = request, has_blobs
        if request.sector is not None:
            self._wide_times[request.sector] = frame.time

    def on_failure(self, request: CaptureRequest, is_view_specific: bool) -> None:
        """Receive a request that gave no usable frame or no result. `is_view_specific` excludes outages."""
        self._last_request = None
        if is_view_specific:
            if request.purpose is Purpose.SEARCH:
                self._sweep.on_failure(request.pose)
        elif request.sector is not None and request.sector not in self._wide_scan:
            self._wide_scan.appendleft(request.sector)
        elif request.purpose is Purpose.CUE and not request.is_stream:
            self._constraints.cues.requeue(request)

    def _select_in_pass(self, current_pose: Pose, pending: Sequence[Exposure], time: float) -> CaptureRequest:
        plan = (
            None
            if self._wide_scan
            else self._sweep.get_plan(current_pose, [view.pose for view in pending], time)
        )
        return (
            self._proposer.propose_search(plan, current_pose).request if plan else self._continue_wide_scan()
        )

    def _select_on_patrol(
        self, patrol: PatrolSettings, current_pose: Pose, pending: Sequence[Exposure], time: float
    ) -> CaptureRequest:
        budget, views = self._constraints.motor_budget, self._layout.views
        if patrol.is_quiet_time(self._constraints.clock.utc()):
            self.resting_reason, home = QUIET_HOURS, self._layout.home
            return CaptureRequest(home, Purpose.WIDE, views.index(home) if home in views else None)
        budget.update_state(time, recovery_s=2 * self._max_move_s)
        self.resting_reason = BUDGET_EXHAUSTED if budget.is_exhausted else ""
        if self._last_request and self._should_hold(self._last_request, time):
            return replace(self._last_request, is_stream=True, dwell_s=0.0)
        if self._wide_scan or self._is_wide_scan_due(time):
            return self._continue_wide_scan()
        if budget.is_exhausted:
            distances = [compute_angular_distance(current_pose, view) for view in views]
            return self._request_wide(int(np.argmin(distances)))
        return (
            self._constraints.cues.pop_request()
            or self._select_by_gain(current_pose, pending, time)
            or self._select_idle(patrol, time)
        )

    def _select_by_gain(
        self, current_pose: Pose, pending: Sequence[Exposure], time: float
    ) -> CaptureRequest | None:
        """Return the request with the highest net gain per second, or None if none has a net gain."""
        if time < self._next_idle_plan_time and not self._has_blobs:
            return None
        self._next_idle_plan_time = -math.inf
        proposer, price = self._proposer, self._constraints.motor_budget.price
        particles = proposer.build_particles(time, pending)
        proposals = list(proposer.propose_zoomed(particles, current_pose, time)) if len(particles) else []
        if plan := self._sweep.get_plan(current_pose, [view.pose for view in pending], time):
            proposals.append(proposer.propose_search(plan, current_pose))
        if not proposals and len(self._wide_times) == 1:
            return None
        for sector, wide_time in enumerate(self._wide_times):
            age_s = min(time - wide_time, self._layout.wide_interval_s)
            proposals += proposer.propose_wide(
                particles, self._request_wide(sector), current_pose, time, age_s
            )
        rates = [(proposal.gain - price * proposal.priced_s) / proposal.duration_s for proposal in proposals]
        return proposals[int(np.argmax(rates))].request if max(rates) > 0 else None

    def _select_idle(self, patrol: PatrolSettings, time: float) -> CaptureRequest:
        """Watch each wide view in turn for `rest_s`, or for less if `wide_every_s` requires it."""
        layout, last = self._layout, self._last_request
        if time >= self._next_idle_plan_time:
            self._next_idle_plan_time = time + _IDLE_PLAN_INTERVAL_S
        spare_s = _DEADLINE_FRACTION * layout.wide_interval_s - 2 * self._max_move_s - layout.wide_scan_s
        rest_s = min(patrol.rest_s, spare_s / layout.sector_count)
        if last and last.sector is not None and time - self._arrival_time < rest_s:
            return self._request_wide(last.sector)
        return self._request_wide(int(self._wide_times.argmin()))

    def _should_hold(self, request: CaptureRequest, time: float) -> bool:
        """Return whether the camera has yet to read enough frames where `request` put it."""
        if not request.is_wide:
            return time < self._hold_until - 1e-6
        is_measuring = self._has_blobs and time - self._arrival_time < _MAX_BUSY_WIDE_S
        return self._frame_count < (_BUSY_WIDE_FRAME_COUNT if is_measuring else _MIN_WIDE_FRAME_COUNT)

    def _is_wide_scan_due(self, time: float) -> bool:
        """Return whether one more look would make the wide frame of some sector late."""
        layout = self._layout
        visit_s = layout.wide_scan_s / layout.sector_count + _MAX_BUSY_WIDE_S
        ages_s = time - np.sort(self._wide_times) + np.arange(layout.sector_count) * visit_s
        return bool(ages_s.max() + 2 * self._max_move_s >= _DEADLINE_FRACTION * layout.wide_interval_s)

    def _continue_wide_scan(self) -> CaptureRequest:
        """Return the next of a pass over all sectors, starting one with the oldest if need be."""
        if not self._wide_scan:
            self._wide_scan.extend(np.argsort(self._wide_times, kind="stable").tolist())
        return self._request_wide(self._wide_scan.popleft())

    def _request_wide(self, sector: int) -> CaptureRequest:
        return CaptureRequest(self._layout.views[sector], Purpose.WIDE, sector)
