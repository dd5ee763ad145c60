"""Records the search loop's status, its latest frames and its progress."""

import logging
import time

from activesearch.geometry import Lens, compute_separation
from activesearch.pipeline.outputs import LookResult, LoopStatus

log = logging.getLogger(__name__)

STALL_MARGIN_S = 120.0
"""Added to the recognizer's configurable timeout to give the stall timeout. Exceeds every other timeout."""
MAX_WIDE_LOOKS = 64
_SAME_SECTOR_FOV_FRACTION = 0.25
"""A wide frame replaces an earlier one whose direction is within this fraction of the field of view."""


class SearchMonitor:
    """Use it from the event loop's thread only."""

    def __init__(self, max_request_s: float) -> None:
        self.loop_status = LoopStatus("waiting", "starting")
        self.latest_look: LookResult | None = None
        """The latest look, wide or zoomed."""
        self.wide_looks: list[LookResult] = []
        """The latest wide frame per sector, oldest first. The list is replaced, never mutated."""
        self.look_count = 0
        self.unanswered_look_count = 0
        self._max_request_s = max_request_s
        self._last_progress_time = time.monotonic()

    @property
    def stall_timeout_s(self) -> float:
        return STALL_MARGIN_S + self._max_request_s

    @property
    def is_stalled(self) -> bool:
        """Whether the state is `searching` and the loop has yielded nothing for `stall_timeout_s`."""
        idle_s = time.monotonic() - self._last_progress_time
        return self.loop_status.state == "searching" and idle_s > self.stall_timeout_s

    def record_progress(self) -> None:
        self._last_progress_time = time.monotonic()

    def record_status(self, status: LoopStatus) -> None:
        if status != self.loop_status:
            # These two states alternate continuously during a patrol.
            is_routine = {status.state, self.loop_status.state} <= {"searching", "resting"}
            level = logging.DEBUG if is_routine else logging.INFO
            log.log(level, "%s", ": ".join(filter(None, (status.state, status.detail))))
        self.loop_status = status

    def record_look(self, look: LookResult, lens: Lens) -> None:
        pose = look.frame.pose
        log.debug("look %d at pan %.2f, tilt %.2f, zoom %.1f: %s", look.look_id, *pose, look.purpose)
        self.latest_look = look
        self.look_count += 1
        self.unanswered_look_count += look.hits is None
        if look.is_wide:
            min_separation_deg = min(lens.get_fov(pose.zoom)) * _SAME_SECTOR_FOV_FRACTION
            other_sector_looks = [
                previous_look
                for previous_look in self.wide_looks
                if compute_separation(*previous_look.frame.pose[:2], *pose[:2]) > min_separation_deg
            ]
            self.wide_looks = [*other_sector_looks, look][-MAX_WIDE_LOOKS:]

    def clear_looks(self) -> None:
        """Discard `latest_look` and `wide_looks`. Their poses are invalid once the mount has moved."""
        self.wide_looks, self.latest_look = [], None
