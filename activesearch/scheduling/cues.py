"""Queues external cues, each expanded into captures at increasing zoom."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from activesearch.errors import ActiveSearchError, InputError
from activesearch.geometry import Pose, Rig
from activesearch.scheduling.requests import CaptureRequest, Purpose
from activesearch.scheduling.sectors import describe_limits
from activesearch.zones.zone import Zone, is_monitored

_MAX_QUEUED_REQUESTS = 12
_MAX_ZOOM_RATIO = 3.0
"""The largest ratio between the zooms of a cue's consecutive captures."""


class CueQueue:
    """First in, first out. One thread adds cues, and another may take their requests."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._requests: deque[CaptureRequest] = deque()

    def add_cue(self, pan: float, tilt: float, zones: Sequence[Zone]) -> None:
        """Queue captures of a direction. Raise `InputError` if it is unreachable or `zones` exclude it.

        There are several zooms, because a cue's direction is inexact and its target's size is unknown.
        """
        lens = self._rig.lens
        zoom_count = max(math.ceil(math.log(lens.max_zoom, _MAX_ZOOM_RATIO)), 1)
        zooms = [lens.max_zoom ** (step / zoom_count) for step in range(1, zoom_count + 1)]
        poses = [self._rig.limits.clamp(Pose(pan, tilt, zoom)) for zoom in zooms]
        if not (math.isfinite(pan) and abs(tilt) <= 90 and lens.contains_direction(poses[-1], pan, tilt)):
            raise InputError(f"pan {pan:g}°, tilt {tilt:g}° is out of reach; {describe_limits(self._rig)}")
        if not is_monitored(zones, pan, tilt):
            raise InputError(f"pan {pan:g}°, tilt {tilt:g}° is not monitored: the zones exclude it")
        if len(self._requests) + len(poses) > _MAX_QUEUED_REQUESTS:
            raise ActiveSearchError(
                f"{len(self._requests)} looks are queued (limit {_MAX_QUEUED_REQUESTS}); try again later"
            )
        self._requests.extend(CaptureRequest(pose, Purpose.CUE) for pose in poses)

    def pop_request(self) -> CaptureRequest | None:
        with suppress(IndexError):
            return self._requests.popleft()
        return None

    def requeue(self, request: CaptureRequest) -> None:
        """Put back a request that an outage kept from being answered."""
        self._requests.appendleft(request)

    def discard_excluded(self, zones: Sequence[Zone]) -> None:
        """Drop the requests for directions that `zones` exclude."""
        self._requests = deque(item for item in self._requests.copy() if is_monitored(zones, *item.pose[:2]))

    def clear(self) -> None:
        self._requests.clear()
