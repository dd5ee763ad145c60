"""The search for targets that stay where they are: the policy's next view, within the sweeps' budget."""

from collections import deque
from collections.abc import Sequence

from activesearch.camera.protocol import Frame
from activesearch.geometry import Lens, Pose
from activesearch.planning.belief_policy import BeliefPolicy
from activesearch.planning.policy import Plan, Policy
from activesearch.scheduling.sectors import SectorLayout
from activesearch.scheduling.token_bucket import TokenBucket
from activesearch.tracking.observations import FrameObservations

_BURST_S = 25.0
"""Later sweeps run in bursts this long, so that zooming in and out again is a small part of them."""
_FIRST_SWEEP_FACTOR = 2.0
"""The first sweep may run without a break for this many times the length of a raster at maximum zoom."""
_TRAVEL_COST_FACTOR = 30.0
"""After the first sweep there is no hurry, so a turn costs wear: its time counts this many times."""
_MIN_REOPEN_INTERVAL_S = 900.0
_RECENT_FAILURE_COUNT = 8


class Sweep:
    """Owns the policy. Later sweeps get `fraction` of the time; None means one pass without a limit."""

    def __init__(
        self, policy: Policy, lens: Lens, layout: SectorLayout, fraction: float | None, time: float
    ) -> None:
        self._policy, self._lens, self._sector_count = policy, lens, layout.sector_count
        first_sweep_s = _FIRST_SWEEP_FACTOR * layout.max_zoom_sweep_s
        self._budget = None if fraction is None else TokenBucket(fraction, _BURST_S, time, first_sweep_s)
        self.is_covered = False
        """Whether the whole search area has been resolved at least once."""
        self._stale_sectors = set(range(layout.sector_count))
        self._reopen_times: dict[int, float] = {}
        self._is_in_burst, self._is_open = True, False
        self._plan: Plan | None = None
        self._failed_views: deque[Pose] = deque(maxlen=_RECENT_FAILURE_COUNT)
        self._excluded_views: list[Pose] = []

    def is_stale(self, sector: int | None) -> bool:
        """Return whether the next wide frame of `sector` is to open it for a new sweep."""
        return sector in self._stale_sectors

    def open_sector(self, sector: int, frame: Frame) -> None:
        self._policy.process_wide_frame(frame)
        self._stale_sectors.discard(sector)
        self._plan, self._is_open = None, True

    def reopen_sector(self, sector: int, time: float) -> None:
        """Sweep `sector` again soon, because motion detection may have missed an arrival there."""
        if self._budget and time >= self._reopen_times.get(sector, time):
            self._reopen_times[sector] = time + _MIN_REOPEN_INTERVAL_S
            self._stale_sectors.add(sector)
            self._budget.add_tokens(2 * _BURST_S)

    def apply_observations(self, observations: FrameObservations, found_count: int) -> None:
        """`found_count` is the number of new objects that the sweep itself found, which earn it more time."""
        self._policy.apply_observations(observations)
        if self._budget:
            self._budget.add_tokens(found_count * _BURST_S / 2)
        self._plan = None

    def get_plan(self, current_pose: Pose, pending: Sequence[Pose], time: float) -> Plan | None:
        """Return the policy's plan, or None between bursts. It stands until a move or a result."""
        if self._budget:
            balance_s = self._budget.get_balance(time)
            self._is_in_burst = balance_s > 0 if self._is_in_burst else balance_s >= _BURST_S
        if not (self._is_in_burst and self._is_open):
            self._spare_motors()
            return None
        self._plan = self._plan or self._policy.plan_views(current_pose, [*self._excluded_views, *pending])
        self.is_covered |= self._plan.covered
        if not (self._plan.covered and self._budget):
            return self._plan
        self._is_open = False
        self._excluded_views.clear()
        self._stale_sectors.update(range(self._sector_count))
        self._budget.consume_tokens(balance_s)
        return None

    def on_move(self, sweep_s: float) -> None:
        """Note a move of the camera, of which `sweep_s` seconds were the sweep's own."""
        if self._budget:
            self._budget.consume_tokens(sweep_s)
        self._plan = None

    def on_failure(self, pose: Pose) -> None:
        """A failure is no evidence, but a view that keeps failing is skipped."""
        if any(self._lens.contains_direction(failed, *pose[:2]) for failed in self._failed_views):
            self._excluded_views.append(pose)
        self._failed_views.append(pose)

    def _spare_motors(self) -> None:
        if not self._is_in_burst and isinstance(self._policy, BeliefPolicy):
            self._policy.planner.set_travel_cost(_TRAVEL_COST_FACTOR)
